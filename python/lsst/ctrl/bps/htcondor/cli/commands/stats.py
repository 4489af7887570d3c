"""``bps-htcondor stats``."""

from __future__ import annotations

import click
from rich.console import Console

from ... import analysis
from ...analysis.label_usage import merged_usage
from ...analysis.memory_advice import advise as advise_on_memory
from ...analysis.opening import OpenedRuns, open_runs
from ...text import printable
from .. import advice_output, stats_output
from ..options import about_runs, exit_if_unreadable, json_flag, print_json, runs_as_json


def _one_run(found: analysis.Run, as_json: bool, advise: bool) -> None:
    labels = analysis.usage(found)
    if as_json:
        result = stats_output.as_json(found, labels)
        if advise:
            result["advice"] = {
                label: advice_output.as_json(each) for label, each in advise_on_memory(found).items()
            }
        print_json(result)
        return
    for note in stats_output.notes(found, labels):
        click.echo(f"! {printable(note)}", err=True)
    if advise:
        click.echo(advice_output.as_yaml(found.path, advise_on_memory(found)))
    else:
        stats_output.show(Console(), labels)


def _several_runs(opened: OpenedRuns, as_json: bool) -> None:
    labels = merged_usage(opened.runs)
    if as_json:
        each_run = [stats_output.as_json(run, analysis.usage(run)) for run in opened.runs]
        print_json(runs_as_json(opened, each_run) | {"labels": stats_output.labels_as_json(labels)})
    else:
        stats_output.show(Console(), labels)


@about_runs
@json_flag
@click.option("--advise", is_flag=True, help="Print memory requests as YAML, for includeConfigs.")
def stats(runs: tuple[str, ...], campaign: str | None, everywhere: bool, as_json: bool, advise: bool) -> None:
    """Show the time, CPU and memory that each label used.

    Example: bps-htcondor stats 123.0 --advise > memory.yaml
    """
    opened = open_runs(runs, campaign=campaign, is_global=everywhere)
    if opened.is_single:
        _one_run(opened.runs[0], as_json, advise)
    elif advise:
        raise click.UsageError("--advise takes one run.")
    else:
        _several_runs(opened, as_json)
    exit_if_unreadable(opened)
