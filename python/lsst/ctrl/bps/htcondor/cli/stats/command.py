"""``bps-htcondor stats``."""

from __future__ import annotations

from typing import Any

from rich.console import Console

from ...analysis import Run, usage
from ...analysis.figures.label_usage import merged_usage
from ...analysis.figures.memory_advice import Method
from ...analysis.figures.time_spent import time_spent
from ...analysis.opening import OpenedRuns, open_runs
from ...standard_streams import print_data
from ..notes import print_notes
from ..options import about_runs, exit_if_unreadable, json_flag, print_json, runs_as_json
from ..run_names import names_of
from . import advice_output, learning_output, stats_output, time_output


def _as_json(opened: OpenedRuns, advice: Method | None) -> dict[str, Any]:
    each_run = [stats_output.as_json(run, usage(run), time_spent(run)) for run in opened.runs]
    if opened.is_single:
        result = each_run[0]
    else:
        result = runs_as_json(opened, each_run)
        result["labels"] = stats_output.labels_as_json(merged_usage(opened.runs))
    if advice:
        result["advice"] = advice_output.json_for(opened.runs, advice)
    return result


def _warn(notes: list[str], prefix: str = "") -> None:
    print_notes(prefix + note for note in notes)


def _show_one(run: Run) -> None:
    console, spent = Console(), time_spent(run)
    _warn(time_output.doubt_sentences(spent))
    stats_output.show(console, usage(run))
    learning_output.show(console, run)
    time_output.show(console, spent, run.status.is_live)


def _show_several(named_runs: list[tuple[str, Run]]) -> None:
    console = Console()
    lines = [(name, run, time_spent(run)) for name, run in named_runs]
    for name, _, spent in lines:
        _warn(time_output.doubt_sentences(spent), f"{name}: ")
    stats_output.show(console, merged_usage(run for _, run in named_runs))
    stats_output.show_runs(console, lines)


def _show(opened: OpenedRuns, advice: Method | None) -> None:
    names = names_of(opened.runs)
    for run in opened.runs:
        _warn(stats_output.notes(run), "" if opened.is_single else f"{names[run.path]}: ")
    if advice:
        print_data(advice_output.yaml_for(opened.runs, advice) + "\n")
    elif opened.is_single:
        _show_one(opened.runs[0])
    else:
        _show_several([(names[run.path], run) for run in opened.runs])


@about_runs
@json_flag
@advice_output.advising
def stats(
    runs: tuple[str, ...], campaign: str | None, everywhere: bool, as_json: bool, advice: Method | None
) -> None:
    """Show what each label used, and where each run's time went.

    Example: bps-htcondor stats 123.0 --advise > memory.yaml
    """
    opened = open_runs(runs, campaign=campaign, is_global=everywhere)
    if as_json:
        print_json(_as_json(opened, advice))
    elif opened.runs:
        _show(opened, advice)
    exit_if_unreadable(opened)
