"""Which jobs wait for which, across all DAGs of a run."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping, Sequence, Set

from lsst.ctrl.bps import WmsStates

from ..conventions import READY_PREFIX
from ..dag.edges import reachable
from ..rundir.dagman.dagfile import Kind, NodeKey
from ..rundir.journal.changes import Journal, Retry, Skip
from ..rundir.run import Job, Run

DOWN = (WmsStates.FAILED, WmsStates.DELETED, WmsStates.UNKNOWN)
"""The states of a job that had its chance, and is not known to have succeeded."""

_Graph = Mapping[NodeKey, list[NodeKey]]


def _end_of(job: Job) -> NodeKey:
    """Return the key from which a node's children hang. A group's own key leads to its members instead."""
    return (job.node.dag, f"end of {job.node.node}") if job.node.kind is Kind.SUBDAG else job.node.key


def _graph(run: Run) -> _Graph:
    """Return, for each node, those that need its outputs."""
    graph: dict[NodeKey, list[NodeKey]] = {}
    for dag in run.top.walk():
        jobs = {job.node.node: job for job in dag.jobs}
        groups = [job for job in dag.jobs if job.node.kind is Kind.SUBDAG]
        non_blocking = {group.node.node for group in groups} & dag.file.with_post
        for number, (parents, children) in enumerate(dag.file.declared_edges()):
            keys = [jobs[child].node.key for child in children if child in jobs]
            if len(parents) > 1 and len(keys) > 1:  # With a key between, a full layer takes one edge a job.
                between = str(dag.file.path), f"edge {number}"
                graph[between], keys = keys, [between]
            for parent in jobs.keys() & parents:
                own = keys
                if parent in non_blocking:  # Other groups wait only for their turn.
                    own = [jobs[each].node.key for each in children if each in jobs and each not in dag.inner]
                graph.setdefault(_end_of(jobs[parent]), []).extend(own)
        for group in groups:
            inner = dag.inner.get(group.node.node)
            members = [job for job in inner.jobs if not job.node.is_final] if inner else []
            graph[group.node.key] = [_end_of(group), *(job.node.key for job in members)]
            for member in members:
                graph.setdefault(_end_of(member), []).append(_end_of(group))
            if ready := jobs.get(READY_PREFIX + group.node.node):
                graph[ready.node.key] = [group.node.key]
    return graph


def all_behind(run: Run, jobs: Iterable[Job]) -> list[Job]:
    """Return the jobs that the workflow puts after some jobs, whatever has become of them."""
    keys = reachable((job.node.key for job in jobs), _graph(run))
    return [job for job in run.jobs if job.node.key in keys]


@dataclasses.dataclass(frozen=True, slots=True)
class Dependants:
    """What follows if some jobs stop holding up their dependants. The sets hold the keys of nodes."""

    cleared: Sequence[Job] = ()
    """Those jobs. They run again, or are skipped with ``--run-dependants``."""

    freed: Set[NodeKey] = frozenset()
    """The nodes behind them that nothing else holds up."""

    unasked: Set[NodeKey] = frozenset()
    """The pruned jobs that nothing holds up, and that are not behind them. A cancel leaves such."""

    to_run: Sequence[Job] = ()
    """The pruned jobs that will run."""

    still_pruned: int = 0
    """The number of pruned jobs behind them that also wait for another, which will not run."""

    held_up: Sequence[Job] = ()
    """Those of the jobs themselves that wait for another which will not run. Only a skip leads to such."""


def dependants(run: Run, cleared: Sequence[Job], skips: Mapping[str, bool]) -> Dependants:
    """Return what will run when some jobs run again, or let their dependants run.

    ``skips`` has the jobs that will then be skipped, as `Journal.skips` does.
    """
    graph = _graph(run)
    # A job that has succeeded holds up nothing, and one that is in the queue waits for nothing.
    settled = {job.node.key for job in run.jobs if job.state is WmsStates.SUCCEEDED or job.is_in_queue}

    def behind(jobs: Iterable[Job]) -> set[NodeKey]:
        return reachable((job.node.key for job in jobs), graph, stops=settled) - settled

    keys = {job.node.key for job in cleared}
    others = [job for job in run.jobs if job.node.key not in keys and not job.node.is_final]
    wanted = behind(cleared)
    held_up = behind(job for job in others if job.state in DOWN and not skips.get(job.node.name))

    pruned = [job for job in others if job.state is WmsStates.PRUNED and job.node.name not in skips]
    unasked = [job for job in pruned if job.node.key not in wanted and job.node.key not in held_up]
    freed = wanted - held_up - behind(unasked)
    to_run = [job for job in pruned if job.node.key in freed]
    return Dependants(
        cleared=cleared,
        freed=freed,
        unasked={job.node.key for job in unasked},
        to_run=to_run,
        still_pruned=sum(job.node.key in wanted for job in pruned) - len(to_run),
        held_up=[job for job in cleared if job.node.key in held_up],
    )


def dependants_of_change(run: Run, journal: Journal) -> Dependants:
    """Return what follows from the change that a journal has begun."""
    change = journal.unfinished
    if not (isinstance(change, Retry) or (isinstance(change, Skip) and change.run_dependants)):
        return Dependants()
    jobs = [job for job in run.jobs_named(change.jobs) if job.state is not WmsStates.SUCCEEDED]
    return dependants(run, jobs, journal.skips)
