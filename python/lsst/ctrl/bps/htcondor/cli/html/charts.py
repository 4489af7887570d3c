"""Charts for the page, whose size does not grow with the number of jobs.

Only the lines are SVG. The text is HTML, so that it stays legible on a phone.
"""

from __future__ import annotations

import dataclasses
import itertools
import time
from collections.abc import Iterable, Mapping, Sequence

from ...analysis import LabelUsage, Spread
from ...rundir.events.job_records import Outcome, Try
from .markup import safe

_BINS = 200
_MOST_LABELS = 200


@dataclasses.dataclass(frozen=True, slots=True)
class Line:
    """Values at evenly spaced times. Each holds until the next."""

    style: str
    """The CSS class that gives it its colour."""

    caption: str
    values: Sequence[float]


def _polyline(line: Line, most: float) -> str:
    """Return a line of steps in a square of 100 by 100."""
    step = 100 / len(line.values)
    points = []
    position = 0
    for value, equal_values in itertools.groupby(line.values):
        height = f"{100 - 100 * value / most:.1f}"
        points.append(f"{position * step:.1f},{height}")
        position += len(list(equal_values))
        points.append(f"{position * step:.1f},{height}")
    return f'<polyline class="{line.style}" points="{" ".join(points)}"/>'


def _panel(lines: Sequence[Line], unit: str) -> str:
    most = max(1, *(max(line.values) for line in lines))
    captions = "".join(f'<span class="{line.style}">{safe(line.caption)}</span>' for line in lines)
    title = safe(", ".join(line.caption for line in lines))
    return (
        f'<div class="captions">{captions}</div>'
        f'<div class="scale"><span>{most:,.0f} {safe(unit)}</span><span>0</span></div>'
        f'<svg viewBox="0 0 100 100" preserveAspectRatio="none" role="img" aria-label="{title}">'
        f"{''.join(_polyline(line, most) for line in lines)}</svg>"
    )


def _chart(first: float, last: float, panels: Iterable[str]) -> str:
    moments = [time.localtime(moment) for moment in (first, (first + last) / 2, last)]
    times = "".join(time.strftime("<span>%b %d<br>%H:%M:%S</span>", moment) for moment in moments)
    return f'<div class="chart">{"".join(panels)}<div class="times">{times}</div></div>'


def over_time(first: float, last: float, lines: Sequence[Line], unit: str = "") -> str:
    """Return a chart of some lines that run from one time to another."""
    return _chart(first, last, [_panel(lines, unit)])


def jobs_over_time(tries: list[Try]) -> str:
    """Return a chart of the running jobs, above one of the tries that have ended."""
    if not tries:
        return "<p>No job has started.</p>"
    first = min(min(each.queued, each.start) for each in tries)
    last = max(max(each.end or 0, each.start) for each in tries)
    span = max(1.0, last - first)

    def bin_of(moment: float) -> int:
        return int((moment - first) / span * _BINS)

    # The last two lists hold the change of a count in each bin.
    changes: dict[float, int] = {}
    succeeded, failed = [0] * (_BINS + 1), [0] * (_BINS + 1)
    good, bad = Outcome.SUCCEEDED, (Outcome.FAILED, Outcome.OUT_OF_MEMORY)
    for each in tries:
        changes[each.start] = changes.get(each.start, 0) + 1
        if each.end is not None:
            end = max(each.start, each.end)  # The clock may have been set back.
            changes[end] = changes.get(end, 0) - 1
            succeeded[bin_of(end)] += each.outcome is good
            failed[bin_of(end)] += each.outcome in bad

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
    return _chart(first, first + span, [_panel([Line("running", "Running", running)], ""), _panel(ended, "")])


def _memory_row(label: str, peak: Spread, request: float, was_killed: bool, most: float) -> str:
    sizes = {"most": peak.max, "median": peak.median, "request": request}
    bars = "".join(f'<i class="{style}" style="width:{mib / most:.1%}"></i>' for style, mib in sizes.items())
    figures = f"{peak.median:,.0f} / {peak.max:,.0f}{'+' if was_killed else ''} of {request:,.0f} MiB"
    return f'<li><span>{safe(label)}</span><div class="memory">{bars}</div><small>{figures}</small></li>'


def memory_by_label(labels: Mapping[str, LabelUsage]) -> str:
    """Return a chart of peak memory against the request, for each label."""
    measured = [
        (label, usage.peak_memory_mib, usage.request_memory_mib.median, usage.out_of_memory_jobs > 0)
        for label, usage in labels.items()
        if usage.peak_memory_mib and usage.request_memory_mib
    ]
    if not measured:
        return "<p>No job's memory has been measured.</p>"
    shown = measured[:_MOST_LABELS]
    most = max(max(peak.max, request) for _, peak, request, _ in shown)
    chart = (
        "<p><small>Dark: the median peak. Light: the highest. Line: the first request."
        " +: some were killed, and needed at least this.</small></p>"
        f'<ol class="rows">{"".join(_memory_row(*row, most) for row in shown)}</ol>'
    )
    if len(measured) > len(shown):
        chart += f"<p>Only the first {len(shown)} of {len(measured)} labels are shown.</p>"
    return chart
