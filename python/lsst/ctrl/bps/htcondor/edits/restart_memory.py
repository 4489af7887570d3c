"""The memory with which a restart starts each job: what `tune` has set, and what its kills have earned."""

from __future__ import annotations

import functools
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from .. import conventions
from ..dag import syntax
from ..memory.ladder import Ladder, learns
from ..rundir.dagman.dagfile import submit_paths
from ..rundir.events.job_records import Outcome, Try
from ..rundir.journal.tune_entries import Tuning
from ..rundir.run import Job
from ..rundir.submitfile import read_commands, set_commands

TUNED_COMMAND = f"My.{conventions.MEMORY_TUNED}"


def kills_for_memory(job: Job) -> list[Try]:
    """Return a job's tries that ran out of memory. A crash also moves a live job up, but is not one."""
    return [each for each in job.tries if each.outcome is Outcome.OUT_OF_MEMORY]


def write_tuning(jobs: Iterable[Job], tuning: Tuning) -> None:
    """Put a tuning into the submit files of those jobs that have its label."""
    for path in submit_paths(job.node for job in jobs if job.node.label == tuning.label):
        commands = read_commands(path)
        if commands and commands.get(TUNED_COMMAND) != str(tuning.memory):
            set_commands(path, {TUNED_COMMAND: str(tuning.memory)})


def _rung_reached(ladder: Ladder, kills: Sequence[Try]) -> int | None:
    """Return the request that a job's kills have earned it.

    A kill that was followed by a release earns the next rung. If no retry was
    left, the job starts again where it stopped.
    """
    rungs = []
    for kill in kills:
        if kill.memory and kill.release:
            rungs.append(ladder.next_request(kill.memory))
        elif kill.memory:
            rungs.append(ladder.first_request(kill.memory))
    return max(rungs, default=None)


def _rung_reached_with_learning(job: Job, kills: Sequence[Try]) -> int | None:
    """Return the request that the kills of a job that learns have earned it.

    Such a job climbs the user's ladder and not that of its first request, so
    only its next try shows what a kill has earned. Without one, it starts where it stopped.
    """
    pairs = itertools.pairwise([*job.tries, *job.tries[-1:]])
    return max(filter(None, (after.memory for before, after in pairs if before in kills)), default=None)


def _kills_since_tuning(job: Job, commands: Mapping[str, str], tuning: Tuning | None) -> list[Try]:
    """Return the kills that still count. A tuning starts the ladder anew."""
    if tuning is None:
        # Format 1 had no journal, and noted the time of a tuning in the submit file.
        tuned_at = int(commands.get(f"My.{conventions.MEMORY_TUNED_AT}", 0))
        return [kill for kill in kills_for_memory(job) if (kill.end or 0) > tuned_at]
    seen: Counter[str] = Counter()
    kills = []
    for kill in kills_for_memory(job):
        seen[kill.job_id] += 1
        if seen[kill.job_id] > tuning.earlier_kills.get(kill.job_id, 0):
            kills.append(kill)
    return kills


def _our_variables(job: Job, commands: Mapping[str, str], tuning: Tuning | None) -> list[tuple[str, str]]:
    ladder = Ladder.from_commands(commands)
    if ladder is None:
        return []
    kills = _kills_since_tuning(job, commands, tuning)
    if learns(commands) and tuning is None:
        reached = _rung_reached_with_learning(job, kills)
    else:
        reached = _rung_reached(ladder, kills)
    return [(f"My.{conventions.MEMORY_REACHED}", str(reached))] if reached else []


def _published_plugins_variables(job: Job, commands: Mapping[str, str]) -> list[tuple[str, str]]:
    """Put a floor under the published plugin's own ladder, whose steps are not ours to model."""
    request = commands.get("request_memory", "")
    if "pow(" not in request:
        return []
    floor = 0
    for index, each in enumerate(job.tries):
        if each.outcome is Outcome.OUT_OF_MEMORY:
            this_and_next = job.tries[index : index + 2]
            floor = max(floor, *(other.memory or 0 for other in this_and_next))
    return [("request_memory", f"max({{{floor}, {request}}})")]


def memory_lines(jobs: Iterable[Job], is_ours: bool, tunings: Mapping[str, Tuning]) -> Iterator[str]:
    """Yield the lines of a DAG file that start jobs on the rungs that they had reached."""
    commands_of = functools.cache(read_commands)
    for job in filter(kills_for_memory, jobs):
        commands = commands_of(job.node.path)
        if is_ours:
            variables = _our_variables(job, commands, tunings.get(job.node.label))
        else:
            variables = _published_plugins_variables(job, commands)
        if variables:
            yield syntax.vars_line(job.node.node, variables)
