"""What earlier runs measured, and the request with which it lets a label begin."""

from __future__ import annotations

import dataclasses
import math
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from ..errors import PluginError
from ..garbage_collection import in_bulk
from ..memory.learning_plan import LearningLabel, read_learning_plan
from ..rundir.events.job_records import Outcome
from ..rundir.many_runs.copies import leave_out_copies, merge_branches
from ..rundir.reader import RunReader
from ..rundir.run import Job, Run
from .evidence import MONITOR_MIB, MemoryEvidence, as_if_largest, evidence_for_next_run, speak_for_all
from .model import ENOUGH_JOBS, MemoryModel

_WIDE_MARGIN = 2.0
"""The factor above the highest need, for a label whose jobs are too few to show how much they vary."""

_OUTCOMES_THAT_TEACH = (Outcome.SUCCEEDED, Outcome.OUT_OF_MEMORY)


@dataclasses.dataclass(frozen=True, slots=True)
class EarlierRuns:
    """What the runs of ``learnMemoryFrom`` say."""

    by_label: Mapping[str, MemoryEvidence]
    as_if_largest: Mapping[str, MemoryEvidence]
    """The same, for a label whose jobs ask for different amounts and are all changed by one factor."""

    warnings: tuple[str, ...]
    """What could not be read, and so taught nothing."""


def jobs_by_label_and_run(
    runs: Iterable[Run], plans: Mapping[Path, Mapping[str, LearningLabel]] | None = None
) -> dict[str, list[list[Job]]]:
    """Return for each label, in the order of the pipeline, its jobs in each run that has it.

    Given the labels that learned in each run, the jobs are `as_if_largest`.
    """
    by_label: dict[str, list[list[Job]]] = {}
    for run in merge_branches(runs):
        for label, jobs in run.jobs_by_label().items():
            scaled = jobs if plans is None else as_if_largest(jobs, plans[run.path].get(label))
            by_label.setdefault(label, []).append(scaled)
    return by_label


def _evidence(by_label: Mapping[str, list[list[Job]]]) -> dict[str, MemoryEvidence]:
    return {label: evidence_for_next_run(jobs_by_run) for label, jobs_by_run in by_label.items()}


@in_bulk()
def read_earlier_runs(directories: Iterable[str | os.PathLike[str]]) -> EarlierRuns:
    """Read run directories, in any order. One that cannot be read gives a warning, and never an error."""
    runs: dict[Path, Run] = {}  # Counting a run twice would make its few jobs look like many.
    plans: dict[Path, Mapping[str, LearningLabel]] = {}
    warnings = []
    for directory in directories:
        try:
            run = RunReader(os.fspath(directory), with_tries=True).read()
            plan = read_learning_plan(run.path)
        except (PluginError, OSError, ValueError) as error:
            warnings.append(f"learnMemoryFrom: nothing is learned from {directory}. {error}")
            continue
        if run.path in runs:
            continue
        runs[run.path] = run
        plans[run.path] = plan.labels if plan else {}
        warnings += [f"learnMemoryFrom: {warning}" for warning in run.warnings]
        if not any(each.outcome in _OUTCOMES_THAT_TEACH for job in run.jobs for each in job.tries):
            warnings.append(
                f"learnMemoryFrom: nothing is learned from {directory}."
                " None of its jobs succeeded or was killed for memory."
            )
    roots, about_copies = leave_out_copies(list(runs))
    warnings += [f"learnMemoryFrom: {note}" for note in about_copies]
    distinct = [runs[root] for root in roots]
    as_they_were, scaled = jobs_by_label_and_run(distinct), jobs_by_label_and_run(distinct, plans)
    return EarlierRuns(_evidence(as_they_were), _evidence(scaled), tuple(warnings))


def model_after(evidence: MemoryEvidence, request: int, multiplier: float | None, limit: int) -> MemoryModel:
    """Return a model that has been told of all the observations."""
    model = MemoryModel(request, multiplier, limit)
    for observation in evidence.observations:
        model.observe(*observation)
    return model


def with_room_for_monitor(wanted: int, request: int, limit: int) -> int:
    """Return the model's request with `MONITOR_MIB` more. That takes it past neither of the other sizes."""
    return min(wanted + MONITOR_MIB, request if wanted <= request else limit, limit)


def request_from_few_jobs(
    evidence: MemoryEvidence, request: int, multiplier: float | None, limit: int
) -> int:
    """Return a request in MiB from jobs that are too few for the model, as in a label of one job.

    It is a wide margin above the highest need. A request that is already
    between that need and the margin stays as it is.
    """
    request = min(request, limit)
    if not evidence.observations:
        return request
    highest = max(evidence.observations, key=lambda each: (each.memory, each.killed))
    with_margin = min(math.ceil(highest.memory * _WIDE_MARGIN), limit)
    if request <= highest.memory:
        return with_margin
    # A kill gives no upper bound, and a few jobs cannot speak for others that were not measured.
    is_known = evidence.is_complete and not highest.killed
    has_ladder = multiplier is not None and multiplier > 1
    return min(request, with_margin) if is_known and has_ladder else request


def starting_request(evidence: MemoryEvidence, request: int, multiplier: float | None, limit: int) -> int:
    """Return a label's first request in MiB, given what earlier runs measured and what the user asks for."""
    model = model_after(evidence, request, multiplier, limit)
    may_lower = speak_for_all(evidence.peaks, evidence.unmeasured)
    if model.has_enough_data:
        wanted = with_room_for_monitor(model.request(), request, limit)
        may_lower = may_lower and evidence.peaks >= ENOUGH_JOBS
    else:
        wanted = request_from_few_jobs(evidence, request, multiplier, limit)
    return min(max(wanted, evidence.sampled_need, 0 if may_lower else request), limit)
