"""Values as people type them in YAML, checked and given their types."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import Any, NoReturn

from lsst.daf.butler import Config

from ..errors import BadInputError

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_TRUTH = {
    "true": True,
    "yes": True,
    "on": True,
    "1": True,
    "false": False,
    "no": False,
    "off": False,
    "0": False,
}


def refuse(name: str, value: object, wanted: str) -> NoReturn:
    """Say which setting is wrong, and what would be right."""
    raise BadInputError(f"{name} must be {wanted}, not {value!r}.")


def is_unset(value: object) -> bool:
    """Say whether a value is one of the ways to write "nothing"."""
    return value is None or (isinstance(value, str) and value.strip() in ("", "BPS_NONE"))


def _as_float(value: object) -> float:
    return float(str(value)) if _NUMBER.fullmatch(str(value).strip()) else math.nan


def number(name: str, value: object) -> float | None:
    """Return a number that is not negative, or `None` if it is unset."""
    if is_unset(value):
        return None
    if not 0 <= (result := _as_float(value)) < math.inf:
        refuse(name, value, "a number, 0 or more")
    return result


def integer(name: str, value: object, low: int = 0, high: int = 2**31 - 1) -> int | None:
    """Return a whole number in a range, or `None` if it is unset."""
    if type(value) is int and low <= value <= high:
        return value
    if is_unset(value):
        return None
    if not (low <= (result := _as_float(value)) <= high and result.is_integer()):
        refuse(name, value, f"a whole number from {low} to {high}")
    return int(result)


def flag(name: str, value: object, default: bool = False) -> bool:
    """Return a truth value."""
    if is_unset(value):
        return default
    if (result := _TRUTH.get(str(value).strip().lower())) is None:
        refuse(name, value, "true or false")
    return result


def text(name: str, value: object) -> str:
    """Return a single value as text, "" if it is unset."""
    if isinstance(value, Mapping | list | tuple | set):
        refuse(name, value, "one piece of text")
    return "" if is_unset(value) else str(value)


def exit_codes(name: str, value: object) -> tuple[int, ...]:
    """Return the codes in a list, in a single code, or in "1, 2"."""
    if isinstance(value, str):
        value = re.split(r"[,\s]+", value.strip("[] "))
    items = value if isinstance(value, list | tuple | set) else [value]
    return tuple(code for item in items if (code := integer(name, item, high=255)) is not None)


def mapping(name: str, value: object) -> dict[str, Any]:
    """Return a section as a plain dict, with no variable replaced."""
    if is_unset(value):
        return {}
    if isinstance(value, Config):
        return dict(value.toDict())
    if not isinstance(value, Mapping):
        refuse(name, value, "a section of 'name: value' lines")
    return dict(value)
