"""Reading a whole run, opening only the files that the answer needs."""

from __future__ import annotations

import dataclasses
from pathlib import Path

from lsst.ctrl.bps import WmsStates

from ..errors import BadInputError
from ..garbage_collection import in_bulk
from . import dagman, merge, nodestatus
from .dagfile import PAYLOAD_KINDS, DagFile, Kind, read_rescued
from .eventlog import DELETED, ENDED, FAILED, SUCCEEDED, EventLog
from .joblogs import from_job_logs
from .layout import Layout, find_layout
from .nodestatus import Status
from .run import Dag, Job, Run
from .sources import Sources

_NOT_STARTED = (WmsStates.UNREADY, WmsStates.READY, WmsStates.PRUNED)


class RunReader:
    """Reads a run, and on later calls only what has changed."""

    def __init__(self, path: str | Path) -> None:
        self._path = path
        self._sources = Sources()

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
        service = next((job for job in reversed(top.jobs) if job.node.kind is Kind.SERVICE), None)
        run = Run(self._layout, status, recorded | top.file.attrs, top, jobs, service, ())
        if missing := run.missing_jobs():
            self._warnings.append(f"{missing} jobs are not listed: {self._layout.dag} or a sub-DAG is cut.")
        return dataclasses.replace(run, warnings=tuple(dict.fromkeys(self._warnings)))

    def _read_dag(self, path: Path, state: WmsStates, outer: tuple[Path, ...]) -> Dag | None:
        if path.resolve() in outer:
            raise BadInputError(
                f"{outer[-1]} has {path} as a sub-DAG, which leads back to itself. Remove that line."
            )
        try:
            file = self._sources.dag(path)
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
        log = self._sources.log(layout.file(file.path, ".nodes.log"))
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
            merge.settle_waiting(jobs, self._sources.edges(file), with_post)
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
            return merge.Evidence(state, {}, set(), {}, file.with_post, False, self._sources.is_automatic)
        marks_path = self._layout.file(file.path, ".node_status")
        marks = self._sources.marks(marks_path) if started else {}
        earlier = {
            node: trace
            for path in self._layout.earlier_logs(file.path)
            for node, trace in self._sources.log(path).by_node.items()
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
        recovered = from_job_logs((job.node for job in lost), self._first_cluster)
        for job in lost:
            if (trace := recovered.get(job.node.node)) and (not job.trace or trace.state in ENDED):
                job.trace = trace
                if not log.problem and state in ENDED and int(trace.id[:-2]) > self._first_cluster:
                    self._warnings.append(f"{log.path} lacks some events; using the other files.")
        blind = damaged and state is not DELETED and not nodestatus.is_whole(marks_path)
        return merge.Evidence(
            state, marks, read_rescued(file.path), earlier, file.with_post, blind, self._sources.is_automatic
        )
