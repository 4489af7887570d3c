"""``bps-htcondor``: analysis as plain data, then shown as text, JSON or HTML."""
