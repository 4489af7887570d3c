"""What runs got over, as text and as JSON."""

from __future__ import annotations

import dataclasses
import datetime
from typing import Any

from rich.console import Console

from ...analysis.figures.troubles import Fate, Trouble, TroubleKind, Troubles
from ..terminal import plain
from ..units import clock_time, jobs, tries
from .cost_output import in_words
from .time_output import exact_duration

TITLE = "Recovery"

_MOST_OF_A_KIND = 10
_MOST_LABELS = 5

_HEADINGS = {
    TroubleKind.OUTAGE: "Outage: {}",
    TroubleKind.HANG: "Hangs of {}",
    TroubleKind.SHUT_OUT: "Machine {} was shut out",
    TroubleKind.SENT_ELSEWHERE: "Failed, and then ran on another machine",
}
_FATES = {
    Fate.GOT_OVER: "got over it",
    Fate.GAVE_UP: "gave up",
    Fate.IN_QUEUE: "still in the queue",
    Fate.ENDED_OTHERWISE: "failed otherwise or removed",
}


def _rows(trouble: Trouble) -> dict[str, str]:
    labels = [f"{label} {count:,}" for label, count in trouble.labels.items()]
    if others := labels[_MOST_LABELS:]:
        labels[_MOST_LABELS:] = [f"and {len(others):,} more"]
    fates = ", ".join(f"{count:,} {_FATES[fate]}" for fate, count in trouble.fates.items() if count)
    waited, longest = (exact_duration(round(each)) for each in (trouble.waited, trouble.longest_wait))
    rows = {
        "When": " to ".join(dict.fromkeys(map(clock_time, (trouble.first, trouble.last)))),
        "Jobs": f"{jobs(sum(trouble.labels.values()))} ({', '.join(labels)}): {fates}",
        "Waited": f"{waited} in all, and at most {longest} for one job",
        "Cost": f"{tries(trouble.cost.tries)}, with {in_words(trouble.cost)}",
    }
    if not trouble.waited:
        del rows["Waited"]
    return rows


def entries(found: Troubles) -> list[tuple[str, dict[str, str]]]:
    """Return the heading and the rows of each trouble that is shown."""
    by_kind = ([each for each in found.listed if each.kind is kind] for kind in TroubleKind)
    shown = [each for of_kind in by_kind for each in of_kind[:_MOST_OF_A_KIND]]
    return [(_HEADINGS[each.kind].format(each.subject), _rows(each)) for each in shown]


def summary(found: Troubles) -> str:
    """Return the sentences that follow the entries."""
    text = f"In all, these troubles cost {tries(found.cost.tries)}, with {in_words(found.cost)}."
    if sum(each.cost.tries for each in found.listed) > found.cost.tries:
        text += " A try that is listed under several counts once."
    if left_out := len(found.listed) - len(entries(found)):
        text += f" That includes {left_out:,} more, which hit fewer jobs. stats --json lists all."
    return text


def show(console: Console, found: Troubles) -> None:
    """Print each trouble, or nothing if there was none."""
    if not found.listed:
        return
    console.print()
    console.print(plain(TITLE, "bold"))
    for heading, rows in entries(found):
        console.print(plain(heading))
        for name, text in rows.items():
            console.print(plain(f"  {name:<8}{text}"), soft_wrap=True)
    console.print(plain(summary(found)))


def _trouble_as_json(trouble: Trouble) -> dict[str, Any]:
    first, last = (
        datetime.datetime.fromtimestamp(each, datetime.UTC).isoformat(timespec="seconds")
        for each in (trouble.first, trouble.last)
    )
    return {
        "kind": trouble.kind,
        "subject": trouble.subject or None,
        "first": first,
        "last": last,
        "jobs": sum(trouble.labels.values()),
        "labels": trouble.labels,
        **{fate.value: count for fate, count in trouble.fates.items()},
        "waited_seconds": round(trouble.waited),
        "longest_wait_seconds": round(trouble.longest_wait),
        "cost": dataclasses.asdict(trouble.cost),
    }


def as_json(found: Troubles) -> dict[str, Any]:
    """Return the key ``recovery``, or no key if there was no trouble."""
    if not found.listed:
        return {}
    listed = list(map(_trouble_as_json, found.listed))
    return {"recovery": {"troubles": listed, "cost": dataclasses.asdict(found.cost)}}
