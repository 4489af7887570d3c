"""Whether to change a label's first request, and to what.

The model says what would waste least. This module keeps that within what is
safe on the pool, rounds it, and drops the changes that are too small to matter.
"""

from __future__ import annotations

import dataclasses
import math
from collections import Counter
from collections.abc import Iterable, Sequence

from ..memory.learning_plan import LearningLabel
from ..rundir.events.events import Remover
from ..rundir.events.job_records import Outcome
from ..rundir.run import Job
from .decisions import Decision, Reason
from .earlier_runs import model_after, with_room_for_monitor
from .evidence import MemoryEvidence, Observation, as_if_largest, evidence_of, memory_it_had
from .model import ENOUGH_JOBS
from .site_rules import SiteRules

MOST_TRIES = 4000
"""How many of a label's latest tries the model is told of. It would forget older ones anyway."""

# By default, HTCondor makes slots in multiples of this.
_SMALLEST_STEP = 128
_SIZES_PER_DOUBLING = 8

# A request is lowered only to this share of what it was, or less. Raising needs no such rule, because
# too little memory kills jobs. The gap between the two keeps a request from going back and forth.
_WORTH_LOWERING = 0.85

# A size is too small if this many of its trials, and this share of them, failed and then ran with more.
_FAILED_TRIALS = 3
_SHARE_OF_FAILED_TRIALS = 0.1

# This is more than advice allows, because a live run sees the kills that it causes, and raises again.
_MOST_UNMEASURED_SHARE = 0.1


@dataclasses.dataclass(frozen=True, slots=True)
class MemoryNeed:
    """What is known of one label's need. Sizes are in MiB, and are those of its largest jobs."""

    wanted: int
    """The model's request."""

    source: Reason
    """Whether that rests on the run's own jobs, or only on earlier runs."""

    evidence: MemoryEvidence
    floor: int = 0
    """The least that first tries have not shown to be too small."""

    known_to_fit: int = 0
    """The largest request that the pool is known to serve."""

    may_lower: bool = True
    """Whether enough peaks were measured to go below the request that is in force."""

    @property
    def size(self) -> int:
        """The model's request, or the floor if that is higher."""
        return max(self.wanted, self.floor)


def rounded_up(size: int) -> int:
    """Return the next of a few sizes, so that jobs share autoclusters and slots. 2100 becomes 2304."""
    step = max(_SMALLEST_STEP, 2 ** (size.bit_length() - 1) // _SIZES_PER_DOUBLING)
    return step * math.ceil(size / step)


def _floor_from_failures(plan: LearningLabel, jobs: Iterable[Job]) -> int:
    """Return the least request that is left open by the failures that peaks do not explain.

    A MemoryError, a crash or a site's own hold teaches the model nothing. But
    if many trials end so, and those jobs then succeed, the trials were too small.
    So is a size at which many jobs are killed though their peaks would fit it.
    The model would forget those kills, and come back to that size.
    """
    first_tries: Counter[int] = Counter()
    failed: Counter[int] = Counter()
    for job in jobs:
        first, last = job.tries[0], job.tries[-1]
        size = first.memory
        if not size or first.end is None:
            continue
        is_trial = size < plan.request
        if is_trial and first is last and job.removal and job.removal.remover is Remover.SITE_POLICY:
            return plan.request  # A job that the site removes gets no second try.
        first_tries[size] += 1
        if last.outcome is not Outcome.SUCCEEDED:
            continue
        if first.outcome is Outcome.OUT_OF_MEMORY:
            failed[size] += last.peak is not None and last.peak <= memory_it_had(first)
        else:
            failed[size] += is_trial and first.outcome is Outcome.FAILED
    too_small = [
        size
        for size, count in failed.items()
        if count >= _FAILED_TRIALS and count >= _SHARE_OF_FAILED_TRIALS * first_tries[size]
    ]
    largest = max(too_small, default=0)
    return min(2 * largest, plan.request if largest < plan.request else plan.limit)


def examine(plan: LearningLabel, jobs: Sequence[Job]) -> MemoryNeed:
    """Work out what a label needs, from earlier runs and from its jobs so far."""
    started = [job for job in jobs if job.tries]
    scaled = as_if_largest(started, plan)
    own = evidence_of(scaled)
    earlier = tuple(Observation(*each) for each in plan.earlier_tries)
    evidence = MemoryEvidence((earlier + own.observations)[-MOST_TRIES:], own.unmeasured)

    wanted = plan.earlier_request or plan.request
    reason = Reason.EARLIER_RUNS
    if own.observations:
        model = model_after(evidence, plan.request, plan.multiplier, plan.limit)
        if model.has_enough_data:
            wanted, reason = with_room_for_monitor(model.request(), plan.request, plan.limit), Reason.MEASURED
    if own.sampled_need > wanted:
        wanted, reason = min(own.sampled_need, plan.limit), Reason.MEASURED

    peaks = own.peaks
    is_measured = peaks >= ENOUGH_JOBS and own.unmeasured <= _MOST_UNMEASURED_SHARE * (peaks + own.unmeasured)
    largest_start = max((each.memory or 0 for job in started for each in job.tries), default=0)
    return MemoryNeed(
        wanted,
        reason,
        evidence,
        floor=_floor_from_failures(plan, scaled),
        known_to_fit=max(plan.known_to_fit, largest_start),
        may_lower=is_measured or not started,  # `starting_request` has judged the earlier runs.
    )


def _lowered(plan: LearningLabel, need: MemoryNeed, site: SiteRules) -> tuple[int, Reason | None]:
    """Return the request for a label that needs less than the user asks for, and the bound that set it."""
    size = rounded_up(need.size)
    if not plan.may_lower or rounded_up(need.wanted) > _WORTH_LOWERING * plan.request:
        return plan.request, None
    if site.rules_out_lowering:
        return plan.request, Reason.SITE_RULE
    # A job is released only while it has been held fewer times than the limit. A trial adds one hold.
    if site.release_limit is not None and plan.retries + 1 >= site.release_limit:
        return plan.request, Reason.RELEASE_LIMIT
    return min(size, plan.request), Reason.FAILED_TRIALS if need.floor > need.wanted else None


def _raised(plan: LearningLabel, need: MemoryNeed, site: SiteRules) -> tuple[int, Reason | None]:
    """Return the request for a label that needs more than the user asks for, and the bound that set it."""
    if site.rules_out_raising:
        return plan.request, Reason.SITE_RULE
    largest = max(need.known_to_fit, plan.request)
    if need.size > largest:
        return min(largest, plan.limit), Reason.LARGEST_SLOT
    size = min(rounded_up(need.size), plan.limit, largest)
    return size, Reason.FAILED_TRIALS if need.floor > need.wanted else None


def decide(
    label: str, plan: LearningLabel, need: MemoryNeed, site: SiteRules, latest: Decision | None
) -> Decision | None:
    """Return a label's next decision, or `None` if its ``latest`` one is good enough.

    A decision that changes nothing is made once, to put on record what stands in the way.
    """
    choose = _raised if need.size > plan.request else _lowered
    size, bound = choose(plan, need, site)
    current = latest.memory if latest else plan.request

    is_back_at_users = size == plan.request != current
    matters = size > current or size <= _WORTH_LOWERING * current or is_back_at_users
    if matters and size < current and not need.may_lower and bound in (None, Reason.FAILED_TRIALS):
        size, bound, matters = current, Reason.UNMEASURED, False
    is_news = size == current and bound is not None and (latest is None or latest.reason is not bound)
    if not matters and not is_news:
        return None

    peaks = need.evidence.peaks
    return Decision(
        label=label,
        memory=size,
        previous=current,
        reason=bound or need.source,
        wanted=need.wanted,
        measured=peaks,
        killed=len(need.evidence.observations) - peaks,
        unmeasured=need.evidence.unmeasured,
    )
