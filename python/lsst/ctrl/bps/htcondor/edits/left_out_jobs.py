"""The amendments that keep jobs from running, and that let their dependants run without them.

A skipped job fails in DAGMan's eyes too, so the run fails. If its dependants are
to run, they stop waiting for it, and wait for its own parents instead. Those
outside its group wait for the group as a whole. So that group is made to
succeed, and a node of the DAG around it fails in its place.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Set
from pathlib import Path

from lsst.ctrl.bps import WmsStates

from ..rundir.dagman.amendments import Amendments, Standing
from ..rundir.dagman.dagfile import Kind, NodeKey
from ..rundir.journal.skip_entries import let_dependants_run
from ..rundir.run import Dag, Job, Run, Step
from ..rundir.states.amended_states import NEVER_FAILED, standing_of
from .dependants import DOWN, outlook
from .next_attempt import unfinished

Plans = dict[Path, Amendments]
"""The amendments that DAGs are going to have, by the paths of their files."""


def standing_when_skipped(job: Job) -> Standing:
    """Return how a job is reported once it is skipped and barred."""
    if job.state is WmsStates.FAILED:
        return standing_of(job)
    return standing_of(dataclasses.replace(job, state=WmsStates.FAILED, failure=NEVER_FAILED))


def would_start_again(job: Job) -> bool:
    """Say whether a job's failure is in no log, so that a DAGMan which starts anew would not know of it."""
    return job.failure is not None and job.failure.step in (Step.PRE, Step.SUBMIT) and not job.node.is_final


def bar_unlogged_failures(dag: Dag, amendments: Amendments) -> None:
    """Keep the jobs that failed in a PRE script, or at their submission, from getting another go."""
    for job in dag.jobs:
        if job.node.kind is Kind.PAYLOAD and would_start_again(job):
            amendments.barred[job.node.node] = standing_of(job)


def started_nodes(dag: Dag) -> set[str]:
    """Return the nodes that DAGMan has let go ahead in this attempt, or counts as done."""
    amendments = dag.file.amendments
    started = {job.node.node for job in dag.jobs if job.record or job.state is WmsStates.SUCCEEDED}
    logged = {node for node, failures in amendments.retries.items() if failures}
    return (started - amendments.barred.keys()) | logged | amendments.further_turns.keys()


def _parents_beyond(node: str, parents_of: Mapping[str, list[str]]) -> set[str]:
    """Return a skipped node's nearest ancestors that are not skipped. ``parents_of`` has the skipped ones."""
    seen: set[str] = set()
    to_visit = [node]
    while to_visit:
        fresh = set(parents_of.get(to_visit.pop(), ())) - seen
        seen |= fresh
        to_visit += fresh
    return seen - parents_of.keys()


def lead_edges_around(dag: Dag, amendments: Amendments, started: Set[str]) -> None:
    """Bring the edges in line with the skips. The nodes that have ``started`` get no new parents.

    DAGMan reads its log against the edges that it finds, and must not find a
    child there that ran before its parent had succeeded.
    """
    kept = {node: [child for child in cut if child in started] for node, cut in amendments.cut.items()}
    amendments.cut = {node: children for node, children in kept.items() if children}
    passed = {node for node, run_dependants in amendments.skipped.items() if run_dependants}
    if not passed:
        return

    to_come = {job.node.node for job in dag.jobs if job.state is not WmsStates.SUCCEEDED or job.owes_post}
    parents_of: dict[str, list[str]] = {node: [] for node in passed}
    children_of: dict[str, list[str]] = {}
    for parents, children in dag.file.declared_edges():
        for parent in passed.intersection(parents):
            children_of.setdefault(parent, []).extend(children)
        for child in passed.intersection(children):
            parents_of[child] += to_come.intersection(parents)

    amendments.cut |= children_of
    bridges = {parent: set(children) for parent, children in amendments.bridges.items()}
    for node, children in children_of.items():
        waiting = set(children) - passed - started
        for ancestor in _parents_beyond(node, parents_of) if waiting else ():
            bridges.setdefault(ancestor, set()).update(waiting)
    amendments.bridges = {parent: sorted(children) for parent, children in sorted(bridges.items())}


def let_groups_succeed(run: Run, dag: Dag, plans: Plans) -> bool:
    """Plan which of a DAG and those inside it must succeed, or fail, for the sake of skipped jobs.

    Returns whether the DAG around it must fail in its place.
    """
    amendments = plans[dag.file.path]
    answers = [let_groups_succeed(run, inner, plans) for inner in dag.inner.values()]
    hides_failure = any(answers)
    if dag.file.path.parent == run.path:  # It is not a group.
        amendments.must_fail = hides_failure
        return False
    amendments.succeeds_without_skipped = any(amendments.skipped.values())
    return hides_failure or amendments.succeeds_without_skipped


def _detach_done(dag: Dag, amendments: Amendments, done: Set[str]) -> None:
    """Cut the edges to nodes that are done from nodes that are not.

    If such a parent failed, DAGMan would prune its child though that is done, and all that waits for it.
    """
    for parents, children in dag.file.declared_edges():
        finished = [child for child in children if child in done]
        for parent in set(parents) - done if finished else ():
            amendments.cut[parent] = list(dict.fromkeys([*amendments.cut.get(parent, ()), *finished]))


def plans_for_restart(run: Run, skips: Mapping[str, bool], only: list[Job] | None) -> Plans:
    """Return the amendments of all DAGs for a run's next attempt.

    Parameters
    ----------
    run : `Run`
        The run, which has stopped.
    skips : `~collections.abc.Mapping` [`str`, `bool`]
        By name, the jobs that are skipped, and whether their dependants run.
    only : `list` [`Job`] or `None`
        The jobs to run, with their dependants. `None` means all that are not skipped.
    """
    left: Set[NodeKey] = set()
    if only is not None:
        down = {job.node.key for job in run.jobs if job.state in DOWN}
        left = (down | outlook(run, only, skips).unasked) - {job.node.key for job in only}

    plans = {dag.file.path: Amendments() for dag in run.top.walk()}
    for dag in run.top.walk() if skips or left else ():
        amendments = plans[dag.file.path]
        for job in dag.jobs:
            if job.node.kind is not Kind.PAYLOAD or job.state is WmsStates.SUCCEEDED:
                continue
            if job.node.name in skips:
                amendments.skipped[job.node.node] = skips[job.node.name]
                amendments.barred[job.node.node] = standing_when_skipped(job)
            elif job.node.key in left:
                amendments.barred[job.node.node] = standing_of(job)
        lead_edges_around(dag, amendments, started=set())
    if let_dependants_run(run.path):
        for dag, done in unfinished(run.top):
            _detach_done(dag, plans[dag.file.path], done)
    let_groups_succeed(run, run.top, plans)
    return plans
