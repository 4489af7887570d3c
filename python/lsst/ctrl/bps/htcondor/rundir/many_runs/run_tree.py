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


def _is_run(directory: Path, files: list[str]) -> bool:
    """Say whether a directory is a run, even one that has lost its DAG file or that we cannot read."""
    names = [name for name in files if ".dag" in name]
    if not names:
        return False
    try:
        find_layout(directory)
    except BadInputError:
        return any(name.endswith(".dag") for name in names)
    return True


def runs_below(top: Path) -> RunTree:
    """Return the runs in a directory, at any depth, or the directory itself if it is a run.

    The search does not go into a run, whose groups and backups look like runs.
    Hidden directories are left out, since ``.snapshot`` holds copies of all the runs.
    So are links that lead upwards, which would widen the search.
    """
    top = Path(os.path.realpath(top))
    tree = RunTree([], {})
    seen = set()

    def note(error: OSError) -> None:
        directory = Path(error.filename)
        tree.errors[directory] = OSError(error.errno, error.strerror, str(directory))

    # The dot at the end of each path needs the right to enter the directory, too.
    for name, inner, files in os.walk(f"{top}/.", onerror=note, followlinks=True):
        directory, paths = Path(name), []
        if directory not in seen and _is_run(directory, files):
            tree.roots.append(directory)
        elif directory not in seen:
            paths = [Path(os.path.realpath(directory / each)) for each in sorted(inner) if each[0] != "."]
        seen.add(directory)
        inner[:] = [f"{path}/." for path in paths if path not in (*directory.parents, *top.parents)]
    return tree
