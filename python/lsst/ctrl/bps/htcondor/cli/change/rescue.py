"""``bps-htcondor rescue``."""

from __future__ import annotations

from collections import Counter

import click

from ...analysis.quanta.config_override import ConfigOverride
from ...control import rescue as rescues
from ...control.rescue_settings import parse_setting
from ...errors import BadInputError
from ...standard_streams import print_data
from ...text import mask_passwords, printable
from ..options import about_a_run, timeout_option
from ..quanta.quanta_output import number_of_quanta, why_missing
from ..terminal import print_notes

_ABOUT_EDITS = (
    "The pipeline's file has been edited since the run, and a rescue does not read it. It has the run's own"
    " configuration, with only the changes of --config and --config-file."
)


def _value_override(text: str) -> ConfigOverride:
    name, has_value, value = text.partition("=")
    task, _, field = name.partition(":")
    if not (task and field and has_value):
        raise BadInputError(
            f"Give --config as TASK:FIELD=VALUE, such as isr:doBias=False, and not as {text!r}."
        )
    return ConfigOverride(task, field, value)


def _file_override(text: str) -> ConfigOverride:
    task, _, path = text.partition(":")
    if not (task and path):
        raise BadInputError(f"Give --config-file as TASK:FILE, such as isr:fix.py, and not as {text!r}.")
    return ConfigOverride(task, None, path)


def _show_plan(plan: rescues.Plan) -> None:
    reasons: dict[str, Counter[str]] = {}
    for quantum in plan.left:
        reasons.setdefault(quantum.task, Counter())[why_missing(quantum)] += 1
    lines = [f"{number_of_quanta(len(plan.left))} would run:"]
    for task, counts in reasons.items():
        lines.append(
            f"  {task}: " + ", ".join(f"{count:,} {reason}" for reason, count in counts.most_common())
        )
    for line in (*lines, "", "The submit YAML would be:", ""):
        click.echo(printable(line))
    print_data(mask_passwords(plan.submit_file))


@about_a_run
@click.option(
    "-c",
    "--config",
    "values",
    multiple=True,
    metavar="TASK:FIELD=VALUE",
    help="Change a task's configuration.",
)
@click.option(
    "-C",
    "--config-file",
    "files",
    multiple=True,
    metavar="TASK:FILE",
    help="The same, from a file. These go first.",
)
@click.option("--set", "settings", multiple=True, metavar="NAME=VALUE", help="Change one of bps's settings.")
@click.option("--dry-run", is_flag=True, help="Only show the counts and the submit YAML.")
@timeout_option
def rescue(
    run: str,
    is_global: bool,
    values: tuple[str, ...],
    files: tuple[str, ...],
    settings: tuple[str, ...],
    dry_run: bool,
    timeout: float,
) -> None:
    """Submit a new run for the quanta that a run has left, with its own settings.

    Example: bps-htcondor rescue 123.0 --config isr:doBias=False --set requestMemory=8192
    """
    overrides = [*map(_file_override, files), *map(_value_override, values)]
    request = rescues.RescueRequest(overrides, list(map(parse_setting, settings)), timeout)
    with rescues.rescuing(run, is_global, request, dry_run) as (plan, submit):
        if names := ", ".join(plan.overruled):
            print_notes([f"These variables keep the values that the run had, and not this shell's: {names}."])
        if plan.has_newer_pipeline:
            print_notes([_ABOUT_EDITS])
        if dry_run:
            _show_plan(plan)
        elif code := submit(lambda line: click.echo(printable(line))):
            raise click.exceptions.Exit(code if code > 0 else 1)
