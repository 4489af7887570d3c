"""Giving up on jobs, in a live or a stopped run."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path

from lsst.ctrl.bps import WmsStates

from .. import expressions
from ..analysis.jobs.selection import Selection
from ..edits.amended_dag import write_amendments
from ..edits.dependants import Outlook
from ..edits.final_script import add_transfer
from ..errors import BadInputError, DeniedError
from ..lookup import constraints
from ..pool.schedd import Schedd
from ..pool.session import Session
from ..rundir.journal.skip_entries import append_skip
from ..rundir.run import Job, Run
from . import job_choice
from .dagman_reload import release_dagmans
from .dagman_stop import dags_around, refuse_without_stopping, standing_still
from .live_change import Request, add_skips, carry_out, write_failed

_IN_TROUBLE = (WmsStates.FAILED, WmsStates.DELETED, WmsStates.HELD)


@dataclasses.dataclass(frozen=True, slots=True)
class Effect:
    """What a skip touches."""

    run: Run
    jobs: list[Job]
    outlook: Outlook
    passed_over: list[Job]
    """The unfinished jobs that match the selection, and are not skipped."""

    @property
    def removed(self) -> list[Job]:
        """The jobs that are taken out of the queue."""
        return [job for job in self.jobs if job.is_in_queue and self.run.status.is_live]


def _to_skip(selection: Selection, matched: list[Job]) -> list[Job]:
    """Return the jobs to give up on. One that is doing well must have been asked for by name or by state."""
    unfinished = [job for job in matched if job.state is not WmsStates.SUCCEEDED]
    if unfinished and all(job.node.is_final for job in unfinished):
        raise BadInputError("The final job cannot be skipped: it brings the results to the Butler.")
    is_explicit = bool(selection.jobs or selection.states)
    jobs = [job for job in unfinished if not job.node.is_final and (is_explicit or job.state in _IN_TROUBLE)]
    if jobs:
        return jobs
    hint = " To skip such jobs too, select them with --job or --state." if unfinished else ""
    raise BadInputError(
        "Nothing was changed, because none of the jobs that match has failed or is held:"
        f" {job_choice.by_state(matched)}.{hint}"
    )


def _effect(run: Run, matched: list[Job], jobs: list[Job], run_dependants: bool) -> Effect:
    names = {job.node.name for job in jobs}
    others = [job for job in matched if job.node.name not in names and job.state is not WmsStates.SUCCEEDED]
    return Effect(run, jobs, Request(jobs, run_dependants).outlook(run), others)


def _needs_dagman(run: Run, jobs: list[Job], run_dependants: bool) -> bool:
    """Say whether a live DAGMan has to learn of a skip. It needs no telling that a job has failed."""
    if not run.status.is_live:
        return False
    if run_dependants or any(job.record is None and job.state is not WmsStates.FAILED for job in jobs):
        return True
    skips = Request(()).skips(run)
    return any(skips.get(job.node.name) for job in jobs)  # Their dependants must wait again.


def _among_clusters(clusters: Sequence[int]) -> str:
    """Return the condition for some sorted cluster numbers, as a search that is fast for any number."""
    if len(clusters) <= 8:
        return f"member(ClusterId, {{{', '.join(map(str, clusters))}}})"
    half = len(clusters) // 2
    lower, upper = _among_clusters(clusters[:half]), _among_clusters(clusters[half:])
    return f"(ClusterId < {clusters[half]} ? {lower} : {upper})"


def _remove(schedd: Schedd, effect: Effect) -> None:
    clusters = sorted(job.record.cluster for job in effect.removed if job.record)
    if not clusters:
        return
    ours = expressions.all_of(
        _among_clusters(clusters), constraints.in_directory(effect.run.path), constraints.IS_ALIVE
    )
    if schedd.act("Remove", ours, "Skipped with bps-htcondor").get("TotalPermissionDenied"):
        raise DeniedError(
            f"Permission denied by {schedd}: the jobs are marked as skipped, but only their owner can remove"
            " them from the queue."
        )


def _only_mark(run: Run, jobs: list[Job], run_dependants: bool) -> None:
    """Note a skip in the DAG files, for reports. It changes no edge, which the next restart sees to."""
    keys = {job.node.key for job in jobs}
    for dag in dags_around(run.top, jobs):
        amendments = copy.deepcopy(dag.file.amendments)
        add_skips(amendments, [job for job in dag.jobs if job.node.key in keys], run_dependants)
        write_amendments(dag.file, amendments)


def _record(root: Path, jobs: list[Job], run_dependants: bool) -> None:
    if run_dependants:
        add_transfer(root)  # This does no harm if the rest fails.
    append_skip(root, jobs, run_dependants)


def _skip(session: Session, root: Path, selection: Selection, run_dependants: bool, dry_run: bool) -> Effect:
    run = job_choice.read_run(session, root)
    matched, jobs = job_choice.choose(
        session, run, selection, functools.partial(_to_skip, selection), dry_run
    )
    needs_dagman = _needs_dagman(run, jobs, run_dependants)
    if dry_run:
        if needs_dagman:
            refuse_without_stopping(job_choice.home_schedd(session, run), run, jobs)
        return _effect(run, matched, jobs, run_dependants)

    schedd = job_choice.home_schedd(session, run) if run.status.is_live else None
    if schedd and needs_dagman:
        with standing_still(session, schedd, run, jobs) as (run, jobs):
            jobs = _to_skip(selection, jobs)
            if run.status.is_live:
                with session.off_the_clock():
                    effect = _effect(run, matched, jobs, run_dependants)
                    _record(root, jobs, run_dependants)
                    carry_out(run, Request(jobs, run_dependants), effect.outlook)
                _remove(schedd, effect)
                return effect
    elif schedd:
        # This also makes sure, before anything is changed, that the schedd answers.
        release_dagmans(session, schedd, run.layout)

    with session.off_the_clock():
        effect = _effect(run, matched, jobs, run_dependants)
        _record(root, jobs, run_dependants)
        _only_mark(run, jobs, run_dependants)
    if schedd:
        _remove(schedd, effect)
    return effect


def skip(
    given: object, selection: Selection, run_dependants: bool, dry_run: bool, everywhere: bool = False
) -> Effect:
    """Give up on the selected jobs of a run, so that no restart runs them."""
    with job_choice.run_to_change(given, everywhere, selection, dry_run) as (session, root):
        try:
            return _skip(session, root, selection, run_dependants, dry_run)
        except OSError as error:
            raise write_failed(error) from None
