"""``bps-htcondor pause`` and ``bps-htcondor resume``."""

from __future__ import annotations

from ...control import pause as pausing
from ...control.transaction import Transaction
from ...shell_words import shell_word
from ..units import jobs
from .runner import ChangeRequest, changes_runs
from .summary import Part, RunFate, RunOutcome

_ABOUT_RETRIES = "With autoRecover or retryRules, a retry may have to wait until you resume."
_NOT_PAUSED = "The run was not paused."


@changes_runs
def pause(request: ChangeRequest) -> None:
    """Start no new jobs, and let the running ones finish.

    Example: bps-htcondor pause 123.0
    """

    def change(transaction: Transaction) -> RunOutcome:
        effect = pausing.pause(transaction)
        start = (
            "Paused"
            if not request.is_dry_run
            else "Already paused"
            if effect.was_paused
            else "Would be paused"
        )
        words = start + ", with {jobs} still running. " + _ABOUT_RETRIES
        parts = [Part(words, effect.running, jobs(effect.running.total()))]
        if not request.is_dry_run and request.runs:
            parts.append(Part(detail=f"To go on, run: bps-htcondor resume {shell_word(request.runs[0])}"))
        if effect.was_paused:
            return RunOutcome(parts, RunFate.NOTHING_TO_DO, "The run is paused already.")
        return RunOutcome(parts)

    request.change_each(change)


@changes_runs
def resume(request: ChangeRequest) -> None:
    """Go on with paused runs.

    Example: bps-htcondor resume 123.0
    """

    def change(transaction: Transaction) -> RunOutcome:
        if pausing.resume(transaction):
            return RunOutcome([Part("Would be resumed." if request.is_dry_run else "Resumed.")])
        return RunOutcome([Part(_NOT_PAUSED)], RunFate.NOTHING_TO_DO, _NOT_PAUSED)

    request.change_each(change)
