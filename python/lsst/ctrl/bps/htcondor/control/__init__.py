"""Changing a run that has been submitted: tune, pause and resume."""
