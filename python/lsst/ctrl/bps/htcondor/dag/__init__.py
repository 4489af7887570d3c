"""A DAG as a model, and its files. Knows HTCondor's syntax, but not bps."""
