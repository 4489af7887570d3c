"""The lines of DAG files and submit files."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Mapping

from .. import conventions
from . import quoting
from .model import NO_OPTIONS, HTCDag, HTCJob, NodeOptions

Placement = Callable[[HTCJob], tuple[str, Iterable[tuple[str, str]]]]
"""Gives a job's submit file, as seen from its directory, and its VARS."""


def way_up(directory: str) -> str:
    """Return the prefix that leads from a directory to the run directory."""
    return "../" * (directory.count("/") + 1) if directory else ""


def submit_text(commands: Mapping[str, str]) -> str:
    """Return a submit file."""
    return "".join(f"{key} = {value}\n" for key, value in commands.items()) + "queue\n"


def vars_line(node: str, variables: Iterable[tuple[str, str]]) -> str:
    """Return the line that overrides a submit file's values for one node."""
    line = f"VARS {node} APPEND"
    for key, value in variables:
        line += f" {key}={quoting.variable(value)}"
    return line + "\n"


def attribute_line(name: str, value: object) -> str:
    """Return the line that sets an attribute of the DAGMan job."""
    return f"SET_JOB_ATTR {name}= {quoting.attribute(value)}\n"


def script_line(when: str, node: str, directory: str, arguments: str) -> str:
    """Return the line that runs the node script in a node's directory."""
    return f"SCRIPT {when} {node} /bin/sh {way_up(directory)}{conventions.NODE_SCRIPT} {arguments}\n"


def _option_lines(node: str, directory: str, options: NodeOptions) -> Iterator[str]:
    if options.pre:
        when = f"DEFER {conventions.DEFERRED_EXIT} 5 PRE" if options.is_gate else "PRE"
        yield script_line(when, node, directory, options.pre)
    if options.post:
        yield script_line("POST", node, directory, options.post)
    if options.is_gate:
        yield f"PRE_SKIP {node} {conventions.SKIPPED_EXIT}\n"
    if options.priority:
        yield f"PRIORITY {node} {options.priority}\n"
    if options.category:
        yield f"CATEGORY {node} {options.category}\n"
    if options.abort_on is not None:
        result = "" if options.abort_return is None else f" RETURN {options.abort_return}"
        yield f"ABORT-DAG-ON {node} {options.abort_on}{result}\n"


def _job_lines(keyword: str, jobs: Iterable[HTCJob], up: str, place: Placement) -> Iterator[str]:
    by_label: dict[str, list[HTCJob]] = {}
    for job in jobs:
        by_label.setdefault(job.label, []).append(job)
    for label, group in by_label.items():
        yield f"{conventions.LABEL_MARK} {json.dumps(label)}\n"
        for job in group:
            file, variables = place(job)
            if job.name != job.node:
                yield f"{conventions.NAME_MARK} {json.dumps(job.name)}\n"
            yield f'{keyword} {job.node} "{file}" DIR "{up}{job.directory}"\n'
            if variables:
                yield vars_line(job.node, variables)
            if job.options is not NO_OPTIONS:
                yield from _option_lines(job.node, job.directory, job.options)


def _exit_rule(dag: HTCDag) -> Iterator[str]:
    """Keep the schedd from taking an abort for a crash, and running it again."""
    options = {job.options for job in dag.jobs if job.options is not NO_OPTIONS}
    options |= {subdag.options for subdag in dag.subdags}
    codes = {
        o.abort_on if o.abort_return is None else o.abort_return for o in options if o.abort_on is not None
    }
    if unusual := sorted(codes - {0, 1, 2}, key=str):
        listed = " || ".join(f"ExitCode =?= {code}" for code in (0, 1, 2, *unusual))
        yield f"SET_JOB_ATTR OnExitRemove= ExitSignal =?= 11 || {listed}\n"


def dag_lines(dag: HTCDag, config: Mapping[str, str], place: Placement) -> Iterator[str]:
    """Yield a DAG file."""
    up = way_up(dag.directory)
    yield f"{conventions.FORMAT_MARK} {conventions.FORMAT_VERSION}\n"
    yield f"CONFIG {up}{conventions.DAGMAN_CONFIG}\n"
    # DAGMan rewrites the whole file each time, so the larger it is, the rarer.
    seconds = max(5 if dag.subdags else 60, min(60, (len(dag.jobs) + len(dag.subdags)) // 200))
    yield f"NODE_STATUS_FILE {dag.name}.node_status {seconds} ALWAYS-UPDATE\n"
    for name, value in dag.attrs.items():
        yield attribute_line(name, value)
    yield from _exit_rule(dag)
    if most := config.get("DAGMAN_MAX_JOBS_IDLE"):
        # Some versions start DAGMan with "-MaxIdle 1000" whatever is configured. The last one counts.
        yield f'SET_JOB_ATTR Arguments= $SUBSTR(arguments,0,-1) -MaxIdle {most}"\n'
    yield from _job_lines("JOB", dag.jobs, up, place)
    for subdag in dag.subdags:
        directory = subdag.dag.directory if subdag.dag else dag.directory
        where = f" DIR {up}{directory}" if subdag.dag else ""
        yield f"SUBDAG EXTERNAL {subdag.node} {subdag.file}{where}\n"
        yield from _option_lines(subdag.node, directory, subdag.options)
    for noop in dag.noops:
        yield f'JOB {noop.node} "noop.sub" NOOP\n'
        yield from _option_lines(noop.node, dag.directory, noop.options)
    for keyword, job in (("FINAL", dag.final), ("SERVICE", dag.service)):
        if job:
            yield from _job_lines(keyword, [job], up, place)
    for parent, children in dag.children.items():
        if children:
            yield f"PARENT {parent} CHILD {' '.join(children)}\n"


def dot_lines(dag: HTCDag) -> Iterator[str]:
    """Yield the graph in dot format, with a box around each sub-DAG."""
    yield f'digraph "{dag.name}" {{\n'
    for inner in dag.walk():
        yield f'subgraph "{"" if inner is dag else "cluster_"}{inner.name}" {{\nlabel="{inner.name}";\n'
        for job in filter(None, (*inner.jobs, inner.final, inner.service)):
            yield f'"{job.node}" [label={json.dumps(job.name, ensure_ascii=False)}];\n'
        for parent, children in inner.children.items():
            yield from (f'"{parent}" -> "{child}";\n' for child in children)
        yield "}\n"
    yield "}\n"


def data_id_lines(jobs: Iterable[HTCJob]) -> Iterator[str]:
    """Yield each job's node name and tags."""
    templates: dict[tuple[str, ...], str] = {}
    for job in jobs:
        if job.tags:
            keys = tuple(job.tags)
            if keys not in templates:
                templates[keys] = (
                    "%s\t" + ", ".join(f"{key}".replace("%", "%%") + "=%s" for key in keys) + "\n"
                )
            yield templates[keys] % (job.node, *job.tags.values())
