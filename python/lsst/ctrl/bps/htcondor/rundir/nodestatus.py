"""DAGMan's node status file, which may lag the event log by a minute."""

from __future__ import annotations

import dataclasses
import enum
import re
from pathlib import Path

from ..files import read_tail

_NODE = re.compile(rb'Node = "(.*)";\n  NodeStatus = ([1-7]);.*\n  StatusDetails = "(.*)";\n')
_DAG = re.compile(rb'DagStatus = (\d); /\* "\w+ \((\w*)\)"')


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


def read_marks(path: Path) -> dict[str, Mark]:
    """Return the mark of each node that is past waiting for its parents."""
    try:
        data = path.read_bytes()
    except OSError:
        return {}
    plain = {b"%d" % status: Mark(status) for status in Status}
    marks = {}
    for match in _NODE.finditer(data):
        node, status, details = match.groups()
        mark = Mark(plain[status].status, details.decode(errors="replace")) if details else plain[status]
        marks[node.decode(errors="surrogateescape")] = mark
    return marks


def read_dag_mark(path: Path) -> Mark | None:
    """Return the mark of the DAG as a whole, from the head of the file."""
    try:
        with open(path, "rb") as stream:
            match = _DAG.search(stream.read(4096))
        return Mark(Status(int(match[1])), match[2].decode()) if match else None
    except (OSError, ValueError):
        return None


def is_whole(path: Path) -> bool:
    """Say whether the file is there, and has its last record."""
    tail = read_tail(path, 256)
    return "StatusEnd" in tail and tail.endswith("]\n")
