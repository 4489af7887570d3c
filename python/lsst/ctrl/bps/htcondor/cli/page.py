"""``html``: one page about a run, which needs no other file and no network."""

from __future__ import annotations

import string
import time
from html import escape
from importlib import resources

from ..analysis import Cause, Diagnosis, Run, diagnose, usage
from ..text import printable
from . import charts, stats_output, why_output
from .cause_sentences import describe
from .run_notes import run_notes

_MOST_NOTES = 50


def _safe(text: str) -> str:
    return escape(printable(text))


def _row(row: why_output.Row) -> str:
    style = ' class="log"' if row.is_quoted else ""
    return f"<dt>{row.heading}</dt><dd{style}>{_safe(row.text)}</dd>"


def _cause(run: Run, cause: Cause) -> str:
    title = f"<b>{why_output.size_of(cause)}</b> {_safe(describe(run, cause).summary)}"
    rows = "".join(map(_row, why_output.rows(run, cause)))
    return f"<article><h3>{title}</h3><dl>{rows}</dl></article>"


def _causes(run: Run, diagnosis: Diagnosis) -> str:
    if not diagnosis.causes:
        return f"<p>{why_output.NO_CAUSES}</p>"
    articles = "".join(_cause(run, cause) for cause in diagnosis.causes[: why_output.MOST_CAUSES])
    rest = why_output.other_causes(diagnosis)
    return f"{articles}<p>{_safe(rest)}</p>" if rest else articles


def _bar(diagnosis: Diagnosis) -> str:
    return "".join(
        f'<i class="{state.name.lower()}" style="flex:{count}"></i>'
        for state, count in diagnosis.counts.items()
    )


def render(run: Run) -> str:
    """Return the page."""
    diagnosis = diagnose(run)
    labels = usage(run)
    notes = dict.fromkeys(map(_safe, [*run_notes(run, diagnosis), *stats_output.notes(run, labels)]))
    template = (resources.files("lsst.ctrl.bps.htcondor") / "etc" / "page.html").read_text(encoding="utf-8")
    return string.Template(template).substitute(
        run=_safe(run.name),
        path=_safe(str(run.path)),
        state=run.state.name,
        state_class=run.state.name.lower(),
        written=time.strftime("%Y-%m-%d %H:%M %Z"),
        headline=why_output.headline(diagnosis),
        bar=_bar(diagnosis),
        notes="".join(f'<p class="note">{note}</p>' for note in list(notes)[:_MOST_NOTES]),
        causes=_causes(run, diagnosis),
        timeline=charts.jobs_over_time([each for job in run.jobs for each in job.tries]),
        memory=charts.memory_by_label(labels),
    )
