"""Writing the changes in force into a run's DAG files and submit files. Each function can be repeated."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Iterable, Set
from pathlib import Path

from lsst.ctrl.bps import WmsStates

from .. import conventions
from ..dag import quoting
from ..dag.stored_dag import read_prepared, write_amended
from ..dag.writer import write_node_script
from ..files import write_text
from ..rundir.dagman.dagfile import PAYLOAD_KINDS, Kind
from ..rundir.journal.changes import Journal
from ..rundir.layout import size_of
from ..rundir.run import Dag, Job, Run
from ..rundir.submitfile import read_commands, set_commands
from ..rundir.supervisor_files import DutyName, read_duties
from ..translate.supervisor import SUPERVISOR_SCRIPTS, supervisor_script
from . import dagman_files, final_script, older_formats
from .backup import back_up, begin_backup
from .dag_in_force import dag_in_force
from .dependants import Dependants
from .memory_floor import floor_commands
from .remaining_work import Work, has_ended, has_unlogged_failure, work_at_reload, work_at_restart
from .tuned_settings import job_attributes


def _write_dag(work: Work, journal: Journal) -> None:
    """Write the file that a DAGMan reads. Nothing else does, once the run is prepared and up to date."""
    commands_of = functools.cache(read_commands)
    variables = {}
    for job in work.dag.jobs:
        node = job.node
        is_to_run = node.kind in PAYLOAD_KINDS and node.node not in work.done
        tune = journal.tunes.get(node.label)
        if job.tries and is_to_run and (floor := floor_commands(job, commands_of(node.path), tune)):
            variables[node.node] = floor
    prepared = read_prepared(work.dag.file.path)
    in_force = dag_in_force(prepared, work, journal, variables)
    write_amended(work.dag.file.path, prepared, in_force, work.amendments.to_json())


def write_submit_files(run: Run, jobs: Iterable[Job], journal: Journal) -> list[str]:
    """Give some jobs' files what was tuned, and the run's directory as it is now. Return warnings."""
    missing = []
    for path, label in {job.node.path: job.node.label for job in jobs}.items():
        present = read_commands(path)
        attributes = job_attributes(journal.tunes[label]) if label in journal.tunes else {}
        wanted = {f"My.{name}": value for name, value in attributes.items()}
        if conventions.RUN_DIR_MACRO in present:
            wanted[conventions.RUN_DIR_MACRO] = quoting.inside_word(str(run.path))
        if label == conventions.FINAL_LABEL and (cpus := journal.tuned("cpus").get(label)):
            final_script.follow_cpus(run.path, present, cpus)
        if not present:
            missing.append(path)
        elif not wanted.items() <= present.items():
            set_commands(path, wanted)
    if not missing:
        return []
    return [f"{len(missing)} submit files, such as {min(missing)}, are missing, so their jobs will fail."]


def dags_unfit_for_recovery(run: Run) -> list[Dag]:
    """Return the DAGs whose DAGMan would give failed jobs another go, or not end, and that can be changed."""
    found = []
    for dag in run.top.walk():
        jobs = [job for job in dag.jobs if job.node.kind is Kind.PAYLOAD and has_unlogged_failure(job)]
        has_unknown_failure = any(job.node.node not in dag.file.amendments.left_out for job in jobs)
        has_begun_final = any(job.node.is_final and job.node.node in dag.logged for job in dag.jobs)
        if (has_unknown_failure or has_begun_final) and dag.file.is_ours:
            found.append(dag)
    return found


def write_live_dags(
    run: Run, journal: Journal, dependants: Dependants, paths: Set[Path], are_stopped: bool
) -> None:
    """Write some DAGs of a live run, and those of the groups that the change gives more work.

    Parameters
    ----------
    run : `Run`
        The run, with its tries.
    journal : `Journal`
        Its changes, the one that is being made included.
    dependants : `Dependants`
        The jobs that this change runs again or bypasses, and what follows from that.
    paths : `~collections.abc.Set` [`pathlib.Path`]
        The DAGs' files.
    are_stopped : `bool`
        Whether their DAGMans stand still. If not, the change must leave the fate of every job as it is.
    """
    for dag in run.top.walk():
        if any((str(dag.file.path), node) in dependants.freed for node in dag.file.amendments.left_out):
            paths = {*paths, dag.file.path}
    groups = {job.node.path: job for dag in run.top.walk() for job in dag.jobs if job.node.node in dag.inner}
    all_work = work_at_reload(run, journal, dependants)
    for work in all_work:
        if work.runs_again:
            dagman_files.reopen(run.layout, work.dag.file.path)

    # The outer DAGs go first. Until the innermost is written, its jobs are reported as before.
    for work in all_work:
        path = work.dag.file.path
        is_over = path in groups and has_ended(groups[path])
        if work.runs_again or (path in paths and are_stopped and not is_over):
            amendments = dataclasses.replace(work.amendments, output_size=size_of(run.layout.output(path)))
            _write_dag(dataclasses.replace(work, amendments=amendments), journal)
            dagman_files.forget_failures(run.layout, path)
        elif path in paths:
            _write_dag(work, journal)


def _renew_supervisor_script(root: Path) -> None:
    """Have a run's supervisor use the Python that is running now, since its own may be gone."""
    for script in SUPERVISOR_SCRIPTS:
        if (root / script).exists():
            write_text(root / script, supervisor_script())


def write_next_attempt(run: Run, journal: Journal, only: Dependants | None) -> list[str]:
    """Back a stopped run up, and prepare it to do all that is left, or ``only`` a retry. Return warnings.

    No step changes what the directory reports.
    """
    all_work = work_at_restart(run, journal, only)
    if run.state is not WmsStates.UNREADY:
        backup = begin_backup(run.layout)
        for work in all_work:
            back_up(run.layout, work.dag, backup)
    write_node_script(run.path)
    _renew_supervisor_script(run.path)
    if DutyName.MACHINES in read_duties(run.path) and not (run.path / conventions.SHUT_OUT_FILE).exists():
        write_text(run.path / conventions.SHUT_OUT_FILE, "")  # The DAGMan of 23.9 submits no job without it.
    if journal.ever_bypassed:  # Formats 2 and 3 may lack it.
        final_script.add_transfer(run.path)
    warnings = older_formats.upgrade(run)

    to_run = []
    for work in all_work:
        dagman_files.write_rescue_file(work.dag.file.path, work.done)
        for directory in {job.node.directory for job in work.dag.jobs}:  # A copy may lack the empty ones.
            os.makedirs(directory, exist_ok=True)
        _write_dag(work, journal)
        real_jobs = [job for job in work.dag.jobs if job.node.kind in (*PAYLOAD_KINDS, Kind.SERVICE)]
        to_run += [job for job in real_jobs if job.node.node not in work.done]
    return warnings + write_submit_files(run, to_run, journal)
