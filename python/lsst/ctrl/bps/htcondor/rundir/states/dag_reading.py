"""Gathering the evidence about the nodes of one DAG, from no more files than it takes."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Container
from pathlib import Path

from lsst.ctrl.bps import WmsStates

from ..dagman import dagman_output, nodestatus
from ..dagman.amendments import rerun_name
from ..dagman.dagfile import DagFile, Kind, read_rescued
from ..dagman.dagman_output import SubmitFailure
from ..dagman.nodestatus import Marks, Status
from ..damage import Damage
from ..events.event_log import EventLog
from ..events.job_logs import from_job_logs
from ..events.job_records import DELETED, ENDED, IN_QUEUE, SUCCEEDED, JobRecord
from ..file_cache import FileCache
from ..layout import Layout
from ..run import Job, Step
from . import job_states
from .amended_states import as_skipped, decide_amended
from .earlier_attempts import earlier_logs, earlier_successes
from .job_states import Evidence


def _is_settled(job: Job) -> bool:
    """Say whether the event log has the end of a node's job, and of its POST script if that matters."""
    record = job.record
    if record is None or record.state not in ENDED or record.cluster <= 0:
        return False
    if job.node.kind is Kind.FINAL:
        return True
    return record.post_exit is not None and not record.post_exit.by_signal


class DagReading:
    """One reading of one DAG.

    Parameters
    ----------
    layout : `Layout`
        The run's files.
    backups : `list` [`pathlib.Path`]
        The directories of the run's earlier attempts.
    cache : `FileCache`
        What has been read before.
    file : `DagFile`
        The DAG.
    state : `lsst.ctrl.bps.WmsStates`
        The state of its DAGMan.
    has_started : `bool`
        False for a sub-DAG that has not started. Its files are then those of
        an earlier attempt.
    run_cluster : `int`
        The id of the run's newest DAGMan job.

    Attributes
    ----------
    damage : `dict` [`pathlib.Path`, `Damage`]
        What `read_jobs` found wrong with the DAG's files.
    submit_failures : `dict` [`str`, `SubmitFailure`]
        The nodes that it found DAGMan to have failed to submit.
    lost_jobs : `list` [`str`]
        The jobs that it found to have ended, and that DAGMan is still waiting
        for.
    unfinished_posts : `int`
        How many jobs it found to have succeeded, and whose POST commands have not.
    logged : `dict` [`str`, `JobRecord`]
        The records in the DAG's event log, by node.
    """

    def __init__(
        self,
        layout: Layout,
        backups: list[Path],
        cache: FileCache,
        file: DagFile,
        state: WmsStates,
        has_started: bool,
        run_cluster: int,
    ) -> None:
        self._layout = layout
        self._backups = backups
        self._cache = cache
        self._file = file
        self._state = state
        self._has_started = has_started
        self._run_cluster = run_cluster
        self._log = cache.log(layout.node_log(file.path))
        self._output = layout.output(file.path)
        self.damage: dict[Path, Damage] = {}
        self.submit_failures: dict[str, SubmitFailure] = {}
        self.lost_jobs: list[str] = []
        self.unfinished_posts = 0
        self.logged = self._log.jobs.by_node

    @property
    def has_torn_log(self) -> bool:
        """Whether the DAG is live, and its DAGMan reads a log with damage in it."""
        return self._state in IN_QUEUE and self._log.damage is Damage.GARBLED

    def read_jobs(self, skipped: Container[str]) -> list[Job]:
        """Return all nodes of the DAG with their states, given the names of the jobs that are skipped."""
        file, log = self._file, self._log
        records = log.jobs.by_node
        if not self._has_started:
            records = {node: record for node, record in records.items() if record.state is SUCCEEDED}
        elif log.damage and log.damage not in (Damage.MISSING, Damage.EMPTY):
            self.damage[log.path] = log.damage

        # Most jobs of a large run have simply ended, and need no weighing of evidence.
        jobs: list[Job] = []
        undecided = []
        amended = file.amendments.nodes()
        plain = {node: each for node, each in records.items() if node not in amended} if amended else records
        for node in file.nodes:
            record = plain.get(node.node)
            if record and record.state in ENDED and node.node not in file.with_post:
                jobs.append(Job(node, record.state, record))
            else:
                undecided.append(len(jobs))
                jobs.append(Job(node, WmsStates.UNKNOWN, record))

        evidence = self._evidence([jobs[index] for index in undecided if not _is_settled(jobs[index])])
        logs = [*(each.jobs.by_node for each in self._earlier_logs), records] if amended else []
        for index in undecided:
            node = jobs[index].node
            if node.node in amended:
                jobs[index] = decide_amended(node, file.amendments, logs, evidence)
                self._update_submit_failure(jobs[index])
            else:
                jobs[index] = job_states.decide(node, jobs[index].record, evidence)
        if skipped:
            jobs = [as_skipped(job) if job.node.name in skipped else job for job in jobs]
        self.unfinished_posts = (
            sum(jobs[index].has_unfinished_post for index in undecided) if file.with_post else 0
        )

        if self.has_torn_log:
            self.lost_jobs = self._find_lost_jobs(jobs)

        is_running = self._has_started and self._state is not WmsStates.UNREADY
        if is_running and any(jobs[index].state is WmsStates.UNREADY for index in undecided):
            job_states.settle_waiting(jobs, self._cache.edges(file), file.with_post)
        if self._cache.with_tries:
            self._add_tries(jobs)
        return jobs

    def _update_submit_failure(self, job: Job) -> None:
        """Keep the failure to submit a job that is left out, and drop that of one which has got through."""
        name = job.node.node
        if job.failure and job.failure.step is Step.SUBMIT:
            self.submit_failures[name] = SubmitFailure(name, job.failure.reason, gave_up=True)
        elif job.record:
            self.submit_failures.pop(name, None)

    @functools.cached_property
    def _earlier_logs(self) -> list[EventLog]:
        return [self._cache.log(path) for path in earlier_logs(self._layout, self._backups, self._file.path)]

    def _further_turns(self, group: str) -> list[JobRecord]:
        """Return the records of the nodes that have run a group again, in all attempts."""
        records: list[JobRecord] = []
        for log in (*self._earlier_logs, self._log):
            for number in itertools.count(1):
                record = log.jobs.by_node.get(rerun_name(group, number))
                if record is None:
                    break
                records.append(record)
        return records

    def _add_tries(self, jobs: list[Job]) -> None:
        """Give each job its tries, from before and after any restart."""
        for log in self._earlier_logs:
            output = log.path.with_name(f"{self._file.path.name}.dagman.out")
            if log.damage and not dagman_output.exited_without_submitting(output):
                self.damage[log.path] = log.damage

        if not self._earlier_logs and self._has_started and not self._file.amendments.nodes():
            for job in jobs:
                job.tries = job.record.tries if job.record else ()
            return
        for job in jobs:
            records = [log.jobs.by_node.get(job.node.node) for log in (*self._earlier_logs, self._log)]
            # The job's own log may stand in for one of these, and then has the same id.
            by_id = {
                each.key: each
                for record in (*records, job.record)
                if record
                for each in record.with_earlier()
            }
            job.tries = tuple(each for record in by_id.values() for each in record.tries)
            if job.node.kind is Kind.SUBDAG:
                records += self._further_turns(job.node.node)
            job.earlier_records = tuple(each for each in records if each and each is not job.record)

    def _evidence(self, in_doubt: list[Job]) -> Evidence:
        """Read DAGMan's other files, if there are jobs whose end is not in the event log."""
        if not in_doubt:
            return Evidence(self._state, self._file.with_post, self._cache.commands)

        marks_path = self._layout.file(self._file.path, ".node_status")
        marks = self._cache.marks(marks_path) if self._has_started else Marks()
        if marks.has_hole:
            self.damage[marks_path] = Damage.GARBLED
        lacks_marks = marks.has_hole or not nodestatus.is_whole(marks_path)
        lacks_events = self._lacks_events(marks)
        if lacks_events and self._log.damage:
            self.damage[self._log.path] = self._log.damage

        earlier = earlier_successes(self._file, self._earlier_logs)
        unexplained = [job for job in in_doubt if job.node.node not in earlier.done]
        amended = self._file.amendments.nodes()  # Their own logs may be those of jobs that no longer count.
        self._recover_from_job_logs(
            [job for job in unexplained if job.node.node not in amended], marks, lacks_events
        )
        failed_pre: set[str] = set()
        if self._has_started:
            self.submit_failures = self._find_submit_failures(unexplained, marks)
            failed_pre = dagman_output.failed_pre_scripts(self._output, self._file.amendments.output_size)
        return Evidence(
            dag_state=self._state,
            with_post=self._file.with_post,
            commands=self._cache.commands,
            marks=marks.by_node,
            rescued=read_rescued(self._file.path),
            earlier=earlier,
            submit_failures=self.submit_failures,
            failed_pre=failed_pre,
            is_blind=lacks_events and lacks_marks and self._state is not DELETED,
            is_log_understood=not (self._has_started and self._log.damage is Damage.NOT_UNDERSTOOD),
        )

    def _lacks_events(self, marks: Marks) -> bool:
        """Say whether jobs may have done things that the event log does not show."""
        damage = self._log.damage
        if not self._has_started or damage is None or not damage.loses_events:
            return False
        if damage not in (Damage.MISSING, Damage.EMPTY, Damage.CUT_OFF):
            return True
        # A DAGMan that never submitted a job, or is just now writing, leaves a log like this too.
        if self._state in ENDED:
            return not dagman_output.exited_without_submitting(self._output)
        # DAGMan makes the log before it submits anything, so one that it has read from is lost.
        if damage is Damage.MISSING and dagman_output.has_read_events(self._output):
            return not self._log.path.exists()
        has_had_a_job = (Status.SUBMITTED, Status.POSTRUN, Status.DONE)
        return any(mark.status in has_had_a_job for mark in marks.by_node.values())

    def _recover_from_job_logs(self, jobs: list[Job], marks: Marks, lacks_events: bool) -> None:
        """Give jobs the records from their own logs, where those may know more than the DAG's."""
        log, is_over = self._log, self._state in ENDED

        def may_have_lost_events(job: Job) -> bool:
            if job.node.kind is Kind.PLUMBING or (job.record and job.record.state in ENDED):
                return False
            # A DAGMan that was cancelled or killed leaves the jobs that it waited for as they were.
            was_awaited = (
                is_over and job.record and (self._state is DELETED or job.node.node in marks.by_node)
            )
            return lacks_events or bool(was_awaited) or marks.has_ended(job.node.node)

        suspects = list(filter(may_have_lost_events, jobs))
        own_records = from_job_logs(
            (job.node for job in suspects), self._run_cluster, self._cache.with_tries, self._cache.zones
        )
        for job in suspects:
            own = own_records.get(job.node.node)
            if own is None:
                continue
            if job.record and own.state not in ENDED and log.damage not in (Damage.GARBLED, Damage.STRANGE):
                continue  # It knows no more.
            if job.record:
                own.post_exit = job.record.post_exit
            job.record = own

            # After a restart on another schedd, a job of an earlier attempt may have the higher id.
            is_earlier = any(own.key in earlier.jobs.by_key for earlier in self._earlier_logs)
            is_of_this_attempt = own.cluster > self._run_cluster and not is_earlier
            if own.state in ENDED and is_of_this_attempt and is_over and not log.damage:
                self.damage[log.path] = Damage.INCOMPLETE

    def _find_lost_jobs(self, jobs: list[Job]) -> list[str]:
        """Return the names of the jobs whose end DAGMan cannot have read in its torn log."""
        marks = self._cache.marks(self._layout.file(self._file.path, ".node_status"))
        lost = []
        for job in jobs:
            record = job.record
            if record is None or record.state not in ENDED or record.cluster <= self._run_cluster:
                continue
            logged = self._log.jobs.by_key.get(record.key)
            is_end_lost = logged is None or logged.state not in ENDED or record.key in self._log.glued_ends
            if is_end_lost and not marks.has_ended(job.node.node):
                lost.append(job.node.name)
        return lost

    def _find_submit_failures(self, jobs: list[Job], marks: Marks) -> dict[str, SubmitFailure]:
        """Return DAGMan's failures to submit those of the jobs that are still not submitted."""
        unsubmitted = [job.node for job in jobs if job.record is None or job.record.cluster < 0]
        if not unsubmitted:
            return {}
        # The node status file leaves out the provisioning job, which DAGMan submits first of all.
        expected = {node.node for node in unsubmitted if node.kind is Kind.SERVICE}
        expected.update(
            node for node, mark in marks.by_node.items() if mark.details and mark.is_submit_failure
        )
        found = dagman_output.submit_failures(self._output, self._file.amendments.output_size, expected)
        return {node.node: found[node.node] for node in unsubmitted if node.node in found}
