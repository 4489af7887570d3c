"""Sphinx's settings. The build needs the installed package, but no pool and no network."""

project = "HTCondor plugin for bps"
exclude_patterns = ["_build"]
default_role = "literal"
html_show_copyright = False

# The API reference is made from the docstrings, which already give the types.
extensions = ["sphinx.ext.autodoc", "sphinx.ext.napoleon"]
autodoc_member_order = "bysource"
autodoc_typehints = "none"
napoleon_google_docstring = False
napoleon_use_ivar = True
