"""What ``tune`` should give the jobs that the pool stopped for using more than they had asked for."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Sequence

from ...errors import BadInputError
from ...rundir.run import Job, Run
from ..jobs.job_submission import Submission

# HTCondor's own request of disk for a job that makes none is about this many MiB at most.
_USUAL_DISK = 1024

_STATED_SIZE = re.compile(r"\((\d{1,12}(?:\.\d{1,12})?) ?([KMGT])i?B\)")
_MIB_IN = {"K": 1 / 1024, "M": 1, "G": 1024, "T": 1024 * 1024}


def _memory_that_failed(job: Job) -> int:
    last = next((each for each in reversed(job.tries) if each.memory), None)
    return max(last.memory or 0, last.outgrown_slot) if last else 0


def _disk_that_failed(run: Run, jobs: Sequence[Job]) -> int:
    reasons = {job.hold.reason for job in jobs if job.hold}
    sizes = [float(size) * _MIB_IN[unit] for each in reasons for size, unit in _STATED_SIZE.findall(each)]
    sizes += [(job.tries[-1].slot_disk or 0) / 1024 for job in jobs if job.tries]
    with contextlib.suppress(BadInputError):  # Its submit file is lost, which tune will say.
        sizes.append(Submission(run, jobs[0]).requests()["disk_mib"] or 0)
    return math.ceil(max(sizes, default=0)) or _USUAL_DISK


def larger_requests(run: Run, jobs: Sequence[Job], resource: str) -> dict[str, int]:
    """Return by label twice what some jobs had of ``memory``, ``disk`` or ``cpus``, where that is known."""
    by_label: dict[str, list[Job]] = {}
    for job in jobs:
        by_label.setdefault(job.node.label, []).append(job)

    def what_failed(alike: list[Job]) -> int:
        if resource == "disk":
            return _disk_that_failed(run, alike)
        if resource == "cpus":
            return max((job.tries[-1].cpus for job in alike if job.tries), default=0)
        return max(map(_memory_that_failed, alike))

    return {label: 2 * had for label, alike in by_label.items() if (had := what_failed(alike))}
