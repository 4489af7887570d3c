"""What runs cost: the cores and the memory that their tries reserved, and the CPU time that they used."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping

from frozendict import frozendict

from ...garbage_collection import in_bulk
from ...rundir.events.job_records import FAILURES, RUNNING, Outcome, Try
from ...rundir.many_runs.copies import merge_branches
from ...rundir.run import Job, Run
from .job_times import time_of_reading
from .label_usage import lacks_log

_DIGITS = 6


@dataclasses.dataclass(frozen=True, slots=True)
class Hours:
    """What some tries cost. Add two of these with ``+``.

    A try reserves its whole slot, which may be larger than its request, from
    its start to its end. If the log does not describe the slot, the request
    counts. What is not known is left out, and the last three attributes count it.

    Attributes
    ----------
    tries : `int`
        The number of tries.
    core_hours : `float`
        The cores that they reserved, times their run time.
    cpu_hours : `float`
        The CPU time that they used.
    gib_hours : `float`
        The memory that they reserved, times their run time.
    tries_without_cpu_time : `int`
        Those that ``cpu_hours`` lacks, as it does each try that is running.
    tries_without_size : `int`
        Those whose cores or memory the log does not state.
    tries_without_end : `int`
        Those that are not running, and whose end is not in the log.
    """

    tries: int = 0
    core_hours: float = 0.0
    cpu_hours: float = 0.0
    gib_hours: float = 0.0
    tries_without_cpu_time: int = 0
    tries_without_size: int = 0
    tries_without_end: int = 0

    def __add__(self, other: Hours) -> Hours:
        names = [each.name for each in dataclasses.fields(self)]
        return Hours(*(round(getattr(self, name) + getattr(other, name), _DIGITS) for name in names))


@dataclasses.dataclass(frozen=True, slots=True)
class LabelCost:
    """What the tries of one label cost, or those of all labels, by how they ended.

    Attributes
    ----------
    succeeded : `Hours`
        The tries that succeeded.
    failed : `Hours`
        Those that exited with an error, crashed, hung, met a passing fault, or
        were killed for memory or held by the pool.
    interrupted : `Hours`
        Those that were evicted, removed or held by a person, or whose end is lost.
    running : `Hours`
        Those that were running when the run was read, up to that moment.
    jobs_without_log : `int`
        The jobs that ran, or may have run, but whose events are lost.
    """

    succeeded: Hours = Hours()
    failed: Hours = Hours()
    interrupted: Hours = Hours()
    running: Hours = Hours()
    jobs_without_log: int = 0

    def __add__(self, other: LabelCost) -> LabelCost:
        names = [each.name for each in dataclasses.fields(self)]
        return LabelCost(*(getattr(self, name) + getattr(other, name) for name in names))

    @property
    def total(self) -> Hours:
        """All of the tries (`Hours`)."""
        return self.succeeded + self.failed + self.interrupted + self.running

    @property
    def failed_share(self) -> Mapping[str, float | None]:
        """The failed tries' part of ``core_hours``, ``cpu_hours`` and ``gib_hours``, by those names.

        Each is from 0 to 1, or `None` if the total is 0.
        """
        totals = {name: getattr(self.total, name) for name in ("core_hours", "cpu_hours", "gib_hours")}
        return {
            name: round(getattr(self.failed, name) / total, _DIGITS) if total else None
            for name, total in totals.items()
        }


@dataclasses.dataclass(frozen=True, slots=True)
class Cost:
    """What one or more runs cost.

    Attributes
    ----------
    labels : `~collections.abc.Mapping` [`str`, `LabelCost`]
        The cost of each label, in the order of the pipeline.
    all_labels : `LabelCost`
        Their sum.
    """

    labels: Mapping[str, LabelCost]
    all_labels: LabelCost


def hours_of(tries: Iterable[Try], now: float | None = None) -> Hours:
    """Add up some tries. Given ``now``, those that have not ended count until then."""
    count = without_cpu_time = without_size = without_end = 0
    core_seconds = cpu_seconds = mib_seconds = 0.0
    for each in tries:
        count += 1
        end = now if each.end is None else each.end
        if each.cpu_seconds is not None:
            cpu_seconds += each.cpu_seconds
        elif each.end != each.start:
            without_cpu_time += 1
        if end is None:
            without_end += 1
        elif end > each.start:
            cores, mib = each.reserved_cpus or 0, each.slot_memory or each.request or 0
            core_seconds += cores * (end - each.start)
            mib_seconds += mib * (end - each.start)
            without_size += not (cores and mib)
    core_hours, cpu_hours, gib_hours = (
        round(each / 3600, _DIGITS) for each in (core_seconds, cpu_seconds, mib_seconds / 1024)
    )
    return Hours(count, core_hours, cpu_hours, gib_hours, without_cpu_time, without_size, without_end)


def _cost_of(jobs: list[Job], now: float | None) -> LabelCost:
    succeeded, failed, interrupted, running = [], [], [], []
    success = Outcome.SUCCEEDED  # Looking it up each time is slow.
    for job in jobs:
        for each in job.tries:
            if each.outcome is success:
                succeeded.append(each)
            elif each.outcome in FAILURES:
                failed.append(each)
            elif now and each.end is None and job.state is RUNNING and each is job.tries[-1]:
                running.append(each)
            else:
                interrupted.append(each)
    without_log = sum(lacks_log(job) for job in jobs if not job.tries)
    return LabelCost(
        hours_of(succeeded), hours_of(failed), hours_of(interrupted), hours_of(running, now), without_log
    )


@in_bulk()
def cost(*runs: Run) -> Cost:
    """Return what the jobs of a run, or of several runs together, reserved and used.

    Every try of every attempt counts, however it ended. DAGMan, the supervisor
    and the provisioning job do not count.

    Parameters
    ----------
    *runs : `Run`
        Runs from `open_run`. What a run shares with a copy of it counts once.

    Returns
    -------
    cost : `Cost`
        The figures by label, and their sum.
    """
    labels: dict[str, LabelCost] = {}
    for run in merge_branches(runs):
        now = time_of_reading(run)
        for label, jobs in run.jobs_by_label().items():
            labels[label] = labels.get(label, LabelCost()) + _cost_of(jobs, now)
    return Cost(frozendict(labels), sum(labels.values(), LabelCost()))
