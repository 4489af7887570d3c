"""The figures of the page's charts, whose size does not grow with the number of jobs."""

from __future__ import annotations

import dataclasses
import datetime
import itertools
from collections.abc import Iterable, Mapping, Sequence

from ...analysis import LabelUsage
from ...learning.results import LearningResults
from ...rundir.events.job_records import FAILURES, Outcome
from ...rundir.run import Job, Run
from ..stats.stats_output import more_mark

_BINS = 200


@dataclasses.dataclass(frozen=True, slots=True)
class Line:
    """Values at evenly spaced times. Each holds until the next."""

    style: str
    """The CSS class that gives it its colour."""

    caption: str
    values: Sequence[float]

    def points(self, top: float) -> str:
        """Return the corners of its steps, in a square of 100 by 100 with ``top`` at its upper edge."""
        step = 100 / len(self.values)
        points = []
        position = 0
        for value, equal_values in itertools.groupby(self.values):
            height = f"{100 - 100 * value / top:.1f}"
            points.append(f"{position * step:.1f},{height}")
            position += len(list(equal_values))
            points.append(f"{position * step:.1f},{height}")
        return " ".join(points)


@dataclasses.dataclass(frozen=True, slots=True)
class Chart:
    """Lines that run from one time to another. Those of one panel share a scale."""

    first: float
    last: float
    panels: Sequence[Sequence[Line]]
    unit: str = ""

    def moments(self) -> Iterable[datetime.datetime]:
        """Return the local times to write below the chart."""
        return map(datetime.datetime.fromtimestamp, (self.first, (self.first + self.last) / 2, self.last))


def top_of(lines: Iterable[Line]) -> float:
    """Return the value at the upper edge of a panel."""
    return max(1, *(max(line.values) for line in lines))


def jobs_over_time(run: Run) -> Chart | None:
    """Return a chart of the running jobs, above one of the tries that have ended, if any job has started."""
    tries = [each for job in run.jobs for each in job.tries]
    if not tries:
        return None
    first = min(min(each.queued, each.start) for each in tries)
    last = max(max(each.end or 0, each.start) for each in tries)
    span = max(1.0, last - first)

    def bin_of(moment: float) -> int:
        return int((moment - first) / span * _BINS)

    # The last two lists hold the change of a count in each bin.
    changes: dict[float, int] = {}
    succeeded, failed = [0] * (_BINS + 1), [0] * (_BINS + 1)
    good = Outcome.SUCCEEDED
    for each in tries:
        changes[each.start] = changes.get(each.start, 0) + 1
        if each.end is not None:
            end = max(each.start, each.end)  # The clock may have been set back.
            changes[end] = changes.get(end, 0) - 1
            succeeded[bin_of(end)] += each.outcome is good
            failed[bin_of(end)] += each.outcome in FAILURES

    # A bin shows the most jobs that ran at once, so that jobs shorter than a bin are seen too.
    running: list[int] = []
    count = 0
    for moment in sorted(changes):
        running += [count] * (bin_of(moment) + 1 - len(running))
        count += changes[moment]
        running[-1] = max(running[-1], count)
    running += [count] * (_BINS + 1 - len(running))

    ended = [
        Line("succeeded", "Succeeded so far", list(itertools.accumulate(succeeded))),
        Line("failed", "Failed tries", list(itertools.accumulate(failed))),
    ]
    return Chart(first, first + span, [[Line("running", "Running", running)], ended])


def _requests_chart(configured: int, jobs: list[Job]) -> Chart | None:
    """Return a chart of the largest first request and the highest peak, by the time at which jobs started."""
    started = [job.tries for job in jobs if job.tries]
    if not started:
        return None
    first = min(tries[0].start for tries in started)
    # Going on to the last end leaves room to see what the last jobs asked for.
    last = max(max(tries[0].start, tries[-1].end or 0) for tries in started)
    requests, peaks = [0] * _BINS, [0] * _BINS
    for tries in started:
        index = min(_BINS - 1, int((tries[0].start - first) / max(1.0, last - first) * _BINS))
        requests[index] = max(requests[index], tries[0].memory or 0)
        # A job that was killed shows its need only in a later try.
        peaks[index] = max(peaks[index], *(each.peak or 0 for each in tries))
    for index in range(1, _BINS):  # Where no job started, the lines stay level.
        requests[index] = requests[index] or requests[index - 1]
        peaks[index] = peaks[index] or peaks[index - 1]
    lines = [
        Line("held", "Configured", [configured] * _BINS),
        Line("running", "First request", requests),
    ]
    if any(peaks):
        lines.append(Line("succeeded", "Peak", peaks))
    return Chart(first, last, [lines], unit="MiB")


def requests_over_time(run: Run, learned: LearningResults, most: int) -> dict[str, Chart | None]:
    """Return a chart for each of the ``most`` labels where learning mattered most."""
    jobs = run.jobs_by_label()
    largest_first = sorted(learned.labels.items(), key=lambda item: -abs(item[1].saved_gib_hours))
    return {label: _requests_chart(result.request, jobs[label]) for label, result in largest_first[:most]}


@dataclasses.dataclass(frozen=True, slots=True)
class MemoryBar:
    """A label's peak memory against its request."""

    label: str
    caption: str
    mib: Mapping[str, float]
    """The length of each of its pieces, by the CSS class that draws it."""

    longest: float


def memory_bars(labels: Mapping[str, LabelUsage]) -> list[MemoryBar]:
    """Return a bar for each label whose memory has been measured."""
    bars = []
    for label, usage in labels.items():
        if (peak := usage.peak_memory_mib) and usage.request_memory_mib:
            request, plus = usage.request_memory_mib.median, more_mark(usage)
            caption = f"{peak.median:,.0f} / {peak.max:,.0f}{plus} of {request:,.0f} MiB"
            mib = {"most": peak.max, "median": peak.median, "request": request}
            bars.append(MemoryBar(label, caption, mib, max(mib.values())))
    return bars
