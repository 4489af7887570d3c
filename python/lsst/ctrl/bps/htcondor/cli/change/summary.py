"""What a command has done to each run, and the summary, which has a line for each kind of outcome."""

from __future__ import annotations

import dataclasses
import enum
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ...rundir.run import Job
from ..units import counted

_MOST_NAMED = 3
_MOST_LABELS = 5


class Part(NamedTuple):
    """One thing that a summary says of a run. All parts with the same words make one line."""

    words: str
    """With `labels`, what becomes of those jobs, such as "will run again.". Otherwise a whole sentence."""

    labels: Counter[str] | None = None
    """The numbers of jobs by label, or else under "". If there are none, the part is left out."""


def of_jobs(jobs: Iterable[Job], words: str) -> Part:
    """Return the part that says what becomes of some jobs."""
    return Part(words, Counter(job.node.label for job in jobs))


def by_label(labels: Counter[str]) -> str:
    """Return numbers of jobs, as "30 jobs (28 isr, 2 coadd)"."""
    counts = [f"{count:,} {label}" for label, count in labels.most_common(_MOST_LABELS) if label]
    more = ", and others" if len(labels) > len(counts) else ""
    return counted(labels.total(), "job") + (f" ({', '.join(counts)}{more})" if counts else "")


class Fate(enum.Enum):
    """What has become of a run. The value is what the summary's first line calls it."""

    CHANGED = "changed"
    NOTHING_TO_DO = "with nothing to do"
    NOT_YOURS = "left alone"
    NOT_REACHED = "not reached"
    ERROR = "with an error"


@dataclasses.dataclass(frozen=True, slots=True)
class Outcome:
    """What a command has done to one run, in words. It keeps nothing of the run in memory."""

    sentences: Sequence[str] = ()
    """What is printed if this is the only run."""

    parts: Sequence[Part] = ()
    """What the summary says of it, if there are several."""

    fate: Fate = Fate.CHANGED
    warnings: Sequence[str] = ()


def _runs(names: Sequence[str]) -> str:
    """Return words such as "5 runs (a, b, and 3 more)"."""
    shown = names if len(names) <= _MOST_NAMED else [*names[:2], f"and {len(names) - 2:,} more"]
    return f"{counted(len(names), 'run')} ({', '.join(shown)})"


def _gist(message: str) -> str:
    """Return a message without the words that differ between runs: paths, numbers and most names of jobs."""
    return " ".join(
        word for word in message.split() if not any(each.isdigit() or each in "/_" for each in word)
    )


def _alike(messages: Iterable[tuple[str, str]]) -> Iterator[str]:
    """Given names of runs with messages, yield words such as "2 runs (a, b): Message." for each kind."""
    kinds: dict[str, dict[str, str]] = {}
    for name, message in messages:
        kinds.setdefault(_gist(message), {}).setdefault(name, message)
    for by_name in kinds.values():
        name, message = next(iter(by_name.items()))
        example = ":" if len(set(by_name.values())) == 1 else f". In {name}:"
        yield f"{_runs(list(by_name))}{example} {' '.join(message.splitlines())}"


def _of_fate(outcomes: Mapping[str, Outcome], fate: Fate) -> list[tuple[str, Part]]:
    return [(name, part) for name, each in outcomes.items() if each.fate is fate for part in each.parts]


def _changes(parts: Sequence[tuple[str, Part]]) -> Iterator[str]:
    by_words: dict[str, list[tuple[str, Part]]] = {}
    for name, part in sorted(parts, key=lambda each: each[1].labels is None):
        if part.labels is None or part.labels:
            by_words.setdefault(part.words, []).append((name, part))
    for words, some in by_words.items():
        if labels := sum((part.labels for _, part in some if part.labels), Counter[str]()):
            yield f"  {by_label(labels)} in {counted(len(some), 'run')} {words}"
        else:
            yield f"  In {_runs([name for name, _ in some])}: {words}"


def summary(outcomes: Mapping[str, Outcome], is_dry_run: bool) -> Iterator[str]:
    """Yield the summary of some outcomes, which are keyed by their runs' names, apart from `problems`."""
    fates = Counter(each.fate for each in outcomes.values())
    words = {fate: fate.value for fate in Fate} | ({Fate.CHANGED: "would be changed"} if is_dry_run else {})
    counts = [f"{fates[fate]:,} {words[fate]}" for fate in Fate if fates[fate] or fate is Fate.CHANGED]
    yield f"{counted(len(outcomes), 'run')}: {', '.join(counts)}."
    yield from _changes(_of_fate(outcomes, Fate.CHANGED))
    starts = {
        Fate.NOTHING_TO_DO: "Nothing to do in",
        Fate.NOT_YOURS: "Left alone",
        Fate.NOT_REACHED: "Did not reach",
    }
    for fate, start in starts.items():
        for text in _alike((name, part.words) for name, part in _of_fate(outcomes, fate)):
            yield f"{start} {text}"


def problems(outcomes: Mapping[str, Outcome]) -> Iterator[str]:
    """Yield the warnings and the errors of some outcomes."""
    for text in _alike((name, warning) for name, each in outcomes.items() for warning in each.warnings):
        yield f"! In {text}"
    for text in _alike((name, part.words) for name, part in _of_fate(outcomes, Fate.ERROR)):
        yield f"Error in {text}"


def fewer_notes(notes: Iterable[str]) -> Iterator[str]:
    """Yield the first of each kind of note, with the number of the others."""
    kinds: dict[str, list[str]] = {}
    for note in notes:
        kinds.setdefault(_gist(note), []).append(note)
    for first, *others in kinds.values():
        yield f"{first} (And {len(others):,} more like this.)" if others else first
