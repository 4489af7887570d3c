"""What the commands that take several runs share: their arguments, the runs' names, and what is missing."""

from __future__ import annotations

import functools
import glob
import itertools
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from ..analysis.opening import OpenedRuns, open_runs
from ..lookup.run_search import FoundRuns
from ..rundir.run import Run
from ..shell_words import shell_word
from .terminal import print_notes
from .units import counted

MOST_NAMED = 3
"""If more runs than this have something in common, they share one line."""

MOST_LISTED = 10
"""Among more runs than this, even two that have something in common share one line."""


def share_a_line(alike: int, all_runs: int) -> bool:
    """Say whether a number of runs that have something in common are shown in one line."""
    return alike > (1 if all_runs > MOST_LISTED else MOST_NAMED)


def about_runs(function: Callable[..., None]) -> click.Command:
    """Make a function a command that takes RUN..., --campaign and --global."""

    @click.command()
    @click.argument("runs", nargs=-1, metavar="[RUN]...")
    @click.option(
        "--campaign",
        metavar="NAME",
        help="Take the runs of this campaign: from the schedd, or from among the runs that are given.",
    )
    @click.option(
        "--global", "is_global", is_flag=True, help="Look for ids, names and the campaign on all schedds."
    )
    @functools.wraps(function)
    def checked(runs: tuple[str, ...], campaign: str | None, **others: Any) -> None:
        if not runs and campaign is None:
            raise click.UsageError("Missing argument 'RUN'. Give runs, their directory, or --campaign NAME.")
        function(runs=runs, campaign=campaign, **others)

    return checked


def opening(function: Callable[..., None]) -> Callable[..., None]:
    """Hand a command its runs as ``opened``. Put this right above its function, and below `about_runs`.

    Afterwards, it says which runs are or may be missing, and exits with 1 if any could not be read.
    """

    @functools.wraps(function)
    def with_runs(runs: tuple[str, ...], campaign: str | None, is_global: bool, **others: Any) -> None:
        opened = open_runs(runs, campaign=campaign, is_global=is_global)
        try:
            function(opened=opened, **others)
        finally:  # What a command fails to find may be in a run that could not be read.
            print_notes(notes_of_search(opened))
        if opened.unreadable:
            raise click.exceptions.Exit(1)

    return with_runs


def _pattern_for(paths: Sequence[str]) -> str:
    """Return a word such as ``/submit/*/2026*`` that a shell expands to just these paths, or else ""."""
    split = [path.split(os.sep) for path in paths]
    if len(set(map(len, split))) > 1:
        return ""
    # Each part of the pattern is how all names there begin, and a star if they differ.
    parts = [
        (os.path.commonprefix(names), "*" * (len(set(names)) > 1))  # noqa: RUF071
        for names in zip(*split, strict=True)
    ]
    matches = glob.iglob(os.sep.join(glob.escape(start) + star for start, star in parts))
    if set(itertools.islice(matches, len(paths) + 1)) != set(paths):
        return ""
    return os.sep.join((shell_word(start) if start else "") + star for start, star in parts)


def words_for_runs() -> str:
    """Return how the running command was given its runs, for the commands that it advises.

    It is "" if that took so many words that they would hide the rest of a command.
    """
    given = click.get_current_context().params
    places = [os.path.abspath(each) if os.path.isdir(each) else each for each in given["runs"]]
    words = list(map(shell_word, places))
    if len(places) > MOST_NAMED:  # They most likely come from a pattern that the shell has expanded.
        pattern = _pattern_for(places) if all(map(os.path.isabs, places)) else ""
        if not pattern:
            return ""
        words = [pattern]
    words += [] if given["campaign"] is None else ["--campaign", shell_word(given["campaign"])]
    return " ".join([*words, *(["--global"] if given["is_global"] else [])])


def distinct_names(names: Mapping[Path, str]) -> dict[Path, str]:
    """Return the name of each run directory's run, or enough of its path if another run has that name."""
    uses = Counter(names.values())
    common = os.path.commonpath(list(names)) if names else ""
    result = {}
    for path, name in names.items():
        place = str(path) if common in (str(path), os.sep) else os.path.relpath(path, common)
        result[path] = name if uses[name] == 1 else place
    return result


def names_of(runs: Iterable[Run]) -> dict[Path, str]:
    """Return `distinct_names` for some runs."""
    return distinct_names({run.path: run.name for run in runs})


def some_runs(names: Sequence[str]) -> str:
    """Return words such as "5 runs (a, b, and 3 more)"."""
    shown = names if len(names) <= MOST_NAMED else [*names[:2], f"and {len(names) - 2:,} more"]
    return f"{counted(len(names), 'run')} ({', '.join(shown)})"


def _gist(message: str) -> str:
    """Return a message without the words that differ between runs: paths, numbers and most names of jobs."""
    return " ".join(
        word
        for word in message.split()
        # A word such as MAX_JOBS_PER_OWNER names a setting, and no job.
        if not any(each.isdigit() or each in ("/" if word.isupper() else "/_") for each in word)
    )


def _by_kind(messages: Iterable[tuple[str, str]]) -> Iterable[list[tuple[str, str]]]:
    """Given names of runs with messages, return those that have the same `_gist` together."""
    kinds: dict[str, list[tuple[str, str]]] = {}
    for name, message in messages:
        kinds.setdefault(_gist(message), []).append((name, message))
    return kinds.values()


def _in_one_line(alike: Iterable[tuple[str, str]]) -> str:
    """Return words such as "2 runs (a, b): Message." for some messages of one kind."""
    by_name: dict[str, str] = {}
    for name, message in alike:
        by_name.setdefault(name, message)
    name, message = next(iter(by_name.items()))
    example = ":" if len(set(by_name.values())) == 1 else f". In {name}:"
    return f"{some_runs(list(by_name))}{example} {' '.join(message.splitlines())}"


def grouped_messages(messages: Iterable[tuple[str, str]]) -> Iterator[str]:
    """Given names of runs with messages, return one line for each kind of message."""
    return map(_in_one_line, _by_kind(messages))


def notes_of_runs(notes: Mapping[str, Iterable[str]]) -> Iterator[str]:
    """Yield each note after the name that is its key. A kind of note that many runs have is given once."""
    for alike in _by_kind((name, text) for name, texts in notes.items() for text in texts):
        if share_a_line(len(dict(alike)), len(notes)):
            yield _in_one_line(alike)
        else:
            yield from (f"{name}: {text}" for name, text in alike)


def fewer_notes(notes: Iterable[str]) -> Iterator[str]:
    """Yield the first of each kind of note, with the number of the others."""
    for (_, first), *others in _by_kind(("", note) for note in notes):
        yield f"{first} (And {len(others):,} more like this.)" if others else first


def notes_of_search(found: FoundRuns) -> list[str]:
    """Return which runs are or may be missing. Of many such notes, each kind is given once."""
    notes = [*found.notes, *(each.message for each in found.unreadable)]
    return list(fewer_notes(notes)) if len(notes) > MOST_LISTED else notes


def runs_as_json(opened: OpenedRuns, by_run: Mapping[Run, dict[str, Any]]) -> dict[str, Any]:
    """Return the JSON of one run or of several, given the keys that the command has for each run."""
    runs = [
        {"run": run.name, "path": str(run.path), "state": run.state.name} | own for run, own in by_run.items()
    ]
    if opened.is_single:
        return runs[0]
    unreadable = [each._asdict() for each in opened.unreadable]
    return {"runs": runs, "unreadable": unreadable, "notes": list(opened.notes)}


def print_notes_by_run(opened: OpenedRuns, notes: Mapping[Run, Iterable[str]]) -> None:
    """Print the notes of each run on standard error, with its name unless just one run was given."""
    names = names_of(notes)
    by_name = {names[run.path]: texts for run, texts in notes.items()}
    print_notes(itertools.chain(*by_name.values()) if opened.is_single else notes_of_runs(by_name))
