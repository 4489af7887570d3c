"""What stands before DAGMan's own words on each line of ``dagman.out``.

That is a time, in any form that ``DEBUG_TIME_FORMAT`` gives, and then whatever
``DAGMAN_DEBUG`` adds. The form can change once DAGMan has read its settings, so
we take it from two lines that every file has, one before that and one after::

    01/02/26 03:04:05 ******************************************************
    Jan  2 03:04:05.678 (pid:77) (D_ALWAYS) DAG Input file is run.dag
"""

from __future__ import annotations

import re
from pathlib import Path

from ...files import read_part

_HEAD = 1 << 16
_KNOWN_WORDS = ("*" * 20, "DAG Input file is ")
_USUAL_EXAMPLE = "01/02/26 03:04:05 "
_ADDITIONS = r"(?:\((?:D_|(?:fd|pid|tid|cid|bt):)[\w:|]*+\) )*+"

_USUAL = re.compile(r"\d\d/\d\d/\d\d \d\d:\d\d:\d\d(?:\.\d++)? ")
_ADDITION = re.compile(r"\((?:D_|(?:fd|pid|tid|cid|bt):)")
_PIECE = re.compile(r"(?P<word>\w++)|(?P<spaces> ++)|(?P<sign>[-+])|.")
_PATTERNS = {"word": r"\w++", "spaces": " ++", "sign": "[-+]"}


def unusual_prefixes(path: Path) -> list[str]:
    """Return examples of how a file's lines begin, if that is not HTCondor's usual time and nothing else."""
    head = read_part(path, 0, _HEAD).decode(errors="replace")
    prefixes = [head.partition(words)[0].rpartition("\n")[2] for words in _KNOWN_WORDS if words in head]
    return [prefix for prefix in prefixes if prefix and not _USUAL.fullmatch(prefix)]


def _like(time: str) -> str:
    """Return the pattern for all times of one form, given one of them with the spaces that follow it."""
    if _USUAL.fullmatch(time):
        return _USUAL.pattern
    words = time.strip(" ")
    pieces = [_PATTERNS.get(each.lastgroup or "") or re.escape(each[0]) for each in _PIECE.finditer(words)]
    # A day may be padded with a space. Those at the end are counted, as DAGMan's words may have more.
    return f" *+{''.join(pieces)}{time[len(time.rstrip(' ')) :]}" if words else time


def prefix_pattern(path: Path) -> re.Pattern[str]:
    """Return the pattern for the start of a file's lines. Its one group is the time."""
    times = [_USUAL_EXAMPLE, *(_ADDITION.split(prefix)[0] for prefix in unusual_prefixes(path))]
    longest_first = sorted(times, key=len, reverse=True)
    # HTCondor 23.9 ends some errors with a tab and no line break, so the next line begins with that.
    return re.compile(f"^\t?({'|'.join(map(_like, longest_first))}){_ADDITIONS}", re.MULTILINE)
