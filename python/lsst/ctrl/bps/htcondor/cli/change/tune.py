"""``bps-htcondor tune``."""

from __future__ import annotations

from collections.abc import Iterator

import click

from ...control import tune as tuning
from ...rundir.journal.tune_entries import LabelChange
from ...shell_words import shell_word
from ...text import printable
from ..options import about_a_run, dry_run_flag
from ..units import jobs

_LARGEST = 2**31 - 1
_POSITIVE = click.IntRange(1, _LARGEST)


def _new_values(change: LabelChange, memory: int | None) -> Iterator[str]:
    """Yield the end of a sentence for each setting that changes."""
    if memory is not None:
        yield f"start from {memory} MiB"
    if change.cpus is not None:
        yield "ask for 1 CPU" if change.cpus == 1 else f"ask for {change.cpus} CPUs"
    if change.disk is not None:
        yield f"ask for {change.disk} MiB of disk"
    if change.priority is not None:
        yield f"have the priority {change.priority}"
    if change.max_running is not None:
        yield f"run at most {change.max_running} at a time"


def _what_changes(change: LabelChange, memory: int | None, effect: tuning.Effect, will: str) -> Iterator[str]:
    for words in _new_values(change, memory):
        yield f"{jobs(effect.unfinished)} of {printable(change.label)} {will} {words}."
    holds = "holds" if change.values() else "memory holds"
    yield f"Submit files: {effect.files}; queued jobs: {effect.queued}; {holds} to release: {effect.held}."
    if effect.raised_limit:
        yield f"The limit of their memory ladder {will} rise from {effect.raised_limit} to {memory} MiB."
    if effect.spares_queued_jobs:
        yield (
            "The jobs that are queued already could not be held back, and may all start. The negotiator did"
            " not give its CONCURRENCY_LIMIT_DEFAULT, or the jobs set concurrency_limits_expr. DAGMan submits"
            " no more until they are below the limit."
        )
    elif change.max_running is not None and effect.running and effect.queued > change.max_running:
        yield (
            f"The {jobs(effect.running)} already running {will} finish, and up to {change.max_running} of the"
            " queued ones may start beside them."
        )


def _next_step(label: str, effect: tuning.Effect) -> str:
    root = shell_word(effect.root)
    if effect.is_live:
        selection = f"--label {shell_word(label)}"
        return f"To run jobs again that have already failed, run: bps-htcondor retry {root} {selection}"
    return f"To go on, run: bps restart --id {root}"


@about_a_run
@click.option("--label", required=True, help="The task or cluster.")
@click.option("--memory", type=_POSITIVE, metavar="MIB", help="Its new request of memory.")
@click.option("--cpus", type=_POSITIVE, metavar="N", help="Its new request of CPUs.")
@click.option("--disk", type=_POSITIVE, metavar="MIB", help="Its new request of disk.")
@click.option(
    "--priority",
    type=click.IntRange(-_LARGEST, _LARGEST),
    metavar="N",
    help="Its new priority. Higher goes first.",
)
@click.option("--max-running", type=_POSITIVE, metavar="N", help="How many of its jobs may run at once.")
@dry_run_flag
def tune(
    run: str, everywhere: bool, label: str, memory: int | None, dry_run: bool, **others: int | None
) -> None:
    """Change the requests, priority or limit of a label's unfinished jobs.

    Example: bps-htcondor tune 123.0 --label makeWarp --memory 16384
    """
    change = LabelChange(label, **others)
    if memory is None and not change.values():
        raise click.UsageError("Say what to change: --memory, --cpus, --disk, --priority or --max-running.")
    effect = tuning.tune(run, change, memory, dry_run, everywhere)
    for line in _what_changes(change, memory, effect, "would" if dry_run else "will"):
        click.echo(line)
    if not dry_run:
        click.echo(_next_step(label, effect))
