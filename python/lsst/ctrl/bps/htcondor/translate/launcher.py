"""Starting jobs through ``etc/launch.sh``, which keeps the shell's variables private.

Anyone can read a job's ad, and colleagues can read its submit file. So the
values are in two files that only their owner can read, and the launcher takes
them from there when the job starts:

- The environment file has the variables that jobs inherit.
  ``pool/environment_file.py`` writes it each time that the run is submitted.
- The values file has those that a command refers to as ``<ENV:name>``. It is
  written once, when the run is prepared.
"""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterable, Mapping
from importlib import resources

from .. import conventions
from ..dag import quoting, unquoting
from ..dag.model import RunPlan
from ..errors import BadInputError

SETTING = "environmentFile"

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

# The commands of the user's that `CommandLine` takes over, because the launcher has to come before them.
_TAKEN_OVER = (
    "arguments",
    "environment",
    "executable",
    "getenv",
    "transfer_executable",
    "transfer_input_files",
)

# Other ways to write those commands, which would replace the launcher's.
_USUAL_SPELLINGS = {
    **dict.fromkeys(("args", "my.args", "my.arguments"), "arguments"),
    **dict.fromkeys(("cmd", "my.cmd"), "executable"),
    **dict.fromkeys(("env", "environment2", "my.env", "my.environment"), "environment"),
    "my.transferinput": "transfer_input_files",
}
_NO_FILE = "/dev/null"


def is_true(value: str) -> bool:
    """Say whether the value of a submit command means yes."""
    return value.lower() in ("true", "t", "yes", "y", "1")


@dataclasses.dataclass(frozen=True, slots=True)
class Start:
    """What a job's settings and the user's own commands say about how it is started."""

    from_file: bool
    """Whether it inherits the shell's variables from the environment file."""

    carries_files: bool
    """Whether HTCondor carries files to and from it. Otherwise it uses all of them where they are."""

    user_commands: Mapping[str, str]

    @classmethod
    def read(cls, user_commands: Mapping[str, str], environment_file: bool, in_shell: bool) -> Start:
        """Return how a job is started, given the setting and whether the job is in shell mode."""
        universe = user_commands.get("universe", "").lower()
        if universe == "scheduler":
            raise BadInputError(
                "profile.condor.universe is 'scheduler', where HTCondor cannot limit a job's retries."
                " To run it on the submit machine, write 'local'."
            )
        getenv = user_commands.get("getenv")
        inherits_all = not in_shell if getenv is None else is_true(getenv)
        in_place = universe == "local" or user_commands.get("should_transfer_files", "").lower() == "no"
        return cls(environment_file and inherits_all, not in_place, dict(user_commands))

    @property
    def taken_over(self) -> dict[str, str]:
        """Those of the user's commands that `CommandLine` writes."""
        return {key: self.user_commands[key] for key in _TAKEN_OVER if key in self.user_commands}

    @property
    def needs_whole_paths(self) -> bool:
        """Whether a path from the job's directory to the run directory would go astray."""
        return not self.user_commands.keys().isdisjoint(
            ("initialdir", "initial_dir", "preserve_relative_paths")
        )

    def check_launcher_fits(self) -> None:
        """Refuse the commands with which the launcher cannot work."""
        for key, value in self.user_commands.items():
            if key.lower() in _USUAL_SPELLINGS:
                way_out = f"Write it as the command {_USUAL_SPELLINGS[key.lower()]}."
            elif (key, value.upper()) == ("should_transfer_files", "IF_NEEDED"):
                way_out = "Set it to YES, or to NO if every worker sees the run directory."
            else:
                continue
            raise BadInputError(
                f"With profile.condor.{key}, the job cannot get your shell's variables in private. {way_out}"
            )


def add_script(plan: RunPlan) -> None:
    """Have the launcher copied into the run directory, so that the run outlives the package."""
    if conventions.LAUNCHER not in plan.scripts:
        script = resources.files("lsst.ctrl.bps.htcondor") / "etc" / "launch.sh"
        plan.scripts[conventions.LAUNCHER] = script.read_text()


def words(script: str, file: str | None, values: str | None, own_variables: Iterable[str]) -> list[str]:
    """Return the arguments of bash that come before a job's program.

    The job's own variables come from HTCondor, and the environment file must not replace them.
    """
    _, *options = conventions.LAUNCHER_SHELL
    with_values = ["--values", values] if values else []
    return [*options, script, *with_values, file or _NO_FILE, "=".join(["", *own_variables, ""])]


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


def local_commands(program: str) -> dict[str, str]:
    """Return the commands that launch a program of the run directory on the submit machine."""
    top = quoting.Macro(f"$({conventions.TOP_MACRO})")
    shell, *options = conventions.LAUNCHER_SHELL
    arguments: list[quoting.Word] = [
        options,
        [top, conventions.LAUNCHER],
        [top, conventions.ENVIRONMENT_FILE],
        ["="],
        [top, program],
    ]
    return {
        "executable": shell,
        "arguments": quoting.words(arguments),
        "getenv": conventions.LEFT_TO_HTCONDOR,
    }
