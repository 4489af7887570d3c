"""The amendments that make a live DAGMan run a group again, after the group's own DAGMan has ended.

A group that DAGMan counts as failed gets a ``RETRY``, like a job. But DAGMan
counts a non-blocking group as done whatever became of it, and never runs a done
node again. Such a group gets a further *turn*: a new node for the same DAG file.

The groups of one ordering still run one at a time. A further turn waits for the
group that is running, and comes before the later groups that have not started.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Set

from lsst.ctrl.bps import WmsStates

from ..conventions import READY_PREFIX
from ..rundir.dagman.amendments import Amendments
from ..rundir.dagman.dagfile import NodeKey
from ..rundir.events.job_records import ENDED
from ..rundir.run import Dag, Job
from .dependants import is_non_blocking
from .left_out_jobs import started_nodes


def has_ended(group: Job) -> bool:
    """Say whether a group's DAGMan has left the queue in this attempt, and no other is due."""
    return group.record is not None and group.record.state in ENDED


def lacked_inputs(dag: Dag, freed: Set[NodeKey]) -> set[str]:
    """Return the groups of a DAG that had their turn without their inputs, which will now be made."""
    freed_nodes = {job.node.node for job in dag.jobs if job.node.key in freed}
    return {
        job.node.node
        for job in dag.jobs
        if job.record
        and READY_PREFIX + job.node.node in freed_nodes
        and not (job.node.path.parent / f"{job.node.node}.ready").exists()
    }


def _reach(start: str, neighbours: Mapping[str, Set[str]], stops: Set[str]) -> set[str]:
    """Return the groups that can be reached from one, without going past any of ``stops``."""
    seen: set[str] = set()
    to_visit = [start]
    while to_visit:
        fresh = neighbours[to_visit.pop()] - seen
        seen |= fresh
        to_visit += fresh - stops
    return seen


class _Turns:
    """Adds further turns to the groups of one DAG."""

    def __init__(self, dag: Dag, amendments: Amendments) -> None:
        self._amendments = amendments
        groups = [job for job in dag.jobs if job.node.node in dag.inner]
        self._started = started_nodes(dag)
        self._live = {job.node.node: self._turn(job.node.node) for job in groups if job.is_in_queue}
        self._due = {
            job.node.node for job in groups if not job.record and job.state is not WmsStates.SUCCEEDED
        }

        self._dependants: dict[str, list[str]] = {job.node.node: [] for job in groups}
        ordered = {job.node.node for job in groups if is_non_blocking(dag, job)}
        self._later: dict[str, set[str]] = {group: set() for group in self._dependants}
        self._earlier: dict[str, set[str]] = {group: set() for group in self._dependants}
        for parents, children in dag.file.declared_edges():
            for parent in self._dependants.keys() & parents:
                for child in children:
                    if parent in ordered and child in ordered:
                        self._later[parent].add(child)
                        self._earlier[child].add(parent)
                    else:
                        self._dependants[parent].append(child)

    def _turn(self, group: str) -> str:
        return self._amendments.turns(group)[-1]

    def _add_edge(self, parent: str, child: str) -> None:
        children = self._amendments.turn_edges.setdefault(parent, [])
        if child not in children:
            children.append(child)

    def add(self, groups: Iterable[str]) -> None:
        """Give each of some groups a further turn."""
        groups = sorted(groups)
        for group in groups:
            last = self._turn(group)
            self._amendments.further_turns[group] = len(self._amendments.turns(group))
            self._add_edge(last, self._turn(group))
            if group in self._live:
                # It is about to find that its inputs are missing. They must not appear before it has.
                self._add_edge(last, READY_PREFIX + group)
        self._due.update(groups)
        for group in groups:
            self._put_in_order(group)

    def _put_in_order(self, group: str) -> None:
        turn = self._turn(group)
        for child in self._dependants[group]:
            if child not in self._started:
                self._add_edge(turn, child)
        for check in self._amendments.checks(group)[-1:]:
            self._add_edge(turn, check)
        for later in sorted(_reach(group, self._later, self._due) & self._due):
            self._add_edge(turn, self._turn(later))

        earlier_due = _reach(group, self._earlier, self._due) & self._due
        for earlier in sorted(earlier_due):
            self._add_edge(self._turn(earlier), turn)
        if not earlier_due:  # Otherwise that turn does the waiting.
            ordering = _reach(group, self._earlier, set()) | _reach(group, self._later, set())
            for other in sorted(ordering & self._live.keys()):
                self._add_edge(self._live[other], turn)


def run_groups_again(dag: Dag, amendments: Amendments, groups: Set[str]) -> None:
    """Amend a DAG so that some of its groups, whose latest turns have begun, run once more."""
    need_a_turn = []
    for job in dag.jobs:
        if job.node.node not in groups or job.record is None:
            continue
        has_succeeded = job.record.state is WmsStates.SUCCEEDED
        if is_non_blocking(dag, job) and has_succeeded:
            # Its check node has passed, and so could not make the run fail if the group now did.
            amendments.further_checks[job.node.node] = len(amendments.checks(job.node.node)) + 1
        if is_non_blocking(dag, job) or has_succeeded:
            need_a_turn.append(job.node.node)
        else:
            amendments.retries[amendments.turns(job.node.node)[-1]] = len(job.record.with_earlier())
    if need_a_turn:
        _Turns(dag, amendments).add(need_a_turn)
