"""Where a run's time went, as text and as JSON."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from rich.console import Console

from ...analysis.figures.time_spent import Link, TimePart, TimeSpent
from ...rundir.dagman.dagman_cycles import SCAN_INTERVAL, Limit, Throttle
from ..terminal import plain, print_table
from ..units import jobs

_MOST_LINKS = 20

TITLES = {
    TimePart.RUNNING: "Running",
    TimePart.SLOT: "Waiting for a slot",
    TimePart.DAGMAN: "Waiting for DAGMan",
    TimePart.RETRIES: "Lost to retries",
    TimePart.OUTAGE: "Waiting out outages",
    TimePart.SCRIPTS: "PRE and POST scripts",
    TimePart.HELD: "Paused or held",
    TimePart.BETWEEN_ATTEMPTS: "Between attempts",
    TimePart.UNKNOWN: "Not in the logs",
}
AS_THEY_HAPPEN = (
    *(TimePart.BETWEEN_ATTEMPTS, TimePart.UNKNOWN, TimePart.HELD, TimePart.DAGMAN),
    *(TimePart.SLOT, TimePart.RETRIES, TimePart.OUTAGE, TimePart.RUNNING, TimePart.SCRIPTS),
)
_MAIN_PARTS = {
    TimePart.RUNNING: "Running",
    TimePart.SLOT: "Slot",
    TimePart.DAGMAN: "DAGMan",
    TimePart.RETRIES: "Retries",
}
COLUMNS = (*_MAIN_PARTS.values(), "Other")
"""The headings for `cells`."""

_WAYS_OUT = {
    Limit.DELAY: "Lower it to have jobs submitted faster.",
    Limit.IDLE: (
        "Raising it helps only if some slots stayed free, as when the idle jobs could not use them."
        " Otherwise the run needs more slots."
    ),
    Limit.SUBMITTED: "Raise it, or set it to 0, to have more jobs and groups in the queue at once.",
    Limit.PRE: "Raise it to run more PRE scripts at once.",
    Limit.POST: "Raise it to run more POST scripts at once.",
}


def exact_duration(seconds: int) -> str:
    """Return a time such as "26:03:05", for figures that a reader may want to add up."""
    return f"{seconds // 3600}:{seconds // 60 % 60:02d}:{seconds % 60:02d}"


def _throttle_sentence(throttle: Throttle, seconds: int) -> str:
    cost = f"kept the deciding jobs waiting for {exact_duration(seconds)}"
    if throttle.limit is Limit.MAX_RUNNING:
        return (
            f"maxRunning = {throttle.value} for {throttle.label} {cost}."
            " Raise it if more of these jobs may run at once."
        )
    setting = f"wmsConfig.{throttle.limit} = {throttle.value}"
    if throttle.limit is Limit.PER_INTERVAL:
        way_out = "Raise the first, or lower the second."
        if throttle.idle_limit is not None:
            way_out = f"DAGMan lowered the first because {Limit.IDLE} is {throttle.idle_limit}. Raise that."
        return (
            f"{setting} {cost}: DAGMan submitted at most {jobs(throttle.value)} every"
            f" {throttle.scan_interval} s ({SCAN_INTERVAL}). {way_out}"
        )
    return f"{setting} {cost}. {_WAYS_OUT[throttle.limit]}"


def throttle_sentences(spent: TimeSpent) -> list[str]:
    """Return a sentence for each limit that held the run back."""
    return [_throttle_sentence(throttle, seconds) for throttle, seconds in spent.throttles.items()]


def cells(parts: Mapping[TimePart, int]) -> list[str]:
    """Return the four main parts, and the sum of the others."""
    main = [parts[part] for part in _MAIN_PARTS]
    return [
        exact_duration(seconds) if seconds else "-" for seconds in (*main, sum(parts.values()) - sum(main))
    ]


def shown_parts(spent: TimeSpent) -> list[tuple[TimePart, str, str]]:
    """Return the main parts and those others that took any time, each with its time and its share."""
    total = max(1, spent.seconds)
    return [
        (part, exact_duration(seconds), f"{100 * seconds / total:.0f} %")
        for part, seconds in spent.parts.items()
        if seconds or part in _MAIN_PARTS
    ]


def _name(spent: TimeSpent, link: Link) -> str:
    if link.name is None:
        return "(after the last job)"
    return f"{link.name} (attempt {link.attempt})" if spent.chain[-1].attempt > 1 else link.name


def chain_rows(spent: TimeSpent) -> list[tuple[str, Link | TimeSpent]]:
    """Return the longest links in their order, and the sum of the rest, each with its name."""
    by_length = sorted(enumerate(spent.chain), key=lambda item: -item[1].seconds)
    rows = [(_name(spent, link), link) for _, link in sorted(by_length[:_MOST_LINKS])]
    rest = TimeSpent(tuple(link for _, link in by_length[_MOST_LINKS:]))
    return [*rows, (f"({len(rest.chain):,} shorter ones)", rest)] if rest.chain else [*rows]


def first_sentence(spent: TimeSpent, is_live: bool) -> str:
    """Return the words that come before the parts."""
    took = (
        f"has taken {exact_duration(spent.seconds)} so far"
        if is_live
        else f"took {exact_duration(spent.seconds)}"
    )
    return f"The run {took}. Along the chain of jobs that decided this:"


def show(console: Console, spent: TimeSpent, is_live: bool) -> None:
    """Print the parts, the chain, and the limits that mattered."""
    if not spent.chain:
        return
    console.print()
    console.print(plain(first_sentence(spent, is_live), "bold"))
    for part, time, share in shown_parts(spent):
        console.print(plain(f"  {TITLES[part]:<21}{time:>9}{share:>7}"))
    console.print()
    print_table(console, ["Job", *COLUMNS], [[name, *cells(row.parts)] for name, row in chain_rows(spent)])
    for sentence in throttle_sentences(spent):
        console.print()
        console.print(plain(sentence, "yellow"), soft_wrap=True)


def _throttle_as_json(throttle: Throttle, seconds: int) -> dict[str, Any]:
    return {
        "setting": throttle.limit.value,
        "value": throttle.value,
        "interval_seconds": throttle.scan_interval,
        "label": throttle.label,
        "seconds": seconds,
        "advice": _throttle_sentence(throttle, seconds),
    }


def as_json(spent: TimeSpent) -> dict[str, Any]:
    """Return the account with the keys that the manual lists."""
    return {
        "seconds": spent.seconds,
        "parts": spent.parts,
        "chain": list(map(dataclasses.asdict, spent.chain)),
        "throttles": [_throttle_as_json(*item) for item in spent.throttles.items()],
        "notes": spent.doubts,
    }
