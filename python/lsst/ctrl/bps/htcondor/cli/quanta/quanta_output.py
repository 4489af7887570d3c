"""``quanta``: the counts of each task, as a table or as JSON."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import click
from rich.console import Console

from lsst.ctrl.bps import WmsStates

from ...analysis import QuantumState, QuantumSummary, Run
from ...analysis.quanta.quanta_list import (
    AllQuanta,
    about_late_inputs,
    awaiting_butler,
    has_run_final_job,
    is_missing,
)
from ...analysis.quanta.quantum_states import FINISHED
from ...control.rescue import how_to_register
from ...shell_words import shell_word
from ...text import mask_passwords, printable
from ..terminal import print_notes, print_table

Counts = dict[str, int | None]

_MOST_STEPS = 5
_RARE_COLUMNS = ("unknown", "partial", "skipped")


def number_of_quanta(count: int) -> str:
    """Return "1 quantum" or "2 quanta"."""
    return "1 quantum" if count == 1 else f"{count:,} quanta"


def why_missing(quantum: QuantumSummary) -> str:
    """Return a few words on a quantum that is missing."""
    if quantum.is_partial:
        return "made without a skipped input"
    return "not in the Butler" if quantum.state in FINISHED else quantum.state.replace("_", " ")


def _how_many(answers: Iterable[bool | None]) -> int | None:
    counts = Counter(answers)
    return None if counts[None] else counts[True]


def _counts(quanta: Sequence[QuantumSummary]) -> Counts:
    states = Counter(each.state for each in quanta)
    return {
        "total": len(quanta),
        **{state.value: states[state] for state in QuantumState},
        "in_butler": _how_many(each.in_butler for each in quanta),
        "partial": sum(each.is_partial for each in quanta),
        "missing": _how_many(map(is_missing, quanta)),
        "skipped": sum(each.is_skipped for each in quanta),
    }


def _counts_by_task(quanta: Iterable[QuantumSummary]) -> dict[str, Counts]:
    tasks: dict[str, list[QuantumSummary]] = {}
    for each in quanta:
        tasks.setdefault(each.task, []).append(each)
    return {task: _counts(own) for task, own in tasks.items()}


def notes(found: AllQuanta, given: Collection[Run]) -> Iterator[str]:
    """Yield what could not be read or asked, and what the counts alone do not say."""
    yield from (*found.unread, *found.doubts)
    yield from (f"{run.name} has no quanta." for run in found.without_quanta)
    yield from (about_late_inputs(*each) for each in found.late_inputs)
    if tasks := ", ".join(found.repeated_tasks):
        yield f"The quanta of {tasks} are in several output chains or repositories, and count once in each."
    for each in found.by_run:
        run, header = each.run, each.graph.header
        yield from (f"{run.name}: {warning}" for warning in run.warnings)
        if run not in given:
            yield f"The rescue in {run.path} is counted too."
        if (
            each.contents
            and each.contents.place_in_chain is None
            and header.output
            and has_run_final_job(run)
        ):
            yield (
                f"{header.output_run} is not in the chain {header.output}, so a step that reads that misses"
                " it."
            )
        if each.contents and each.contents.incomplete and has_run_final_job(run):
            count = number_of_quanta(len(each.contents.incomplete))
            yield f"{count} of {run.name} wrote outputs that are not in {header.output_run}."
        if each.contents and each.contents.unexplained:
            yield (
                f"Of {run.name}, an output is absent for {number_of_quanta(each.contents.unexplained)} whose"
                " metadata was not read. They are taken to have had no work for it, and not to have lost it."
            )


def _next_steps(found: AllQuanta) -> Iterator[str]:
    missing = list(filter(is_missing, found.quanta))
    # What was skipped on purpose is advised on only if nothing else is missing.
    with_missing = {each.run for each in missing if not each.is_skipped} or {each.run for each in missing}
    for each in found.by_run:
        run = each.run
        if run.name not in with_missing or run.state is WmsStates.UNREADY:
            continue
        if run.status.is_live and not run.is_dagman_gone:
            yield (
                f"{run.name} has not ended. Its final job brings the outputs into the Butler."
                " Until then, quanta without work count as succeeded."
            )
        elif run.rescues.rescue:
            yield f"{run.name} has been rescued already. To make what it lacks now, submit a new run."
        elif awaiting_butler(each):
            yield mask_passwords(
                f"Outputs of {run.name} have not reached the Butler. {how_to_register(each)}"
            )
        else:
            yield f"To make what is left, run: bps-htcondor rescue {shell_word(run.path)}"
    for run, _ in found.late_inputs:
        yield f"A rescue cannot add the inputs that {run.name} lacked. Submit that step again."


def _verdict(totals: Counts, is_complete: bool | None) -> str:
    total, skipped = totals["total"] or 0, totals["skipped"]
    if is_complete and skipped:
        return f"All that is missing was skipped: {skipped:,} of {number_of_quanta(total)}."
    if is_complete:
        return f"Nothing is missing: the Butler has the results of {number_of_quanta(total)}."
    if is_complete is None:
        return "It is unknown whether anything is missing."
    if totals["missing"] is None:
        return "Some quanta are missing, and of others that is unknown."
    if not totals["missing"]:
        return "The Butler has all quanta of these runs, but one of them ran on the gaps of another."
    sentence = f"Missing: {totals['missing']:,} of {number_of_quanta(total)}."
    if totals["partial"]:
        sentence += f" That includes {totals['partial']:,} partial, made without a skipped input."
    if skipped == totals["missing"]:
        sentence += " All of them are missing because of skips, which --allow-skipped accepts."
    return sentence


def _missing_line(quantum: QuantumSummary) -> str:
    values = ", ".join(f"{dimension}={value!r}" for dimension, value in quantum.data_id.items())
    because = ", and skipped" if quantum.is_skipped and not quantum.is_partial else ""
    return printable(f"{quantum.task} ({values}): {why_missing(quantum)}{because}")


def show(found: AllQuanta, is_complete: bool | None, texts: Iterable[str], lists_missing: bool) -> None:
    """Print a row for each task, and then what follows from them."""
    print_notes(texts)
    totals = _counts(found.quanta)
    if found.quanta:
        columns = [name for name in totals if totals[name] or name not in _RARE_COLUMNS]
        headings = [name.replace("_", " ").capitalize().replace("butler", "Butler") for name in columns]
        rows = (
            [task, *("unknown" if counts[name] is None else f"{counts[name]:,}" for name in columns)]
            for task, counts in _counts_by_task(found.quanta).items()
        )
        print_table(Console(), ["Task", *headings], rows)
        click.echo()
    if lists_missing and (lines := list(map(_missing_line, filter(is_missing, found.quanta)))):
        click.echo("\n".join(lines) + "\n")
    steps = [] if is_complete else list(_next_steps(found))
    if others := len(steps[_MOST_STEPS:]):
        steps[_MOST_STEPS:] = [f"Further runs that need such a step: {others:,}."]
    for line in (_verdict(totals, is_complete), *steps):
        click.echo(printable(line))


def as_json(
    found: AllQuanta, is_complete: bool | None, texts: Iterable[str], lists_missing: bool
) -> dict[str, Any]:
    """Return the counts with the keys that the manual lists."""
    result: dict[str, Any] = {
        "complete": is_complete,
        "tasks": _counts_by_task(found.quanta),
        "runs": [
            {
                "run": each.run.name,
                "path": str(each.run.path),
                "state": each.run.state.name,
                "collection": each.graph.header.output_run,
                "late_inputs": next((counts for run, counts in found.late_inputs if run is each.run), {}),
            }
            for each in found.by_run
        ],
        "notes": list(texts),
    }
    if lists_missing:
        result["missing_quanta"] = [
            {
                "task": each.task,
                "data_id": dict(each.data_id),
                "state": each.state.value,
                "partial": each.is_partial,
                "skipped": each.is_skipped,
                "run": each.run,
                "job": each.job,
            }
            for each in filter(is_missing, found.quanta)
        ]
    return result
