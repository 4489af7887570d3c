"""Reading a whole run, opening only the files that the answer needs."""

from __future__ import annotations

import dataclasses
import os
from pathlib import Path

from lsst.ctrl.bps import WmsStates

from ..errors import BadInputError
from ..garbage_collection import in_bulk
from . import dagman_output, job_states, nodestatus
from .dagfile import PAYLOAD_KINDS, DagFile, Kind, read_rescued
from .damage import Damage, describe_damage
from .event_log import EventLog
from .file_cache import FileCache
from .job_logs import from_job_logs
from .job_records import DELETED, ENDED, FAILED, SUCCEEDED, JobRecord
from .job_states import Evidence
from .layout import Layout, find_layout
from .nodestatus import Mark, Marks, Status
from .run import Dag, Job, Run
from .run_status import RunStatus, damage_at_ends, read_status

_NOT_STARTED = (WmsStates.UNREADY, WmsStates.READY, WmsStates.PRUNED)


class RunReader:
    """Reads a run, and on later calls only what has changed.

    Parameters
    ----------
    path : `str` or `pathlib.Path`
        The run directory.
    with_tries : `bool`, optional
        Whether each job gets its tries. A report does without, for speed.
    """

    def __init__(self, path: str | Path, *, with_tries: bool = False) -> None:
        self._path = path
        self._cache = FileCache(with_tries)

    @in_bulk()
    def read(self, status: RunStatus | None = None) -> Run:
        """Return the run as it is now. Give its ``status`` if that has been read already."""
        layout = find_layout(self._path)
        return _Reading(layout, status or read_status(layout), self._cache).run()


def _state_of_sub_dag(job: Job, outer: DagFile, outer_state: WmsStates) -> WmsStates:
    """Return the state of a sub-DAG's own DAGMan, given its node in the DAG around it."""
    if job.failure:  # It failed before its DAGMan could start.
        return WmsStates.PRUNED
    if job.state is SUCCEEDED and job.node.node in outer.with_post and not job.record:
        return FAILED  # Its POST script may be hiding a failure. Its jobs will tell.
    if outer_state is DELETED and job.state not in (*_NOT_STARTED, SUCCEEDED):
        return DELETED
    return job.state


def _is_settled(job: Job) -> bool:
    """Say whether the event log has the end of a node's job, and of its POST script if that matters."""
    record = job.record
    if record is None or record.state not in ENDED or record.cluster < 0:
        return False
    return record.post_exit is not None or job.node.kind is Kind.FINAL


class _Reading:
    """One reading of a run."""

    def __init__(self, layout: Layout, status: RunStatus, cache: FileCache) -> None:
        self._layout = layout
        self._status = status
        self._cache = cache
        self._backups = layout.backups()
        self._damage = dict(status.damage)
        self._warnings: list[str] = []

    def run(self) -> Run:
        """Return the run."""
        layout, status = self._layout, self._status
        top = self._read_dag(layout.dag, status.state, outer=()) or Dag(DagFile(layout.dag))
        recorded = status.info.ad if status.info else {}
        run = Run(
            layout=layout,
            status=status,
            attrs={name: value for name, value in recorded.items() if name.startswith("bps_")}
            | top.file.attrs,
            top=top,
            jobs=tuple([job for dag in top.walk() for job in dag.jobs if job.node.kind in PAYLOAD_KINDS]),
            service=next((job for job in reversed(top.jobs) if job.node.kind is Kind.SERVICE), None),
        )
        warnings = describe_damage(self._damage) if status.state is not WmsStates.UNREADY else status.warnings
        warnings += self._warnings
        if missing := run.missing_jobs():
            warnings.append(f"{missing} jobs are not listed, because {layout.dag} or a sub-DAG is cut off.")
        return dataclasses.replace(run, warnings=tuple(warnings))

    def _read_dag(self, path: Path, state: WmsStates, outer: tuple[Path, ...]) -> Dag | None:
        """Read a DAG whose DAGMan is in ``state``, and which lies inside the DAG files ``outer``."""
        if path.resolve() in outer:
            raise BadInputError(
                f"{outer[-1]} has {path} as a sub-DAG, which leads back to itself. Remove that line."
            )
        try:
            file = self._cache.dag(path)
        except (OSError, ValueError) as error:
            is_written_later = outer and path.parent == self._layout.root  # By a batch submission.
            if not is_written_later:
                self._warnings.append(f"{path} cannot be read, so its jobs are not listed: {error}")
            return None

        # Until a sub-DAG starts, its files are those of an earlier attempt.
        has_started = not outer or state not in _NOT_STARTED
        if outer and state in (SUCCEEDED, FAILED):
            self._damage |= damage_at_ends(self._layout, path, is_over=True)
        jobs, evidence = self._read_jobs(file, state, has_started)

        inner = {}
        for job in [job for job in jobs if job.node.kind is Kind.SUBDAG]:
            dag = self._read_dag(job.node.path, _state_of_sub_dag(job, file, state), (*outer, path.resolve()))
            if dag:
                inner[job.node.node] = dag
        return Dag(
            file, jobs, inner, tuple(evidence.submit_failures.values()), self._fatal_error(file, state, jobs)
        )

    def _fatal_error(self, file: DagFile, state: WmsStates, jobs: list[Job]) -> str | None:
        """Return DAGMan's last error, if it failed and no node explains that."""
        output = self._layout.output(file.path)
        if state is not FAILED or any(job.state in (FAILED, DELETED) for job in jobs):
            return None
        if dagman_output.exit_status(output) == 0:  # A group that was only suspected of failing.
            return None
        return dagman_output.fatal_error(output) or dagman_output.last_line(Path(f"{file.path}.lib.err"))

    def _read_jobs(self, file: DagFile, state: WmsStates, has_started: bool) -> tuple[list[Job], Evidence]:
        log = self._cache.log(self._layout.node_log(file.path))
        records = log.jobs.by_node
        if not has_started:
            records = {node: record for node, record in records.items() if record.state is SUCCEEDED}
        elif log.damage not in (None, Damage.MISSING, Damage.EMPTY):
            self._damage[log.path] = log.damage

        # Most jobs of a large run have simply ended, and need no weighing of evidence.
        jobs, undecided = [], []
        for node in file.nodes:
            record = records.get(node.node)
            if record and record.state in ENDED and node.node not in file.with_post:
                jobs.append(Job(node, record.state, record))
            else:
                undecided.append(len(jobs))
                jobs.append(Job(node, WmsStates.UNKNOWN, record))

        evidence = Evidence(state, file.with_post, self._cache.commands)
        if in_doubt := [jobs[index] for index in undecided if not _is_settled(jobs[index])]:
            evidence = self._gather_evidence(file, state, log, in_doubt, has_started)
        for index in undecided:
            jobs[index] = job_states.decide(jobs[index].node, jobs[index].record, evidence)

        is_running = has_started and state is not WmsStates.UNREADY
        if is_running and any(jobs[index].state is WmsStates.UNREADY for index in undecided):
            job_states.settle_waiting(jobs, self._cache.edges(file), file.with_post)
        if self._cache.with_tries:
            self._add_tries(file, log, jobs)
        return jobs, evidence

    def _earlier_logs(self, file: DagFile) -> list[EventLog]:
        """Return a DAG's event logs from before each restart, oldest first."""
        logs = []
        for backup in self._backups:
            path = self._layout.in_backup(backup, Path(f"{file.path}.nodes.log"))
            output = self._layout.in_backup(backup, Path(f"{file.path}.dagman.out"))
            marks = self._layout.in_backup(backup, file.path.with_suffix(".node_status"))
            if not any(map(os.path.exists, (path, output, marks))):
                continue  # This DAG did not run in that attempt.
            log = self._cache.log(path)
            if self._cache.with_tries and log.damage and not dagman_output.exited_without_submitting(output):
                self._damage[path] = log.damage
            logs.append(log)
        return logs

    def _add_tries(self, file: DagFile, log: EventLog, jobs: list[Job]) -> None:
        """Give each job its tries, from before and after any restart."""
        logs = [*self._earlier_logs(file), log]
        if len(logs) == 1 and not log.damage:
            for job in jobs:
                record = job.record or log.jobs.by_node.get(job.node.node)
                job.tries = record.tries if record else ()
            return
        for job in jobs:
            records = [each.jobs.by_node.get(job.node.node) for each in logs]
            # The job's own log may stand in for one of these, and then has the same id.
            by_id = {record.key: record for record in (*records, job.record) if record}
            job.tries = tuple(each for record in by_id.values() for each in record.tries)

    def _gather_evidence(
        self, file: DagFile, state: WmsStates, log: EventLog, in_doubt: list[Job], has_started: bool
    ) -> Evidence:
        """Read DAGMan's other files, for the jobs whose end is not in the event log."""
        marks_path, output = self._layout.file(file.path, ".node_status"), self._layout.output(file.path)
        marks_file = self._cache.marks(marks_path) if has_started else Marks()
        marks = marks_file.by_node
        if marks_file.has_hole:
            self._damage[marks_path] = Damage.GARBLED
        earlier_successes = {}
        for earlier in self._earlier_logs(file):
            for node, record in earlier.jobs.by_node.items():
                post_is_done = record.post_exit.is_success if record.post_exit else node not in file.with_post
                if record.state is SUCCEEDED and post_is_done:
                    earlier_successes[node] = record

        lacks_events = has_started and self._lacks_events(log, state, marks, output)
        lacks_marks = marks_file.has_hole or not nodestatus.is_whole(marks_path)
        if lacks_events and log.damage:
            self._damage[log.path] = log.damage
        unexplained = [job for job in in_doubt if job.node.node not in earlier_successes]
        self._recover_from_job_logs(unexplained, log, state, marks, lacks_events)

        return Evidence(
            dag_state=state,
            with_post=file.with_post,
            commands=self._cache.commands,
            marks=marks,
            rescued=read_rescued(file.path),
            earlier_successes=earlier_successes,
            submit_failures=self._submit_failures(output, unexplained, marks) if has_started else {},
            is_blind=lacks_events and lacks_marks and state is not DELETED,
            is_log_understood=not (has_started and log.damage is Damage.NOT_UNDERSTOOD),
        )

    @staticmethod
    def _lacks_events(log: EventLog, state: WmsStates, marks: dict[str, Mark], output: Path) -> bool:
        """Say whether jobs may have done things that the log does not show."""
        if log.damage is None or not log.damage.loses_events:
            return False
        if log.damage not in (Damage.MISSING, Damage.EMPTY, Damage.CUT_OFF):
            return True
        # So is the log of a DAGMan that has just begun to write, or that never submitted a job.
        if state in ENDED:
            return not dagman_output.exited_without_submitting(output)
        return any(mark.status in (Status.SUBMITTED, Status.POSTRUN, Status.DONE) for mark in marks.values())

    def _recover_from_job_logs(
        self, jobs: list[Job], log: EventLog, state: WmsStates, marks: dict[str, Mark], lacks_events: bool
    ) -> None:
        """Give jobs the records from their own logs, where those may know more."""

        def may_have_lost_events(job: Job) -> bool:
            if job.node.kind not in PAYLOAD_KINDS or (job.record and job.record.state in ENDED):
                return False
            if lacks_events or (job.record and state in ENDED):
                return True
            mark = marks.get(job.node.node)
            return (mark is not None and mark.status in (Status.DONE, Status.ERROR))

        suspects = list(filter(may_have_lost_events, jobs))
        dagman_cluster = int(self._status.id.partition(".")[0] or 0)
        recovered = from_job_logs((job.node for job in suspects), dagman_cluster, self._cache.with_tries)
        for job in suspects:
            record = recovered.get(job.node.node)
            if record is None or not _knows_more(record, job.record, log):
                continue
            if job.record:
                record.post_exit = job.record.post_exit
            job.record = record
            if not log.damage and state in ENDED and record.cluster > dagman_cluster:
                self._damage[log.path] = Damage.INCOMPLETE

    @staticmethod
    def _submit_failures(
        output: Path, jobs: list[Job], marks: dict[str, Mark]
    ) -> dict[str, dagman_output.SubmitFailure]:
        """Return DAGMan's failures to submit those of the jobs that are still not submitted."""
        unsubmitted = [job.node for job in jobs if job.record is None or job.record.cluster < 0]
        if not unsubmitted:
            return {}
        # The node status file leaves out the provisioning job, which DAGMan submits first of all.
        expected = {node.node for node in unsubmitted if node.kind is Kind.SERVICE}
        expected.update(node for node, mark in marks.items() if mark.details and mark.is_submit_failure)
        found = dagman_output.submit_failures(output, expected)
        return {node.node: found[node.node] for node in unsubmitted if node.node in found}


def _knows_more(own: JobRecord, logged: JobRecord | None, log: EventLog) -> bool:
    """Say whether the record from a job's own log should replace that from the DAG's log."""
    return own.state in ENDED or logged is None or log.damage is Damage.GARBLED
