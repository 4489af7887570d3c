"""What people have done to runs, and when: the journal's changes, and the submissions and cancels.

A command on many runs leaves a line in each journal, and nothing that ties the
lines together. `by_command` joins those that are alike and close in time.
"""

from __future__ import annotations

import dataclasses
import datetime
import enum
import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from ...rundir.events.events import Remover
from ...rundir.journal import changes
from ...rundir.journal.journal_file import EntryKind, read_entries
from ...rundir.run import Run
from .job_times import attempts_of, end_of

_LONGEST_GAP = 300
"""The most seconds that one command is taken to need from one run to the next."""

_LONGEST_GAP_OF_SUBMISSIONS = 3600
"""The same for a script that submits runs, which builds a quantum graph for each."""


class Verb(enum.StrEnum):
    """What was done. All but the first three are kinds of line in the journal."""

    SUBMIT = "submit"
    RESTART = "restart"
    CANCEL = "cancel"
    RETRY = EntryKind.RETRY.value
    RETRY_RUNNING = EntryKind.RETRY_RUNNING.value
    SKIP = EntryKind.SKIP.value
    TUNE = EntryKind.TUNE.value
    PAUSE = EntryKind.PAUSE.value
    RESUME = EntryKind.RESUME.value
    RESCUE = EntryKind.RESCUE.value


@dataclasses.dataclass(frozen=True, slots=True)
class Action:
    """One thing that a person did to one run. Those of one command compare equal."""

    verb: Verb
    user: str
    """It is "" if no file says who it was."""

    run: Run = dataclasses.field(compare=False)
    time: float = dataclasses.field(compare=False)
    jobs: Sequence[str] = dataclasses.field(default=(), compare=False)
    note: str = ""
    run_dependants: bool = False
    label: str = ""
    settings: tuple[tuple[str, int], ...] = ()
    is_unfinished: bool = False
    """Whether its command is still at work, or was cut short."""


@dataclasses.dataclass(frozen=True, slots=True)
class RunActions:
    """What has been done to one run, and how sure that is."""

    listed: Sequence[Action]
    """Oldest first."""

    end: float | None
    """When the run ended, if it has and the log says when."""

    unreadable_lines: int = 0
    is_journal_unreadable: bool = False
    lacks_attempts: bool = False
    """Whether the run was submitted, and the log that would say when is lost."""


def _parse(run: Run, entry: dict[str, Any]) -> Action | EntryKind:
    """Return the action of a line in the journal, or else the line's kind."""
    kind = EntryKind(entry["change"])
    if kind in (EntryKind.DONE, EntryKind.TAKEN_BACK):
        return kind
    time = datetime.datetime.fromisoformat(entry["time"]).astimezone().timestamp()
    action = Action(Verb(kind), str(entry["user"]), run, time, is_unfinished="begun" in entry)
    if kind is EntryKind.RESCUE:  # Other lines are of a rescue that was given up, or of the run's origin.
        is_made = "by" in entry and run.rescues.rescue and Path(entry["by"]).name == run.rescues.rescue.name
        return action if is_made else kind
    if kind is EntryKind.RETRY_RUNNING:
        return dataclasses.replace(action, jobs=tuple(map(str, entry["jobs"])))
    if kind in (EntryKind.PAUSE, EntryKind.RESUME):
        return action
    change, _ = changes.parse_line(entry)
    if isinstance(change, changes.Tune):
        return dataclasses.replace(action, label=change.label, settings=tuple(change.settings.items()))
    if isinstance(change, changes.Skip):
        action = dataclasses.replace(action, note=change.note, run_dependants=change.run_dependants)
    return dataclasses.replace(action, jobs=entry["jobs"])


def _made(lines: Iterable[Action | EntryKind]) -> list[Action]:
    """Return the actions of a journal without those that were taken back, and with a rescue only once."""
    made: list[Action] = []
    begun = None
    for line in lines:
        if isinstance(line, Action):
            if line.verb is Verb.RESCUE:
                made = [each for each in made if each.verb is not Verb.RESCUE]
            made.append(line)
            begun = line if line.is_unfinished else begun
        elif begun and line in (EntryKind.DONE, EntryKind.TAKEN_BACK):
            made = [each for each in made if each is not begun]
            if line is EntryKind.DONE:
                made.append(dataclasses.replace(begun, is_unfinished=False))
            begun = None
    return made


def _logged(run: Run, retries: Sequence[float]) -> Iterator[Action]:
    """Yield the submission, the restarts and the cancels. A restart that a retry made is part of that."""
    last_end = None
    for attempt in attempts_of(run):
        if last_end is None:
            yield Action(Verb.SUBMIT, run.attrs.get("bps_operator", ""), run, attempt.submitted)
        elif not any(last_end <= time <= attempt.submitted for time in retries):
            yield Action(Verb.RESTART, "", run, attempt.submitted)
        last_end = end_of(attempt)
        if attempt.removal and attempt.removal.remover is Remover.PERSON:
            _, _, user = attempt.removal.reason.partition("(by user ")
            yield Action(Verb.CANCEL, user.removesuffix(")"), run, last_end)


def actions_on(run: Run) -> RunActions:
    """Return what people have done to a run."""
    kinds = [kind for kind in EntryKind if kind in (*Verb, EntryKind.DONE, EntryKind.TAKEN_BACK)]
    try:
        lines = read_entries(run.path, dict.fromkeys(kinds, lambda entry: _parse(run, entry)))
    except OSError:
        lines = None
    made = _made(lines.entries) if lines else []
    logged = list(_logged(run, [each.time for each in made if each.verb is Verb.RETRY]))
    end = end_of(attempts_of(run)[-1]) if logged and run.status.is_over else math.inf
    return RunActions(
        sorted([*logged, *made], key=lambda each: each.time),
        end if end < math.inf else None,
        unreadable_lines=lines.unreadable_lines if lines else 0,
        is_journal_unreadable=lines is None,
        lacks_attempts=not logged and (run.status.is_live or run.status.is_over),
    )


def _split(alike: Sequence[Action]) -> Iterator[list[Action]]:
    """Yield the actions of each command, given equal ones in order of time.

    A command changes a run only once. So between two changes of one run, the longest gap ends a command.
    """
    longest = _LONGEST_GAP_OF_SUBMISSIONS if alike[0].verb is Verb.SUBMIT else _LONGEST_GAP
    command: list[Action] = []
    for action in alike:
        if command and action.time - command[-1].time > longest:
            yield command
            command = []
        before = next((place for place, each in enumerate(command) if each.run is action.run), None)
        command.append(action)
        if before is not None:
            gaps = {n: command[n].time - command[n - 1].time for n in range(before + 1, len(command))}
            cut = max(reversed(gaps), key=gaps.__getitem__)
            yield command[:cut]
            command = command[cut:]
    yield command


def by_command(actions: Iterable[Action]) -> list[list[Action]]:
    """Return the actions that each command made, oldest first."""
    ordered = sorted(actions, key=lambda each: each.time)
    # A rescue submits a run, which is no further command.
    rescues = {each.run.rescues.rescue for each in ordered if each.verb is Verb.RESCUE}
    alike: dict[Action, list[Action]] = {}
    for each in ordered:
        if not (each.verb is Verb.SUBMIT and each.run.path in rescues):
            alike.setdefault(each, []).append(each)
    commands = [command for group in alike.values() for command in _split(group)]
    places = {id(each): place for place, each in enumerate(ordered)}  # Several may be of one second.
    return sorted(commands, key=lambda command: places[id(command[0])])
