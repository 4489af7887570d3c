"""Reading DAG files and rescue files."""

from __future__ import annotations

import dataclasses
import enum
import functools
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from ... import conventions
from ...conventions import AMENDMENTS_MARK, END_MARKS, REPLACED_MARK
from ...dag.edges import Edge, led_around
from ...dag.syntax import parse_edge
from ...files import open_text
from ...summaries import unpack_counts
from ..layout import rescue_files
from .amendments import Amendments

_NODE = re.compile(
    r'(JOB|NODE|FINAL|SERVICE|SUBDAG EXTERNAL)\s+(\S+)\s+("[^"]*"|\S+)(?:\s+DIR\s+("[^"]*"|\S+))?'
)
_ATTRIBUTE = re.compile(r'SET_JOB_ATTR\s+(\w+)\s*=\s*"(.*)"\s*')

EDGE_STARTS = ("PARENT ", f"{REPLACED_MARK}PARENT ")


class Kind(enum.Enum):
    """What a node is for."""

    PAYLOAD = enum.auto()
    FINAL = enum.auto()
    SERVICE = enum.auto()
    SUBDAG = enum.auto()
    PLUMBING = enum.auto()


NodeKey = tuple[str, str]
"""The path of a DAG file and the name of a node in it. The name alone can repeat between DAGs."""

PAYLOAD_KINDS = (Kind.PAYLOAD, Kind.FINAL)
_KINDS = {"FINAL": Kind.FINAL, "SERVICE": Kind.SERVICE, "SUBDAG EXTERNAL": Kind.SUBDAG}


@functools.lru_cache(maxsize=4096)
def _resolved(directory: str, file: str) -> Path:
    """Return one path for all the nodes that share a submit file, as making one is slow."""
    return Path(os.path.normpath(os.path.join(directory, file)))


@dataclasses.dataclass(slots=True)
class Node:
    """A node of a DAG. Not frozen, which would make it slow to build."""

    node: str
    name: str
    """The job's own name, which DAGMan may not be able to take."""

    label: str
    kind: Kind
    file: str
    """Its submit file or DAG file, relative to `directory`."""

    directory: str
    """Where DAGMan submits it from; absolute."""

    dag: str
    """The path of the DAG file that declares it."""

    is_skipped: bool = False
    """Whether the journal says that ``bps-htcondor skip`` has given up on its job."""

    @property
    def key(self) -> NodeKey:
        """What tells it from every other node of any run, and is the same at each reading."""
        return self.dag, self.node

    @property
    def path(self) -> Path:
        """Its submit file or DAG file."""
        return _resolved(self.directory, self.file)

    @property
    def is_final(self) -> bool:
        """Whether it runs last, and in every attempt."""
        return self.kind is Kind.FINAL

    @property
    def output_directory(self) -> str:
        """Where its ``.out`` and ``.log`` files are."""
        # Old runs have no DIR, and keep all of a job's files together.
        return str(self.path.parent) if self.file.startswith("jobs/") else self.directory


@dataclasses.dataclass(slots=True)
class DagFile:
    """What a DAG file declares, apart from its edges."""

    path: Path
    is_ours: bool = False
    nodes: list[Node] = dataclasses.field(default_factory=list)
    attrs: dict[str, str] = dataclasses.field(default_factory=dict)
    with_post: set[str] = dataclasses.field(default_factory=set)
    amendments: Amendments = dataclasses.field(default_factory=Amendments)
    final: int | None = None
    """The place of its final node in `nodes`, which saves a search of them all."""

    def declared_edges(self) -> Iterator[Edge]:
        """Yield each ``PARENT`` line that the workflow was written with."""
        with open_text(self.path) as stream:
            for line in stream:
                if line.startswith(EDGE_STARTS):
                    yield parse_edge(line)
                elif line.startswith(END_MARKS):
                    return

    def edges(self) -> Iterator[Edge]:
        """Yield the workflow's edges, led around the jobs whose dependants run without them."""
        return led_around(self.declared_edges(), set(self.amendments.bypassed))


def submit_paths(nodes: Iterable[Node]) -> list[Path]:
    """Return the distinct submit files of many nodes."""
    return sorted({node.path for node in nodes})


def summary_counts(attrs: Mapping[str, object]) -> dict[str, int]:
    """Return the number of jobs by label that a run's attributes declare."""
    summary = attrs.get("bps_job_summary") or attrs.get("bps_run_summary") or ""
    return {label: count for label, count in unpack_counts(str(summary)).items() if count}


def _label_by_directory(dag: Path, directory: str, labels: list[str]) -> str:
    """Return the label in a path such as ``jobs/isr/r/1234``, or "" if none is there."""
    relative = os.path.relpath(dag.parent / directory, dag.parent)
    below_jobs = relative.lstrip("./").split("/")[1:]
    if not labels:
        return below_jobs[0] if below_jobs else ""
    return next((part for part in below_jobs if part in labels), "")


def _guess_labels(dag: DagFile) -> None:
    """Label the nodes of a DAG that the published plugin wrote, by their directories or names."""
    longest_first = sorted(summary_counts(dag.attrs), key=len, reverse=True)
    by_directory: dict[str, str] = {}
    for node in dag.nodes:
        directory = os.path.dirname(node.file) if node.file.startswith("jobs/") else node.directory
        if directory not in by_directory:
            by_directory[directory] = _label_by_directory(dag.path, directory, longest_first)
        node.label = by_directory[directory]
        if not node.label:
            node.label = next((label for label in longest_first if label in node.name), node.name)


class _DagParser:
    """Builds a `DagFile` from its lines."""

    def __init__(self, path: Path) -> None:
        self.dag = DagFile(path)
        self._path = str(path)
        self._label = ""
        self._next_name = ""
        # Many nodes have the same file and directory. These keep one copy of each.
        self._places: dict[tuple[str, str], tuple[str, str]] = {}

    def read(self, lines: Iterable[str]) -> None:
        """Take in all lines up to the edges. A last line without a line break is cut off, and left out."""
        payload = Kind.PAYLOAD
        for line in lines:
            first = line[0]  # Testing one character first saves a third of the time.
            if first == "V" or line[-1] != "\n":
                continue
            if first == "J" and len(parts := line.split('"')) == 5:  # JOB node "file" DIR "directory"
                self._add_node(payload, parts[0][4:-1], parts[1], parts[3])
            elif line.startswith(EDGE_STARTS):
                if self.dag.is_ours:  # We write the edges last.
                    return
            elif line.startswith(END_MARKS):
                return
            else:
                self._read_other(line.removeprefix(REPLACED_MARK))

    def _read_other(self, line: str) -> None:
        keyword, _, rest = line.partition(" ")
        if node := _NODE.match(line):
            kind = _KINDS.get(node[1], Kind.PAYLOAD)
            if kind is Kind.FINAL:
                self.dag.final = len(self.dag.nodes)
            self._add_node(kind, node[2], node[3].strip('"'), (node[4] or "").strip('"'))
        elif keyword == conventions.LABEL_MARK:
            self._label = json.loads(rest)
        elif keyword == conventions.NAME_MARK:
            self._next_name = json.loads(rest)
        elif keyword == conventions.FORMAT_MARK:
            self.dag.is_ours = True
        elif keyword == AMENDMENTS_MARK:
            self.dag.amendments = Amendments.from_json(rest)
        elif keyword == "SCRIPT" and rest.startswith("POST "):
            self.dag.with_post.add(rest.split()[1])
        elif attribute := _ATTRIBUTE.fullmatch(line):
            self.dag.attrs[attribute[1]] = attribute[2].replace('\\"', '"').replace("$(DOLLAR)", "$")

    def _add_node(self, kind: Kind, node: str, file: str, directory: str) -> None:
        is_plumbing = node.startswith(conventions.PLUMBING_PREFIX) or (
            not directory and node == "placeholder"
        )
        if is_plumbing and kind is Kind.PAYLOAD:
            kind = Kind.PLUMBING
        place = self._places.get((file, directory))
        if place is None:
            absolute = os.path.normpath(os.path.join(self.dag.path.parent, directory))
            place = self._places[file, directory] = sys.intern(file), sys.intern(absolute)
        self.dag.nodes.append(
            Node(node, self._next_name or node, self._label, kind, place[0], place[1], self._path)
        )
        self._next_name = ""


def read_dag(path: Path) -> DagFile:
    """Read a DAG file, as far as it goes."""
    parser = _DagParser(path)
    with open_text(path) as stream:
        parser.read(stream)
    if not parser.dag.is_ours:
        _guess_labels(parser.dag)
    return parser.dag


def read_rescued(dag: Path) -> set[str]:
    """Return the nodes that the newest rescue file marks as done."""
    try:
        with open_text(rescue_files(dag)[-1]) as stream:
            return {line[5:].strip() for line in stream if line.startswith("DONE ") and line[-1] == "\n"}
    except (OSError, IndexError):
        return set()
