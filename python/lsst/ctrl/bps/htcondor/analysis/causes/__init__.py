"""Why jobs failed, are held or are idle."""
