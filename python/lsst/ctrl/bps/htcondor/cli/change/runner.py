"""Running a command that changes runs, on one or on many. The command only says what it does to a run."""

from __future__ import annotations

import dataclasses
import functools
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from ...analysis.jobs.selection import Selection, check_selection
from ...control import many_runs
from ...control.job_choice import NothingToChange, refuse_empty
from ...control.transaction import Transaction, changing
from ...errors import BadInputError, PluginError
from ...lookup.run_names import name_of_run
from ...lookup.run_search import FoundRuns, Unreadable, failure, find_runs
from ...pool.session import Session
from ...text import printable
from ..many_runs import about_runs, distinct_names, fewer_notes
from ..options import dry_run_flag
from ..terminal import print_notes
from .summary import Fate, Outcome, problems, sentences, summary

_LOG = logging.getLogger(__name__)

ChangeTogether = Callable[[Sequence[Transaction]], Mapping[Path, Outcome | PluginError]]
"""Locks and changes some runs, and returns what has become of each."""

_NOT_REACHED = Outcome(
    fate=Fate.NOT_REACHED, reason="The command was interrupted, and changed nothing there."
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


def _print_outcome(transaction: Transaction, result: Outcome | PluginError) -> None:
    """Say what has become of the only run. A command that only finishes an earlier one has not failed."""
    _say(_about_earlier_change(transaction))
    if isinstance(result, Outcome):
        _say(result.warnings, err=True)
        _say(sentences(result, transaction.is_dry_run))
    elif isinstance(result, NothingToChange) and (transaction.finished or _was_left_held(transaction)):
        _say([_WAS_LEFT_HELD] if _was_left_held(transaction) else [])
        _say([f"This command found no more to do. {result.message}"])
    else:
        raise result


def _error(message: str) -> Outcome:
    return Outcome(fate=Fate.ERROR, reason=message)


def _for_summary(transaction: Transaction, result: Outcome | PluginError) -> Outcome:
    warnings = [*_about_earlier_change(transaction), *transaction.warnings]
    if isinstance(result, NothingToChange):
        warnings += [_WAS_LEFT_HELD] if _was_left_held(transaction) else []
        result = Outcome(fate=Fate.NOTHING_TO_DO, reason=result.reason)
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


def _leave_alone_runs_of_others(found: FoundRuns) -> dict[Path, Outcome]:
    """Return the outcomes of other people's runs, unless the user has named them one by one."""
    owners = {root: many_runs.other_owner(root) for root in found.roots if root not in found.one_by_one}
    words = "The run belongs to {}. To change another user's run, give its id or its own directory."
    return {
        root: Outcome(fate=Fate.NOT_YOURS, reason=words.format(owner))
        for root, owner in owners.items()
        if owner
    }


def _print_doubts(notes: Iterable[str], unreadable: Iterable[Unreadable]) -> None:
    print_notes(fewer_notes([*notes, *(each.message for each in unreadable)]))


@dataclasses.dataclass(frozen=True, slots=True)
class Request:
    """Which runs a user wants changed. `changes_runs` gives a command one."""

    runs: tuple[str, ...]
    campaign: str | None
    everywhere: bool
    is_dry_run: bool

    def change_each(self, change: Callable[[Transaction], Outcome], selection: Selection) -> None:
        """Lock and change each run by itself, once the selection has been checked against all."""
        refuse_empty(selection)

        def change_alone(transactions: Sequence[Transaction]) -> dict[Path, Outcome | PluginError]:
            [transaction] = transactions
            try:
                with changing(transaction):
                    outcome = change(transaction)
            except PluginError as error:
                return {transaction.layout.root: error}
            return {transaction.layout.root: outcome}

        self._run(change_alone, many_runs.one_by_one, selection)

    def change_together(self, change: ChangeTogether) -> None:
        """Change all runs of a schedd together."""
        self._run(change, many_runs.by_schedd, Selection())

    def _run(
        self,
        change: ChangeTogether,
        batches: Callable[[Sequence[Path]], Iterable[many_runs.Batch]],
        selection: Selection,
    ) -> None:
        found = find_runs(self.runs, self.campaign, self.everywhere)
        if found.is_single:
            print_notes(found.notes)
            with Session() as session:
                transaction = Transaction(session, found.roots[0], self.is_dry_run)
                [result] = change([transaction]).values()
            _print_outcome(transaction, result)
            return

        outcomes = dict.fromkeys(found.roots, _NOT_REACHED) | _leave_alone_runs_of_others(found)
        roots = [root for root, outcome in outcomes.items() if outcome is _NOT_REACHED]
        stopping = "Finishing the runs that are begun. Another Ctrl-C cuts their changes short."
        with Session() as session:
            try:
                self._check(found, roots, selection, session)
                many_runs.side_by_side(
                    session,
                    list(batches(roots)),
                    functools.partial(self._change_batch, change, outcomes),
                    on_interrupt=lambda: click.echo(stopping, err=True),
                )
            except KeyboardInterrupt:  # No run was begun yet, or all are done.
                click.echo(err=True)

        names = _names(outcomes)
        by_name = {names[root]: outcome for root, outcome in outcomes.items()}
        _say(summary(by_name, self.is_dry_run))
        _print_doubts(found.notes, found.unreadable)
        _say(problems(by_name), err=True)
        if found.unreadable or any(each.fate in (Fate.ERROR, Fate.NOT_REACHED) for each in outcomes.values()):
            raise click.exceptions.Exit(1)
        if not roots:
            raise BadInputError("None of these runs is yours.")

    @staticmethod
    def _check(found: FoundRuns, roots: Sequence[Path], selection: Selection, session: Session) -> None:
        runs = many_runs.RunsOnDisk(roots, session)
        try:
            if roots:
                check_selection(runs, selection, session)
        except BadInputError:
            if not runs:  # None can be read, which each one's outcome will say.
                return
            # What the selection asks for may be in a run that could not be read.
            _print_doubts(found.notes, [*found.unreadable, *runs.unreadable.values()])
            raise

    def _change_batch(
        self, change: ChangeTogether, outcomes: dict[Path, Outcome], session: Session, roots: Sequence[Path]
    ) -> None:
        transactions = {}
        for root in roots:
            try:
                transactions[root] = Transaction(session, root, self.is_dry_run, is_one_of_many=True)
            except (PluginError, OSError) as error:
                outcomes[root] = _error(failure(root, error).message)
        try:
            for root, result in change(list(transactions.values())).items() if transactions else ():
                outcomes[root] = _for_summary(transactions[root], result)
        except Exception as error:  # A fault of ours in one run must not hide what became of the others.
            _LOG.debug("A change has failed.", exc_info=True)
            message = f"The command failed with {error!r}. For the traceback, give it that run alone."
            outcomes.update(dict.fromkeys(transactions, _error(message)))
        for transaction in transactions.values():
            transaction.forget_run()


def changes_runs(function: Callable[..., None]) -> click.Command:
    """Make a function a command that takes runs and --dry-run. It gets them as one argument, ``request``."""

    @functools.wraps(function)
    def with_request(
        runs: tuple[str, ...], campaign: str | None, everywhere: bool, dry_run: bool, **others: Any
    ) -> None:
        function(request=Request(runs, campaign, everywhere, dry_run), **others)

    return dry_run_flag(about_runs(with_request))
