"""``bps-htcondor tune``."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping

import click

from ...analysis.jobs.selection import Selection
from ...control import tune as tuning
from ...control.transaction import Transaction
from ...conventions import FINAL_LABEL
from ...rundir.journal.changes import LARGEST_SETTING
from ...shell_words import shell_word
from ..units import jobs
from .runner import ChangeRequest, changes_runs
from .summary import Part, RunOutcome

_POSITIVE = click.IntRange(1, LARGEST_SETTING)

_NEW_VALUES = {
    "memory": "start from {} MiB",
    "cpus": "ask for {} CPUs",
    "disk": "ask for {} MiB of disk",
    "priority": "have the priority {}",
    "max_running": "run at most {} at a time",
}


_NOT_HELD_BACK = (
    "The jobs that are queued already could not be held back, and may all start. The negotiator did"
    " not give its CONCURRENCY_LIMIT_DEFAULT, or the jobs set concurrency_limits_expr. DAGMan submits"
    " no more until they are below the limit."
)


def _about_tune(
    label: str, settings: Mapping[str, int], effect: tuning.TuneEffect, is_one_of_many: bool
) -> Iterator[Part]:
    def of_label(count: int, words: str) -> Part:
        return Part(words, Counter({label: count}), f"{jobs(count)} of {label}", is_shown=count > 0)

    for name in filter(settings.__contains__, _NEW_VALUES):
        value = _NEW_VALUES[name].format(settings[name]).replace(" 1 CPUs", " 1 CPU")
        where = " in each run" if name == "max_running" and is_one_of_many else ""
        yield of_label(effect.unfinished, "{jobs} {will} " + f"{value}{where}.")
    holds = "memory holds" if settings.keys() == {"memory"} else "holds"
    counts = f"Submit files: {effect.files}; queued jobs: {effect.queued}; {holds} to release: {effect.held}."
    yield Part(detail=counts)
    later = "The run is paused, so {jobs} {will} be released when it is resumed."
    yield of_label(effect.held, later if effect.run.status.is_paused else "{jobs} {will} be released.")
    if "cpus" in settings and label == FINAL_LABEL:
        yield Part("Its butler aggregate-graph {will} start no more processes than that job has CPUs.")
    if effect.raised_limit:
        rise = f"from {effect.raised_limit} to {settings['memory']} MiB."
        yield Part("The limit of their memory ladder {will} rise " + rise)
    if effect.spares_queued_jobs:
        yield Part(_NOT_HELD_BACK)
    elif (most := settings.get("max_running")) and effect.queued > most:
        others = f"up to {most} of the queued ones may start beside them."
        yield of_label(effect.running, "The {jobs} already running {will} finish, and " + others)
    if is_one_of_many and not effect.is_live:
        yield Part("The run is not under way, so its jobs {will} get the new values at a retry or a restart.")


def _next_step(label: str, effect: tuning.TuneEffect) -> str:
    root = shell_word(effect.run.path)
    if effect.is_live:
        options = f"--label {shell_word(label)}"
        return f"To run jobs again that have already failed, run: bps-htcondor retry {root} {options}"
    return f"To go on, run: bps restart --id {root}"


@changes_runs
@click.option("--label", required=True, help="The task or cluster.")
@click.option("--memory", type=_POSITIVE, metavar="MIB", help="Its new request of memory.")
@click.option("--cpus", type=_POSITIVE, metavar="N", help="Its new request of CPUs.")
@click.option("--disk", type=_POSITIVE, metavar="MIB", help="Its new request of disk.")
@click.option(
    "--priority",
    type=click.IntRange(-LARGEST_SETTING, LARGEST_SETTING),
    metavar="N",
    help="Its new priority. Higher goes first.",
)
@click.option("--max-running", type=_POSITIVE, metavar="N", help="How many of its jobs may run at once.")
def tune(request: ChangeRequest, label: str, **options: int | None) -> None:
    """Change the requests, priority or limit of a label's unfinished jobs.

    Example: bps-htcondor tune 123.0 --label makeWarp --memory 16384
    """
    settings = {name: value for name, value in options.items() if value is not None}
    if not settings:
        raise click.UsageError("Say what to change: --memory, --cpus, --disk, --priority or --max-running.")

    def change(transaction: Transaction) -> RunOutcome:
        effect = tuning.tune(transaction, label, settings)
        next_step = Part(detail=_next_step(label, effect), is_shown=not request.is_dry_run)
        return RunOutcome([*_about_tune(label, settings, effect, transaction.is_one_of_many), next_step])

    request.change_each(change, Selection(labels=(label,)))
