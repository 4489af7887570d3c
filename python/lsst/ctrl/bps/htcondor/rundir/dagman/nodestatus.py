"""DAGMan's node status file, which may lag the event log by a minute."""

from __future__ import annotations

import dataclasses
import enum
import re
from pathlib import Path

from ...files import read_part, read_tail, skip_hole

_NODE = re.compile(rb'\n  Node = "(.*)";\n  NodeStatus = ([1-7]);.*\n  StatusDetails = "(.*)";')
_CHUNK = 1 << 20
_DAG = re.compile(rb'DagStatus = ([0-7]); /\* "\w+ \((\w*)\)"')


class Status(enum.IntEnum):
    """DAGMan's numbers for the state of a node or a DAG."""

    NOT_READY = 0
    READY = 1
    PRERUN = 2
    SUBMITTED = 3
    POSTRUN = 4
    DONE = 5
    ERROR = 6
    FUTILE = 7


@dataclasses.dataclass(frozen=True, slots=True)
class Mark:
    """A status, with DAGMan's note on it."""

    status: Status
    details: str = ""

    @property
    def is_submit_failure(self) -> bool:
        """Whether DAGMan gave up submitting the node. With a POST script, it gives only the code -1001."""
        return "submit failed" in self.details or "DAGMAN error -1001" in self.details


@dataclasses.dataclass(frozen=True, slots=True)
class Marks:
    """What a node status file says."""

    by_node: dict[str, Mark] = dataclasses.field(default_factory=dict)
    """The mark of each node that is past waiting for its parents."""

    has_hole: bool = False

    def has_ended(self, node: str) -> bool:
        """Say whether DAGMan has marked a node as done or as failed."""
        mark = self.by_node.get(node)
        return mark is not None and mark.status in (Status.DONE, Status.ERROR)


def read_marks(path: Path) -> Marks:
    """Read a node status file, a part at a time. One that cannot be read has no marks."""
    without_details = {b"%d" % status: Mark(status) for status in Status}
    marks, has_hole, rest = {}, False, b""
    try:
        with open(path, "rb") as stream:
            while data := stream.read(_CHUNK):
                if 0 in data:
                    has_hole = True
                    skip_hole(stream)
                records, _, rest = (rest[-_CHUNK:] + data).rpartition(b"\n]\n")
                for node, status, details in _NODE.findall(records):
                    mark = without_details[status]
                    if details:
                        mark = Mark(mark.status, details.decode(errors="replace"))
                    marks[node.decode("utf-8", "surrogateescape")] = mark
    except OSError:
        return Marks()
    return Marks(marks, has_hole)


def read_dag_mark(path: Path) -> Mark | None:
    """Return the mark of the DAG as a whole, from the head of the file."""
    match = _DAG.search(read_part(path, 0, 4096))
    return Mark(Status(int(match[1])), match[2].decode()) if match else None


def is_whole(path: Path) -> bool:
    """Say whether the file is there, and has its last record."""
    tail = read_tail(path, 256)
    return "StatusEnd" in tail and tail.endswith("]\n")
