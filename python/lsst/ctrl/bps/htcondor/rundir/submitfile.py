"""Reading and changing submit files."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from ..files import open_text, read_text, write_text

_COMMAND = re.compile(r"^([\w.+]+)[ \t]*=[ \t]*(.*)$", re.MULTILINE)
_VARIABLE = re.compile(r'[ \t]*+([\w.+]++)[ \t]*+=[ \t]*+"((?:[^"\\]++|\\.)*+)"')
_ESCAPE = re.compile(r'\\([\\"])')


def read_commands(path: Path) -> dict[str, str]:
    """Return a submit file's commands, unexpanded; none if it is missing."""
    try:
        return dict(_COMMAND.findall(read_text(path)))
    except OSError:
        return {}


def _variables(text: str) -> Iterator[tuple[str, str]]:
    """Yield the names and values in the end of a ``VARS`` line, such as ``a="1" b="2"``."""
    position = 0
    while match := _VARIABLE.match(text, position):
        yield match[1].lower(), _ESCAPE.sub(r"\1", match[2])
        position = match.end()


def read_job_commands(path: Path, dag: Path, node: str) -> dict[str, str]:
    """Return the commands of one job, unexpanded, with their names in lower case.

    They are those of its submit file and of its ``VARS`` lines in a DAG file.
    `OSError` is raised if either file cannot be read.
    """
    text = read_text(path).replace("\\\n", "")  # A backslash continues a line.
    commands = {name.lower(): value.rstrip(" \t\r") for name, value in _COMMAND.findall(text)}
    defaults: dict[str, str] = {}
    starts = (f"VARS {node} ", "VARS ALL_NODES ")
    with open_text(dag) as stream:
        for line in stream:
            if line.startswith(starts):
                rest = line.split(" ", 2)[2]
                if rest.startswith("APPEND "):
                    commands.update(_variables(rest.removeprefix("APPEND ")))
                else:  # The submit file comes after these, and so wins.
                    defaults.update(_variables(rest.removeprefix("PREPEND ")))
    return defaults | commands


def with_commands(text: str, commands: Mapping[str, str]) -> str:
    """Return the text of a submit file of ours with some commands set."""
    kept = [line for line in text.split("\n") if line.partition(" = ")[0] not in commands]
    return "\n".join([*(f"{key} = {value}" for key, value in commands.items()), *kept])


def set_commands(path: Path, commands: Mapping[str, str]) -> None:
    """Change a submit file of ours in one step, as DAGMan may be reading it."""
    write_text(path, with_commands(read_text(path), commands))
