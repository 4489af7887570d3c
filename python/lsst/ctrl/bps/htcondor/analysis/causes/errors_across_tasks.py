"""One error in several tasks, as when a database is down. Each task makes it a cause of its own."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable

from .diagnosis import Cause
from .findings import QuantumRaised


@dataclasses.dataclass(frozen=True, slots=True)
class ErrorAcrossTasks:
    """The causes that differ in nothing but their task."""

    message: str
    numbers: dict[str, int]
    """The number of each task's cause, in the order in which the causes were given."""

    jobs: int
    """How many jobs were seen to have it. Each counts once."""

    is_estimate: bool
    """Whether there are more jobs, whose output was not read."""


def errors_across_tasks(causes_by_run: Iterable[Iterable[Cause]]) -> list[ErrorAcrossTasks]:
    """Return the errors that more than one task raised, the largest first."""
    alike: dict[tuple[str, str], list[tuple[int, str, Cause]]] = {}
    for run, causes in enumerate(causes_by_run):
        for cause in causes:
            finding = cause.finding
            # Two bare assertions have nothing in common but their class.
            if isinstance(finding, QuantumRaised) and finding.signature:
                alike.setdefault((finding.exception, finding.signature), []).append(
                    (run, finding.task, cause)
                )

    errors = []
    for group in alike.values():
        numbers = {task: cause.number for _, task, cause in group}
        if len(numbers) > 1:
            jobs = {(run, job.name) for run, _, cause in group for job in cause.jobs}
            is_estimate = any(cause.is_estimate for _, _, cause in group)
            errors.append(ErrorAcrossTasks(group[0][2].message, numbers, len(jobs), is_estimate))
    return sorted(errors, key=lambda error: -error.jobs)
