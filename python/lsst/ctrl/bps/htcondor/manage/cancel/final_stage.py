"""The final job of a run that is being cancelled: a first cancel spares it, and a second removes it.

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

import logging
import time

from ... import conventions, expressions
from ...errors import BadInputError, DeniedError, PluginError
from ...lookup import constraints, job_ads
from ...memory.recovery_expressions import IS_MARKED_AS_PAUSED
from ...pool.schedd import Ad, Schedd, job_id
from ...pool.session import Session
from ...rundir.dagman import dagman_output
from ...rundir.events.job_records import ENDED_OR_PRUNED
from ...rundir.layout import size_of
from ...rundir.reader import RunReader
from ...rundir.run import Dag, Job, Run
from ...shell_words import shell_word
from ..report.run_messages import restart_command
from .dagman_release import end_cool_down

_LOG = logging.getLogger(__name__)

CANCEL_MARK = "bps_cancelled_once"
"""The attribute that a run's jobs get when a cancel leaves the run to end with its final job."""

CANCEL_REASON = "Cancelled through bps"

_IS_HELD = f"JobStatus == {job_ads.HELD}"
_IS_PROVISIONING = f"DAGNodeName =?= {expressions.string(conventions.PROVISIONING_NODE)}"

_SECONDS_FOR_EACH_STEP = 30.0
# A POST script that has just begun gets this long to end, and to be logged.
_SECONDS_OF_QUIET = 1.0


def denied(schedd: Schedd, ad: Ad) -> DeniedError:
    """Return the error for a job that the schedd has not let us cancel."""
    return DeniedError(f"Permission denied by {schedd}: {job_id(ad)} is still queued. Is it yours?")


class _FinalStage:
    """A run's final job, and the DAGMan that submits it. In a batch submission that is the payload's."""

    def __init__(self, session: Session, schedd: Schedd, run: Run, dag: Dag, job: Job, cluster: int) -> None:
        self._session = session
        self._schedd = schedd
        self._run = run
        self._dag = dag
        self._job = job
        self._output = run.layout.output(dag.file.path)
        # The conditions that the DAGMan's job, the jobs of its nodes, and the final job meet.
        self._its_dagman = constraints.among_dagmans([cluster])
        self._its_jobs = f"DAGManJobId =?= {cluster}"
        self._its_final_job = f"{self._its_jobs} && DAGNodeName =?= {expressions.string(job.node.node)}"

    def prepare_removal(self, dagman_status: int | None, is_marked: bool, constraint: str) -> str | None:
        """Do what must come before the removal, given DAGMan's ``JobStatus``. See `deal_with_final_job`."""
        is_to_come = dagman_status is not None and self._job.record is None
        if is_marked or dagman_status == job_ads.REMOVED:  # This is the second cancel.
            if is_to_come:
                self._session.wait_until(
                    lambda: self._is_queued() or not self._schedd.query(self._its_dagman, ["ClusterId"]),
                    _SECONDS_FOR_EACH_STEP,
                    0.5,
                )
            return None

        if self._is_queued() or (is_to_come and dagman_output.has_turned_to_final_node(self._output)):
            raise self._leave_to_end()
        if not is_to_come:
            return None
        if dagman_status != job_ads.RUNNING:
            if not self._start_dagman():
                return self._submitted_so_far(constraint)
            others = [job for job in self._run.jobs if not job.node.is_final]
            if not self._dag.inner and all(job.state in ENDED_OR_PRUNED for job in others):
                raise self._leave_to_end()  # DAGMan will submit the final job at once.
        self._hold_until_quiet()
        # This spares the final job, which DAGMan submits as soon as it is removed.
        before_final_job = self._submitted_so_far(constraint)
        if dagman_output.has_turned_to_final_node(self._output) or self._is_queued():
            raise self._leave_to_end()
        self._remove_dagman()
        # The final job needs a glidein, so DAGMan stops the provisioning job when it sees fit.
        return expressions.all_of(before_final_job, f"!({self._its_jobs} && {_IS_PROVISIONING})")

    def _is_queued(self) -> bool:
        """Say whether the final job is idle, running or held."""
        return bool(self._schedd.query(f"{self._its_final_job} && {constraints.IS_ALIVE}", ["ClusterId"]))

    def _submitted_so_far(self, constraint: str) -> str:
        """Return the condition that leaves out the jobs which are submitted from now on."""
        newest = max((ad["ClusterId"] for ad in self._schedd.query(constraint, ["ClusterId"])), default=0)
        return f"ClusterId <= {newest}"

    def _release(self, constraint: str) -> None:
        """Release the matching jobs, and let the DAGMans among them start at once."""
        end_cool_down(self._session, self._schedd, expressions.all_of(constraint, constraints.IS_DAGMAN))
        reason = "Released by bps cancel, to run the final job"
        self._schedd.act("Release", expressions.all_of(constraint, _IS_HELD), reason)

    def _leave_to_end(self) -> PluginError:
        """Let a run that has come to its final job go on, and note the cancel. Return what to say."""
        schedd, run = self._schedd, self._run
        in_run = constraints.in_directory(run.path)
        if not schedd.edit(in_run, CANCEL_MARK, "true") and (
            ads := schedd.query(in_run, ["ClusterId", "ProcId"])
        ):
            return denied(schedd, ads[0])
        # This mark would keep a final job that recovers from its next try.
        schedd.edit(expressions.all_of(in_run, IS_MARKED_AS_PAUSED), conventions.PAUSED, "false")
        is_paused = constraints.is_held_by_command(conventions.PAUSE_REASON)
        self._release(expressions.all_of(in_run, expressions.any_of(constraints.IS_DAGMAN, is_paused)))
        return PluginError(
            f"Only the final job of {run.name} is left. It brings the outputs into the Butler, so the run"
            f" goes on. To remove that job too, cancel again: bps cancel --id {shell_word(run.path)}"
        )

    def _start_dagman(self) -> bool:
        """Start a DAGMan that is held or idle, and say whether it runs now.

        One that is removed while it is held, as in a paused run, never starts
        again. The results of the finished jobs would then not reach the Butler.
        """
        size = size_of(self._output)
        if not size:  # It has never run, so there are no results.
            return False
        self._release(self._its_dagman)
        has_started = self._session.wait_until(
            lambda: dagman_output.has_started_since(self._output, size), _SECONDS_FOR_EACH_STEP, 0.05
        )
        if has_started and not self._dag.crashes:
            return True
        _LOG.warning(
            "DAGMan does not start, so this cancel cannot run the final job of %s. A restart runs it: %s",
            self._run.name,
            restart_command(self._run),
        )
        return False

    def _hold_until_quiet(self) -> None:
        """Hold DAGMan's jobs as they come, until nothing is logged any more and all of it has been read."""
        may_succeed = expressions.all_of(
            self._its_jobs,
            constraints.IS_ALIVE,
            f"!({self._its_final_job} || {_IS_HELD} || {_IS_PROVISIONING})",
        )
        node_log = self._run.layout.node_log(self._dag.file.path)
        size, busy_at = -1, time.monotonic()

        def hold_and_check() -> bool:
            nonlocal size, busy_at
            totals = self._schedd.act("Hold", may_succeed, conventions.CANCEL_HOLD_REASON)
            if totals.get("TotalPermissionDenied"):
                return True  # The removal is going to be denied too, and says so.
            old_size, size = size, size_of(node_log)
            is_all_read = dagman_output.has_read_last_event(self._output, node_log)
            if totals.get("TotalSuccess") or size != old_size or not is_all_read:
                busy_at = time.monotonic()
            return time.monotonic() - busy_at >= _SECONDS_OF_QUIET

        self._session.wait_until(hold_and_check, _SECONDS_FOR_EACH_STEP, 0.25)

    def _remove_dagman(self) -> None:
        """Remove DAGMan without its jobs, and wait until it has turned to its final job."""

        def has_reacted() -> bool:
            has_exited = dagman_output.exit_status(self._output) is not None
            return has_exited or dagman_output.has_turned_to_final_node(self._output)

        if not self._schedd.act("Remove", self._its_dagman, CANCEL_REASON).get("TotalPermissionDenied"):
            self._session.wait_until(has_reacted, _SECONDS_FOR_EACH_STEP, 0.25)


def deal_with_final_job(session: Session, schedd: Schedd, ads: list[Ad], constraint: str) -> str | None:
    """Have a run's final job run in a first cancel, and wait for it to be submitted in a second.

    ``ads`` are the queued jobs that meet the cancel's ``constraint``. The result is a further condition
    for those to remove. `PluginError` is raised if the final job is all that is left, and is spared.
    """
    ours = [ad for ad in ads if job_ads.is_bps(ad)]
    if not ours:
        return None
    with session.off_the_clock():
        try:
            run = RunReader(job_ads.run_directory(next(filter(job_ads.is_dagman, ours), ours[0]))).read()
        except (BadInputError, OSError):  # Without its directory it could run nothing.
            return None
    inner = run.top.inner
    dags = [(job.id, inner[job.node.node]) for job in run.top.jobs if job.node.node in inner]
    for dagman_id, dag in [(run.status.id, run.top), *dags]:
        final = next((job for job in dag.jobs if job.node.is_final), None)
        if final and dagman_id:
            cluster = int(dagman_id.partition(".")[0])
            status = next((ad["JobStatus"] for ad in ours if ad["ClusterId"] == cluster), None)
            if status is not None or any(job_id(ad) == final.id for ad in ours):
                stage = _FinalStage(session, schedd, run, dag, final, cluster)
                return stage.prepare_removal(status, any(CANCEL_MARK in ad for ad in ads), constraint)
    return None
