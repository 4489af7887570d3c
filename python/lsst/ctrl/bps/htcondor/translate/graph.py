"""The shape of a workflow: dependencies, ordering, and lazy groups."""

from __future__ import annotations

import dataclasses
from typing import Any

from lsst.ctrl.bps import GenericWorkflowGroup, GenericWorkflowJob, GenericWorkflowNoopJob

from .. import conventions
from ..conventions import ABORTED_EXIT, PLUMBING_PREFIX, SKIPPED_EXIT
from ..dag import names, syntax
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


def _status_file(dag: HTCDag, node: str) -> str:
    return f"{syntax.way_up(dag.directory)}subdags/{node}/{node}.status.txt"


def _redirect_abort(dag: HTCDag) -> NodeOptions:
    """Make an abort in a group end the DAG around it too."""
    result = NodeOptions()
    for job in dag.jobs:
        if job.options.abort_on is not None:
            code = job.options.abort_on if job.options.abort_return is None else job.options.abort_return
            result = NodeOptions(abort_on=ABORTED_EXIT, abort_return=code)
            job.options = dataclasses.replace(job.options, abort_return=ABORTED_EXIT)
    return result


def _is_tolerant(node: Any) -> bool:
    return isinstance(node, GenericWorkflowGroup) and not node.blocking


def _add_group(dag: HTCDag, workflow: Any, group: Any, translator: JobTranslator) -> None:
    """Add a group as a sub-DAG.

    A non-blocking group always succeeds, so that the next one starts. A check
    node fails in its place, and stands before the jobs that need its outputs.
    A non-blocking group that needs them is skipped instead, because pruning it
    would prune the later groups of its own ordering.
    """
    node = _plumbing(group.name)
    inner = HTCDag(names.file_name(group.name), f"subdags/{node}")
    add_nodes(inner, group, translator)
    options = _redirect_abort(inner)
    if not group.blocking:
        parents = map(workflow.get_job, workflow.predecessors(group.name))
        inputs = [
            _status_file(inner, _plumbing(p.name))
            for p in parents
            if _is_tolerant(p) and p.label != group.label
        ]
        options = dataclasses.replace(options, post="record $JOB $RETURN")
        if inputs:
            options = dataclasses.replace(options, pre=f"skip $JOB {' '.join(inputs)}", pre_skip=SKIPPED_EXIT)
        dag.noops.append(
            Noop(conventions.CHECK_PREFIX + node, NodeOptions(pre=f"check $JOB {_status_file(dag, node)}"))
        )
    dag.subdags.append(SubDag(node, f"{inner.name}.dag", inner, options))


def _reroute(dag: HTCDag, workflow: Any, name: str, renamed: dict[str, str]) -> None:
    """Put the node that follows a group or a lazy job before its children."""
    job, node = workflow.get_job(name), renamed.get(name, name)
    direct = []
    if is_lazy(job):
        follower = conventions.LAZY_NODE
        if conventions.LAZY_NODE in dag.children or payload_name(workflow.name) == workflow.name:
            raise BadInputError(
                f"The lazy group {name!r} must be the only one, in a workflow named '<run>_ctrl'."
            )
        file = names.file_name(payload_name(workflow.name)) + ".dag"
        dag.subdags.append(SubDag(follower, file, None, NodeOptions(pre=f"exists $JOB {file}")))
    else:
        follower = conventions.CHECK_PREFIX + node
        direct = [
            renamed[child] for child in workflow.successors(name) if _is_tolerant(workflow.get_job(child))
        ]
    dag.children[follower] = [child for child in dag.children[node] if child not in direct]
    dag.children[node] = [*direct, follower]


def add_nodes(dag: HTCDag, workflow: Any, translator: JobTranslator) -> None:
    """Add the nodes and edges of a workflow, or of a group, to a DAG."""
    renamed: dict[str, str] = {}
    followed = []
    # Not "for name in workflow", which sorts the whole graph.
    for name, node in workflow.nodes(data="job"):
        if isinstance(node, GenericWorkflowJob):
            job = translator.translate(node, workflow)
            dag.jobs.append(job)
            if job.node is not node.name:
                renamed[name] = job.node
            if type(node) is not GenericWorkflowJob and is_lazy(node):
                followed.append(name)
            continue
        renamed[name] = _plumbing(name)
        if isinstance(node, GenericWorkflowNoopJob):
            dag.noops.append(Noop(renamed[name]))
        elif isinstance(node, GenericWorkflowGroup):
            _add_group(dag, workflow, node, translator)
            followed += [] if node.blocking else [name]
        else:
            raise BadInputError(f"{name!r} is a {type(node).__name__}, which is no job, no-op or group.")
    if renamed:
        dag.children = {renamed.get(p, p): [renamed.get(c, c) for c in cs] for p, cs in workflow.adjacency()}
    else:
        dag.children = dict(workflow.adjacency())
    for name in followed:
        _reroute(dag, workflow, name, renamed)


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
