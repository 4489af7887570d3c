"""What HTCondor is given for one job: its submit file, with the job's own ``VARS`` over it."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path

import classad2

from ... import conventions
from ...dag import launch_commands, quoting, unquoting
from ...errors import BadInputError
from ...rundir.run import Job, Run
from ...rundir.submitfile import predefined_macros, read_job_commands
from ...text import printable

_SIZE = re.compile(r"([0-9]{1,18})(?: ?([KMGT])B?)?", re.IGNORECASE)
_KIB_IN = {"K": 1, "M": 1 << 10, "G": 1 << 20, "T": 1 << 30}
_URL = re.compile(r"[A-Za-z][\w+.-]*://")


class Submission:
    """The submit commands of one job.

    Parameters
    ----------
    run : `Run`
        The run.
    job : `Job`
        One of its jobs.

    Attributes
    ----------
    earlier_starts : `int`
        How often the job had started before its last try.
    unknown_macros : `list` [`str`]
        The macros in the values read so far whose values only HTCondor knows.

    Raises
    ------
    lsst.ctrl.bps.htcondor.BadInputError
        Raised if the job's submit file or DAG file cannot be read.
    """

    def __init__(self, run: Run, job: Job) -> None:
        self._node = job.node
        try:
            commands = read_job_commands(job.node.path, Path(job.node.dag), job.node.node)
        except OSError as error:
            raise BadInputError(printable(f"Cannot read {error.filename}: {error.strerror}.")) from None
        if conventions.RUN_DIR_MACRO in commands:  # The run may have moved since it was last submitted.
            commands[conventions.RUN_DIR_MACRO] = quoting.inside_word(str(run.path))
        self._commands = predefined_macros(job.node, job.record.key if job.record else None) | commands
        self.earlier_starts = max(0, len(job.record.tries) - 1) if job.record else 0
        self.unknown_macros: list[str] = []

    def _expanded(self, *names: str) -> str:
        text = next((self._commands[name] for name in names if name in self._commands), "")
        return unquoting.expand(text, self._commands, self._node.directory, self.unknown_macros.append)

    def _at_start(self, text: str) -> str:
        return unquoting.at_start(text, self.earlier_starts, self.unknown_macros.append)

    def has(self, name: str) -> bool:
        """Say whether a command is given."""
        return name in self._commands

    def value(self, *names: str) -> str:
        """Return the value of a command, which may have several names, or "" if it is not given."""
        return self._at_start(self._expanded(*names))

    def flag(self, name: str, default: bool) -> bool:
        """Return the value of a command that is true or false."""
        return launch_commands.is_true(self.value(name), default)

    def arguments(self) -> list[str]:
        """Return the job's arguments."""
        try:
            words = unquoting.split_arguments(self._expanded("arguments", "args"))
        except BadInputError as error:
            raise BadInputError(f"The arguments in {self._node.path} are wrong: {error.message}.") from None
        return list(map(self._at_start, words))

    def environment(self) -> list[str]:
        """Return the job's own variables, each as ``NAME=value``."""
        try:
            entries = unquoting.split_environment(self._expanded("environment2", "environment", "env"))
        except BadInputError as error:
            raise BadInputError(f"The environment in {self._node.path} is wrong: {error.message}.") from None
        return list(map(self._at_start, entries))

    @property
    def directory(self) -> str:
        """The directory that the job's files are named from."""
        return os.path.normpath(os.path.join(self._node.directory, self.value("initialdir", "initial_dir")))

    @property
    def has_scratch_directory(self) -> bool:
        """Whether the job runs in an empty directory on the worker, and not in `directory`."""
        commands = {name: self.value(name) for name in ("universe", "should_transfer_files")}
        return launch_commands.carries_files(commands, default=False)

    def inputs(self) -> list[str]:
        """Return the paths or URLs of what HTCondor carries to the job. A final slash means the contents."""
        found = []
        for item in filter(None, map(str.strip, self.value("transfer_input_files").split(","))):
            item = item.removeprefix("file://")
            if _URL.match(item) or item.startswith(unquoting.VARIABLE_MARK):
                found.append(item)
            else:
                path = os.path.normpath(os.path.join(self.directory, item))
                found.append(f"{path}/" if item.endswith("/") else path)
        return found

    def outputs(self) -> list[str]:
        """Return the names of the files that HTCondor carries back from the job's scratch directory."""
        names = self.value("transfer_output_files").strip('"').split(",")
        return list(filter(None, map(str.strip, names)))

    def _number(self, *names: str) -> int | None:
        """Return a command's value for a job that has not yet started, even if it is an expression."""
        ad = classad2.ClassAd()
        attributes = {name.removeprefix("my."): (name,) for name in self._commands if name.startswith("my.")}
        for attribute, commands in (attributes | {"wanted": names}).items():
            with contextlib.suppress(classad2.ClassAdException, ValueError):  # Its text is no expression.
                ad[attribute] = classad2.ExprTree(self._expanded(*commands))
        value = ad.eval("wanted") if "wanted" in ad else None
        # ClassAds' own "undefined" is an enum whose members are integers too.
        return int(value) if type(value) in (int, float) else None  # type: ignore[arg-type]

    def _mebibytes(self, *names: str, usual_unit: str) -> int | None:
        size = _SIZE.fullmatch(self._expanded(*names))
        number = int(size[1]) if size else self._number(*names)
        unit = (size and size[2]) or usual_unit
        return None if number is None else -(-number * _KIB_IN[unit.upper()] // _KIB_IN["M"])

    def requests(self) -> dict[str, int | None]:
        """Return what the job would ask for if it were submitted now. `None` is not set, or not a number."""
        # An attribute, such as those that tune sets, wins over the command that would set it.
        return {
            "memory_mib": self._mebibytes("my.requestmemory", "request_memory", usual_unit="M"),
            "memory_limit_mib": self._number(f"my.{conventions.MEMORY_LIMIT}"),
            "cpus": self._number("my.requestcpus", "request_cpus"),
            "disk_mib": self._mebibytes("my.requestdisk", "request_disk", usual_unit="K"),
            "walltime_seconds": self._number("my.bps_walltime", "allowed_job_duration"),
            "retries": self._number("my.jobmaxretries", "max_retries"),
            "priority": self._number("my.jobprio", "priority"),
        }


def is_url(item: str) -> bool:
    """Say whether one of `Submission.inputs` is on another machine."""
    return _URL.match(item) is not None
