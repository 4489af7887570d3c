"""Writing a run directory."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

from .. import conventions
from ..files import PRIVATE, read_packaged, replacing, write_bytes, write_text, write_variables
from ..garbage_collection import in_bulk
from . import quoting, syntax
from .model import Description, HTCDag, HTCJob, RunPlan


def _attribute_commands(dag: HTCDag, names: Iterable[str]) -> dict[str, str]:
    """Return the submit commands that give a job some of the run's attributes."""
    return {f"My.{name}": quoting.attribute(dag.attrs[name]) for name in names}


def _summaries_file(dag: HTCDag) -> str:
    """Return the name of the file with the run's summaries, which every submit file includes."""
    return dag.name + conventions.SUMMARIES_SUFFIX


class _SubmitFiles:
    """Writes each submit file, and makes each job's directory, when the first job needs it.

    `place_shared` and `place_separately` are the two kinds of `syntax.Placement`.
    """

    def __init__(self, plan: RunPlan, root: Path) -> None:
        self._root = root
        left_out = (*conventions.SUMMARY_ATTRIBUTES, conventions.SUPERVISOR_ATTRIBUTE)
        short_names = [name for name in plan.dag.attrs if name not in left_out]
        self._run_attrs = _attribute_commands(plan.dag, short_names)
        self._summaries_file = _summaries_file(plan.dag)
        # For each directory that has been made, the way from it to the run directory.
        self._ways_up: dict[str, str] = {}
        # For each shared file that has been written, the way up that it holds.
        self._written: dict[Description, str] = {}

    def _make_directory(self, directory: str) -> str:
        """Make a directory unless that was done, and return the way up from it."""
        up = self._ways_up.get(directory)
        if up is None:
            os.makedirs(f"{self._root}/{directory}", exist_ok=True)
            up = syntax.way_up(directory)
            self._ways_up[directory] = up
        return up

    def _write(self, path: str, commands: dict[str, str], up: str, optional_includes: Iterable[str]) -> None:
        macros = {conventions.RUN_DIR_MACRO: quoting.inside_word(str(self._root)), conventions.TOP_MACRO: up}
        up_from_file = self._make_directory(os.path.dirname(path))
        text = syntax.submit_text(macros | self._run_attrs | commands, up_from_file + self._summaries_file)
        for included in optional_includes:
            text = f"include ifexist : $Fp(SUBMIT_FILE){up_from_file}{included}\n{text}"
        write_text(self._root / path, text)

    def place_shared(self, job: HTCJob) -> tuple[str, Iterable[tuple[str, str]]]:
        """Place a job in the file of its description."""
        description = job.description
        up = self._make_directory(job.directory)
        if description not in self._written:
            self._written[description] = up
            self._write(description.path, description.commands, up, description.optional_includes)
        overrides = job.overrides
        if up != self._written[description]:
            # This job's directory is deeper or shallower than the first job's.
            overrides = (*overrides, (conventions.TOP_MACRO, up))
        return up + description.path, overrides

    def place_separately(self, job: HTCJob) -> tuple[str, Iterable[tuple[str, str]]]:
        """Place a job in a file of its own, which works without DAGMan."""
        up = self._make_directory(job.directory)
        commands = {"JOB": job.node} | job.description.commands | dict(job.overrides)
        self._write(f"{job.directory}/{job.node}.sub", commands, up, job.description.optional_includes)
        return f"{job.node}.sub", ()


def write_node_script(root: Path) -> None:
    """Copy the node script into a run, so that the run outlives the package."""
    path = root / conventions.NODE_SCRIPT
    path.parent.mkdir(exist_ok=True)
    write_text(path, read_packaged("etc/node.sh"))


def _write_values(path: Path, names: Iterable[str]) -> None:
    """Write a values file, and beside it the names in it, which anyone may read."""
    path.parent.mkdir(parents=True, exist_ok=True)
    write_variables(path, sorted(names))
    write_text(path.with_suffix(conventions.NAMES_SUFFIX), "\n".join(sorted(names)) + "\n")


def _write_what_jobs_need(plan: RunPlan, root: Path) -> None:
    """Write the scripts, links, directories and other files that the jobs rely on."""
    write_node_script(root)
    for name, text in plan.scripts.items():
        write_text(root / name, text)
        (root / name).chmod(0o755)
    for name, text in plan.private_files.items():
        write_bytes(root / name, text.encode(), PRIVATE)
    if plan.variable_names:
        _write_values(root / plan.values_file, plan.variable_names)
    for name, target in plan.links.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError):
            (root / name).symlink_to(target)
    for directory in plan.directories:
        os.makedirs(directory, exist_ok=True)
    for name, text in plan.files_if_missing.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        if not os.path.lexists(name):
            write_text(Path(name), text)


def _write_lines(path: Path, lines: Iterable[str]) -> None:
    """Write a file in one step, without holding all of its lines in memory."""
    with replacing(path) as stream:
        stream.writelines(lines)


@in_bulk()
def write_run(plan: RunPlan, root: Path) -> None:
    """Write a run directory.

    The top DAG's file is what makes a directory a run, so it is written last.
    If writing fails part of the way, no half-written run is left to submit.
    """
    root.mkdir(parents=True, exist_ok=True)
    top = plan.dag
    _write_what_jobs_need(plan, root)
    _write_lines(
        root / conventions.DAGMAN_CONFIG, syntax.setting_lines(conventions.TEXT_EVENTS | plan.config)
    )
    _write_lines(root / f"{top.name}{conventions.DATA_IDS_SUFFIX}", syntax.data_id_lines(top.all_jobs()))
    if plan.has_dot_file:
        _write_lines(root / f"{top.name}.dot", syntax.dot_lines(top))

    summaries = _attribute_commands(top, conventions.SUMMARY_ATTRIBUTES)
    _write_lines(root / _summaries_file(top), syntax.setting_lines(summaries))

    submit_files = _SubmitFiles(plan, root)
    place = submit_files.place_separately if plan.has_per_job_files else submit_files.place_shared
    if top.supervisor:
        submit_files.place_separately(top.supervisor)
    for dag in top.walk():
        (root / dag.directory).mkdir(parents=True, exist_ok=True)
        _write_lines(root / dag.directory / f"{dag.name}.dag", syntax.dag_lines(dag, plan.config, place))
