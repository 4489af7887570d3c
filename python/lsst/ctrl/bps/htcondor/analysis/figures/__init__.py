"""The memory and the time that jobs used."""
