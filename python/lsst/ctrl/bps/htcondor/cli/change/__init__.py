"""The commands that change a run: ``retry``, ``skip``, ``tune``, ``pause`` and ``resume``."""
