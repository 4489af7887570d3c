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


def _nothing_to_do(reason: str, sentences: Sequence[str] = ()) -> Outcome:
    return Outcome(sentences, [Part(reason)], Fate.NOTHING_TO_DO)


def _change(
    request: Request,
    change: Callable[[Sequence[Transaction]], pausing.Results],
    describe: Callable[[Request, pausing.Effect], Outcome],
) -> None:
    def outcomes(transactions: Sequence[Transaction]) -> dict[Path, Outcome | PluginError]:
        results: dict[Path, Outcome | PluginError] = {}
        for root, result in change(transactions).items():
            if isinstance(result, pausing.NotUnderWay) and transactions[0].is_one_of_many:
                results[root] = _nothing_to_do("The run is not under way.")
            else:
                results[root] = result if isinstance(result, PluginError) else describe(request, result)
        return results

    request.change_together(outcomes)


def _paused(request: Request, effect: pausing.Effect) -> Outcome:
    start = (
        "Paused" if not request.is_dry_run else "Would be paused" if effect.is_changed else "Already paused"
    )
    sentences = [f"{start}, with {jobs(effect.running.total())} still running. {_ABOUT_RETRIES}"]
    if not request.is_dry_run and request.runs:
        sentences.append(f"To go on, run: bps-htcondor resume {shell_word(request.runs[0])}")
    if not effect.is_changed:
        return _nothing_to_do("The run is paused already.", sentences)
    return Outcome(
        sentences,
        [
            Part(f"{request.will} go on running. {_ABOUT_RETRIES}", effect.running),
            Part(f"The run {'would be' if request.is_dry_run else 'is'} paused, until you resume it."),
        ],
    )


def _resumed(request: Request, effect: pausing.Effect) -> Outcome:
    if not effect.is_changed:
        return _nothing_to_do("The run was not paused.", ["The run was not paused."])
    sentence = "Would be resumed." if request.is_dry_run else "Resumed."
    return Outcome([sentence], [Part(sentence)])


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
