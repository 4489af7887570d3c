"""Making a restart run only the POST command of a job that has succeeded.

DAGMan runs the scripts of a ``NOOP`` node, and no job. So the node is declared
with that word, and without its PRE script. The lines that this replaces stay in
the DAG file as comments, from which the next restart restores them.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Set

_REPLACED = "#ONLY-POST "


def _restored(lines: Iterable[str]) -> Iterator[str]:
    """Yield the lines of a DAG file as they were before any restart changed them."""
    remaining = iter(lines)
    for line in remaining:
        if line.startswith(f"{_REPLACED}JOB "):
            next(remaining, None)  # The NOOP line that stood in for it.
        yield line.removeprefix(_REPLACED)


def with_only_posts(lines: Iterable[str], nodes: Set[str]) -> Iterator[str]:
    """Yield the lines of a DAG file, changed so that exactly these nodes run only their POST scripts."""
    for line in _restored(lines):
        words = line.split(maxsplit=3) if nodes else []
        if words[:1] == ["JOB"] and words[1] in nodes:
            yield _REPLACED + line
            yield f"{line.rstrip()} NOOP\n"
        elif words[:2] == ["SCRIPT", "PRE"] and words[2] in nodes:
            yield _REPLACED + line
        else:
            yield line
