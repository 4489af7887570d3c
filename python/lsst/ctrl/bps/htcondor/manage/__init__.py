"""What bps asks for: submit, report, restart and cancel. Here run directories and daemons meet."""
