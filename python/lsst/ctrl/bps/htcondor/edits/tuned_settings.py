"""What each setting of ``tune`` does to a job."""

from __future__ import annotations

import dataclasses

from .. import expressions
from ..conventions import HELD_FOR_MEMORY, MEMORY_TUNED
from ..rundir.journal.changes import Tune

# The starter's own limits hold with code 34, and a machine's policy with 21.
_OVER_A_LIMIT = "member(HoldReasonCode, {21, 34}) =?= true"
_HELD_FOR_CPUS = expressions.all_of(_OVER_A_LIMIT, "HoldReasonSubCode =?= 101")
# Before HTCondor 24.0.12, only the reason tells a hold for disk from one for memory.
_HELD_FOR_DISK = expressions.all_of(
    _OVER_A_LIMIT, 'HoldReasonSubCode =?= 104 || regexp("request_disk", HoldReason) =?= true'
)


@dataclasses.dataclass(frozen=True, slots=True)
class _Setting:
    bps_name: str
    """The setting of bps that it replaces."""

    attribute: str = ""
    """The job's attribute. It wins over a command such as request_disk, also over one in a VARS line."""

    factor: int = 1
    cures: str = "false"
    """The condition for the holds that a new value may cure."""

    needs_dagman: bool = False
    """Whether it changes the order or the number of the jobs that DAGMan submits."""


_SETTINGS = {
    "memory": _Setting("requestMemory", MEMORY_TUNED, cures=f"{HELD_FOR_MEMORY} =?= true"),
    "cpus": _Setting("requestCpus", "RequestCpus", cures=_HELD_FOR_CPUS),
    "disk": _Setting("requestDisk", "RequestDisk", factor=1024, cures=_HELD_FOR_DISK),
    "priority": _Setting("priority", "JobPrio", needs_dagman=True),
    "max_running": _Setting("maxRunning", needs_dagman=True),
}


def job_attributes(tune: Tune) -> dict[str, str]:
    """Return the attributes that a tune gives a job, whether it is queued or not yet submitted."""
    rows = [(_SETTINGS[name], value) for name, value in tune.settings.items()]
    return {row.attribute: str(value * row.factor) for row, value in rows if row.attribute}


def bps_settings(tune: Tune) -> dict[str, int]:
    """Return a tune as the settings that a submit YAML would have for the label."""
    return {_SETTINGS[name].bps_name: value for name, value in tune.settings.items()}


def needs_dagman(tune: Tune) -> bool:
    """Say whether a tune changes the DAG files."""
    return any(_SETTINGS[name].needs_dagman for name in tune.settings)


def cured_holds(tune: Tune) -> str:
    """Return the condition that a held job lacks something that a tune changes."""
    return expressions.any_of(*(_SETTINGS[name].cures for name in tune.settings))
