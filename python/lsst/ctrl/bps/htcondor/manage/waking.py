"""Starting a run's DAGMan again just before it is removed, so that it runs the final job.

A DAGMan that is removed while it is held, as in a paused run, never starts
again. The results of the finished jobs would then not reach the Butler.
"""

from __future__ import annotations

import contextlib
import dataclasses
import logging
import time
from collections.abc import Callable
from pathlib import Path

from lsst.ctrl.bps import WmsStates

from .. import expressions
from ..errors import BadInputError
from ..pool.schedd import Ad, Schedd, job_id
from ..pool.session import Session
from ..rundir import dagman_output
from ..rundir.layout import size_of
from ..rundir.reader import RunReader
from ..rundir.run import Dag, Run
from . import constraints, job_ads
from .run_messages import restart_command

_LOG = logging.getLogger(__name__)

_SECONDS_TO_EXIT = 30.0
_SECONDS_TO_START = 30.0


def wait_until(session: Session, condition: Callable[[], object], seconds: float, pause: float) -> bool:
    """Wait for a condition, but leave most of the session's time for later. Say whether it came true."""
    end = time.monotonic() + min(seconds, session.remaining() / 3)
    while not condition():
        if time.monotonic() > end:
            return False
        time.sleep(pause)
    return True


def end_cool_down(session: Session, schedd: Schedd, dagmans: str) -> None:
    """Let the held or idle DAGMan jobs that meet a condition start as soon as they are free to.

    Since HTCondor 25.10, the schedd takes the exit of a held DAGMan for a
    failure, and waits five minutes before it starts that job again. It sets
    the end of that wait when the DAGMan exits, so we must not clear it sooner.
    """
    still_exiting = expressions.all_of(dagmans, f"JobStatus == {job_ads.HELD}", "CurrentHosts > 0")
    wait_until(
        session, lambda: not schedd.query(still_exiting, ["ClusterId"], limit=1), _SECONDS_TO_EXIT, 0.5
    )
    schedd.edit(expressions.all_of(dagmans, "JobCoolDownExpiration > 0"), "JobCoolDownExpiration", "0")


@dataclasses.dataclass(frozen=True, slots=True)
class _Sleeper:
    """A DAGMan that is not running, and has yet to submit its final job."""

    id: str
    run: Run
    dag: Dag

    @property
    def output(self) -> Path:
        return self.run.layout.output(self.dag.file.path)

    @property
    def has_only_final_job_left(self) -> bool:
        finished = (WmsStates.SUCCEEDED, WmsStates.FAILED, WmsStates.DELETED, WmsStates.PRUNED)
        others = [job for job in self.run.jobs if not job.node.is_final]
        return not self.dag.inner and all(job.state in finished for job in others)


def dags_by_dagman(run: Run) -> dict[str, Dag]:
    """Return the DAGs of a run that may have a final job, by the ids of their DAGMan jobs."""
    # In a batch submission, the final job is in a sub-DAG.
    dags = {job.id: run.top.inner[job.node.node] for job in run.top.jobs if job.node.node in run.top.inner}
    return dags | {run.status.id: run.top}


def _sleepers(ads: list[Ad]) -> list[_Sleeper]:
    """Return those of the jobs that are DAGMans which must run once more."""
    asleep: dict[Path, set[str]] = {}
    for ad in ads:
        if job_ads.is_dagman(ad) and job_ads.is_bps(ad) and ad["JobStatus"] in (job_ads.HELD, job_ads.IDLE):
            asleep.setdefault(job_ads.run_directory(ad), set()).add(job_id(ad))

    sleepers = []
    for root, ids in asleep.items():
        with contextlib.suppress(BadInputError, OSError):  # Without its directory it could run nothing.
            run = RunReader(root).read()
            for dagman, dag in dags_by_dagman(run).items():
                awaits_final = any(job.node.is_final and job.record is None for job in dag.jobs)
                has_run = size_of(run.layout.output(dag.file.path)) > 0
                if dagman in ids and awaits_final and has_run:
                    sleepers.append(_Sleeper(dagman, run, dag))
    return sleepers


def _among(sleepers: list[_Sleeper]) -> str:
    return constraints.among_dagmans(int(sleeper.id.partition(".")[0]) for sleeper in sleepers)


def wake_dagmans(session: Session, schedd: Schedd, ads: list[Ad]) -> str | None:
    """Start those DAGMans among some jobs that are held or idle and owe a final job.

    Parameters
    ----------
    session : `Session`
        The session, whose deadline bounds the waiting.
    schedd : `Schedd`
        The schedd that has the jobs.
    ads : `list` [`dict`]
        The jobs that are about to be removed.

    Returns
    -------
    to_remove : `str` or `None`
        A further condition for the removal, if a DAGMan must be spared. That
        is one with nothing left but its final job. It submits that at once,
        and a removal would take the final job with it.
    """
    with session.off_the_clock():
        sleepers = _sleepers(ads)
    if not sleepers:
        return None
    sizes = [size_of(sleeper.output) for sleeper in sleepers]
    end_cool_down(session, schedd, _among(sleepers))
    is_held = f"{_among(sleepers)} && JobStatus == {job_ads.HELD}"
    schedd.act("Release", is_held, "Released by bps cancel, to run the final job")

    def still_asleep() -> list[_Sleeper]:
        pairs = zip(sleepers, sizes, strict=True)
        return [
            sleeper for sleeper, size in pairs if not dagman_output.has_started_since(sleeper.output, size)
        ]

    wait_until(session, lambda: not still_asleep(), _SECONDS_TO_START, 0.05)
    failed = [sleeper for sleeper in sleepers if sleeper in still_asleep() or sleeper.dag.crashes]
    for sleeper in failed:
        _LOG.warning(
            "DAGMan does not start, so this cancel cannot run the final job of %s. A restart runs it: %s",
            sleeper.run.name,
            restart_command(sleeper.run),
        )
    spared = [
        each
        for each in sleepers
        if each not in failed and each.dag is each.run.top and each.has_only_final_job_left
    ]
    for sleeper in spared:
        _LOG.warning("Only the final job of %s was left, so the run was resumed to run it.", sleeper.run.name)
    return f"!({_among(spared)})" if spared else None
