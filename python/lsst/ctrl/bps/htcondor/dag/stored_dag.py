"""A DAG file that exists, as a model that can be changed and written again.

The file always holds the whole DAG as it was prepared. A line that DAGMan must
not obey becomes a comment, and all new lines go at the end. This is a file in
which ``a`` is done, and ``b`` has failed and is to run again::

    #BPS-FORMAT 4
    #AMENDMENTS {"retries": {"b": 1}}
    JOB a "a.sub"
    JOB b "b.sub"
    #AMENDED PARENT a CHILD b
    #ADDED Each change to the run, and each restart, replaces the lines below.
    RETRY b 1

So one rename changes all that DAGMan and our readers see, and a person's edit
above the last mark lasts.
"""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from ..conventions import ADDED_MARK, AMENDMENTS_MARK, END_MARKS, REPLACED_MARK
from ..files import open_text, replacing
from . import syntax
from .model import Noop

_DECLARATION = re.compile(r"(JOB|NODE|FINAL|SERVICE|SUBDAG\s++EXTERNAL)\s++(\S++)\s++(.*)", re.IGNORECASE)
_NODE_COMMAND = re.compile(
    r"(VARS|PRIORITY|CATEGORY|RETRY|ABORT-DAG-ON|PRE_SKIP|SCRIPT\s++(?:\S++\s++)*?(?:PRE|POST|HOLD))"
    r"\s++(\S++)\s++(.*)",
    re.IGNORECASE,
)
_LIMIT = re.compile(r"MAXJOBS\s++(\S++)\s++(\S++)", re.IGNORECASE)

# Formats 2 and 3 put this before the lines of a node that ran only its POST script.
_ONLY_POST_MARK = "#ONLY-POST "


@dataclasses.dataclass(slots=True)
class StoredNode:
    """All lines about one node. Each value is the text that follows the node's name."""

    keyword: str
    """JOB, FINAL, SERVICE or SUBDAG EXTERNAL."""

    place: str
    """Its file, and its directory if it has one."""

    commands: dict[str, str] = dataclasses.field(default_factory=dict)
    """By the words before the name, such as ``PRIORITY`` or ``SCRIPT POST``."""

    variables: tuple[str, ...] = ()
    """One for each ``VARS`` line."""

    is_noop: bool = False

    def with_commands(self, commands: Mapping[str, object]) -> StoredNode:
        """Return a copy in which some commands are set."""
        new = {words: str(value) for words, value in commands.items()}
        return dataclasses.replace(self, commands=self.commands | new)

    def without(self, last_word: str) -> StoredNode:
        """Return a copy without a command, such as ``PRE`` or ``PRE_SKIP``."""
        kept = {words: value for words, value in self.commands.items() if words.split()[-1] != last_word}
        return dataclasses.replace(self, commands=kept)

    def lines(self, name: str) -> Iterator[str]:
        """Yield its lines."""
        yield f"{self.keyword} {name} {self.place}{' NOOP' if self.is_noop else ''}\n"
        yield from (f"VARS {name} {text}\n" for text in self.variables)
        yield from (f"{words} {name} {value}\n" for words, value in self.commands.items())


@dataclasses.dataclass(slots=True)
class StoredDag:
    """All that a DAG file says."""

    nodes: dict[str, StoredNode] = dataclasses.field(default_factory=dict)
    children: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    """For each node, the nodes that wait for it."""

    limits: dict[str, str] = dataclasses.field(default_factory=dict)
    """For a category, how many of its jobs may be in the queue."""

    other_lines: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    """Comments and other commands, by the node that follows them. Those after the last node are under ""."""

    def lines(self) -> Iterator[str]:
        """Yield its lines, with the edges last."""
        for name, node in self.nodes.items():
            yield from self.other_lines.get(name, ())
            yield from node.lines(name)
        yield from self.other_lines.get("", ())
        yield from (f"MAXJOBS {category} {most}\n" for category, most in self.limits.items())
        yield from (syntax.edge_line(parent, each) for parent, each in self.children.items() if each)


def _prepared_lines(lines: Iterable[str]) -> Iterator[str]:
    """Yield the lines of a DAG file as they were before any change to the run."""
    remaining = iter(lines)
    for line in remaining:
        if line.startswith(END_MARKS):
            return
        if line.startswith(f"{_ONLY_POST_MARK}JOB "):
            next(remaining, None)  # The NOOP line that stood in for it.
        if not line.startswith(AMENDMENTS_MARK):
            yield line.removeprefix(REPLACED_MARK).removeprefix(_ONLY_POST_MARK).strip()


def parse_dag(lines: Iterable[str]) -> StoredDag:
    """Return the DAG that some lines hold, as it was prepared."""
    dag, others = StoredDag(), list[str]()
    for line in _prepared_lines(lines):
        if match := _DECLARATION.match(line):
            place = match[3].removesuffix(" NOOP")
            dag.nodes[match[2]] = StoredNode(match[1].upper(), place, is_noop=place != match[3])
            if others:
                dag.other_lines[match[2]], others = others, []
        elif (match := _NODE_COMMAND.match(line)) and (node := dag.nodes.get(match[2])):
            if match[1].upper() == "VARS":
                node.variables += (match[3],)
            else:
                node.commands[" ".join(match[1].upper().split())] = match[3]
        elif line.startswith("PARENT ") and " CHILD " in line:
            parents, children = syntax.parse_edge(line)
            for parent in parents:
                dag.children.setdefault(parent, []).extend(children)
        elif match := _LIMIT.fullmatch(line):
            dag.limits[match[1]] = match[2]
        else:
            others.append(f"{line}\n")
    dag.other_lines[""] = others
    return dag


def stored_noop(noop: Noop, directory: str) -> StoredNode:
    """Return a node without a job, for a DAG whose file is in ``directory``."""
    return parse_dag(syntax.noop_lines(noop, directory)).nodes[noop.node]


def amended_lines(prepared: StoredDag, in_force: StoredDag, amendments: str) -> Iterator[str]:
    """Yield a file in which DAGMan reads ``in_force``, and `parse_dag` reads ``prepared``."""
    new, kept = dict.fromkeys(in_force.lines()), set()
    for number, line in enumerate(prepared.lines()):
        kept.add(line)
        yield line if line in new else REPLACED_MARK + line
        if number == 0 and amendments:  # The first line has to stay first, for it gives the format.
            yield f"{AMENDMENTS_MARK} {amendments}\n"
    if added := [line for line in new if line not in kept]:
        yield f"{ADDED_MARK} Each change to the run, and each restart, replaces the lines below.\n"
        yield from added


def read_prepared(path: Path) -> StoredDag:
    """Return the DAG in a file, as it was prepared."""
    with open_text(path) as stream:
        return parse_dag(stream)


def write_amended(path: Path, prepared: StoredDag, in_force: StoredDag, amendments: str) -> None:
    """Replace a DAG file in one step. ``amendments`` tells readers how the two DAGs differ."""
    with replacing(path) as stream:
        stream.writelines(amended_lines(prepared, in_force, amendments))
