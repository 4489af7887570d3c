"""Join nodes, which keep a DAG small when many jobs have the same parents.

If each of 3,000 jobs waits for the same 3,000 others, that is nine million
edges. With a node without a job between the two layers, it is 6,000.

DAGMan would add such a node by itself for a ``PARENT`` line with many parents
and many children. But the published plugin cannot report on a run that has a
node which its DAG file does not declare.
"""

from __future__ import annotations

from collections.abc import Iterable

from ..conventions import JOIN_PREFIX
from .model import HTCDag, Noop

_MANY_CHILDREN = 10
"""A parent with fewer children than this keeps its edges, as they cannot add up to much."""


def _families(dag: HTCDag) -> dict[tuple[str, ...], list[str]]:
    """Return the parents that have many children, by those children.

    Parents with exactly the same children are one *family*. Handling them
    together saves going through a full layer edge by edge.
    """
    # Reports and restarts find the order of non-blocking groups in the edges between them.
    non_blocking_groups = {subdag.node for subdag in dag.subdags if subdag.options.post}
    families: dict[tuple[str, ...], list[str]] = {}
    for parent, children in dag.children.items():
        if len(children) >= _MANY_CHILDREN and parent not in non_blocking_groups:
            families.setdefault(tuple(children), []).append(parent)
    return families


def _siblings(children_of_families: Iterable[tuple[str, ...]]) -> dict[tuple[int, ...], list[str]]:
    """Return the children that wait for the same families, by the indexes of those families."""
    families_of_child: dict[str, list[int]] = {}
    for index, children in enumerate(children_of_families):
        for child in children:
            families_of_child.setdefault(child, []).append(index)
    siblings: dict[tuple[int, ...], list[str]] = {}
    for child, indexes in families_of_child.items():
        siblings.setdefault(tuple(indexes), []).append(child)
    return siblings


def _is_worth_a_join(parents: int, children: int) -> bool:
    """Say whether a join node at least halves the edges. It costs DAGMan a few seconds of waiting."""
    return parents * children >= 2 * (parents + children)


def add_join_nodes(dag: HTCDag) -> None:
    """Make the nodes that have many parents in common wait for one join node instead."""
    families = _families(dag)
    members = list(families.values())
    new_children: list[list[str]] = [[] for _ in members]
    joins = 0
    for indexes, siblings in _siblings(families).items():
        successors = siblings
        parent_count = sum(len(members[index]) for index in indexes)
        if _is_worth_a_join(parent_count, len(siblings)):
            join = Noop(f"{JOIN_PREFIX}{joins}")
            joins += 1
            dag.noops.append(join)
            dag.children[join.node] = siblings
            successors = [join.node]
        for index in indexes:
            new_children[index] += successors

    for parents, children in zip(members, new_children, strict=True):
        for parent in parents:
            dag.children[parent] = children
