"""Reading and changing submit files."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path

from ..files import read_text, write_text

_COMMAND = re.compile(r"^([\w.+]+)[ \t]*=[ \t]*(.*)$", re.MULTILINE)


def read_commands(path: Path) -> dict[str, str]:
    """Return a submit file's commands, unexpanded; none if it is missing."""
    try:
        return dict(_COMMAND.findall(read_text(path)))
    except OSError:
        return {}


def with_commands(text: str, commands: Mapping[str, str]) -> str:
    """Return the text of a submit file of ours with some commands set."""
    kept = [line for line in text.split("\n") if line.partition(" = ")[0] not in commands]
    return "\n".join([*(f"{key} = {value}" for key, value in commands.items()), *kept])


def set_commands(path: Path, commands: Mapping[str, str]) -> None:
    """Change a submit file of ours in one step, as DAGMan may be reading it."""
    write_text(path, with_commands(read_text(path), commands))
