"""Which jobs a failure kept from running."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator

from lsst.ctrl.bps import WmsStates

from ...conventions import READY_PREFIX
from ...dag.edges import reachable
from ...rundir.dagman.dagfile import Kind, NodeKey
from ...rundir.run import Dag, Job, Run


class Pruning:
    """Gives each job that did not run once, for the first failures that are asked about and lead to it.

    Parameters
    ----------
    run : `Run`
        The run.
    states : `~collections.abc.Collection` [`lsst.ctrl.bps.WmsStates`], optional
        The states of the jobs that count as kept from running.
    """

    def __init__(self, run: Run, states: Collection[WmsStates] = (WmsStates.PRUNED,)) -> None:
        self._states = states
        self._jobs: dict[NodeKey, Job] = {}
        self._given: set[object] = set()
        self._graph: dict[object, list[object]] = {}
        """It leads from each node to those that it kept from running."""

        if any(job.state in states for job in run.jobs):
            self._jobs = {job.node.key: job for job in run.jobs}
            for dag in run.top.walk():
                for parent, child in self._edges(dag):
                    self._graph.setdefault(parent, []).append(child)

    def _is_lost(self, job: Job) -> bool:
        """Say whether a node did not run because of another."""
        # A check node fails in the place of its group.
        is_failed_check = job.node.kind is Kind.PLUMBING and job.state is WmsStates.FAILED
        return job.state in self._states or is_failed_check

    def _edges(self, dag: Dag) -> Iterator[tuple[object, object]]:
        # A non-blocking group succeeds whatever became of its jobs.
        blockers = {
            job.node.node: job.node.key
            for job in dag.jobs
            if job.state is not WmsStates.SUCCEEDED or job.node.kind is Kind.SUBDAG
        }
        lost = {job.node.node: job.node.key for job in dag.jobs if self._is_lost(job)}
        for parents, children in dag.file.edges() if lost else ():
            if blocking := [blockers[name] for name in parents if name in blockers]:
                between = object()  # With this, a full layer takes one edge for each job.
                names = (child.removeprefix(READY_PREFIX) for child in children)  # That stands for its group.
                yield from ((parent, between) for parent in blocking)
                yield from ((between, lost[name]) for name in names if name in lost)

        for group in [job for job in dag.jobs if job.node.node in dag.inner]:
            for member in dag.inner[group.node.node].jobs:
                if member.state is not WmsStates.SUCCEEDED or member.node.kind is Kind.SUBDAG:
                    yield member.node.key, group.node.key
                if group.state in self._states and self._is_lost(member):
                    yield group.node.key, member.node.key

    def jobs_behind(self, failed: Iterable[Job]) -> list[Job]:
        """Return the payload jobs that these kept from running, and that have not been given yet."""
        reached = reachable((job.node.key for job in failed), self._graph, stops=self._given) - self._given
        self._given |= reached
        return [self._jobs[key] for key in self._jobs.keys() & reached]
