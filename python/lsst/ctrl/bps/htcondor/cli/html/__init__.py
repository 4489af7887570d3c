"""``bps-htcondor html``: the page about one run or many."""
