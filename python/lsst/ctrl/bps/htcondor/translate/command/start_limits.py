"""Refusing a command that is too large for Linux to start.

HTCondor would accept the job, and hold it when its turn came.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence

from ...conventions import LONGEST_STRING
from ...dag import names
from ...errors import BadInputError
from .placeholders import EARLIER_STARTS, Piece, Variable
from .shell_mode import JOB_NAME

# Linux allows all of them together a quarter of the stack's limit, and never more than 6 MiB.
# HTCondor starts a job with no limit on its stack.
_MOST_FOR_A_JOB = 6 * 1024 * 1024
# DAGMan's scripts inherit the limit of the schedd, which is 8 MiB unless the machine has raised it.
_USUAL_FOR_A_SCRIPT = 2 * 1024 * 1024

# Each string also takes a zero byte and a pointer.
_OVERHEAD = 9

_USE_A_FILE = "Put the long text in a file, and give the name of the file instead."


def _measure(words: Iterable[list[Piece]], job_name: str) -> tuple[list[int], int]:
    """Return the bytes of each word, and the number of macros whose values differ from job to job."""
    sizes, macros = [], 0
    for word in words:
        text = ""
        for piece in word:
            if isinstance(piece, str):
                text += piece
            elif isinstance(piece, Variable):
                text += piece.value() or ""
            elif piece == EARLIER_STARTS:
                text += "0"
            else:  # The macro of a {name} is counted, but not measured.
                macros += 1
                text += names.node_name(job_name) if piece == JOB_NAME else ""
        sizes.append(len(text.encode(errors="surrogateescape")))
    return sizes, macros


def inherited_size() -> int:
    """Return the bytes that the shell's variables take up in a program that inherits them."""
    sizes = [len(name) + len("=") + len(value) for name, value in os.environb.items()]
    return sum(size + _OVERHEAD for size in sizes if size <= LONGEST_STRING)


def _total(what: str, sizes: Sequence[int], inherited: int, most: int) -> int:
    """Return the bytes that strings take up together, or refuse them."""
    total = sum(sizes) + _OVERHEAD * len(sizes) + inherited
    if total > most:
        of_shell = f", of which {inherited:,} are your shell's variables" if inherited else ""
        raise BadInputError(
            f"{what} come to {total:,} bytes{of_shell}. Linux starts no program with more than {most:,}."
            f" {_USE_A_FILE}"
        )
    return total


def _too_long(what: str) -> BadInputError:
    return BadInputError(
        f"{what} is longer than {LONGEST_STRING:,} bytes, so Linux could not start the program. {_USE_A_FILE}"
    )


def check_job(
    name: str, arguments: list[list[Piece]], variables: dict[str, list[Piece]], inherited: int, in_shell: bool
) -> int:
    """Refuse a job that cannot be started.

    Parameters
    ----------
    name : `str`
        The job's name.
    arguments : `list` [`list`]
        The pieces of each argument.
    variables : `dict` [`str`, `list`]
        The pieces of each of the job's own variables, with its name and "=".
    inherited : `int`
        What `inherited_size` gives, or 0 if the job inherits no variables.
    in_shell : `bool`
        Whether the job is in shell mode, where its whole script is one argument.

    Returns
    -------
    spare : `int`
        The bytes that each macro in them could stand for.

    Raises
    ------
    BadInputError
        Raised if one string is too long, or if all of them together are.
    """
    sizes, macros = _measure([*arguments, *variables.values()], name)
    longest = max(sizes[: len(arguments)], default=0)
    if longest > LONGEST_STRING:
        if in_shell:
            raise _too_long("Its script, which is payloadCommand with the job's command and environment,")
        raise _too_long("One of its arguments")
    for variable, size in zip(variables, sizes[len(arguments) :], strict=True):
        if size > LONGEST_STRING:
            raise _too_long(f"Its environment.{variable}")
    total = _total("Its arguments and environment", sizes, inherited, _MOST_FOR_A_JOB)
    return min(LONGEST_STRING - longest, _MOST_FOR_A_JOB - total) // max(1, macros)


def check_script(setting: str, spelled_words: Sequence[str], inherited: int) -> None:
    """Refuse a ``preCmdline`` or ``postCmdline`` whose words, as the DAG spells them, DAGMan cannot start."""
    sizes = [len(word) for word in spelled_words]
    if max(sizes) > LONGEST_STRING:
        raise _too_long(
            f"A word of its {setting}, in which each space or other special byte counts five times,"
        )
    most = min(max(_USUAL_FOR_A_SCRIPT, os.sysconf("SC_ARG_MAX")), _MOST_FOR_A_JOB)
    _total(f"Its {setting} and the environment", sizes, inherited, most)
