"""The DAG that DAGMan reads, as a pure function of the prepared DAG, the changes and the work that is left.

With ``a`` done, ``b`` skipped and ``c`` skipped with ``--run-dependants``::

    prepared:  a -> b -> x        in force:  a    wms_left_out -> b, c, x
               d -> c -> y                   d -> y

``wms_left_out`` fails at once. That prunes its children and fails the run, at the
cost of one script for any number of jobs.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping

from ..conventions import PLUMBING_PREFIX, READY_PREFIX
from ..dag import names, syntax
from ..dag.edges import Edge, led_around, reachable
from ..dag.stored_dag import StoredDag, StoredNode
from ..rundir.dagman.dagfile import Kind
from ..rundir.events.job_records import IN_QUEUE
from ..rundir.journal.changes import Journal
from .remaining_work import Work

_LEFT_OUT = PLUMBING_PREFIX + "left_out"
_ALL_ELSE_DONE = PLUMBING_PREFIX + "all_but_skipped"

# A failure in a PRE script leaves no event, so the node can be taken out again.
_FAILING = StoredNode("JOB", '"noop.sub"', {"SCRIPT PRE": "/bin/false"}, is_noop=True)
_ENDING_WELL = _FAILING.with_commands({"ABORT-DAG-ON": "1 RETURN 0"})


def _under_name(node: StoredNode, own_name: str) -> StoredNode:
    """Return a node for a further turn. Its scripts must go on using the files of the first."""
    return node.with_commands(
        {words: text.replace("$JOB", own_name) for words, text in node.commands.items()}
    )


def _turns_under_way(work: Work) -> dict[str, str]:
    """Return the groups whose DAGMans are in the queue, each with the name under which it was submitted."""
    turns = [(group, name) for group in work.dag.inner for name in work.amendments.names(group)[-2:]]
    return {
        group: name for group, name in turns if name in work.logged and work.logged[name].state in IN_QUEUE
    }


def _nodes(
    prepared: StoredDag, work: Work, journal: Journal, variables: Mapping[str, Mapping[str, str]]
) -> dict[str, StoredNode]:
    amendments, nodes = work.amendments, dict(prepared.nodes)
    priorities, limits = journal.tuned("priority"), journal.tuned("max_running")
    for job in work.dag.jobs:
        name, label = job.node.node, job.node.label
        if job.node.kind is Kind.PAYLOAD and name not in work.done:
            if label in priorities:
                nodes[name] = nodes[name].with_commands({"PRIORITY": priorities[label]})
            if label in limits:
                nodes[name] = nodes[name].with_commands({"CATEGORY": names.throttle_name(label)})
        elif job.node.is_final and name in work.logged:
            # A DAGMan that finds its FINAL node in the log never ends. An ordinary node does the same by now.
            nodes[name] = dataclasses.replace(nodes[name], keyword="JOB")
    for name, values in variables.items():
        all_values = (*nodes[name].variables, syntax.variables_text(values.items()))
        nodes[name] = dataclasses.replace(nodes[name], variables=all_values)
    for name in work.only_post:  # DAGMan runs the scripts of a NOOP node, and no job.
        nodes[name] = dataclasses.replace(nodes[name].without("PRE"), is_noop=True)
    for name in amendments.left_out.keys() & work.logged.keys():  # The log shows its failure, or soon will.
        failing_post = {"SCRIPT POST": "/bin/false"} if name in work.dag.file.with_post else {}
        nodes[name] = nodes[name].without("ABORT-DAG-ON").without("RETRY").with_commands(failing_post)
    for name in [name for name in amendments.further_turns if name in nodes]:
        *earlier, latest = amendments.names(name)
        node = _under_name(nodes.pop(name), name)
        nodes |= dict.fromkeys([*filter(work.logged.__contains__, earlier), latest], node)
    for name, count in amendments.retries.items():
        nodes[name] = nodes[name].with_commands({"RETRY": count})
    if amendments.must_fail:
        nodes[_LEFT_OUT] = _FAILING
    if work.must_succeed:
        nodes[_ALL_ELSE_DONE] = _ENDING_WELL
    return nodes


def _dependencies(prepared: StoredDag, work: Work, ordered: set[str]) -> Iterator[Edge]:
    """Yield the edges by which nodes wait for their inputs, and not for their turn."""
    # A node without a job may be done while its parent is not, if that was once bypassed.
    done_noops = {job.node.node for job in work.dag.jobs if job.node.kind is Kind.PLUMBING} & work.done
    opened = {READY_PREFIX + group: group for group in ordered if READY_PREFIX + group in done_noops}
    edges = (
        ([parent], [opened.get(child, child) for child in children if not {parent, child} <= ordered])
        for parent, children in prepared.children.items()
        if parent not in work.done or parent in done_noops
    )
    return led_around(edges, done_noops | set(work.amendments.bypassed))


def _order_of_groups(prepared: StoredDag, work: Work, ordered: set[str]) -> Iterator[tuple[str, str]]:
    """Yield the edges that let the non-blocking groups of one ordering run one at a time.

    A group waits for the nearest earlier ones that are still to run. It also waits
    for one that is under way, which comes later than itself if this is a further turn.
    """
    later = {
        group: [each for each in prepared.children.get(group, ()) if each in ordered] for group in ordered
    }
    earlier: dict[str, list[str]] = {}
    for group, children in later.items():
        for child in children:
            earlier.setdefault(child, []).append(group)

    name_of = {group: work.amendments.names(group)[-1] for group in ordered}
    due = {group for group in ordered - work.done if name_of[group] not in work.logged}
    under_way = _turns_under_way(work)
    for group in sorted(due):
        before = reachable([group], earlier, stops=due)
        yield from ((name_of[each], name_of[group]) for each in sorted(before & due))
        if before.isdisjoint(due) and under_way:  # Otherwise that earlier group does the waiting.
            before |= reachable([group], later)
        yield from ((under_way[each], name_of[group]) for each in sorted(before & under_way.keys()))
        if group in under_way and READY_PREFIX + group in prepared.nodes.keys() - work.done:
            # It is about to find that its inputs are missing. They must not appear before it has.
            yield under_way[group], READY_PREFIX + group


def _children(prepared: StoredDag, work: Work) -> dict[str, list[str]]:
    amendments = work.amendments
    renamed = {node: amendments.names(node)[-1] for node in amendments.further_turns}
    ordered = {
        job.node.node for job in work.dag.jobs if job.node.kind is Kind.SUBDAG
    } & work.dag.file.with_post
    # DAGMan gives up if its log shows a node that began before one of its parents had succeeded.
    waits_for_none = {*work.logged, *work.done, *amendments.left_out}

    children: dict[str, dict[str, None]] = {}
    for parents, each in _dependencies(prepared, work, ordered):
        names_now = [renamed.get(child, child) for child in each if child not in work.done]
        waiting = dict.fromkeys(name for name in names_now if name not in waits_for_none)
        for parent in parents:
            name = _LEFT_OUT if parent in amendments.left_out else renamed.get(parent, parent)
            children.setdefault(name, {}).update(waiting)

    further = [(_LEFT_OUT, name) for name in amendments.left_out]
    further += [(amendments.names(group)[-2], renamed[group]) for group in renamed if group in work.dag.inner]
    if work.must_succeed:
        others = [
            name for name in prepared.nodes if name not in work.done and name not in amendments.left_out
        ]
        further += [(renamed.get(name, name), _ALL_ELSE_DONE) for name in others]
    for parent, child in (*further, *_order_of_groups(prepared, work, ordered)):
        if child not in work.logged:
            children.setdefault(parent, {})[child] = None
    return {parent: list(each) for parent, each in children.items() if each}


def dag_in_force(
    prepared: StoredDag, work: Work, journal: Journal, variables: Mapping[str, Mapping[str, str]]
) -> StoredDag:
    """Return the DAG that has DAGMan do the work that is left.

    Parameters
    ----------
    prepared : `StoredDag`
        The DAG as it was prepared.
    work : `Work`
        What is left of it.
    journal : `Journal`
        The changes in force.
    variables : `~collections.abc.Mapping`
        By node, further submit commands.
    """
    nodes = _nodes(prepared, work, journal, variables)
    tuned = {names.throttle_name(label): str(most) for label, most in journal.tuned("max_running").items()}
    # DAGMan warns of a limit without nodes, and a strict one then gives up.
    used = {node.commands.get("CATEGORY") for node in nodes.values()}
    limits = prepared.limits | {category: most for category, most in tuned.items() if category in used}
    other_lines = {"": [line for lines in prepared.other_lines.values() for line in lines]}
    return StoredDag(nodes, _children(prepared, work), limits, other_lines)
