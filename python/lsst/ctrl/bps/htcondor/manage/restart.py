"""``bps restart``, as a transaction.

The steps are: lock the directory, make sure that no schedd has the run, back
up, submit, and record. Until the schedd has logged the new DAGMan job, a note
in the directory sends readers to the backup. So a failure or a kill at any
step changes no report.
"""

from __future__ import annotations

import contextlib
import logging
import os
import time
from collections.abc import Iterator
from pathlib import Path

from lsst.ctrl.bps import WmsStates

from .. import expressions
from ..dag.directories import check_directory, check_links
from ..edits import run_files
from ..edits.dependants import dependants, dependants_of_change
from ..edits.final_script import check_path_is_one_word, lacks_transfer
from ..edits.remaining_work import dags_to_restart
from ..errors import BadInputError, PluginError
from ..lookup import constraints, job_ads, run_lookup
from ..lookup.lock import locked
from ..pool.schedd import Schedd
from ..pool.session import Session
from ..rundir.dagman.dagfile import submit_paths
from ..rundir.dagman.reload_hold import is_locked
from ..rundir.journal.changes import Change, Retry, read_journal, record_change, record_end
from ..rundir.journal.journal_file import JOURNAL
from ..rundir.journal.rescues import read_rescues
from ..rundir.layout import RESTART_NOTE, find_layout
from ..rundir.private_files import reserve_record
from ..rundir.reader import RunReader
from ..rundir.run import Run
from ..rundir.states.run_status import RunStatus, read_status
from ..shell_words import shell_word
from .later_rescues import refuse_if_hiding_a_rescue
from .submit import send

_LOG = logging.getLogger(__name__)

# A DAGMan's end is logged just before it leaves the queue.
_SECONDS_TO_LEAVE_THE_QUEUE = 2


def _refuse_if_on(schedd: Schedd, root: Path, status: RunStatus) -> None:
    """Raise `BadInputError` if a schedd has a job of the run that may still do something."""
    # Look for its id too, because this may be a copy, or the run may have been moved.
    recorded = constraints.has_global_id(status.global_id) if status.global_id else None
    is_active = expressions.all_of(
        expressions.any_of(constraints.in_directory(root), recorded),
        f"JobStatus != {job_ads.COMPLETED}",
        f"JobStatus != {job_ads.REMOVED} || {constraints.IS_DAGMAN}",  # That still runs the final job.
    )
    ads = schedd.query(is_active, job_ads.JOB_ATTRIBUTES, limit=1)
    if ads and status.is_over:
        time.sleep(_SECONDS_TO_LEAVE_THE_QUEUE)
        ads = schedd.query(is_active, job_ads.JOB_ATTRIBUTES, limit=1)
    if ads:
        raise BadInputError(
            f"The run is still queued, as {ads[0]['GlobalJobId']}. Wait for it, or cancel it."
        )


def refuse_if_queued(session: Session, root: Path, status: RunStatus) -> list[str]:
    """Raise if any schedd has, or may have, a job of the run. Return warnings."""
    _refuse_if_on(session.local(), root, status)
    may_be_anywhere = status.is_live
    if status.is_live and status.info and status.global_id:
        _refuse_if_on(Schedd(session, status.info.schedd), root, status)
        may_be_anywhere = False

    def check_other(schedd: Schedd) -> None:
        if not schedd.is_local:
            _refuse_if_on(schedd, root, status)

    failures = session.ask(check_other, is_global=True, patience=5).failures
    for error in failures.values():
        if isinstance(error, BadInputError):
            raise error
        if may_be_anywhere:
            raise PluginError(f"The run has not logged its end, and may still be queued. {error.message}")
    return [f"{name} did not answer, but the run's files show it is not running there." for name in failures]


def refuse_if_rescued(root: Path) -> None:
    """Raise if a run has a rescue, or one is being submitted. Hold the run's lock, unless in a dry run."""
    rescues = read_rescues(root)
    if rescue := rescues.rescue or next(filter(is_locked, rescues.planned), None):
        way_out = f"If anything is still missing, run: bps-htcondor rescue {shell_word(rescue)}"
        if not os.path.isdir(rescue):
            way_out = (
                "That directory is gone. If its collection is too, delete the lines with"
                f' "change": "rescue" from {root / JOURNAL}, and repeat this command.'
            )
        raise BadInputError(
            f"Nothing was changed, because the run was rescued by {rescue}. More results of this run would go"
            f" in front of that one's in the output chain, and hide them. {way_out}"
        )


def _refuse_outdated_rescue(root: Path, status: RunStatus) -> None:
    """Raise for a rescue that was only prepared, if the run that it is for has moved on since."""
    own = read_rescues(root)
    if own.rescued is None or status.state is not WmsStates.UNREADY:
        return
    theirs = read_rescues(own.rescued)
    is_busy = any(is_locked(each) for each in (own.rescued, *theirs.planned) if each != root)
    if is_busy or theirs.rescue or read_status(find_layout(own.rescued)).id != own.rescued_attempt:
        raise BadInputError(
            f"This run was prepared as the rescue of {own.rescued}, which another command has restarted,"
            " rescued or locked since. To see what is left now, run: bps-htcondor quanta"
            f" {shell_word(own.rescued)}"
        )


def _about_skips(run: Run) -> list[str]:
    """Return a warning that skipped jobs do not run, or raise if a restart would run nothing else."""
    unfinished = [job for job in run.jobs if job.state is not WmsStates.SUCCEEDED or job.has_unfinished_post]
    skipped = [job.node.name for job in unfinished if job.node.is_skipped]
    if not skipped:
        return []
    which = skipped[0] if len(skipped) == 1 else f"{len(skipped):,} jobs, such as {skipped[0]}"
    retry = f"bps-htcondor retry {shell_word(run.path)} --job {shell_word(skipped[0])}"
    others = [job for job in unfinished if not job.node.is_skipped]
    has_work = any(job.state is not WmsStates.PRUNED or job.node.is_final for job in others)
    # Formats 2 and 3 could let dependants run, and leave their results out of the Butler. A restart that was
    # cut short may have mended the final job's script, and has not run it.
    misses_results = run.journal.ever_bypassed and (lacks_transfer(run.path) or run.layout.unfinished_backup)
    if has_work or misses_results or dependants(run, (), run.journal.skips).unasked:
        return [f"You have skipped {which}, so the run will end as FAILED. To undo that, run: {retry}"]
    message = f"There is nothing to restart, because all that is left was skipped: {which}."
    if others:
        message += (
            f" Pruned jobs that depend on it: {len(others):,}. To let them run, repeat bps-htcondor skip with"
            " --run-dependants."
        )
    raise BadInputError(f"{message} To run a skipped job after all, run: {retry}")


def outlasts_its_attempt(change: Change, status: RunStatus) -> bool:
    """Say whether a change that was cut short is in force, though no DAGMan of its attempt will learn of it.

    A restart carries out every skip and tune. But only its own command may restart a run for a retry.
    """
    return not isinstance(change, Retry) or change.attempt != status.id


def _refuse_if_succeeded(root: Path, state: WmsStates) -> None:
    if state is WmsStates.SUCCEEDED:
        raise BadInputError(f"The run in {root} succeeded, so there is nothing to restart.")


def _directories_in_use(run: Run) -> Iterator[str]:
    """Yield the directories from which a relative path must lead back to the run directory."""
    places = {f"{run.path}/links"}
    for dag, done in dags_to_restart(run.top):
        nodes = [job.node for job in dag.jobs if job.node.node not in done]
        if not dag.file.is_ours:  # Only its POST scripts may become ours.
            nodes = [node for node in nodes if node.node in dag.file.with_post]
        places.update(node.directory for node in nodes)
        places.update(str(path.parent) for path in submit_paths(nodes))
    return (place.removeprefix(f"{run.path}/") for place in places if place.startswith(f"{run.path}/"))


def stopped_run(session: Session, root: Path) -> tuple[Run, list[str]]:
    """Return a run that may be restarted, and warnings. Raise for any other. Hold the run's lock."""
    status = read_status(find_layout(root))
    _refuse_if_succeeded(root, status.state)
    warnings = refuse_if_queued(session, root, status)
    refuse_if_rescued(root)
    _refuse_outdated_rescue(root, status)
    if status.state is not WmsStates.UNREADY:
        with session.off_the_clock():
            refuse_if_hiding_a_rescue(root)
    check_directory(str(root), way_out="Move the run to a path")
    if change := read_journal(root).unfinished:
        is_in_force = outlasts_its_attempt(change, status)
        record_end(root, is_taken_back=not is_in_force)
        fate = "in force" if is_in_force else "taken back"
        warnings.append(f"An earlier {type(change).__name__.lower()} was cut short. Its change is {fate}.")
    with session.off_the_clock():
        run = RunReader(root, with_tries=True).read()  # Only now does nothing write to its files.
        _refuse_if_succeeded(root, run.state)
        if not run.top.jobs or run.missing_jobs():
            raise BadInputError(
                f"{run.layout.dag} or a sub-DAG is missing or cut off. Restore it, or submit the workflow"
                " anew."
            )
        check_links(str(run.path), _directories_in_use(run))
        check_path_is_one_word(run)
    return run, warnings


def start_again(session: Session, run: Run, retry: Retry | None = None) -> tuple[str, list[str]]:
    """Submit a `stopped_run`, for all unfinished jobs or only those of a retry and their dependants.

    Returns the new id, and warnings.
    """
    warnings = [] if run.state is WmsStates.UNREADY else list(run.warnings)
    with session.off_the_clock():
        journal = run.journal.with_change(retry) if retry else run.journal
        if retry is None:
            warnings += _about_skips(run)
            if unknown := run.totals()[WmsStates.UNKNOWN]:
                warnings.append(f"No file shows whether {unknown} jobs succeeded, so they run again.")
        only = dependants_of_change(run, journal) if retry else None
        warnings += run_files.write_next_attempt(run, journal, only)
    if retry:
        record_change(run.path, retry)
    info = send(session, run.layout, retry is not None)
    with contextlib.suppress(OSError):  # The run is under way, so this must not look like a failure.
        (run.path / RESTART_NOTE).unlink(missing_ok=True)
        if retry:
            record_end(run.path)
    return info.id, warnings


def restart(given: object) -> tuple[str, str, str]:
    """Run again what did not finish. Return the new id, the run's name and a message."""
    with Session() as session:
        root = run_lookup.to_directory(session, "" if given is None else given)
        with locked(session, root):
            try:
                run, warnings = stopped_run(session, root)
                new_id, more_warnings = start_again(session, run)
            except OSError as error:
                raise PluginError(
                    f"Cannot prepare {root} for a restart: {error}. When that is fixed, run:"
                    f" bps restart --id {shell_word(root)}"
                ) from None
    reserve_record(root, run.name)
    warnings += more_warnings
    for warning in warnings:  # bps does not show the message of a restart that worked.
        _LOG.warning("%s", warning)
    return new_id, run.name, "\n".join(warnings)
