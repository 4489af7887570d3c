"""What learning did to a run's requests, and what that saved."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

from ..errors import PluginError
from ..memory.learning_plan import LearningLabel, read_learning_plan
from ..rundir.events.job_records import Outcome, Try
from ..rundir.journal.journal_file import JOURNAL
from ..rundir.run import Job, Run
from .decisions import Decision, read_decisions

_MIB_SECONDS_IN_A_GIB_HOUR = 1024 * 3600
# A try that met a passing fault would have failed with any request.
_MAY_BE_FOR_MEMORY = (Outcome.FAILED, Outcome.OUT_OF_MEMORY, Outcome.HUNG)


@dataclasses.dataclass(frozen=True, slots=True)
class LabelResult:
    """What learning did for one label. Only the first try of each job differs from a run without it."""

    request: int
    """What the user asks for, in MiB. If the label's jobs differ, this is the largest."""

    decisions: Sequence[Decision]
    lowered_jobs: int
    failed_trials: int
    """The lowered jobs that failed, hung or were killed, and had to run again."""

    raised_jobs: int
    freed_gib_hours: float
    """What lowered jobs did not reserve."""

    lost_gib_hours: float
    """What the failed trials reserved."""

    added_gib_hours: float
    """What raised jobs reserved beyond the rung that they would have needed.

    The kills that they were spared are not taken off, as no log says how long those would have run.
    """

    @property
    def saved_gib_hours(self) -> float:
        """What is left of the saving after the costs. It is negative for a loss."""
        return round(self.freed_gib_hours - self.lost_gib_hours - self.added_gib_hours, 4)


@dataclasses.dataclass(frozen=True, slots=True)
class LearningResults:
    """What learning did in a run. Without learning, it is empty."""

    labels: Mapping[str, LabelResult] = dataclasses.field(default_factory=dict)
    warnings: tuple[str, ...] = ()


def _request_without_learning(plan: LearningLabel, request: int, one_try: Try) -> float:
    """Return the rung of the user's ladder on which a raised try would have ended as it did."""
    rung = float(request)
    if plan.multiplier is None:
        return rung
    if one_try.outcome is Outcome.OUT_OF_MEMORY:
        while rung * plan.multiplier <= (one_try.memory or 0):
            rung *= plan.multiplier
    elif one_try.outcome is Outcome.SUCCEEDED:
        # A pool that does not enforce requests lets a peak go above them.
        while rung < min(one_try.peak or 0, one_try.memory or 0):
            rung *= plan.multiplier
    return min(rung, plan.limit)


def _result(plan: LearningLabel, jobs: list[Job], decisions: list[Decision], tuned: set[int]) -> LabelResult:
    was_lowered = any(each.memory < plan.request for each in decisions)
    was_raised = any(each.memory > plan.request for each in decisions)
    lowered = failed = raised = 0
    freed = lost = added = 0.0
    for job in jobs:
        if not job.tries or job.tries[0].end is None or job.tries[0].request in tuned:
            continue
        first, asked = job.tries[0], plan.request_of(job.node.node)
        if was_lowered and first.memory and first.memory < asked:
            lowered += 1
            # A slot that is larger than the request is reserved all the same.
            reserved = min(max(first.memory, first.slot_memory or 0), asked)
            if first.outcome in _MAY_BE_FOR_MEMORY:
                failed += 1
                lost += reserved * first.seconds
            else:
                freed += (asked - reserved) * first.seconds
        elif was_raised and first.request and first.request > asked:
            raised += 1
            added += (first.request - _request_without_learning(plan, asked, first)) * first.seconds
    gib_hours = [round(each / _MIB_SECONDS_IN_A_GIB_HOUR, 4) for each in (freed, lost, added)]
    return LabelResult(plan.request, decisions, lowered, failed, raised, *gib_hours)


def learning_results(run: Run) -> LearningResults:
    """Return what learning did for each label about which it decided anything."""
    try:
        plan = read_learning_plan(run.path)
        if plan is None:
            return LearningResults()
        entries = read_decisions(run.path)
    except (PluginError, OSError) as error:
        return LearningResults(warnings=(f"What the run has learned is not shown: {error}",))

    decisions: dict[str, list[Decision]] = {}
    for decision in entries.entries:
        decisions.setdefault(decision.label, []).append(decision)
    labels, tunes = {}, run.journal.tuned("memory")
    for label, jobs in run.jobs_by_label().items():
        if label in decisions and label in plan.labels:
            tuned = {tunes[label]} if label in tunes else set()
            labels[label] = _result(plan.labels[label], jobs, decisions[label], tuned)

    if not entries.unreadable_lines:
        return LearningResults(labels)
    warning = f"{entries.unreadable_lines} lines of {run.path / JOURNAL} cannot be read, and are left out."
    return LearningResults(labels, (warning,))
