"""Typed events from HTCondor's own reader, for a log in a dialect that our parser does not know.

It is slower, but the bindings may be newer than this plugin, and they also
read the XML and JSON forms of a log.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...conventions import TRANSFER_HOLDS
from ...files import read_tail
from . import events
from .event_parser import cpu_seconds_in
from .event_times import Clock
from .events import Event, Exit, Hold, Release, Removal, Resources
from .measurements import read_measurement

_NOTE_PREFIX = "DAG Node: "
_TIME_IN_UTC = re.compile(r"(?:EventTime\W.{0,20}|\) [-\d]{10}[ T])[\d:.]{8,12}Z")
_INTERRUPTIONS = ("EXECUTABLE_ERROR", "JOB_EVICTED", "SHADOW_EXCEPTION", "JOB_RECONNECT_FAILED")


def _node(event: Mapping[str, Any]) -> str:
    for ad in (event, event.get("StructuredNotes") or {}):
        if isinstance(ad.get("DAGNodeName"), str):
            return str(ad["DAGNodeName"])
    for name in ("LogNotes", "SkipEventLogNotes"):
        note = str(event.get(name, ""))
        if note.startswith(_NOTE_PREFIX):
            return note.removeprefix(_NOTE_PREFIX)
    return ""


def _exit(event: Mapping[str, Any]) -> Exit | None:
    if "TerminatedBySignal" in event:
        return Exit(event["TerminatedBySignal"], by_signal=True)
    if "ReturnValue" in event:
        return Exit(event["ReturnValue"])
    return None


def _resources(event: Mapping[str, Any]) -> Resources:
    usage = event.get("RunRemoteUsage")
    return Resources(
        request=event.get("RequestMemory"),
        sampled_memory=event.get("MemoryUsage") or None,
        cpus=event.get("RequestCpus"),
        cpu_seconds=cpu_seconds_in(usage.encode()) if usage else None,
    )


def _time(event: Any, clock: Clock | None) -> float:
    """Return an event's time. HTCondor's reader takes every log to be in the zone of this process."""
    if clock is None:
        return float(event.timestamp)
    return clock.time(f"{int(event.type):03d} ({event.cluster:03d}.) {event['EventTime']}".encode())


def _convert(event: Any, clock: Clock | None) -> Event | None:
    """Return our form of an event, or `None` if it does not bear on a job's state or tries."""
    job = events.job_key(event.cluster, event.proc, event.get("Subproc", 0))
    kind, time, ending = event.type.name, _time(event, clock), _exit(event)
    if kind == "SUBMIT":
        return events.Submitted(job, _node(event), time)
    if kind == "EXECUTE":
        machine = event.get("SlotName", "").rpartition("@")[2]
        slot = event.get("ExecuteProps", {})
        return events.Started(
            job, time, machine, slot.get("Memory"), slot.get("Cpus") or None, slot.get("Disk")
        )
    if kind == "GENERIC" and (measurement := read_measurement(f" {event.get('Info', '')}".encode())):
        return events.Measured(job, measurement)
    if kind == "JOB_TERMINATED":
        return events.Ended(job, ending, time, _resources(event)) if ending else events.Unreadable(job)
    if kind in _INTERRUPTIONS:
        failed_transfer = None
        if event.get("ReasonCode") in TRANSFER_HOLDS:
            failed_transfer = Hold(
                event["ReasonCode"], event.get("ReasonSubCode", 0), event.get("Reason", "")
            )
        is_fault = kind != "JOB_EVICTED"
        reason = "" if ending else event.get("Reason") or event.get("Message", "")
        return events.Interrupted(job, ending, failed_transfer, time, _resources(event), is_fault, reason)
    if kind in ("JOB_SUSPENDED", "JOB_UNSUSPENDED"):
        return events.Suspended(job, kind == "JOB_SUSPENDED", time)
    if kind == "JOB_HELD":
        codes = event.get("HoldReasonCode", 0), event.get("HoldReasonSubCode", 0)
        return events.Held(job, Hold(*codes, event.get("HoldReason", "")), time)
    if kind == "JOB_RELEASED":
        return events.Released(job, Release(event.get("Reason", "")), time)
    if kind == "JOB_ABORTED":
        return events.Removed(job, Removal(event.get("Reason", "")), time)
    if kind == "POST_SCRIPT_TERMINATED":
        return events.PostEnded(job, _node(event), ending, time) if ending else events.Unreadable(job)
    if kind == "PRESKIP":
        return events.PreSkipped(job, _node(event))
    return None


def _count_structured_events(path: Path) -> int:
    """Count the events of a log in JSON or XML. The reader of HTCondor 24.0 stops early in some of those."""
    with open(path, "rb") as stream:
        return sum(line.count(b'"EventTypeNumber"') for line in stream)


def read_with_htcondor(
    path: Path, at_least: int, names_nodes: bool, clock: Clock | None = None
) -> list[Event] | None:
    """Return a log's events, or `None` if HTCondor's reader does not understand it either.

    Parameters
    ----------
    path : `pathlib.Path`
        The log.
    at_least : `int`
        How many events the log is known to have. The reader can stop early
        without an error.
    names_nodes : `bool`
        Whether each submit event must name a DAG node.
    clock : `Clock`, optional
        The reader of the log's times, unless the log states them in UTC.
    """
    import htcondor2  # Late, because it complains on a machine without HTCondor.

    try:
        at_least = max(at_least, _count_structured_events(path))
        if _TIME_IN_UTC.search(read_tail(path, 4096)):
            clock = None
        with htcondor2.JobEventLog(str(path)) as log:
            converted = [_convert(event, clock) for event in log.events(stop_after=0)]
    except (htcondor2.HTCondorException, OSError, ValueError):
        return None
    result = [event for event in converted if event]
    if not result or len(converted) < at_least:
        return None
    for event in result:
        if isinstance(event, events.Unreadable):
            return None
        if names_nodes and isinstance(event, events.Submitted | events.PostEnded) and not event.node:
            return None
    return result
