"""Pausing a run by holding its DAGMans and its idle jobs.

DAGMan's own halt file will not do: a halted DAGMan ends the run, final job and
all, as soon as its queued jobs are done, and those still start.
"""

from __future__ import annotations

import dataclasses
import time
from pathlib import Path

from .. import expressions
from ..conventions import PAUSE_REASON, SERVICE_NODES
from ..errors import BadInputError, DeniedError, PluginError
from ..lookup import constraints, job_ads, run_lookup
from ..manage.cancel.dagman_release import end_cool_down
from ..pool.schedd import Schedd
from ..pool.session import Session
from ..rundir.dagman.reload_hold import is_locked
from ..rundir.layout import find_layout
from ..shell_words import shell_word
from .dagman_reload import IS_HELD_BY_US, act_as_owner, keep_their_places, release_dagmans

_IS_PAUSED = constraints.is_held_by_command(PAUSE_REASON)
# An idle job may start, and a running DAGMan may submit more.
_MUST_BE_HELD = f"JobStatus == {job_ads.IDLE} || (JobStatus == {job_ads.RUNNING} && {constraints.IS_DAGMAN})"

_IS_RUNNING_PAYLOAD = expressions.all_of(
    f"JobStatus == {job_ads.RUNNING}", *(f'DAGNodeName =!= "{node}"' for node in SERVICE_NODES)
)

_MOST_ROUNDS_OF_HOLDING = 10


@dataclasses.dataclass(frozen=True, slots=True)
class _QueuedRun:
    """The jobs of one run in its schedd's queue. Each method takes a condition that selects among them."""

    schedd: Schedd
    root: Path

    def among_ours(self, condition: str) -> str:
        """Return a condition narrowed to this run."""
        return expressions.all_of(constraints.in_directory(self.root), condition)

    def count(self, condition: str) -> int:
        """Return how many jobs there are."""
        return len(self.schedd.query(self.among_ours(condition), ["ClusterId"]))

    def act(self, action: str, condition: str) -> None:
        """Hold or release jobs."""
        act_as_owner(self.schedd, action, self.among_ours(condition), PAUSE_REASON)


def _find_live_run(session: Session, given: object, everywhere: bool) -> _QueuedRun:
    """Return the run that an id means, or raise if it is not under way."""
    root = run_lookup.to_directory(session, given, everywhere)
    run = _QueuedRun(run_lookup.home_schedd(session, run_lookup.FoundRun.at(root)), root)
    if not run.count(f"{constraints.IS_RUN} && {constraints.IS_ALIVE}"):
        raise BadInputError(
            f"The run in {root} is not under way. To run it again: bps restart --id {shell_word(root)}"
        )
    return run


def pause(given: object, everywhere: bool = False) -> int:
    """Let a run start no new jobs.

    Parameters
    ----------
    given : `object`
        The run's id or directory.
    everywhere : `bool`, optional
        Whether to look for the id on every schedd.

    Returns
    -------
    running : `int`
        How many jobs are still running. They are left to finish.

    Raises
    ------
    PluginError
        Raised if the run is not under way, or its jobs cannot be held.
    """
    with Session() as session:
        run = _find_live_run(session, given, everywhere)
        # A DAGMan finishes the batch that it is submitting before it stops, so more jobs may appear.
        for _ in range(_MOST_ROUNDS_OF_HOLDING):
            # The hold of a command that changes the run does not last, so ours must take its place.
            if not is_locked(run.root):
                release_dagmans(session, run.schedd, find_layout(run.root))
            run.act("Hold", _MUST_BE_HELD)
            time.sleep(1)
            if not run.count(expressions.any_of(_MUST_BE_HELD, IS_HELD_BY_US)):
                return run.count(_IS_RUNNING_PAYLOAD)
        if run.count(IS_HELD_BY_US):
            raise PluginError("Another command is changing the run. When it has ended, pause the run again.")
        raise DeniedError(f"Some jobs of the run cannot be held on {run.schedd}. Is the run yours?")


def resume(given: object, everywhere: bool = False) -> int:
    """Release the jobs that `pause` held, and the DAGMans that a command which was cut short left held.

    Parameters
    ----------
    given : `object`
        The run's id or directory.
    everywhere : `bool`, optional
        Whether to look for the id on every schedd.

    Returns
    -------
    released : `int`
        How many jobs were released, DAGMans included. It is 0 if the run was not paused.

    Raises
    ------
    PluginError
        Raised if the run is not under way, or its jobs cannot be released.
    """
    with Session() as session:
        run = _find_live_run(session, given, everywhere)
        layout = find_layout(run.root)
        forgotten = 0 if is_locked(run.root) else release_dagmans(session, run.schedd, layout)
        paused = run.count(_IS_PAUSED)
        if not paused:
            return forgotten
        dagmans = run.among_ours(f"{_IS_PAUSED} && {constraints.IS_DAGMAN}")
        end_cool_down(session, run.schedd, dagmans)
        keep_their_places(run.schedd, layout, dagmans)
        run.act("Release", _IS_PAUSED)
        if run.count(_IS_PAUSED):
            raise DeniedError(f"Some jobs of the run cannot be released on {run.schedd}. Is the run yours?")
        return paused + forgotten
