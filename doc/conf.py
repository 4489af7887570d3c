"""Sphinx's settings."""

project = "HTCondor plugin for bps"
exclude_patterns = ["_build"]
default_role = "literal"
html_show_copyright = False
