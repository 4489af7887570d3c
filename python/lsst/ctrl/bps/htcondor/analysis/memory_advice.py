"""The memory that each label should ask for next time."""

from __future__ import annotations

import dataclasses
import enum
import math
from collections.abc import Sequence

from ..rundir.job_records import Outcome, Try
from ..rundir.run import Job, Run
from .label_usage import known_need

HEADROOM = 1.2
STEP_MIB = 64
ENOUGH_JOBS = 20
"""How many jobs of a label must be measured. Of a smaller label, all must be."""

# A label of one or two jobs has no other measurement to correct a poor one. A pool first looks at a
# job after two seconds, so the peak of a shorter try is only what it used at its start.
_FEW_JOBS = 2
_SECONDS_TO_BE_MEASURED = 3


class Basis(enum.Enum):
    """What an advised request rests on."""

    PEAK = enum.auto()
    """The highest measured peak, with headroom."""

    RETRY = enum.auto()
    """The request that a job got after its last kill, because the measurements missed its peak."""

    NEVER_ENOUGH = enum.auto()
    """Twice the request of a job that was killed for memory and never succeeded."""


@dataclasses.dataclass(frozen=True, slots=True)
class Advice:
    """The request that would have served every measured job of a label. Sizes are in MiB."""

    request: int
    basis: Basis
    evidence: int
    """The peak, or the request at which a job was killed, that the basis speaks of."""

    measured: int
    never_enough: int
    """The jobs that were killed for memory and never succeeded. For them the request may be too low."""

    saving_gib_hours: float | None
    """What the request would have saved. It is negative for a cost, and `None` if that is not known."""

    is_from_short_jobs: bool = False
    """Whether all of the measured jobs ended too soon for the pool to be sure of seeing their peaks."""


@dataclasses.dataclass(frozen=True, slots=True)
class TooLittleData:
    """A label gets no advice."""

    jobs: int
    measured: int
    needed: int


@dataclasses.dataclass(frozen=True, slots=True)
class _Need:
    """The request with which one job would not have been killed."""

    mib: float
    basis: Basis
    evidence: int


def _need(tries: Sequence[Try]) -> _Need:
    """Work out what a job needs. Only its kills for memory and its successes count, and no crash."""
    peak = known_need(tries)
    kills = [index for index, each in enumerate(tries) if each.outcome is Outcome.OUT_OF_MEMORY]
    if not kills:
        return _Need(peak * HEADROOM, Basis.PEAK, peak)
    killed_at = max(tries[index].memory or 0 for index in kills)
    later = tries[kills[-1] + 1 :]
    success = next((each for each in later if each.outcome is Outcome.SUCCEEDED), None)
    if success is None:
        return _Need(max(2 * killed_at, peak * HEADROOM), Basis.NEVER_ENOUGH, killed_at)
    if (success.peak or 0) > killed_at:
        return _Need(peak * HEADROOM, Basis.PEAK, peak)
    # The try right after the kill has the request that the kill earned. Crashes may have raised later ones.
    earned = min(each.memory or 0 for each in (later[0], success))
    return _Need(max(earned, peak * HEADROOM), Basis.RETRY, killed_at)


def _saving_gib_hours(measured: list[Sequence[Try]], request: int) -> float:
    every_try = [each for tries in measured for each in tries]
    reserved = sum((each.memory or 0) * each.seconds for each in every_try)
    seconds_without_kills = sum(
        each.seconds for each in every_try if each.outcome is not Outcome.OUT_OF_MEMORY
    )
    return round((reserved - request * seconds_without_kills) / 1024 / 3600, 4)


def _is_good_evidence(each: Try) -> bool:
    ran_long_enough = each.outcome is Outcome.SUCCEEDED and each.seconds >= _SECONDS_TO_BE_MEASURED
    return ran_long_enough or each.outcome is Outcome.OUT_OF_MEMORY


def _advise_label(jobs: list[Job]) -> Advice | TooLittleData:
    measured: list[Sequence[Try]] = [job.tries for job in jobs if known_need(job.tries)]
    if len(jobs) <= _FEW_JOBS:
        measured = [tries for tries in measured if any(map(_is_good_evidence, tries))]
    needed = min(ENOUGH_JOBS, len(jobs))
    # One kill is proof that the request was too low, however few jobs were measured.
    any_was_killed = any(each.outcome is Outcome.OUT_OF_MEMORY for tries in measured for each in tries)
    if len(measured) < needed and not any_was_killed:
        return TooLittleData(len(jobs), len(measured), needed)

    needs = [_need(tries) for tries in measured]
    largest = max(needs, key=lambda need: need.mib)
    request = STEP_MIB * math.ceil(largest.mib / STEP_MIB)
    never_enough = sum(need.basis is Basis.NEVER_ENOUGH for need in needs)
    saving = None if never_enough else _saving_gib_hours(measured, request)
    all_are_short = not any(_is_good_evidence(each) for tries in measured for each in tries)
    return Advice(
        request, largest.basis, largest.evidence, len(measured), never_enough, saving, all_are_short
    )


def advise(run: Run) -> dict[str, Advice | TooLittleData]:
    """Return the advice for each label of a run, in the order of the pipeline."""
    return {label: _advise_label(jobs) for label, jobs in run.jobs_by_label().items()}
