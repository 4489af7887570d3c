"""Reading a whole run, opening only the files that the answer needs."""

from __future__ import annotations

import dataclasses
import functools
import os
import re
from collections.abc import Iterable
from pathlib import Path

from lsst.ctrl.bps import WmsStates

from .. import conventions
from ..bulk import in_bulk
from ..errors import BadInputError
from . import dagman, merge, nodestatus, submitfile
from .dagfile import PAYLOAD_KINDS, DagFile, Kind, Node, read_dag, read_rescued
from .eventlog import DELETED, ENDED, FAILED, SUCCEEDED, EventLog, Trace
from .layout import Layout, find_layout
from .nodestatus import Mark, Status
from .run import Dag, Job, Run

_NOT_STARTED = (WmsStates.UNREADY, WmsStates.READY, WmsStates.PRUNED)
_JOB_LOG = re.compile(r"(.+)\.(\d+)\.log")


def _from_job_logs(nodes: Iterable[Node], first_cluster: int) -> dict[str, Trace]:
    """Recover jobs from their own logs, which repeat the DAG's event log."""

    @functools.cache
    def newest(directory: Path) -> dict[str, int]:
        matches = map(_JOB_LOG.fullmatch, os.listdir(directory) if os.access(directory, os.R_OK) else ())
        return dict(sorted((match[1], int(match[2])) for match in matches if match))

    found = {}
    for node in nodes:
        if cluster := newest(node.output_directory).get(node.node):
            log = EventLog(node.output_directory / f"{node.node}.{cluster}.log").update()
            trace = next(iter(log.by_key.values()), None)
            # A failure in an earlier attempt says nothing about this one.
            if trace and (
                cluster > first_cluster or (trace.state is SUCCEEDED and node.kind is Kind.PAYLOAD)
            ):
                found[node.node] = trace
    return found


class RunReader:
    """Reads a run, and on later calls only what has changed."""

    def __init__(self, path: str | Path) -> None:
        self._path = path
        self._logs: dict[Path, EventLog] = {}
        self._dags: dict[Path, tuple[tuple[int, int], DagFile]] = {}
        self._marks: dict[Path, tuple[tuple[int, int], dict[str, Mark]]] = {}
        self._edges: dict[Path, tuple[DagFile, list[tuple[str, list[str]]]]] = {}
        self._release_rule = functools.cache(
            lambda path: submitfile.read_commands(path).get("periodic_release")
        )

    @in_bulk()
    def read(self, state: WmsStates | None = None) -> Run:
        """Return the run now. ``state`` is DAGMan's, if a schedd has told it."""
        self._layout: Layout = find_layout(self._path)
        status = dagman.read_status(self._layout)
        self._warnings = list(status.warnings)
        self._first_cluster = int(status.id.partition(".")[0] or 0)
        top = self._read_dag(self._layout.dag, state or status.state, ()) or Dag(
            DagFile(self._layout.dag), [], {}
        )
        recorded = {k: v for k, v in status.info.ad.items() if k.startswith("bps_")} if status.info else {}
        jobs = [job for dag in top.walk() for job in dag.jobs if job.node.kind in PAYLOAD_KINDS]
        service = next((job for job in top.jobs[-2:] if job.node.kind is Kind.SERVICE), None)
        run = Run(self._layout, status, recorded | top.file.attrs, top, jobs, service, ())
        if missing := run.missing_jobs():
            self._warnings.append(f"{missing} jobs are not listed: {self._layout.dag} or a sub-DAG is cut.")
        return dataclasses.replace(run, warnings=tuple(dict.fromkeys(self._warnings)))

    @staticmethod
    def _version(path: Path) -> tuple[int, int]:
        status = path.stat()
        return status.st_mtime_ns, status.st_size

    def _dag_file(self, path: Path) -> DagFile:
        version = self._version(path)
        if path not in self._dags or self._dags[path][0] != version:
            self._dags[path] = version, read_dag(path)
        return self._dags[path][1]

    def _edges_of(self, file: DagFile) -> Iterable[tuple[str, list[str]]]:
        """Return a DAG's edges, keeping them only if they are needed twice."""
        if self._edges.get(file.path, (None,))[0] is not file:
            self._edges[file.path] = file, []
            return file.edges()
        edges = self._edges[file.path][1]
        if not edges:
            edges += file.edges()
        return edges

    def _node_marks(self, path: Path) -> dict[str, Mark]:
        try:
            version = self._version(path)
        except OSError:
            return {}
        if path not in self._marks or self._marks[path][0] != version:
            self._marks[path] = version, nodestatus.read_marks(path)
        return self._marks[path][1]

    def _log(self, path: Path) -> EventLog:
        return self._logs.setdefault(path, EventLog(path)).update()

    def _is_automatic(self, node: Node, trace: Trace) -> bool:
        if not trace.hold or not (trace.hold.is_memory or trace.hold.code == conventions.OUTPUT_HOLD):
            return False
        rule = self._release_rule(node.path)
        if rule is None:
            return not os.path.exists(node.path)
        return conventions.RETRYABLE in rule or f"HoldReasonCode =?= {trace.hold.code} " in rule

    def _read_dag(self, path: Path, state: WmsStates, outer: tuple[Path, ...]) -> Dag | None:
        if path.resolve() in outer:
            raise BadInputError(
                f"{outer[-1]} has {path} as a sub-DAG, which leads back to itself. Remove that line."
            )
        try:
            file = self._dag_file(path)
        except (OSError, ValueError) as error:
            if not (outer and path.parent == self._layout.root):  # A batch submission writes it later.
                self._warnings.append(f"{path} cannot be read, so its jobs are not listed: {error}")
            return None
        jobs = self._judge(file, state, is_top=not outer)
        inner = {}
        for job in jobs:
            if job.node.kind is Kind.SUBDAG:
                own = (
                    DELETED if state is DELETED and job.state not in (*_NOT_STARTED, SUCCEEDED) else job.state
                )
                if own is SUCCEEDED and job.node.node in file.with_post and not job.trace:
                    own = FAILED  # Its POST script may be hiding a failure; its jobs will tell.
                elif job.note:  # It failed before its DAGMan could start.
                    own = WmsStates.PRUNED
                if dag := self._read_dag(job.node.path, own, (*outer, path.resolve())):
                    inner[job.node.node] = dag
        return Dag(file, jobs, inner)

    def _judge(self, file: DagFile, state: WmsStates, is_top: bool) -> list[Job]:
        layout, with_post = self._layout, file.with_post
        log = self._log(layout.file(file.path, ".nodes.log"))
        # Until a sub-DAG starts, its files are those of an earlier attempt.
        started = is_top or state not in _NOT_STARTED
        traces = log.by_node if started else {n: t for n, t in log.by_node.items() if t.state is SUCCEEDED}
        if started and log.offset and log.problem:
            self._warnings.append(f"{log.path} {log.problem}; using the other files.")
        if started and not is_top and state in (SUCCEEDED, FAILED):
            self._warnings += dagman.damage(layout, file.path, is_over=True)

        jobs, open_cases = [], []
        for node in file.nodes:
            trace = traces.get(node.node)
            if trace and trace.state in ENDED and node.node not in with_post:
                jobs.append(Job(node, trace.state, trace))
            else:
                open_cases.append(len(jobs))
                jobs.append(Job(node, WmsStates.UNKNOWN, trace))
        # The common case needs no other file: all that is open are POST scripts that ran.
        in_doubt = [jobs[index] for index in open_cases if not self._is_settled(jobs[index])]
        evidence = self._evidence(file, state, log, in_doubt, started)
        for index in open_cases:
            jobs[index] = merge.judge(jobs[index].node, jobs[index].trace, evidence)
        if (
            started
            and state is not WmsStates.UNREADY
            and any(jobs[i].state is WmsStates.UNREADY for i in open_cases)
        ):
            merge.settle_waiting(jobs, self._edges_of(file), with_post)
        return jobs

    @staticmethod
    def _is_settled(job: Job) -> bool:
        trace = job.trace
        return bool(
            trace and trace.state in ENDED and (trace.post is not None or job.node.kind is Kind.FINAL)
        )

    def _evidence(
        self, file: DagFile, state: WmsStates, log: EventLog, in_doubt: list[Job], started: bool
    ) -> merge.Evidence:
        if not in_doubt:
            return merge.Evidence(state, {}, set(), {}, file.with_post, False, self._is_automatic)
        marks_path = self._layout.file(file.path, ".node_status")
        marks = self._node_marks(marks_path) if started else {}
        earlier = {
            node: trace
            for path in self._layout.earlier_logs(file.path)
            for node, trace in self._log(path).by_node.items()
            if trace.state is SUCCEEDED and (trace.post == 0 or node not in file.with_post)
        }
        damaged = started and bool(log.problem) and (state in ENDED or bool(marks))
        lost = [
            job
            for job in in_doubt
            if (
                damaged or ((mark := marks.get(job.node.node)) and mark.status in (Status.DONE, Status.ERROR))
            )
            and job.node.node not in earlier
            and job.node.kind in PAYLOAD_KINDS
            and not (job.trace and job.trace.state in ENDED)
        ]
        recovered = _from_job_logs((job.node for job in lost), self._first_cluster)
        for job in lost:
            if (trace := recovered.get(job.node.node)) and (not job.trace or trace.state in ENDED):
                job.trace = trace
                if not log.problem and state in ENDED and int(trace.id[:-2]) > self._first_cluster:
                    self._warnings.append(f"{log.path} lacks some events; using the other files.")
        blind = damaged and state is not DELETED and not nodestatus.is_whole(marks_path)
        return merge.Evidence(
            state, marks, read_rescued(file.path), earlier, file.with_post, blind, self._is_automatic
        )
