"""``bps-htcondor why``: the command, and each finding in words."""
