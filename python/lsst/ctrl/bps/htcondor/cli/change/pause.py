"""``bps-htcondor pause`` and ``bps-htcondor resume``."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

from ...control import pause as pausing
from ...control.transaction import Transaction
from ...errors import PluginError
from ...shell_words import shell_word
from ..units import jobs
from .runner import Request, changes_runs
from .summary import Fate, Outcome, Part

_ABOUT_RETRIES = "With autoRecover or retryRules, a retry may have to wait until you resume."


def _change(
    request: Request,
    change: Callable[[Sequence[Transaction]], pausing.Results],
    describe: Callable[[Request, pausing.Effect], Outcome],
) -> None:
    def outcomes(transactions: Sequence[Transaction]) -> dict[Path, Outcome | PluginError]:
        results: dict[Path, Outcome | PluginError] = {}
        for root, result in change(transactions).items():
            if isinstance(result, pausing.NotUnderWay) and transactions[0].is_one_of_many:
                results[root] = Outcome(fate=Fate.NOTHING_TO_DO, reason="The run is not under way.")
            else:
                results[root] = result if isinstance(result, PluginError) else describe(request, result)
        return results

    request.change_together(outcomes)


def _paused(request: Request, effect: pausing.Effect) -> Outcome:
    start = (
        "Already paused" if not effect.is_changed else "Would be paused" if request.is_dry_run else "Paused"
    )
    words = start + ", with {jobs} still running. " + _ABOUT_RETRIES
    parts = [Part(words, effect.running, jobs(effect.running.total()))]
    if not request.is_dry_run and request.runs:
        parts.append(Part(detail=f"To go on, run: bps-htcondor resume {shell_word(request.runs[0])}"))
    if not effect.is_changed:
        return Outcome(parts, Fate.NOTHING_TO_DO, "The run is paused already.")
    return Outcome(parts)


def _resumed(request: Request, effect: pausing.Effect) -> Outcome:
    if not effect.is_changed:
        reason = "The run was not paused."
        return Outcome([Part(reason)], Fate.NOTHING_TO_DO, reason)
    return Outcome([Part("Would be resumed." if request.is_dry_run else "Resumed.")])


@changes_runs
def pause(request: Request) -> None:
    """Start no new jobs, and let the running ones finish.

    Example: bps-htcondor pause 123.0
    """
    _change(request, pausing.pause, _paused)


@changes_runs
def resume(request: Request) -> None:
    """Go on with paused runs.

    Example: bps-htcondor resume 123.0
    """
    _change(request, pausing.resume, _resumed)
