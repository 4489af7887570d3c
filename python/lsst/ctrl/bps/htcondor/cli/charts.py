"""Inline SVG charts, whose size does not grow with the number of jobs."""

from __future__ import annotations

import itertools
import time
from collections.abc import Iterable, Mapping
from html import escape

from ..analysis import LabelUsage, Spread
from ..rundir.job_records import Outcome, Try
from ..text import printable

# Sizes are in the units of the SVG's own grid.
_WIDTH = 900
_PLOT_LEFT, _PLOT_RIGHT = 60, 880
_PANEL_HEIGHT = 100
_BARS_LEFT, _BARS_WIDTH, _BAR_SPACING = 190, 500, 26

_BINS = 200
_MOST_LABELS = 200
_LONGEST_LABEL = 27


def _text(x: float, y: float, text: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(printable(text))}</text>'


def _svg(height: float, title: str, parts: Iterable[str]) -> str:
    return f'<svg viewBox="0 0 {_WIDTH} {height:.0f}" role="img" aria-label="{title}">{"".join(parts)}</svg>'


def _panel(top: int, series: list[tuple[str, str, list[int]]]) -> list[str]:
    """Return a panel of lines, each given as its CSS class, its caption and its values."""
    bottom = top + _PANEL_HEIGHT
    most = max(1, *(max(values) for _, _, values in series))
    parts = [
        f'<path class="axis" d="M{_PLOT_LEFT} {top}H{_PLOT_RIGHT}M{_PLOT_LEFT} {bottom}H{_PLOT_RIGHT}"/>',
        _text(_PLOT_LEFT - 8, top + 4, f"{most:,}", "end"),
        _text(_PLOT_LEFT - 8, bottom + 4, "0", "end"),
    ]
    step = (_PLOT_RIGHT - _PLOT_LEFT) / _BINS
    for index, (style, caption, values) in enumerate(series):
        points = [
            f"{_PLOT_LEFT + position * step:.1f},{bottom - _PANEL_HEIGHT * value / most:.1f}"
            for position, value in enumerate(values)
        ]
        parts.append(f'<polyline class="line {style}" points="{" ".join(points)}"/>')
        parts.append(f'<g class="{style}">{_text(_PLOT_LEFT + 140 * index, top - 8, caption)}</g>')
    return parts


def jobs_over_time(tries: list[Try]) -> str:
    """Return a chart of the running jobs, above one of the tries that have ended."""
    if not tries:
        return "<p>No job has started.</p>"
    first = min(min(each.queued, each.start) for each in tries)
    last = max(max(each.end or 0, each.start) for each in tries)
    span = max(1.0, last - first)

    def bin_of(moment: float) -> int:
        return int((moment - first) / span * _BINS)

    # Each list holds the change of a count in each bin.
    running, succeeded, failed = ([0] * (_BINS + 1) for _ in range(3))
    good, bad = Outcome.SUCCEEDED, (Outcome.FAILED, Outcome.OUT_OF_MEMORY)
    for each in tries:
        running[bin_of(each.start)] += 1
        if each.end is not None:
            end = bin_of(max(each.start, each.end))  # The clock may have been set back.
            running[end] -= 1
            succeeded[end] += each.outcome is good
            failed[end] += each.outcome in bad
    running, succeeded, failed = (
        list(itertools.accumulate(changes)) for changes in (running, succeeded, failed)
    )

    parts = _panel(24, [("running", "Running", running)])
    parts += _panel(164, [("succeeded", "Succeeded so far", succeeded), ("failed", "Failed tries", failed)])
    for share, anchor in ((0, "start"), (0.5, "middle"), (1, "end")):
        when = time.strftime("%b %d %H:%M:%S", time.localtime(first + share * span))
        parts.append(_text(_PLOT_LEFT + share * (_PLOT_RIGHT - _PLOT_LEFT), 284, when, anchor))
    return _svg(292, "Jobs over time", parts)


def _memory_bar(
    top: int, label: str, peak: Spread, request: float, was_killed: bool, scale: float
) -> list[str]:
    name = label if len(label) <= _LONGEST_LABEL else label[: _LONGEST_LABEL - 1] + "…"
    figures = f"{peak.median:,.0f} / {peak.max:,.0f}{'+' if was_killed else ''} of {request:,.0f} MiB"
    return [
        _text(_BARS_LEFT - 10, top + 13, name, "end"),
        f'<rect class="most" x="{_BARS_LEFT}" y="{top}" width="{peak.max * scale:.1f}" height="18"/>',
        f'<rect class="median" x="{_BARS_LEFT}" y="{top}" width="{peak.median * scale:.1f}" height="18"/>',
        f'<path class="request" d="M{_BARS_LEFT + request * scale:.1f} {top - 3}v24"/>',
        _text(_BARS_LEFT + _BARS_WIDTH + 14, top + 13, figures),
    ]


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
    scale = _BARS_WIDTH / max(max(peak.max, request) for _, peak, request, _ in shown)
    parts = []
    for index, bar in enumerate(shown):
        parts += _memory_bar(6 + _BAR_SPACING * index, *bar, scale)
    chart = _svg(8 + _BAR_SPACING * len(shown), "Memory used against requested", parts)
    if len(measured) > len(shown):
        chart += f"<p>Only the first {len(shown)} of {len(measured)} labels are shown.</p>"
    return chart
