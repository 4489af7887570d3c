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
from collections import deque
from pathlib import Path
from typing import NamedTuple

from sizing_workloads import LIMIT, SHAPES, SPECIAL, Job, Workload, draw, read_trace

from lsst.ctrl.bps.htcondor.analysis import MemoryModel
from lsst.ctrl.bps.htcondor.learning.earlier_runs import model_after, starting_request
from lsst.ctrl.bps.htcondor.learning.evidence import MemoryEvidence, Observation, evenly_mixed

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
    """The jobs of one label in one run. They begin from ``earlier``, as with ``learnMemoryFrom``."""

    def __init__(self, jobs: list[Job], earlier: MemoryEvidence, learns: bool) -> None:
        self._jobs, self._learns = jobs, learns
        self._model = model_after(earlier, jobs[0].request, MULTIPLIER, LIMIT)
        self._first_request = starting_request(earlier, jobs[0].request, MULTIPLIER, LIMIT)
        self._running: list[tuple[float, int, int]] = []  # When a try ends, its request, and its job's index.
        self.tries: list[list[Observation]] = [[] for _ in jobs]
        self.reserved = self.lost = 0.0

    def _request(self) -> int:
        request = self._model.request() if self._model.has_enough_data else self._first_request
        return max(request, SMALLEST_REQUEST)

    def _start(self, now: float, index: int, request: int) -> None:
        job, request = self._jobs[index], min(request, LIMIT)
        killed = job.peak > request
        seconds = job.seconds / 2 if killed else job.seconds
        self.tries[index].append(Observation(min(request, job.peak), seconds, killed))
        self.reserved += request * seconds
        self.lost += seconds if killed else 0
        heapq.heappush(self._running, (now + seconds, request, index))

    def run(self) -> None:
        """Run every job to its end."""
        waiting = deque(range(len(self._jobs)))
        while waiting and len(self._running) < max(4, len(self._jobs) // 10):
            self._start(0, waiting.popleft(), self._request())
        while self._running:
            now, request, index = heapq.heappop(self._running)
            ended = self.tries[index][-1]
            if self._learns:
                self._model.observe(*ended)
            if ended.killed:
                self._start(now, index, request * MULTIPLIER)
            elif waiting:
                self._start(now, waiting.popleft(), self._request())


def replay(runs: list[Workload], learns: bool) -> list[Result]:
    """Return what each run cost. If they learn, each begins from the one before it."""
    earlier: dict[str, MemoryEvidence] = {}
    results = []
    for run in runs:
        reserved = lost = 0.0
        for name, jobs in run.items():
            label = Label(jobs, earlier.get(name, MemoryEvidence()), learns)
            label.run()
            reserved += label.reserved
            lost += label.lost
            if learns:
                earlier[name] = MemoryEvidence(evenly_mixed(label.tries), is_complete=True)
        every_job = [job for jobs in run.values() for job in jobs]
        needed = sum(job.peak * job.seconds for job in every_job)
        useful = sum(job.seconds for job in every_job)
        results.append(Result(reserved / needed, lost / useful))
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
