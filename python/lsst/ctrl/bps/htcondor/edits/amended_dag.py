"""Writing a DAG's `Amendments` into its file, as the lines that make DAGMan carry them out.

None of the DAG's own lines is lost. One that must not be in force becomes a
comment, and all new lines go at the end. So the file can always be put back as
it was, which each later change does first.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ..conventions import CHECK_PREFIX, PLUMBING_PREFIX, RESTART_MARK
from ..dag import syntax
from ..files import open_text, replacing
from ..rundir.dagman.amendments import ADDED_MARK, AMENDMENTS_MARK, REPLACED_MARK, Amendments
from ..rundir.dagman.dagfile import DagFile, parse_edge

_ALL_ELSE_DONE = PLUMBING_PREFIX + "all_but_skipped"
_SKIPPED_IN_GROUPS = PLUMBING_PREFIX + "skipped_in_groups"

# Where a line has the name of its node. In a SCRIPT line, that follows the word PRE or POST.
_PLACE_OF_NODE = {
    "JOB": 1,
    "SUBDAG": 2,
    "PRIORITY": 1,
    "CATEGORY": 1,
    "ABORT-DAG-ON": 1,
    "RETRY": 1,
    "VARS": 1,
}
_NOT_FOR_BARRED = ("SCRIPT", "ABORT-DAG-ON", "RETRY")


def without_amendments(lines: Iterable[str]) -> Iterator[str]:
    """Yield the lines of a DAG file as they were before any amendment."""
    for line in lines:
        if line.startswith(ADDED_MARK):
            return
        if not line.startswith(AMENDMENTS_MARK):
            yield line.removeprefix(REPLACED_MARK).removesuffix("\n") + "\n"


def _place_of_node(words: list[str]) -> int | None:
    """Return which of a line's words names the node that the line is about, if any does."""
    if words[0] == "SCRIPT":
        place = next((index + 1 for index, word in enumerate(words) if word in ("PRE", "POST")), None)
    else:
        place = _PLACE_OF_NODE.get(words[0])
    return place if place is not None and place < len(words) else None


def _failing_script(when: str, node: str) -> str:
    return f"SCRIPT {when} {node} /bin/false\n"


def _failing_node(node: str) -> Iterator[str]:
    """Yield a node that fails in its PRE script. That leaves no event, so the node can be taken out again."""
    yield f'JOB {node} "noop.sub" NOOP\n'
    yield _failing_script("PRE", node)


class _Amender:
    """Goes through the lines of one DAG file, and gathers what must be added at its end."""

    def __init__(self, file: DagFile, amendments: Amendments) -> None:
        self._file = file
        self._amendments = amendments
        self._is_past_restart_mark = False
        self._repetitions = {group: amendments.turns(group)[1:] for group in amendments.further_turns}
        for group in amendments.further_checks:
            self._repetitions[CHECK_PREFIX + group] = amendments.checks(group)
        self._copies: list[str] = []
        self._edges: list[str] = []

    def _copy(self, words: list[str], place: int) -> None:
        """Give one of a node's lines to the nodes that repeat it. Their scripts still name the first."""
        node = words[place]
        rest = [node if word == "$JOB" else word for word in words[place + 1 :]]
        for repetition in self._repetitions[node]:
            self._copies.append(" ".join([*words[:place], repetition, *rest]) + "\n")

    def _is_in_force(self, line: str) -> bool:
        amendments = self._amendments
        if line.startswith("PARENT "):
            edge = parse_edge(line)
            if amendments.cut.keys().isdisjoint(edge[0]):
                return True
            for parents, children in amendments.remainder(edge):
                self._edges += [syntax.edge_line(parent, children) for parent in parents]
            return False

        self._is_past_restart_mark |= line.startswith(RESTART_MARK)
        words = line.removesuffix("\n").split(" ")
        place = _place_of_node(words)
        if place is None:
            return True
        node = words[place]
        if node in self._repetitions:
            self._copy(words, place)
        if words[0] == "VARS":  # A restart has given the job the rung that it had reached by then.
            return not (self._is_past_restart_mark and node in amendments.memory)
        return not (node in amendments.barred and words[0] in _NOT_FOR_BARRED)

    def _early_success(self) -> Iterator[str]:
        """Yield a node that ends the DAG with the exit code 0, once only skipped jobs have not succeeded."""
        amendments = self._amendments
        yield from _failing_node(_ALL_ELSE_DONE)
        yield f"ABORT-DAG-ON {_ALL_ELSE_DONE} 1 RETURN 0\n"
        for node in self._file.nodes:
            if not amendments.skipped.get(node.node):
                yield syntax.edge_line(amendments.turns(node.node)[-1], [_ALL_ELSE_DONE])

    def _added(self) -> Iterator[str]:
        amendments = self._amendments
        yield f"{ADDED_MARK} Each retry, skip and restart replaces the lines below.\n"
        yield from self._copies
        for node in amendments.barred:
            yield _failing_script("PRE", node)
            if node in self._file.with_post:  # DAGMan expects one wherever its log shows one.
                yield _failing_script("POST", node)
        yield from (f"RETRY {node} {count}\n" for node, count in amendments.retries.items() if count)
        yield from amendments.memory.values()
        if amendments.must_fail:
            yield from _failing_node(_SKIPPED_IN_GROUPS)
        if amendments.succeeds_without_skipped:
            yield from self._early_success()
        yield from self._edges
        for edges in (amendments.bridges, amendments.turn_edges):
            yield from (syntax.edge_line(parent, children) for parent, children in edges.items())

    def amend(self, lines: Iterable[str]) -> Iterator[str]:
        """Yield the lines of the amended file, given those of the plain one."""
        for number, line in enumerate(lines):
            yield line if self._is_in_force(line) else REPLACED_MARK + line
            if number == 0:  # The first line has to stay first, for it says which format the run has.
                yield f"{AMENDMENTS_MARK} {self._amendments.to_json()}\n"
        yield from self._added()


def with_amendments(lines: Iterable[str], file: DagFile, amendments: Amendments) -> Iterable[str]:
    """Return the lines of a DAG file with amendments, given its lines without any."""
    return lines if amendments == Amendments() else _Amender(file, amendments).amend(lines)


def write_amendments(file: DagFile, amendments: Amendments) -> None:
    """Replace the amendments in a DAG's file, in one step."""
    if amendments != file.amendments:
        with open_text(file.path) as old, replacing(file.path) as new:
            new.writelines(with_amendments(without_amendments(old), file, amendments))
