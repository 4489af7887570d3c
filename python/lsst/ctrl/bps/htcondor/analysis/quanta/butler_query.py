"""A Butler data query for a set of data ids, in a form that Butler can take for thousands of them.

Butler multiplies a query out into an AND of ORs. So the obvious query,
``(visit = 1 AND detector = 2) OR (visit = 3 AND detector = 4) OR ...``, doubles
in size with each data id, and a few dozen use up all memory. This module writes
the AND of ORs itself::

    detector IN (2, 4) AND (detector != 2 OR visit = 1) AND (detector != 4 OR visit = 3)

Where even that would be too large, the query is made coarser step by step. It
then selects more than the data ids, and never less.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Collection, Iterable, Iterator, Sequence

from lsst.daf.butler.queries.expressions import parser as butler

from ...rundir.data_ids import DataId
from ..jobs.data_id_condition import operands

# SQLite refuses an expression that is deeper than 1,000, and each AND and OR adds one to the depth.
_MOST_CLAUSES = 600
_WIDEST_CLAUSE = 330
_LONGEST_LIST = 150
_MOST_COMPARISONS = 12_000
# bps passes the query to pipetask as one argument, and Linux limits those to 128 KiB.
_MOST_CHARACTERS = 100_000

_Value = int | str
_Row = tuple[_Value, ...]
_Span = tuple[_Value, _Value]
"""The first and last of some consecutive numbers. A single number, or any text, is both."""


@dataclasses.dataclass(frozen=True, slots=True)
class _Clause:
    """Some conditions that are joined by OR."""

    conditions: tuple[str, ...]
    width: int
    """How many comparisons Butler makes of them."""

    copies: int = 1
    """How many clauses Butler makes of it. Each item after a NOT IN multiplies them."""

    def __str__(self) -> str:
        text = " OR ".join(self.conditions)
        return f"({text})" if len(self.conditions) > 1 else text

    def either(self, other: _Clause) -> _Clause:
        """Return the clause that holds if this one or the other does."""
        return _Clause(
            self.conditions + other.conditions, self.width + other.width, self.copies * other.copies
        )


@dataclasses.dataclass(frozen=True, slots=True)
class _Part:
    """The clauses for some data ids that have the same dimensions."""

    clauses: list[_Clause]
    is_exact: bool

    @property
    def copies(self) -> int:
        """How many clauses Butler makes of it."""
        return sum(clause.copies for clause in self.clauses)

    @property
    def comparisons(self) -> int:
        """How many comparisons those clauses have."""
        return sum(clause.copies * clause.width for clause in self.clauses)


@dataclasses.dataclass(frozen=True, slots=True)
class Query:
    """A data query."""

    text: str
    is_exact: bool
    """False if it had to be made coarser, so that it also matches data ids that were not given."""


def can_be_spelled(value: _Value) -> bool:
    """Say whether a value can be in a query. Butler has no escapes, and bps expands and splits the query."""
    return isinstance(value, int) or (value.isprintable() and not any(char in value for char in "'\"\\{}$<"))


def _spelled(value: _Value) -> str:
    return f"'{value}'" if isinstance(value, str) else str(value)


def _spans(values: Iterable[_Value]) -> list[_Span]:
    spans: list[_Span] = []
    for value in sorted(values):
        if isinstance(value, int) and spans and spans[-1][1] == value - 1:
            spans[-1] = (spans[-1][0], value)
        else:
            spans.append((value, value))
    return spans


def _with_gaps_closed(spans: list[_Span], most: int) -> list[_Span]:
    """Join spans of numbers across the smallest gaps, until there are no more than ``most``."""
    if len(spans) <= most or isinstance(spans[0][0], str):
        return spans
    gaps = {index: int(spans[index][0]) - int(spans[index - 1][1]) for index in range(1, len(spans))}
    widest = sorted(gaps, key=gaps.__getitem__, reverse=True)[: most - 1]
    cuts = [0, *sorted(widest), len(spans)]
    return [(spans[start][0], spans[end - 1][1]) for start, end in itertools.pairwise(cuts)]


def _comparison(dimension: str, spans: Sequence[_Span], is_negated: bool) -> str:
    first, last = spans[0]
    if len(spans) == 1 and first == last:
        return f"{dimension} {'!=' if is_negated else '='} {_spelled(first)}"
    items = (_spelled(first) if first == last else f"{first}..{last}" for first, last in spans)
    return f"{dimension} {'NOT IN' if is_negated else 'IN'} ({', '.join(items)})"


def _one_of(dimension: str, spans: list[_Span]) -> Iterator[_Clause]:
    """Yield clauses that hold for just these values. A long list of numbers is cut into stretches."""
    size = _LONGEST_LIST if isinstance(spans[0][0], int) else len(spans)
    for start in range(0, len(spans), size):
        stretch = spans[start : start + size]
        outside = []
        if start > 0:
            outside.append(f"{dimension} < {stretch[0][0]}")
        if start + size < len(spans):
            outside.append(f"{dimension} >= {spans[start + size][0]}")
        yield _Clause((*outside, _comparison(dimension, stretch, False)), len(outside) + len(stretch))


def _nested(dimensions: Sequence[str], rows: Collection[_Row]) -> Iterator[_Clause]:
    """Yield clauses that hold for just these rows: which first values there are, and what goes with each."""
    rests: dict[_Value, set[_Row]] = {}
    for row in rows:
        rests.setdefault(row[0], set()).add(row[1:])
    yield from _one_of(dimensions[0], _spans(rests))
    if len(dimensions) == 1:
        return

    alike: dict[frozenset[_Row], list[_Value]] = {}
    for value in sorted(rests):
        alike.setdefault(frozenset(rests[value]), []).append(value)
    for rest, values in alike.items():
        spans = _spans(values)
        is_other = _Clause((_comparison(dimensions[0], spans, True),), 1, len(spans))
        for clause in _nested(dimensions[1:], rest):
            yield is_other.either(clause) if len(alike) > 1 else clause


def _ever_coarser(dimensions: Sequence[str], rows: set[_Row]) -> Iterator[_Part]:
    """Yield the exact clauses for some rows, and then ever smaller ones that match ever more."""
    values = {name: {row[index] for row in rows} for index, name in enumerate(dimensions)}
    spans = {name: _spans(each) for name, each in values.items()}
    # There is a clause for each value of the outer dimensions, so those with the fewest go first.
    order = sorted(dimensions, key=lambda name: len(values[name]))

    # First, one dimension after another is listed by itself, with no regard to what it goes with.
    for count in range(len(order)):
        apart, together = order[:count], order[count:]
        columns = [dimensions.index(name) for name in together]
        projected = {tuple(row[column] for column in columns) for row in rows}
        clauses = [clause for name in apart for clause in _one_of(name, spans[name])]
        matches = len(projected) * math.prod(len(values[name]) for name in apart)
        yield _Part([*clauses, *_nested(together, projected)], is_exact=matches == len(rows))

    # Then the lists become ranges.
    for most in (3000, 1000, _LONGEST_LIST, 40, 10):
        lists = (_one_of(name, _with_gaps_closed(spans[name], most)) for name in order)
        yield _Part(list(itertools.chain.from_iterable(lists)), is_exact=False)


def _count_clauses(node: butler.Node | None, is_negated: bool = False) -> int:
    """Return how many clauses Butler makes of a parsed query."""
    if isinstance(node, butler.Parens):
        return _count_clauses(node.expr, is_negated)
    if isinstance(node, butler.UnaryOp) and node.op == "NOT":
        return _count_clauses(node.operand, not is_negated)
    if isinstance(node, butler.IsIn) and node.not_in != is_negated:
        return len(node.values)
    if isinstance(node, butler.BinaryOp) and node.op in ("AND", "OR"):
        counts = [_count_clauses(part, is_negated) for part in operands(node, node.op)]
        return sum(counts) if (node.op == "AND") != is_negated else math.prod(counts)
    return 1


def _has_room(query: str, parts: Sequence[_Part] = ()) -> bool:
    """Say whether Butler can take a query together with some parts."""
    clauses = [clause for part in parts for clause in part.clauses]
    return (
        _count_clauses(butler.parse_expression(query)) + sum(part.copies for part in parts) <= _MOST_CLAUSES
        and all(clause.width <= _WIDEST_CLAUSE for clause in clauses)
        and sum(part.comparisons for part in parts) <= _MOST_COMPARISONS
        and len(" AND ".join([query, *map(str, clauses)])) <= _MOST_CHARACTERS
    )


def either_query(queries: Sequence[str]) -> str | None:
    """Return a query for all that any of some queries selects, or `None` if Butler could not take it.

    What they have in common is written once: ``a AND b`` and ``a AND c`` give ``a AND ((b) OR (c))``.
    """
    trees = map(butler.parse_expression, queries)
    conditions = [list(map(str, operands(tree, "AND"))) if tree else [] for tree in trees]
    shared = [each for each in conditions[0] if all(each in others for others in conditions)]
    rests = [" AND ".join(each for each in own if each not in shared) for own in conditions]
    either = " OR ".join(f"({rest})" for rest in rests) if all(rests) else ""
    text = " AND ".join([*shared, f"({either})"] if either else shared)
    is_narrow = either.count(",") + either.count(" OR ") < _WIDEST_CLAUSE
    return text if is_narrow and _has_room(text) else None


def query_for(lists: Iterable[Sequence[DataId]], within: str = "") -> Query | None:
    """Return a query for the data that matches one data id of each of some lists.

    Parameters
    ----------
    lists : `~collections.abc.Iterable` [`~collections.abc.Sequence` [`dict`]]
        Each has at least one data id, and all in it have the same dimensions.
        All values must pass `can_be_spelled`.
    within : `str`, optional
        A query that the data must match as well.

    Returns
    -------
    query : `Query` or `None`
        It is `None` if even the coarsest would be too large for Butler.
    """
    steps = []
    for data_ids in lists:
        names = sorted(data_ids[0])
        steps.append(_ever_coarser(names, {tuple(each[name] for name in names) for each in data_ids}))
    parts = [next(each) for each in steps]
    while not _has_room(within, parts):
        for index in sorted(range(len(parts)), key=lambda index: -parts[index].comparisons):
            if coarser := next(steps[index], None):
                parts[index] = coarser
                break
        else:
            return None

    clauses = dict.fromkeys(str(clause) for part in parts for clause in part.clauses)
    text = " AND ".join([f"({within})", *clauses] if within else clauses)
    return Query(text, all(part.is_exact for part in parts))
