"""Changing the files of a run that has been submitted."""
