"""Writing a run directory."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Iterable
from importlib import resources
from pathlib import Path

from .. import conventions
from ..files import open_text, replacing, write_text
from ..garbage_collection import in_bulk
from . import quoting, syntax
from .model import Description, HTCJob, RunPlan


class _SubmitFiles:
    """Writes each submit file when its first job comes by."""

    def __init__(self, plan: RunPlan, root: Path) -> None:
        self._root = root
        self._attrs = {f"My.{name}": quoting.attribute(value) for name, value in plan.dag.attrs.items()}
        self._ways_up: dict[Description, str] = {}
        self._enter = functools.cache(self._make_directory)

    def _make_directory(self, directory: str) -> str:
        os.makedirs(f"{self._root}/{directory}", exist_ok=True)
        return syntax.way_up(directory)

    def _write(self, path: str, commands: dict[str, str], up: str) -> None:
        macros = {conventions.RUN_DIR_MACRO: quoting.inside_word(str(self._root)), conventions.TOP_MACRO: up}
        self._enter(os.path.dirname(path))
        write_text(self._root / path, syntax.submit_text(macros | self._attrs | commands))

    def shared(self, job: HTCJob) -> tuple[str, Iterable[tuple[str, str]]]:
        """Place a job in the file of its description."""
        description, up = job.description, self._enter(job.directory)
        if description not in self._ways_up:
            self._ways_up[description] = up
            self._write(description.path, description.commands, up)
        if up != self._ways_up[description]:
            return up + description.path, (*job.overrides, (conventions.TOP_MACRO, up))
        return up + description.path, job.overrides

    def separate(self, job: HTCJob) -> tuple[str, Iterable[tuple[str, str]]]:
        """Place a job in a file of its own, which works without DAGMan."""
        commands = {"JOB": job.node} | job.description.commands | dict(job.overrides)
        self._write(f"{job.directory}/{job.node}.sub", commands, self._enter(job.directory))
        return f"{job.node}.sub", ()


def write_node_script(root: Path) -> None:
    """Copy the node script into a run, so that the run outlives the package."""
    path = root / conventions.NODE_SCRIPT
    path.parent.mkdir(exist_ok=True)
    write_text(path, (resources.files("lsst.ctrl.bps.htcondor") / "etc" / "node.sh").read_text())


def _write_extras(plan: RunPlan, root: Path) -> None:
    write_node_script(root)
    write_text(root / conventions.DAGMAN_CONFIG, "".join(f"{k} = {v}\n" for k, v in plan.config.items()))
    for name, text in plan.scripts.items():
        write_text(root / name, text)
        (root / name).chmod(0o755)
    for name, target in plan.links.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError):
            (root / name).symlink_to(target)
    for directory in plan.directories:
        os.makedirs(directory, exist_ok=True)
    for name, text in plan.seed_files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError), open_text(Path(name), "x") as stream:
            stream.write(text)
    with replacing(root / f"{plan.dag.name}{conventions.DATA_IDS_SUFFIX}") as stream:
        stream.writelines(syntax.data_id_lines(plan.dag.all_jobs()))
    if plan.dot:
        with replacing(root / f"{plan.dag.name}.dot") as stream:
            stream.writelines(syntax.dot_lines(plan.dag))


@in_bulk()
def write_run(plan: RunPlan, root: Path) -> None:
    """Write a run directory. The top DAG comes last: it makes this a run."""
    root.mkdir(parents=True, exist_ok=True)
    _write_extras(plan, root)
    files = _SubmitFiles(plan, root)
    for dag in plan.dag.walk():
        (root / dag.directory).mkdir(parents=True, exist_ok=True)
        with replacing(root / dag.directory / f"{dag.name}.dag") as stream:
            stream.writelines(
                syntax.dag_lines(dag, plan.config, files.separate if plan.per_job_files else files.shared)
            )
