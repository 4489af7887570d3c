"""``bps-htcondor stats``: the command, its tables and its advice."""
