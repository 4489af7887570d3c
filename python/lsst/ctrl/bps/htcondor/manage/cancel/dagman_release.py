"""Starting a run's DAGMan again just before it is removed, so that it runs the final job.

A DAGMan that is removed while it is held, as in a paused run, never starts
again. The results of the finished jobs would then not reach the Butler.
"""

from __future__ import annotations

import logging
from collections.abc import Callable

from lsst.ctrl.bps import WmsStates

from ... import expressions
from ...lookup import job_ads
from ...polling import poll
from ...pool.schedd import Schedd
from ...pool.session import Session
from ...rundir.dagman import dagman_output
from ...rundir.layout import size_of
from ..report.run_messages import restart_command
from .final_stage import FinalStage

_LOG = logging.getLogger(__name__)

RELEASE_REASON = "Released by bps cancel, to run the final job"

_SECONDS_TO_EXIT = 30.0
_SECONDS_TO_START = 30.0


def wait_until(session: Session, condition: Callable[[], object], seconds: float, pause: float) -> bool:
    """Wait for a condition, but leave most of the session's time for later. Say whether it came true."""
    return poll(condition, seconds=min(seconds, session.remaining() / 3), pause=pause)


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


def has_only_final_job_left(stage: FinalStage) -> bool:
    """Say whether a DAGMan that is woken will submit its final job at once."""
    finished = (WmsStates.SUCCEEDED, WmsStates.FAILED, WmsStates.DELETED, WmsStates.PRUNED)
    others = [job for job in stage.run.jobs if not job.node.is_final]
    return not stage.dag.inner and all(job.state in finished for job in others)


def wake_dagman(session: Session, schedd: Schedd, stage: FinalStage) -> bool:
    """Start a held or idle DAGMan that owes a final job, and say whether it runs now."""
    size = size_of(stage.output)
    if not size:  # It has never run, so there are no results.
        return False
    end_cool_down(session, schedd, stage.its_dagman)
    is_held = f"{stage.its_dagman} && JobStatus == {job_ads.HELD}"
    schedd.act("Release", is_held, RELEASE_REASON)
    has_started = wait_until(
        session, lambda: dagman_output.has_started_since(stage.output, size), _SECONDS_TO_START, 0.05
    )
    if has_started and not stage.dag.crashes:
        return True
    _LOG.warning(
        "DAGMan does not start, so this cancel cannot run the final job of %s. A restart runs it: %s",
        stage.run.name,
        restart_command(stage.run),
    )
    return False
