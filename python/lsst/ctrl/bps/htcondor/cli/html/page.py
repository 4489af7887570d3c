"""The page about one run or several, which needs no other file and no network.

This works out what the page shows. The markup is in ``etc/page*.html``, which
takes its words from the modules that print ``why`` and ``stats``.
"""

from __future__ import annotations

import dataclasses
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2

from lsst.ctrl.bps import WmsStates

from ...analysis import Diagnosis, Run, cost, usage
from ...analysis.causes.diagnosis import diagnose_runs
from ...analysis.figures.actions import RunActions, actions_on
from ...analysis.figures.label_usage import merged_usage
from ...analysis.figures.time_spent import TimeSpent, time_spent
from ...analysis.figures.troubles import Troubles, troubles
from ...analysis.jobs.dealt_with import is_all_dealt_with, is_dealt_with
from ...analysis.opening import OpenedRuns
from ...learning.results import learning_results
from ...text import printable
from ..many_runs import names_of, notes_of_runs
from ..stats import cost_output, learning_output, recovery_output, stats_output, time_output
from ..units import counted
from ..why import run_notes, why_output
from . import charts, history


@dataclasses.dataclass(frozen=True, slots=True)
class _Summary:
    """What a run's page and the overview both show: the one of a run, and the other of all."""

    diagnoses: Mapping[Run, Diagnosis]
    jobs: Counter[WmsStates]
    dealt_with: Counter[WmsStates]
    """Those of the jobs that are dealt with."""

    troubles: Troubles
    history: history.History


@dataclasses.dataclass(frozen=True, slots=True)
class _RunPage:
    """What the page and the overview show of one run."""

    run: Run
    name: str
    anchor: str
    """Made of the run's position, so that no text of the user's is in an address."""

    diagnosis: Diagnosis
    notes: Sequence[str]
    spent: TimeSpent
    is_dealt_with: bool
    summary: _Summary

    @property
    def is_done(self) -> bool:
        """Whether the run has ended, and nothing in it needs a person."""
        return self.run.state is WmsStates.SUCCEEDED or (self.is_dealt_with and self.run.status.is_over)


def _summary(
    diagnoses: Mapping[Run, Diagnosis], actions: Mapping[Run, RunActions], since: float | None
) -> _Summary:
    jobs = Counter({WmsStates.SUCCEEDED: 0, WmsStates.FAILED: 0})  # These two come first.
    for diagnosis in diagnoses.values():
        jobs.update(diagnosis.counts)
    dealt_with = Counter(job.state for run in diagnoses for job in run.jobs if is_dealt_with(run, job))
    found = troubles(*diagnoses)
    past = history.history(diagnoses, {run: actions[run] for run in diagnoses}, found.outages, since)
    return _Summary(diagnoses, +jobs, dealt_with, found, past)


def _overview(opened: OpenedRuns, pages: Sequence[_RunPage]) -> dict[str, Any]:
    """Return the variables that only ``page_overview.html`` has."""
    campaigns = {run.attrs.get("bps_campaign") for run in opened.runs}
    campaign = campaigns.pop() if len(campaigns) == 1 else None
    begun = [page for page in pages if page.spent.chain]
    throttles = {page.name: time_output.throttle_sentences(page.spent) for page in begun}
    return {
        "title": f"Campaign {campaign}" if campaign else "Overview of runs",
        "missing": [*(each.message for each in opened.unreadable), *opened.notes],
        "notes_of_runs": list(notes_of_runs({page.name: page.notes for page in pages})),
        "run_counts": dict(Counter(run.state for run in opened.runs).most_common()),
        "begun": begun,
        "spent_by_all": TimeSpent(tuple(link for page in begun for link in page.spent.chain)),
        "throttles": list(notes_of_runs(throttles)),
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
        history,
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
        learning_results=learning_results,
        cost=cost,
        usage=usage,
    )
    return environment.get_template("page.html")


def render(opened: OpenedRuns, since: float | None, run_words: str) -> str:
    """Return the page of one run, or an overview of several with the page of each behind it.

    Given ``since``, in seconds since 1970, each of them begins with what is new.
    ``run_words`` name all of the runs on a command line, for the overview's advice.
    """
    diagnoses = diagnose_runs(opened.runs)
    actions = {run: actions_on(run) for run in opened.runs}
    names = names_of(opened.runs)
    pages = {
        run.path: _RunPage(
            run,
            name=names[run.path],
            anchor=f"run-{number}",
            diagnosis=diagnoses[run],
            notes=run_notes.own_notes(run, diagnoses[run]),
            spent=time_spent(run),
            is_dealt_with=is_all_dealt_with(run),
            summary=_summary({run: diagnoses[run]}, actions, since),
        )
        for number, run in enumerate(opened.runs, 1)
    }
    variables: dict[str, Any]
    if opened.is_single:
        (page,) = pages.values()
        dealt_with = " and dealt with" if page.is_dealt_with else ""
        variables = {"page": page, "title": f"{page.run.name}: {page.run.state.name}{dealt_with}"}
    else:
        variables = _overview(opened, list(pages.values()))
        variables.update(summary=_summary(diagnoses, actions, since), run_words=run_words)
    now = history.full_time(time.time())
    return _template().render(variables, is_single=opened.is_single, pages=pages, since=since, now=now)
