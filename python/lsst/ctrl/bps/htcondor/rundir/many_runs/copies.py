"""Telling a copy of a run directory from another run, so that no work is counted twice.

The log of a run's DAGMan jobs begins with the address of the schedd, the job's
id and the time, which no other run has. It only ever grows. So if one directory's
log is the beginning of another's, the other holds all of its work. If two logs
begin alike and then differ, both directories were restarted after the copy was made.
"""

from __future__ import annotations

import dataclasses
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from lsst.ctrl.bps import WmsStates

from ...errors import PluginError
from ...files import read_tail
from ..dagman import dagman_output
from ..events.events import JobKey
from ..events.job_records import Try
from ..info import read_info
from ..layout import Layout, find_layout, size_of
from ..run import Job, Run

_LONGEST_LOG = 1 << 24
_END_OF_EVENT = re.compile(r"\n(?:\.\.\.|\}|</c>)\n")  # Text, JSON or XML.


def _size_of_node_logs(layout: Layout) -> int:
    """Return the bytes in the event logs of all of a run's DAGs and attempts."""
    patterns = ("*.nodes.log", "subdags/*/*.nodes.log", "backups/*/*.nodes.log")
    logs = (log for pattern in patterns for log in layout.root.glob(pattern))
    return sum(map(size_of, {layout.node_log(layout.dag), *logs}))


@dataclasses.dataclass(frozen=True, slots=True)
class _History:
    """What a run directory says of its attempts."""

    layout: Layout
    log: str
    """The whole events of its DAGMan jobs. It is empty if they are lost, or it was never submitted."""

    origin: str
    """The first of those events and the name of the DAG, or else empty."""

    global_id: str

    @classmethod
    def read(cls, layout: Layout) -> _History:
        """Return the history of a run directory."""
        log, info = read_tail(layout.dagman_log, _LONGEST_LOG), read_info(layout.info)
        ends = [end.end() for end in _END_OF_EVENT.finditer(log)] or [0]
        origin = log[: ends[0]] + layout.dag.name if ends[0] else ""
        return cls(layout, log[: ends[-1]], origin, info.global_id if info else "")

    def holds_all_of(self, other: _History) -> bool:
        """Say whether another directory has no attempt that this one lacks."""
        if self.layout.dag.name != other.layout.dag.name:
            return False
        if self.log and other.log:
            return self.log.startswith(other.log)
        return bool(self.global_id) and self.global_id == other.global_id

    def rank(self) -> tuple[int, int, bool, float]:
        """Return a key that puts first how far a directory has got, and then whether it is the original."""
        layout = self.layout
        try:
            copied = os.stat(layout.dag).st_ctime  # No tool that copies can keep this time.
        except OSError:
            copied = float("inf")
        is_original = dagman_output.has_run_in(layout.output(layout.dag), layout.root)
        return len(self.log), _size_of_node_logs(layout), is_original, -copied


def _histories(roots: Iterable[Path]) -> list[_History]:
    histories = []
    for root in roots:
        try:
            histories.append(_History.read(find_layout(root)))
        except (PluginError, OSError):
            continue  # The caller will meet the same error, and can report it.
    return histories


def distinct_from(roots: Sequence[Path], known: Sequence[Path]) -> list[Path]:
    """Return some run directories without the copies of each other, and of those that are known."""
    others = _histories(known) if roots else []
    copies = {
        each.layout.root for each in _histories(roots) if any(other.holds_all_of(each) for other in others)
    }
    return leave_out_copies([root for root in roots if root not in copies])[0]


def leave_out_copies(roots: Sequence[Path]) -> tuple[list[Path], list[str]]:
    """Return the run directories without those whose work is all in another, and notes that name them."""
    histories = _histories(roots)
    uses = Counter(mark for each in histories for mark in (each.origin, each.global_id) if mark)
    related = [each for each in histories if uses[each.origin] > 1 or uses[each.global_id] > 1]
    kept: list[_History] = []
    left_out, notes = set(), []
    for history in sorted(related, key=_History.rank, reverse=True):
        root = history.layout.root
        if whole := next((each for each in kept if each.holds_all_of(history)), None):
            left_out.add(root)
            notes.append(
                f"{root} is left out. It is the same run as {whole.layout.root}, and has got no further."
            )
            continue
        if branch := next((each for each in kept if each.origin and each.origin == history.origin), None):
            notes.append(
                f"{root} and {branch.layout.root} began as one run, and each has attempts of its own."
                " Both are listed, and the figures by label count the jobs and tries that they share once."
            )
        kept.append(history)
    return [root for root in roots if root not in left_out], notes


def _merged(job: Job, other: Job) -> Job:
    """Return a job with the tries that it has had in either of two directories."""
    tries: dict[tuple[JobKey, float, int], Try] = {}
    for source in (job, other):
        for index, each in enumerate(source.tries):
            key = each.job, each.start, index
            if key not in tries or tries[key].end is None:  # The copy may have been made during a try.
                tries[key] = each
    further = other if other.state is WmsStates.SUCCEEDED or not job.tries else job
    behind = job if further is other else other
    records = (*behind.earlier_records, behind.record, *further.earlier_records)
    return dataclasses.replace(
        further, tries=tuple(tries.values()), earlier_records=tuple(filter(None, records))
    )


def merge_branches(runs: Iterable[Run]) -> list[Run]:
    """Return runs in which those that began as one are one again. Use only the jobs of the result."""
    merged: dict[object, Run] = {}
    for run in runs:
        origin = _History.read(run.layout).origin or run
        if origin not in merged:
            merged[origin] = run
            continue
        jobs = {job.node.name: job for job in merged[origin].jobs}
        for job in run.jobs:
            jobs[job.node.name] = _merged(jobs[job.node.name], job) if job.node.name in jobs else job
        merged[origin] = dataclasses.replace(merged[origin], jobs=tuple(jobs.values()))
    return list(merged.values())
