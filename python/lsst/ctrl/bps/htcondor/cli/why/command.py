"""``bps-htcondor why``."""

from __future__ import annotations

from rich.console import Console

from ...analysis.causes.shared_causes import SharedDiagnosis, diagnose_runs
from ...analysis.opening import OpenedRuns, open_runs
from ..options import about_runs, exit_if_unreadable, json_flag, print_json, runs_as_json
from . import why_output
from .run_notes import shared_notes


def _one_run(diagnosis: SharedDiagnosis, as_json: bool) -> None:
    ((run, own),) = diagnosis.by_run.items()
    if as_json:
        print_json(why_output.as_json(run, own))
    else:
        why_output.show(Console(), run, own)


def _several_runs(opened: OpenedRuns, diagnosis: SharedDiagnosis, as_json: bool) -> None:
    if as_json:
        result = runs_as_json(opened, (why_output.as_json(*each) for each in diagnosis.by_run.items()))
        result["notes"] += shared_notes(diagnosis)
        result["causes"] = list(map(why_output.shared_cause_as_json, diagnosis.causes))
        print_json(result)
    elif opened.runs:  # Without any, "no job has failed" would be a guess.
        why_output.show_shared(Console(), diagnosis)


@about_runs
@json_flag
def why(runs: tuple[str, ...], campaign: str | None, everywhere: bool, as_json: bool) -> None:
    """Group the jobs that failed, are held or are idle by cause.

    Example: bps-htcondor why 123.0
    """
    opened = open_runs(runs, campaign=campaign, is_global=everywhere)
    diagnosis = diagnose_runs(opened.runs)
    if opened.is_single:
        _one_run(diagnosis, as_json)
    else:
        _several_runs(opened, diagnosis, as_json)
    exit_if_unreadable(opened)
