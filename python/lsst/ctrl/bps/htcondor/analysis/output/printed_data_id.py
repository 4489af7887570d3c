"""A data id as the Butler prints it, such as ``{instrument: 'Cam', detector: 1}``."""

from __future__ import annotations

import ast
import re
from collections.abc import ItemsView, Iterator, Mapping

_ENTRY = re.compile(
    r"""
    (?:\{|,\ ) (?P<dimension>\w+) :\ (?:np\.\w+\()?
    (?: (?P<number>-?[0-9]{1,30}) | (?P<string> '(?:[^'\\]|\\.)*+' | "(?:[^"\\]|\\.)*+" ) )
    \)?
    """,
    re.VERBOSE,
)


def _unquoted(string: str) -> str:
    if "\\" in string:
        try:
            return str(ast.literal_eval(string))
        except (SyntaxError, ValueError):  # Then it was not Python that quoted it.
            pass
    return string[1:-1]


class PrintedDataId(Mapping[str, int | str]):
    """The values of a data id, by dimension.

    It keeps only the text, and parses that when it is asked. An outage can fail
    a million quanta, and few of their data ids are ever looked at.
    """

    __slots__ = ("text",)

    def __init__(self, text: str) -> None:
        self.text = text

    def _parsed(self) -> dict[str, int | str]:
        values: dict[str, int | str] = {}
        position = 0
        while entry := _ENTRY.match(self.text, position):
            number = entry["number"]
            values[entry["dimension"]] = int(number) if number else _unquoted(entry["string"])
            position = entry.end()
        return values

    def __getitem__(self, dimension: str) -> int | str:
        return self._parsed()[dimension]

    def __iter__(self) -> Iterator[str]:
        return iter(self._parsed())

    def __len__(self) -> int:
        return len(self._parsed())

    def __hash__(self) -> int:
        return hash(frozenset(self.items()))

    def __repr__(self) -> str:
        return repr(self._parsed())

    def items(self) -> ItemsView[str, int | str]:
        """Return the dimensions with their values, for the cost of one look-up."""
        return self._parsed().items()
