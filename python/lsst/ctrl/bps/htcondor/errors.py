"""The errors that this plugin raises."""

from __future__ import annotations

__all__ = ["BadInputError", "DeniedError", "PluginError", "UnreachableError"]

import re

import click


class PluginError(click.ClickException, RuntimeError):
    """A failure whose message says all that the user needs.

    This is the base of the plugin's other errors, so catching it catches all.

    Parameters
    ----------
    message : `str`
        What happened, and what to do about it. It is kept as the attribute
        ``message``.

    Notes
    -----
    ``bps`` is a click program, so it prints the message without a traceback.
    """


class BadInputError(PluginError, ValueError):
    """A setting, job, id or constraint is wrong.

    Trying again will not help until the input is changed.

    Parameters
    ----------
    message : `str`
        Which input is wrong, and how to put it right.
    """


class UnreachableError(PluginError):
    """A daemon did not answer in time.

    This says nothing about the daemon's jobs. They may still be running, and a
    submission may have arrived. Trying again later may help.

    Parameters
    ----------
    message : `str`
        Which daemon did not answer, and how the last call to it failed.
    """


class DeniedError(PluginError):
    """HTCondor refused the request, and did not carry it out.

    The cause is a rule of the site, a missing credential or permission, or a
    queue that stayed full.

    Parameters
    ----------
    message : `str`
        Who refused, and the reason in the site's own words.
    """


# Some refusals come only as a negative number in place of the job's id.
_REFUSAL_CODE = re.compile(r"but Schedd says (-\d+)")
_REASONS_BY_CODE = {
    "-2": "it has as many jobs as MAX_JOBS_SUBMITTED allows",
    "-3": "you have as many jobs as MAX_JOBS_PER_OWNER allows",
    "-4": "it is larger than MAX_JOBS_PER_SUBMISSION allows.",
    "-5": "your user is disabled.",
    "-6": "your user is unknown.",
}


def meaning_of_refusal_code(text: str) -> str | None:
    """Return why a schedd has refused a job, if the bindings or DAGMan give only a number for that."""
    coded = _REFUSAL_CODE.search(text)
    return _REASONS_BY_CODE.get(coded[1]) if coded else None
