"""``html`` with several runs: an overview, and behind it the page of each run, all in one file.

The links lead to anchors, and the style sheet shows only the section that the
address names. So the page needs no script.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections import Counter
from collections.abc import Mapping, Sequence

from lsst.ctrl.bps import WmsStates

from ...analysis import Diagnosis, Run
from ...analysis.causes.shared_causes import SharedCause, SharedDiagnosis, diagnose_runs
from ...analysis.figures.label_usage import merged_usage
from ...analysis.figures.time_spent import TimeSpent, time_spent
from ...analysis.opening import OpenedRuns
from ..run_names import names_of
from ..stats import stats_output, time_output
from ..why import why_output
from ..why.cause_sentences import describe
from ..why.run_notes import own_notes, shared_notes
from . import charts, markup, page
from .markup import safe

_BACK = '<p class="back"><a href="#overview">← All runs</a></p>'


@dataclasses.dataclass(frozen=True, slots=True)
class _Entry:
    """One run of the overview."""

    run: Run
    name: str
    anchor: str
    """Made of the run's position, so that no text of the user's is in an address."""

    diagnosis: Diagnosis
    spent: TimeSpent

    @property
    def link(self) -> str:
        """Its name, leading to its page."""
        return f'<a href="#{self.anchor}">{safe(self.name)}</a>'


def _count(number: int, word: str) -> str:
    return f"{number:,} {word}" if number == 1 else f"{number:,} {word}s"


def _run_row(entry: _Entry) -> str:
    run, diagnosis = entry.run, entry.diagnosis
    details = [why_output.headline(diagnosis)]
    if diagnosis.causes:
        details.append(_count(len(diagnosis.causes), "cause"))
    if notes := own_notes(run, diagnosis):
        details.append(_count(len(notes), "note"))
    return (
        f"<li><span>{entry.link}</span><div>{page.state_bar(diagnosis.counts)}"
        f"<small>{'; '.join(details)}</small></div>{page.state_badge(run.state)}</li>"
    )


def _cause_box(shared: SharedCause, entries: Mapping[Run, _Entry]) -> str:
    links = "".join(
        f"<dt>{'' if index else 'Runs'}</dt><dd>{entries[run].link}: {why_output.size_of(cause)}</dd>"
        for index, (run, cause) in enumerate(shared.by_run.items())
    )
    # The shared rows begin with one for each run, and the links take their place.
    rows = itertools.islice(why_output.shared_rows(shared), len(shared.by_run), None)
    return page.cause_box(shared, describe(*shared.largest).summary, rows, top=links)


def _time_section(entries: Sequence[_Entry]) -> str:
    begun = [entry for entry in entries if entry.spent.chain]
    if not begun:
        return ""
    longest = max(entry.spent.seconds for entry in begun)
    rows = "".join(
        f"<li><span>{entry.link}</span><div>{time_output.bar(entry.spent.parts, longest)}</div>"
        f"<small>{time_output.clock(entry.spent.seconds)}</small></li>"
        for entry in begun
    )
    together = TimeSpent(tuple(link for entry in begun for link in entry.spent.chain))
    throttles = [
        f"{each.name}: {text}" for each in begun for text in time_output.throttle_sentences(each.spent)
    ]
    return (
        "<h2>Where the time went</h2><p>Each run's length, split along the chain of jobs that decided it."
        f' The sums are of all runs.</p><ol class="rows">{rows}</ol>'
        f"{time_output.legend(together)}{markup.notes(throttles)}"
    )


def _label_sections(runs: Sequence[Run]) -> str:
    labels = merged_usage(runs)
    rows = [map(safe, row) for row in stats_output.rows(labels)]
    return (
        f"<h2>Labels, over all runs</h2>{markup.table(stats_output.COLUMNS, rows)}"
        f"<p><small>{stats_output.LEGEND}</small></p>"
        f"<h2>Memory used against requested</h2>{charts.memory_by_label(labels)}"
    )


def _overview(title: str, opened: OpenedRuns, diagnosis: SharedDiagnosis, entries: Sequence[_Entry]) -> str:
    states = Counter(entry.run.state.name.lower() for entry in entries)
    jobs: Counter[WmsStates] = Counter()
    for entry in entries:
        jobs.update(entry.diagnosis.counts)
    by_state = {state: jobs[state] for state in (WmsStates.SUCCEEDED, WmsStates.FAILED, *jobs) if jobs[state]}
    of_runs = ", ".join(f"{count:,} {state}" for state, count in states.most_common())
    of_jobs = ", ".join(f"{count:,} {state.name.lower()}" for state, count in by_state.items())
    missing = [*(each.message for each in opened.unreadable), *opened.notes]
    heading = f"<h1>{safe(title)}</h1><p><small>As of {page.now()}</small></p>"
    if not entries:
        return f"{heading}<p>No run could be read.</p>{markup.notes(missing)}"

    by_run = {entry.run: entry for entry in entries}
    boxes = [_cause_box(shared, by_run) for shared in why_output.causes_to_show(diagnosis.causes)]
    pieces = [
        heading,
        page.state_bar(by_state),
        f"<p>{_count(len(entries), 'run')}: {of_runs}.<br>{_count(jobs.total(), 'job')}: {of_jobs}.</p>",
        markup.notes([*missing, *shared_notes(diagnosis)]),
        f'<h2>Runs</h2><ol class="rows runs">{"".join(map(_run_row, entries))}</ol>',
        page.causes_section(diagnosis, boxes),
        _time_section(entries),
        _label_sections(opened.runs),
    ]
    return "\n".join(pieces)


def _title(runs: Sequence[Run]) -> str:
    campaigns = {run.attrs.get("bps_campaign") for run in runs}
    if len(campaigns) == 1 and (campaign := campaigns.pop()):
        return f"Campaign {campaign}"
    return "Overview of runs"


def render(opened: OpenedRuns) -> str:
    """Return the page about several runs."""
    diagnosis = diagnose_runs(opened.runs)
    names = names_of(opened.runs)
    entries = [
        _Entry(run, names[run.path], f"run-{number}", diagnosis.by_run[run], time_spent(run))
        for number, run in enumerate(opened.runs, 1)
    ]
    title = _title(opened.runs)
    sections = [f'<section id="overview">{_overview(title, opened, diagnosis, entries)}</section>']
    for entry in entries:
        body = page.run_body(entry.run, entry.diagnosis, entry.spent)
        sections.append(f'<section class="run" id="{entry.anchor}">{_BACK}{body}{_BACK}</section>')
    return page.document(title, "\n".join(sections))
