"""What has happened to some runs, in the page's words: who changed what, the outages, and what is new."""

from __future__ import annotations

import dataclasses
import datetime
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from ...analysis import Diagnosis, Run
from ...analysis.figures.actions import Action, RunActions, Verb, by_command
from ...analysis.figures.course import Stage, course
from ...analysis.figures.news import CauseNews, News, news
from ...analysis.figures.troubles import Outage
from ...rundir.journal.journal_file import JOURNAL
from ..many_runs import some_runs
from ..units import clock_time, counted, jobs
from ..why.why_output import job_count_text, tally
from . import charts

_EXAMPLES = 3

_VERBS = {
    Verb.SUBMIT: "Submitted",
    Verb.RESTART: "Restarted",
    Verb.CANCEL: "Cancelled",
    Verb.RETRY: "Retried {jobs}",
    Verb.RETRY_RUNNING: "Retried {jobs} with --running",
    Verb.SKIP: "Skipped {jobs}",
    Verb.TUNE: "Tuned {label}: {settings}",
    Verb.PAUSE: "Paused",
    Verb.RESUME: "Resumed",
    Verb.RESCUE: "Submitted a rescue",
}
_UNITS = {"memory": " MiB", "disk": " MiB"}


@dataclasses.dataclass(frozen=True, slots=True)
class HistoryRow:
    """A command or an outage."""

    first: float
    last: float
    number: int | None
    """That of a command's mark on the chart. An outage has none."""

    who: str
    what: str
    runs: Sequence[Run]
    note: str = ""

    @property
    def when(self) -> str:
        """Its first and last moment. The second has a date only if that is another."""
        first, last = clock_time(self.first), clock_time(self.last)
        return first if first == last else f"{first} to {last.removeprefix(first.rpartition(' ')[0]).strip()}"


@dataclasses.dataclass(frozen=True, slots=True)
class History:
    """All that the page shows of the past of one run, or of several together."""

    chart: charts.Chart | None
    rows: Sequence[HistoryRow]
    """The newest first."""

    notes: Sequence[str]
    """What the chart and the rows lack."""

    news: News | None
    new_rows: Sequence[HistoryRow]


def _what(command: Sequence[Action]) -> str:
    first, names = command[0], [name for each in command for name in each.jobs]
    examples = list(dict.fromkeys(names))
    listed = ", ".join(examples[:_EXAMPLES]) + (", …" if examples[_EXAMPLES:] else "")
    settings = (f"{name.replace('_', ' ')} {value}{_UNITS.get(name, '')}" for name, value in first.settings)
    text = _VERBS[first.verb].format(
        jobs=f"{jobs(len(names))} ({listed})", label=first.label, settings=", ".join(settings)
    )
    if first.run_dependants:
        text += ", and let the dependants run"
    return f"{text}. This is begun, and not finished" if first.is_unfinished else text


def _command_row(number: int, command: Sequence[Action]) -> HistoryRow:
    first, runs = command[0], [each.run for each in command]
    return HistoryRow(first.time, command[-1].time, number, first.user, _what(command), runs, first.note)


def _parted_at(moment: float, commands: Sequence[Sequence[Action]]) -> list[list[Action]]:
    """Return some commands, oldest first, with each that spans a moment made into two."""
    before = [[each for each in command if each.time < moment] for command in commands]
    after = [[each for each in command if each.time >= moment] for command in commands]
    return sorted(filter(None, [*before, *after]), key=lambda command: command[0].time)


def _outage_row(outage: Outage) -> HistoryRow:
    waiting = f", {outage.waiting:,} of them still waiting" if outage.waiting else ""
    what = f"Outage that hit {jobs(outage.jobs)}{waiting}: {outage.error}"
    return HistoryRow(outage.first, outage.last, None, "", what, outage.runs)


def _notes(actions: Mapping[Run, RunActions], without_time: int) -> Iterator[str]:
    if damaged := [run.name for run, own in actions.items() if own.unreadable_lines]:
        lines = counted(sum(own.unreadable_lines for own in actions.values()), "line")
        yield f"Changes may be missing here, as {lines} of {JOURNAL} cannot be read in {some_runs(damaged)}."
    if closed := [run.name for run, own in actions.items() if own.is_journal_unreadable]:
        yield f"Changes are missing here, as {JOURNAL} cannot be opened in {some_runs(closed)}."
    if lost := [run.name for run, own in actions.items() if own.lacks_attempts]:
        yield f"No log says when {some_runs(lost)} began, ended, or had a restart or a cancel."
    if without_time:
        yield f"The counts over time leave out {jobs(without_time)} whose end has no time in the event logs."


def history(
    diagnoses: Mapping[Run, Diagnosis],
    actions: Mapping[Run, RunActions],
    outages: Sequence[Outage],
    since: float | None,
) -> History:
    """Return the history of some runs, with what is new if ``since`` is given."""
    commands = by_command(each for own in actions.values() for each in own.listed)
    if since is not None:  # What is new must not include what was done alike just before.
        commands = _parted_at(since, commands)
    rows = [_command_row(number, command) for number, command in enumerate(commands, 1)]
    marks = [charts.Mark(row.first, f"{row.when}: {row.what}") for row in rows]
    bands = [(each.first, each.last) for each in outages]
    counts = course(actions)
    chart = charts.jobs_over_time(counts, marks, bands, since)
    rows = sorted([*rows, *map(_outage_row, outages)], key=lambda row: row.first)[::-1]
    notes = list(_notes(actions, counts.without_time))
    if since is None:
        return History(chart, rows, notes, None, [])
    # An outage is still news while jobs wait for its end.
    lasting = [_outage_row(each) for each in outages if each.waiting]
    new_rows = [row for row in rows if row.last >= since or row in lasting]
    return History(chart, rows, notes, news(diagnoses, actions, since), new_rows)


def zone_names(*moments: float) -> str:
    """Return words such as "CET (UTC+01:00)" for the local time zone, as it was at some moments."""
    local = (datetime.datetime.fromtimestamp(each).astimezone() for each in moments)
    names = (
        (each.tzname(), str(datetime.timezone(each.utcoffset() or datetime.timedelta()))) for each in local
    )
    return " or ".join(
        dict.fromkeys(offset if name == offset else f"{name} ({offset})" for name, offset in names)
    )


def full_time(moment: float) -> str:
    """Return a moment in local time, such as "2026-03-04 14:05 CET"."""
    return time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(moment))


def about_runs(found: News) -> str:
    """Return words such as "3 submitted; 2 ended (1 succeeded, 1 failed)"."""
    states = Counter(run.state for run in found.ended)
    how = f" ({tally(states)})" if states else ""
    return f"{len(found.submitted):,} submitted; {len(found.ended):,} ended{how}"


def about_jobs(found: News) -> str:
    """Return words such as "90 succeeded; 5 failed (1 still failed, 4 then tried again)"."""
    total, still, dealt_with = (
        found.failed.total(),
        found.failed[Stage.FAILED],
        found.failed[Stage.DEALT_WITH],
    )
    fates = {"still failed": still, "dealt with": dealt_with, "then retried": total - still - dealt_with}
    how = ", ".join(f"{count:,} {words}" for words, count in fates.items() if count)
    return f"{found.succeeded:,} succeeded; {total:,} failed" + (f" ({how})" if still < total else "")


def growth(each: CauseNews) -> str:
    """Return how a cause has grown, in words such as "New, with 5 jobs"."""
    size = job_count_text(each.cause).lower()
    if not each.jobs:
        return f"Goes on, with {size}"
    if each.earlier_jobs:
        about = "about " if each.cause.is_estimate else ""
        return f"Grown by {about}{jobs(each.jobs)}, from {each.earlier_jobs:,}"
    if each.again == each.jobs:
        return f"In trouble again, with {size}"
    return f"New, with {size}" + (f", {each.again:,} of them in trouble before" if each.again else "")
