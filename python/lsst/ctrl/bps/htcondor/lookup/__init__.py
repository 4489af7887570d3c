"""From an id to a run, its lock, and its state as the schedd confirms it."""
