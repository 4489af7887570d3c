"""Pausing a run by holding its DAGMans and its idle jobs.

DAGMan's own halt file will not do: a halted DAGMan ends the run, final job and
all, as soon as its queued jobs are done, and those still start.
"""

from __future__ import annotations

import dataclasses
import shlex
import time
from pathlib import Path

from .. import expressions
from ..conventions import PAUSE_REASON
from ..errors import BadInputError, DeniedError
from ..manage import constraints, job_ads, run_lookup
from ..manage.waking import end_cool_down
from ..pool.schedd import Schedd
from ..pool.session import Session

_IS_PAUSED = f'JobStatus == {job_ads.HELD} && HoldReasonCode =?= 1 && regexp("^{PAUSE_REASON}", HoldReason)'
# An idle job may start, and a running DAGMan may submit more.
_MUST_BE_HELD = f"JobStatus == {job_ads.IDLE} || (JobStatus == {job_ads.RUNNING} && {constraints.IS_DAGMAN})"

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
        totals = self.schedd.act(action, self.among_ours(condition), PAUSE_REASON)
        if totals.get("TotalPermissionDenied"):
            raise DeniedError(f"Permission denied by {self.schedd}: the run belongs to someone else.")


def _find_live_run(session: Session, given: object, everywhere: bool) -> _QueuedRun:
    """Return the run that an id means, or raise if it is not under way."""
    root = run_lookup.to_directory(session, given, everywhere)
    run = _QueuedRun(run_lookup.home_schedd(session, run_lookup.FoundRun.at(root)), root)
    if not run.count(f"{constraints.IS_RUN} && {constraints.IS_ALIVE}"):
        raise BadInputError(
            f"The run in {root} is not under way. To run it again: bps restart --id {shlex.quote(str(root))}"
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
            run.act("Hold", _MUST_BE_HELD)
            time.sleep(1)
            if not run.count(_MUST_BE_HELD):
                return run.count(f"JobStatus == {job_ads.RUNNING}")
        raise DeniedError(f"Some jobs of the run cannot be held on {run.schedd}. Is the run yours?")


def resume(given: object, everywhere: bool = False) -> int:
    """Release the jobs that `pause` held, and no others.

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
        paused = run.count(_IS_PAUSED)
        if not paused:
            return 0
        end_cool_down(session, run.schedd, run.among_ours(f"{_IS_PAUSED} && {constraints.IS_DAGMAN}"))
        run.act("Release", _IS_PAUSED)
        if run.count(_IS_PAUSED):
            raise DeniedError(f"Some jobs of the run cannot be released on {run.schedd}. Is the run yours?")
        return paused
