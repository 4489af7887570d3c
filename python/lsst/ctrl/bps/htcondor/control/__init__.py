"""What a person asks of a run that has been submitted: retry, skip, tune, pause and resume."""
