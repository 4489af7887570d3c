"""``bps-htcondor why``."""

from __future__ import annotations

from rich.console import Console

from ...analysis.causes.diagnosis import diagnose_runs
from ...analysis.causes.shared_causes import shared_causes
from ...analysis.opening import OpenedRuns
from ..many_runs import about_runs, opening, runs_as_json, words_for_runs
from ..options import json_flag
from ..terminal import print_json
from . import why_output
from .run_notes import shared_notes


@about_runs
@json_flag
@opening
def why(opened: OpenedRuns, as_json: bool) -> None:
    """Group the jobs that failed, are held, are idle or do badly by cause.

    Example: bps-htcondor why 123.0
    """
    diagnoses = diagnose_runs(opened.runs)
    if as_json:
        result = runs_as_json(opened, {run: why_output.as_json(run, own) for run, own in diagnoses.items()})
        if not opened.is_single:
            result["notes"] += shared_notes(diagnoses)
            result["causes"] = list(map(why_output.shared_cause_as_json, shared_causes(diagnoses)))
        print_json(result)
    elif opened.runs:  # Without any, "no job has failed" would be a guess.
        why_output.show(Console(), diagnoses, opened.is_single, words_for_runs())
