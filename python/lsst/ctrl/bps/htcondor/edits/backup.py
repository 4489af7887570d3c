"""Moving DAGMan's files of one attempt to ``backups/NNN``, before a restart."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
from pathlib import Path

from ..files import write_text
from ..rundir.damage import Damage
from ..rundir.events.event_log import EventLog
from ..rundir.layout import RESTART_NOTE, Layout, attempt_file, rescue_files, size_of
from ..rundir.run import Dag

_OF_ONE_ATTEMPT = (".nodes.log", ".node_status", ".metrics", ".dagman.out", ".lock", ".halt")


def _copy(source: Path, target: Path) -> None:
    """Copy a file, unless a restart that was cut short has done so."""
    if source.exists() and not target.exists():
        shutil.copy2(source, f"{target}.tmp")
        os.replace(f"{target}.tmp", target)


def _next_number(layout: Layout) -> int:
    if layout.unfinished_backup:
        return int(layout.unfinished_backup.name)
    earlier = layout.backups()
    return int(earlier[-1].name) + 1 if earlier else 1


def begin_backup(layout: Layout) -> Path:
    """Make the backup's directory, and leave the note that sends readers there until the submission."""
    number = _next_number(layout)
    backup = layout.root / "backups" / f"{number:03d}"
    backup.mkdir(parents=True, exist_ok=True)
    for path in (layout.dagman_log, layout.info):
        _copy(path, layout.in_backup(backup, path))

    log = EventLog(layout.dagman_log).update()
    if log.damage in (Damage.CUT_OFF, Damage.GARBLED, Damage.STRANGE):
        # The next event would be glued to the half of one that the log ends with.
        os.truncate(log.path, log.offset)
    write_text(layout.root / RESTART_NOTE, json.dumps({"backup": number, "log_size": size_of(log.path)}))
    return backup


def back_up(layout: Layout, dag: Dag, backup: Path) -> None:
    """Put one DAG's files into a backup."""
    path = dag.file.path
    layout.in_backup(backup, path).parent.mkdir(parents=True, exist_ok=True)

    for rewritten in (path, *rescue_files(path)[-1:]):
        _copy(rewritten, layout.in_backup(backup, rewritten))
    # The group's inputs may have been made without a job that was skipped then, and runs now.
    for ready in path.parent.glob("*.ready") if path.parent != layout.root else ():
        ready.unlink()

    # A log that the site keeps elsewhere is copied, and before the file that says where it is goes.
    usual_log = attempt_file(path, ".nodes.log")
    if not usual_log.exists():
        _copy(layout.node_log(path), layout.in_backup(backup, usual_log))

    # All attempts of the top DAG share one log of their DAGMan jobs.
    suffixes = _OF_ONE_ATTEMPT if path == layout.dag else (*_OF_ONE_ATTEMPT, ".dagman.log")
    for suffix in suffixes:
        with contextlib.suppress(FileNotFoundError):
            os.replace(attempt_file(path, suffix), layout.in_backup(backup, attempt_file(path, suffix)))
