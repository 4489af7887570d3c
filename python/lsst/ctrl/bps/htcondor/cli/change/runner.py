"""Running a command that changes runs, on one or on many. The command only says what it does to a run."""

from __future__ import annotations

import dataclasses
import functools
import logging
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import click

from ...analysis.jobs.selection import KnownCauses, Selection, check_selection
from ...control import many_runs
from ...control.job_choice import NothingToChange, refuse_empty
from ...control.shared_calls import SharedCalls
from ...control.transaction import Transaction, changing
from ...errors import BadInputError, PluginError
from ...lookup.run_names import name_of_run
from ...lookup.run_search import FoundRuns, Unreadable, as_unreadable, find_runs
from ...pool.session import Session
from ...text import printable
from ..many_runs import about_runs, distinct_names, fewer_notes
from ..options import dry_run_flag
from ..terminal import print_notes
from .summary import RunFate, RunOutcome, problems, sentences, summary

_LOG = logging.getLogger(__name__)

ChangeOfRun = Callable[[Transaction], RunOutcome]
"""Changes a run that is locked, and says what it has done."""

_NOT_REACHED = RunOutcome(
    fate=RunFate.NOT_REACHED, reason="The command was interrupted, and changed nothing there."
)
_WAS_LEFT_HELD = "An earlier command was cut short, and had left DAGMan held. It is released now."


def _about_earlier_change(transaction: Transaction) -> list[str]:
    change = transaction.finished or transaction.taken_back
    fate = "now finished" if transaction.finished else "taken back"
    return (
        [f"An earlier {type(change).__name__.lower()} was cut short. Its change is {fate}."] if change else []
    )


def _was_left_held(transaction: Transaction) -> bool:
    return transaction.has_released and not transaction.has_stopped


def _say(lines: Iterable[str], err: bool = False) -> None:
    for line in lines:
        click.echo(printable(line), err=err)


def _print_outcome(transaction: Transaction, result: RunOutcome | PluginError) -> None:
    """Say what has become of the only run. A command that only finishes an earlier one has not failed."""
    _say(_about_earlier_change(transaction))
    if isinstance(result, RunOutcome):
        _say(result.warnings, err=True)
        _say(sentences(result, transaction.is_dry_run))
    elif isinstance(result, NothingToChange) and (transaction.finished or _was_left_held(transaction)):
        _say([_WAS_LEFT_HELD] if _was_left_held(transaction) else [])
        _say([f"This command found no more to do. {result.message}"])
    else:
        raise result


def _error(message: str) -> RunOutcome:
    return RunOutcome(fate=RunFate.ERROR, reason=message)


def _make(change: ChangeOfRun, transaction: Transaction) -> RunOutcome | PluginError:
    try:
        with changing(transaction):
            return change(transaction)
    except PluginError as error:
        return error


def _for_summary(transaction: Transaction, result: RunOutcome | PluginError) -> RunOutcome:
    warnings = [*_about_earlier_change(transaction), *transaction.warnings]
    if isinstance(result, NothingToChange):
        warnings += [_WAS_LEFT_HELD] if _was_left_held(transaction) else []
        result = RunOutcome(fate=RunFate.NOTHING_TO_DO, reason=result.reason)
    elif isinstance(result, PluginError):
        result = _error(result.message)
    return dataclasses.replace(result, warnings=(*warnings, *result.warnings))


def _names(roots: Iterable[Path]) -> dict[Path, str]:
    names = {}
    for root in roots:
        try:
            names[root] = name_of_run(root)
        except (PluginError, OSError):
            names[root] = str(root)
    return distinct_names(names)


def _leave_alone_runs_of_others(found: FoundRuns) -> dict[Path, RunOutcome]:
    """Return the outcomes of other people's runs, unless the user has named them one by one."""
    owners = {root: many_runs.other_owner(root) for root in found.roots if root not in found.one_by_one}
    words = "The run belongs to {}. To change another user's run, give its id or its own directory."
    return {
        root: RunOutcome(fate=RunFate.NOT_YOURS, reason=words.format(owner))
        for root, owner in owners.items()
        if owner
    }


def _print_doubts(notes: Iterable[str], unreadable: Iterable[Unreadable]) -> None:
    print_notes(fewer_notes([*notes, *(each.message for each in unreadable)]))


def _check(
    found: FoundRuns, roots: Sequence[Path], selection: Selection, session: Session
) -> dict[Path, KnownCauses]:
    """Do as `check_selection` does, for runs that are read one at a time."""
    runs = many_runs.RunsOnDisk(roots, session)
    try:
        return check_selection(runs, selection, session)
    except BadInputError:
        if not runs:  # There are none, or none can be read, which each one's outcome will say.
            return {}
        # What the selection asks for may be in a run that could not be read.
        _print_doubts(found.notes, [*found.unreadable, *runs.unreadable.values()])
        raise


@dataclasses.dataclass(frozen=True, slots=True)
class ChangeRequest:
    """Which runs a user wants changed. `changes_runs` gives a command one."""

    runs: tuple[str, ...]
    campaign: str | None
    is_global: bool
    is_dry_run: bool

    def change_each(self, change: ChangeOfRun, selection: Selection | None = None) -> None:
        """Lock and change each run, once any selection has been checked against all, and print the result."""
        if selection is not None:
            refuse_empty(selection)
        found = find_runs(self.runs, self.campaign, self.is_global)
        if found.is_single:
            print_notes(found.notes)
            with Session() as session:
                transaction = Transaction(session, found.roots[0], self.is_dry_run)
                _print_outcome(transaction, _make(change, transaction))
            return

        outcomes = self._change_many(found, change, selection)
        names = _names(outcomes)
        by_name = {names[root]: outcome for root, outcome in outcomes.items()}
        _say(summary(by_name, self.is_dry_run) if by_name else ())
        _print_doubts(found.notes, found.unreadable)
        _say(problems(by_name), err=True)
        fates = {each.fate for each in outcomes.values()}
        if found.unreadable or fates & {RunFate.ERROR, RunFate.NOT_REACHED}:
            raise click.exceptions.Exit(1)
        if fates <= {RunFate.NOT_YOURS}:
            raise BadInputError("None of these runs is yours.")

    def _change_many(
        self, found: FoundRuns, change: ChangeOfRun, selection: Selection | None
    ) -> dict[Path, RunOutcome]:
        outcomes = dict.fromkeys(found.roots, _NOT_REACHED) | _leave_alone_runs_of_others(found)
        roots = [root for root, outcome in outcomes.items() if outcome is _NOT_REACHED]
        causes: dict[Path, KnownCauses] = {}

        def change_one(session: Session, shared: SharedCalls, root: Path) -> None:
            try:
                transaction = Transaction(session, root, self.is_dry_run, shared, causes.pop(root, None))
                outcomes[root] = _for_summary(transaction, _make(change, transaction))
                transaction.forget_run()
            except (PluginError, OSError) as error:
                outcomes[root] = _error(as_unreadable(root, error).message)
            except Exception as error:  # A fault of ours in one run must not hide what became of the others.
                _LOG.debug("A change has failed.", exc_info=True)
                outcomes[root] = _error(
                    f"The command failed with {error!r}. For the traceback, give it that run alone."
                )

        stopping = "Finishing the runs that are begun. Another Ctrl-C cuts their changes short."
        with Session() as session:
            try:
                if selection:
                    causes = _check(found, roots, selection, session)
                # Only a command that selects jobs keeps its runs in memory.
                sizes = {root: many_runs.size_of_dags(root) if selection else 0 for root in roots}
                many_runs.side_by_side(session, sizes, change_one, lambda: click.echo(stopping, err=True))
            except KeyboardInterrupt:  # No run was begun yet, or all are done.
                click.echo(err=True)
        return outcomes


def changes_runs(function: Callable[..., None]) -> click.Command:
    """Make a function a command that takes runs and --dry-run. It gets them as one argument, ``request``."""

    @functools.wraps(function)
    def with_request(
        runs: tuple[str, ...], campaign: str | None, is_global: bool, dry_run: bool, **others: Any
    ) -> None:
        function(request=ChangeRequest(runs, campaign, is_global, dry_run), **others)

    return dry_run_flag(about_runs(with_request))
