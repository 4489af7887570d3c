"""Walking along a DAG's edges."""

from __future__ import annotations

from collections.abc import Container, Hashable, Iterable, Iterator, Mapping, Set
from typing import TypeVar

_Node = TypeVar("_Node", bound=Hashable)

Edge = tuple[list[str], list[str]]
"""Some parents, and the children that wait for all of them."""


def reachable(
    starts: Iterable[_Node], neighbours: Mapping[_Node, Iterable[_Node]], stops: Container[_Node] = ()
) -> set[_Node]:
    """Return the nodes that can be reached from some others, without going past any of ``stops``.

    networkx would need a graph of its own first, which takes several times as long as this walk.
    """
    found: set[_Node] = set()
    to_visit = list(starts)
    while to_visit:
        fresh = set(neighbours.get(to_visit.pop(), ())) - found
        found |= fresh
        to_visit += [node for node in fresh if node not in stops]
    return found


def led_around(edges: Iterable[Edge], bypassed: Set[str]) -> Iterator[Edge]:
    """Yield edges in which the children of some nodes wait for those nodes' parents instead.

    For example, ``a -> b -> c`` becomes ``a -> c`` if ``b`` is bypassed.
    """
    if not bypassed:
        yield from edges
        return
    parents_of: dict[str, list[str]] = {node: [] for node in bypassed}
    to_move = []
    for parents, children in edges:
        for child in bypassed & set(children):
            parents_of[child] += parents
        children = [child for child in children if child not in bypassed]
        if bypassed.isdisjoint(parents):
            yield parents, children
        else:
            to_move.append((parents, children))
    for parents, children in to_move:
        yield sorted((set(parents) | reachable(parents, parents_of)) - bypassed), children
