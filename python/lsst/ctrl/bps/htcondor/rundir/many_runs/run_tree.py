"""Finding the runs below a directory. bps nests them, as in ``submit/u/me/name/20260101T000000Z``."""

from __future__ import annotations

import dataclasses
import os
from pathlib import Path

from ...errors import BadInputError
from ..layout import find_layout


@dataclasses.dataclass(frozen=True, slots=True)
class RunTree:
    """What a search found. All paths are real ones."""

    roots: list[Path]
    """The run directories, in the order of their names."""

    errors: dict[Path, OSError]
    """The directories that could not be listed."""


def _is_run(directory: Path, entries: list[os.DirEntry[str]]) -> bool:
    """Say whether a directory is a run, even one that has lost its DAG file or that we cannot read."""
    names = [entry.name for entry in entries if ".dag" in entry.name and not os.path.isdir(entry.path)]
    if not names:
        return False
    try:
        find_layout(directory)
    except BadInputError:
        return any(name.endswith(".dag") for name in names)
    return True


def _inner_directories(directory: Path, top: Path, entries: list[os.DirEntry[str]]) -> list[Path]:
    """Return the directories to search next.

    Hidden ones are left out, since ``.snapshot`` holds copies of all the runs.
    So are links that lead upwards, which would widen the search.
    """
    inner = []
    for entry in sorted(entries, key=lambda entry: entry.name):
        if entry.name.startswith(".") or not os.path.isdir(entry.path):
            continue
        path = Path(os.path.realpath(entry.path) if entry.is_symlink() else entry.path)
        if path not in directory.parents and path not in top.parents:
            inner.append(path)
    return inner


def runs_below(top: Path) -> RunTree:
    """Return the runs in a directory, at any depth, or the directory itself if it is a run.

    The search does not go into a run, whose groups and backups look like runs.
    """
    top = Path(os.path.realpath(top))
    tree = RunTree([], {})
    seen = set()
    to_search = [top]
    while to_search:
        directory = to_search.pop()
        if directory in seen:
            continue
        seen.add(directory)
        try:
            with os.scandir(f"{directory}/.") as listing:  # The dot needs the right to enter it, too.
                entries = list(listing)
        except OSError as error:
            tree.errors[directory] = OSError(error.errno, error.strerror, str(directory))
            continue
        if _is_run(directory, entries):
            tree.roots.append(directory)
        else:
            to_search += reversed(_inner_directories(directory, top, entries))
    return tree
