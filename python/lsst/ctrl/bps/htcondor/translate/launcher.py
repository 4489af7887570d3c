"""Starting jobs through ``etc/launch.sh``, which the setting ``environmentFile`` asks for.

``getenv = true`` copies all of the shell's variables into each job's ad, and
so into the schedd's queue log. The launcher reads them from a file instead,
which ``pool/environment_file.py`` writes each time that the run is submitted.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from importlib import resources

from .. import conventions
from ..dag import quoting
from ..dag.model import HTCDag, RunPlan
from .run_context import Context

SETTING = "environmentFile"

_BYTES_WORTH_A_WARNING = 10**9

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
"""The ``getenv`` of a job that the launcher starts on a worker. A "!" leaves a variable out."""

# The commands with which a user would take away something that the launcher needs, or has to know.
_COMMANDS_IN_THE_WAY = frozenset(
    """
    args arguments cmd env environment environment2 executable getenv initialdir preserve_relative_paths
    should_transfer_files transfer_executable transfer_input_files universe
    my.args my.arguments my.cmd my.env my.environment my.transferinput
    """.split()  # noqa: SIM905
)
# The values of those commands that say what we would say ourselves.
_HARMLESS_VALUES = {"getenv": "true", "should_transfer_files": "yes", "universe": "vanilla"}


def add_script(plan: RunPlan) -> None:
    """Have the launcher copied into the run directory, so that the run outlives the package."""
    script = resources.files("lsst.ctrl.bps.htcondor") / "etc" / "launch.sh"
    plan.scripts[conventions.LAUNCHER] = script.read_text()


def can_start(context: Context, user_commands: Mapping[str, str]) -> bool:
    """Say whether the launcher can start a job that has these commands of the user's, and warn if not."""
    for key, value in user_commands.items():
        if key.lower() in _COMMANDS_IN_THE_WAY and value.lower() != _HARMLESS_VALUES.get(key):
            context.warn(
                f"{SETTING} does not apply to jobs that have profile.condor.{key}."
                " They get their variables from HTCondor, as they would without it."
            )
            return False
    return True


def words(script: str, file: str, own_variables: Iterable[str]) -> list[str]:
    """Return the arguments of bash that come before a job's program.

    The job's own variables come from HTCondor, and the file must not replace them.
    """
    _, *options = conventions.LAUNCHER_SHELL
    return [*options, script, file, "=".join(["", *own_variables, ""])]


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


def warn_of_large_queue_log(context: Context, dag: HTCDag, job_count: int) -> None:
    """Name the setting if copies of the environment would add more than 1 GB to the queue log."""
    size = context.inherited_size
    if size * job_count <= _BYTES_WORTH_A_WARNING:
        return
    if context.plan.config.get("DAGMAN_MANAGER_JOB_APPEND_GETENV", "true").lower() != "true":
        return
    copies = sum(job.description.commands.get("getenv", "").lower() == "true" for job in dag.all_jobs())
    if size * copies > _BYTES_WORTH_A_WARNING:
        context.warn(
            f"Each of {copies:,} jobs carries a copy of your shell's {size / 1000:,.0f} KB of variables,"
            f" which makes {size * copies / 1e9:,.1f} GB for the schedd to write to its queue log."
            f" Set '{SETTING}: true' to have them written only once."
        )
