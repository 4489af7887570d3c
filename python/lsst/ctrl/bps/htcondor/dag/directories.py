"""Refusing a run directory in which every job would fail."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable

from ..errors import BadInputError
from .syntax import way_up

# A line break, a double quote, a backslash, or the start of one of HTCondor's macros.
_UNFIT_FOR_RUN_DIRECTORY = re.compile(r'[\n\r"\\]|\$\w*\(|\$\$')
# Python's stand-ins for the bytes of a path that it cannot decode, which the bindings fail on.
_NOT_UTF8 = re.compile("[\udc80-\udcff]")


def check_directory(path: str, way_out: str = "Set a submitPath") -> None:
    """Refuse a run directory that DAGMan itself could not spell."""
    if _UNFIT_FOR_RUN_DIRECTORY.search(path):
        raise BadInputError(
            f"HTCondor cannot run in {path!r}. {way_out} with no newline, '\"', '\\', '$(' or '$$'."
        )
    if _NOT_UTF8.search(path):
        raise BadInputError(f"HTCondor cannot run in {path!r}. {way_out} that is valid UTF-8.")


def check_links(root: str, directories: Iterable[str]) -> None:
    """Refuse a symbolic link on the way to some directories, which are relative to the run's real path.

    A job finds the run's files by a path such as ``../../submit/isr.sub``.
    Behind a link, such a path leads elsewhere.
    """
    seen = {""}
    for directory in directories:
        while directory not in seen:
            seen.add(directory)
            path = f"{root}/{directory}"
            if os.path.islink(path) and os.path.realpath(f"{path}/{way_up(directory)}") != root:
                raise BadInputError(
                    f"{path} is a symbolic link, so the jobs would not find the run's files. Nothing was"
                    " changed. Put a real directory in its place. To use another disk, put the whole run"
                    " directory there; a link to that is fine."
                )
            directory = os.path.dirname(directory)
