"""``bps-htcondor stats``."""

from __future__ import annotations

from typing import Any

import click
from rich.console import Console

from ...analysis import Run, cost, usage
from ...analysis.figures.label_usage import merged_usage
from ...analysis.figures.memory_advice import Method
from ...analysis.figures.time_spent import time_spent
from ...analysis.figures.troubles import troubles
from ...analysis.opening import OpenedRuns
from ...standard_streams import print_data
from ..many_runs import about_runs, names_of, opening, print_notes_by_run, runs_as_json
from ..options import json_flag
from ..terminal import print_json
from . import advice_output, cost_output, learning_output, recovery_output, stats_output, time_output


def _costs_as_json(*runs: Run) -> dict[str, Any]:
    return cost_output.as_json(cost(*runs)) | recovery_output.as_json(troubles(*runs))


def _as_json(opened: OpenedRuns, advice: Method | None) -> dict[str, Any]:
    by_run = {
        run: stats_output.as_json(run, usage(run), time_spent(run)) | _costs_as_json(run)
        for run in opened.runs
    }
    result = runs_as_json(opened, by_run)
    if not opened.is_single:
        result["labels"] = stats_output.labels_as_json(merged_usage(opened.runs))
        result |= _costs_as_json(*opened.runs)
    if advice:
        result["advice"] = advice_output.as_json(opened.runs, advice)
    return result


def _show(opened: OpenedRuns, advice: Method | None) -> None:
    # The advice itself says which jobs went unmeasured.
    notes = stats_output.notes_on_logs if advice else stats_output.notes
    print_notes_by_run(opened, {run: notes(run) for run in opened.runs})
    if advice:
        print_data(advice_output.as_yaml(opened.runs, advice) + "\n")
        return
    console, spent = Console(), {run: time_spent(run) for run in opened.runs}
    print_notes_by_run(opened, {run: spent[run].doubts for run in spent})
    stats_output.show(console, merged_usage(opened.runs))
    cost_output.show(console, cost(*opened.runs))
    recovery_output.show(console, troubles(*opened.runs))
    if opened.is_single:
        (run,) = opened.runs
        learning_output.show(console, run)
        time_output.show(console, spent[run], run.status.is_live)
    else:
        names = names_of(opened.runs)
        stats_output.show_runs(console, [(names[run.path], run, spent[run]) for run in spent])


@opening
def _print(opened: OpenedRuns, as_json: bool, advice: Method | None) -> None:
    if as_json:
        print_json(_as_json(opened, advice))
    elif opened.runs:
        _show(opened, advice)


@about_runs
@json_flag
@click.option("--advise", is_flag=True, help="Print memory requests as YAML, for includeConfigs.")
@click.option(
    "--least-waste", is_flag=True, help="Advise the requests that waste least, though a few jobs climb."
)
@click.option(
    "--percentile", type=float, metavar="P", help="Advise requests that are enough for P % of the jobs."
)
def stats(advise: bool, least_waste: bool, percentile: float | None, **others: Any) -> None:
    """Show what each label used and cost, and where each run's time went.

    Example: bps-htcondor stats 123.0 --advise > memory.yaml
    """
    if least_waste and percentile is not None:
        raise click.UsageError("Give --least-waste or --percentile, and not both.")
    if percentile is not None and not 0 < percentile <= 100:
        raise click.UsageError(f"--percentile must be above 0 and at most 100, and not {percentile:g}.")
    _print(advice=Method(least_waste, percentile) if advise or least_waste or percentile else None, **others)
