"""The ids that a user may type: a job id, a global id, a run directory, or a name."""

from __future__ import annotations

import dataclasses
import os
import re
from pathlib import Path

from .. import expressions
from ..errors import BadInputError, PluginError
from ..rundir.layout import find_layout
from . import constraints
from .run_names import RunName

_NUMBERS = r"(?P<cluster>\d{1,10})(?:\.(?P<proc>\d{1,10}))?"
_LOCAL_ID = re.compile(_NUMBERS, re.ASCII)
# The time is absent where a site sets GLOBAL_JOB_ID_WITH_TIME to false.
_GLOBAL_ID = re.compile(rf"(?P<schedd>.+?)#{_NUMBERS}(?:#(?P<time>\d{{1,12}}))?", re.ASCII)

WHAT_TO_GIVE = (
    "Give a job id (123, 123.0 or schedd#123.0#time), a run directory, a run's name or its output collection."
)


class NotFoundError(PluginError):
    """Every daemon that was asked has answered, and none knows the id."""


@dataclasses.dataclass(frozen=True, slots=True)
class JobId:
    """``123``, ``123.0``, ``schedd#123.0`` or ``schedd#123.0#time``."""

    text: str
    """The id as it was given."""

    cluster: int
    proc: int | None
    schedd: str | None = None
    submitted: int = 0
    """When the job was submitted, or 0 if the id does not say."""

    def on(self, schedd: str) -> str:
        """Return the id in global form, for a job that is on this schedd."""
        proc = "" if self.proc is None else f".{self.proc}"
        return f"{schedd}#{self.cluster}{proc}#{self.submitted}"

    @property
    def constraint(self) -> str:
        """The condition that only this job, or the jobs of this cluster, meet."""
        return expressions.all_of(
            f"ClusterId == {self.cluster}",
            None if self.proc is None else f"ProcId == {self.proc}",
            constraints.has_global_id(self.text) if self.submitted else None,
        )


def _job_id(text: str) -> JobId | None:
    match = _LOCAL_ID.fullmatch(text) or _GLOBAL_ID.fullmatch(text)
    if match is None:
        return None
    parts = match.groupdict()
    proc = int(parts["proc"]) if parts["proc"] else None
    return JobId(text, int(parts["cluster"]), proc, parts.get("schedd"), int(parts.get("time") or 0))


def parse(given: object) -> JobId | RunName | Path:
    """Return the id that a user means, or the real path of a run directory.

    A run directory whose name looks like an id is a path. A path that exists is never a run's name.
    """
    text = str(given)
    job_id = _job_id(text.strip())
    if text and os.path.isdir(text):
        try:
            return find_layout(text).root
        except BadInputError:
            if job_id is None:
                raise
    if job_id:
        return job_id
    name = text.strip().rstrip("/")
    if name and name[0] not in "/.~" and name.isprintable() and not os.path.lexists(text):
        return RunName(name)
    raise NotFoundError(f"{text!r} matches nothing. {WHAT_TO_GIVE}")
