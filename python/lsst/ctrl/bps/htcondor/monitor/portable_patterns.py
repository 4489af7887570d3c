"""Whether a user's regular expression means the same to the oldest Python that the monitor runs on."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator
from re import _parser  # type: ignore[attr-defined]
from typing import Any

_NEWER_OPERATIONS = {
    "POSSESSIVE_REPEAT": "a possessive quantifier, such as *+ or ++",
    "ATOMIC_GROUP": "an atomic group, (?>...)",
}
_NEWER_ESCAPES = {r"\N": r"a character's name, \N{...}", r"\z": r"\z, for which \Z does the same"}


def _newer_parts(part: Any) -> Iterator[str]:
    """Yield what Python 3.6 lacks in a part of a parsed pattern."""
    if isinstance(part, _parser.SubPattern | list | tuple):
        if len(part) == 2 and part[0] is _parser.SUBPATTERN and part[1][1] & (re.ASCII | re.UNICODE):
            yield "the flag a or u for a group, as in (?a:...)"
        for each in part:
            yield from _newer_parts(each)
    elif (name := getattr(part, "name", None)) in _NEWER_OPERATIONS:
        yield _NEWER_OPERATIONS[name]


def why_not_portable(pattern: str) -> str | None:
    """Say why the monitor could not use a regular expression.

    Parameters
    ----------
    pattern : `str`
        A regular expression that this Python can compile.

    Returns
    -------
    reason : `str` or `None`
        A clause such as "it has an atomic group, ...", or `None` if the pattern works.
    """
    with warnings.catch_warnings(action="ignore"):
        newer = list(_newer_parts(_parser.parse(pattern)))
    newer += [_NEWER_ESCAPES[each] for each in re.findall(r"\\.", pattern) if each in _NEWER_ESCAPES]
    return f"it has {newer[0]}, and a worker's Python may be 3.6, which lacks that" if newer else None
