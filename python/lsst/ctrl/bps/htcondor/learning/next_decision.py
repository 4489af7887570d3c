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
from .earlier_runs import model_after
from .evidence import MemoryEvidence, Observation, as_if_largest, evidence_of
from .learn_entries import Decision, Reason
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


@dataclasses.dataclass(frozen=True, slots=True)
class Findings:
    """What is known of one label's need. Sizes are in MiB, and are those of its largest jobs."""

    wanted: int
    """The model's request."""

    source: Reason
    """Whether that rests on the run's own jobs, or only on earlier runs."""

    evidence: MemoryEvidence
    floor: int = 0
    """The least that has not failed in trials."""

    known_to_fit: int = 0
    """The largest request that the pool is known to serve."""


def rounded_up(size: int) -> int:
    """Return the next of a few sizes, so that jobs share autoclusters and slots. 2100 becomes 2304."""
    step = max(_SMALLEST_STEP, 2 ** (size.bit_length() - 1) // _SIZES_PER_DOUBLING)
    return step * math.ceil(size / step)


def _floor_from_trials(plan: LearningLabel, jobs: Iterable[Job]) -> int:
    """Return the least request that trials leave open.

    A MemoryError, a crash or a site's own hold teaches the model nothing. But
    if many trials end so, and those jobs then succeed, the trials were too small.
    """
    trials: Counter[int] = Counter()
    failed: Counter[int] = Counter()
    for job in jobs:
        first, last = job.tries[0], job.tries[-1]
        size = first.memory
        if not size or size >= plan.request or first.end is None:
            continue
        if first is last and job.removal and job.removal.remover is Remover.SITE_POLICY:
            return plan.request  # A job that the site removes gets no second try.
        trials[size] += 1
        failed[size] += first.outcome is Outcome.FAILED and last.outcome is Outcome.SUCCEEDED
    too_small = [
        size
        for size, count in failed.items()
        if count >= _FAILED_TRIALS and count >= _SHARE_OF_FAILED_TRIALS * trials[size]
    ]
    return min(2 * max(too_small, default=0), plan.request)


def examine(plan: LearningLabel, jobs: Sequence[Job]) -> Findings:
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
            wanted, reason = model.request(), Reason.MEASURED

    largest_start = max((each.memory or 0 for job in started for each in job.tries), default=0)
    return Findings(
        wanted, reason, evidence, _floor_from_trials(plan, scaled), max(plan.known_to_fit, largest_start)
    )


def _lowered(plan: LearningLabel, findings: Findings, site: SiteRules) -> tuple[int, Reason | None]:
    """Return the request for a label that needs less than the user asks for, and the bound that set it."""
    size = rounded_up(max(findings.wanted, findings.floor))
    if not plan.may_lower or rounded_up(findings.wanted) > _WORTH_LOWERING * plan.request:
        return plan.request, None
    if site.punishes_less:
        return plan.request, Reason.SITE_RULE
    # A job is released only while it has been held fewer times than the limit. A trial adds one hold.
    if site.release_limit is not None and plan.retries + 1 >= site.release_limit:
        return plan.request, Reason.RELEASE_LIMIT
    return min(size, plan.request), Reason.FAILED_TRIALS if findings.floor > findings.wanted else None


def _raised(plan: LearningLabel, findings: Findings, site: SiteRules) -> tuple[int, Reason | None]:
    """Return the request for a label that needs more than the user asks for, and the bound that set it."""
    if site.punishes_more:
        return plan.request, Reason.SITE_RULE
    size = min(rounded_up(findings.wanted), plan.limit)
    largest = max(findings.known_to_fit, plan.request)
    return min(size, largest), Reason.LARGEST_SLOT if findings.wanted > largest else None


def decide(
    label: str, plan: LearningLabel, findings: Findings, site: SiteRules, latest: Decision | None
) -> Decision | None:
    """Return a label's next decision, or `None` if its ``latest`` one is good enough.

    A decision that changes nothing is made once, to put on record what stands in the way.
    """
    choose = _raised if findings.wanted > plan.request else _lowered
    size, bound = choose(plan, findings, site)
    current = latest.memory if latest else plan.request

    is_back_at_users = size == plan.request != current
    matters = size > current or size <= _WORTH_LOWERING * current or is_back_at_users
    is_news = size == current and bound is not None and (latest is None or latest.reason is not bound)
    if not matters and not is_news:
        return None

    observations = findings.evidence.observations
    killed = sum(each.killed for each in observations)
    return Decision(
        label=label,
        memory=size,
        previous=current,
        reason=bound or findings.source,
        wanted=findings.wanted,
        measured=len(observations) - killed,
        killed=killed,
        unmeasured=findings.evidence.unmeasured,
    )
