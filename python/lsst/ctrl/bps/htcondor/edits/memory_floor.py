"""The least memory with which a job runs again: what its tries had, and what its kills have earned."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping

from .. import conventions
from ..memory.ladder import Ladder, has_our_request, learns
from ..rundir.events.job_records import Outcome, Try
from ..rundir.journal.changes import Tune
from ..rundir.run import Job


def _tries_since_tune(job: Job, commands: Mapping[str, str], tune: Tune | None) -> list[Try]:
    """Return the tries that still count. A new request from ``tune`` starts the ladder anew."""
    if tune is None:
        # Format 1 had no journal, and noted the time of a tune in the submit file.
        tuned_at = int(commands.get(f"My.{conventions.MEMORY_TUNED_AT}", 0))
        return [each for each in job.tries if each.start > tuned_at]
    seen: Counter[str] = Counter()
    tries = []
    for each in job.tries:
        if each.outcome is Outcome.OUT_OF_MEMORY or not tune.counts_only_kills:
            seen[each.job_id] += 1
            if seen[each.job_id] > tune.earlier_tries.get(each.job_id, 0):
                tries.append(each)
    return tries


def memory_floor(tries: Iterable[Try], ladder: Ladder | None, knows_steps: bool, asked: int) -> int:
    """Return the largest request that a job has had, or would have had at its next start, or else 0.

    Unless we know the steps of its ``ladder``, only the try after a kill shows what that has earned.
    If the log lacks a try's request, its slot stands in, up to what the user has ``asked`` for.
    """
    floor, has_climbed = 0, False
    for each in tries:
        was_killed = bool(each.hold and each.hold.moves_ladder)
        # The slot can be larger than the request, so it counts only for want of anything better.
        goes_by_slot = was_killed or (has_climbed and not (ladder and knows_steps))
        had = (each.memory if goes_by_slot else each.request) or min(each.memory or 0, asked)
        has_climbed = was_killed and each.release is not None
        if ladder and knows_steps and has_climbed:
            had = ladder.next_request(had, each.outgrown_slot)
        elif ladder:
            had = max(had, min(each.outgrown_slot, ladder.limit))
        floor = max(floor, had)
    return floor


def floor_commands(job: Job, commands: Mapping[str, str], tune: Tune | None) -> dict[str, str]:
    """Return the commands that keep a job from less memory than it has had, given its submit file's."""
    tune = tune if tune and "memory" in tune.settings else None
    tries = _tries_since_tune(job, commands, tune)
    # A job that learns climbs the user's ladder, and not that of its own first request.
    knows_steps = bool(tune) or not learns(commands)
    base = commands.get(f"My.{conventions.MEMORY_BASE}", "")
    asked = int(base) if base.isdigit() and not knows_steps else 0
    floor = memory_floor(tries, Ladder.from_commands(commands), knows_steps, asked)
    request = commands.get("request_memory", "")
    if floor and has_our_request(commands):
        # A later tune may lower the request, and then needs no reload of DAGMan.
        tuned = (
            tune.settings["memory"] if tune else commands.get(f"My.{conventions.MEMORY_TUNED}", "undefined")
        )
        value = f"{conventions.MEMORY_TUNED} =?= {tuned} ? {floor} : undefined"
        return {f"My.{conventions.MEMORY_REACHED}": value}
    if floor and "pow(" in request:  # That is the published plugin's ladder.
        return {"request_memory": f"max({{{floor}, {request}}})"}
    return {}
