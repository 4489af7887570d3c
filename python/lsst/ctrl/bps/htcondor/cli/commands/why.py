"""``bps-htcondor why``."""

from __future__ import annotations

from rich.console import Console

from ... import analysis
from .. import why_output
from ..options import about_a_run, json_flag, print_json


@about_a_run
@json_flag
def why(run: str, everywhere: bool, as_json: bool) -> None:
    """Group the jobs that failed, are held or are idle by cause.

    Example: bps-htcondor why 123.0
    """
    found = analysis.open_run(run, is_global=everywhere)
    diagnosis = analysis.diagnose(found)
    if as_json:
        print_json(why_output.as_json(found, diagnosis))
    else:
        why_output.show(Console(), found, diagnosis)
