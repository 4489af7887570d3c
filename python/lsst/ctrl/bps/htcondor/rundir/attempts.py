"""Each start of each job: when and where it ran, and what it used."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import re
from collections import Counter
from collections.abc import Callable, Container
from pathlib import Path

from ..garbage_collection import in_bulk
from . import events
from .dagfile import PAYLOAD_KINDS
from .events import STARTED, SUBMITTED, TERMINATED
from .run import Dag, Job, Run

_HOST = re.compile(
    rb"executing on host: <([^?>]+):\d+(?:[^>]*?alias=([^&>]+))?.*(?:\n\tSlotName: (?:.*@)?(.+))?"
)
_SLOT_MEMORY = re.compile(rb"\n\tMemory = (\d+)")
_TIMES = re.compile(rb"(\d+) (\d\d):(\d\d):(\d\d)")
_ASKED = re.compile(r"its (\d+) MiB")
_ENDINGS = {TERMINATED, events.HELD, events.ABORTED, *events.INTERRUPTIONS}


@dataclasses.dataclass(slots=True)
class Attempt:
    """One start of a job. Times are in seconds, memory in MiB."""

    queued: float
    start: float
    end: float | None = None
    request: int | None = None
    """The memory asked for; failing that, the size of the slot."""

    cpus: int = 1
    cpu_time: float | None = None
    peak: int | None = None
    succeeded: bool = False
    failed: bool = False
    """Whether it ended badly, which an eviction or a removal does not."""

    climbed: bool = False
    """Whether it moved the job up the memory ladder, as a crash also does."""

    out_of_memory: bool = False
    released: bool = False
    host: str = ""
    """Known only if it did not succeed."""


History = list[tuple[Job, list[Attempt]]]


@dataclasses.dataclass(slots=True)
class _Queued:
    """One HTCondor job; its node's attempts may go back to earlier ones."""

    attempts: list[Attempt]
    waiting_since: float
    last: Attempt | None = None
    start_event: bytes = b""


def _host(groups: tuple[bytes, ...]) -> str:
    return (groups[2] or groups[1] or groups[0]).decode(errors="replace")


@functools.lru_cache(maxsize=4096)
def _cpu_seconds(line: bytes) -> int:
    return sum(((int(d) * 24 + int(h)) * 60 + int(m)) * 60 + int(s) for d, h, m, s in _TIMES.findall(line))


def _row(event: bytes, name: bytes) -> list[bytes]:
    """Return the cells of a resource: its usage if known, request and share."""
    at = event.rfind(name)
    return event[at + len(name) : at + 80].partition(b"\n")[0].partition(b":")[2].split() if at > 0 else []


def _note_usage(attempt: Attempt, event: bytes) -> None:
    if (at := event.find(b"\tUsr ")) > 0:
        attempt.cpu_time = _cpu_seconds(event[at : at + 40])
    if len(cells := _row(event, b"   Cpus ")) >= 2:
        attempt.cpus = int(cells[-2])
    if len(cells := _row(event, b"   Memory (MB)")) >= 2:
        attempt.request = int(cells[-2])
        # A job that ends before it is first measured shows 0.
        attempt.peak = (int(float(cells[0])) or None) if len(cells) > 2 else None


def _note_end(job: _Queued, attempt: Attempt, code: bytes, event: bytes, now: float) -> None:
    if attempt.end is None:
        attempt.end = now
        _note_usage(attempt, event)
    if code == TERMINATED and events.SUCCESS in event:
        attempt.succeeded, job.start_event = True, b""
        return
    if code == events.HELD and not attempt.released:
        hold = events.hold_of(event)
        attempt.climbed, attempt.failed = hold.is_memory, attempt.failed or hold.code != 1
        attempt.out_of_memory = hold.is_memory and not hold.is_crash
        if hold.is_memory and (match := _ASKED.search(hold.reason)):
            attempt.request = int(match[1])
    elif events.ending_of(event):
        attempt.failed = True
    if attempt.request is None and (size := _SLOT_MEMORY.search(job.start_event)):
        attempt.request = int(size[1])
    if where := _HOST.search(job.start_event):
        attempt.host = _host(where.groups())


def _follow(job: _Queued, code: bytes, event: bytes, now: float) -> None:
    if code == STARTED:
        job.last, job.start_event = Attempt(job.waiting_since, now), event
        job.attempts.append(job.last)
        return
    job.waiting_since = now
    if job.last and code in _ENDINGS:
        _note_end(job, job.last, code, event, now)
    elif job.last and code == events.RELEASED and job.last.end is not None:
        job.last.released = True


def read_log(path: Path, into: dict[str, list[Attempt]], only: Container[str] | None = None) -> None:
    """Add the attempts in one event log to those of their nodes."""
    jobs: dict[bytes, _Queued] = {}
    with contextlib.suppress(OSError), open(path, "rb") as stream:
        time_of = events.Clock(os.fstat(stream.fileno()).st_mtime).time
        for batch in events.chunks(stream):
            for event in batch:
                code, key = event[:3], event[5 : event.find(b")")]
                try:
                    if code != SUBMITTED:
                        if job := jobs.get(key):
                            _follow(job, code, event, time_of(event))
                    elif (node := events.node_of(event)) and (only is None or node in only):
                        jobs[key] = _Queued(into.setdefault(node, []), time_of(event))
                except ValueError:  # A garbled event, which the report warns of.
                    continue


def _logs(run: Run, dag: Dag) -> list[Path]:
    return [*run.layout.earlier_logs(dag.file.path), run.layout.file(dag.file.path, ".nodes.log")]


def read_attempts(run: Run, dag: Dag, only: Container[str] | None = None) -> dict[str, list[Attempt]]:
    """Return the attempts of a DAG's nodes, before and after any restart."""
    found: dict[str, list[Attempt]] = {}
    for path in _logs(run, dag):
        read_log(path, found, only)
    return found


@in_bulk()
def with_attempts(run: Run, wanted: Callable[[Job], bool] | None = None) -> History:
    """Return the payload jobs, or those that are wanted, with their attempts."""
    result: History = []
    for dag in run.top.walk():
        if jobs := [job for job in filter(wanted, dag.jobs) if job.node.kind in PAYLOAD_KINDS]:
            found = read_attempts(run, dag, {job.node.node for job in jobs} if wanted else None)
            result += [(job, found.get(job.node.node, [])) for job in jobs]
    return result


def starts_by_host(run: Run) -> Counter[str]:
    """Return how many jobs each machine has started."""
    counts: Counter[str] = Counter()
    for path in (path for dag in run.top.walk() for path in _logs(run, dag)):
        with contextlib.suppress(OSError), open(path, "rb") as stream:
            for batch in events.chunks(stream):
                # Only a job on a worker has more than a heading.
                starts = b"\n".join([event for event in batch if event[:3] == STARTED and b"\n" in event])
                counts.update(map(_host, _HOST.findall(starts)))
    return counts
