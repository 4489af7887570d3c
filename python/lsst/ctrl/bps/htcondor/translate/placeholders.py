"""Cutting a command line into words, and finding the placeholders in them."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Mapping

from ..dag.quoting import Macro, one_line
from ..errors import BadInputError

# bps marks all that follows a bare "$" as a variable: "$HOME/data" arrives as
# "<ENV:HOME/data>". So the name ends where a shell's would, and the rest is text.
_PLACEHOLDER = re.compile(
    r"<ENV:(?P<env>[A-Za-z_]\w*)?(?P<rest>[^>\0]*)>|<(?P<kind>FILE|WMS):(?P<name>[^>\0]*)>", re.ASCII
)
_NAME = r"[A-Za-z_][\w.-]*"
_VALUE = re.compile(rf"\{{\{{({_NAME})\}}\}}|(\$?)\{{({_NAME})\}}")
_WORD = re.compile(r"""(?:[^ \t'"]+|'[^']*'|"[^"]*")+|(['"])""")
_QUOTED = re.compile(r"""'([^']*)'|"([^"]*)\"""")

# No spaces: HTCondor would put quotes around them.
ATTEMPT = Macro("$$([NumJobStarts?:0])")


@dataclasses.dataclass(frozen=True, slots=True)
class Variable:
    """An environment variable, whose value is yet to be found."""

    name: str
    default: str | None = None
    """From ``${NAME:-default}``."""

    def __str__(self) -> str:
        return f"${{{self.name}}}" if self.default is None else f"${{{self.name}:-{self.default}}}"


Piece = str | Macro | Variable


def value_names(text: str) -> list[str]:
    """Return the names of the ``{name}`` placeholders in a text."""
    return list(dict.fromkeys(match[3] for match in _VALUE.finditer(text) if match[3]))


class Expander:
    """Replaces placeholders, so that their values are never read as syntax.

    While a text is cut up, a NUL-delimited number stands in for each value.
    """

    def __init__(self, locate: Callable[[str], str], setting: Callable[[str], object]) -> None:
        self._locate, self._setting = locate, setting
        self._held: list[Piece] = []

    def _hold(self, piece: Piece) -> str:
        self._held.append(piece)
        return f"\0{len(self._held) - 1}\0"

    def _replace(self, match: re.Match[str]) -> str:
        if (rest := match["rest"]) is not None and (rest or match["env"]):
            if match["env"] and rest.startswith(":-"):
                return self._hold(Variable(match["env"], rest[2:]))
            if rest and ">" in match.string[match.end() :].partition("<")[0]:
                raise BadInputError(f"bps has garbled a '$' in {match.string!r}. Write names with braces.")
            return (self._hold(Variable(match["env"])) if match["env"] else "$") + str(rest)
        if match["kind"] == "FILE":
            return self._hold(self._locate(match["name"]))
        if match[0] == "<WMS:attemptNum>":
            return self._hold(ATTEMPT)
        raise BadInputError(f"{match[0]} is no placeholder. Use <FILE:name>, <ENV:name> or <WMS:attemptNum>.")

    def _release(self, text: str) -> list[Piece]:
        return [self._held[int(part)] if index % 2 else part for index, part in enumerate(text.split("\0"))]

    def text(self, text: str) -> list[Piece]:
        """Return the pieces of a text that is one value, quotes and all."""
        if "\0" in text:
            one_line(text)
        return self._release(_PLACEHOLDER.sub(self._replace, text))

    def words(self, line: str, known: Mapping[str, object]) -> list[list[Piece]]:
        """Return a command line's words. Quotes group; a backslash is text.

        A value from ``known`` may be several words, as options often are.
        """

        def value(match: re.Match[str]) -> str:
            escaped, dollar, name = match.groups()
            if escaped:
                return f"{{{escaped}}}"
            # bps gives some jobs, such as that of "bps submitcmd", no values.
            item = known[name] if name in known else None if dollar else self._setting(name)
            if name == "wmsAttemptNum" or isinstance(item, Macro):
                return str(dollar) + self._hold(item if isinstance(item, Macro) else ATTEMPT)
            if name in known or item is not None:
                return str(dollar) + one_line("" if item is None else str(item).strip("\n"))
            if dollar:
                return match[0]
            raise BadInputError(
                f"{match[0]} has no value. Set it, or write {{{match[0]}}} for the text itself."
            )

        filled = _PLACEHOLDER.sub(self._replace, _VALUE.sub(value, one_line(line.strip("\n"))))
        words = []
        for match in _WORD.finditer(filled):
            if match[1]:
                raise BadInputError(
                    f"A {match[1]} is never closed in {line!r}. Close it, or put it in the other quotes."
                )
            words.append(self._release(_QUOTED.sub(lambda m: m[1] or m[2] or "", match[0])))
        return words
