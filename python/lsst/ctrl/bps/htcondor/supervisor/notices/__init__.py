"""The duty that ``notifyCommand`` gives: telling a run's owner what needs a person, and how the run ended."""
