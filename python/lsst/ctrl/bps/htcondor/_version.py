"""The version of this package."""

# Above the weekly numbers of the package that this one replaces, so that an
# upgrade does not bring that one back.
__version__ = "100.0.0"
