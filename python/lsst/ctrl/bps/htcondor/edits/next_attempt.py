"""Preparing a run's DAGs to go on from where they stopped.

DAGMan's own rescue files will not do. A crash leaves none, and they call a
non-blocking group done whatever became of its jobs.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Set
from pathlib import Path

from lsst.ctrl.bps import WmsStates

from .. import conventions
from ..dag import quoting, syntax
from ..dag.writer import write_node_script
from ..files import open_text, replacing, write_text
from ..rundir.dagman.amendments import Amendments
from ..rundir.dagman.dagfile import Kind, submit_paths
from ..rundir.journal.tune_entries import Tuning
from ..rundir.layout import rescue_files
from ..rundir.run import Dag, Job, Run
from ..rundir.submitfile import read_commands, set_commands
from .amended_dag import with_amendments, without_amendments
from .format_upgrade import upgrade
from .restart_memory import memory_lines, write_tuning
from .unfinished_posts import with_only_posts

# The lines in which the published plugin's DAGs use files of its installation.
_FOREIGN_POST = re.compile(r"SCRIPT POST (?P<node>\S+) (?P<script>/.*/(?P<kind>final|subdag)_post\.sh) ")
_FOREIGN_CHECK = re.compile(
    rf'JOB (?P<node>{conventions.CHECK_PREFIX}(?P<group>\S+)) "(?P<file>/.*)" DIR "(?P<directory>.*)"'
)


def _is_complete(dag: Dag) -> bool:
    """Say whether every job of a DAG, and of those inside it, has succeeded."""
    done = done_nodes(dag)
    for job in dag.jobs:
        if job.node.kind is Kind.FINAL and job.state is not WmsStates.SUCCEEDED:
            return False
        if job.node.kind in (Kind.PAYLOAD, Kind.SUBDAG) and job.node.node not in done:
            return False
    return True


def done_nodes(dag: Dag) -> set[str]:
    """Return the nodes that need not run again. The final job and the provisioning job always do."""
    always_run = (Kind.FINAL, Kind.SERVICE)
    done = {
        job.node.node
        for job in dag.jobs
        if job.state is WmsStates.SUCCEEDED and not job.owes_post and job.node.kind not in always_run
    }
    # A join node runs again too. If it were done, its children would not wait for a parent that is not.
    done -= {node for node in done if node.startswith(conventions.JOIN_PREFIX)}
    for group in [job.node.node for job in dag.jobs if job.node.kind is Kind.SUBDAG]:
        is_complete = group in done and group in dag.inner and _is_complete(dag.inner[group])
        if not is_complete:
            done -= {group, conventions.CHECK_PREFIX + group, conventions.READY_PREFIX + group}
    return done


def unfinished(dag: Dag) -> Iterator[tuple[Dag, set[str]]]:
    """Yield each DAG that will run again, with those of its nodes that will not."""
    done = done_nodes(dag)
    yield dag, done
    for name, inner in dag.inner.items():
        if name not in done:
            yield from unfinished(inner)


def _ordering_lines(dag: Dag, done: Set[str]) -> Iterator[str]:
    """Yield the edges that keep unfinished groups in order, though the groups between them are done."""
    groups = {job.node.node for job in dag.jobs if job.node.kind is Kind.SUBDAG}
    if not groups:
        return
    next_groups: dict[str, set[str]] = {group: set() for group in groups}
    for parents, children in dag.file.declared_edges():
        for parent in groups.intersection(parents):
            next_groups[parent] |= groups.intersection(children)

    for group in sorted(groups - done):
        seen = set(next_groups[group])
        to_pass = [other for other in seen if other in done]
        while to_pass:
            for later in sorted(next_groups[to_pass.pop()] - seen):
                seen.add(later)
                if later in done:
                    to_pass.append(later)
                else:
                    yield syntax.edge_line(group, [later])


def _without_foreign_files(line: str, directories: dict[str, str]) -> str:
    """Return a line of the published plugin's DAG, with our script in place of one that is gone."""
    post = _FOREIGN_POST.match(line)
    if post and not os.access(post["script"], os.X_OK):
        arguments = "final $JOB $DAG_STATUS $RETURN" if post["kind"] == "final" else "record $JOB $RETURN"
        return syntax.script_line("POST", post["node"], directories.get(post["node"], ""), arguments)
    check = _FOREIGN_CHECK.match(line)
    if check and not Path(check["file"]).exists():
        status_file = f"{check['directory']}/{check['group']}.status.txt"
        script = syntax.script_line("PRE", check["node"], "", f"check $JOB {status_file}")
        return f'JOB {check["node"]} "noop.sub" NOOP\n{script}'
    return line


def _lines_for_restart(
    run: Run, dag: Dag, old: Iterable[str], only_posts: Set[str], additions: list[str]
) -> Iterator[str]:
    """Yield the lines of a DAG file, in which what an earlier restart added is replaced."""
    with_post = [job.node for job in dag.jobs if job.node.node in dag.file.with_post]
    directories = {node.node: node.directory.removeprefix(str(run.path)).lstrip("/") for node in with_post}
    for line in with_only_posts(without_amendments(old), only_posts):
        if line.startswith(conventions.RESTART_MARK):
            break
        yield line if dag.file.is_ours else _without_foreign_files(line, directories)
    if additions:
        yield f"{conventions.RESTART_MARK} Each restart replaces the lines below.\n"
        yield from additions


def _rewrite_dag(run: Run, dag: Dag, additions: list[str], amendments: Amendments) -> None:
    """Replace all that earlier restarts, retries and skips have changed in a DAG file."""
    only_posts = {job.node.node for job in dag.jobs if job.owes_post} - amendments.barred.keys()
    with open_text(dag.file.path) as old, replacing(dag.file.path) as new:
        lines = _lines_for_restart(run, dag, old, only_posts, additions)
        new.writelines(with_amendments(lines, dag.file, amendments))


def _write_rescue_file(dag: Dag, done: Set[str]) -> None:
    """Replace the rescue file that DAGMan will read, which is the last."""
    existing = rescue_files(dag.file.path)
    if not existing and not done:
        return
    lines = [f"DONE {job.node.node}\n" for job in dag.jobs if job.node.node in done]
    path = existing[-1] if existing else Path(f"{dag.file.path}.rescue001")
    write_text(path, "# Written by bps restart.\n" + "".join(lines))


def _follow_move(run: Run, jobs: list[Job]) -> list[str]:
    """Point the jobs' submit files at the run directory, which may have moved. Return warnings."""
    here = quoting.inside_word(str(run.path))
    missing = []
    for file in submit_paths(job.node for job in jobs):
        commands = read_commands(file)
        if not commands:
            missing.append(file)
        elif commands.get(conventions.RUN_DIR_MACRO, here) != here:
            set_commands(file, {conventions.RUN_DIR_MACRO: here})
    if not missing:
        return []
    return [f"{len(missing)} submit files, such as {missing[0]}, are missing, so their jobs will fail."]


def prepare_again(
    run: Run, dag: Dag, done: Set[str], tunings: Mapping[str, Tuning], amendments: Amendments
) -> list[str]:
    """Write a DAG's rescue file and bring its other files up to date. Return warnings.

    No step changes what the directory reports, and each can be repeated.
    """
    _write_rescue_file(dag, done)
    for directory in {job.node.directory for job in dag.jobs}:  # A copy may lack the empty ones.
        os.makedirs(directory, exist_ok=True)
    if not (run.path / conventions.NODE_SCRIPT).exists():
        write_node_script(run.path)
    upgrade(run.path, dag, done)
    real_jobs = (Kind.PAYLOAD, Kind.FINAL, Kind.SERVICE)
    to_run = [job for job in dag.jobs if job.node.kind in real_jobs and job.node.node not in done]
    for tuning in tunings.values():
        write_tuning(to_run, tuning)
    additions = [*_ordering_lines(dag, done), *memory_lines(to_run, dag.file.is_ours, tunings)]
    _rewrite_dag(run, dag, additions, amendments)
    return _follow_move(run, to_run)
