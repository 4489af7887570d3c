"""Learning a label's first memory request from the jobs that have ended."""
