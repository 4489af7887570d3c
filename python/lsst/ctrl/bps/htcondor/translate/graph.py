"""The shape of a workflow: dependencies, ordering, and lazy groups."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import Any

from lsst.ctrl.bps import GenericWorkflowGroup, GenericWorkflowJob, GenericWorkflowNoopJob

from .. import conventions
from ..conventions import ABORTED_EXIT, CHECK_PREFIX, LAZY_NODE, PLUMBING_PREFIX, READY_PREFIX
from ..dag import names
from ..dag.model import HTCDag, HTCJob, NodeOptions, Noop, SubDag
from ..errors import BadInputError
from .jobs import JobTranslator


def is_lazy(node: Any) -> bool:
    """Say whether a job prepares a workflow. Older bps has no such class."""
    return bool(node.node_type.name == "LAZY_GROUP")


def payload_name(control_name: str) -> str:
    """Return the name of the workflow that a control workflow prepares."""
    return control_name.removesuffix(conventions.CONTROL_SUFFIX)


def _plumbing(name: str) -> str:
    return PLUMBING_PREFIX + names.file_name(name)


def _redirect_abort(dag: HTCDag) -> NodeOptions:
    """Make an abort in a group end the DAG around it too."""
    result = NodeOptions()
    for job in dag.jobs:
        if job.options.abort_on is not None:
            code = job.options.abort_on if job.options.abort_return is None else job.options.abort_return
            result = NodeOptions(abort_on=ABORTED_EXIT, abort_return=code)
            job.options = dataclasses.replace(job.options, abort_return=ABORTED_EXIT)
    return result


def _same_ordering(workflow: Any, group: Any, neighbours: Iterable[str]) -> list[str]:
    nodes = map(workflow.get_job, neighbours)
    return [
        node.name for node in nodes if isinstance(node, GenericWorkflowGroup) and node.label == group.label
    ]


def _gated_inputs(workflow: Any, group: Any) -> list[str]:
    """Return the parents whose failure must not reach a group's successor."""
    if group.blocking or not _same_ordering(workflow, group, workflow.successors(group.name)):
        return []
    parents = list(workflow.predecessors(group.name))
    earlier = _same_ordering(workflow, group, parents)
    return [parent for parent in parents if parent not in earlier]


def _add_group(dag: HTCDag, workflow: Any, group: Any, translator: JobTranslator) -> None:
    """Add a group as a sub-DAG.

    A non-blocking group is never failed or pruned, so that the next one starts.
    A check node fails in its place, and stands before the nodes that need its
    outputs. A ready node is pruned in its place, and stands behind those that
    make its inputs; in its turn, the group waits for that and runs or is skipped.
    """
    node = _plumbing(group.name)
    here = f"subdags/{node}/{node}"
    inner = HTCDag(names.file_name(group.name), f"subdags/{node}")
    add_nodes(inner, group, translator)
    options = _redirect_abort(inner)
    if not group.blocking:
        options = dataclasses.replace(options, post="record $JOB $RETURN")
        dag.noops.append(Noop(CHECK_PREFIX + node, NodeOptions(pre=f"check $JOB {here}.status.txt")))
    if _gated_inputs(workflow, group):
        gate = f"gate $JOB $DAG_STATUS ../../{dag.name}.node_status {READY_PREFIX}{node}"
        options = dataclasses.replace(options, pre=gate, is_gate=True)
        dag.noops.append(Noop(READY_PREFIX + node, NodeOptions(pre=f"touch $JOB {here}.ready")))
    dag.subdags.append(SubDag(node, f"{inner.name}.dag", inner, options))


def _reroute_groups(dag: HTCDag, workflow: Any, groups: list[Any], renamed: dict[str, str]) -> None:
    """Move the edges of non-blocking groups to their check and ready nodes."""
    gated = {renamed[group.name] for group in groups if _gated_inputs(workflow, group)}
    following = {}
    for group in groups:
        node = renamed[group.name]
        later = [renamed[name] for name in _same_ordering(workflow, group, workflow.successors(group.name))]
        dag.children[CHECK_PREFIX + node] = [child for child in dag.children.pop(node) if child not in later]
        following[node] = [*later, CHECK_PREFIX + node]
    for parent, children in dag.children.items():
        dag.children[parent] = [READY_PREFIX + child if child in gated else child for child in children]
    dag.children |= following


def _add_payload_dag(dag: HTCDag, workflow: Any, maker: HTCJob) -> None:
    """Run the DAG that a lazy group writes, between it and its children."""
    if LAZY_NODE in dag.children or payload_name(workflow.name) == workflow.name:
        raise BadInputError(
            f"The lazy group {maker.name!r} must be the only one, in a '<run>_ctrl' workflow."
        )
    file = names.file_name(payload_name(workflow.name)) + ".dag"
    dag.subdags.append(SubDag(LAZY_NODE, file, None, NodeOptions(pre=f"exists $JOB {file}")))
    dag.children |= {LAZY_NODE: dag.children[maker.node], maker.node: [LAZY_NODE]}


def add_nodes(dag: HTCDag, workflow: Any, translator: JobTranslator) -> None:
    """Add the nodes and edges of a workflow, or of a group, to a DAG."""
    renamed: dict[str, str] = {}
    makers, tolerant = [], []
    # Not "for name in workflow", which sorts the whole graph.
    for name, node in workflow.nodes(data="job"):
        if isinstance(node, GenericWorkflowJob):
            job = translator.translate(node, workflow)
            dag.jobs.append(job)
            if job.node is not node.name:
                renamed[name] = job.node
            if type(node) is not GenericWorkflowJob and is_lazy(node):
                makers.append(job)
            continue
        renamed[name] = _plumbing(name)
        if isinstance(node, GenericWorkflowNoopJob):
            dag.noops.append(Noop(renamed[name]))
        elif isinstance(node, GenericWorkflowGroup):
            _add_group(dag, workflow, node, translator)
            tolerant += [] if node.blocking else [node]
        else:
            raise BadInputError(f"{name!r} is a {type(node).__name__}, which is no job, no-op or group.")
    if renamed:
        dag.children = {renamed.get(p, p): [renamed.get(c, c) for c in cs] for p, cs in workflow.adjacency()}
    else:
        dag.children = dict(workflow.adjacency())
    if tolerant:
        _reroute_groups(dag, workflow, tolerant, renamed)
    for maker in makers:
        _add_payload_dag(dag, workflow, maker)


def final_job(workflow: Any, translator: JobTranslator) -> HTCJob | None:
    """Return the final job, made so that its success hides no failure."""
    final = workflow.get_final()
    if final is None:
        return None
    if not isinstance(final, GenericWorkflowJob):
        raise BadInputError("DAGMan's final node is one job, not a workflow. Join its commands in a script.")
    job = translator.translate(final, workflow)
    # DAGMan allows no priority, category or abort here; it runs alone and last.
    words = job.options.post.removeprefix("post $JOB $RETURN")
    job.options = NodeOptions(pre=job.options.pre, post=f"final $JOB $DAG_STATUS $RETURN{words}")
    return job
