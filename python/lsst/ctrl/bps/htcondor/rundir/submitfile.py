"""Reading and changing submit files."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from ..files import open_text, read_text, write_text
from ..summaries import unpack_counts
from .dagman.dagfile import Node, NodeKey
from .events.events import JobKey, cluster_of

_COMMAND = re.compile(r"^([\w.+]+)[ \t]*=[ \t]*(.*)$", re.MULTILINE)
_VARIABLE = re.compile(r'[ \t]*+([\w.+]++)[ \t]*+=[ \t]*+"((?:[^"\\]++|\\.)*+)"')
_ESCAPE = re.compile(r'\\([\\"])')


def read_commands(path: Path) -> dict[str, str]:
    """Return a submit file's commands, spelled as they are written; none if it is missing.

    That suits the commands that this plugin writes and edits. For any that a user
    may have written, take `read_lower_case_commands`.
    """
    try:
        return dict(_COMMAND.findall(read_text(path)))
    except OSError:
        return {}


def read_lower_case_commands(path: Path) -> dict[str, str]:
    """Return a submit file's commands, unexpanded and with their names in lower case, or raise `OSError`."""
    text = read_text(path).replace("\\\n", "")  # A backslash continues a line.
    return {name.lower(): value.rstrip(" \t\r") for name, value in _COMMAND.findall(text)}


def parse_variables(text: str) -> Iterator[tuple[str, str]]:
    """Yield the names and values in the end of a ``VARS`` line, such as ``a="1" b="2"``."""
    position = 0
    while match := _VARIABLE.match(text, position):
        yield match[1], _ESCAPE.sub(r"\1", match[2])
        position = match.end()


def _commands_in_dag(dag: Path, paths: Mapping[str, Path]) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield some nodes of a DAG, each with its commands, unexpanded and with their names in lower case.

    They are those of its submit file, which ``paths`` gives, and of its ``VARS``
    lines. `OSError` is raised if a file cannot be read.
    """
    lines: dict[str, list[str]] = {node: [] for node in paths}
    with open_text(dag) as stream:
        for line in stream:
            if line.startswith("VARS "):
                node, _, rest = line.removeprefix("VARS ").partition(" ")
                if node in lines:
                    lines[node].append(rest)
                elif node == "ALL_NODES":
                    for each in lines.values():
                        each.append(rest)

    in_file = functools.lru_cache(read_lower_case_commands)
    for node, path in paths.items():
        commands = dict(in_file(path))
        defaults: dict[str, str] = {}
        for rest in lines[node]:
            # Without APPEND, the submit file comes after these, and so wins.
            target = commands if rest.startswith("APPEND ") else defaults
            variables = parse_variables(rest.removeprefix("APPEND ").removeprefix("PREPEND "))
            target.update((name.lower(), value) for name, value in variables)
        yield node, defaults | commands


def read_job_commands(path: Path, dag: Path, node: str) -> dict[str, str]:
    """Return the commands of one job, as `_commands_in_dag` does."""
    return dict(_commands_in_dag(dag, {node: path}))[node]


def read_commands_of_nodes(nodes: Iterable[Node]) -> Iterator[tuple[Node, dict[str, str]]]:
    """Yield nodes of any DAGs with their commands, as `_commands_in_dag` does for each DAG."""
    by_dag: dict[str, dict[str, Node]] = {}
    for node in nodes:
        by_dag.setdefault(node.dag, {})[node.node] = node
    for dag, by_name in by_dag.items():
        paths = {name: node.path for name, node in by_name.items()}
        for name, commands in _commands_in_dag(Path(dag), paths):
            yield by_name[name], commands


def predefined_macros(node: Node, key: JobKey | None) -> dict[str, str]:
    """Return the macros that DAGMan and HTCondor define for a node, given its job if it has had one."""
    macros = {"job": node.node, "node_name": node.node, "process": "0", "procid": "0", "retry": "0"}
    if key is not None:
        macros["cluster"] = macros["clusterid"] = str(cluster_of(key))
    return macros


def quanta_by_task(commands: Mapping[str, str]) -> dict[str, int]:
    """Return how many quanta of each task a job has, given its commands with their names in lower case."""
    packed = commands.get("my.bps_job_quanta") or commands.get("+bps_job_quanta", "")
    return unpack_counts(packed.strip('"'))


def count_quanta(nodes: Iterable[Node]) -> dict[NodeKey, int]:
    """Return how many quanta some jobs have. One whose submit file is missing is left out."""
    found = read_commands_of_nodes(node for node in nodes if node.path.exists())
    return {node.key: sum(quanta_by_task(commands).values()) for node, commands in found}


def with_commands(text: str, commands: Mapping[str, str]) -> str:
    """Return the text of a submit file with some commands set."""
    kept = [line for line in text.split("\n") if line.partition("=")[0].strip() not in commands]
    return "\n".join([*(f"{key} = {value}" for key, value in commands.items()), *kept])


def set_commands(path: Path, commands: Mapping[str, str]) -> None:
    """Change a submit file in one step, as DAGMan may be reading it."""
    write_text(path, with_commands(read_text(path), commands))
