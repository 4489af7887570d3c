"""``bps-htcondor``: its options, and results shown as text, JSON or HTML. The analysis is elsewhere."""
