"""Which jobs a failure kept from running."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from lsst.ctrl.bps import WmsStates

from ...conventions import READY_PREFIX
from ...rundir.dagman.dagfile import PAYLOAD_KINDS, Kind, NodeKey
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
        self._lost_after: dict[NodeKey, list[list[Job]]] = {}
        self._group_of: dict[NodeKey, Job] = {}
        self._counted: set[NodeKey] = set()
        if any(job.state in states for job in run.jobs):
            for dag in run.top.walk():
                self._add_edges(dag)
                self._add_groups(dag)

    def _is_lost(self, job: Job) -> bool:
        """Say whether a node did not run because of another."""
        # A check node fails in the place of its group.
        is_failed_check = job.node.kind is Kind.PLUMBING and job.state is WmsStates.FAILED
        return job.state in self._states or is_failed_check

    def _add_edges(self, dag: Dag) -> None:
        lost = {job.node.node: job for job in dag.jobs if self._is_lost(job)}
        if not lost:
            return
        # A non-blocking group succeeds whatever became of its jobs.
        may_block = [
            job for job in dag.jobs if job.state is not WmsStates.SUCCEEDED or job.node.kind is Kind.SUBDAG
        ]
        blockers = {job.node.node: job for job in may_block}
        for parents, children in dag.file.edges():
            blocking = [blockers[name] for name in parents if name in blockers]
            if not blocking:
                continue
            names = (child.removeprefix(READY_PREFIX) for child in children)  # That stands for its group.
            lost_children = [lost[name] for name in names if name in lost]
            for parent in blocking:
                self._lost_after.setdefault(parent.node.key, []).append(lost_children)

    def _add_groups(self, dag: Dag) -> None:
        for group in [job for job in dag.jobs if job.node.node in dag.inner]:
            members = dag.inner[group.node.node].jobs
            self._group_of |= {job.node.key: group for job in members}
            if group.state in self._states:
                self._lost_after.setdefault(group.node.key, []).append(list(filter(self._is_lost, members)))

    def jobs_behind(self, failed: Iterable[Job]) -> list[Job]:
        """Return the payload jobs that these kept from running, and that have not been given yet."""
        if not self._lost_after:
            return []
        found = []
        to_visit = list(failed)
        while to_visit:
            job = to_visit.pop()
            reached = []
            for children in self._lost_after.pop(job.node.key, ()):
                reached += children
                children.clear()  # Other parents share this list, and need not go through it again.
            if job.node.key in self._group_of:
                reached.append(self._group_of[job.node.key])
            for other in reached:
                if other.node.key not in self._counted:
                    self._counted.add(other.node.key)
                    found.append(other)
                    to_visit.append(other)
        return [job for job in found if job.node.kind in PAYLOAD_KINDS]
