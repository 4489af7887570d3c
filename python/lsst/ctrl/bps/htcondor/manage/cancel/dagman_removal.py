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

import time

from ... import conventions, expressions
from ...lookup import constraints, job_ads
from ...pool.schedd import Schedd
from ...pool.session import Session
from ...rundir.dagman import dagman_output
from ...rundir.layout import size_of
from .dagman_release import wait_until
from .final_stage import FinalStage

CANCEL_REASON = "Cancelled through bps"

_SECONDS_TO_SETTLE = 30.0
_SECONDS_TO_TAKE_REMOVAL = 30.0
_SECONDS_BETWEEN_LOOKS = 0.25
# A POST script that has just begun gets this long to end, and to be logged.
_SECONDS_OF_QUIET = 1.0


def hold_until_quiet(session: Session, schedd: Schedd, stage: FinalStage) -> None:
    """Hold a DAGMan's jobs as they come, until nothing is logged any more and all of it has been read."""
    may_succeed = expressions.all_of(
        f"{stage.its_jobs} && !({stage.its_final_job})",
        f"JobStatus != {job_ads.HELD} && {constraints.IS_ALIVE}",
        f"DAGNodeName =!= {expressions.string(conventions.PROVISIONING_NODE)}",
    )
    node_log = stage.run.layout.node_log(stage.dag.file.path)
    end = time.monotonic() + min(_SECONDS_TO_SETTLE, session.remaining() / 3)
    size = None
    busy_at = time.monotonic()
    while time.monotonic() < end:
        totals = schedd.act("Hold", may_succeed, "Held by bps cancel, which is about to remove it")
        if totals.get("TotalPermissionDenied"):
            return  # The removal is going to be denied too, and says so.
        old_size, size = size, size_of(node_log)
        is_all_read = dagman_output.has_read_last_event(stage.output, node_log)
        if totals.get("TotalSuccess") or size != old_size or not is_all_read:
            busy_at = time.monotonic()
        elif time.monotonic() - busy_at >= _SECONDS_OF_QUIET:
            return
        time.sleep(_SECONDS_BETWEEN_LOOKS)


def remove_dagman_first(session: Session, schedd: Schedd, stage: FinalStage) -> None:
    """Remove a DAGMan without its jobs, and wait until it has turned to its final job."""
    totals = schedd.act("Remove", stage.its_dagman, CANCEL_REASON)
    if totals.get("TotalPermissionDenied"):
        return

    def has_reacted() -> bool:
        has_exited = dagman_output.exit_status(stage.output) is not None
        return has_exited or dagman_output.has_turned_to_final_node(stage.output)

    wait_until(session, has_reacted, _SECONDS_TO_TAKE_REMOVAL, _SECONDS_BETWEEN_LOOKS)
