"""The sentences that ``retry`` and ``skip`` share."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence

from lsst.ctrl.bps import WmsStates

from ...control.job_choice import by_state
from ...edits.dependants import Dependants
from ...manage.report.run_messages import shortened
from ...rundir.layout import quantum_graph_files
from ...rundir.run import Job, Run
from ...shell_words import shell_word
from ..units import jobs
from .summary import Part, by_label

_MOST_NAMED = 3


def which(some: Sequence[Job]) -> str:
    """Return a few jobs by name, as "2 jobs (a, b)", and many by label, as "30 jobs (28 isr, 2 coadd)"."""
    if len(some) <= _MOST_NAMED:
        return f"{jobs(len(some))} ({', '.join(job.node.name for job in some)})"
    return by_label(Counter(job.node.label for job in some))


def of_jobs(some: Sequence[Job], words: str) -> Part:
    """Return the part that says what becomes of some jobs. It is shown only if there are any."""
    return Part(words, Counter(job.node.label for job in some), which(some), is_shown=bool(some))


def of_states(some: Sequence[Job], words: str) -> Part:
    """Do as `of_jobs` does, but for a single run count the jobs by state, as "2 running, 1 held"."""
    return dataclasses.replace(of_jobs(some, words), which=by_state(some))


def about_dependants(dependants: Dependants, when: str = "") -> Iterator[Part]:
    """Yield what becomes of the pruned jobs behind those that were selected."""
    yield of_jobs(dependants.to_run, "Of the pruned dependants, {jobs} {will} run" + f"{when}.")
    if count := dependants.still_pruned:
        words = "{jobs} {will} stay pruned, for want of other jobs as well."
        yield Part(words, Counter({"": count}), jobs(count))


def about_partial_results(run: Run, skipped: Sequence[Job], dependants: Sequence[Job]) -> str:
    """Return which results lack the outputs of skipped jobs, and how to make them whole."""
    sentence = f"The results of {which(dependants)} are made without the outputs of {which(skipped)}."
    if not quantum_graph_files(run.path):
        return f"{sentence} To make them again with all inputs, submit a new run."
    when = " when the run has ended" if run.status.is_live else ""
    return (
        f"{sentence} To make them again with all inputs, run{when}: bps-htcondor rescue"
        f" {shell_word(run.path)}"
    )


def about_holds(run: Run) -> Iterator[Part]:
    """Yield why nothing happens yet, if the run is paused or someone has held its DAGMan."""
    if run.status.is_paused:
        command = f"bps-htcondor resume {shell_word(run.path)}"
        yield Part("The run stays paused.", detail=f"To go on, run: {command}")
    elif run.state is WmsStates.HELD and run.status.hold:
        reason = f"The reason of the hold is: {shortened(run.status.hold.reason)}"
        yield Part("DAGMan stays held, so nothing is submitted until it is released.", detail=reason)
