"""What the job's expressions are told about a try that has failed or hung."""

import re
import time

from . import interface
from .error_line import error_in_output, spelled

_LONGEST_ERROR = 300
_PASSING = re.compile("Stale file handle|Input/output error|Connection refused")


def _integer(text: bytes) -> int:
    return int(text) if text.isdigit() else 0


def facts_of_try(
    ad: "dict[str, bytes]", now: int, matched: "list[bool]", error: str
) -> "list[tuple[str, str]]":
    """Return the attributes to set, in order, given which rules have matched. If none has, the try hung."""
    completions = _integer(ad.get("NumJobCompletions", b""))
    is_hung = not any(matched)
    is_next = ad.get(interface.EXIT) == b"%d" % completions and ad.get(interface.HUNG) != b"true"
    row = ad if is_next and not is_hung else {}
    earlier = [_integer(each.strip()) for each in row.get(interface.COUNTS, b"").strip(b"{}").split(b",")]
    counts = [count + 1 if has else 0 for has, count in zip(matched, earlier + [0] * len(matched))]
    since = _integer(row.get(interface.SINCE, b"")) or now
    return [
        (interface.HUNG, str(is_hung).lower()),
        (interface.IN_A_ROW, str(_integer(row.get(interface.IN_A_ROW, b"")) + (not is_hung))),
        (interface.COUNTS, "{" + ",".join(map(str, counts)) + "}"),
        (interface.SINCE, str(since)),
        (interface.LASTED, str(max(0, now - since))),
        (interface.TOTAL, str(_integer(ad.get(interface.TOTAL, b"")) + (not is_hung))),
        (interface.ERROR, f'"{error}"'),
        (interface.EXIT, str(completions + 1)),
    ]


def describe(ad: "dict[str, bytes]", seconds: float, is_hung: bool) -> "tuple[str, list[tuple[str, str]]]":
    """Return the error of a try that has run for some seconds, and the attributes to set."""
    from urllib.parse import unquote

    patterns = [unquote(each.decode()) for each in ad.get(interface.RETRY_PATTERNS, b"").split()]
    start = _integer(ad.get("JobCurrentStartDate", b""))
    now = int(start + seconds if start else time.time())
    matched = [False] * (len(patterns) + 1)
    if is_hung:
        return "", facts_of_try(ad, now, matched, "")
    error = error_in_output()
    rules = [number for number, pattern in enumerate(patterns, start=1) if re.search(pattern, error)]
    if ad.get(interface.KNOWS_OUTAGES) == b"true" and _PASSING.search(error):
        rules.append(0)
    if not rules:
        return spelled(error), []
    matched[rules[0]] = True
    error = spelled(error, _LONGEST_ERROR)
    return error, facts_of_try(ad, now, matched, error)
