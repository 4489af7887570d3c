"""The course of some runs: how many jobs waited, ran, stood failed and had succeeded at each moment."""

from __future__ import annotations

import dataclasses
import enum
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from ...garbage_collection import in_bulk
from ...rundir.events.job_records import FAILED, SUCCEEDED, JobRecord
from ...rundir.many_runs.copies import merge_branches
from ...rundir.run import Job, Run
from ...rundir.states.amended_states import NEVER_FAILED
from ..jobs.dealt_with import is_dealt_with
from .actions import Action, RunActions, Verb
from .job_times import end_of, last_event, records_of, time_of_reading


class Stage(enum.StrEnum):
    """How a job stands at some moment."""

    OUTSIDE = "outside"
    """It is still to be submitted, or was removed."""

    WAITING = "waiting"
    """It is in the queue, and idle or held."""

    RUNNING = "running"
    FAILED = "failed"
    DEALT_WITH = "dealt_with"
    """It has failed, and has since been skipped or left to a rescue."""

    SUCCEEDED = "succeeded"


Steps = list[tuple[float, Stage]]
"""When a job came to each stage, in order."""

_OUTSIDE, _WAITING, _RUNNING = Stage.OUTSIDE, Stage.WAITING, Stage.RUNNING  # Looking them up is slow.


@dataclasses.dataclass(frozen=True, slots=True)
class Course:
    """How the number of jobs in each stage has changed."""

    changes: Mapping[Stage, Mapping[float, int]]
    """By how many jobs each stage grew at each moment."""

    read_at: float
    """When the last of the live runs was read, or 0 if none is live."""

    without_time: int
    """The jobs that have succeeded or failed, and are left out because no log says when."""


def _in_queue(record: JobRecord, is_still_there: bool) -> Iterator[tuple[float, Stage]]:
    """Yield the steps of one HTCondor job, up to the one with which it left the queue."""
    yield record.submitted, _WAITING
    for each in record.tries:
        yield each.start, _RUNNING
        if each.end is not None:
            yield each.end, _WAITING
    if is_still_there:
        return
    end = end_of(record)
    yield end if end < math.inf else last_event([record]), _OUTSIDE


class JobSteps:
    """Works out the steps of a run's jobs."""

    def __init__(self, run: Run, actions: Sequence[Action]) -> None:
        self._run = run
        self._restarts = [each.time for each in actions if each.verb is Verb.RESTART]
        self._rescue = next((each.time for each in actions if each.verb is Verb.RESCUE), None)
        self._retries: dict[str, list[float]] = defaultdict(list)
        self._skips: dict[str, float] = {}
        for action in actions:
            for name in action.jobs:
                if action.verb is Verb.RETRY:
                    self._retries[name].append(action.time)
                    self._skips.pop(name, None)
                elif action.verb is Verb.SKIP:
                    self._skips.setdefault(name, action.time)

    def _earlier_end(self, job: Job, record: JobRecord, end: float, until: float) -> Steps:
        """Return the steps after an end that no longer counts, given when the job was submitted again."""
        has_failed_post = record.post_exit and not record.post_exit.is_success and not job.node.is_final
        if record.state is SUCCEEDED and not has_failed_post:
            return [(end, Stage.SUCCEEDED)] if until < math.inf else []
        if record.state not in (FAILED, SUCCEEDED):
            return []
        # DAGMan may submit a job long after it was told to try it again.
        asked = [each for each in (*self._retries.get(job.node.name, ()), *self._restarts) if end <= each]
        cleared = max((each for each in asked if each <= until), default=until)
        return [(end, Stage.FAILED), (cleared if cleared < math.inf else end, _OUTSIDE)]

    def _last_failure(self, job: Job, end: float | None) -> Steps:
        """Return the steps of a job that stands failed, given the end of its job if that is what failed."""
        skipped = self._skips.get(job.node.name)
        if skipped and (end is None or job.failure is NEVER_FAILED):  # Only the skip has made it a failure.
            end = max(end or 0.0, skipped)
        if end is None:
            return []
        times = filter(None, (skipped, self._rescue)) if is_dealt_with(self._run, job) else ()
        dealt_with = min(times, default=None)
        if dealt_with is None:
            return [(end, Stage.FAILED)]
        return [(end, Stage.FAILED), (max(end, dealt_with), Stage.DEALT_WITH)]

    def of(self, job: Job) -> Steps:
        """Return a job's steps. The last is the stage that it is in, unless no log says since when."""
        steps: Steps = []
        records = records_of(job)
        end = None
        for record, following in itertools.zip_longest(records, records[1:]):
            is_present = following is None and job.record is not None and job.record.key == record.key
            steps += _in_queue(record, is_present and job.is_in_queue)
            left = steps[-1][0]
            if is_present:
                end = max(left, record.post_ended) if job.failure else left
            else:
                steps += self._earlier_end(job, record, left, following.submitted if following else math.inf)
        if job.state is SUCCEEDED and steps:
            steps.append((end or steps[-1][0], Stage.SUCCEEDED))
        elif job.state is FAILED:
            steps += self._last_failure(job, end)
        return steps


def steps_of_all(actions: Mapping[Run, RunActions]) -> Iterator[tuple[Job, Steps]]:
    """Yield each job of some runs with its steps. What a run shares with a copy of it counts once."""
    by_path = {run.path: each.listed for run, each in actions.items()}
    for run in merge_branches(actions):
        steps = JobSteps(run, by_path[run.path])
        yield from ((job, steps.of(job)) for job in run.jobs)


@in_bulk()
def course(actions: Mapping[Run, RunActions]) -> Course:
    """Return the course of some runs, given what was done to each."""
    changes: dict[Stage, dict[float, int]] = {stage: defaultdict(int) for stage in Stage}
    without_time = 0
    for job, steps in steps_of_all(actions):
        latest, stage = 0.0, _OUTSIDE
        for time, following in steps:
            latest = max(time, latest)  # The clock may have been set back.
            changes[stage][latest] -= 1
            changes[following][latest] += 1
            stage = following
        without_time += stage is _OUTSIDE and job.state in (SUCCEEDED, FAILED)
    return Course(
        changes,
        max(filter(None, map(time_of_reading, actions)), default=0.0),
        without_time,
    )
