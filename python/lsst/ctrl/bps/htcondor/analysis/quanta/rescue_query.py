"""The data query for a rescue run: it selects the unfinished quanta, and leaves no task short of inputs."""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Collection, Sequence

from lsst.ctrl.bps import WmsStates
from lsst.daf.butler import DimensionGroup

from ...errors import BadInputError, PluginError
from ...garbage_collection import in_bulk
from ...rundir.graph_file import graph_file, read_components
from ...rundir.run import Run
from ...rundir.saved_config import read_data_query
from ..jobs.data_id_condition import DataIdCondition
from ..jobs.selection import Matches
from .butler_query import can_be_spelled, either_query, query_for
from .run_quanta import RunGraph, unfinished_quanta
from .whole_inputs import Table, key_values, read_tables


@dataclasses.dataclass(slots=True)
class RescueQuery:
    """A data query, and the ways in which it selects more than it must."""

    text: str
    runs: list[Run]
    """The runs whose work it selects."""

    doubts: list[str] = dataclasses.field(default_factory=list)
    """The errors that kept us from knowing which quanta are left. With any, it narrows nothing."""

    joins_own_queries: bool = False
    """Whether the runs were made with different queries."""

    dimensions: list[str] = dataclasses.field(default_factory=list)
    """The dimensions by which it narrows the runs' own query."""

    is_coarse: bool = False
    """Whether a narrower query was given up, as it was not sure to be safe, or Butler would not take it."""


@dataclasses.dataclass(slots=True)
class _Work:
    """What one run has left undone. It has either tables or a doubt."""

    run: Run
    own_query: str | None = None
    tables: list[Table] = dataclasses.field(default_factory=list)
    doubt: str = ""


def _check_jobs_tell_what_is_left(matches: Matches) -> None:
    run = matches.run
    if run.missing_jobs():
        raise PluginError(f"The DAG files in {run.path} lack some of the run's jobs.")
    for job in matches.jobs:
        if job.node.is_final and job.state is not WmsStates.SUCCEEDED and not run.status.is_live:
            raise PluginError(
                f"The final job of {run.name} has not succeeded, so the Butler may lack any job's outputs."
            )


def _work_left(matches: Matches) -> _Work | None:
    """Return what the selected jobs of a run have left undone, if anything."""
    if all(job.state is WmsStates.SUCCEEDED for job in matches.jobs):
        return None
    work = _Work(matches.run)
    try:
        path = graph_file(matches.run.path)
        components = read_components(path, None)
        graph = RunGraph(path, components)
        work.own_query = graph.header.metadata.get("data_query")
        if work.own_query is None:
            raise PluginError(f"The quantum graph of {matches.run.name} records no data query.")
        _check_jobs_tell_what_is_left(matches)
        quanta = unfinished_quanta(matches, graph)
        if not quanta:
            return None
        work.tables = list(read_tables(components.assemble(), quanta))
    except PluginError as error:
        work.doubt = error.message
    if work.own_query is None:
        work.own_query = read_data_query(matches.run.path)
    return work


def _own_query(works: Sequence[_Work]) -> tuple[str, bool]:
    """Return a query for all the data that the runs were made with, and whether it joins several."""
    queries = []
    for work in works:
        if work.own_query is None:
            raise BadInputError(
                f"There is no query, because neither the unfinished quanta of {work.run.name} nor its own"
                f" data query are known. {work.doubt} Use 'bps restart' to finish the run."
            )
        queries.append(work.own_query.replace("\n", " ").strip())
    distinct = list(dict.fromkeys(queries))
    if len(distinct) == 1:
        return distinct[0], False
    if _name_no_further_dimensions(works, queries) and (text := either_query(distinct)) is not None:
        return text, True
    raise BadInputError(
        "There is no query, because the runs were made with different data queries, and these cannot be"
        " joined into one that is sure to select the same data. Ask for one run at a time."
    )


def _name_no_further_dimensions(works: Sequence[_Work], queries: Sequence[str]) -> bool:
    """Say whether each run's tables have the dimensions of all queries. Another would filter their rows."""
    try:
        named = [
            {name.partition(".")[0] for name in DataIdCondition(each).dimensions} if each else set()
            for each in queries
        ]
    except BadInputError:  # It does more than to compare dimensions with values.
        return False
    every = set().union(*named)
    for work, own in zip(works, named, strict=True):
        tables = [set(table.dimensions.names) for table in work.tables] or [set()]
        if not all(every <= own | names for names in tables):
            return False
    return True


def _unusable_dimensions(tables: Collection[Table], groups: Collection[DimensionGroup]) -> set[str]:
    """Return which of some dimensions cannot be in a query: sky pixels, and those with odd values."""
    names = {name for group in groups for name in group.names}
    rows = (row for table in tables for each in table.rows.values() for row in each)
    values = {(name, row[name]) for row in rows for name in names.intersection(row.dimensions.names)}
    pixels = {name for group in groups for name in group.skypix}
    return pixels | {name for name, value in values if not can_be_spelled(value)}


def _without(group: DimensionGroup, names: Collection[str]) -> DimensionGroup:
    """Return a group without some dimensions, and without those that mean nothing without them."""
    universe = group.universe
    return universe.conform([each for each in group.names if universe[each].required.names.isdisjoint(names)])


def _smallest(groups: Collection[DimensionGroup]) -> list[DimensionGroup]:
    return sorted(
        {group for group in groups if not any(other != group and other <= group for other in groups)}, key=str
    )


def _narrow(query: RescueQuery, tables: Sequence[Table]) -> None:
    """Add to a query the narrowest conditions that are safe, if there are any."""
    gathering = {group for table in tables for group in table.gathering}
    wanted = {data_id.dimensions for table in tables for data_id in table.wanted}
    unusable = _unusable_dimensions(tables, gathering | wanted)
    shared = functools.reduce(operator.and_, [*gathering, *wanted, *(table.dimensions for table in tables)])
    # A quantum has one value of the dimensions that all share, so these serve where finer keys do not.
    for groups in filter(None, [gathering, {shared}]):
        keys = _smallest([_without(group, unusable) for group in groups])
        query.is_coarse |= keys != _smallest(groups)
        if found := key_values(tables, keys):
            if found.is_everything:
                return
            data_ids = [[dict(each.required) for each in found.values[key]] for key in keys]
            narrower = query_for(data_ids, query.text)
            if narrower and (narrower.is_exact or found.may_widen):
                query.text = narrower.text
                query.dimensions = sorted({name for key in keys for name in key.required})
                query.is_coarse |= not narrower.is_exact
                return
        query.is_coarse = True


@in_bulk()
def rescue_query(matches_by_run: Sequence[Matches]) -> RescueQuery:
    """Return the query for all that some selected jobs, and those that wait for them, have left undone.

    With it, the runs' submit file gives each quantum the inputs that it had.

    Raises
    ------
    lsst.ctrl.bps.htcondor.BadInputError
        Raised if nothing is left, or if no query is sure to do that.
    """
    works = list(filter(None, map(_work_left, matches_by_run)))
    if not works:
        raise BadInputError("There is no query, because none of the selected jobs has an unfinished quantum.")
    text, is_joined = _own_query(works)
    doubts = [work.doubt for work in works if work.doubt]
    query = RescueQuery(text, [work.run for work in works], doubts, is_joined)
    if not doubts:
        _narrow(query, [table for work in works for table in work.tables])
    return query
