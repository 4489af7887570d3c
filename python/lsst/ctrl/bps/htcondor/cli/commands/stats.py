"""``bps-htcondor stats``."""

from __future__ import annotations

import click
from rich.console import Console

from ... import analysis
from ...analysis.memory_advice import advise as advise_on_memory
from ...text import printable
from .. import advice_output, stats_output
from ..options import about_a_run, json_flag, print_json


@about_a_run
@json_flag
@click.option("--advise", is_flag=True, help="Print memory requests as YAML, for includeConfigs.")
def stats(run: str, everywhere: bool, as_json: bool, advise: bool) -> None:
    """Show the time, CPU and memory that each label used.

    Example: bps-htcondor stats 123.0 --advise > memory.yaml
    """
    found = analysis.open_run(run, is_global=everywhere)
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
