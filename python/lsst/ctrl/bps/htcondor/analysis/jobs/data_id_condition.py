"""The condition of ``--where``: Butler's syntax, judged on data ids that may lack some dimensions."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable

from lsst.daf.butler.queries.expressions import parser as butler

from ...errors import BadInputError
from ...rundir.data_ids import DataId
from ...text import printable

_Test = Callable[[DataId], bool | None]
"""Says whether a data id matches. The answer is `None` if it depends on a dimension that the id lacks."""

_Value = int | float | str

_COMPARISONS = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_MIRRORED = {"=": "=", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
_EXAMPLE = "band = 'r' AND detector IN (1, 5..9)"


def _unsupported(node: butler.Node) -> BadInputError:
    return BadInputError(
        f"--where cannot judge {printable(str(node))}. It compares dimensions with numbers, or with text"
        f" in single quotes, as in: {_EXAMPLE}"
    )


def _wrong_type(dimension: str, value: int | str) -> BadInputError:
    kind = "text in single quotes" if isinstance(value, str) else "numbers"
    return BadInputError(f"--where must compare {dimension} with {kind}. It has values such as {value!r}.")


def _literal(node: butler.Node) -> _Value | None:
    """Return the number or text that a node is, or `None` if it is something else."""
    if isinstance(node, butler.StringLiteral):
        return node.value
    if isinstance(node, butler.NumericLiteral):
        try:
            return int(node.value)
        except ValueError:  # It has a point, an exponent, or more digits than Python converts.
            return float(node.value)
    return None


def operands(node: butler.Node, word: str) -> list[butler.Node]:
    """Return the parts of a chain such as ``a OR b OR c``, which may be too long for recursion."""
    found = []
    waiting = [node]
    while waiting:
        part = waiting.pop()
        if isinstance(part, butler.BinaryOp) and part.op == word:
            waiting += [part.rhs, part.lhs]
        else:
            found.append(part)
    return found


def _joined(tests: list[_Test], decisive: bool) -> _Test:
    """Join tests by OR, for which one `True` is decisive, or by AND, for which one `False` is."""

    def test(data_id: DataId) -> bool | None:
        result: bool | None = not decisive
        for each in tests:
            verdict = each(data_id)
            if verdict is decisive:
                return decisive
            if verdict is None:
                result = None
        return result

    return test


def _negated(inner: _Test) -> _Test:
    def test(data_id: DataId) -> bool | None:
        verdict = inner(data_id)
        return None if verdict is None else not verdict

    return test


def _comparison(dimension: str, sign: str, literal: _Value) -> _Test:
    compare = _COMPARISONS[sign]

    def test(data_id: DataId) -> bool | None:
        value = data_id.get(dimension)
        if value is None:
            return None
        if isinstance(value, str) == isinstance(literal, str):
            return bool(compare(value, literal))
        if isinstance(literal, str) and sign in ("=", "!="):
            # Tags are recorded without quotes, so the text '12' looks like a number.
            return bool(compare(str(value), literal))
        raise _wrong_type(dimension, value)

    return test


def _membership(dimension: str, items: Iterable[butler.Node]) -> _Test:
    values: set[_Value] = set()
    ranges = []
    for item in items:
        if isinstance(item, butler.RangeLiteral):
            ranges.append(range(item.start, item.stop + 1, item.stride or 1))
        elif (literal := _literal(item)) is not None:
            values.add(literal)
        else:
            raise _unsupported(item)
    has_numbers = bool(ranges) or not all(isinstance(value, str) for value in values)

    def test(data_id: DataId) -> bool | None:
        value = data_id.get(dimension)
        if value is None:
            return None
        if isinstance(value, str) and has_numbers:
            raise _wrong_type(dimension, value)
        return value in values or str(value) in values or any(value in each for each in ranges)

    return test


def _parsed(text: str) -> butler.Node:
    try:
        tree = butler.parse_expression(text)
    except (butler.ParserYaccError, butler.ParserLexError, ValueError, TypeError) as error:
        reason = printable(str(error)).rstrip(".")
        raise BadInputError(f"--where does not parse: {reason}. An example is: {_EXAMPLE}") from None
    if tree is None:
        raise BadInputError(f"--where is empty. Leave it out, or give a condition such as: {_EXAMPLE}")
    return tree


class DataIdCondition:
    """A condition on data ids, such as ``exposure = 102 AND detector IN (1..3)``.

    Parameters
    ----------
    *texts : `str`
        The condition, or several, of which any one is to hold.

    Attributes
    ----------
    dimensions : `list` [`str`]
        The dimensions that it names.

    Raises
    ------
    lsst.ctrl.bps.htcondor.BadInputError
        Raised if it does not parse, or needs more than a data id to be judged.
    """

    def __init__(self, *texts: str) -> None:
        self.dimensions: list[str] = []
        try:
            self._test = _joined([self._compile(_parsed(text)) for text in texts], decisive=True)
        except RecursionError:
            raise BadInputError("--where is nested too deeply. Use fewer parentheses.") from None
        self._verdicts: dict[tuple[int | str | None, ...], bool | None] = {}

    def judge(self, data_id: DataId) -> bool | None:
        """Say whether a data id matches, or return `None` if that depends on a dimension that it lacks."""
        values = tuple(map(data_id.get, self.dimensions))
        if values not in self._verdicts:
            self._verdicts[values] = self._test(data_id)
        return self._verdicts[values]

    def _compile(self, node: butler.Node) -> _Test:
        if isinstance(node, butler.Parens):
            return self._compile(node.expr)
        if isinstance(node, butler.UnaryOp) and node.op == "NOT":
            return _negated(self._compile(node.operand))
        if isinstance(node, butler.IsIn) and isinstance(node.lhs, butler.Identifier):
            test = _membership(self._dimension(node.lhs), node.values)
            return _negated(test) if node.not_in else test
        if isinstance(node, butler.BinaryOp) and node.op in ("AND", "OR"):
            return _joined([self._compile(part) for part in operands(node, node.op)], node.op == "OR")
        if isinstance(node, butler.BinaryOp) and node.op in _COMPARISONS:
            for name, sign, other in (
                (node.lhs, node.op, node.rhs),
                (node.rhs, _MIRRORED[node.op], node.lhs),
            ):
                literal = _literal(other)
                if isinstance(name, butler.Identifier) and literal is not None:
                    return _comparison(self._dimension(name), sign, literal)
        raise _unsupported(node)

    def _dimension(self, identifier: butler.Identifier) -> str:
        """Return the dimension that an identifier names, and note it. Butler, too, ignores its case."""
        name = identifier.name.lower()
        if name not in self.dimensions:
            self.dimensions.append(name)
        return name
