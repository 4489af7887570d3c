"""Whether a step was begun before the one before it was complete.

Its graph then lacks the quanta of the gaps, and its gathering tasks lack inputs,
so nothing in the run itself shows that. The registry does, once the gaps are filled:
it has datasets that the step's data query selects, and that are newer than its graph.
"""

from __future__ import annotations

import contextlib
import datetime
import uuid
from collections.abc import Collection, Iterator, Sequence

from lsst.daf.butler import Butler, MissingDatasetTypeError

from ...translate.butler_deadline import with_deadline
from .run_quanta import RunGraph

LateInputs = dict[RunGraph, dict[str, int]]
"""For each graph that has any, how many of its inputs came too late, by dataset type."""


def _earlier_steps(step: RunGraph, graphs: Collection[RunGraph]) -> Iterator[tuple[str, list[str]]]:
    """Yield each type of input that a graph takes from some others, with their collections."""
    inputs = set(step.header.inputs)
    chains = {step.header.output, *inputs}
    chains |= {each.header.output for each in graphs if each.header.output_run in inputs}
    sources = [each for each in graphs if {each.header.output, each.header.output_run} & (chains - {None})]
    edges = (edge for task in step.tasks_with_quanta() for edge in step.pipeline.tasks[task].inputs.values())
    for name in sorted({edge.parent_dataset_type_name for edge in edges}):
        makers = [each.header.output_run for each in sources if each.makes(name)]
        if makers and step.pipeline.producer_of(name) is None:
            yield name, makers


def _arrivals(
    butler: Butler, name: str, collections: Sequence[str], since: float, selected_by: RunGraph | None = None
) -> set[uuid.UUID]:
    """Return the datasets that were registered since some time, and that a graph's query selects."""
    time = datetime.datetime.fromtimestamp(since, datetime.UTC).strftime("%Y-%m-%dT%H:%M:%S.%f")
    with contextlib.suppress(MissingDatasetTypeError), butler.query() as query:
        found = query.datasets(name, collections, find_first=False).where(f"ingest_date > T'{time}'")
        if selected_by and (text := selected_by.header.metadata.get("data_query")):
            found = found.where(selected_by.pipeline.data_id, text)
        return {ref.id for ref in found}
    return set()


def _ask(
    repository: str, graphs: Sequence[RunGraph], steps: Sequence[RunGraph], found: LateInputs
) -> Iterator[None]:
    sources = {step: list(_earlier_steps(step, graphs)) for step in steps}
    if not any(sources.values()):
        return
    with Butler.from_config(repository, writeable=False) as butler:
        for step in steps:
            since = step.inputs_chosen_at
            repeats = [
                each
                for each in steps
                if each.inputs_chosen_at > since
                and each.header.output == step.header.output
                and each.tasks_with_quanta() >= step.tasks_with_quanta()
            ]
            for name, collections in sources[step]:
                if _arrivals(butler, name, collections, since):
                    late = _arrivals(butler, name, collections, since, step)
                    for repeat in repeats:
                        late -= _arrivals(butler, name, collections, since, repeat)
                    if late:
                        found.setdefault(step, {})[name] = len(late)
                yield


def find_late_inputs(
    repository: str, graphs: Sequence[RunGraph], steps: Sequence[RunGraph], patience: float
) -> LateInputs:
    """Return the inputs that some ``graphs`` have made too late for some ``steps``.

    One does not count if a later step has the same tasks and selects it. Each of
    ``graphs`` must have registered its collection. `UnreachableError` is raised
    if the Butler cannot be asked.
    """
    found: LateInputs = {}
    with_deadline(_ask(repository, graphs, steps, found), repository, patience)
    return found
