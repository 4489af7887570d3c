"""Which tries say something that can be trusted about the memory that jobs need.

Only successes and kills for memory do. A try that crashed, failed, was evicted
or was held for another reason may have ended long before its peak.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..rundir.job_records import Outcome, Try
from ..rundir.run import Job

_SUCCEEDED, _OUT_OF_MEMORY = Outcome.SUCCEEDED, Outcome.OUT_OF_MEMORY  # Looking them up each time is slow.

SECONDS_TO_BE_MEASURED = 3
"""A pool first looks at a job after two seconds. For a shorter try it logs 0, or the size at its start."""

# Of the jobs that the pool did not measure, we see only those that were killed. If they are rare, counting
# them without their siblings would raise the whole label for nothing. One in ten is common enough to matter.
_SHARE_OF_KILLS_THAT_MATTERS = 0.1


class Observation(NamedTuple):
    """A try that has ended, as `MemoryModel.observe` takes it."""

    memory: int
    """Its peak in MiB or, if it was killed for memory, what it had."""

    seconds: float
    killed: bool


@dataclasses.dataclass(frozen=True, slots=True)
class Evidence:
    """What the tries of one label's jobs say about its memory."""

    observations: tuple[Observation, ...] = ()
    """The tries that can be trusted, in the order in which they ended."""

    unmeasured: int = 0
    """The jobs that succeeded, but whose peak is missing or cannot be trusted."""

    def followed_by(self, later: Evidence) -> Evidence:
        """Return the evidence of two runs together."""
        return Evidence(self.observations + later.observations, self.unmeasured + later.unmeasured)


def observation_of(one_try: Try) -> Observation | None:
    """Return what a try says by itself, or `None` if it says nothing.

    `evidence_of` is stricter, because it also sees the job's other tries.
    """
    if one_try.outcome is _SUCCEEDED:
        seconds = one_try.seconds
        if one_try.peak and seconds >= SECONDS_TO_BE_MEASURED:
            return Observation(one_try.peak, seconds, False)
    elif one_try.outcome is _OUT_OF_MEMORY and one_try.memory:
        # The pool may have let it grow past its request, but the request is what it climbs from.
        return Observation(one_try.memory, one_try.seconds, True)
    return None


def _trusted_tries(tries: Sequence[Try]) -> list[tuple[float, Observation]]:
    """Return the observations of one job, each after the time at which its try ended."""
    trusted = []
    killed_at = 0
    for each in tries:
        observation = observation_of(each)
        if observation is None:
            continue
        if observation.killed:
            killed_at = max(killed_at, observation.memory)
        elif observation.memory <= killed_at:
            continue  # The kill proves that the pool's samples missed the peak.
        trusted.append((each.end or 0.0, observation))
    return trusted


def evidence_of(jobs: Iterable[Job]) -> Evidence:
    """Return what the jobs of one label have shown so far. The run must have been read with its tries."""
    trusted: list[tuple[float, Observation]] = []
    kills_of_unmeasured: list[tuple[float, Observation]] = []
    unmeasured = unmeasured_and_killed = 0
    for job in jobs:
        if not job.tries:
            continue
        found = _trusted_tries(job.tries)
        is_measured = bool(found) and not found[-1][1].killed
        if is_measured or job.tries[-1].outcome is not _SUCCEEDED:
            trusted += found
        else:
            unmeasured += 1
            unmeasured_and_killed += bool(found)
            kills_of_unmeasured += found
    if unmeasured_and_killed >= _SHARE_OF_KILLS_THAT_MATTERS * unmeasured:
        trusted += kills_of_unmeasured
    trusted.sort(key=lambda pair: pair[0])
    return Evidence(tuple(observation for _, observation in trusted), unmeasured)
