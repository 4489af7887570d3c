"""``jobs --format query``: the sentences that say why a query selects more than it must."""

from __future__ import annotations

from collections.abc import Iterator

from ...analysis.quanta.rescue_query import RescueQuery


def query_notes(query: RescueQuery) -> Iterator[str]:
    """Yield what the user must know before submitting a query."""
    for run in query.runs:
        if run.status.is_live:
            yield f"{run.name} has not ended. The query also selects work that the run may still do."
    if query.joins_own_queries:
        yield (
            "The runs were made with different data queries. A task that gathers gets the inputs that any of"
            " them gave it."
        )

    whose = "run's" if len(query.runs) == 1 else "runs'"
    everything = f"this is the {whose} own query, which selects all of the work again"
    no_narrower = "No narrower query both suits Butler and is sure to give each task all of its inputs"
    if query.doubts:
        yield from query.doubts
        yield f"It is not known which quanta are left, so {everything}."
    elif query.is_coarse and query.dimensions:
        yield f"{no_narrower}, so this one selects more than is needed, by: {', '.join(query.dimensions)}."
    elif query.is_coarse:
        yield f"{no_narrower}, so {everything}."
    elif not query.dimensions:
        yield f"The unfinished quanta, and the tasks that gather, need all of the data. So {everything}."
