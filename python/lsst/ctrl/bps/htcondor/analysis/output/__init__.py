"""Reading what jobs printed."""
