"""What earlier runs measured, and the request with which it lets a label begin."""

from __future__ import annotations

import dataclasses
import math
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from ..errors import PluginError
from ..rundir.reader import RunReader
from .evidence import Evidence, evidence_of
from .model import ENOUGH_TRIES, MemoryModel

WIDE_MARGIN = 2.0
"""The factor above the highest need, for a label whose tries are too few to show how much they vary."""


@dataclasses.dataclass(frozen=True, slots=True)
class EarlierRuns:
    """What the runs of ``learnMemoryFrom`` say."""

    by_label: Mapping[str, Evidence]
    warnings: tuple[str, ...]
    """What could not be read, and so taught nothing."""


def read_earlier_runs(directories: Iterable[str | os.PathLike[str]]) -> EarlierRuns:
    """Read run directories, oldest first. One that cannot be read gives a warning, and never an error."""
    by_label: dict[str, Evidence] = {}
    warnings = []
    seen: set[Path] = set()
    for directory in directories:
        try:
            run = RunReader(os.fspath(directory), with_tries=True).read()
        except (PluginError, OSError, ValueError) as error:
            warnings.append(f"learnMemoryFrom: nothing is learned from {directory}. {error}")
            continue
        if run.path in seen:  # Counting a run twice would make its few jobs look like many.
            continue
        seen.add(run.path)
        warnings += [f"learnMemoryFrom: {warning}" for warning in run.warnings]
        found = {label: evidence_of(jobs) for label, jobs in run.jobs_by_label().items()}
        if not any(evidence.observations for evidence in found.values()):
            warnings.append(
                f"learnMemoryFrom: nothing is learned from {directory}."
                " None of its jobs succeeded and ran long enough to be measured."
            )
        for label, evidence in found.items():
            by_label[label] = by_label.get(label, Evidence()).followed_by(evidence)
    return EarlierRuns(by_label, tuple(warnings))


def starting_request(evidence: Evidence, request: int, multiplier: float | None, limit: int) -> int:
    """Return a label's first request in MiB, given what earlier runs measured and what the user asks for.

    With enough tries, that is the model's request. With fewer, as in a label
    of one job, it is a wide margin above the highest need. A request that is
    already between that need and the margin stays as it is.
    """
    model = MemoryModel(request, multiplier, limit)
    for observation in evidence.observations:
        model.observe(*observation)
    if not 0 < len(evidence.observations) < ENOUGH_TRIES:
        return model.request()

    highest = max(evidence.observations, key=lambda each: (each.memory, each.killed))
    with_margin = min(math.ceil(highest.memory * WIDE_MARGIN), limit)
    if request <= highest.memory:
        return with_margin
    # A kill gives no upper bound, and a few measured jobs cannot speak for more that were not measured.
    is_known = not highest.killed and evidence.unmeasured <= len(evidence.observations)
    has_ladder = multiplier is not None and multiplier > 1
    return min(request, with_margin) if is_known and has_ladder else model.request()
