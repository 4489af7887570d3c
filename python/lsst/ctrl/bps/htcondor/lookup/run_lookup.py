"""Finding the job, the run directory and the schedd that an id or a name leads to."""

from __future__ import annotations

import dataclasses
import logging
import math
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from .. import expressions
from ..errors import BadInputError, PluginError, UnreachableError
from ..pool.schedd import Ad, Schedd, job_id
from ..pool.session import PATIENCE, Answers, Session
from ..rundir.layout import find_layout
from ..rundir.many_runs.copies import leave_out_copies
from ..rundir.many_runs.run_tree import runs_below
from ..rundir.states.run_status import RunStatus, read_status
from . import constraints, ids, job_ads
from .run_names import SUBMIT_DIRECTORY, RunName, name_of_run

_LOG = logging.getLogger(__name__)

HISTORY_DAYS = 14.0
"""How far back an id is looked for, unless the user asks for more."""

DAY = 86400
_QUICK_LOOK_SECONDS = 4.0
_MOST_LISTED = 20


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
    session: Session, wanted: ids.JobId, is_global: bool, days: float = HISTORY_DAYS, constraint: str = ""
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
        answers = session.ask(first_match, is_global)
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


@dataclasses.dataclass(slots=True)
class NamedRuns:
    """The runs that a name or a collection means."""

    name: RunName
    roots: dict[Path, str] = dataclasses.field(default_factory=dict)
    """Their directories, each with its run's name."""

    lost: list[FoundJob] = dataclasses.field(default_factory=list)
    """The DAGMan jobs of those whose directories can no longer be read."""

    doubts: list[str] = dataclasses.field(default_factory=list)
    """What could not be asked or listed, and may have more."""

    notes: list[str] = dataclasses.field(default_factory=list)

    @property
    def is_complete(self) -> bool:
        """Whether a run was found that is the only one which the name can mean."""
        return any(map(self.name.can_only_mean, self.roots.values()))

    def add_from_submit_directory(self) -> None:
        """Add the runs below bps's default directory."""
        tree = runs_below(self.name.directory)
        for path, error in tree.errors.items():
            if not isinstance(error, FileNotFoundError | NotADirectoryError):
                self.doubts.append(f"Cannot read {path}: {error.strerror}.")
        for root in tree.roots:
            try:
                name = name_of_run(root)
            except BadInputError:  # Whoever opens it will say why it cannot be read.
                name = min(root.glob("*.dag"), default=root).stem
            if self.name.means(name, root):
                self.roots[root] = name

    def add_from_schedd(self, job: FoundJob, run: FoundRun | None) -> None:
        """Add the run of a DAGMan job, if the name means it."""
        name, root = str(job.ad.get("bps_run", "")), job_ads.run_directory(job.ad)
        if run and run.root not in self.roots and self.name.means(name, root):
            self.roots[run.root] = name
        elif not run and self.name.means(name, root, has_files=False):
            moved = (FoundRun.at(each).status for each, other in self.roots.items() if other == name)
            if not any(job_id(job.ad) in status.attempt_ids for status in moved):
                self.lost.append(job)

    def error_for_none(self) -> PluginError:
        """Return the error for a name that has led to no run."""
        text = self.name.text
        if self.doubts:
            start = f"{text!r} is no job id and no directory, and it cannot be told whether it names a run."
            return UnreachableError("\n".join([start, *self.doubts]))
        where = (
            f"No run below ./{SUBMIT_DIRECTORY}, or in the schedd's queue or history, has that name or"
            " collection."
        )
        return ids.NotFoundError(
            " ".join([f"{text!r} matches nothing.", where, *self.notes, ids.WHAT_TO_GIVE])
        )


def _ask_for_names(session: Session, searches: list[NamedRuns], is_global: bool, since: float | None) -> bool:
    """Add what the schedds know to some searches, and say whether any has answered."""
    wanted = expressions.any_of(*(each.name.constraint for each in searches))
    try:
        if not is_global:  # A mistyped path must not take minutes on a machine without a schedd.
            session.local_location(_QUICK_LOOK_SECONDS)
        answers = session.ask(lambda schedd: newest_attempts(schedd, wanted, since), is_global)
    except PluginError as error:
        answers = Answers([], {"": error})
    with session.off_the_clock():
        runs = [(job, run_of(job)) for _, (jobs, _) in answers.found for job in jobs]
        for search in searches:
            search.doubts += answers.missing
            search.notes = [warning for _, (_, warnings) in answers.found for warning in warnings]
            if answers.found:  # This answer has the queue's jobs again.
                search.lost = []
            for job, run in sorted(runs, key=lambda each: each[1] is None):
                search.add_from_schedd(job, run)
    return bool(answers.found)


def find_named(
    session: Session, names: Sequence[RunName], is_global: bool, since: float = 0
) -> list[NamedRuns]:
    """Return the runs that each of some names means, from ``./submit``, the queue and the history.

    The number of calls does not depend on the number of names.
    """
    searches = [NamedRuns(name) for name in names]
    with session.off_the_clock():
        for search in searches:
            search.add_from_submit_directory()
    has_answer = bool(searches) and _ask_for_names(session, searches, is_global, since=None)
    # A search of the history can take long, so it is made only for the names that need it.
    if has_answer and (left := [each for each in searches if not each.is_complete]):
        _ask_for_names(session, left, is_global, since)
    for search in searches:
        search.doubts = [] if search.is_complete else list(dict.fromkeys(search.doubts))
    return searches


def one_named(session: Session, name: RunName, is_global: bool) -> Path | FoundJob:
    """Return the run that a name means, or raise unless it is sure to be the only one."""
    [found] = find_named(session, [name], is_global)
    roots, about_copies = leave_out_copies(list(found.roots))
    runs: list[Path | FoundJob] = [*sorted(roots), *found.lost]
    if not runs:
        raise found.error_for_none()
    if len(runs) == 1 and not found.doubts:
        for note in (*found.notes, *about_copies):
            _LOG.warning("%s", note)
        return runs[0]
    lines = [f"  {each if isinstance(each, Path) else each.ad['GlobalJobId']}" for each in runs]
    if len(lines) > _MOST_LISTED:
        lines[_MOST_LISTED:] = [f"  and {len(lines) - _MOST_LISTED:,} more"]
    if len(runs) > 1:
        raise BadInputError("\n".join([f"{name.text!r} means {len(runs):,} runs. Give one of them:", *lines]))
    start = f"Cannot tell whether {name.text!r} means more runs than this one. If you mean it, give it so:"
    raise UnreachableError("\n".join([start, *lines, *found.doubts]))


def resolve(session: Session, given: object, is_global: bool, days: float | None = None) -> Path | FoundJob:
    """Return the run directory or the job that a user has given. Refuse a job that bps did not submit."""
    wanted = ids.parse(given)
    if isinstance(wanted, Path):
        return wanted
    if isinstance(wanted, RunName):
        return one_named(session, wanted, is_global)
    found = find_job(session, wanted, is_global, max(days or 0, HISTORY_DAYS))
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


def to_directory(session: Session, given: object, is_global: bool = False) -> Path:
    """Return the run directory for any id. A path needs no daemon."""
    return directory_of(resolve(session, given, is_global), given)


def directory_of(job: Path | FoundJob, given: object) -> Path:
    """Return the run directory for what `resolve` has found."""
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

    answers = session.ask(has_jobs, is_global=True, patience=min(patience, PATIENCE))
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
