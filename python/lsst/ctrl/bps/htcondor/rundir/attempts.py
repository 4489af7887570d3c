"""Each start of each job: when and where it ran, and what it used."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import os
import re
from collections.abc import Container
from pathlib import Path

from . import events
from .dagfile import PAYLOAD_KINDS
from .run import Dag, Job, Run

_SLOT = re.compile(rb"SlotName: (?:[^@\n]*@)*([^\n]+)")
_HOST = re.compile(rb"alias=([^&>]+)|host: <([^?>]+):\d+[?>]")
_SLOT_MEMORY = re.compile(rb"\n\tMemory = (\d+)")
_CPU = re.compile(rb"Usr (\d+) (\d\d):(\d\d):(\d\d), Sys (\d+) (\d\d):(\d\d):(\d\d)")
_CPUS = re.compile(rb"   Cpus +: +(?:\S+ +)?(\d+) +\d+ *\n")
_MEMORY = re.compile(rb"   Memory \(MB\) +: +(?:([\d.]+) +)?(\d+) +\d+ *(?:\n|$)")
_ASKED = re.compile(r"its (\d+) MiB")
_ENDINGS = {events.TERMINATED, events.HELD, events.ABORTED, *events.INTERRUPTIONS}


@dataclasses.dataclass(slots=True)
class Attempt:
    """One start of a job. Times are in seconds, memory in MiB."""

    queued: float
    start: float
    host: str
    request: int | None
    """The memory asked for; failing that, the size of the slot."""

    end: float | None = None
    cpus: int = 1
    cpu_time: float | None = None
    peak: int | None = None
    succeeded: bool = False
    failed: bool = False
    """Whether it ended badly, which an eviction or a removal does not."""

    out_of_memory: bool = False
    released: bool = False


def _start(event: bytes, queued: float, now: float, hosts: dict[bytes, str]) -> Attempt:
    match = _SLOT.search(event) or _HOST.search(event)
    host = match[match.lastindex or 0] if match else b""
    if host not in hosts:
        hosts[host] = host.decode(errors="replace")
    memory = _SLOT_MEMORY.search(event)
    return Attempt(queued, now, hosts[host], int(memory[1]) if memory else None)


def _note_usage(attempt: Attempt, event: bytes) -> None:
    if match := _CPU.search(event):
        d, h, m, s, sd, sh, sm, ss = map(int, match.groups())
        attempt.cpu_time = (((d + sd) * 24 + h + sh) * 60 + m + sm) * 60 + s + ss
    table = event.find(b"Partitionable Resources")
    if table >= 0 and (match := _CPUS.search(event, table)):
        attempt.cpus = int(match[1])
    if table >= 0 and (match := _MEMORY.search(event, table)):
        # A job that ends before it is first measured shows 0.
        attempt.peak, attempt.request = int(float(match[1] or 0)) or None, int(match[2])


def _note_end(attempt: Attempt, code: bytes, event: bytes, now: float) -> None:
    if attempt.end is None:
        attempt.end = now
        _note_usage(attempt, event)
    if code == events.HELD and not attempt.released:
        hold = events.hold_of(event)
        attempt.out_of_memory, attempt.failed = hold.is_memory, attempt.failed or hold.code != 1
        if hold.is_memory and (match := _ASKED.search(hold.reason)):
            attempt.request = int(match[1])
    elif ending := events.ending_of(event):
        attempt.succeeded = ending == (0, False)
        attempt.failed = not attempt.succeeded


@dataclasses.dataclass(slots=True)
class _Queued:
    """One HTCondor job; its node's attempts may go back to earlier ones."""

    attempts: list[Attempt]
    waiting_since: float
    last: Attempt | None = None


def read_log(path: Path, into: dict[str, list[Attempt]], only: Container[str] | None = None) -> None:
    """Add the attempts in one event log to those of their nodes."""
    jobs: dict[bytes, _Queued] = {}
    hosts: dict[bytes, str] = {}
    with contextlib.suppress(OSError), open(path, "rb") as stream:
        written = os.fstat(stream.fileno()).st_mtime
        for event in itertools.chain.from_iterable(events.chunks(stream)):
            code, key = event[:3], events.job_key(event)
            try:
                if code == events.SUBMITTED:
                    if only is None or events.node_of(event) in only:
                        jobs[key] = _Queued(
                            into.setdefault(events.node_of(event), []), events.time_of(event, written)
                        )
                elif job := jobs.get(key):
                    _follow(job, code, event, events.time_of(event, written), hosts)
            except ValueError:  # A garbled event, which the report warns of.
                continue


def _follow(job: _Queued, code: bytes, event: bytes, now: float, hosts: dict[bytes, str]) -> None:
    if code == events.STARTED:
        job.last = _start(event, job.waiting_since, now, hosts)
        job.attempts.append(job.last)
        return
    job.waiting_since = now
    if job.last and code in _ENDINGS:
        _note_end(job.last, code, event, now)
    elif job.last and code == events.RELEASED and job.last.end is not None:
        job.last.released = True


def read_attempts(run: Run, dag: Dag, only: Container[str] | None = None) -> dict[str, list[Attempt]]:
    """Return the attempts of a DAG's nodes, before and after any restart."""
    found: dict[str, list[Attempt]] = {}
    for path in [*run.layout.earlier_logs(dag.file.path), run.layout.file(dag.file.path, ".nodes.log")]:
        read_log(path, found, only)
    return found


def with_attempts(run: Run) -> list[tuple[Job, list[Attempt]]]:
    """Return every payload job with its attempts."""
    result = []
    for dag in run.top.walk():
        found = read_attempts(run, dag)
        result += [(job, found.get(job.node.node, [])) for job in dag.jobs if job.node.kind in PAYLOAD_KINDS]
    return result
