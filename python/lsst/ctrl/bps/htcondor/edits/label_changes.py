"""Putting a label's tuned CPUs, disk, priority and limit into the files of a run."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

from ..dag import names
from ..files import open_text, replacing
from ..rundir.dagman.dagfile import Kind, submit_paths
from ..rundir.journal.tune_entries import LabelChange, read_label_changes
from ..rundir.run import Dag, Run
from ..rundir.submitfile import read_commands, set_commands

_KIB_PER_MIB = 1024


def job_attributes(change: LabelChange) -> dict[str, str]:
    """Return the attributes that a change gives a job, whether it is queued or not yet submitted."""
    disk = None if change.disk is None else change.disk * _KIB_PER_MIB
    values = {"RequestCpus": change.cpus, "RequestDisk": disk, "JobPrio": change.priority}
    return {name: str(value) for name, value in values.items() if value is not None}


def needs_dagman(change: LabelChange) -> bool:
    """Say whether a change is to the order or the number of the jobs that DAGMan submits."""
    return change.priority is not None or change.max_running is not None


def _write_submit_files(run: Run, change: LabelChange) -> None:
    # An attribute wins over a command such as request_disk, also over one that a node's VARS line sets.
    commands = {f"My.{name}": value for name, value in job_attributes(change).items()}
    for path in submit_paths(job.node for job in run.jobs if job.node.label == change.label):
        present = read_commands(path)
        if present and not commands.items() <= present.items():
            set_commands(path, commands)


def _node_settings(change: LabelChange) -> dict[str, object]:
    """Return the lines that a change gives each node, by keyword."""
    settings: dict[str, object] = {}
    if change.priority is not None:
        settings["PRIORITY"] = change.priority
    if change.max_running is not None:
        settings["CATEGORY"] = names.throttle_name(change.label)
    return settings


def _changed_lines(lines: Iterable[str], changes: Mapping[str, LabelChange]) -> Iterator[str]:
    """Yield the lines of a DAG file, with new ones after each node that has a change, and without the old."""
    distinct = set(changes.values())
    settings = {change: _node_settings(change) for change in distinct}
    limited = {change for change in distinct if change.max_running is not None}
    categories = {names.throttle_name(change.label) for change in limited}
    for line in lines:
        keyword, _, rest = line.partition(" ")
        name = rest.partition(" ")[0]
        if keyword == "MAXJOBS" and name in categories:
            continue
        change = changes.get(name)
        if change is not None and keyword in settings[change]:
            continue
        yield line
        if change is not None and keyword == "JOB":
            yield from (f"{word} {name} {value}\n" for word, value in settings[change].items())
            if change in limited:
                limited.remove(change)
                yield f"MAXJOBS {names.throttle_name(change.label)} {change.max_running}\n"


def _write_dag(dag: Dag, changes: Sequence[LabelChange]) -> None:
    by_label = {change.label: change for change in changes if needs_dagman(change)}
    nodes = [job.node for job in dag.jobs if job.node.kind is Kind.PAYLOAD and job.node.label in by_label]
    if nodes:
        with open_text(dag.file.path) as old, replacing(dag.file.path) as new:
            new.writelines(_changed_lines(old, {node.node: by_label[node.label] for node in nodes}))


def other_limit(dag: Dag, label: str) -> str | None:
    """Return the name of a category that a person has limited by hand, if a job of the label is in it."""
    nodes = {job.node.node for job in dag.jobs if job.node.label == label}
    limited, used = set(), set()
    with open_text(dag.file.path) as stream:
        for line in stream:
            if line.startswith(("MAXJOBS", "CATEGORY")) and len(words := line.split()) == 3:
                if words[0] == "MAXJOBS":
                    limited.add(words[1])
                elif words[1] in nodes:
                    used.add(words[2])
    return min((limited & used) - {names.throttle_name(label)}, default=None)


def write_label_changes(run: Run, changes: Sequence[LabelChange]) -> None:
    """Put changes into a run's submit files and DAG files. Doing it again changes nothing."""
    for change in changes:
        _write_submit_files(run, change)
    for dag in run.top.walk():
        _write_dag(dag, changes)


def replay_label_changes(run: Run) -> None:
    """Finish any change in the journal that was cut short."""
    write_label_changes(run, read_label_changes(run.path))
