"""The data query for a rescue run: which data ids it needs for the selected jobs that failed."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Sequence

from lsst.ctrl.bps import WmsStates
from lsst.daf.butler import DimensionUniverse
from lsst.daf.butler.queries.expressions import parser as butler

from ..errors import BadInputError
from ..rundir.data_ids import DataId, read_tags
from ..rundir.run import Job
from ..rundir.saved_config import read_data_query
from .butler_query import can_be_spelled, query_for
from .output_reading import read_job_errors
from .selection import Selected, Selection, names_all_failures, runs_quanta

# With these a job is stuck as well, but a query takes it only if the selection asks for it.
_STUCK = (WmsStates.HELD, WmsStates.DELETED, WmsStates.UNKNOWN)


@dataclasses.dataclass(slots=True)
class RescueQuery:
    """A data query, and the ways in which it selects more or less than the failed quanta."""

    text: str = ""
    whole_jobs: list[Job] = dataclasses.field(default_factory=list)
    """The jobs that it takes by their tags, as their output may not name all that they left undone."""

    missing_jobs: list[Job] = dataclasses.field(default_factory=list)
    """The jobs of which it may miss quanta, as they have no tags to be taken by."""

    stuck_jobs: list[Job] = dataclasses.field(default_factory=list)
    """The jobs that it leaves out, as they have not failed, though they are held, removed or unknown."""

    ignored_dimensions: set[str] = dataclasses.field(default_factory=set)
    """The dimensions that Butler does not know, or of which a value cannot be written in a query."""

    is_coarse: bool = False
    """Whether the exact query would have been too large."""

    has_mixed_dimensions: bool = False
    is_unbounded: bool = False
    """Whether a data id has nothing but an instrument or a sky map, so that the query narrows nothing."""

    has_own_query: bool = False
    """Whether it includes the data query that the runs were made with."""


class _Dimensions:
    """What Butler's usual dimensions say of a data id."""

    def __init__(self) -> None:
        self._universe = DimensionUniverse()
        self._types = functools.cache(self._required_types)
        self._governors = functools.cache(self._needed_governors)
        self.ignored: set[str] = set()

    def _required_types(self, names: tuple[str, ...]) -> dict[str, type]:
        """Return the types of those of some dimensions that the others do not imply."""
        known = [name for name in names if name in self._universe.dimensions.names]
        self.ignored.update(set(names) - set(known))
        group = self._universe.conform(known)
        required = [name for name in known if name in group.required]
        return {name: self._universe.dimensions[name].primaryKey.getPythonType() for name in required}

    def _needed_governors(self, names: tuple[str, ...]) -> frozenset[str]:
        return frozenset(self._universe.conform(names).governors)

    def governors(self, data_id: DataId) -> frozenset[str]:
        """Return which of "instrument" and "skymap" a result of `for_query` needs to mean one thing."""
        return self._governors(tuple(data_id))

    def for_query(self, data_id: DataId) -> DataId:
        """Return the part of a data id that belongs in a query."""
        result = {}
        for name, kind in self._types(tuple(data_id)).items():
            value = str(data_id[name]) if kind is str else data_id[name]
            if isinstance(value, kind) and can_be_spelled(value):
                result[name] = value
            else:
                self.ignored.add(name)
        return result


def _data_ids(selected: Selected, selection: Selection, result: RescueQuery) -> list[DataId]:
    """Return the data ids for one run, and note in ``result`` the jobs that they do not match exactly."""
    unfinished = [job for job in selected.jobs if job.state is not WmsStates.SUCCEEDED and runs_quanta(job)]
    jobs = unfinished
    if not selection.states and not selection.causes:
        jobs = [job for job in unfinished if job.state is WmsStates.FAILED]
        result.stuck_jobs += [job for job in unfinished if job.state in _STUCK]

    tags = read_tags(selected.run)
    data_ids: list[DataId] = []
    for job, errors in zip(jobs, read_job_errors(jobs), strict=True):
        # Where tags cover these anyway, they still tell the instrument and the sky map.
        data_ids += [dict(each.data_id.items()) for each in selected.quanta.get(job.node.name, errors.quanta)]
        if names_all_failures(job, errors):
            continue
        if own_tags := tags.get(job.node.node):
            data_ids.append(own_tags)
            result.whole_jobs.append(job)
        else:
            result.missing_jobs.append(job)
    return data_ids


def _own_query(selections: Iterable[Selected]) -> str | None:
    """Return the data query that some runs were made with, if it is known and the same for all."""
    queries = {read_data_query(selected.run.path) for selected in selections}
    query = queries.pop() if len(queries) == 1 else None
    try:
        butler.parse_expression(query or "")
    except (butler.ParserYaccError, butler.ParserLexError, ValueError, TypeError):
        return None
    return query


def _governor_values(data_ids: list[DataId], dimensions: _Dimensions) -> dict[str, set[int | str | None]]:
    """Return the instruments and sky maps of one run's data ids. `None` stands for one that is not known."""
    values: dict[str, set[int | str | None]] = {}
    for data_id in data_ids:
        for name in dimensions.governors(data_id):
            values.setdefault(name, set()).add(data_id.get(name))
    # A cluster's tags seldom have the instrument. It is that of the run's other jobs.
    return {name: each - {None} or each for name, each in values.items()}


def _governor_conditions(by_run: list[list[DataId]], dimensions: _Dimensions) -> tuple[list[str], set[str]]:
    """Return the conditions on the instrument and the sky map, and which of these have but one value."""
    values: dict[str, set[int | str | None]] = {}
    for data_ids in by_run:
        for name, each in _governor_values(data_ids, dimensions).items():
            values.setdefault(name, set()).update(each)
    conditions, settled = [], set()
    for name, each in sorted(values.items()):
        if None in each:
            # Butler refuses a query on detectors that does not mention the instrument. This holds for any.
            conditions.append(f"{name} != ''")
        elif len(each) == 1:
            conditions.append(f"{name} = '{each.pop()}'")
            settled.add(name)
        else:
            conditions.append(f"{name} IN ({', '.join(sorted(map(repr, each)))})")
    return conditions, settled


def rescue_query(selections: Sequence[Selected], selection: Selection) -> RescueQuery:
    """Return the query for the failed quanta of some selected jobs. Raise if there are none."""
    result = RescueQuery()
    dimensions = _Dimensions()
    by_run = [list(map(dimensions.for_query, _data_ids(each, selection, result))) for each in selections]
    data_ids = [data_id for each in by_run for data_id in each]
    if not data_ids and result.missing_jobs:
        raise BadInputError(
            "There is no query, because neither tags nor output give a data id for any of the jobs, such as"
            f" {result.missing_jobs[0].node.name!r}. Use 'bps restart' to run them again."
        )
    if not data_ids:
        raise BadInputError("There is no query, because none of the selected jobs has a failed quantum.")
    if not all(data_ids):
        raise BadInputError(
            "There is no query, because a job has no dimension that can be written in one. It has:"
            f" {', '.join(map(repr, sorted(dimensions.ignored))) or 'none'}. Select other jobs."
        )

    conditions, settled = _governor_conditions(by_run, dimensions)
    data_ids = [{name: value for name, value in each.items() if name not in settled} for each in data_ids]
    own_query = _own_query(selected for selected, each in zip(selections, by_run, strict=True) if each)
    query = query_for(data_ids, [f"({own_query})", *conditions] if own_query else conditions)

    result.text = query.text
    result.ignored_dimensions = dimensions.ignored
    result.is_coarse = not query.is_exact
    result.has_mixed_dimensions = len({frozenset(each) for each in data_ids}) > 1
    result.is_unbounded = not all(data_ids)
    result.has_own_query = own_query is not None
    return result
