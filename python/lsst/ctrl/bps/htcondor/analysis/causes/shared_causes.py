"""What causes have in common: one cause in several runs, and one error in several tasks."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterable, Mapping

from ...rundir.run import Run
from .diagnosis import Cause, Diagnosis
from .findings import Finding, QuantumRaised


class SharedCause:
    """One cause, in all of the runs that have it. Its jobs that are dealt with make another.

    Attributes
    ----------
    by_run : `dict` [`Run`, `Cause`]
        The cause as it is in each run, the largest first.
    run, largest : `Run`, `Cause`
        The first of those.
    labels : `~collections.Counter` [`str`]
        The number of jobs by label, in all runs.
    skipped_apart : `int`
        How many more jobs have the same number, and are listed apart because they were skipped.
    """

    def __init__(self, by_run: Mapping[Run, Cause], skipped_apart: int = 0) -> None:
        self.skipped_apart = skipped_apart
        self.by_run = dict(sorted(by_run.items(), key=lambda item: -item[1].count))
        self.run, self.largest = next(iter(self.by_run.items()))
        self.labels: Counter[str] = Counter()
        for cause in self.by_run.values():
            self.labels.update(cause.labels)
        self.count = self.labels.total()
        self.is_estimate = any(cause.is_estimate for cause in by_run.values())


def shared_causes(diagnoses: Mapping[Run, Diagnosis]) -> list[SharedCause]:
    """Return the causes of some runs, the largest first, and those that are dealt with last."""
    # Two different causes may have one number, so it is the findings that are compared.
    by_finding: dict[tuple[Finding, bool], dict[Run, Cause]] = {}
    for run, diagnosis in diagnoses.items():
        for cause in diagnosis.causes:
            by_finding.setdefault((cause.finding, cause.is_dealt_with), {})[run] = cause
    causes = []
    for (finding, is_dealt_with), by_run in by_finding.items():
        apart = {} if is_dealt_with else by_finding.get((finding, True), {})
        causes.append(SharedCause(by_run, sum(cause.skipped for cause in apart.values())))
    return sorted(causes, key=lambda cause: (cause.largest.is_dealt_with, -cause.count))


def error_in(finding: Finding) -> tuple[str, str] | None:
    """Return the exception and the signature of a finding, if another task can have the same."""
    # Two bare assertions have nothing in common but their class.
    if isinstance(finding, QuantumRaised) and finding.signature:
        return finding.exception, finding.signature
    return None


@dataclasses.dataclass(frozen=True, slots=True)
class ErrorAcrossTasks:
    """The causes that differ in nothing but their task, as when a database is down."""

    message: str
    numbers: dict[str, int]
    """The number of each task's cause, in the order in which the causes were given."""

    jobs: int
    """How many jobs were seen to have it. Each counts once."""

    is_estimate: bool
    """Whether there are more jobs, whose output was not read."""


def errors_across_tasks(diagnoses: Iterable[Diagnosis]) -> list[ErrorAcrossTasks]:
    """Return the errors that more than one task raised, the largest first."""
    alike: dict[tuple[str, str], list[tuple[int, str, Cause]]] = {}
    for run, diagnosis in enumerate(diagnoses):
        for cause in diagnosis.causes:
            if cause.is_dealt_with:
                continue
            if isinstance(cause.finding, QuantumRaised) and (error := error_in(cause.finding)):
                alike.setdefault(error, []).append((run, cause.finding.task, cause))

    errors = []
    for group in alike.values():
        numbers = {task: cause.number for _, task, cause in group}
        if len(numbers) > 1:
            jobs = {(run, job.name) for run, _, cause in group for job in cause.jobs}
            is_estimate = any(cause.is_estimate for _, _, cause in group)
            errors.append(ErrorAcrossTasks(group[0][2].message, numbers, len(jobs), is_estimate))
    return sorted(errors, key=lambda error: -error.jobs)
