"""The shape of a workflow: dependencies, groups, and the final job.

A group becomes a sub-DAG. A *non-blocking* group must let the next group of
its ordering start whatever becomes of it, so DAGMan may never see it fail or
prune it. Two nodes without a job take those fates in its place::

    inputs -> ready node      earlier group -> GROUP -> later group
                                                 |
                                             check node -> jobs that need its outputs

The *check node* fails if the group failed. The *ready node* is pruned if the
group's inputs were never made. When its turn comes, the group waits at a
*gate* until its ready node has run or been pruned. Then its own DAG starts,
with an *entry node* before all of its jobs. That node fails unless the ready
node has run, which prunes the jobs, and so the group is *skipped*. The steps
are carried out by ``etc/node.sh``.

DAGMan's own way to skip a node, ``PRE_SKIP``, must not be used. When DAGMan
recovers from its log, it forgets the id that it made up for a skipped node. It
gives the same id to the next node without a job, and then crashes at every start.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterable
from typing import Any

from lsst.ctrl.bps import GenericWorkflowGroup, GenericWorkflowJob, GenericWorkflowNoopJob

from .. import conventions
from ..conventions import ABORTED_EXIT, CHECK_PREFIX, LAZY_NODE, PLUMBING_PREFIX, READY_PREFIX
from ..dag import names
from ..dag.joins import add_join_nodes
from ..dag.model import HTCDag, HTCJob, NodeOptions, Noop, SubDag, check_node, entry_node
from ..dag.node_scripts import Mode, NodeScript
from ..errors import BadInputError
from .jobs import JobTranslator


def payload_name(control_name: str) -> str:
    """Return the name of the workflow that a control workflow prepares."""
    return control_name.removesuffix(conventions.CONTROL_SUFFIX)


def _is_lazy_group(job: Any) -> bool:
    """Say whether a job prepares a workflow. Older bps has no class for that."""
    return bool(job.node_type.name == "LAZY_GROUP")


def _plumbing_node(name: str) -> str:
    """Return the name of a node that is not a job of the user's."""
    return PLUMBING_PREFIX + names.file_name(name)


def _pass_abort_outwards(inner: HTCDag) -> NodeOptions:
    """Make an abort in a group end the DAG around it too.

    The group's DAG exits with a code of ours. The result is the options with
    which the outer DAG aborts on that code, and exits with the user's. If
    the group's jobs name different codes, that is the last job's.
    """
    outer_options = NodeOptions()
    for job in inner.jobs:
        if job.options.abort_on is not None:
            outer_options = NodeOptions(abort_on=ABORTED_EXIT, abort_return=job.options.exit_code_of_abort)
            job.options = dataclasses.replace(job.options, abort_return=ABORTED_EXIT)
    return outer_options


def _groups_of_same_ordering(workflow: Any, group: Any, neighbours: Iterable[str]) -> list[str]:
    """Return those of a group's neighbours that belong to its own ordering."""
    found = []
    for name in neighbours:
        node = workflow.get_job(name)
        if isinstance(node, GenericWorkflowGroup) and node.label == group.label:
            found.append(name)
    return found


def _later_groups(workflow: Any, group: Any) -> list[str]:
    """Return the groups whose turn comes straight after this one's."""
    return _groups_of_same_ordering(workflow, group, workflow.successors(group.name))


def _needs_gate(workflow: Any, group: Any) -> bool:
    """Say whether a failure among a group's inputs could wrongly prune later groups."""
    if group.blocking or not _later_groups(workflow, group):
        return False
    parents = list(workflow.predecessors(group.name))
    earlier_groups = _groups_of_same_ordering(workflow, group, parents)
    return len(parents) > len(earlier_groups)


def _add_entry_node(inner: HTCDag, group_node: str) -> None:
    """Put a group's entry node before those of its nodes that wait for no other."""
    have_parents: set[str] = set().union(*inner.children.values())
    entry = entry_node(group_node)
    inner.children[entry.node] = [node for node in inner.children if node not in have_parents]
    inner.noops.append(entry)


def _add_group(dag: HTCDag, workflow: Any, group: Any, translator: JobTranslator) -> None:
    """Add a group as a sub-DAG, with its check node and ready node if it needs them."""
    node = _plumbing_node(group.name)
    inner = HTCDag(names.file_name(group.name), f"subdags/{node}")
    add_nodes(inner, group, translator)
    options = _pass_abort_outwards(inner)

    if not group.blocking:
        options = dataclasses.replace(options, post=NodeScript(Mode.RECORD))
        dag.noops.append(check_node(node, inner.directory))
    if _needs_gate(workflow, group):
        gate = NodeScript(Mode.GATE, (f"../../{dag.name}.node_status", READY_PREFIX + node))
        options = dataclasses.replace(options, pre=gate)
        mark_as_ready = NodeScript(Mode.TOUCH, (f"{inner.directory}/{node}.ready",))
        dag.noops.append(Noop(READY_PREFIX + node, NodeOptions(pre=mark_as_ready)))
        _add_entry_node(inner, node)
    dag.subdags.append(SubDag(node, f"{inner.name}.dag", inner, options))


def _reroute_edges(dag: HTCDag, workflow: Any, groups: list[Any]) -> None:
    """Move the edges of non-blocking groups to their check nodes and ready nodes."""
    # The check node takes over all of a group's children but the later groups.
    children_of_groups: dict[str, Collection[str]] = {}
    for group in groups:
        node = _plumbing_node(group.name)
        later = [_plumbing_node(name) for name in _later_groups(workflow, group)]
        children = dag.children.pop(node)
        dag.children[CHECK_PREFIX + node] = [child for child in children if child not in later]
        children_of_groups[node] = [*later, CHECK_PREFIX + node]

    # The edges between groups are set aside now, so all that lead to a group are its inputs.
    gated = {_plumbing_node(group.name) for group in groups if _needs_gate(workflow, group)}
    for parent, children in dag.children.items():
        dag.children[parent] = [READY_PREFIX + child if child in gated else child for child in children]
    dag.children |= children_of_groups


def _add_payload_dag(dag: HTCDag, workflow: Any, lazy_job: HTCJob) -> None:
    """Run the DAG that a lazy group writes, between that job and its children."""
    is_control_workflow = workflow.name.endswith(conventions.CONTROL_SUFFIX)
    if LAZY_NODE in dag.children or not is_control_workflow:
        raise BadInputError(
            f"The lazy group {lazy_job.name!r} must be the only one, in a workflow whose name ends in"
            f" {conventions.CONTROL_SUFFIX!r}."
        )
    file = names.file_name(payload_name(workflow.name)) + ".dag"
    dag.subdags.append(SubDag(LAZY_NODE, file, None, NodeOptions(pre=NodeScript(Mode.EXISTS, (file,)))))
    dag.children[LAZY_NODE] = dag.children[lazy_job.node]
    dag.children[lazy_job.node] = [LAZY_NODE]


def _edges(workflow: Any, renamed: dict[str, str]) -> dict[str, Collection[str]]:
    """Return each node's children, by the nodes' names in the DAG."""
    if not renamed:
        # This saves copying every edge of a large workflow.
        return dict(workflow.adjacency())
    edges: dict[str, Collection[str]] = {}
    for parent, children in workflow.adjacency():
        edges[renamed.get(parent, parent)] = [renamed.get(child, child) for child in children]
    return edges


def add_nodes(dag: HTCDag, workflow: Any, translator: JobTranslator) -> None:
    """Add the nodes and edges of a workflow, or of a group, to a DAG."""
    renamed: dict[str, str] = {}
    lazy_jobs = []
    non_blocking_groups = []
    # "for name in workflow" would first sort the whole graph, which is slow.
    for name, node in workflow.nodes(data="job"):
        if isinstance(node, GenericWorkflowJob):
            job = translator.translate(node, workflow)
            dag.jobs.append(job)
            if job.node != name:
                renamed[name] = job.node
            if type(node) is not GenericWorkflowJob and _is_lazy_group(node):
                lazy_jobs.append(job)
        elif isinstance(node, GenericWorkflowNoopJob):
            renamed[name] = _plumbing_node(name)
            dag.noops.append(Noop(renamed[name]))
        elif isinstance(node, GenericWorkflowGroup):
            renamed[name] = _plumbing_node(name)
            _add_group(dag, workflow, node, translator)
            if not node.blocking:
                non_blocking_groups.append(node)
        else:
            raise BadInputError(f"{name!r} is a {type(node).__name__}, and not a job, a no-op or a group.")

    dag.children = _edges(workflow, renamed)
    if non_blocking_groups:
        _reroute_edges(dag, workflow, non_blocking_groups)
    for job in lazy_jobs:
        _add_payload_dag(dag, workflow, job)
    add_join_nodes(dag)


def final_job(workflow: Any, translator: JobTranslator, has_service_node: bool) -> HTCJob | None:
    """Return the final job, made so that its success hides no failure, other than that of a service node."""
    final = workflow.get_final()
    if final is None:
        return None
    if not isinstance(final, GenericWorkflowJob):
        raise BadInputError("DAGMan's final node is one job, not a workflow. Join its commands in a script.")
    job = translator.translate(final, workflow)
    # The final node's result is the run's, so its POST script also looks at how the DAG did.
    mode = Mode.FINAL_WITH_SERVICE if has_service_node else Mode.FINAL
    user_command = job.options.post.words if job.options.post else ()
    # DAGMan allows no priority, category or abort here, as the node runs alone and last.
    job.options = NodeOptions(pre=job.options.pre, post=NodeScript(mode, user_command))
    return job
