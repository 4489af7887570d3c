"""A DAG's edges from child to parent, in a form that stays small for a full layer of millions."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ...conventions import END_MARKS
from ...files import open_text
from .dagfile import EDGE_STARTS, DagFile

_PARENT, _CHILD = "PARENT ", " CHILD "
_NO_LINE = "\n\n"
"""No line starts with this."""


def _edge_texts(lines: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Yield the names of some parents and those of their children, as the workflow was written.

    The published plugin writes a line for each edge. Those of one parent are
    joined here, since splitting each line, as `DagFile` does, takes five times as long.
    """
    start, alike = _NO_LINE, list[str]()

    def joined() -> tuple[str, str]:
        return start.partition(_PARENT)[2].removesuffix(_CHILD), "".join(alike).replace(start, "")

    for line in lines:
        if line.startswith(start):
            alike.append(line)
        elif line.startswith(EDGE_STARTS) and _CHILD in line:
            if alike:
                yield joined()
            start, alike = line.partition(_CHILD)[0] + _CHILD, [line]
        elif line.startswith(END_MARKS):
            break
    if alike:
        yield joined()


class Parents:
    """The parents of each node of a DAG file. Reading the file may raise `OSError`.

    A job that `skip` gave up on is still a parent.

    Attributes
    ----------
    families : `list` [`list` [`str`]]
        The parents. Those that have the same children are one *family*.
    families_of : `dict` [`str`, `list` [`int`]]
        For each child, the indexes of its families.
    """

    def __init__(self, dag: DagFile) -> None:
        by_children: dict[str, list[str]] = {}
        with open_text(dag.path) as stream:
            for parents, children in _edge_texts(stream):
                by_children.setdefault(children, []).extend(parents.split())
        self.families = list(by_children.values())
        self.families_of: dict[str, list[int]] = {}
        for index, children in enumerate(by_children):
            for child in children.split():
                self.families_of.setdefault(child, []).append(index)

    def of(self, node: str) -> list[str]:
        """Return a node's parents."""
        return [parent for index in self.families_of.get(node, ()) for parent in self.families[index]]
