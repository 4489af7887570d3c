"""Replay jobs with known peaks, and compare the memory model with the users' own requests.

    python sizing.py [TRACE...]

With no trace, it draws workloads of its own. A tenth of a label's jobs run at
once, or four if that is more, so those start knowing nothing. A job that asks
for too little is killed half way, and tries again with twice as much.
"""

from __future__ import annotations

import argparse
import heapq
import random
import statistics
import time
from pathlib import Path
from typing import NamedTuple

from sizing_workloads import LIMIT, SHAPES, SPECIAL, Job, Workload, draw, read_trace

from lsst.ctrl.bps.htcondor.analysis import MemoryModel
from lsst.ctrl.bps.htcondor.memory.earlier_runs import request_from_few_jobs
from lsst.ctrl.bps.htcondor.memory.evidence import Evidence, Observation

MULTIPLIER = 2
SMALLEST_REQUEST = 128  # HTCondor makes no smaller slot.
SEEDS = range(5)


class Result(NamedTuple):
    """What a run cost."""

    reserved: float
    """The memory-time that jobs reserved, over what their peaks needed."""

    lost: float
    """The run time that kills threw away, over the useful run time."""


class Label:
    """The requests of one label, from run to run."""

    def __init__(self, request: int, learns: bool) -> None:
        self._given = self._first_request = request
        self._learns = learns
        self._model = MemoryModel(request, MULTIPLIER, LIMIT)

    def _request(self) -> int:
        request = self._model.request() if self._model.has_enough_data else self._first_request
        return min(max(request, SMALLEST_REQUEST), LIMIT)

    def replay(self, jobs: list[Job]) -> tuple[float, float]:
        """Run the jobs, and return the MiB-seconds that they reserved and the seconds lost to kills."""
        running: list[tuple[float, int, Job]] = []

        def start(now: float, job: Job, request: int) -> None:
            seconds = job.seconds if job.peak <= request else job.seconds / 2
            heapq.heappush(running, (now + seconds, request, job))

        waiting = jobs[::-1]
        while waiting and len(running) < max(4, len(jobs) // 10):
            start(0, waiting.pop(), self._request())
        reserved = lost = 0.0
        observations = []
        while running:
            now, request, job = heapq.heappop(running)
            killed = job.peak > request
            ended = Observation(min(request, job.peak), job.seconds / 2 if killed else job.seconds, killed)
            reserved += request * ended.seconds
            if self._learns:
                self._model.observe(*ended)
                observations.append(ended)
            if killed:
                lost += ended.seconds
                start(now, job, min(request * MULTIPLIER, LIMIT))
            elif waiting:
                start(now, waiting.pop(), self._request())
        evidence = Evidence(tuple(observations), is_complete=True)
        self._first_request = request_from_few_jobs(evidence, self._given, MULTIPLIER, LIMIT)
        return reserved, lost


def replay(runs: list[Workload], learns: bool) -> list[Result]:
    """Return what each run cost, when each label carries what it has learned into the next run."""
    labels = {name: Label(jobs[0].request, learns) for name, jobs in runs[0].items()}
    results = []
    for run in runs:
        totals = [labels[name].replay(jobs) for name, jobs in run.items()]
        every_job = [job for jobs in run.values() for job in jobs]
        needed = sum(job.peak * job.seconds for job in every_job)
        useful = sum(job.seconds for job in every_job)
        results.append(
            Result(sum(each[0] for each in totals) / needed, sum(each[1] for each in totals) / useful)
        )
    return results


def _mean(results: list[Result]) -> Result:
    reserved = statistics.geometric_mean(each.reserved for each in results)
    return Result(reserved, statistics.mean(each.lost for each in results))


def show(name: str, samples: list[list[Workload]]) -> None:
    """Print a row: the users' requests in the first run, and the model's in each run."""
    users = [replay(runs, learns=False) for runs in samples]
    learned = [replay(runs, learns=True) for runs in samples]
    first = _mean([results[0] for results in users])
    row = f"{name:<22}{first.reserved:>9.2f}{first.lost:>8.1%}"
    for index in range(len(samples[0])):
        before = _mean([results[index] for results in users])
        after = _mean([results[index] for results in learned])
        row += f"{after.reserved:>12.2f}{1 - after.reserved / before.reserved:>8.1%}{after.lost:>8.1%}"
    print(row, flush=True)


def show_speed(count: int) -> None:
    """Print how long the model takes, if it is asked for a request after each observation."""
    rng = random.Random(0)
    peaks = [rng.lognormvariate(7, 0.5) for _ in range(count)]
    model = MemoryModel(8192, MULTIPLIER, LIMIT)
    start = time.process_time()
    for peak in peaks:
        request = model.request()
        model.observe(min(peak, request), 600, peak > request)
    print(f"\n{count:,} observations take {time.process_time() - start:.1f} s of CPU time.")


def main() -> None:
    """Replay the traces that are given, or else our own workloads."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("traces", nargs="*", metavar="TRACE", help="a CSV file of jobs")
    traces = [(Path(path).stem, read_trace(path)) for path in parser.parse_args().traces]
    titles = ["the model"] if traces else ["the model, first run", "the model, second run"]
    print(f"{'':<22}{'the users':>17}" + "".join(f"{title:>28}" for title in titles))
    print(f"{'':<22}{'reserved':>9}{'lost':>8}" + f"{'reserved':>12}{'saved':>8}{'lost':>8}" * len(titles))
    for name, workload in traces:
        show(name, [[workload]])
    if not traces:
        for name in (*SHAPES, *SPECIAL):
            show(name, [[draw(name, seed, run) for run in (1, 2)] for seed in SEEDS])
        show_speed(1_000_000)


if __name__ == "__main__":
    main()
