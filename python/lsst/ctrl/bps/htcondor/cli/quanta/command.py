"""``bps-htcondor quanta``."""

from __future__ import annotations

import click

from ...analysis.opening import open_runs
from ...analysis.quanta.quanta_list import is_missing, read_quanta
from ..many_runs import about_runs
from ..options import allow_skipped_flag, json_flag, timeout_option
from ..terminal import print_json
from . import quanta_output

_MISSING_EXIT = 1
_UNKNOWN_EXIT = 3


@about_runs
@click.option("--missing", "lists_missing", is_flag=True, help="Also list each quantum that is missing.")
@allow_skipped_flag
@json_flag
@timeout_option
def quanta(
    runs: tuple[str, ...],
    campaign: str | None,
    is_global: bool,
    lists_missing: bool,
    allow_skipped: bool,
    as_json: bool,
    timeout: float,
) -> None:
    """Count each task's quanta, and those in the Butler. Exit with 0 only if none is missing.

    Example: bps-htcondor quanta 123.0 && bps submit step2.yaml
    """
    opened = open_runs(runs, campaign=campaign, is_global=is_global)
    found = read_quanta(opened.runs, timeout)
    found.unread += [each.message for each in opened.unreadable]
    verdicts = {is_missing(each) and not (allow_skipped and each.is_skipped) for each in found.quanta}
    verdicts.add(bool(found.late_inputs))
    is_complete = False if True in verdicts else None if None in verdicts or found.unread else True
    notes = [*opened.notes, *quanta_output.notes(found, opened.runs)]
    if as_json:
        print_json(quanta_output.as_json(found, is_complete, notes, lists_missing))
    else:
        quanta_output.show(found, is_complete, notes, lists_missing)
    if not is_complete:
        raise click.exceptions.Exit(_UNKNOWN_EXIT if is_complete is None else _MISSING_EXIT)
