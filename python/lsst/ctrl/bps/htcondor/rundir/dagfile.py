"""Reading DAG files and rescue files."""

from __future__ import annotations

import dataclasses
import enum
import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from .. import conventions
from ..files import open_text
from .layout import rescue_files

_NODE = re.compile(
    r'(JOB|NODE|FINAL|SERVICE|SUBDAG EXTERNAL)\s+(\S+)\s+("[^"]*"|\S+)(?:\s+DIR\s+("[^"]*"|\S+))?'
)
_ATTRIBUTE = re.compile(r'SET_JOB_ATTR\s+(\w+)\s*=\s*"(.*)"\s*')


class Kind(enum.Enum):
    """What a node is for."""

    PAYLOAD = enum.auto()
    FINAL = enum.auto()
    SERVICE = enum.auto()
    SUBDAG = enum.auto()
    PLUMBING = enum.auto()


PAYLOAD_KINDS = (Kind.PAYLOAD, Kind.FINAL)
_KINDS = {"FINAL": Kind.FINAL, "SERVICE": Kind.SERVICE, "SUBDAG EXTERNAL": Kind.SUBDAG}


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

    @property
    def path(self) -> Path:
        """Its submit file or DAG file."""
        return Path(os.path.normpath(os.path.join(self.directory, self.file)))

    @property
    def is_final(self) -> bool:
        """Whether it runs last, and in every attempt."""
        return self.kind is Kind.FINAL

    @property
    def output_directory(self) -> Path:
        """Where its ``.out`` and ``.log`` files are."""
        # Old runs have no DIR, and keep all of a job's files together.
        return self.path.parent if self.file.startswith("jobs/") else Path(self.directory)


@dataclasses.dataclass(slots=True)
class DagFile:
    """What a DAG file declares, apart from its edges."""

    path: Path
    is_ours: bool = False
    nodes: list[Node] = dataclasses.field(default_factory=list)
    attrs: dict[str, str] = dataclasses.field(default_factory=dict)
    with_post: set[str] = dataclasses.field(default_factory=set)

    def edges(self) -> Iterator[tuple[str, list[str]]]:
        """Yield parents with their children, without a restart's additions."""
        with open_text(self.path) as stream:
            for line in stream:
                if line.startswith("PARENT "):
                    parents, _, children = line[7:].partition(" CHILD ")
                    for parent in parents.split():
                        yield parent, children.split()
                elif line.startswith(conventions.RESTART_MARK):
                    return


def submit_paths(nodes: Iterable[Node]) -> list[Path]:
    """Return the distinct submit files of many nodes."""
    return sorted({node.path for node in {(node.directory, node.file): node for node in nodes}.values()})


def summary_counts(attrs: dict[str, str]) -> dict[str, int]:
    """Return the job counts by label that a run's attributes declare."""
    summary = str(attrs.get("bps_job_summary") or attrs.get("bps_run_summary") or "")
    parts = (part.rpartition(":") for part in summary.split(";"))
    return {label: int(count) for label, _, count in parts if count.isdecimal() and int(count)}


def _guess_labels(dag: DagFile) -> None:
    """Label the nodes of a DAG without label marks, by their paths or names."""
    labels = sorted(summary_counts(dag.attrs), key=len, reverse=True)
    by_directory: dict[str, str] = {}
    for node in dag.nodes:
        where = os.path.dirname(node.file) if node.file.startswith("jobs/") else node.directory
        if where not in by_directory:
            below = os.path.relpath(dag.path.parent / where, dag.path.parent).lstrip("./").split("/")[1:]
            by_directory[where] = next(
                (p for p in below if p in labels), "" if labels else "".join(below[:1])
            )
        node.label = by_directory[where] or next((x for x in labels if x in node.name), node.name)


def read_dag(path: Path) -> DagFile:
    """Read a DAG file, as far as it goes."""
    dag = DagFile(path)
    directories: dict[str, str] = {}
    files: dict[str, str] = {}  # Only so that equal strings are kept once.
    label, name, payload = "", "", Kind.PAYLOAD
    with open_text(path) as stream:
        for line in stream:
            if line[0] == "V" or line[-1] != "\n":
                continue
            if dag.is_ours and line[0] == "P" and line.startswith("PARENT "):
                break  # We write the edges last.
            if line[0] == "J" and len(parts := line.split('"')) == 5:
                kind, node, file, directory = payload, parts[0][4:-1], parts[1], parts[3]
            elif match := _NODE.match(line):
                kind, node = _KINDS.get(match[1], payload), match[2]
                file, directory = match[3].strip('"'), (match[4] or "").strip('"')
            else:
                mark, _, rest = line.partition(" ")
                if mark == conventions.LABEL_MARK:
                    label = json.loads(rest)
                elif mark == conventions.NAME_MARK:
                    name = json.loads(rest)
                elif mark == conventions.FORMAT_MARK:
                    dag.is_ours = True
                elif mark == "SCRIPT" and rest.startswith("POST "):
                    dag.with_post.add(rest.split()[1])
                elif match := _ATTRIBUTE.fullmatch(line):
                    dag.attrs[match[1]] = match[2].replace('\\"', '"').replace("$(DOLLAR)", "$")
                continue
            if kind is payload and (
                node.startswith(conventions.PLUMBING_PREFIX) or (not directory and node == "placeholder")
            ):
                kind = Kind.PLUMBING
            if directory not in directories:
                directories[directory] = os.path.normpath(os.path.join(path.parent, directory))
            dag.nodes.append(
                Node(node, name or node, label, kind, files.setdefault(file, file), directories[directory])
            )
            name = ""
    if not dag.is_ours:
        _guess_labels(dag)
    return dag


def read_rescued(dag: Path) -> set[str]:
    """Return the nodes that the newest rescue file marks as done."""
    try:
        with open_text(rescue_files(dag)[-1]) as stream:
            return {line[5:].strip() for line in stream if line.startswith("DONE ") and line[-1] == "\n"}
    except (OSError, IndexError):
        return set()
