"""Where the states of a run and of its jobs are decided."""
