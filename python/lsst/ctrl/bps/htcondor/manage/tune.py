"""Changing the memory request of a label, in a live or stopped run."""

from __future__ import annotations

import dataclasses
import time
from pathlib import Path

from lsst.ctrl.bps import WmsStates

from .. import expressions
from ..conventions import HELD_FOR_MEMORY, MEMORY_AT_START, MEMORY_REACHED, MEMORY_TUNED, MEMORY_TUNED_AT
from ..errors import BadInputError, DeniedError, PluginError
from ..files import read_text, write_text
from ..pool.schedd import Schedd
from ..pool.session import Session
from ..rundir.dagfile import submit_paths
from ..rundir.reader import RunReader
from ..rundir.run import Run
from ..rundir.submitfile import with_commands
from . import ids
from .lock import locked


@dataclasses.dataclass(frozen=True, slots=True)
class Change:
    """What tuning touches."""

    root: Path
    is_live: bool
    unfinished: int
    files: int
    queued: int
    held: int


def _submit_files(run: Run, label: str) -> tuple[int, dict[Path, str]]:
    """Return the number of a label's unfinished jobs, and their files' text."""
    jobs = [job for job in run.jobs if job.node.label == label]
    if not jobs:
        raise BadInputError(f"The run has no label {label!r}. It has: {', '.join(run.counts())}.")
    # The final job runs again at each restart.
    nodes = [job.node for job in jobs if job.state is not WmsStates.SUCCEEDED or job.node.is_final]
    if not nodes or run.status.state is WmsStates.SUCCEEDED:
        raise BadInputError(f"All jobs of {label!r} have succeeded, so there is nothing to tune.")
    texts = {path: read_text(path) for path in submit_paths(nodes)}
    for path, text in texts.items():
        if not any(
            line.startswith("request_memory = ") and MEMORY_TUNED in line for line in text.split("\n")
        ):
            raise BadInputError(
                f"{path} has no memory request of this plugin's making: another package wrote it,"
                " or requestMemory was not set, or profile.condor overrides it. Edit it by hand."
            )
    return len(nodes), texts


def _edit_queue(schedd: Schedd, constraint: str, memory: int) -> None:
    stale = expressions.all_of(constraint, f"{MEMORY_TUNED} =!= {memory}")
    for _ in range(2):  # A job may have been submitted meanwhile.
        schedd.edit(constraint, MEMORY_TUNED, str(memory))
        if not schedd.query(stale, ["ClusterId"], limit=1):
            break
    else:
        raise DeniedError(f"Permission denied by {schedd}: the run's jobs cannot be edited.")
    # Jobs that had climbed above the new base come down to it.
    above = expressions.all_of(constraint, f"JobStatus != {ids.RUNNING} && RequestMemory > {memory}")
    for name in (MEMORY_REACHED, f"MATCH_EXP_{MEMORY_AT_START}"):
        schedd.edit(above, name, "0")


def _apply(
    session: Session, texts: dict[Path, str], memory: int, schedd: Schedd | None, constraint: str
) -> None:
    """Change the files, and then the queue, so that no job slips between."""
    written = []
    commands = {f"My.{MEMORY_TUNED}": str(memory), f"My.{MEMORY_TUNED_AT}": str(int(time.time()))}
    try:
        with session.off_the_clock():
            for path, text in texts.items():
                write_text(path, with_commands(text, commands))
                written.append(path)
        if schedd:
            _edit_queue(schedd, constraint, memory)
    except BaseException:
        for path in written:
            write_text(path, texts[path])
        raise


def _tune(session: Session, root: Path, label: str, memory: int, dry_run: bool) -> Change:
    with session.off_the_clock():
        run = RunReader(root).read()
        unfinished, texts = _submit_files(run, label)
    is_live = not run.status.is_over and run.status.state is not WmsStates.UNREADY
    schedd = ids.home_schedd(session, root) if is_live else None
    constraint = expressions.all_of(
        ids.in_directory(root),
        f"bps_job_label =?= {expressions.string(label)}",
        ids.IS_ALIVE,
    )
    queued = schedd.query(constraint, [HELD_FOR_MEMORY]) if schedd else []
    held = sum(bool(ad.get(HELD_FOR_MEMORY)) for ad in queued)
    if not dry_run:
        _apply(session, texts, memory, schedd, constraint)
        if schedd and held:
            schedd.act("Release", expressions.all_of(constraint, HELD_FOR_MEMORY), "Tuned by bps-htcondor")
    return Change(root, is_live, unfinished, len(texts), len(queued), held)


def tune(given: object, label: str, memory: int, dry_run: bool, everywhere: bool = False) -> Change:
    """Give a label's unfinished jobs a new base request, or change nothing."""
    with Session() as session:
        root = ids.to_directory(session, given, everywhere)
        try:
            if dry_run:
                return _tune(session, root, label, memory, dry_run)
            with locked(session, root):
                return _tune(session, root, label, memory, dry_run)
        except OSError as error:
            raise PluginError(f"Nothing was changed: {error}") from None
