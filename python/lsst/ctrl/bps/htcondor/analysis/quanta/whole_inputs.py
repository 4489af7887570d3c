"""Which data a query must select so that some quanta are made again, and no quantum loses an input.

``pipetask`` builds a graph from a table. Each *row* of it has a value for every
dimension of the pipeline, and a data query filters the rows. A quantum exists if
some row has its data id, and has an input if some row has the data ids of both::

    visit  detector  patch     summary(visit 1) reads the detectors 0 and 1.
        1         0      7     ``patch = 7`` would leave it only detector 0.
        1         1      8     ``visit = 1`` would leave the coadd of patch 8 only visit 1.
        2         0      8     So the rows of the visits 1 and 2 must go together.
        3         0      9

A query is safe if it keeps all the rows of a gathering quantum, or none. So it
is written in the dimensions of the gathering tasks, which are called *keys* here.
The graph does not have the table, but each of its edges is a part of some row.
"""

from __future__ import annotations

import dataclasses
import uuid
from collections.abc import Collection, Iterable, Iterator, Sequence, Set

import networkx

from lsst.daf.butler import DataCoordinate, DimensionGroup
from lsst.pipe.base.pipeline_graph import PipelineGraph
from lsst.pipe.base.quantum_graph import PredictedQuantumGraph


@dataclasses.dataclass(slots=True)
class Table:
    """What a graph shows of the rows for some tasks that are connected. Other tasks have another table."""

    dimensions: DimensionGroup
    gathering: set[DimensionGroup]
    """The dimensions of each task whose quanta may have several datasets of one type."""

    wanted: set[DataCoordinate] = dataclasses.field(default_factory=set)
    """The data ids of the quanta that are to be made again."""

    rows: dict[DataCoordinate, set[DataCoordinate]] = dataclasses.field(default_factory=dict)
    """By the data id of a quantum, the parts of rows that give it its inputs and outputs."""


@dataclasses.dataclass(frozen=True, slots=True)
class KeyValues:
    """The data to select: the rows that have one of some values for each key."""

    values: dict[DimensionGroup, set[DataCoordinate]]
    is_everything: bool
    """Whether the graphs have no other values."""

    may_widen: bool
    """Whether it is safe to select further values as well."""


def _gathers(pipeline: PipelineGraph, task: str) -> bool:
    types = [*pipeline.inputs_of(task).values(), *pipeline.outputs_of(task).values()]
    own = pipeline.tasks[task].dimensions
    return any(each and not each.is_prerequisite and not each.dimensions <= own for each in types)


def _datasets(xgraph: networkx.DiGraph, quantum: uuid.UUID) -> set[DataCoordinate]:
    """Return the data ids of a quantum's datasets, but for its prerequisites, which no query affects."""
    nodes = (xgraph.nodes[each] for each in networkx.all_neighbors(xgraph, quantum))
    return {node["data_id"] for node in nodes if not node["pipeline_node"].is_prerequisite}


def read_tables(graph: PredictedQuantumGraph, wanted: Set[uuid.UUID]) -> Iterator[Table]:
    """Yield the tables that a graph was built from. It must have been read with its datasets."""
    xgraph = graph.bipartite_xgraph
    for pipeline in graph.pipeline_graph.split_independent():
        gathering = {task.dimensions for label, task in pipeline.tasks.items() if _gathers(pipeline, label)}
        table = Table(pipeline.get_all_dimensions(prerequisites=False), gathering)
        for label in pipeline.tasks:
            for data_id, quantum in graph.quanta_by_task[label].items():
                if quantum in wanted:
                    table.wanted.add(data_id)
                rows = table.rows.setdefault(data_id, {data_id})
                for dataset in _datasets(xgraph, quantum) - {data_id}:
                    shared = data_id.dimensions & dataset.dimensions
                    if data_id.subset(shared) == dataset.subset(shared):
                        rows.add(data_id.union(dataset))
                    else:  # The task itself has added this input, from another row.
                        rows.add(dataset)
                        gathering.add(data_id.dimensions)
        yield table


def _parts(data_id: DataCoordinate, groups: Iterable[DimensionGroup]) -> list[DataCoordinate]:
    """Return a data id's value for each of some groups of dimensions that it has."""
    return [data_id.subset(group) for group in groups if group <= data_id.dimensions]


def _are_kept(table: Table, keys: Sequence[DimensionGroup], chosen: set[DataCoordinate]) -> bool:
    """Say whether the graph proves that some values of the keys keep each row that is needed."""
    needed = set(table.wanted)
    kept = set()
    for data_id, rows in table.rows.items():
        if data_id.dimensions in table.gathering and chosen.issuperset(_parts(data_id, keys)):
            needed |= rows
        kept |= {row for row in rows if sum(each in chosen for each in _parts(row, keys)) == len(keys)}
    needed -= kept
    groups = {each.dimensions for each in needed}
    return needed <= {part for row in kept for part in _parts(row, groups)}


def key_values(tables: Collection[Table], keys: Sequence[DimensionGroup]) -> KeyValues | None:
    """Return the values of some keys that give the wanted quanta, and leave each quantum whole.

    Parameters
    ----------
    tables : `~collections.abc.Collection` [`Table`]
        All the tables that the query will be applied to.
    keys : `~collections.abc.Sequence` [`lsst.daf.butler.DimensionGroup`]
        The dimensions of each gathering task must include one of these.

    Returns
    -------
    values : `KeyValues` or `None`
        It is `None` if the graphs do not show enough rows to be sure.
    """
    # To name a dimension that a table lacks would join it in, and rows without a match would be lost.
    if not all(key <= table.dimensions for key in keys for table in tables):
        return None

    together = networkx.Graph()
    needed = set()
    for table in tables:
        wanted_groups = {each.dimensions for each in table.wanted}
        for rows in table.rows.values():
            values = {row: _parts(row, keys) for row in rows}
            networkx.add_path(together, set().union(*values.values()))
            for row, each in values.items():
                if len(each) == len(keys) and not table.wanted.isdisjoint(_parts(row, wanted_groups)):
                    needed.update(each)
    chosen = set().union(*networkx.bfs_layers(together, list(needed)))
    if not all(_are_kept(table, keys, chosen) for table in tables):
        return None
    return KeyValues(
        {key: {each for each in chosen if each.dimensions == key} for key in keys},
        is_everything=len(chosen) == len(together),
        may_widen=networkx.is_empty(together),
    )
