"""``jobs --format query``: the sentences that say what more, or less, a query selects."""

from __future__ import annotations

from collections.abc import Iterator

from ..analysis.rescue_query import RescueQuery
from ..rundir.run import Job
from .units import jobs


def _counted(some: list[Job]) -> str:
    """Return text such as "2 jobs, such as isr_1"."""
    return f"{jobs(len(some))}{':' if len(some) == 1 else ', such as'} {some[0].node.name}"


def query_notes(query: RescueQuery) -> Iterator[str]:
    """Yield what the user must know before submitting a query."""
    if query.missing_jobs:
        yield (
            "The query is incomplete. Neither tags nor output give all the unfinished quanta of"
            f" {_counted(query.missing_jobs)}."
        )
    if query.stuck_jobs:
        yield (
            f"The query leaves out what is held, removed or unknown, which is {_counted(query.stuck_jobs)}."
            " To include such jobs, give --state for each state that you want."
        )
    if query.whole_jobs:
        yield (
            "Where a job's output may not name all of its unfinished quanta, the query selects all that has"
            f" the job's tags. That is so for {_counted(query.whole_jobs)}."
        )
    if query.ignored_dimensions:
        names = ", ".join(sorted(query.ignored_dimensions))
        yield f"The query selects more than failed, because it cannot spell the values of: {names}."
    if query.is_coarse:
        yield (
            "An exact query would be too large for Butler, so this one also selects data ids that did not"
            " fail. For an exact one, select fewer jobs, as with --label or --cause."
        )
    if query.is_unbounded:
        yield "A quantum of a whole instrument or sky map failed, so the query selects all of its data."
    elif query.has_mixed_dimensions:
        yield (
            "The data ids have different dimensions. A task of one kind also gets the data that overlaps, or"
            " is part of, a data id of another kind."
        )
    if not query.has_own_query:
        yield (
            "The run's own dataQuery is not known, or the runs have different ones, so it is not part of"
            " this query. Data that it ruled out may be selected."
        )
