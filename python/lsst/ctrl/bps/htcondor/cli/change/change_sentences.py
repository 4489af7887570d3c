"""The sentences that ``retry`` and ``skip`` share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from lsst.ctrl.bps import WmsStates

from ...edits.dependants import Dependants
from ...manage.report.run_messages import shortened
from ...rundir.layout import quantum_graph_files
from ...rundir.run import Job, Run
from ...shell_words import shell_word
from ..units import jobs
from .summary import Part, by_label, of_jobs

_MOST_NAMED = 3


def which(some: Sequence[Job]) -> str:
    """Return a few jobs by name, as "2 jobs (a, b)", and many by label, as "30 jobs (28 isr, 2 coadd)"."""
    if len(some) <= _MOST_NAMED:
        return f"{jobs(len(some))} ({', '.join(job.node.name for job in some)})"
    return by_label(Counter(job.node.label for job in some))


def about_dependants(dependants: Dependants, will: str, when: str = "") -> Iterator[str]:
    """Yield what becomes of the pruned jobs behind those that were selected."""
    if dependants.to_run:
        yield f"Of the pruned dependants, {which(dependants.to_run)} {will} run{when}."
    if dependants.still_pruned:
        yield f"{jobs(dependants.still_pruned)} {will} stay pruned, for want of other jobs as well."


def parts_about_dependants(dependants: Dependants, will: str, when: str = "") -> Iterator[Part]:
    """Yield what `about_dependants` says, for a summary."""
    yield of_jobs(dependants.to_run, f"{will} run as pruned dependants{when}.")
    if dependants.still_pruned:
        yield Part(
            f"{will} stay pruned, for want of other jobs as well.", Counter({"": dependants.still_pruned})
        )


def parts_about_holds(run: Run) -> Iterator[Part]:
    """Yield what `about_holds` says, for a summary."""
    hold = run.status.hold
    if hold and hold.is_pause:
        yield Part("The run stays paused, until you resume it.")
    elif run.state is WmsStates.HELD and hold:
        yield Part("DAGMan stays held, so nothing is submitted until it is released.")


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


def about_holds(run: Run) -> Iterator[str]:
    """Yield why nothing happens yet, if the run is paused or someone has held its DAGMan."""
    hold = run.status.hold
    if hold and hold.is_pause:
        yield f"The run stays paused. To go on, run: bps-htcondor resume {shell_word(run.path)}"
    elif run.state is WmsStates.HELD and hold:
        yield f"DAGMan stays held, so nothing is submitted until it is released: {shortened(hold.reason)}"
