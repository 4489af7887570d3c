"""Inline SVG charts, whose size does not grow with the number of jobs."""

from __future__ import annotations

import itertools
import time
from collections.abc import Iterable
from html import escape

from ..rundir.attempts import Attempt
from ..text import printable
from .usage import Usage

_WIDTH, _LEFT, _RIGHT = 900, 60, 20
_BINS = 200
_MOST_LABELS = 200


def _text(x: float, y: float, text: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(printable(text))}</text>'


def _svg(height: float, title: str, parts: Iterable[str]) -> str:
    return f'<svg viewBox="0 0 {_WIDTH} {height:.0f}" role="img" aria-label="{title}">{"".join(parts)}</svg>'


def _panel(top: int, series: dict[str, list[float]]) -> list[str]:
    height, right = 100, _WIDTH - _RIGHT
    most = max(1.0, *(max(values) for values in series.values()))
    parts = [f'<path class="axis" d="M{_LEFT} {top}H{right}M{_LEFT} {top + height}H{right}"/>']
    parts += [
        _text(_LEFT - 8, top + 4, f"{most:,.0f}", "end"),
        _text(_LEFT - 8, top + height + 4, "0", "end"),
    ]
    for index, (name, values) in enumerate(series.items()):
        step = (right - _LEFT) / (len(values) - 1)
        points = " ".join(
            f"{_LEFT + i * step:.1f},{top + height * (1 - v / most):.1f}" for i, v in enumerate(values)
        )
        kind = name.split()[0].lower()
        parts.append(f'<polyline class="line {kind}" points="{points}"/>')
        parts.append(f'<g class="{kind}">{_text(_LEFT + 140 * index, top - 8, name)}</g>')
    return parts


def jobs_over_time(attempts: list[Attempt]) -> str:
    """Return a chart of running jobs, above one of the attempts that ended."""
    if not attempts:
        return "<p>No job has started.</p>"
    first = min(attempt.queued for attempt in attempts)
    span = max(1.0, max(max(attempt.end or 0, attempt.start) for attempt in attempts) - first)
    running, succeeded, failed = ([0.0] * (_BINS + 2) for _ in range(3))
    for attempt in attempts:
        start = max(0, int((attempt.start - first) / span * _BINS))
        end = _BINS if attempt.end is None else max(0, int((attempt.end - first) / span * _BINS))
        # An attempt counts as running in the bins whose start it spans.
        running[start] += 1
        running[max(start, end) + (attempt.end is None)] -= 1
        succeeded[end] += attempt.succeeded
        failed[end] += attempt.failed
    totals = [list(itertools.accumulate(values[:-1])) for values in (running, succeeded, failed)]
    parts = _panel(24, {"Running": totals[0]}) + _panel(
        164, {"Succeeded so far": totals[1], "Failed attempts": totals[2]}
    )
    for share, anchor in ((0, "start"), (0.5, "middle"), (1, "end")):
        when = time.strftime("%b %d %H:%M:%S", time.localtime(first + share * span))
        parts.append(_text(_LEFT + share * (_WIDTH - _LEFT - _RIGHT), 284, when, anchor))
    return _svg(292, "Jobs over time", parts)


def memory_by_label(labels: dict[str, Usage]) -> str:
    """Return a chart of peak memory against the request, for each label."""
    rows = [(x, u.peak_memory_mib, u.request_memory_mib) for x, u in labels.items()]
    known = [(label, peak, request) for label, peak, request in rows if peak and request][:_MOST_LABELS]
    if not known:
        return "<p>No job's memory has been measured.</p>"
    left, room = 190, 500
    scale = room / max(max(peak.max, request.median) for _, peak, request in known)
    parts = []
    for index, (label, peak, request) in enumerate(known):
        top = 6 + 26 * index
        parts.append(_text(left - 10, top + 13, label if len(label) < 28 else label[:26] + "…", "end"))
        for name, value in (("most", peak.max), ("median", peak.median)):
            parts.append(
                f'<rect class="{name}" x="{left}" y="{top}" width="{value * scale:.1f}" height="18"/>'
            )
        parts.append(f'<path class="request" d="M{left + request.median * scale:.1f} {top - 3}v24"/>')
        more = "+" if labels[label].out_of_memory_jobs else ""
        parts.append(
            _text(
                left + room + 14,
                top + 13,
                f"{peak.median:,.0f} / {peak.max:,.0f}{more} of {request.median:,.0f} MiB",
            )
        )
    return _svg(8 + 26 * len(known), "Memory used against requested", parts)
