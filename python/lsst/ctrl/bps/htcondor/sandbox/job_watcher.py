"""Follow a run through HTCondor's own reader of event logs.

The demo checks the plugin, so what it believes about the jobs must not come from the plugin.
"""

from __future__ import annotations

__all__ = ["JobHistory", "watch"]

import re
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..errors import PluginError

with warnings.catch_warnings():
    # The bindings warn if the machine has no HTCondor configuration. Reading a log needs none.
    warnings.simplefilter("ignore")
    from htcondor2 import JobEventLog, JobEventType

_ENDINGS = (JobEventType.JOB_TERMINATED, JobEventType.JOB_ABORTED)
_MEMORY_HOLD = (21, 102)
_NODE_NAME = re.compile(r'(?:DAG Node: |DAGNodeName = ")([^"\s]+)')
_QUANTUM_ID = re.compile(r"^[0-9a-f-]{36}_")


@dataclass(slots=True)
class JobHistory:
    """What has happened to one job."""

    name: str = ""
    memory: list[int] = field(default_factory=list)
    """The size of its slot at each start, in MiB."""

    held_for_memory: bool = False
    succeeded: bool = False


class _EventLogs:
    """The event logs of a run directory, each read on from where the last reading stopped."""

    def __init__(self, run: Path, stack: ExitStack) -> None:
        self._run = run
        self._stack = stack
        self._open: dict[Path, Any] = {}

    def new_events(self, pattern: str) -> Iterator[Any]:
        """Yield the events not seen before, from the logs whose names match a pattern."""
        for path in self._run.glob(pattern):
            if path not in self._open:
                self._open[path] = self._stack.enter_context(JobEventLog(str(path)))
            yield from self._open[path].events(stop_after=0)


def watch(run: Path, say: Callable[[str], None], seconds: float) -> list[JobHistory]:
    """Tell what the jobs of a run do until its DAGMan has ended, and return their histories."""
    jobs: dict[int, JobHistory] = defaultdict(JobHistory)
    deadline = time.monotonic() + seconds
    with ExitStack() as stack:
        logs = _EventLogs(run, stack)
        while time.monotonic() < deadline:
            # DAGMan's log is read first, so that no job's event can come after the last reading.
            ended = any(event.type in _ENDINGS for event in logs.new_events("*.dagman.log"))
            for event in logs.new_events("*.nodes.log"):
                job = jobs[event.cluster]
                change = _record(job, event)
                if change:
                    say(f"{job.name:<14}{change}")
            if ended:
                return list(jobs.values())
            time.sleep(0.25)
    raise PluginError(f"The run did not end within {seconds:.0f} seconds.")


def _node_name(event: Any) -> str:
    """Return the name of the DAG node that a submit event belongs to.

    HTCondor writes ``DAG Node: a`` before version 25.11, and ``[ DAGNodeName = "a" ]`` since then.
    """
    match = _NODE_NAME.search(event.get("LogNotes", ""))
    return match[1] if match else f"job {event.cluster}"


def _record(job: JobHistory, event: Any) -> str | None:
    """Add an event to a job's history, and put it in words if it is worth telling."""
    match event.type:
        case JobEventType.SUBMIT:
            job.name = _QUANTUM_ID.sub("", _node_name(event)).rstrip("_")
        case JobEventType.EXECUTE:
            job.memory.append(event.get("ExecuteProps", {}).get("Memory", 0))
            return f"running in a slot of {job.memory[-1]} MiB"
        case JobEventType.JOB_HELD:
            if (event.get("HoldReasonCode"), event.get("HoldReasonSubCode")) == _MEMORY_HOLD:
                job.held_for_memory = True
                return "ran out of memory, and the pool stopped it"
            return f"held: {event.get('HoldReason')}"
        case JobEventType.JOB_TERMINATED:
            job.succeeded = event.get("ReturnValue") == 0
            return "done" if job.succeeded else "failed"
        case JobEventType.JOB_ABORTED:
            return "removed"
    return None
