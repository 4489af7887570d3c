"""The attributes of a log's events as HTCondor's own reader names them, for other people's scripts.

Nothing of ours depends on these. A job's state comes from `job_records`.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import classad2

from ...text import mask_passwords
from .events import JobKey, job_key

# The first is the monitor's report, and the last has the exit of a script in the place of the job's.
_NOT_ABOUT_THE_JOB = ("GENERIC", "PRESKIP", "POST_SCRIPT_TERMINATED")
# These would outlast the hold.
_OF_A_HOLD = ("HoldReason", "HoldReasonCode", "HoldReasonSubCode")


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping | classad2.ClassAd):
        return {name: _plain(item) for name, item in value.items()}
    return mask_passwords(value) if isinstance(value, str) else value


def _ending(event: Any) -> dict[str, Any]:
    """Return what a job's last event shows of its ``ToE``, which HTCondor 25 neither logs nor reads."""
    if "TerminatedBySignal" in event:
        return {"When": event.timestamp, "ExitBySignal": True, "ExitSignal": event["TerminatedBySignal"]}
    return {"When": event.timestamp, "ExitBySignal": False, "ExitCode": event.get("ReturnValue")}


def read_attributes(path: Path) -> dict[JobKey, dict[str, Any]]:
    """Return the attributes of each job's submission and last try, as far as the log can be read."""
    if not os.path.isfile(path):
        return {}
    import htcondor2  # Late, because it complains on a machine without HTCondor.

    lasting: dict[JobKey, dict[str, Any]] = {}
    since: dict[JobKey, dict[str, Any]] = {}
    with (
        contextlib.suppress(htcondor2.HTCondorException, OSError, ValueError),
        htcondor2.JobEventLog(str(path)) as log,
    ):
        for event in log.events(stop_after=0):
            kind = event.type.name
            if kind in _NOT_ABOUT_THE_JOB:
                continue
            key = job_key(event.cluster, event.proc, event.get("Subproc", 0))
            attributes = {name: _plain(value) for name, value in event.items() if name not in _OF_A_HOLD}
            if kind == "JOB_TERMINATED":
                attributes.setdefault("ToE", _ending(event))
            if kind == "SUBMIT":
                lasting[key] = attributes
            lasting.setdefault(key, {})[f"{kind.lower()}_time"] = event["EventTime"]
            if kind in ("SUBMIT", "EXECUTE"):
                since[key] = {}
            if kind != "SUBMIT":
                since.setdefault(key, {}).update(attributes)
    return {key: lasting[key] | attributes for key, attributes in since.items()}
