"""The supervisor, which works on the submit machine while a run lives, with a module for each duty."""
