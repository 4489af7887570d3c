"""The figures of the page's charts, whose size does not grow with the number of jobs."""

from __future__ import annotations

import dataclasses
import datetime
import itertools
import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ...analysis import LabelUsage
from ...analysis.figures.course import Course, Stage
from ...learning.results import LearningResults
from ...rundir.run import Job, Run
from ..stats.stats_output import more_mark

_BINS = 200
_ROOM_FOR_A_NUMBER = 6
"""The per cent of a chart's width within which marks share a label."""

_PANELS = (
    {Stage.WAITING: "Waiting in the queue", Stage.RUNNING: "Running"},
    {Stage.DEALT_WITH: "Failed and dealt with", Stage.FAILED: "Failed"},
    {Stage.SUCCEEDED: "Succeeded"},
)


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


class Mark(NamedTuple):
    """A moment that gets a line across a chart, and a number above it."""

    time: float
    title: str


@dataclasses.dataclass(frozen=True, slots=True)
class Chart:
    """Lines that run from one time to another. Those of one panel share a scale."""

    first: float
    last: float
    panels: Sequence[Sequence[Line]]
    unit: str = ""
    marks: Sequence[Mark] = ()
    """In order of time. They are numbered from 1."""

    bands: Sequence[tuple[float, float]] = ()
    """The stretches of time that are shaded as outages."""

    since: float | None = None
    """From when the chart is shaded as new."""

    def position(self, moment: float) -> float:
        """Return how far from the left a moment is drawn, in per cent, to the nearest bin."""
        share = (moment - self.first) / max(1.0, self.last - self.first)
        return round(min(1, max(0, share)) * _BINS) * 100 / _BINS

    def mark_lines(self) -> dict[float, str]:
        """Return the position of each mark's line, with the title of the last mark that it stands for."""
        return {self.position(each.time): each.title for each in self.marks}

    def mark_labels(self) -> list[tuple[float, str]]:
        """Return the positions and the numbers of the marks. Those that are close share a label."""
        groups: list[dict[int, float]] = []
        for number, mark in enumerate(self.marks, 1):
            position = self.position(mark.time)
            if not groups or position >= min(groups[-1].values()) + _ROOM_FOR_A_NUMBER:
                groups.append({})
            groups[-1][number] = position
        ends = [(group, sorted({min(group), max(group)})) for group in groups]
        return [
            (statistics.mean(group[n] for n in numbers), "-".join(map(str, numbers)))
            for group, numbers in ends
        ]

    def band_areas(self) -> list[tuple[float, float]]:
        """Return the left edge and the width of each band. Those that touch are one."""
        areas: list[tuple[float, float]] = []
        for start, end in sorted(self.bands):
            left, right = self.position(start), self.position(end) + 100 / _BINS
            if areas and left <= areas[-1][1]:
                left, right_before = areas.pop()
                right = max(right, right_before)
            areas.append((left, right))
        return [(left, right - left) for left, right in areas]

    def moments(self) -> Iterable[datetime.datetime]:
        """Return the local times to write below the chart."""
        return map(datetime.datetime.fromtimestamp, (self.first, (self.first + self.last) / 2, self.last))


def top_of(lines: Iterable[Line]) -> float:
    """Return the value at the upper edge of a panel."""
    return max(1, *(max(line.values) for line in lines))


def _most_in_each_bin(changes: Mapping[float, int], first: float, span: float) -> list[int]:
    """Return the highest count in each bin, so that short jobs are seen too, and then the last count."""
    values: list[int] = []
    count = 0
    for moment in sorted(changes):
        place = min(_BINS - 1, int((moment - first) / span * _BINS))
        values += [count] * (place + 1 - len(values))
        count += changes[moment]
        values[-1] = max(values[-1], count)
    return values + [count] * (_BINS + 1 - len(values))


def jobs_over_time(
    course: Course, marks: Sequence[Mark], bands: Sequence[tuple[float, float]], since: float | None
) -> Chart | None:
    """Return a chart of the jobs in each stage, if any job has been submitted."""
    moments = [limit(changes) for changes in course.changes.values() if changes for limit in (min, max)]
    if not moments:
        return None
    moments += [each.time for each in marks]
    first = min(moments)
    span = max(1.0, max(*moments, course.read_at) - first)
    panels = []
    for captions in _PANELS:
        counts = {stage: _most_in_each_bin(course.changes[stage], first, span) for stage in captions}
        panels.append(
            [
                Line(stage, f"{captions[stage]} ({values[-1]:,} now)", values)
                for stage, values in counts.items()
                if any(values) or stage is not Stage.DEALT_WITH
            ]
        )
    return Chart(first, first + span, panels, marks=marks, bands=bands, since=since)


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
