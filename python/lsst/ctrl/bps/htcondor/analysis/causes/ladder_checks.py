"""Noticing that jobs did not climb the memory ladder as their submit files say.

A site's job transform can replace the ladder's expressions, and a site's rule
can release a job that the ladder would have stopped. Neither is logged as such,
but the tries show it.
"""

from __future__ import annotations

import enum
import functools
import itertools
from collections import Counter
from collections.abc import Mapping

from ... import conventions
from ...memory.ladder import Ladder, learns
from ...rundir.run import Job, Run
from ...rundir.submitfile import read_commands


class LadderFault(enum.Enum):
    """How a job's tries differ from its ladder."""

    FROZEN = enum.auto()
    """After a kill for memory, its request did not rise."""

    OTHER_STEPS = enum.auto()
    """Its request rose, but not to the next rung."""

    RELEASED_BY_SITE = enum.auto()
    """A rule of the site released it when its own rule would not."""


def find_ladder_fault(job: Job, commands: Mapping[str, str]) -> LadderFault | None:
    """Return how a job's newest submission left its ladder, given the commands of its submit file."""
    ladder = Ladder.from_commands(commands)
    if ladder is None or job.record is None:
        return None
    tries = job.record.tries
    if any(
        each.hold and each.hold.moves_ladder and each.release and each.release.is_by_site for each in tries
    ):
        return LadderFault.RELEASED_BY_SITE
    if f"My.{conventions.MEMORY_TUNED}" in commands:  # Then its requests may follow any course.
        return None
    for before, after in itertools.pairwise(tries):
        if not (before.hold and before.hold.moves_ladder and before.request):
            continue
        expected = ladder.next_request(before.request)
        if after.memory and after.memory <= before.request < expected:
            return LadderFault.FROZEN
        # A job that learns may skip rungs, or climb from one below its request.
        # One of an earlier release, or one that a person held meanwhile, does not climb from its slot.
        from_slot = ladder.next_request(before.request, before.outgrown_slot)
        if after.request and after.request not in (expected, from_slot) and not learns(commands):
            return LadderFault.OTHER_STEPS
    return None


def overruled_ladders(run: Run) -> Counter[tuple[str, LadderFault]]:
    """Count the jobs that did not follow their ladders, by label and fault."""
    commands_of = functools.cache(read_commands)
    counts: Counter[tuple[str, LadderFault]] = Counter()
    for job in run.jobs:
        was_ever_held = job.record and job.record.was_released
        if was_ever_held and (fault := find_ladder_fault(job, commands_of(job.node.path))):
            counts[job.node.label, fault] += 1
    return counts
