"""What a command has done to each run, in words: for that run alone, or in a summary of many."""

from __future__ import annotations

import dataclasses
import enum
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from ..many_runs import grouped_messages, some_runs
from ..units import counted

_MOST_LABELS = 5


@dataclasses.dataclass(frozen=True, slots=True)
class Part:
    """One thing that a command says of a run. In a summary, all parts with the same words make one line.

    So "{jobs} {will} run again." may become either of these::

        1 job (isr_0) would run again.
        52 jobs (52 isr) in 50 runs will run again.
    """

    words: str = ""
    """A sentence, with any of the fields that `_filled_in` knows. It must have no text of the user's."""

    labels: Counter[str] | None = None
    """The numbers of the jobs that it is about, by label or else under ""."""

    which: str = ""
    """What ``{jobs}`` stands for if this is the only run."""

    detail: str = ""
    """Text that follows only if this is the only run, such as a command with the run's path."""

    is_shown: bool = True
    """False for a part that only keeps the place of its line in a summary."""


class RunFate(enum.Enum):
    """What has become of a run. The value is what the summary's first line calls it."""

    CHANGED = "changed"
    NOTHING_TO_DO = "with nothing to do"
    NOT_YOURS = "left alone"
    NOT_REACHED = "not reached"
    ERROR = "with an error"


@dataclasses.dataclass(frozen=True, slots=True)
class RunOutcome:
    """What a command has done to one run, in words. It keeps nothing of the run in memory."""

    parts: Sequence[Part] = ()
    fate: RunFate = RunFate.CHANGED
    reason: str = ""
    """Why the run was not changed. A summary has this in place of the parts."""

    warnings: Sequence[str] = ()


def by_label(labels: Counter[str]) -> str:
    """Return numbers of jobs, as "30 jobs (28 isr, 2 coadd)"."""
    counts = [f"{count:,} {label}" for label, count in labels.most_common(_MOST_LABELS) if label]
    more = ", and others" if len(labels) > len(counts) else ""
    return counted(labels.total(), "job") + (f" ({', '.join(counts)}{more})" if counts else "")


def _filled_in(words: str, jobs: str, count: int, is_dry_run: bool) -> str:
    return words.format(
        jobs=jobs,
        will="would" if is_dry_run else "will",
        were="would be" if is_dry_run else "was" if count == 1 else "were",
        them="it" if count == 1 else "them",
        Their="Its" if count == 1 else "Their",
    )


def sentences(outcome: RunOutcome, is_dry_run: bool) -> Iterator[str]:
    """Yield what is said of a run that is the only one."""
    for part in outcome.parts:
        if part.is_shown:
            count = part.labels.total() if part.labels else 0
            words = _filled_in(part.words, part.which, count, is_dry_run)
            yield " ".join(filter(None, [words, part.detail]))


def _changes(outcomes: Mapping[str, RunOutcome], is_dry_run: bool) -> Iterator[str]:
    """Yield a line for each kind of part. Those about jobs come before those about whole runs."""
    changed = {name: each for name, each in outcomes.items() if each.fate is RunFate.CHANGED}
    parts = [(name, part) for name, each in changed.items() for part in each.parts if part.words]
    by_words: dict[str, dict[str, Part]] = {}
    for name, part in sorted(parts, key=lambda each: each[1].labels is None):
        by_words.setdefault(part.words, {}).update({name: part} if part.is_shown else {})
    for words, by_name in by_words.items():
        counts = [part.labels for part in by_name.values() if part.labels is not None]
        labels = sum(counts, Counter[str]())
        where = f" in {counted(sum(map(bool, counts)), 'run')}" if labels else ""
        line = _filled_in(words, by_label(labels) + where, labels.total(), is_dry_run)
        if counts:
            yield f"  {line}"
        elif by_name:
            yield f"  In {some_runs(list(by_name))}: {line}"


def _reasons(outcomes: Mapping[str, RunOutcome], fate: RunFate) -> Iterator[str]:
    return grouped_messages((name, each.reason) for name, each in outcomes.items() if each.fate is fate)


def summary(outcomes: Mapping[str, RunOutcome], is_dry_run: bool) -> Iterator[str]:
    """Yield the summary of some outcomes, which are keyed by their runs' names, apart from `problems`."""
    fates = Counter(each.fate for each in outcomes.values())
    words = {fate: fate.value for fate in RunFate} | (
        {RunFate.CHANGED: "would be changed"} if is_dry_run else {}
    )
    counts = [f"{fates[fate]:,} {words[fate]}" for fate in RunFate if fates[fate] or fate is RunFate.CHANGED]
    yield f"{counted(len(outcomes), 'run')}: {', '.join(counts)}."
    yield from _changes(outcomes, is_dry_run)
    starts = {
        RunFate.NOTHING_TO_DO: "Nothing to do in",
        RunFate.NOT_YOURS: "Left alone",
        RunFate.NOT_REACHED: "Did not reach",
    }
    for fate, start in starts.items():
        yield from (f"{start} {text}" for text in _reasons(outcomes, fate))


def problems(outcomes: Mapping[str, RunOutcome]) -> Iterator[str]:
    """Yield the warnings and the errors of some outcomes."""
    warnings = ((name, warning) for name, each in outcomes.items() for warning in each.warnings)
    yield from (f"! In {text}" for text in grouped_messages(warnings))
    yield from (f"Error in {text}" for text in _reasons(outcomes, RunFate.ERROR))
