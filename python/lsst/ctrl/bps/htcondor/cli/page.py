"""``html``: one page about a run, which needs no other file and no network."""

from __future__ import annotations

import string
import time
from html import escape
from importlib import resources

from ..rundir.attempts import with_attempts
from ..rundir.run import Run
from ..text import printable
from . import charts, terminal, usage
from .causes import Cause, diagnose


def _safe(text: str) -> str:
    return escape(printable(text))


def _row(heading: str, line: str) -> str:
    style = ' class="log"' if not heading and line.startswith("| ") else ""
    return f"<dt>{heading}</dt><dd{style}>{_safe(line)}</dd>"


def _cause(cause: Cause) -> str:
    title = f"<b>{terminal.jobs(cause.count)}</b> {_safe(cause.summary)}"
    rows = "".join(_row(*row) for row in terminal.details(cause))
    return f"<article><h3>{title}</h3><dl>{rows}</dl></article>"


def render(run: Run) -> str:
    """Return the page."""
    history = with_attempts(run)
    diagnosis = diagnose(run)
    causes = "".join(map(_cause, diagnosis.causes[: terminal.MOST_CAUSES]))
    if rest := diagnosis.causes[terminal.MOST_CAUSES :]:
        causes += f"<p>{terminal.jobs(sum(cause.count for cause in rest))} have {len(rest)} other causes.</p>"
    template = (resources.files("lsst.ctrl.bps.htcondor") / "etc" / "page.html").read_text(encoding="utf-8")
    return string.Template(template).substitute(
        run=_safe(diagnosis.run),
        path=_safe(diagnosis.path),
        state=diagnosis.state,
        state_class=diagnosis.state.lower(),
        written=time.strftime("%Y-%m-%d %H:%M %Z"),
        headline=terminal.headline(diagnosis),
        bar="".join(
            f'<i class="{state.lower()}" style="flex:{count}"></i>'
            for state, count in diagnosis.counts.items()
        ),
        notes="".join(f'<p class="note">{_safe(note)}</p>' for note in diagnosis.notes[:50]),
        causes=causes or "<p>No job has failed, is held or is idle.</p>",
        timeline=charts.jobs_over_time([attempt for _, attempts in history for attempt in attempts]),
        memory=charts.memory_by_label(
            {x: usage.measure(jobs) for x, jobs in usage.by_label(run, history).items()}
        ),
    )
