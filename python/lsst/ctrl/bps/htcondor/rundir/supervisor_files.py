"""The files that say what a run's supervisor is to do, and how it is getting on."""

from __future__ import annotations

import dataclasses
import enum
import json
from collections.abc import Mapping
from pathlib import Path

from ..conventions import SUPERVISOR_DIRECTORY
from ..files import read_part, read_tail, read_text, write_text
from ..text import mask_passwords

DUTIES_FILE = "helpers/supervisor_duties"
NOTIFY_SETTINGS = "helpers/notify.json"
NOTIFY_OUTPUT = f"{SUPERVISOR_DIRECTORY}/notify_command.txt"
_HEARTBEAT = f"{SUPERVISOR_DIRECTORY}/heartbeat.json"
_REFUSAL = f"{SUPERVISOR_DIRECTORY}/refusal"

_MOST_BYTES = 1 << 16


class DutyName(enum.StrEnum):
    """The things that a supervisor can do."""

    LEARNING = "learning"
    MACHINES = "machines"
    IDLE_LIMIT = "idle_limit"
    NOTICES = "notices"


@dataclasses.dataclass(frozen=True, slots=True)
class Heartbeat:
    """The supervisor's latest sign of life. Times are in seconds since 1970."""

    time: float
    next_by: float
    """When the next is overdue."""

    faults: Mapping[DutyName, str]
    """What is wrong with each duty that is not being done."""


@dataclasses.dataclass(frozen=True, slots=True)
class NotifySettings:
    """``notifyCommand`` and ``notifyStalledAfter``. The command may hold a secret, so the file is private."""

    command: list[str]
    stalled_after: int

    def as_text(self) -> str:
        """Return the text of the file."""
        return json.dumps(dataclasses.asdict(self)) + "\n"


def read_duties(root: Path) -> list[DutyName]:
    """Return the duties of a run that has a supervisor."""
    words = read_tail(root / DUTIES_FILE, _MOST_BYTES).split()
    # Up to format 5 there is no such file, and it can only learn.
    return [name for name in DutyName if name in words] or [DutyName.LEARNING]


def read_notify_settings(root: Path) -> NotifySettings:
    """Return the settings of a run that sends notices. Raise `OSError` if they cannot be read."""
    try:
        return NotifySettings(**json.loads(read_text(root / NOTIFY_SETTINGS)))
    except (ValueError, TypeError):
        raise OSError(f"{root / NOTIFY_SETTINGS} is damaged") from None


def write_heartbeat(root: Path, heartbeat: Heartbeat) -> None:
    """Record a sign of life."""
    write_text(root / _HEARTBEAT, json.dumps(dataclasses.asdict(heartbeat)) + "\n")


def read_heartbeat(root: Path) -> Heartbeat | None:
    """Return the latest sign of life, if there is one that can be read."""
    try:
        written = json.loads(read_part(root / _HEARTBEAT, 0, _MOST_BYTES))
        faults = {DutyName(name): str(fault) for name, fault in written["faults"].items()}
        return Heartbeat(float(written["time"]), float(written["next_by"]), faults)
    except (ValueError, KeyError, TypeError, AttributeError):
        return None


def read_refusal(root: Path) -> str | None:
    """Return what HTCondor said, if the latest try to submit the supervisor has failed."""
    if not (root / _REFUSAL).exists():
        return None
    return " ".join(mask_passwords(read_tail(root / _REFUSAL, _MOST_BYTES)).split())
