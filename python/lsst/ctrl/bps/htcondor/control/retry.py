"""Running failed jobs again, with what they pruned, in a live or a stopped run."""

from __future__ import annotations

import dataclasses
import functools
from pathlib import Path

from lsst.ctrl.bps import WmsStates

from ..analysis.jobs.partial_results import made_without
from ..analysis.jobs.selection import Selection
from ..edits.dependants import Outlook
from ..errors import BadInputError
from ..manage import restart
from ..pool.session import Session
from ..rundir.journal.skip_entries import append_retry
from ..rundir.layout import quantum_graph_files
from ..rundir.run import Job, Run
from ..shell_words import shell_word
from . import job_choice
from .dagman_stop import refuse_without_stopping, standing_still
from .live_change import Request, carry_out, write_failed


@dataclasses.dataclass(frozen=True, slots=True)
class Effect:
    """What a retry touches."""

    run: Run
    jobs: list[Job]
    outlook: Outlook
    passed_over: list[Job]
    """The jobs that match the selection, and are not run again."""

    new_id: str = ""
    """If a stopped run was restarted, the id of its new attempt."""

    warnings: tuple[str, ...] = ()


def _can_retry(run: Run, selection: Selection, job: Job) -> bool:
    if job.node.is_skipped and not selection.jobs:
        return False
    is_lost = job.state is WmsStates.UNKNOWN and run.status.is_over
    return job.state in (WmsStates.FAILED, WmsStates.DELETED) or is_lost


def _failed_among(run: Run, selection: Selection, matched: list[Job]) -> list[Job]:
    """Return those of some jobs that can be run again, or raise if there are none."""
    if jobs := [job for job in matched if _can_retry(run, selection, job)]:
        return jobs
    if skipped := [job for job in matched if job.node.is_skipped and job.state is WmsStates.FAILED]:
        raise BadInputError(
            "Nothing was changed, because the failed jobs that match were skipped. To run one again, name it,"
            f" as in: --job {shell_word(skipped[0].node.name)}"
        )
    raise BadInputError(
        "Nothing was changed, because none of the jobs that match has failed:"
        f" {job_choice.by_state(matched)}."
    )


class WouldLeavePartialResults(Exception):
    """The retry was refused, because some results were made without the outputs of the ``skipped`` jobs."""

    def __init__(self, run: Run, skipped: list[Job], dependants: list[Job]) -> None:
        self.run, self.skipped, self.dependants = run, skipped, dependants


def _effect(run: Run, matched: list[Job], jobs: list[Job]) -> Effect:
    # pipetask passes over a quantum whose outputs exist, so only deleting those would have it run again.
    if quantum_graph_files(run.path):
        skipped, dependants = made_without(run, jobs)
        if dependants:
            raise WouldLeavePartialResults(run, skipped, dependants)
    expected = Request(jobs).outlook(run)
    names = {job.node.name for job in (*jobs, *expected.dependants)}
    return Effect(run, jobs, expected, [job for job in matched if job.node.name not in names])


def _retry_stopped(session: Session, root: Path, matched: list[Job], names: set[str]) -> Effect:
    run, warnings = restart.stopped_run(session, root)
    jobs = [job for job in run.jobs if job.node.name in names and job.state is not WmsStates.SUCCEEDED]
    with session.off_the_clock():
        effect = _effect(run, matched, jobs)
    append_retry(root, jobs)
    new_id, more_warnings = restart.start_again(session, run, only=jobs)
    return dataclasses.replace(effect, new_id=new_id, warnings=(*warnings, *more_warnings))


def _retry(session: Session, root: Path, selection: Selection, dry_run: bool) -> Effect:
    run = job_choice.read_run(session, root)
    narrow = functools.partial(_failed_among, run, selection)
    matched, jobs = job_choice.choose(session, run, selection, narrow, dry_run)
    with session.off_the_clock():
        effect = _effect(run, matched, jobs)  # This may refuse, which needs no DAGMan to be stopped.
    if dry_run:
        if run.status.is_live:
            refuse_without_stopping(job_choice.home_schedd(session, run), run, jobs)
        return effect

    if run.status.is_live:
        with standing_still(session, job_choice.home_schedd(session, run), run, jobs) as (run, jobs):
            if run.status.is_live:
                with session.off_the_clock():
                    effect = _effect(run, matched, _failed_among(run, selection, jobs))
                    append_retry(root, effect.jobs)
                    carry_out(run, Request(effect.jobs), effect.outlook)
                return effect
    return _retry_stopped(session, root, matched, {job.node.name for job in jobs})


def retry(given: object, selection: Selection, dry_run: bool, everywhere: bool = False) -> Effect:
    """Run the selected failed jobs of a run again, and the jobs that they pruned."""
    with job_choice.run_to_change(given, everywhere, selection, dry_run) as (session, root):
        try:
            return _retry(session, root, selection, dry_run)
        except OSError as error:
            raise write_failed(error) from None
