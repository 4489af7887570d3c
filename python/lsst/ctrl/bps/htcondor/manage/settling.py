"""Removing a run's DAGMan in such a way that it lives to run the final job.

A DAGMan that is removed turns to the final job at once. If it then reads that
some node has succeeded, it tries to start that node's children, and dies of an
assertion. The final job is removed with it. In a busy run there is nearly always
such a success, because DAGMan reads its log only every few seconds.

So the run's jobs are held first, and DAGMan is given time to read what has
happened. They are held and not removed, or DAGMan would take the run for failed.

For the same reason DAGMan is removed before its jobs. If it read of their removal
first, it would turn to the final job by itself, and its own removal would end that.
"""

from __future__ import annotations

import contextlib
import dataclasses
import logging
import time
from pathlib import Path

from .. import conventions, expressions
from ..errors import BadInputError
from ..pool.schedd import Ad, Schedd, job_id
from ..pool.session import Session
from ..rundir import dagman_output
from ..rundir.layout import size_of
from ..rundir.reader import RunReader
from . import constraints, job_ads
from .waking import dags_by_dagman, wait_until

_LOG = logging.getLogger(__name__)

CANCEL_REASON = "Cancelled through bps"

_SECONDS_TO_SETTLE = 30.0
_SECONDS_TO_TAKE_REMOVAL = 30.0
_SECONDS_BETWEEN_LOOKS = 0.25
# A POST script that has just begun gets this long to end, and to be logged.
_SECONDS_OF_QUIET = 1.0


@dataclasses.dataclass(frozen=True, slots=True)
class _Dagman:
    """A DAGMan that is running, and has yet to submit its final job."""

    cluster: int
    root: Path
    final_node: str
    output: Path
    node_log: Path

    @property
    def its_jobs(self) -> str:
        """The condition that the jobs of its nodes meet."""
        return f"DAGManJobId =?= {self.cluster}"

    @property
    def its_final_job(self) -> str:
        """The condition that its final job meets."""
        return f"{self.its_jobs} && DAGNodeName =?= {expressions.string(self.final_node)}"


def _dagmans_that_owe_a_final_job(ads: list[Ad]) -> list[_Dagman]:
    """Return those of some DAGMan jobs that are running, and have a final job still to come."""
    running: dict[Path, dict[str, int]] = {}
    for ad in ads:
        if job_ads.is_bps(ad) and ad["JobStatus"] == job_ads.RUNNING:
            running.setdefault(job_ads.run_directory(ad), {})[job_id(ad)] = ad["ClusterId"]

    found = []
    for root, clusters in running.items():
        with contextlib.suppress(BadInputError, OSError):  # Without its directory it could run nothing.
            run = RunReader(root).read()
            for dagman, dag in dags_by_dagman(run).items():
                owed = [job.node.node for job in dag.jobs if job.node.is_final and job.record is None]
                if dagman in clusters and owed:
                    files = run.layout.output(dag.file.path), run.layout.node_log(dag.file.path)
                    found.append(_Dagman(clusters[dagman], root, owed[0], *files))
    return found


def _hold_until_quiet(session: Session, schedd: Schedd, dagmans: list[_Dagman]) -> None:
    """Hold the DAGMans' jobs as they come, until nothing is logged any more and all of it has been read."""
    may_succeed = expressions.all_of(
        expressions.any_of(*(f"{each.its_jobs} && !({each.its_final_job})" for each in dagmans)),
        f"JobStatus != {job_ads.HELD} && {constraints.IS_ALIVE}",
        f"DAGNodeName =!= {expressions.string(conventions.PROVISIONING_NODE)}",
    )
    end = time.monotonic() + min(_SECONDS_TO_SETTLE, session.remaining() / 3)
    sizes: list[int] = []
    busy_at = time.monotonic()
    while time.monotonic() < end:
        totals = schedd.act("Hold", may_succeed, "Held by bps cancel, which is about to remove it")
        if totals.get("TotalPermissionDenied"):
            return  # The removal is going to be denied too, and says so.
        old_sizes, sizes = sizes, [size_of(each.node_log) for each in dagmans]
        is_all_read = all(dagman_output.has_read_last_event(each.output, each.node_log) for each in dagmans)
        if totals.get("TotalSuccess") or sizes != old_sizes or not is_all_read:
            busy_at = time.monotonic()
        elif time.monotonic() - busy_at >= _SECONDS_OF_QUIET:
            return
        time.sleep(_SECONDS_BETWEEN_LOOKS)


def _remove_first(session: Session, schedd: Schedd, dagmans: list[_Dagman]) -> None:
    """Remove DAGMans without their jobs, and wait until they have turned to their final jobs."""
    totals = schedd.act("Remove", constraints.among_dagmans(each.cluster for each in dagmans), CANCEL_REASON)
    if totals.get("TotalPermissionDenied"):
        return

    def have_all_reacted() -> bool:
        return all(
            dagman_output.has_turned_to_final_node(each.output)
            or dagman_output.exit_status(each.output) is not None
            for each in dagmans
        )

    wait_until(session, have_all_reacted, _SECONDS_TO_TAKE_REMOVAL, _SECONDS_BETWEEN_LOOKS)


def remove_dagmans_gently(session: Session, schedd: Schedd, to_remove: str) -> tuple[str | None, int]:
    """Remove those DAGMans among some jobs that are running and owe a final job.

    Parameters
    ----------
    session : `Session`
        The session, whose deadline bounds the waiting.
    schedd : `Schedd`
        The schedd that has the jobs.
    to_remove : `str`
        The condition for the jobs that are to be removed.

    Returns
    -------
    unless_spared : `str` or `None`
        A further condition for the removal of the other jobs, if a run must be
        spared. That is one that has come to its final job by itself in the meantime.
    newest : `int`
        The highest cluster of those jobs before any DAGMan was removed. A
        final job has a higher one.
    """
    ads = schedd.query(expressions.all_of(to_remove, constraints.IS_DAGMAN), job_ads.JOB_ATTRIBUTES)
    with session.off_the_clock():
        dagmans = _dagmans_that_owe_a_final_job(ads)
    # One that is already there may be failing to submit its final job, and must not be spared for ever.
    dagmans = [each for each in dagmans if not dagman_output.has_turned_to_final_node(each.output)]
    if dagmans:
        _hold_until_quiet(session, schedd, dagmans)
    newest = max((ad["ClusterId"] for ad in schedd.query(to_remove, ["ClusterId"])), default=0)

    spared, at_rest = [], []
    for dagman in dagmans:
        if dagman_output.has_turned_to_final_node(dagman.output):
            _LOG.warning("The run in %s has just come to its final job, and is left to end.", dagman.root)
            spared.append(constraints.in_directory(dagman.root))
        else:
            at_rest.append(dagman)
    if at_rest:
        _remove_first(session, schedd, at_rest)
    return (f"!({expressions.any_of(*spared)})" if spared else None), newest
