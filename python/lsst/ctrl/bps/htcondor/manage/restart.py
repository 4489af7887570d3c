"""``bps restart``, as a transaction.

The steps are: lock the directory, make sure that no schedd has the run, back
up, submit, and record. Until the schedd has logged the new DAGMan job, a note
in the directory sends readers to the backup. So a failure or a kill at any
step changes no report.
"""

from __future__ import annotations

import contextlib
import logging
import time
from pathlib import Path

from lsst.ctrl.bps import WmsStates

from .. import expressions
from ..errors import BadInputError, PluginError
from ..pool.schedd import Schedd
from ..pool.session import Session
from ..rundir.journal import JOURNAL
from ..rundir.layout import RESTART_NOTE, find_layout
from ..rundir.reader import RunReader
from ..rundir.run import Run
from ..rundir.run_status import RunStatus, read_status
from ..rundir.tunings import read_tunings
from . import constraints, job_ads, rescue, run_lookup
from .backup import back_up, begin_backup
from .label_changes import replay_label_changes
from .lock import locked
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


def _refuse_if_queued(session: Session, root: Path, status: RunStatus) -> list[str]:
    """Raise if any schedd has, or may have, a job of the run. Return warnings."""
    _refuse_if_on(session.local(), root, status)
    may_be_anywhere = status.is_live
    if status.is_live and status.info and status.global_id:
        _refuse_if_on(Schedd(session, status.info.schedd), root, status)
        may_be_anywhere = False

    def check_other(schedd: Schedd) -> None:
        if not schedd.is_local:
            _refuse_if_on(schedd, root, status)

    failures = session.ask(check_other, everywhere=True, patience=5).failures
    for error in failures.values():
        if isinstance(error, BadInputError):
            raise error
        if may_be_anywhere:
            raise PluginError(f"The run has not logged its end, and may still be queued. {error.message}")
    return [f"{name} did not answer, but the run's files show it is not running there." for name in failures]


def _make_ready(run: Run) -> list[str]:
    """Back a run up and prepare its next attempt. Return warnings."""
    if not run.top.jobs or run.missing_jobs():
        raise BadInputError(
            f"{run.layout.dag} or a sub-DAG is missing or cut off. Restore it, or submit the workflow anew."
        )
    warnings: list[str] = []
    tunings, unreadable_lines = read_tunings(run.path)
    if unreadable_lines:
        warnings.append(f"{unreadable_lines} lines of {run.path / JOURNAL} cannot be read, and are ignored.")
    backup = None
    if run.state is not WmsStates.UNREADY:
        backup = begin_backup(run.layout)
        warnings += run.warnings
    if unknown := run.totals()[WmsStates.UNKNOWN]:
        warnings.append(f"No file shows whether {unknown} jobs succeeded, so they run again.")
    replay_label_changes(run)
    for dag, done in rescue.unfinished(run.top):
        if backup:
            back_up(run.layout, dag, backup)
        warnings += rescue.prepare_again(run, dag, done, tunings)
    return warnings


def _refuse_if_succeeded(root: Path, state: WmsStates) -> None:
    if state is WmsStates.SUCCEEDED:
        raise BadInputError(f"The run in {root} succeeded, so there is nothing to restart.")


def _restart(session: Session, root: Path) -> tuple[str, str, list[str]]:
    layout = find_layout(root)
    status = read_status(layout)
    _refuse_if_succeeded(root, status.state)
    warnings = _refuse_if_queued(session, root, status)
    with session.off_the_clock():
        run = RunReader(root, with_tries=True).read()  # Only now does nothing write to its files.
        _refuse_if_succeeded(root, run.state)
        warnings += _make_ready(run)
    info = send(session, layout)
    with contextlib.suppress(OSError):
        (root / RESTART_NOTE).unlink()
    return info.id, run.name, warnings


def restart(given: object) -> tuple[str, str, str]:
    """Run again what did not finish. Return the new id, the run's name and a message."""
    with Session() as session:
        root = run_lookup.to_directory(session, "" if given is None else given)
        with locked(session, root):
            try:
                new_id, name, warnings = _restart(session, root)
            except OSError as error:
                raise PluginError(
                    f"Cannot prepare {root} for a restart: {error}. When that is fixed, restart it again."
                ) from None
    for warning in warnings:  # bps does not show the message of a restart that worked.
        _LOG.warning("%s", warning)
    return new_id, name, "\n".join(warnings)
