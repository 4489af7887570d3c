"""The page about one run or several, which needs no other file and no network.

This works out what the page shows. The markup is in ``etc/page*.html``, which
takes its words from the modules that print ``why`` and ``stats``.
"""

from __future__ import annotations

import dataclasses
import time
from collections import Counter
from collections.abc import Mapping
from typing import Any

import jinja2

from lsst.ctrl.bps import WmsStates

from ...analysis import Diagnosis, Run, cost, usage
from ...analysis.causes.diagnosis import diagnose_runs
from ...analysis.figures.label_usage import merged_usage
from ...analysis.figures.time_spent import TimeSpent, time_spent
from ...analysis.figures.troubles import troubles
from ...analysis.jobs.dealt_with import is_all_dealt_with
from ...analysis.opening import OpenedRuns
from ...learning.results import learning_results
from ...text import printable
from ..many_runs import names_of
from ..stats import cost_output, learning_output, recovery_output, stats_output, time_output
from ..units import counted
from ..why import run_notes, why_output
from ..why.cause_sentences import describe
from . import charts


@dataclasses.dataclass(frozen=True, slots=True)
class _RunPage:
    """What the page and the overview show of one run."""

    run: Run
    name: str
    anchor: str
    """Made of the run's position, so that no text of the user's is in an address."""

    diagnosis: Diagnosis
    spent: TimeSpent


def _overview(opened: OpenedRuns, pages: Mapping[Run, _RunPage]) -> dict[str, Any]:
    """Return the variables of ``page_overview.html``."""
    campaigns = {run.attrs.get("bps_campaign") for run in pages}
    campaign = campaigns.pop() if len(campaigns) == 1 else None
    jobs = Counter({WmsStates.SUCCEEDED: 0, WmsStates.FAILED: 0})  # These two come first.
    for page in pages.values():
        jobs.update(page.diagnosis.counts)
    begun = [page for page in pages.values() if page.spent.chain]
    return {
        "title": f"Campaign {campaign}" if campaign else "Overview of runs",
        "missing": [*(each.message for each in opened.unreadable), *opened.notes],
        "run_counts": dict(Counter(run.state for run in pages).most_common()),
        "job_counts": +jobs,
        "begun": begun,
        "spent_by_all": TimeSpent(tuple(link for page in begun for link in page.spent.chain)),
        "throttles": [
            f"{page.name}: {text}" for page in begun for text in time_output.throttle_sentences(page.spent)
        ],
        "labels": merged_usage(opened.runs),
    }


def _without_control_codes(value: object) -> object:
    """Return a value as a template is to show it. What a macro returns is markup, and stays as it is."""
    return value if hasattr(value, "__html__") else printable(str(value))


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("lsst.ctrl.bps.htcondor", "etc"),
        autoescape=True,
        finalize=_without_control_codes,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    for module in (
        charts,
        cost_output,
        learning_output,
        recovery_output,
        run_notes,
        stats_output,
        time_output,
        why_output,
    ):
        environment.globals[module.__name__.rpartition(".")[2]] = module
    environment.globals.update(
        counted=counted,
        describe=describe,
        is_all_dealt_with=is_all_dealt_with,
        learning_results=learning_results,
        cost=cost,
        troubles=troubles,
        usage=usage,
    )
    return environment.get_template("page.html")


def render(opened: OpenedRuns) -> str:
    """Return the page of one run, or an overview of several with the page of each behind it."""
    diagnoses = diagnose_runs(opened.runs)
    names = names_of(opened.runs)
    pages = {
        run: _RunPage(run, names[run.path], f"run-{number}", diagnoses[run], time_spent(run))
        for number, run in enumerate(opened.runs, 1)
    }
    if opened.is_single:
        variables = {"title": f"{opened.runs[0].name}: {opened.runs[0].state.name}"}
    else:
        variables = _overview(opened, pages)
    now = time.strftime("%Y-%m-%d %H:%M %Z")
    return _template().render(
        variables, is_single=opened.is_single, pages=pages, diagnoses=diagnoses, now=now
    )
