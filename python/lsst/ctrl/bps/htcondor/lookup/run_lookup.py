"""Finding the job, the run directory and the schedd that an id leads to."""

from __future__ import annotations

import dataclasses
import math
import time
from collections.abc import Iterator
from pathlib import Path

from .. import expressions
from ..errors import BadInputError, UnreachableError
from ..pool.schedd import Ad, Schedd, job_id
from ..pool.session import PATIENCE, Answers, Session
from ..rundir.layout import find_layout
from ..rundir.states.run_status import RunStatus, read_status
from . import constraints, ids, job_ads

HISTORY_DAYS = 14.0
"""How far back an id is looked for, unless the user asks for more."""

DAY = 86400
_QUICK_LOOK_SECONDS = 4.0


@dataclasses.dataclass(frozen=True, slots=True)
class FoundJob:
    """A job in a schedd's queue or in its history."""

    schedd: Schedd
    ad: Ad
    is_queued: bool
    warnings: tuple[str, ...] = ()
    """Messages about the daemons that did not answer."""


@dataclasses.dataclass(frozen=True, slots=True)
class FoundRun:
    """A run directory, with the status that was read from it."""

    root: Path
    status: RunStatus

    @classmethod
    def at(cls, path: Path) -> FoundRun:
        """Return the run in a directory."""
        layout = find_layout(path)
        return cls(layout.root, read_status(layout))


def matches(schedd: Schedd, constraint: str, since: float | None, limit: int = -1) -> Iterator[FoundJob]:
    """Yield the matching jobs of the queue, and then those of the history back to ``since``, if given.

    The queue comes first, so that a job which ends between the two questions is not missed.
    """
    for ad in schedd.query(constraint, job_ads.RUN_ATTRIBUTES, limit):
        yield FoundJob(schedd, ad, is_queued=True)
    if since is not None:
        for ad in schedd.history(constraint, job_ads.RUN_ATTRIBUTES, since, limit):
            yield FoundJob(schedd, ad, is_queued=False)


def newest_attempts(schedd: Schedd, constraint: str, since: float | None) -> tuple[list[FoundJob], list[str]]:
    """Return the newest DAGMan job of each run that `matches`, and warnings that there may be more."""
    newest: dict[object, FoundJob] = {}
    for job in matches(schedd, expressions.all_of(constraints.IS_RUN, constraint), since):
        newest.setdefault((job.ad.get("Iwd"), job.ad.get("bps_run")), job)
    warnings = []
    if since is not None and schedd.history_is_capped(since):
        warnings.append(f"Older runs may be missing: {schedd} stops at HISTORY_HELPER_MAX_HISTORY jobs.")
    return list(newest.values()), warnings


def find_job(
    session: Session, wanted: ids.JobId, everywhere: bool, days: float = HISTORY_DAYS, constraint: str = ""
) -> FoundJob:
    """Return the job with an id, from the queue or from ``days`` of history.

    With a ``constraint``, return instead a job that meets it, on a schedd that the id may be on.
    It is an error if several schedds have a match, or if none has and one did not answer.
    """
    since = wanted.submitted - 60 if wanted.submitted else time.time() - days * DAY

    def first_match(schedd: Schedd) -> FoundJob | None:
        return next(matches(schedd, constraint or wanted.constraint, since if days else None, limit=1), None)

    if wanted.schedd:
        named = Schedd(session, wanted.schedd)
        answers = Answers([(named, first_match(named))], {})
    else:
        answers = session.ask(first_match, everywhere)
    found = [
        FoundJob(schedd, job.ad, job.is_queued, tuple(answers.missing))
        for schedd, job in answers.found
        if job
    ]
    if len(found) > 1:
        listed = ", ".join(job.ad["GlobalJobId"] for job in found)
        raise BadInputError(f"The id {wanted.text} matches on several schedds. Give one of: {listed}")
    if found:
        return found[0]
    if answers.failures:
        raise UnreachableError("\n".join([f"Cannot tell where {wanted.text} is.", *answers.missing]))
    names = ", ".join(schedd.name for schedd, _ in answers.found)
    raise ids.NotFoundError(
        f"No job with id {wanted.text} is in the queue of {names}, or in as much of the last {days:g} days"
        " as its history shows. Give the run directory instead. For a run on another schedd, give its"
        " global id."
    )


def resolve(session: Session, given: object, everywhere: bool, days: float | None = None) -> Path | FoundJob:
    """Return the run directory or the job that a user has given. Refuse a job that bps did not submit."""
    wanted = ids.parse(given)
    if isinstance(wanted, Path):
        return wanted
    found = find_job(session, wanted, everywhere, max(days or 0, HISTORY_DAYS))
    if not job_ads.is_bps(found.ad):
        raise BadInputError(f"Job {found.ad['GlobalJobId']} was not submitted by bps. Use condor_q for it.")
    return found


def _is_run_of(status: RunStatus, ad: Ad) -> bool:
    """Say whether a directory still holds a job's run, and has not been used for another since."""
    recorded_name = status.info.ad.get("bps_run") if status.info else None
    if recorded_name is not None:
        return bool(recorded_name == ad.get("bps_run"))
    if not job_ads.is_run(ad) or not status.attempt_ids:
        return True  # Nothing is left to check it by.
    return job_id(ad) in (status.id, *status.attempt_ids)


def run_of(job: FoundJob) -> FoundRun | None:
    """Return a job's run, if its directory can be read and is still that run's."""
    try:
        run = FoundRun.at(job_ads.run_directory(job.ad))
    except (BadInputError, OSError):
        return None
    return run if _is_run_of(run.status, job.ad) else None


def to_directory(session: Session, given: object, everywhere: bool = False) -> Path:
    """Return the run directory for any id. A path needs no daemon."""
    job = resolve(session, given, everywhere)
    if isinstance(job, Path):
        return job
    run = run_of(job)
    if run is None:
        raise BadInputError(
            f"Run {str(given).strip()} can no longer be read in {job_ads.run_directory(job.ad)}."
            " If it was moved, give its new directory."
        )
    return run.root


def home_schedd(session: Session, run: FoundRun, patience: float = math.inf) -> Schedd:
    """Return the schedd that a run's newest attempt was submitted to."""
    status = run.status
    if status.info and status.global_id:
        return Schedd(session, status.info.schedd, patience=patience)
    if status.is_over or not status.id:
        return session.local(patience)

    # The record of the submission is lost, so look for the run's jobs.
    def has_jobs(schedd: Schedd) -> bool:
        return bool(schedd.query(constraints.in_directory(run.root), ["ClusterId"], limit=1))

    answers = session.ask(has_jobs, everywhere=True, patience=min(patience, PATIENCE))
    for schedd, found in answers.found:
        if found:
            return schedd
    if answers.failures:
        raise UnreachableError("\n".join([f"Cannot tell where the run in {run.root} is.", *answers.missing]))
    return session.local(patience)


def schedd_for_a_quick_look(session: Session, status: RunStatus) -> Schedd:
    """Return a run's schedd for a question that a report on its directory can do without.

    Such a report must be quick also where no schedd can be reached, so the
    schedd gets one try of a few seconds.
    """
    name = status.info.schedd if status.info else ""
    return Schedd(session, name, is_local=not name, patience=_QUICK_LOOK_SECONDS, tries_again=False)
