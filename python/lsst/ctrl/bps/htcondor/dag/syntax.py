"""The lines of DAG files and submit files."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Mapping

from .. import conventions
from . import names, quoting
from .edges import Edge
from .model import NO_OPTIONS, HTCDag, HTCJob, NodeOptions, Noop, SubDag
from .node_scripts import Mode, NodeScript

Placement = Callable[[HTCJob], tuple[str, Iterable[tuple[str, str]]]]
"""Gives a job's submit file, as seen from its directory, and its VARS."""


# After any other exit code, the schedd takes DAGMan to have crashed and starts it again.
_USUAL_DAGMAN_EXITS = (0, 1, 2)

_GATE_POLL_SECONDS = 5


def way_up(directory: str) -> str:
    """Return the prefix that leads from a directory to the run directory.

    For example, it is ``../../`` for ``jobs/isr``.
    """
    if not directory:
        return ""
    return "../" * (directory.count("/") + 1)


def setting_lines(settings: Mapping[str, str]) -> list[str]:
    """Return the lines that set submit commands, or DAGMan's configuration."""
    return [f"{key} = {value}\n" for key, value in settings.items()]


def submit_text(commands: Mapping[str, str], included: str) -> str:
    """Return a submit file that begins by including another file.

    The path ``included`` starts from the submit file's own directory. It
    cannot start from a job's, because the jobs that share a file have many.
    """
    return f"include : $Fp(SUBMIT_FILE){included}\n" + "".join(setting_lines(commands)) + "queue\n"


def variables_text(variables: Iterable[tuple[str, str]]) -> str:
    """Return what follows the node's name in the line that overrides a submit file's values for it."""
    text = "APPEND"
    for key, value in variables:
        text += f" {key}={quoting.variable(value)}"
    return text


def attribute_line(name: str, value: object) -> str:
    """Return the line that sets an attribute of the DAGMan job."""
    return f"SET_JOB_ATTR {name}= {quoting.attribute(value)}\n"


def _attribute_lines(dag: HTCDag) -> Iterator[str]:
    """Yield the lines that give a DAGMan job the run's attributes.

    A group's file does not repeat the long summaries. It names a macro for
    each, which the DAG around it defines in one line for all of its nodes.
    """
    is_group = bool(dag.directory)
    for name, value in dag.attrs.items():
        if is_group and name in conventions.SUMMARY_ATTRIBUTES:
            yield f"SET_JOB_ATTR {name}= $({_summary_macro(name)})\n"
        else:
            yield attribute_line(name, value)
    for name, spelled in dag.accounting.items():
        yield f"SET_JOB_ATTR {name}= {spelled}\n"


def _summary_macro(attribute: str) -> str:
    """Return the name of the macro that hands a summary to a group, such as ``bps.job_summary``."""
    return attribute.replace("bps_", "bps.", 1)


def _summary_macro_lines(dag: HTCDag) -> Iterator[str]:
    """Yield the line that hands the run's summaries to all of a DAG's groups, if it has any."""
    if any(subdag.dag is not None for subdag in dag.subdags):
        summaries = conventions.SUMMARY_ATTRIBUTES
        macros = [(_summary_macro(name), quoting.attribute(dag.attrs[name])) for name in summaries]
        yield f"VARS ALL_NODES {variables_text(macros)}\n"


def script_text(directory: str, arguments: NodeScript | str) -> str:
    """Return the command that runs the node script in a node's directory."""
    return f"/bin/sh {way_up(directory)}{conventions.NODE_SCRIPT} {arguments}"


def _option_lines(node: str, directory: str, options: NodeOptions) -> Iterator[str]:
    """Yield the lines for a node's scripts, priority, category and abort."""
    if options.pre:
        is_gate = options.pre.mode is Mode.GATE
        when = f"DEFER {conventions.DEFERRED_EXIT} {_GATE_POLL_SECONDS} PRE" if is_gate else "PRE"
        yield f"SCRIPT {when} {node} {script_text(directory, options.pre)}\n"
    if options.post:
        yield f"SCRIPT POST {node} {script_text(directory, options.post)}\n"
    if options.priority:
        yield f"PRIORITY {node} {options.priority}\n"
    if options.category:
        yield f"CATEGORY {node} {options.category}\n"
    if options.abort_on is not None:
        result = "" if options.abort_return is None else f" RETURN {options.abort_return}"
        yield f"ABORT-DAG-ON {node} {options.abort_on}{result}\n"


def _job_lines(keyword: str, jobs: Iterable[HTCJob], up: str, place: Placement) -> Iterator[str]:
    """Yield the lines of jobs, by label. ``keyword`` is JOB, FINAL or SERVICE."""
    by_label: dict[str, list[HTCJob]] = {}
    for job in jobs:
        by_label.setdefault(job.label, []).append(job)
    for label, jobs_of_label in by_label.items():
        yield f"{conventions.LABEL_MARK} {json.dumps(label)}\n"
        for job in jobs_of_label:
            file, variables = place(job)
            if job.name != job.node:
                yield f"{conventions.NAME_MARK} {json.dumps(job.name)}\n"
            yield f'{keyword} {job.node} "{file}" DIR "{up}{job.directory}"\n'
            if variables:
                yield f"VARS {job.node} {variables_text(variables)}\n"
            if job.options is not NO_OPTIONS:
                yield from _option_lines(job.node, job.directory, job.options)
        limits = {job.options.max_running for job in jobs_of_label if job.options.max_running}
        if limits:
            yield f"MAXJOBS {names.throttle_name(label)} {min(limits)}\n"


def _subdag_lines(subdag: SubDag, outer: HTCDag) -> Iterator[str]:
    """Yield the lines of a node that is a DAG of its own."""
    line = f"SUBDAG EXTERNAL {subdag.node} {subdag.file}"
    if subdag.dag is None:
        # A job of the run writes it, beside the outer DAG.
        directory = outer.directory
    else:
        directory = subdag.dag.directory
        line += f" DIR {way_up(outer.directory)}{directory}"
    yield line + "\n"
    yield from _option_lines(subdag.node, directory, subdag.options)


def noop_lines(noop: Noop, directory: str) -> Iterator[str]:
    """Yield the lines of a node without a job, for a DAG whose file is in ``directory``."""
    # DAGMan wants the name of a submit file, but never opens it.
    yield f'JOB {noop.node} "noop.sub" NOOP\n'
    yield from _option_lines(noop.node, directory, noop.options)


def edge_line(parent: str, children: Iterable[str]) -> str:
    """Return the line that makes some nodes wait for another."""
    return f"PARENT {parent} CHILD {' '.join(children)}\n"


def parse_edge(line: str) -> Edge:
    """Return the nodes of a ``PARENT`` line, whether or not it is in force."""
    parents, _, children = line.partition("PARENT ")[2].partition(" CHILD ")
    return parents.split(), children.split()


def _status_file_line(dag: HTCDag) -> str:
    """Return the line that has DAGMan keep a file with the status of each node."""
    seconds = 60
    if dag.subdags:
        # A group's gate waits on this file, so it is written more often. But
        # DAGMan rewrites all of it each time, so the larger it is, the rarer.
        nodes = len(dag.jobs) + len(dag.subdags)
        seconds = max(_GATE_POLL_SECONDS, min(seconds, nodes // 200))
    return f"NODE_STATUS_FILE {dag.name}.node_status {seconds} ALWAYS-UPDATE\n"


def _exit_rule_lines(dag: HTCDag) -> Iterator[str]:
    """Keep the schedd from taking an abort for a crash, and starting DAGMan again."""
    options = [job.options for job in dag.jobs if job.options is not NO_OPTIONS]
    options += [subdag.options for subdag in dag.subdags]
    abort_codes = {option.exit_code_of_abort for option in options}
    unusual = sorted(code for code in abort_codes if code is not None and code not in _USUAL_DAGMAN_EXITS)
    if unusual:
        is_final = " || ".join(f"ExitCode =?= {code}" for code in (*_USUAL_DAGMAN_EXITS, *unusual))
        # HTCondor's own rule also gives up after a segmentation fault.
        yield f"SET_JOB_ATTR OnExitRemove= ExitSignal =?= 11 || {is_final}\n"


def _max_idle_lines(config: Mapping[str, str]) -> Iterator[str]:
    """Make DAGMAN_MAX_JOBS_IDLE take effect in every version.

    HTCondor 23.9 starts DAGMan with ``-MaxIdle 1000`` whatever is configured.
    The last such option counts, so this puts another in front of the closing
    quote of DAGMan's arguments. The versions that let an administrator cap the
    number apply their cap to this option too.
    """
    max_idle = config.get("DAGMAN_MAX_JOBS_IDLE")
    if max_idle:
        yield f'SET_JOB_ATTR Arguments= $SUBSTR(arguments,0,-1) -MaxIdle {max_idle}"\n'


def dag_lines(dag: HTCDag, config: Mapping[str, str], place: Placement) -> Iterator[str]:
    """Yield the lines of a DAG file, given DAGMan's settings and each job's submit file."""
    up = way_up(dag.directory)
    yield f"{conventions.FORMAT_MARK} {conventions.FORMAT_VERSION}\n"
    yield f"CONFIG {up}{conventions.DAGMAN_CONFIG}\n"
    yield _status_file_line(dag)
    yield from _attribute_lines(dag)
    yield from _exit_rule_lines(dag)
    yield from _max_idle_lines(config)

    yield from _job_lines("JOB", dag.jobs, up, place)
    for subdag in dag.subdags:
        yield from _subdag_lines(subdag, dag)
    for noop in dag.noops:
        yield from noop_lines(noop, dag.directory)
    if dag.final is not None:
        yield from _job_lines("FINAL", [dag.final], up, place)
    if dag.provisioning is not None:
        yield from _job_lines("SERVICE", [dag.provisioning], up, place)
    yield from _summary_macro_lines(dag)

    for parent, children in dag.children.items():
        if children:
            yield edge_line(parent, children)


def dot_lines(dag: HTCDag) -> Iterator[str]:
    """Yield the graph in dot format, with a box around each sub-DAG."""
    yield f'digraph "{dag.name}" {{\n'
    for inner in dag.walk():
        # dot draws a box around a subgraph whose name begins with "cluster".
        subgraph = inner.name if inner is dag else f"cluster_{inner.name}"
        yield f'subgraph "{subgraph}" {{\n'
        yield f'label="{inner.name}";\n'
        for job in inner.own_jobs():
            yield f'"{job.node}" [label={json.dumps(job.name, ensure_ascii=False)}];\n'
        for parent, children in inner.children.items():
            for child in children:
                yield f'"{parent}" -> "{child}";\n'
        yield "}\n"
    yield "}\n"


def _data_id_template(tag_names: Iterable[str]) -> str:
    """Return a ``%`` template that takes a node's name and then its tags' values."""
    fields = [str(name).replace("%", "%%") + "=%s" for name in tag_names]
    return "%s\t" + ", ".join(fields) + "\n"


def data_id_lines(jobs: Iterable[HTCJob]) -> Iterator[str]:
    """Yield a line for each job with tags: its node, a tab, and text such as ``visit=1, band=r``."""
    # Most jobs have the same tags, and a template is much faster than joining them anew.
    templates: dict[tuple[str, ...], str] = {}
    for job in jobs:
        if job.tags:
            tag_names = tuple(job.tags)
            if tag_names not in templates:
                templates[tag_names] = _data_id_template(tag_names)
            yield templates[tag_names] % (job.node, *job.tags.values())
