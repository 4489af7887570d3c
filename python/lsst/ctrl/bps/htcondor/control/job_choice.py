"""What ``retry`` and ``skip`` both do first: find the run, lock it, and select its jobs."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from lsst.ctrl.bps import WmsStates

from ..analysis.jobs.selection import Selection, select
from ..errors import BadInputError
from ..lookup import held_jobs, lost_jobs, run_lookup
from ..lookup.lock import locked
from ..pool.schedd import Schedd
from ..pool.session import Session
from ..rundir.reader import RunReader
from ..rundir.run import Job, Run
from .dagman_reload import release_dagmans


class OnlyReleased(Exception):
    """Nothing was left of an earlier command that was cut short, but to release DAGMan. That is done."""


def home_schedd(session: Session, run: Run) -> Schedd:
    """Return the schedd of a live run."""
    return run_lookup.home_schedd(session, run_lookup.FoundRun(run.path, run.status))


@contextlib.contextmanager
def run_to_change(
    given: object, everywhere: bool, selection: Selection, dry_run: bool
) -> Iterator[tuple[Session, Path]]:
    """Give a ``with`` block a session and a run directory, which is locked unless this is a dry run."""
    if selection.is_empty:
        raise BadInputError(
            "Select the jobs with --state, --label, --cause, --job or --where. For all that have failed, give"
            " --state failed."
        )
    with Session() as session:
        root = run_lookup.to_directory(session, given, everywhere)
        with contextlib.nullcontext() if dry_run else locked(session, root):
            yield session, root


def read_run(session: Session, root: Path) -> Run:
    """Return a run that has been submitted, with the states that reports give its jobs."""
    with session.off_the_clock():
        run = RunReader(root, with_tries=True).read()
        if run.state is WmsStates.UNREADY:
            raise BadInputError(f"The run in {root} has not been submitted.")
        return lost_jobs.find_lost_jobs(held_jobs.confirm_releases(run))


def choose(
    session: Session, run: Run, selection: Selection, narrow: Callable[[list[Job]], list[Job]], dry_run: bool
) -> tuple[list[Job], list[Job]]:
    """Return the jobs that a selection matches, and those of them that ``narrow`` lets the command act on.

    ``narrow`` raises `BadInputError` if there are none. That is also what a
    command finds if it is repeated after it had done all but release DAGMan.
    DAGMan is then released, and `OnlyReleased` is raised instead.
    """
    try:
        with session.off_the_clock():
            matched = select(run, selection)
        if not matched:
            raise BadInputError("No job matches the selection, so nothing was changed.")
        return matched, narrow(matched)
    except BadInputError:
        if (
            run.status.is_live
            and not dry_run
            and release_dagmans(session, home_schedd(session, run), run.layout)
        ):
            raise OnlyReleased from None
        raise


def by_state(jobs: list[Job]) -> str:
    """Return the numbers of some jobs in each state, such as "2 running, 1 held"."""
    counts = Counter(job.state for job in jobs)
    return ", ".join(f"{count:,} {state.name.lower()}" for state, count in counts.most_common())
