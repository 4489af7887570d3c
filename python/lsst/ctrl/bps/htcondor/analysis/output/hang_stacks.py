"""The Python stacks that the monitor has kept in the output of a try that hung."""

from __future__ import annotations

import itertools

from ...monitor.interface import HANG_MARK
from .output_file import open_output
from .output_tail import showable

_REACH = 1 << 22
_MOST_LINES = 200


def read_stacks(paths: list[str]) -> list[str]:
    """Return what a hung try printed from the moment that it was stopped, or a line that says why not."""
    try:
        with open_output(paths) as output:
            start = output.last_offset_of(HANG_MARK, output.size, _REACH)
            if start is None:
                return ["Its output, with the stacks, is missing or was overwritten."]
            lines = list(
                itertools.islice(filter(str.strip, output.lines(start, output.size)), _MOST_LINES + 1)
            )
    except OSError as error:
        return [f"Its output, with the stacks, cannot be read: {error.strerror}."]
    return [*showable(lines[:_MOST_LINES]), *(["The rest is in its output."] if lines[_MOST_LINES:] else [])]
