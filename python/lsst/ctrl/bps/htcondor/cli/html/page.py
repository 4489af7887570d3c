"""``html``: the page about a run, which needs no other file and no network."""

from __future__ import annotations

import string
import time
from collections.abc import Iterable, Mapping
from importlib import resources

from lsst.ctrl.bps import WmsStates

from ...analysis import Cause, Diagnosis, Run, diagnose, usage
from ...analysis.causes.shared_causes import SharedCause, SharedDiagnosis
from ...analysis.figures.time_spent import TimeSpent, time_spent
from ..stats import learning_output, stats_output, time_output
from ..why import why_output
from ..why.cause_sentences import describe
from ..why.run_notes import run_notes
from . import charts, markup
from .markup import safe


def document(title: str, body: str) -> str:
    """Return a whole page. The body must be HTML already."""
    template = (resources.files("lsst.ctrl.bps.htcondor") / "etc" / "page.html").read_text(encoding="utf-8")
    return string.Template(template).substitute(title=safe(title), body=body)


def now() -> str:
    """Return the time for the words "as of"."""
    return time.strftime("%Y-%m-%d %H:%M %Z")


def state_badge(state: WmsStates) -> str:
    """Return a run's state in its colour."""
    return f'<span class="state {state.name.lower()}">{state.name}</span>'


def state_bar(counts: Mapping[WmsStates, int]) -> str:
    """Return a bar of the jobs in each state."""
    names = {state.name.lower(): count for state, count in counts.items()}
    return markup.bar((name, count, f"{count:,} {name}") for name, count in names.items())


def _row(row: why_output.Row) -> str:
    style = ' class="log"' if row.is_quoted else ""
    return f"<dt>{safe(row.heading)}</dt><dd{style}>{safe(row.text)}</dd>"


def cause_box(cause: Cause | SharedCause, summary: str, rows: Iterable[why_output.Row], top: str = "") -> str:
    """Return the box about a cause. ``top`` is the HTML of any rows that come first."""
    title = f"<b>{why_output.size_of(cause)}</b> {safe(summary)} <small>Cause {cause.number}</small>"
    return f"<article><h3>{title}</h3><dl>{top}{''.join(map(_row, rows))}</dl></article>"


def causes_section(diagnosis: Diagnosis | SharedDiagnosis, boxes: Iterable[str]) -> str:
    """Return the boxes of the causes under their heading, and a word on those that have none."""
    rest = why_output.other_causes(diagnosis) if diagnosis.causes else why_output.NO_CAUSES
    return f"<h2>Causes</h2>{''.join(boxes)}" + (f"<p>{safe(rest)}</p>" if rest else "")


def run_body(run: Run, diagnosis: Diagnosis, spent: TimeSpent) -> str:
    """Return all that is shown of one run."""
    labels = usage(run)
    boxes = [
        cause_box(cause, describe(run, cause).summary, why_output.rows(run, cause))
        for cause in why_output.causes_to_show(diagnosis.causes)
    ]
    pieces = [
        f"<h1>{safe(run.name)} {state_badge(run.state)}</h1>",
        f"<p><small>{safe(run.path)}, as of {now()}</small></p>",
        state_bar(diagnosis.counts),
        f"<p>{why_output.headline(diagnosis)}</p>",
        markup.notes([*run_notes(run, diagnosis), *stats_output.notes(run)]),
        causes_section(diagnosis, boxes),
        "<h2>Where the time went</h2>",
        time_output.as_html(spent, run.status.is_live),
        "<h2>Jobs over time</h2>",
        charts.jobs_over_time([each for job in run.jobs for each in job.tries]),
        "<h2>Memory used against requested</h2>",
        charts.memory_by_label(labels),
        learning_output.as_html(run),
    ]
    return "\n".join(pieces)


def render(run: Run) -> str:
    """Return the page about one run."""
    return document(f"{run.name}: {run.state.name}", run_body(run, diagnose(run), time_spent(run)))
