"""The commands of ``bps-htcondor``. Each reads its options, makes a call and prints the result."""
