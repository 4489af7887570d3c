"""``bps-htcondor watch``: following runs until they end."""
