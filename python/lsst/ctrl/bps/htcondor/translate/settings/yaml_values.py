"""Values as people type them in YAML, checked and given their types.

Each function takes the setting's name, so that a refusal can say which
setting is wrong.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any, NoReturn

from lsst.daf.butler import Config

from ...errors import BadInputError

LARGEST_INTEGER = 2**31 - 1
"""The largest whole number that all of HTCondor's programs take."""

_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_CLOCK_TIME = re.compile(r"(\d+):([0-5]\d)(?::([0-5]\d))?")
_IDENTIFIER = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_TRUE_WORDS = ("true", "yes", "on", "1")
_FALSE_WORDS = ("false", "no", "off", "0")


def refuse(name: str, value: object, wanted: str) -> NoReturn:
    """Say which setting is wrong, and what would be right."""
    raise BadInputError(f"{name} must be {wanted}, not {value!r}.")


def is_unset(value: object) -> bool:
    """Say whether a value is one of the ways to write "nothing"."""
    if isinstance(value, str):
        return value.strip() in ("", "BPS_NONE")
    return value is None


def check_identifier(section: str, name: object) -> None:
    """Refuse a name that no attribute, variable or HTCondor setting can have."""
    if not _IDENTIFIER.fullmatch(str(name)):
        refuse(f"A name in {section}", name, "letters, digits and '_', with no digit first")


def check_one_line(name: str, value: str) -> None:
    """Refuse text that would run over into the next line of one of HTCondor's files."""
    if "\n" in value or "\r" in value or value.endswith("\\"):
        refuse(name, value, "one line that does not end in a backslash")


def _as_float(value: object) -> float:
    """Return the number that a value looks like, or NaN, which is in no range."""
    written = str(value).strip()
    return float(written) if _NUMBER.fullmatch(written) else math.nan


def number(name: str, value: object) -> float | None:
    """Return a number that is not negative, or `None` if it is unset."""
    if is_unset(value):
        return None
    result = _as_float(value)
    if not 0 <= result < math.inf:
        refuse(name, value, "a number, 0 or more")
    return result


def integer(name: str, value: object, low: int = 0, high: int = LARGEST_INTEGER) -> int | None:
    """Return a whole number from ``low`` to ``high``, or `None` if it is unset."""
    # The usual case comes first, for speed. isinstance() would let True through.
    if type(value) is int and low <= value <= high:
        return value
    if is_unset(value):
        return None
    result = _as_float(value)
    if not (low <= result <= high and result.is_integer()):
        refuse(name, value, f"a whole number from {low} to {high}")
    return int(result)


def flag(name: str, value: object, default: bool = False) -> bool:
    """Return a truth value, or ``default`` if it is unset."""
    if is_unset(value):
        return default
    word = str(value).strip().lower()
    if word not in _TRUE_WORDS + _FALSE_WORDS:
        refuse(name, value, "true or false")
    return word in _TRUE_WORDS


def text(name: str, value: object) -> str:
    """Return a single value as text, which is empty if the value is unset."""
    if isinstance(value, Mapping | list | tuple | set):
        refuse(name, value, "one piece of text")
    return "" if is_unset(value) else str(value)


def comparable(value: object) -> str:
    """Return text that is equal for values that mean the same, such as 2, 2.0 and "2"."""
    written = "" if is_unset(value) else str(value).strip()
    if _NUMBER.fullmatch(written):
        return str(Decimal(written).normalize())
    return written.lower() if written.lower() in ("true", "false") else written


def signed_integer(name: str, value: object) -> int | None:
    """Return a whole number that may be negative, or `None` if it is unset."""
    return integer(name, value, low=-LARGEST_INTEGER)


def seconds(name: str, value: object) -> int | None:
    """Return a time that is given in seconds, as minutes:seconds or as hours:minutes:seconds."""
    clock = _CLOCK_TIME.fullmatch(value) if isinstance(value, str) else None
    if clock:
        hours, minutes, rest = map(int, clock.groups() if clock[3] else ("0", clock[1], clock[2]))
        value = hours * 3600 + minutes * 60 + rest
    return integer(f"{name} (seconds)", value)


def exit_code(name: str, value: object) -> int | None:
    """Return an exit code, or `None` if it is unset."""
    return integer(name, value, high=255)


def exit_codes(name: str, value: object) -> tuple[int, ...]:
    """Return the codes in a list, in a single code, or in text such as "1, 2"."""
    items: list[object]
    if isinstance(value, str):
        items = list(re.split(r"[,\s]+", value.strip("[] ")))
    elif isinstance(value, list | tuple | set):
        items = list(value)
    else:
        items = [value]
    codes = [exit_code(name, item) for item in items]
    return tuple(code for code in codes if code is not None)


def mapping(name: str, value: object) -> dict[str, Any]:
    """Return a section as a plain dict, with no variable replaced."""
    if is_unset(value):
        return {}
    if isinstance(value, Config):
        return dict(value.toDict())
    if not isinstance(value, Mapping):
        refuse(name, value, "a section of 'name: value' lines")
    return dict(value)


def leaves(section: Mapping[Any, Any]) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Yield each value in a section and its subsections, after the keys that lead to it."""
    for key, value in section.items():
        if isinstance(value, Mapping):
            yield from (((key, *path), leaf) for path, leaf in leaves(value))
        else:
            yield (key,), value
