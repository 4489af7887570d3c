"""The program of a run's service job, which works on the submit machine while the run lives."""
