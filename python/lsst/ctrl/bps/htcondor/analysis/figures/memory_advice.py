"""The memory that each label should ask for next time."""

from __future__ import annotations

import dataclasses
import enum
import math
import statistics
from collections.abc import Sequence

from ...garbage_collection import in_bulk
from ...learning import earlier_runs, model
from ...learning.evidence import (
    MONITOR_MIB,
    TrustedJob,
    evidence_for_next_run,
    is_unmeasured,
    memory_it_had,
    speak_for_all,
    trusted_jobs,
)
from ...learning.least_waste import SHARE_RUN_BEFORE_A_KILL
from ...memory.ladder import Ladder
from ...rundir.events.job_records import Outcome, Try
from ...rundir.run import Job, Run
from ...rundir.submitfile import read_commands
from .label_usage import measured_peak

HEADROOM = 1.2
STEP_MIB = 64
ENOUGH_JOBS = 20
"""How many jobs of a label must be measured. Of a smaller label, all must be."""

# For a label without a ladder of ours. No machine has as much memory as this limit.
_ASSUMED_LADDER = Ladder(model.USUAL_MULTIPLIER, limit=1 << 30, limit_setting="")


@dataclasses.dataclass(frozen=True, slots=True)
class Method:
    """How to advise. By default, the request is enough for every job."""

    least_waste: bool = False
    """Whether to advise what `MemoryModel` would ask for."""

    percentile: float | None = None
    """The share of the jobs, in per cent, for which the request is to be enough."""


class Basis(enum.Enum):
    """What an advised request rests on."""

    PEAK = enum.auto()
    """The highest measured peak, with headroom."""

    SAMPLE = enum.auto()
    """The pool's highest sample of a job that was not measured, with headroom."""

    RETRY = enum.auto()
    """The request that a job got after its last kill, because no peak explains that kill."""

    NEVER_ENOUGH = enum.auto()
    """Twice what a job had that was killed for memory and never succeeded."""

    LEAST_WASTE = enum.auto()
    """The model's choice. The evidence is the highest need."""

    FEW_JOBS = enum.auto()
    """A margin above the highest need, because the jobs are too few for the model."""

    PERCENTILE = enum.auto()
    """A percentile of the needs, which is the evidence."""


@dataclasses.dataclass(frozen=True, slots=True)
class Advice:
    """The request that a label's jobs should make. Sizes are in MiB."""

    request: int
    basis: Basis
    evidence: int
    """The peak, the sample, or the size at which a job was killed, that the basis speaks of."""

    measured: int
    never_enough: int
    """The jobs that were killed for memory and never succeeded. For them the request may be too low."""

    saving_gib_hours: float | None
    """What the request would have saved. It is negative for a cost, and `None` if that is not known."""

    too_large: int = 0
    """The measured jobs that need more than the request, and so depend on the ladder."""

    unmeasured: int = 0
    """The jobs that succeeded, but that the monitor did not measure."""


@dataclasses.dataclass(frozen=True, slots=True)
class TooLittleData:
    """A label gets no advice."""

    jobs: int
    measured: int
    needed: int
    unmeasured: int
    """The jobs that succeeded without being measured, if they are so many that they stand in the way."""


@dataclasses.dataclass(frozen=True, slots=True)
class _Need:
    """The request with which one job would not have been killed."""

    mib: float
    basis: Basis
    evidence: int


def _need(tries: Sequence[Try]) -> _Need:
    """Work out what a job needs. Only its kills for memory and its successes count, and no crash."""
    peak = measured_peak(tries)
    by_use = _Need(max(peak * HEADROOM, peak + MONITOR_MIB), Basis.PEAK, peak)
    if not peak:
        sample = max(each.sampled_memory or 0 for each in tries)
        by_use = _Need(sample * HEADROOM, Basis.SAMPLE, sample)
    kills = [index for index, each in enumerate(tries) if each.outcome is Outcome.OUT_OF_MEMORY]
    killed_at = max((memory_it_had(tries[index]) for index in kills), default=0)
    if not kills:
        return by_use
    later = tries[kills[-1] + 1 :]
    success = next((each for each in later if each.outcome is Outcome.SUCCEEDED), None)
    if success is None:
        reached = max(tries[index].peak or 0 for index in kills)  # A pool may let it outgrow its slot.
        return _Need(max(2 * killed_at, reached * HEADROOM, by_use.mib), Basis.NEVER_ENOUGH, killed_at)
    if (success.peak or 0) > killed_at:
        return by_use
    earned = success.memory or 0
    if success.peak:  # Crashes may have raised the request beyond the one that the kill earned.
        earned = min(earned, later[0].memory or 0)
    if earned <= killed_at:  # It was killed in a slot that was larger than its request.
        earned = min(memory_it_had(success), 2 * killed_at)
    return _Need(max(earned, by_use.mib), Basis.RETRY, killed_at)


def _saving_gib_hours(measured: list[Sequence[Try]], request: int) -> float:
    every_try = [each for tries in measured for each in tries]
    reserved = sum((each.memory or 0) * each.seconds for each in every_try)
    seconds_without_kills = sum(
        each.seconds for each in every_try if each.outcome is not Outcome.OUT_OF_MEMORY
    )
    return round((reserved - request * seconds_without_kills) / 1024 / 3600, 4)


def _rounded(mib: float) -> int:
    return STEP_MIB * math.ceil(mib / STEP_MIB)


def _highest_need(jobs: list[Job]) -> Advice | None:
    """Return the request that is enough for all that is known of any job, if anything is."""
    telling = (Outcome.SUCCEEDED, Outcome.OUT_OF_MEMORY)
    known: list[Sequence[Try]] = [
        job.tries for job in jobs if any(each.outcome in telling for each in job.tries)
    ]
    needs = [_need(tries) for tries in known]
    largest = max(needs, key=lambda need: need.mib, default=None)
    if largest is None or not largest.mib:
        return None
    request = _rounded(largest.mib)
    measured = [tries for tries in known if measured_peak(tries)]
    never_enough = sum(need.basis is Basis.NEVER_ENOUGH for need in needs)
    saving = None if never_enough else _saving_gib_hours(measured, request)
    return Advice(request, largest.basis, largest.evidence, len(measured), never_enough, saving)


def _bare_need(trusted: TrustedJob) -> int:
    """Return what just holds a job and its monitor or, if only its kill is known, what should be enough."""
    last = trusted.observations[-1]
    return math.ceil(_need(trusted.job.tries).mib) if last.killed else last.memory + MONITOR_MIB


def _mib_seconds_on_ladder(trusted: TrustedJob, request: int, ladder: Ladder) -> float:
    """Return what a job that succeeded would have reserved if it had begun with another request."""
    need, last = _bare_need(trusted), trusted.observations[-1]
    seconds = trusted.job.tries[-1].seconds if last.killed else last.seconds
    reserved = 0.0
    while request < need and ladder.next_request(request) > request:
        reserved += request * seconds * SHARE_RUN_BEFORE_A_KILL
        request = ladder.next_request(request)
    return reserved + request * seconds


def _saving_on_ladder(trusted: list[TrustedJob], request: int, ladder: Ladder) -> float:
    """Return the GiB-hours that a request would have saved, after paying for the kills that it causes."""
    saving = 0.0
    for each in trusted:
        tries = [one for one in each.job.tries if one.outcome in (Outcome.SUCCEEDED, Outcome.OUT_OF_MEMORY)]
        saving += sum((one.memory or 0) * one.seconds for one in tries)
        saving -= _mib_seconds_on_ladder(each, request, ladder)
    return round(saving / 1024 / 3600, 4)


def _percentile(trusted: list[TrustedJob], percent: float) -> tuple[int, Basis, int]:
    """Return the request that is enough for a share of the jobs, with its basis and its evidence."""
    needs = sorted(map(_bare_need, trusted))
    rank = math.ceil(round(percent * len(needs) / 100, 6))  # 99.9 % of 1,000 must not come to 999.0000001.
    need = needs[max(rank, 1) - 1]
    return _rounded(need), Basis.PERCENTILE, need


def _least_waste(
    jobs_by_run: list[list[Job]], trusted: list[TrustedJob], ladder: Ladder
) -> tuple[int, Basis, int]:
    """Return the request that the model would make, with its basis and its evidence."""
    evidence = evidence_for_next_run(jobs_by_run)
    highest = max(observation.memory for observation in evidence.observations)
    given = statistics.median_high(each.job.tries[0].memory or highest for each in trusted)
    settings = (given, ladder.multiplier, ladder.limit)
    learned = earlier_runs.model_after(evidence, *settings)
    if learned.has_enough_data:
        request = earlier_runs.with_room_for_monitor(learned.request(), given, ladder.limit)
        basis = Basis.LEAST_WASTE
    else:
        request, basis = earlier_runs.request_from_few_jobs(evidence, *settings), Basis.FEW_JOBS
    return ladder.first_request(_rounded(request)), basis, highest


def _with_ladder(jobs_by_run: list[list[Job]], jobs: list[Job], method: Method) -> Advice:
    """Return a request that may be too small for some jobs, which then climb the ladder."""
    trusted = trusted_jobs(jobs)
    # Of several runs, the ladder of the last that was given counts.
    ladder = Ladder.from_commands(read_commands(jobs[-1].node.path)) or _ASSUMED_LADDER
    if method.percentile:
        request, basis, evidence = _percentile(trusted, method.percentile)
    else:
        request, basis, evidence = _least_waste(jobs_by_run, trusted, ladder)
    killed = [each for each in trusted if each.observations[-1].killed]
    never_enough = sum(_need(each.job.tries).basis is Basis.NEVER_ENOUGH for each in killed)
    return Advice(
        request=request,
        basis=basis,
        evidence=evidence,
        measured=len(trusted),
        never_enough=never_enough,
        saving_gib_hours=None if never_enough else _saving_on_ladder(trusted, request, ladder),
        too_large=sum(_bare_need(each) > request for each in trusted),
    )


def _advise_label(jobs_by_run: list[list[Job]], method: Method) -> Advice | TooLittleData:
    jobs = [job for in_run in jobs_by_run for job in in_run]
    measured = sum(measured_peak(job.tries) > 0 for job in jobs)
    unmeasured = sum(map(is_unmeasured, jobs))
    needed = min(model.ENOUGH_JOBS if method.least_waste else ENOUGH_JOBS, max(map(len, jobs_by_run)))
    is_representative = speak_for_all(measured, unmeasured)
    may_lower = is_representative and measured >= needed
    relies_on_ladder = may_lower and (method.least_waste or method.percentile)
    advice = _with_ladder(jobs_by_run, jobs, method) if relies_on_ladder else _highest_need(jobs)
    if advice and may_lower:
        return dataclasses.replace(advice, unmeasured=unmeasured)

    # What is known is then only a lower bound. It can show that the request is too low, and nothing else.
    requests = {job.tries[0].memory or 0 for job in jobs if job.tries}
    requests.update(job.tries[-1].memory or 0 for job in jobs if is_unmeasured(job))
    if advice and advice.request >= max(requests) and advice.request > min(requests):
        return dataclasses.replace(advice, unmeasured=unmeasured, saving_gib_hours=None)
    return TooLittleData(len(jobs), measured, needed, 0 if is_representative else unmeasured)


@in_bulk()
def advise_runs(runs: Sequence[Run], method: Method) -> dict[str, Advice | TooLittleData]:
    """Return the advice for each label, from its jobs in all the runs, in the order of the pipeline."""
    by_label = earlier_runs.jobs_by_label_and_run(runs)
    return {label: _advise_label(jobs_by_run, method) for label, jobs_by_run in by_label.items()}
