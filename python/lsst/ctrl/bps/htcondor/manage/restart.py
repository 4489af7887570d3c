"""Restarting a run, as a transaction.

Lock the directory, make sure that no schedd runs it, back up, submit, record.
Until the schedd has logged the new DAGMan job, a note in the directory sends
readers to the backup, so a failure or a kill at any step changes no report.
"""

from __future__ import annotations

import contextlib
import json
import logging
import os
import shutil
import time
from pathlib import Path

from lsst.ctrl.bps import WmsStates

from .. import expressions
from ..errors import BadInputError, PluginError
from ..files import write_text
from ..pool.schedd import Schedd
from ..pool.session import Session
from ..rundir.dagman import RunStatus, read_status
from ..rundir.eventlog import EventLog
from ..rundir.layout import RESTART_NOTE, Layout, attempt_file, find_layout, rescue_files, size_of
from ..rundir.reader import RunReader
from ..rundir.run import Dag, Run
from . import ids, rescue
from .lock import locked
from .submit import send

_LOG = logging.getLogger(__name__)
_OF_ONE_ATTEMPT = (".nodes.log", ".node_status", ".metrics", ".dagman.out", ".lock", ".halt")


def _refuse_if_queued(session: Session, layout: Layout, status: RunStatus) -> list[str]:
    """Raise if any schedd has a job of the run; return who was not asked."""
    # By its id too: this may be a copy, or the run may have been moved.
    recorded = f"GlobalJobId == {expressions.string(status.global_id)}" if status.global_id else None
    constraint = expressions.all_of(
        expressions.any_of(ids.in_directory(layout.root), recorded),
        f"JobStatus != {ids.COMPLETED}",
        f"JobStatus != {ids.REMOVED} || JobUniverse == {ids.SCHEDULER_UNIVERSE}",
    )

    def check(schedd: Schedd) -> None:
        for last_try in (False, True):
            if not (ads := schedd.query(constraint, ids.JOB_ATTRIBUTES, limit=1)):
                return
            if last_try or not status.is_over:
                raise BadInputError(
                    f"The run is still queued, as {ads[0]['GlobalJobId']}. Wait for it, or cancel it."
                )
            time.sleep(2)  # A job's end is logged just before it leaves the queue.

    check(session.local())
    unsure = not status.is_over and status.state is not WmsStates.UNREADY
    if unsure and status.info and status.global_id:
        check(Schedd(session, status.info.schedd))
        unsure = False
    answers = session.ask(
        lambda schedd: None if schedd.is_local else check(schedd), everywhere=True, patience=5
    )
    for error in answers.failures.values():
        if isinstance(error, BadInputError):
            raise error
        if unsure:
            raise PluginError(f"The run has not logged its end, and may still be queued. {error.message}")
    return [
        f"{name} did not answer, but the run's files show it is not running there."
        for name in answers.failures
    ]


def _copy(layout: Layout, backup: Path, path: Path) -> None:
    target = layout.in_backup(backup, path)
    if path.exists() and not target.exists():
        shutil.copy2(path, f"{target}.tmp")
        os.replace(f"{target}.tmp", target)


def _begin_backup(layout: Layout) -> Path:
    earlier = layout.backups()
    number = (
        int(layout.unfinished_backup.name)
        if layout.unfinished_backup
        else int(earlier[-1].name) + 1
        if earlier
        else 1
    )
    backup = layout.root / "backups" / f"{number:03d}"
    backup.mkdir(parents=True, exist_ok=True)
    for path in (layout.dagman_log, layout.info):
        _copy(layout, backup, path)
    # The next event would be lost if it were added to half of one.
    if (whole := EventLog(layout.dagman_log).update().offset) < size_of(layout.dagman_log):
        os.truncate(layout.dagman_log, whole)
    write_text(layout.root / RESTART_NOTE, json.dumps({"backup": number, "log_size": whole}))
    return backup


def _back_up(run: Run, dag: Dag, backup: Path) -> None:
    layout, path = run.layout, dag.file.path
    layout.in_backup(backup, path).parent.mkdir(parents=True, exist_ok=True)
    for kept in [*rescue_files(path)[-1:], *([] if dag.file.is_ours else [path])]:
        _copy(layout, backup, kept)
    for suffix in (*_OF_ONE_ATTEMPT, *(() if dag is run.top else (".dagman.log",))):
        with contextlib.suppress(FileNotFoundError):
            os.replace(attempt_file(path, suffix), layout.in_backup(backup, attempt_file(path, suffix)))


def _make_ready(run: Run) -> list[str]:
    """Back a run up and prepare its next attempt; return warnings."""
    if run.status.state is WmsStates.SUCCEEDED:
        raise BadInputError(f"The run in {run.layout.root} succeeded, so there is nothing to restart.")
    if not run.top.jobs or run.missing_jobs():
        raise BadInputError(f"{run.layout.dag} or a sub-DAG is missing or cut. Restore it, or submit anew.")
    backup = None if run.status.state is WmsStates.UNREADY else _begin_backup(run.layout)
    notes = list(run.warnings) if backup else []
    for dag, done in rescue.unfinished(run.top):
        if backup:
            _back_up(run, dag, backup)
        notes += rescue.prepare_again(run, dag, done)
    return notes


def _restart(session: Session, root: Path) -> tuple[str, str, list[str]]:
    layout = find_layout(root)
    status = read_status(layout)
    notes = [] if status.state is WmsStates.SUCCEEDED else _refuse_if_queued(session, layout, status)
    with session.off_the_clock():
        run = RunReader(root).read()  # Only now, when nothing writes.
        notes += _make_ready(run)
    info = send(session, layout)
    with contextlib.suppress(OSError):
        (root / RESTART_NOTE).unlink()
    return info.id, run.name, notes


def restart(given: object) -> tuple[str, str, str]:
    """Run again what did not finish; return the new id, name and a message."""
    with Session() as session:
        root = ids.to_directory(session, "" if given is None else given)
        with locked(session, root):
            try:
                new_id, name, notes = _restart(session, root)
            except OSError as error:
                raise PluginError(
                    f"Cannot prepare {root} for a restart: {error}. Mend that and restart again."
                ) from None
    for note in notes:  # bps does not show the message of a restart that worked.
        _LOG.warning("%s", note)
    return new_id, name, "\n".join(notes)
