"""The text of each notice. Its first line can stand alone, as the subject of a mail."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from ...analysis import Cause, Run
from ...cli.units import counted, duration, jobs
from ...cli.why.cause_sentences import describe
from ...cli.why.why_output import tally
from ...manage.report.run_messages import shortened
from ...shell_words import shell_word
from ...text import printable
from .choice import Activity

# A chat takes a few thousand characters.
_MOST_CAUSES = 10
_MOST_NOTES = 5
_MOST_LABELS = 3
_LONGEST_SUMMARY = 300


@dataclasses.dataclass(frozen=True, slots=True)
class CauseWords:
    """What a notice says of a cause."""

    number: int
    summary: str
    labels: Counter[str]
    is_estimate: bool = False
    is_dealt_with: bool = False


def in_words(run: Run, cause: Cause) -> CauseWords:
    """Return a cause in the words of ``why``."""
    summary = shortened(describe(run, cause).summary, _LONGEST_SUMMARY)
    return CauseWords(cause.number, summary, Counter(cause.labels), cause.is_estimate, cause.is_dealt_with)


def _size(labels: Mapping[str, int]) -> str:
    """Return words such as "12 jobs of isr, calibrate"."""
    names = [label for label, _ in Counter(labels).most_common()]
    more = f" and {len(names) - _MOST_LABELS:,} more" if names[_MOST_LABELS:] else ""
    return f"{jobs(sum(labels.values()))} of {', '.join(names[:_MOST_LABELS])}{more}"


def _cause_lines(causes: Iterable[CauseWords], is_live: bool) -> Iterator[str]:
    in_order = sorted(causes, key=lambda cause: (cause.is_dealt_with, -cause.labels.total()))
    for cause in in_order[:_MOST_CAUSES]:
        how_many = "at least " if is_live else "about " if cause.is_estimate else ""
        yield f"Cause {cause.number}, {how_many}{_size(cause.labels)}: {cause.summary}"
    if others := in_order[_MOST_CAUSES:]:
        yield f"There are more: {counted(len(others), 'other cause')}."


def _text(run: Run, headline: str, lines: Iterable[str], with_advice: bool = True) -> str:
    advice = [f"To see more, run: bps-htcondor why {shell_word(run.path)}"] if with_advice else []
    return "\n".join(map(printable, [f"Run {run.name} {headline}", *lines, *advice]))


def failure(run: Run, causes: Sequence[CauseWords]) -> str:
    """Return the text about new causes of failure."""
    headline = f"has {counted(len(causes), 'new cause')} of failure."
    return _text(run, headline, _cause_lines(causes, run.status.is_live))


def outage(run: Run, activity: Activity) -> str:
    """Return the text about an outage that has begun."""
    lines = [
        f"It has hit {_size(activity.waiting)} so far: {activity.error or 'the error is not known'}",
        "They wait, and run again by themselves, within retryPatience and any limit in retryRules.",
    ]
    return _text(run, "is waiting out an outage.", lines)


def outage_over(run: Run) -> str:
    """Return the text about an outage that has ended."""
    return _text(
        run, "has got over its outage.", ["No job waits any more, and jobs do their work again."], False
    )


def stalled(run: Run, seconds: float, reasons: Iterable[str]) -> str:
    """Return the text about a run that has stopped moving."""
    return _text(run, f"has stopped moving: no job has run for {duration(seconds)}.", reasons)


def ended(run: Run, causes: Sequence[CauseWords], notes: Sequence[str]) -> str:
    """Return the text about a run's end, given all of its causes and the notes that ``why`` has."""
    lines = [f"Its jobs: {tally(run.totals())}.", *notes[:_MOST_NOTES], *_cause_lines(causes, is_live=False)]
    return _text(run, f"has ended as {run.state.name}.", lines, with_advice=bool(causes or notes))


def ended_unread(name: str, state: str) -> str:
    """Return the text about the end of a run whose jobs could not be examined."""
    return (
        f"Run {printable(name)} has ended as {state}.\nIts jobs could not be examined. Ask bps-htcondor why."
    )
