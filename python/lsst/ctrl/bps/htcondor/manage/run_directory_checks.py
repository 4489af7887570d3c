"""Making sure that ``prepare`` writes over no run that has been submitted."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from lsst.ctrl.bps import WmsStates

from .. import conventions
from ..dag import names
from ..dag.directories import check_directory, check_links
from ..dag.model import RunPlan
from ..errors import BadInputError
from ..lookup.lock import locked
from ..pool.session import Session
from ..rundir.layout import attempt_file, find_layout, format_version, has_dag, rescue_files
from ..rundir.states.run_status import read_status
from ..shell_words import shell_word
from .batch_submission import awaits_payload

# The directories of a run from which a relative path leads back to it.
_FOLDERS = ("jobs", "links", "subdags", "submit")


def _directories(plan: RunPlan) -> set[str]:
    """Return the directories in `_FOLDERS` that a run will use."""
    dags = list(plan.dag.walk())
    jobs = [job for dag in dags for job in (*dag.own_jobs(), *dag.services)]
    files = {job.description.path for job in jobs} | plan.links.keys()
    return (
        {dag.directory for dag in dags} | {job.directory for job in jobs} | set(map(os.path.dirname, files))
    )


def _refuse_if_submitted(root: Path) -> None:
    if not has_dag(root):
        return
    layout = find_layout(root)
    status = read_status(layout)
    if status.state is not WmsStates.UNREADY or layout.backups() or rescue_files(layout.dag):
        raise BadInputError(
            f"{root} holds a run that has been submitted, and preparing would overwrite it. Nothing was"
            " changed. Set another submitPath. To run the unfinished jobs of that run, once it has stopped:"
            f" bps restart --id {shell_word(root)}"
        )


def _discard_prepared_dags(root: Path, name: str) -> None:
    """Delete the DAG files that were never submitted, as their other files are about to be replaced."""
    payload = name.removesuffix(conventions.CONTROL_SUFFIX)
    own_payload = f"{names.file_name(payload)}.dag" if payload != name else None
    for dag in root.glob("*.dag"):
        if dag.name != own_payload and format_version(dag) > 0:
            attempt_file(dag, ".condor.sub").unlink(missing_ok=True)
            dag.unlink()


@contextlib.contextmanager
def ready_for(name: str, plan: RunPlan, root: Path) -> Iterator[None]:
    """Refuse a directory that a workflow must not be written to, or keep others out for a ``with`` block."""
    check_directory(str(root))
    if any(os.path.lexists(root / folder) for folder in _FOLDERS):
        check_links(str(root), _directories(plan))
    if awaits_payload(root, name):
        # This is a job of the run. It takes no lock, or a command such as "tune" would make it fail.
        yield
        return
    _refuse_if_submitted(root)  # The lock is a file, and a run that is refused must not get one.
    root.mkdir(parents=True, exist_ok=True)
    with Session() as session, locked(session, root):
        _refuse_if_submitted(root)
        _discard_prepared_dags(root, name)
        yield
