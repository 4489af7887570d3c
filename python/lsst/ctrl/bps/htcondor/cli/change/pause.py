"""``bps-htcondor pause`` and ``bps-htcondor resume``."""

from __future__ import annotations

from ...control import pause as pausing
from ...control.transaction import Transaction
from ...shell_words import shell_word
from ..units import jobs
from .runner import Request, changes_runs
from .summary import Fate, Outcome, Part

_ABOUT_RETRIES = "With autoRecover or retryRules, a retry may have to wait until you resume."
_NOT_PAUSED = "The run was not paused."


@changes_runs
def pause(request: Request) -> None:
    """Start no new jobs, and let the running ones finish.

    Example: bps-htcondor pause 123.0
    """

    def change(transaction: Transaction) -> Outcome:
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
            return Outcome(parts, Fate.NOTHING_TO_DO, "The run is paused already.")
        return Outcome(parts)

    request.change_each(change)


@changes_runs
def resume(request: Request) -> None:
    """Go on with paused runs.

    Example: bps-htcondor resume 123.0
    """

    def change(transaction: Transaction) -> Outcome:
        if pausing.resume(transaction):
            return Outcome([Part("Would be resumed." if request.is_dry_run else "Resumed.")])
        return Outcome([Part(_NOT_PAUSED)], Fate.NOTHING_TO_DO, _NOT_PAUSED)

    request.change_each(change)
