"""``bps-htcondor jobs``: the command and its formats."""
