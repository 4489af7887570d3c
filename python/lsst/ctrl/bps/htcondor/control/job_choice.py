"""What ``retry`` and ``skip`` share: how they select their jobs, and what they return."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterable

from lsst.ctrl.bps import WmsStates

from ..analysis.jobs.selection import Matches, Selection, select, select_checked
from ..edits.dependants import Dependants
from ..errors import BadInputError
from ..rundir.run import Job, Run
from .transaction import Transaction


class NothingToChange(BadInputError):
    """There is nothing in a run that a command can change. It also finds that if it has done its work before.

    Attributes
    ----------
    reason : `str`
        The message for a summary, without what differs between runs.
    """

    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.reason = reason or message


@dataclasses.dataclass(frozen=True, slots=True)
class Effect:
    """What a retry or a skip touches. The jobs are as they were before it."""

    run: Run
    is_live: bool
    jobs: list[Job]
    dependants: Dependants
    passed_over: list[Job]
    """The other jobs that match the selection."""

    new_id: str = ""
    """If a stopped run was restarted, the id of its new attempt."""

    warnings: tuple[str, ...] = ()
    succeeded_first: tuple[Job, ...] = ()
    """The running jobs that a skip came too late for."""

    only_noted: tuple[Job, ...] = ()
    """The jobs that were skipped already, and get nothing but a note. They are not in `jobs`."""


def refuse_empty(selection: Selection) -> None:
    """Raise for a selection that would match every job, because it asks for nothing."""
    if selection.is_empty:
        raise BadInputError(
            "Select the jobs with --state, --label, --cause, --job or --where. For all that have failed, give"
            " --state failed."
        )


def matches_of(transaction: Transaction, selection: Selection) -> Matches:
    """Return what a selection matches, or raise if that is no job."""
    run = transaction.run
    if run.state is WmsStates.UNREADY:
        raise NothingToChange(
            f"The run in {run.path} has not been submitted.", "The run has not been submitted."
        )
    with transaction.session.off_the_clock():
        if transaction.is_one_of_many:
            matches = select_checked(run, selection, transaction.session, transaction.known_causes)
            transaction.warnings += matches.warnings
        else:
            try:
                matches = select(run, selection)
            except BadInputError as error:  # Such as for a state that no job is in.
                raise NothingToChange(error.message) from None
    if not matches.jobs:
        raise NothingToChange(
            "No job matches the selection, so nothing was changed.", "No job matches the selection."
        )
    return matches


def matching_jobs(transaction: Transaction, selection: Selection) -> list[Job]:
    """Return the jobs of `matches_of`."""
    return matches_of(transaction, selection).jobs


def job_names(jobs: list[Job]) -> tuple[str, ...]:
    """Return the names of some jobs, as the journal has them."""
    return tuple(job.node.name for job in jobs)


def without(jobs: Iterable[Job], others: Iterable[Job]) -> list[Job]:
    """Return those of some jobs that are not among others, which may be from another reading."""
    keys = {job.node.key for job in others}
    return [job for job in jobs if job.node.key not in keys]


def is_held_for_trouble(job: Job) -> bool:
    """Say whether a job is held, and not just because its run is paused."""
    return job.state is WmsStates.HELD and not (job.hold and job.hold.is_pause)


def _state_word(job: Job) -> str:
    is_paused = job.state is WmsStates.HELD and not is_held_for_trouble(job)
    return "paused" if is_paused else job.state.name.lower()


def by_state(jobs: Iterable[Job]) -> str:
    """Return the numbers of some jobs in each state, such as "2 running, 1 held"."""
    return ", ".join(f"{count:,} {word}" for word, count in Counter(map(_state_word, jobs)).most_common())
