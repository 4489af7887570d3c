"""The files that say what a run's supervisor is to do."""

from __future__ import annotations

import enum
from pathlib import Path

from ..files import read_text

DUTIES_FILE = "helpers/supervisor_duties"


class DutyName(enum.StrEnum):
    """The things that a supervisor can do."""

    LEARNING = "learning"
    MACHINES = "machines"
    IDLE_LIMIT = "idle_limit"
    NOTICES = "notices"


def read_duties(root: Path) -> list[DutyName]:
    """Return the duties of a run that has a supervisor."""
    try:
        words = read_text(root / DUTIES_FILE).split()
    except FileNotFoundError:  # Up to format 5, it could only learn.
        return [DutyName.LEARNING]
    return [name for name in DutyName if name in words]
