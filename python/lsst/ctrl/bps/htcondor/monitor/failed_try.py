"""Which rules the errors of a failed try match, and what the job's expressions are told about it."""

import os
import re
import signal
import time
import warnings

from . import interface
from .chirp import unquoted
from .error_line import spelled, without_password
from .final_errors import class_of, final_errors

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_LONGEST_ERROR, _LONGEST_MATCHED_ERROR = 600, 300  # An event holds 1,023 bytes.
_WIDEST_WORD = 70
_SECONDS_FOR_PATTERN = 2.0


class UsersPattern:
    """A regular expression that matches nothing if it does not compile, or once it has used up its time."""

    def __init__(self, quoted: bytes) -> None:
        self._pattern = unquoted(quoted)
        self._seconds_left = _SECONDS_FOR_PATTERN

    @staticmethod
    def _interrupt(number: int, frame: object) -> None:
        raise TimeoutError

    def search(self, text: str) -> "re.Match[str] | None":
        """Search a text, as `re.search` does."""
        if self._seconds_left <= 0:
            return None
        handler = signal.signal(signal.SIGVTALRM, self._interrupt)
        start = time.process_time()
        try:
            try:
                signal.setitimer(signal.ITIMER_VIRTUAL, self._seconds_left)
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")  # They would go to the job's output.
                    return re.search(self._pattern.decode(), text)
            finally:
                signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        except Exception:
            self._seconds_left = 0
            return None
        finally:
            signal.signal(signal.SIGVTALRM, handler)
            self._seconds_left -= time.process_time() - start


def _shortened(words: "list[str]") -> "list[str]":
    """Cut the middle out of long paths, which could fill the line before the reason comes."""
    half = _WIDEST_WORD // 2
    return [word if len(word) <= _WIDEST_WORD else f"{word[:half]}...{word[-half:]}" for word in words]


def _line_with(text: str, position: int) -> str:
    """Return the line of an exception that has a position in it, with its class, and spelled."""
    text = text.rstrip()
    start = text.rfind("\n", 0, position) + 1
    name = [text.partition(":")[0] + ":"] if start and class_of(text) else []
    words = name + [without_password(word) for word in text[start:].partition("\n")[0].split()]
    if not _fits(words):
        words = _shortened(words)
        # Words before the position give way, so that some are left after it.
        end = len(name) + len(text[start:position].split()) + 6
        first = max(1, end - _LONGEST_MATCHED_ERROR // 2)
        while first < end - 7 and not _fits([words[0], "...", *words[first:end]]):
            first += 1
        words = [words[0], *["..."] * (first > 1), *words[first:]]
    return spelled(" ".join(words), _LONGEST_MATCHED_ERROR)


def _fits(words: "list[str]") -> bool:
    line = " ".join(words)
    return len(line) <= _LONGEST_MATCHED_ERROR and len(spelled(line, 1 << 12)) <= _LONGEST_MATCHED_ERROR


def _summary(error: "list[str]") -> str:
    """Return an error in one line, after the innermost one, as the reports give it."""
    firsts = []
    for text in error[-1:] + error[:1] if len(error) > 1 else error:
        lines = [
            line.strip() for line in text.split("\n") if line.strip() and not line.startswith('  File "')
        ]
        firsts.append(" ".join(lines[: 2 if lines and lines[0].endswith(":") else 1]))
    words = [without_password(word) for word in " -> ".join(firsts).split(" ")]
    is_long = len(" ".join(words)) > _LONGEST_ERROR
    return spelled(" ".join(_shortened(words) if is_long else words), _LONGEST_ERROR)


class Rules:
    """The rules in a job's ad.

    Parameters
    ----------
    ad : `dict` [`str`, `bytes`]
        The job's attributes.
    command : `str`
        The job's command.
    """

    def __init__(self, ad: "dict[str, bytes]", command: str) -> None:
        patterns = enumerate(ad.get(interface.RETRY_PATTERNS, b"").split(), start=1)
        self._searches: list[tuple[int, Callable[[str], re.Match[str] | None]]] = [
            (number, UsersPattern(quoted).search) for number, quoted in patterns
        ]
        if ad.get(interface.KNOWS_OUTAGES) == b"true":
            from .passing_faults import PassingFaults

            self._searches.append((0, PassingFaults(command).search))
        self._places: dict[int, tuple[str, int]] = {}

    def _rule_of(self, error: "list[str]") -> "int | None":
        for number, search in self._searches:
            for text in reversed(error):  # The innermost exception has the plainest words.
                found = search(text)
                if found:
                    self._places[number] = text, found.start()
                    return number
        return None

    def apply(self, *paths: str) -> "tuple[set[int], str]":
        """Return the rules that a job's errors match, and the most telling error, spelled.

        The errors are those of the first output that has any.
        """
        for path in filter(os.path.isfile, paths):
            errors = final_errors(path, self._rule_of)
            matched = [number for number, _ in self._searches if number in errors]
            if matched:
                return set(matched), _line_with(*self._places[matched[0]])
            if errors:
                return set(), _summary(errors[None])
        return set(), ""

    def apply_to(self, error: str) -> "tuple[set[int], str]":
        """Do as `apply` does, for an error that the monitor has found itself."""
        number = self._rule_of([error])
        return set() if number is None else {number}, _line_with(error, 0)


def _integer(text: bytes) -> int:
    return int(text) if text.isdigit() else 0


def facts_of_try(
    ad: "dict[str, bytes]", seconds: float, matched: "set[int]", error: str
) -> "list[tuple[str, str]]":
    """Return the attributes that tell the job's expressions of a try, in the order in which to set them.

    Parameters
    ----------
    ad : `dict` [`str`, `bytes`]
        The job's attributes, as they were when the try started.
    seconds : `float`
        The time since then.
    matched : `set` [`int`]
        The rules that its errors have matched. If there are none, it has hung.
    error : `str`
        The error that matched, spelled.

    Returns
    -------
    facts : `list` [`tuple` [`str`, `str`]]
        Names, with their values as ClassAd expressions.
    """
    start = max(_integer(ad.get(name, b"")) for name in ("JobCurrentStartDate", "ShadowBday"))
    now = int(start + seconds if start else time.time())
    completions = _integer(ad.get("NumJobCompletions", b""))
    is_next = ad.get(interface.EXIT) == b"%d" % completions and ad.get(interface.HUNG) != b"true"
    row = ad if is_next and matched else {}
    earlier = dict(enumerate(map(int, re.findall(rb"\d+", row.get(interface.COUNTS, b"")))))
    rules = range(len(ad.get(interface.RETRY_PATTERNS, b"").split()) + 1)
    counts = [earlier.get(number, 0) + 1 if number in matched else 0 for number in rules]
    since = _integer(row.get(interface.SINCE, b"")) or now
    return [
        (interface.HUNG, "false" if matched else "true"),
        (interface.IN_A_ROW, str(_integer(row.get(interface.IN_A_ROW, b"")) + bool(matched))),
        (interface.COUNTS, "{" + ",".join(map(str, counts)) + "}"),
        (interface.SINCE, str(since)),
        (interface.LASTED, str(max(0, now - since))),
        (interface.TOTAL, str(_integer(ad.get(interface.TOTAL, b"")) + bool(matched))),
        (interface.ERROR, f'"{error}"'),
        (interface.EXIT, str(completions + 1)),
    ]
