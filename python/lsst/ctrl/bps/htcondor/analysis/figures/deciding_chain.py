"""The chain of nodes that decided how long one DAGMan ran.

It ends with the node that finished last. Before each node comes the parent that
finished last, because that is the one which the node had to wait for.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Iterable

from lsst.ctrl.bps import WmsStates

from ...conventions import READY_PREFIX
from ...rundir.dagman.dagfile import Kind
from ...rundir.dagman.parents import Parents
from ...rundir.events.job_records import SUCCEEDED, JobRecord
from ...rundir.run import Dag, Job
from .job_times import end_of, records_of
from .label_usage import lacks_log


@dataclasses.dataclass(slots=True)
class TimedNode:
    """A node, and what it did under one DAGMan."""

    job: Job
    records: list[JobRecord]
    """Its HTCondor jobs, oldest first. There are none if it is still to be submitted."""

    finish: float
    """When its job and its POST script had ended. It is infinite if no end is logged."""

    follows_lost_events: bool = False
    """Whether it may have waited for a job whose events are lost."""


def _lateness(timed: TimedNode) -> tuple[float, float, float]:
    """Return a key by which the node that finished last is the greatest."""
    last = timed.records[-1]
    return timed.finish, end_of(last), last.submitted


def _latest(nodes: Iterable[TimedNode | None]) -> TimedNode | None:
    """Return the node that finished last. Of equals it is the last, as DAGMan serves them in order."""
    return max(reversed([each for each in nodes if each]), key=_lateness, default=None)


class DagHistory:
    """The nodes of one DAG in all attempts. It has a chain for each time that it ran."""

    def __init__(self, dag: Dag) -> None:
        self.dag = dag
        jobs = [job for job in dag.jobs if job.node.kind is not Kind.SERVICE]
        self.submitted = [(job, records) for job in jobs if (records := records_of(job))]
        payload = (job for job in jobs if not job.tries and job.node.kind is Kind.PAYLOAD)
        self.without_log = {job.node.node for job in payload if lacks_log(job)}

    @functools.cached_property
    def parents(self) -> Parents:
        """The DAG's edges. It raises `OSError` if the file cannot be read."""
        return Parents(self.dag.file)


class ChainSearch:
    """The search for the chain of the DAGMan that ran in a stretch of time."""

    def __init__(self, history: DagHistory, start: float, end: float, is_live: bool) -> None:
        self._history = history
        self._is_live = is_live
        self._latest_of_family: dict[int, TimedNode | None] = {}
        self._passed: set[str] = set()
        self._nodes: dict[str, TimedNode] = {}
        with_post = history.dag.file.with_post
        for job, all_records in history.submitted:
            if records := [record for record in all_records if start <= record.submitted <= end]:
                last = records[-1]
                awaits_post = is_live and not last.post_ended and job.node.node in with_post
                finish = math.inf if awaits_post else max(end_of(last), last.post_ended)
                self._nodes[job.node.node] = TimedNode(job, records, finish)

    def _latest_parent(self, node: str) -> TimedNode | None:
        parents = self._history.parents
        indexes = parents.families_of.get(node, ())
        for index in indexes:
            if index not in self._latest_of_family:
                self._latest_of_family[index] = _latest(map(self._nodes.get, parents.families[index]))
        return _latest(self._latest_of_family[index] for index in indexes)

    def _awaited_at_gate(self, group: str) -> list[TimedNode]:
        """Return what a group waited for at its gate: its ready node, or the failure that pruned that."""
        found = []
        to_visit = [READY_PREFIX + group]
        while to_visit:
            node = to_visit.pop()
            if node in self._nodes:
                found.append(self._nodes[node])
            elif node not in self._passed:
                self._passed.add(node)
                to_visit += self._history.parents.of(node)
        return found

    def _before(self, timed: TimedNode) -> TimedNode | None:
        node = timed.job.node
        if node.kind is Kind.FINAL:
            timed.follows_lost_events = bool(self._history.without_log)
            return _latest(other for other in self._nodes.values() if other is not timed)
        if self._history.without_log:
            parents = self._history.parents.of(node.node)
            timed.follows_lost_events = not self._history.without_log.isdisjoint(parents)
        at_gate = self._awaited_at_gate(node.node) if node.kind is Kind.SUBDAG else []
        return _latest([self._latest_parent(node.node), *at_gate])

    def _longest_ready(self) -> TimedNode | None:
        """Return the node that has waited longest for DAGMan to submit it."""
        jobs = self._history.dag.jobs
        closed_gates = {
            job.node.node.removeprefix(READY_PREFIX)
            for job in jobs
            if job.node.node.startswith(READY_PREFIX) and job.state is not SUCCEEDED
        }
        ready = [job for job in jobs if job.state is WmsStates.READY and job.node.kind is not Kind.SERVICE]
        ready = [job for job in ready if job.node.node not in closed_gates]

        def ready_since(job: Job) -> float:
            parent = self._latest_parent(job.node.node)
            return parent.finish if parent else 0.0

        longest = min(reversed(ready), key=ready_since, default=None)
        return TimedNode(longest, [], math.inf) if longest else None

    def chain(self) -> list[TimedNode]:
        """Return the chain, first node first."""
        timed = next((each for each in self._nodes.values() if each.job.node.kind is Kind.FINAL), None)
        if timed is None and self._is_live:
            timed = self._longest_ready()
        timed = timed or _latest(self._nodes.values())
        chain: dict[str, TimedNode] = {}
        while timed and timed.job.node.node not in chain:  # A file that was edited may have a cycle.
            chain[timed.job.node.node] = timed
            timed = self._before(timed)
        return list(reversed(chain.values()))
