"""The options with which several commands select jobs."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import click

from lsst.ctrl.bps import WmsStates

from ..analysis.jobs.selection import Selection

# No job of a run directory is ever a misfit.
_STATES = [state.name.lower() for state in WmsStates if state is not WmsStates.MISFIT]

_OPTIONS = (
    click.option(
        "--state",
        "states",
        multiple=True,
        type=click.Choice(_STATES, case_sensitive=False),
        metavar="STATE",
        help="Select the jobs in this state, such as failed, held or running.",
    ),
    click.option(
        "--label", "labels", multiple=True, metavar="LABEL", help="Select the jobs of this task or cluster."
    ),
    click.option(
        "--cause",
        "causes",
        multiple=True,
        type=int,
        metavar="N",
        help="Select the jobs of the cause to which 'why' gives this number.",
    ),
    click.option(
        "--job", "jobs", multiple=True, metavar="JOB", help="Select this job, by its name or its id."
    ),
    click.option(
        "--where",
        multiple=True,
        metavar="CONDITION",
        help="Select by data id, as in \"exposure=102 AND band='r'\".",
    ),
)


def selecting(function: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options that select jobs. Its function gets them as one argument, ``selection``.

    Put this below `about_a_run` or `about_runs`.
    """

    @functools.wraps(function)
    def with_selection(states: tuple[str, ...], **others: Any) -> None:
        members = tuple(WmsStates[name.upper()] for name in states)
        fields = {name: others.pop(name) for name in ("labels", "causes", "jobs", "where")}
        function(selection=Selection(members, **fields), **others)

    decorated: Callable[..., None] = with_selection
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated
