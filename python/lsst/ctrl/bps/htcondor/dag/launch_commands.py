"""Starting jobs through ``monitor/launch.sh``, which keeps the shell's variables private.

Anyone can read a job's ad, and colleagues can read its submit file. So the
values are in two files that only their owner can read, and the launcher takes
them from there when the job starts:

- The environment file has the variables that jobs inherit.
  ``pool/environment.py`` writes it each time that the run is submitted.
- The values file has those that a command refers to as ``<ENV:name>``. It is
  written once, when the run is prepared.

The launcher also starts the monitor, ``monitor/monitor.py``, around the job.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping

from .. import conventions
from ..errors import BadInputError
from ..files import read_packaged
from . import unquoting

# HTCondor sets these for DAGMan, from which the jobs inherit. They are not the shell's, a job has no use
# for them, and they would make up 1 KB of each job's ad.
_OF_DAGMAN_ITSELF = (
    "CONDOR_ID",
    "CONDOR_PARENT_ID",
    "CONDOR_SECURITY_SESSION",
    "_CONDOR_ANCESTOR_*",
    "_CONDOR_DAGMAN_CONFIG_FILE",
    "_CONDOR_DAGMAN_INSERT_SUB_FILE",
    "_CONDOR_DAGMAN_LOG",
    "_CONDOR_JOB_AD",
    "_CONDOR_MAX_DAGMAN_LOG",
    "_CONDOR_SCHEDD_ADDRESS_FILE",
    "_CONDOR_SCHEDD_DAEMON_AD_FILE",
)

GETENV = ", !".join([conventions.LEFT_TO_HTCONDOR, *_OF_DAGMAN_ITSELF])
"""The ``getenv`` of a job that inherits from the environment file. A "!" leaves a variable out."""

WRITTEN_BY_LAUNCHED = ("arguments", "executable", "getenv", "transfer_executable", "transfer_input_files")
READ_BY_LAUNCHED = (*WRITTEN_BY_LAUNCHED, "environment")
"""The submit commands that change, or matter, when the launcher starts a job."""

# Other ways to write the launcher's commands, which would replace them.
_USUAL_SPELLINGS = {
    **dict.fromkeys(("args", "my.args", "my.arguments"), "arguments"),
    **dict.fromkeys(("cmd", "my.cmd"), "executable"),
    **dict.fromkeys(("env", "environment2", "my.env", "my.environment"), "environment"),
    "my.transferinput": "transfer_input_files",
}
_NO_FILE = "/dev/null"
_YES, _NO = ("true", "t", "yes", "y", "1"), ("false", "f", "no", "n", "0")


def is_true(value: str, default: bool = False) -> bool:
    """Say whether a submit command's value means yes. Text that is neither yes nor no gives ``default``."""
    word = value.strip().lower()
    return word in _YES or (default and word not in _NO)


def script() -> str:
    """Return the launcher. Each run has a copy, so that the run outlives the package."""
    return read_packaged("monitor/launch.sh")


def is_local(commands: Mapping[str, str]) -> bool:
    """Say whether a job runs on the submit machine."""
    return commands.get("universe", "").lower() in ("local", "scheduler")


def carries_files(commands: Mapping[str, str], default: bool = True) -> bool:
    """Say whether HTCondor carries files to and from a job. Otherwise it uses all of them where they are.

    ``default`` is for commands that leave it open. The plugin has the files of its own jobs carried.
    """
    return not is_local(commands) and is_true(commands.get("should_transfer_files", ""), default)


def needs_whole_paths(commands: Mapping[str, str]) -> bool:
    """Say whether a path from the job's directory to the run directory would go astray."""
    return not commands.keys().isdisjoint(("initialdir", "initial_dir", "preserve_relative_paths"))


def obstacle(commands: Mapping[str, str]) -> tuple[str, str] | None:
    """Return a command with which the launcher cannot work, and the way out, or `None`."""
    for key, value in commands.items():
        if key.lower() in _USUAL_SPELLINGS:
            return key, f"Write it as the command {_USUAL_SPELLINGS[key.lower()]}."
        if (key, value.upper()) == ("should_transfer_files", "IF_NEEDED"):
            return key, "Set it to YES, or to NO if every worker sees the run directory."
        if key == "environment" and value.startswith("$"):  # The launcher has to know the names.
            return key, "Write the names of its variables out, in place of the macro."
    return None


def words(
    locate: Callable[[str], str],
    inherits: bool,
    values_file: str | None,
    own: Iterable[str],
    is_monitored: bool = False,
) -> list[str]:
    """Return the arguments of bash that come before a program.

    ``locate`` says where the program finds a file of the run. The job's ``own``
    variables come from HTCondor, and the environment file must not replace them.
    """
    _, *options = conventions.LAUNCHER_SHELL
    launcher = locate(conventions.LAUNCHER)
    file = locate(conventions.ENVIRONMENT_FILE) if inherits else _NO_FILE
    with_values = ["--values", locate(values_file)] if values_file else []
    with_monitor = ["--monitor", locate(conventions.MONITOR)] if is_monitored else []
    return [*options, launcher, *with_monitor, *with_values, file, "=".join(["", *own, ""])]


def has_monitor(commands: Mapping[str, str]) -> bool:
    """Say whether a submit file's commands have the launcher start the monitor."""
    return conventions.MONITOR.rpartition("/")[2] in commands.get("arguments", "")


def variable_names(environment: str) -> list[str]:
    """Return the names that a user's own ``environment`` command sets."""
    try:
        entries = unquoting.split_environment(environment)
    except BadInputError as error:
        raise BadInputError(f"In profile.condor.environment, {error.message}. Mend its quotes.") from None
    return [entry.partition("=")[0] for entry in entries if "=" in entry]


def as_further_words(arguments: str) -> str:
    """Return a user's own ``arguments`` command as text that may follow other words between double quotes."""
    if arguments.startswith('"'):
        return arguments[1:].removesuffix('"')
    # In HTCondor's old syntax a single quote is plain text, and a double quote follows a backslash.
    return re.sub("'+", lambda quotes: f"'{quotes[0] * 2}'", arguments).replace('\\"', '""')


def launched(commands: Mapping[str, str], up: str) -> dict[str, str] | None:
    """Return the commands that give a job the environment file in place of ``getenv = true``.

    ``commands`` have their names in lower case, and ``up`` leads from the job's
    directory to the run directory. The result is `None` if the launcher cannot
    start this job. For example, these three lines::

        executable = /bin/echo
        arguments = "hello"
        transfer_input_files = a.txt

    become these::

        executable = /bin/bash
        arguments = "-p bps_launch.sh bps_environment = '/bin/echo' hello"
        transfer_input_files = a.txt,../../helpers/bps_launch.sh,../../helpers/bps_environment
    """
    # Our own environment2 only repeats the environment.
    others = {key: value for key, value in commands.items() if value != "$(environment)"}
    program = commands.get("executable", "")
    if obstacle(others) or needs_whole_paths(others) or not program:
        return None
    inputs = [commands.get("transfer_input_files", "")]

    def locate(name: str) -> str:
        if not carries_files(commands):
            return up + name
        inputs.append(up + name)
        return name.rpartition("/")[2]

    first = words(locate, True, None, variable_names(commands.get("environment", "")))
    if carries_files(commands) and is_true(commands.get("transfer_executable", "true")):
        if "," in program:
            return None
        inputs.append(program)
        program = program.removeprefix(up).rpartition("/")[2]
    if not program.startswith(("/", "$")):
        program = f"./{program}"
    program = program.replace("'", "''").replace('"', '""')
    further = as_further_words(commands.get("arguments", ""))
    return {
        "arguments": f"\"{' '.join(first)} '{program}' {further}\"",
        "executable": conventions.LAUNCHER_SHELL[0],
        "getenv": GETENV,
        "transfer_executable": "false",
        "transfer_input_files": ",".join(filter(None, inputs)),
    }
