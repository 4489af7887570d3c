"""The errors that this plugin raises."""

from __future__ import annotations

__all__ = ["BadInputError", "DeniedError", "PluginError", "UnreachableError"]

import click


class PluginError(click.ClickException, RuntimeError):
    """A failure whose message says all that the user needs.

    ``bps`` is a click program, so it prints this as one line and no traceback.
    """


class BadInputError(PluginError, ValueError):
    """A setting, job, id or constraint is wrong. Trying again will not help."""


class UnreachableError(PluginError):
    """A daemon did not answer in time. This says nothing about its jobs."""


class DeniedError(PluginError):
    """A daemon answered, and refused."""
