"""bps's script for the final job: whether it can run, with how many processes, and what it brings in.

bps's final job runs ``butler aggregate-graph``, which takes all that depends on
a failed quantum for blocked, and does not look for its outputs.
``butler transfer-from-graph`` looks for every output, but is slower. So it is
added to the script only in a run that needs it::

    butler --long-log aggregate-graph ${qgraphFile} ${butlerConfig} -j 16
    # Added by bps-htcondor skip: aggregate-graph does not look past a failed quantum.
    butler --long-log transfer-from-graph ${qgraphFile} ${butlerConfig} --register-dataset-types
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path

from ..conventions import RUN_DIR_MACRO
from ..errors import BadInputError
from ..files import read_text, write_text
from ..rundir.run import Run
from ..rundir.submitfile import read_commands

_SCRIPT = "final_job.bash"
_COMMENT = "# Added by bps-htcondor skip: aggregate-graph does not look past a failed quantum."

_PROCESSES = re.compile(r"(?P<option> (?:-j ?|--processes[ =]))(?P<number>\d{1,10})(?!\S)")


def _read(root: Path) -> str:
    return read_text(root / _SCRIPT) if (root / _SCRIPT).exists() else ""


def check_path_is_one_word(run: Run) -> None:
    """Refuse a run that was moved to a path at whose spaces the script would split the graph's name."""
    if not re.search(r"[ \t]", str(run.path)) or " ${qgraphFile}" not in _read(run.path):
        return
    arguments = [read_commands(job.node.path).get("arguments", "") for job in run.jobs if job.node.is_final]
    if any(f"$({RUN_DIR_MACRO})" in each for each in arguments):
        raise BadInputError(
            f"The final job would fail in {str(run.path)!r}, because bps's {_SCRIPT} does not quote the"
            " path of the quantum graph. Nothing was changed. Move the run to a path without spaces."
        )


def with_transfer(script: str) -> str:
    """Return a final job's script so that it brings in every output. One that does so already stays."""
    if "transfer-from-graph" in script:
        return script
    for line in script.replace("\\\n", "").splitlines():
        butler, found, rest = line.partition(" aggregate-graph ")
        if found and not line.lstrip().startswith("#"):
            # The setting fileDistributionEndPoint may stand before the graph.
            graph = next((word for word in rest.split() if "${qgraphFile}" in word), "${qgraphFile}")
            transfer = f"{butler} transfer-from-graph {graph} ${{butlerConfig}} --register-dataset-types"
            return f"{script.rstrip()}\n{_COMMENT}\n{transfer}\n"
    return script


def lacks_transfer(root: Path) -> bool:
    """Say whether a run's final job would leave out what was made after a skipped job."""
    script = _read(root)
    return with_transfer(script) != script


def add_transfer(root: Path) -> None:
    """Have a run's final job bring in every output. This can be repeated."""
    if lacks_transfer(root):
        write_text(root / _SCRIPT, with_transfer(_read(root)))


def with_processes(script: str, cpus: int, cpus_before: str) -> str:
    """Return a final job's script so that ``aggregate-graph`` starts no more processes than it has CPUs.

    bps writes the job's request there, as ``-j 16``, and such a number follows
    the request up too. A lower one is the user's own choice, and stays.
    """

    def follow(match: re.Match[str]) -> str:
        is_users = int(match["number"]) < cpus and match["number"] != cpus_before
        return match[0] if is_users else f"{match['option']}{cpus}"

    lines, is_in_command = [], False
    for line in script.split("\n"):
        start, command, rest = ("", "", line) if is_in_command else line.partition(" aggregate-graph")
        if (is_in_command or command) and not start.lstrip().startswith("#"):
            line = start + command + _PROCESSES.sub(follow, rest, count=1)
            is_in_command = line.endswith("\\")
        lines.append(line)
    return "\n".join(lines)


def follow_cpus(root: Path, commands: Mapping[str, str], cpus: int) -> None:
    """Fit a run's script to a new request, given the final job's submit commands from before that."""
    script = _read(root)
    changed = with_processes(
        script, cpus, commands.get("My.RequestCpus") or commands.get("request_cpus", "1")
    )
    if changed != script:
        write_text(root / _SCRIPT, changed)
