"""Which jobs wait for which, across all DAGs of a run."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping, Set

from lsst.ctrl.bps import WmsStates

from ..conventions import READY_PREFIX
from ..rundir.dagman.dagfile import Kind, NodeKey
from ..rundir.run import Dag, Job, Run

DOWN = (WmsStates.FAILED, WmsStates.DELETED, WmsStates.UNKNOWN)
"""The states of a job that had its chance, and is not known to have succeeded."""


def is_non_blocking(dag: Dag, job: Job) -> bool:
    """Say whether a node is a group that lets the next group start whatever becomes of it."""
    return job.node.kind is Kind.SUBDAG and job.node.node in dag.file.with_post


def _end_of(job: Job) -> NodeKey:
    """Return the key from which a node's children hang. A group's own key leads to its members instead."""
    return (job.node.dag, f"end of {job.node.node}") if job.node.kind is Kind.SUBDAG else job.node.key


class _Graph:
    """The nodes that still wait, or with ``is_whole`` all."""

    def __init__(self, run: Run, is_whole: bool = False) -> None:
        self._is_whole = is_whole
        self._next: dict[NodeKey, list[list[NodeKey]]] = {}
        for dag in run.top.walk():
            self._add(dag)

    def _link(self, source: NodeKey, targets: list[NodeKey]) -> None:
        self._next.setdefault(source, []).append(targets)

    def _nodes(self, dag: Dag) -> list[Job]:
        return [job for job in dag.jobs if self._is_whole or job.state is not WmsStates.SUCCEEDED]

    def _add(self, dag: Dag) -> None:
        waiting = {job.node.node: job for job in self._nodes(dag)}
        for parents, children in dag.file.declared_edges():
            sources = [waiting[name] for name in parents if name in waiting]
            # A child that is in the queue was let run without its parent, and waits for nothing.
            targets = [waiting[name] for name in children if name in waiting] if sources else []
            keys = [job.node.key for job in targets if self._is_whole or not job.is_in_queue]
            for source in sources:
                if is_non_blocking(dag, source):
                    self._link(
                        _end_of(source), [job.node.key for job in targets if job.node.node not in dag.inner]
                    )
                else:
                    self._link(_end_of(source), keys)

        for group in [job for job in waiting.values() if job.node.kind is Kind.SUBDAG]:
            inner = dag.inner.get(group.node.node)
            members = [job for job in self._nodes(inner) if not job.node.is_final] if inner else []
            self._link(group.node.key, [_end_of(group), *(job.node.key for job in members)])
            for member in members:
                self._link(_end_of(member), [_end_of(group)])
            if ready := waiting.get(READY_PREFIX + group.node.node):
                self._link(ready.node.key, [group.node.key])

    def behind(self, jobs: Iterable[Job]) -> set[NodeKey]:
        """Return the keys of all nodes that wait for some jobs, directly or not."""
        found: set[NodeKey] = set()
        to_visit = [job.node.key for job in jobs]
        while to_visit:
            for targets in self._next.get(to_visit.pop(), ()):
                fresh = [key for key in targets if key not in found]
                found.update(fresh)
                to_visit += fresh
        return found


def all_behind(run: Run, jobs: Iterable[Job]) -> list[Job]:
    """Return the jobs that the workflow puts after some jobs, whatever has become of them."""
    keys = _Graph(run, is_whole=True).behind(jobs)
    return [job for job in run.jobs if job.node.key in keys]


@dataclasses.dataclass(frozen=True, slots=True)
class Outlook:
    """What follows if some jobs stop holding up their dependants. The sets hold the keys of nodes."""

    freed: Set[NodeKey]
    """The nodes behind those jobs that nothing else holds up."""

    unasked: Set[NodeKey]
    """The pruned jobs that nothing holds up, and that are not behind those jobs. A cancel leaves such."""

    dependants: list[Job]
    """The pruned jobs that will run."""

    still_pruned: int
    """The number of pruned jobs behind those jobs that also wait for another, which will not run."""

    held_up: list[Job]
    """Those of the jobs themselves that wait for another which will not run. Only a skip leads to such."""


def outlook(run: Run, cleared: Iterable[Job], skips: Mapping[str, bool]) -> Outlook:
    """Return what will run when some jobs run again, or let their dependants run.

    Parameters
    ----------
    run : `Run`
        The run.
    cleared : `~collections.abc.Iterable` [`Job`]
        Those jobs.
    skips : `~collections.abc.Mapping` [`str`, `bool`]
        By name, the jobs that will then be skipped, and whether their dependants run.
    """
    cleared = list(cleared)
    keys = {job.node.key for job in cleared}
    others = [job for job in run.jobs if job.node.key not in keys and not job.node.is_final]
    graph = _Graph(run)
    wanted = graph.behind(cleared)
    held_up = graph.behind(job for job in others if job.state in DOWN and not skips.get(job.node.name))

    pruned = [job for job in others if job.state is WmsStates.PRUNED and job.node.name not in skips]
    unasked = [job for job in pruned if job.node.key not in wanted and job.node.key not in held_up]
    freed = wanted - held_up - graph.behind(unasked)
    dependants = [job for job in pruned if job.node.key in freed]
    still_pruned = sum(job.node.key in wanted for job in pruned) - len(dependants)
    # A live DAGMan does not make a job wait again once it has started.
    may_wait = [job for job in cleared if not (run.status.is_live and job.record)]
    stuck = [job for job in may_wait if job.node.key in held_up]
    return Outlook(freed, {job.node.key for job in unasked}, dependants, still_pruned, stuck)
