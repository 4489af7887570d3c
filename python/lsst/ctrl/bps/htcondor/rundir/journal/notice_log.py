"""``notices.jsonl``: the notices that a run has sent, and what became of them.

Each notice has two lines. The first is written before ``notifyCommand`` starts,
so that nothing is told twice. The second repeats it, with the command's outcome.
"""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import json
from pathlib import Path

from ...files import read_text

NOTICE_LOG = "notices.jsonl"


class NoticeKind(enum.StrEnum):
    """What a notice is about."""

    FAILURE = "failure"
    OUTAGE = "outage"
    OUTAGE_OVER = "outage_over"
    STALLED = "stalled"
    ENDED = "ended"


@dataclasses.dataclass(frozen=True, slots=True)
class Notice:
    """One notice."""

    event: NoticeKind
    id: str
    """The id of the attempt's DAGMan job."""

    time: float
    state: str
    """The state of the run."""

    text: str
    causes: tuple[int, ...] = ()
    """The numbers of the causes that it tells of."""

    problem: str | None = None
    """How the command failed, or "" if it succeeded. It is `None` until the command has ended."""

    def as_line(self) -> bytes:
        """Return its line. That begins with a line break, as a kill can cut the one before it short."""
        return b"\n" + json.dumps(dataclasses.asdict(self)).encode()


def read_notices(root: Path, attempt_id: str) -> list[Notice]:
    """Return the notices of one attempt, oldest first. Raise `OSError` if the file cannot be read."""
    try:
        lines = read_text(root / NOTICE_LOG).split("\n")
    except FileNotFoundError:
        return []
    notices = {}
    for line in lines:
        with contextlib.suppress(ValueError, KeyError, TypeError):
            written = json.loads(line)
            if written["id"] == attempt_id:
                typed = {"event": NoticeKind(written["event"]), "causes": tuple(written["causes"])}
                notice = Notice(**written | typed)
                notices[notice.event, notice.time] = notice
    return list(notices.values())
