"""What can be wrong with a run's files, and the warnings that say so."""

from __future__ import annotations

import enum
import os
from collections.abc import Mapping
from pathlib import Path

from ..files import is_disk_full

_MOST_PATHS_NAMED = 5
_INSTEAD = "The run's other files are used instead."


class Damage(enum.Enum):
    """What is wrong with a file. The value completes a sentence that starts with its path."""

    MISSING = f"is missing. {_INSTEAD}"
    EMPTY = f"is empty. {_INSTEAD}"
    FORBIDDEN = f"may not be read by you (permission denied). {_INSTEAD}"
    UNREADABLE = f"cannot be read. {_INSTEAD}"
    NOT_WRITTEN = "could not be written when the run was submitted, but the submission arrived."
    CUT_OFF = f"is cut off. {_INSTEAD}"
    INCOMPLETE = f"lacks some events. {_INSTEAD}"
    GARBLED = f"has text that is torn or cannot be read. {_INSTEAD}"
    STRANGE = f"has events that this plugin cannot make sense of. {_INSTEAD}"
    OTHER_DIALECT = "is in a form that this plugin does not know, so HTCondor's own, slower reader was used."
    NOT_UNDERSTOOD = (
        "is not understood, by this plugin or by HTCondor's own reader. Whatever no other file proves is"
        " reported as UNKNOWN. Upgrade this plugin and the htcondor package."
    )

    @property
    def loses_events(self) -> bool:
        """Whether something that happened may be missing from what was read."""
        return self is not Damage.OTHER_DIALECT


def damage_of_error(error: OSError) -> Damage:
    """Return what an error in opening or reading a file says about it."""
    if isinstance(error, FileNotFoundError):
        return Damage.MISSING
    return Damage.FORBIDDEN if isinstance(error, PermissionError) else Damage.UNREADABLE


def why_not_whole(path: Path, otherwise: Damage = Damage.CUT_OFF) -> Damage:
    """Return what is wrong with a file whose expected end could not be read."""
    try:
        if path.stat().st_size == 0:
            return Damage.EMPTY
    except OSError as error:
        return damage_of_error(error)
    if not os.access(path, os.R_OK):
        return Damage.FORBIDDEN
    return otherwise if path.is_file() else Damage.UNREADABLE


def describe_full_disk(directory: Path) -> list[str]:
    """Return a warning if the disk of a run's directory is full."""
    if not is_disk_full(directory):
        return []
    return [
        f"The disk that holds {directory} is full, so the run's files cannot be written. Free some space."
    ]


def describe_damage(damaged: Mapping[Path, Damage]) -> list[str]:
    """Return warnings about files. What holds for many files is said once."""
    paths_by_damage: dict[Damage, list[Path]] = {}
    for path, damage in damaged.items():
        paths_by_damage.setdefault(damage, []).append(path)
    warnings = describe_full_disk(next(iter(damaged)).parent) if damaged else []
    for damage, paths in paths_by_damage.items():
        is_dialect = damage in (Damage.OTHER_DIALECT, Damage.NOT_UNDERSTOOD)
        if len(paths) > (1 if is_dialect else _MOST_PATHS_NAMED):
            warnings.append(f"{paths[0]} {damage.value} This holds for {len(paths)} files of the run.")
        else:
            warnings += [f"{path} {damage.value}" for path in paths]
    return warnings
