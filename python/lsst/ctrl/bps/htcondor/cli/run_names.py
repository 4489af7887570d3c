"""What to call each of several runs."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

from ..rundir.run import Run


def distinct_names(names: Mapping[Path, str]) -> dict[Path, str]:
    """Return the name of each run directory's run, or enough of its path if another run has that name."""
    uses = Counter(names.values())
    common = os.path.commonpath(list(names)) if names else ""
    result = {}
    for path, name in names.items():
        place = str(path) if common in (str(path), os.sep) else os.path.relpath(path, common)
        result[path] = name if uses[name] == 1 else place
    return result


def names_of(runs: Iterable[Run]) -> dict[Path, str]:
    """Return `distinct_names` for some runs."""
    return distinct_names({run.path: run.name for run in runs})
