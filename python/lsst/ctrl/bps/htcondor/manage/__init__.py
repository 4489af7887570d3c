"""The commands: run directories and daemons joined, with bps's types out."""
