"""Preparing a run's DAGs to go on from where they stopped.

DAGMan's own rescue files will not do: a crash leaves none, and they call a
non-blocking group done whatever became of its jobs.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path

from lsst.ctrl.bps import WmsStates

from .. import conventions
from ..dag import quoting, syntax
from ..dag.writer import write_node_script
from ..files import open_text, replacing, write_text
from ..rundir.attempts import read_attempts
from ..rundir.dagfile import Kind, Node, submit_paths
from ..rundir.layout import rescue_files
from ..rundir.run import Dag, Run
from ..rundir.submitfile import Ladder, read_commands, set_commands

_FOREIGN_POST = re.compile(r"SCRIPT POST (\S+) (/.*/(final|subdag)_post\.sh) ")
_FOREIGN_CHECK = re.compile(rf'JOB ({conventions.CHECK_PREFIX}(\S+)) "(/.*)" DIR "(.*)"')


def _is_complete(dag: Dag) -> bool:
    finished = done_nodes(dag)
    return all(
        job.state is WmsStates.SUCCEEDED if job.node.kind is Kind.FINAL else job.node.node in finished
        for job in dag.jobs
        if job.node.kind in (Kind.PAYLOAD, Kind.FINAL, Kind.SUBDAG)
    )


def done_nodes(dag: Dag) -> dict[str, None]:
    """Return the nodes that need not run again, in the DAG's order."""
    done = {job.node.node: job.node.kind for job in dag.jobs if job.state is WmsStates.SUCCEEDED}
    for job in dag.jobs:
        name = job.node.node
        if job.node.kind is Kind.SUBDAG and not (
            name in done and name in dag.inner and _is_complete(dag.inner[name])
        ):
            done.pop(name, None)
            done.pop(conventions.CHECK_PREFIX + name, None)
            done.pop(conventions.READY_PREFIX + name, None)
    return {name: None for name, kind in done.items() if kind not in (Kind.FINAL, Kind.SERVICE)}


def unfinished(dag: Dag) -> Iterator[tuple[Dag, dict[str, None]]]:
    """Yield each DAG that will run again, with its nodes that will not."""
    done = done_nodes(dag)
    yield dag, done
    for name, inner in dag.inner.items():
        if name not in done:
            yield from unfinished(inner)


def _ordering_lines(dag: Dag, done: dict[str, None]) -> Iterator[str]:
    """Keep failed groups in order, though those between them are done."""
    groups = {job.node.node for job in dag.jobs if job.node.kind is Kind.SUBDAG}
    later: dict[str, list[str]] = {}
    for parent, children in dag.file.edges() if groups else ():
        if parent in groups:
            later.setdefault(parent, []).extend(groups.intersection(children))
    for group in sorted(groups.difference(done)):
        seen = set(later.get(group, ()))
        frontier = [child for child in seen if child in done]
        while frontier:
            for child in sorted(set(later.get(frontier.pop(), ())) - seen):
                seen.add(child)
                if child in done:
                    frontier.append(child)
                else:
                    yield f"PARENT {group} CHILD {child}\n"


def _memory_lines(run: Run, dag: Dag, nodes: dict[str, Node]) -> Iterator[str]:
    """Start each job on the rung of the memory ladder that it had reached."""
    for name, attempts in read_attempts(run, dag, nodes).items():
        killed = [attempt for attempt in attempts if attempt.climbed and attempt.request]
        commands = read_commands(nodes[name].path) if killed else {}
        tuned_at = int(commands.get(f"My.{conventions.MEMORY_TUNED_AT}", 0))  # That started the ladder anew.
        killed = [attempt for attempt in killed if (attempt.end or 0) > tuned_at]
        if killed and (ladder := Ladder.of(commands)):
            reached = max(int((a.request or 0) * (ladder.multiplier if a.released else 1)) for a in killed)
            yield syntax.vars_line(
                name, [(f"My.{conventions.MEMORY_REACHED}", str(min(reached, ladder.limit)))]
            )
        elif not dag.file.is_ours and "pow(" in (request := commands.get("request_memory", "")):
            reached = max(attempt.request or 0 for attempt in attempts)
            yield syntax.vars_line(name, [("request_memory", f"max({{{reached}, {request}}})")])


def _adopt(line: str, directories: dict[str, str]) -> str:
    """Replace a helper of the package that wrote the run, if that is gone."""
    if (match := _FOREIGN_POST.match(line)) and not os.access(match[2], os.X_OK):
        arguments = "final $JOB $DAG_STATUS $RETURN" if match[3] == "final" else "record $JOB $RETURN"
        return syntax.script_line("POST", match[1], directories.get(match[1], ""), arguments)
    if (match := _FOREIGN_CHECK.match(line)) and not Path(match[3]).exists():
        check = syntax.script_line("PRE", match[1], "", f"check $JOB {match[4]}/{match[2]}.status.txt")
        return f'JOB {match[1]} "noop.sub" NOOP\n{check}'
    return line


def _rewrite_dag(run: Run, dag: Dag, additions: list[str]) -> None:
    root = str(run.layout.root)
    scripted = (job.node for job in dag.jobs if job.node.node in dag.file.with_post)
    directories = {node.node: node.directory.removeprefix(root).lstrip("/") for node in scripted}
    with open_text(dag.file.path) as old, replacing(dag.file.path) as new:
        for line in old:
            if line.startswith(conventions.RESTART_MARK):
                break
            line = line if line.endswith("\n") else line + "\n"
            new.write(line if dag.file.is_ours else _adopt(line, directories))
        if additions:
            new.writelines(
                [f"{conventions.RESTART_MARK} Each restart replaces the lines below.\n", *additions]
            )


def prepare_again(run: Run, dag: Dag, done: dict[str, None]) -> list[str]:
    """Write a DAG's rescue file and mend its other files; return warnings.

    No step changes what the directory reports, and each can be repeated.
    """
    root, path = run.layout.root, dag.file.path
    if (rescues := rescue_files(path)) or done:
        text = "".join(["# Written by bps restart.\n", *(f"DONE {name}\n" for name in done)])
        write_text(rescues[-1] if rescues else Path(f"{path}.rescue001"), text)
    kinds = (Kind.PAYLOAD, Kind.FINAL, Kind.SERVICE)
    nodes = {
        job.node.node: job.node for job in dag.jobs if job.node.kind in kinds and job.node.node not in done
    }
    for directory in {job.node.directory for job in dag.jobs}:  # A copy may lack the empty ones.
        os.makedirs(directory, exist_ok=True)
    if not (root / conventions.NODE_SCRIPT).exists():
        write_node_script(root)
    _rewrite_dag(run, dag, [*_ordering_lines(dag, done), *_memory_lines(run, dag, nodes)])

    here, missing = quoting.inside_word(str(root)), []
    for file in submit_paths(nodes.values()):
        commands = read_commands(file)
        if not commands:
            missing.append(file)
        elif commands.get(conventions.RUN_DIR_MACRO, here) != here:
            set_commands(file, {conventions.RUN_DIR_MACRO: here})
    return (
        [f"{len(missing)} submit files, such as {missing[0]}, are missing, so their jobs will fail."]
        if missing
        else []
    )
