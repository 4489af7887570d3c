"""The only door to the daemons."""
