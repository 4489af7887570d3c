"""``bps-htcondor show``: one job, its output, and the command that runs it by hand."""
