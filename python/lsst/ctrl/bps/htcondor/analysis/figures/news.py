"""What has happened in some runs since a given time."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Mapping

from lsst.ctrl.bps import WmsStates

from ...garbage_collection import in_bulk
from ...rundir.run import Job, Run
from ..causes.diagnosis import Cause, CauseKind, Diagnosis
from ..causes.findings import NO_TROUBLE, Finding
from ..causes.shared_causes import SharedCause, shared_causes
from .actions import RunActions, Verb
from .course import JobSteps, Stage, Steps, steps_of_all
from .job_times import last_event

_BETWEEN_TRIES = (CauseKind.RETRYING, CauseKind.EVICTED, CauseKind.WAITING)


@dataclasses.dataclass(frozen=True, slots=True)
class CauseNews:
    """A cause, and how many of its jobs came to it since the given time."""

    cause: SharedCause
    jobs: int
    again: int
    """Those of them that had been in trouble before that time, though perhaps for another cause."""

    earlier_jobs: int
    """The cause's other jobs that had it before that time, whether or not they are dealt with."""


@dataclasses.dataclass(frozen=True, slots=True)
class News:
    """What has happened since a given time."""

    submitted: list[Run]
    ended: list[Run]
    succeeded: int
    failed: Counter[Stage]
    """The jobs that have failed since then, by the stage that they are in now."""

    causes: list[CauseNews]
    """Those that have gained jobs. No log says since when a job counts as slow, so all slow ones are here."""


def _times_of_trouble(kind: CauseKind, job: Job, steps: Steps) -> list[float]:
    """Return when a job came to its present trouble, and before that when it had any earlier."""
    failures = [time for time, stage in steps if stage is Stage.FAILED]
    if job.record is None or job.state is WmsStates.FAILED:
        return failures if steps and steps[-1][1] in (Stage.FAILED, Stage.DEALT_WITH) else []
    if kind in _BETWEEN_TRIES and (ends := [each.end for each in job.record.tries if each.end]):
        return [*failures, *ends]
    suspensions = job.record.tries[-1].suspensions if job.record.tries else ()
    return [*failures, max([last_event([job.record]), *suspensions])]


class _Search:
    """Finds what is new in one run."""

    def __init__(self, run: Run, actions: RunActions, since: float) -> None:
        self._since = since
        self._steps = JobSteps(run, actions.listed)
        self._troubled = {job.node.name: job for job in run.jobs if job.state is not WmsStates.SUCCEEDED}

    def gained(self, cause: Cause) -> tuple[float, float]:
        """Return how many jobs a cause has gained, and how many of those had been in trouble before."""
        gained = again = 0
        for job in filter(None, (self._troubled.get(each.name) for each in cause.jobs)):
            times = _times_of_trouble(cause.kind, job, self._steps.of(job))
            if times and times[-1] >= self._since:
                gained += 1
                again += times[0] < self._since
        scale = cause.count / max(1, len(cause.jobs))  # The jobs may be a sample.
        return gained * scale, again * scale


def _causes(
    diagnoses: Mapping[Run, Diagnosis], actions: Mapping[Run, RunActions], since: float
) -> list[CauseNews]:
    searches = {run: _Search(run, actions[run], since) for run in diagnoses}
    gains = []
    earlier: Counter[Finding] = Counter()  # The jobs that are dealt with make a cause with the same finding.
    for shared in shared_causes(diagnoses):
        if shared.largest.kind not in NO_TROUBLE:  # A pause is among the actions.
            by_run = [searches[run].gained(cause) for run, cause in shared.by_run.items()]
            gained, again = (round(sum(figures)) for figures in zip(*by_run, strict=True))
            earlier[shared.largest.finding] += shared.count - gained
            if gained or shared.largest.kind is CauseKind.SLOW:
                gains.append((shared, gained, again))
    found = [
        CauseNews(cause, gained, again, earlier[cause.largest.finding]) for cause, gained, again in gains
    ]
    return sorted(found, key=lambda each: (each.cause.largest.is_dealt_with, -each.jobs))


@in_bulk()
def news(diagnoses: Mapping[Run, Diagnosis], actions: Mapping[Run, RunActions], since: float) -> News:
    """Return what has happened in some runs from a moment on, which is in seconds since 1970."""
    succeeded, failed = 0, Counter[Stage]()
    for _, steps in steps_of_all(actions):
        if steps and steps[-1][0] >= since:
            _, last_stage = steps[-1]
            succeeded += last_stage is Stage.SUCCEEDED
            if any(stage is Stage.FAILED and time >= since for time, stage in steps):
                failed[last_stage] += 1
    submissions = (each for own in actions.values() for each in own.listed if each.verb is Verb.SUBMIT)
    return News(
        submitted=[each.run for each in submissions if each.time >= since],
        ended=[run for run, own in actions.items() if own.end and own.end >= since],
        succeeded=succeeded,
        failed=failed,
        causes=_causes(diagnoses, actions, since),
    )
