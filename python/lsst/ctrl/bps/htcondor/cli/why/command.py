"""``bps-htcondor why``."""

from __future__ import annotations

from rich.console import Console

from ...analysis.causes.shared_causes import diagnose_runs
from ...analysis.opening import open_runs
from ..options import about_runs, exit_if_unreadable, json_flag, print_json, runs_as_json
from . import why_output
from .run_notes import shared_notes


@about_runs
@json_flag
def why(runs: tuple[str, ...], campaign: str | None, everywhere: bool, as_json: bool) -> None:
    """Group the jobs that failed, are held or are idle by cause.

    Example: bps-htcondor why 123.0
    """
    opened = open_runs(runs, campaign=campaign, is_global=everywhere)
    diagnosis = diagnose_runs(opened.runs)
    if as_json:
        by_run = {run: why_output.as_json(run, own) for run, own in diagnosis.by_run.items()}
        result = runs_as_json(opened, by_run)
        if not opened.is_single:
            result["notes"] += shared_notes(diagnosis)
            result["causes"] = list(map(why_output.shared_cause_as_json, diagnosis.causes))
        print_json(result)
    elif opened.runs:  # Without any, "no job has failed" would be a guess.
        why_output.show(Console(), diagnosis, opened.is_single)
    exit_if_unreadable(opened)
