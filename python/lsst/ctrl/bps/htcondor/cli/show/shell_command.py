"""``show --command``: a shell command that starts a job as HTCondor does."""

from __future__ import annotations

import os
from collections.abc import Iterator

from ...analysis.jobs.job_submission import Submission, is_url
from ...dag.unquoting import VARIABLE_MARK
from ...errors import BadInputError
from ...pool import environment
from ...shell_words import shell_word

_ENV = "/usr/bin/env"
_SCRATCH = "bps_scratch"
# HTCondor tells each job where it runs, and shell mode's default script relies on that.
_DIRECTORY_VARIABLES = ("_CONDOR_JOB_IWD", "_CONDOR_SCRATCH_DIR")
_NOT_FOLLOWED = (
    *("container_image", "docker_image", "preserve_relative_paths", "my.args", "my.arguments", "my.cmd"),
    *("my.env", "my.environment", "my.transferinput"),
)


def quoted(word: str) -> str:
    """Quote a word for a shell. A variable that it refers to is left to the shell, so no value is printed."""
    pieces = []
    for index, piece in enumerate(word.split(VARIABLE_MARK)):
        if index % 2 == 1:
            pieces.append(f'"${{{piece}}}"')
        elif piece:
            pieces.append(shell_word(piece))
    return "".join(pieces) or "''"


def _program(submission: Submission) -> str:
    """Return the path of a job's program on this machine."""
    program = submission.value("executable", "cmd")
    if not program:
        raise BadInputError("The job's submit file names no executable.")
    if program.startswith(("/", VARIABLE_MARK)):
        return program
    return os.path.normpath(os.path.join(submission.directory, program))


def _carries_program(submission: Submission) -> bool:
    return submission.has_scratch_directory and submission.flag("transfer_executable", default=True)


def _preparation(submission: Submission) -> Iterator[str]:
    """Yield the commands that lead to a directory like the one that the job starts in."""
    if not submission.has_scratch_directory:
        yield f"cd {quoted(submission.directory)}"
        return
    yield f"{_SCRATCH}=$(mktemp -d)"
    yield f'cd "${_SCRATCH}"'
    yield 'echo "Working in $PWD" >&2'
    paths = [item for item in submission.inputs() if not is_url(item)]
    if _carries_program(submission):
        paths.append(_program(submission))
    for path in paths:
        yield f"cp -RL {quoted(path + '.' if path.endswith('/') else path)} ."
    if _carries_program(submission):
        yield f"chmod u+x {quoted('./' + os.path.basename(_program(submission)))}"


def _inherits_all(submission: Submission) -> bool:
    return submission.flag("getenv", default=False)


def _variables(submission: Submission) -> list[str]:
    """Return the arguments of ``env`` that give a job its variables."""
    own = list(map(quoted, submission.environment()))
    text = " ".join([*own, *submission.arguments()])
    directories = [f'{name}="$PWD"' for name in _DIRECTORY_VARIABLES if name in text]
    if _inherits_all(submission):
        return [*directories, *own]
    getenv = submission.value("getenv")
    names = [name for name in sorted(os.environ) if name.isascii() and name.isidentifier()]
    passed_on = [name for name in names if name == "HOME" or environment.is_selected(name, getenv)]
    # Each is passed on only if it is set in the shell that runs the command.
    return ["-i", *(f'${{{name}+"{name}=${name}"}}' for name in passed_on), *directories, *own]


def shell_command(submission: Submission) -> str:
    """Return the command. It runs in a subshell, so that pasting it changes nothing in the user's shell."""
    program = _program(submission)
    if _carries_program(submission):
        program = "./" + os.path.basename(program)
    variables = _variables(submission)
    words = [_ENV, *variables] if variables else []
    if variables and "=" in program:  # env would take it for a variable. nice starts it, and changes nothing.
        words += ["nice", "-n", "0"]
    words += map(quoted, [program, *submission.arguments()])
    if source := submission.value("input"):
        words += ["<", quoted(os.path.join(submission.directory, source))]
    steps = [*_preparation(submission), "exec " + " ".join(words)]
    return "(\n  " + " &&\n  ".join(steps) + "\n)"


def command_notes(submission: Submission) -> Iterator[str]:
    """Yield the ways in which the result of `shell_command` may differ from the job. Call that first."""
    if _inherits_all(submission):
        yield "The job inherits the variables of the shell that submitted it. Set yours up in the same way."
    if urls := list(filter(is_url, submission.inputs())):
        yield f"The command does not fetch these inputs, which HTCondor does: {', '.join(urls)}"
    if closed := [path for path in submission.inputs() if not (is_url(path) or os.access(path, os.R_OK))]:
        yield f"The command needs these files, which you cannot read: {', '.join(closed)}"
    if outputs := submission.outputs():
        yield f"These outputs stay in the directory that the command works in: {', '.join(outputs)}"
    if unknown := dict.fromkeys(submission.unknown_macros):
        yield f"Only HTCondor knows these values, so the command lacks them: {', '.join(unknown)}"
    if ignored := list(filter(submission.has, _NOT_FOLLOWED)):
        yield f"The command does not follow these lines of the submit file: {', '.join(ignored)}"
