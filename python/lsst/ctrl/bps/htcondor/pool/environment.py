"""Which of the shell's variables HTCondor cannot carry to a job.

A variable travels in two steps, each by ``getenv``: from the shell into the
DAGMan job, and from DAGMan into each job that it submits.
"""

from __future__ import annotations

import fnmatch
import os
import re
from collections.abc import Mapping

from ..text import printable

# Linux starts no program if one "NAME=value", with the zero byte that ends it, is longer than this.
_MOST_BYTES = 128 * 1024


def is_too_long(name: str, value: str) -> bool:
    """Say whether a variable would keep any program from starting."""
    return len(os.fsencode(f"{name}={value}\0")) > _MOST_BYTES


def _obstacle(name: str, value: str) -> str | None:
    """Return why a variable cannot be carried, or `None` if it can."""
    entry = f"{name}={value}"
    # HTCondor drops a value with a newline in silence, and refuses the whole job for a carriage return.
    if "\n" in entry or "\r" in entry:
        return "has a line break"
    # HTCondor would put one of the machine's attributes there, or hold the job if there is none.
    if "$$(" in entry:
        return "contains '$$('"
    if is_too_long(name, value):
        return "is longer than 128 KiB"
    return None


def obstacles(variables: Mapping[str, str]) -> dict[str, str]:
    """Return the names of the variables that cannot be carried, each with the reason."""
    reasons = {name: _obstacle(name, value) for name, value in variables.items()}
    return {name: reason for name, reason in reasons.items() if reason}


def is_selected(name: str, getenv: str) -> bool:
    """Say whether a value of ``getenv``, such as ``true`` or ``LSST_*, !LSST_KEY``, takes a variable."""
    if getenv.lower() == "true":
        return True
    selected = False
    for pattern in re.split(r"[,;\s]+", getenv.lower()):
        if fnmatch.fnmatchcase(name.lower(), pattern.removeprefix("!")):
            if pattern.startswith("!"):
                return False
            selected = True
    return selected


def warning(reasons: Mapping[str, str]) -> str:
    """Return the one warning that names all of the variables that are left out."""
    listed = ", ".join(f"{printable(name)} ({reason})" for name, reason in sorted(reasons.items()))
    return (
        f"HTCondor cannot pass these variables of your shell on, so jobs will run without them: {listed}."
        " If a job needs one, set it in a script that the job runs."
    )
