"""Jobs with known peaks, drawn at random or read from a trace, for ``sizing.py`` to replay."""

from __future__ import annotations

import csv
import math
import random
from collections.abc import Callable
from typing import NamedTuple

LIMIT = 491_520
COLUMNS = ("label", "request_mib", "peak_mib", "seconds")


class Job(NamedTuple):
    """A job, with the request that the user gave it. Sizes are in MiB."""

    request: int
    peak: int
    seconds: float


Workload = dict[str, list[Job]]

# Each shape gives a job's peak as a multiple of its label's usual one. It is told how far through the
# label the job is, from 0 to 1, and the job's run time as a multiple of the usual one.
SHAPES: dict[str, Callable[[random.Random, float, float], float]] = {
    "constant": lambda rng, progress, length: 1,
    "narrow": lambda rng, progress, length: rng.lognormvariate(0, 0.08),
    "wide": lambda rng, progress, length: rng.lognormvariate(0, 0.5),
    "two sizes": lambda rng, progress, length: rng.uniform(0.9, 1) * (4 if rng.random() < 0.15 else 1),
    "heavy tail": lambda rng, progress, length: rng.paretovariate(2.5),
    "grows with run time": lambda rng, progress, length: rng.uniform(0.9, 1) * length,
    "drifts up": lambda rng, progress, length: rng.uniform(0.9, 1) * 3**progress,
    "drifts down": lambda rng, progress, length: rng.uniform(0.9, 1) * 3 ** (1 - progress),
    "jumps up": lambda rng, progress, length: rng.uniform(0.9, 1) * (3 if progress > 0.5 else 1),
    "jumps down": lambda rng, progress, length: rng.uniform(0.9, 1) * (1 if progress > 0.5 else 3),
}
SPECIAL = ("sorted by size", "asks too little", "tiny labels")
"""Workloads that differ from those of a shape in their order, their requests or their numbers of jobs."""

_JOBS_IN_LABELS = (10, 10, 30, 30, 100, 100, 300, 1000)
_JOBS_IN_TINY_LABELS = (1, 1, 1, 1, 2, 3, 5, 8)


def draw(name: str, seed: int, run: int) -> Workload:
    """Return one run of a workload. The runs of one seed have the same labels and requests."""
    shape = SHAPES.get(name, SHAPES["wide" if name == "sorted by size" else "narrow"])
    workload = {}
    for label, count in enumerate(_JOBS_IN_TINY_LABELS if name == "tiny labels" else _JOBS_IN_LABELS):
        rng = random.Random(f"{seed} {label}")
        usual_peak = math.exp(rng.uniform(math.log(500), math.log(16_000)))
        usual_seconds = 36_000 / math.sqrt(count)  # So that the small labels matter too.
        # The user knows the label well, and asks for twice the 95th percentile of its peaks.
        known = sorted(shape(rng, rng.random(), rng.lognormvariate(0, 0.5)) for _ in range(1000))
        request = round(usual_peak * (0.25 if name == "asks too little" else 2 * known[949]))

        rng = random.Random(f"{seed} {label} {run}")
        jobs = []
        for index in range(count):
            length = rng.lognormvariate(0, 0.5)
            peak = min(math.ceil(usual_peak * shape(rng, index / count, length)), LIMIT)
            jobs.append(Job(request, peak, usual_seconds * length))
        workload[str(label)] = sorted(jobs) if name == "sorted by size" else jobs
    return workload


def _job_in(row: dict[str, str]) -> Job:
    job = Job(int(row["request_mib"]), int(row["peak_mib"]), float(row["seconds"]))
    if not (job.request > 0 and 0 < job.peak <= LIMIT and 0 <= job.seconds < math.inf):
        raise ValueError(f"sizes must be from 1 to {LIMIT} MiB, and seconds must be 0 or more")
    return job


def read_trace(path: str) -> Workload:
    """Return the jobs in a CSV file that has a row for each job, in the order in which they started."""
    workload: Workload = {}
    try:
        with open(path, newline="", encoding="utf-8-sig", errors="replace") as stream:
            rows = csv.DictReader(stream, restval="")
            rows.fieldnames = [name.strip().lower() for name in rows.fieldnames or ()]
            if not set(COLUMNS) <= set(rows.fieldnames):
                raise SystemExit(
                    f"The first line of the trace {path} must have {','.join(COLUMNS)}, with commas."
                )
            for row in rows:
                if any(row[column].strip() for column in COLUMNS):
                    workload.setdefault(row["label"].strip(), []).append(_job_in(row))
    except OSError as error:
        raise SystemExit(f"The trace {path} cannot be read: {error.strerror}.") from None
    except (ValueError, csv.Error) as error:
        raise SystemExit(f"Line {rows.line_num} of the trace {path} is wrong: {error}.") from None
    if not any(job.seconds for jobs in workload.values() for job in jobs):
        raise SystemExit(f"The trace {path} has no job that ran.")
    return workload
