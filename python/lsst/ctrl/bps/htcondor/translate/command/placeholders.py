"""Cutting a command line into words, and finding the placeholders in them."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Callable, Mapping

from ...dag.quoting import Macro, checked_line
from ...errors import BadInputError

# The placeholders in angle brackets. bps marks all that follows a bare "$" as
# a variable, so "$HOME/data" arrives as "<ENV:HOME/data>". The name therefore
# ends where a shell's would, and the rest is text.
# A bracket that is never closed matches too, or the search would read to the
# end of the text again from each later one.
_IN_ANGLES = re.compile(
    r"""
    (?: <ENV: (?P<variable>[A-Za-z_]\w*)? (?P<rest>[^>\0]*)
      | <(?P<kind>FILE|WMS): (?P<name>[^>\0]*)
    ) (?P<close>>?)
    """,
    re.ASCII | re.VERBOSE,
)
# A ">" that comes before the next placeholder.
_ANOTHER_CLOSE = re.compile(r"[^<>]*>")
# The placeholders in braces: "{name}" or "${name}", and "{{name}}" for the text itself.
_IN_BRACES = re.compile(
    r"""
      \{\{ (?P<escaped>[A-Za-z_][\w.-]*) \}\}
    | (?P<dollar>\$?) \{ (?P<name>[A-Za-z_][\w.-]*) \}
    """,
    re.VERBOSE,
)
# A word is a run of plain text and quoted text. A quote that is left over was never closed.
_WORD = re.compile(r"""(?:[^ \t'"]+|'[^']*'|"[^"]*")+|(?P<open_quote>['"])""")
_QUOTED = re.compile(r"""'[^']*'|"[^"]*\"""")

# It must have no spaces, or HTCondor would put quotes around them.
EARLIER_STARTS = Macro("$$([NumJobStarts?:0])")
"""The value of ``<WMS:attemptNum>``, which the schedd fills in at each start."""


@dataclasses.dataclass(frozen=True, slots=True)
class Variable:
    """An environment variable, whose value is yet to be found."""

    name: str
    default: str | None = None
    """The default in ``${NAME:-default}``."""

    def value(self) -> str | None:
        """Return its value in the submitting shell, or `None` if it is not set.

        Our files are written as UTF-8, with any other bytes kept. The value is
        decoded in that same way, so the job gets the same bytes in any locale.
        """
        value = os.environb.get(self.name.encode())
        return None if value is None else value.decode("utf-8", errors="surrogateescape")

    def __str__(self) -> str:
        if self.default is None:
            return "${" + self.name + "}"
        return "${" + self.name + ":-" + self.default + "}"


Piece = str | Macro | Variable
"""A part of a word: plain text, or something that is filled in later."""


def names_in_braces(text: str) -> list[str]:
    """Return the name of each ``{name}`` in a text, once."""
    names = [match["name"] for match in _IN_BRACES.finditer(text) if match["name"]]
    return list(dict.fromkeys(names))


def _without_quotes(word: str) -> str:
    """Return a word without the quotes that group its parts."""
    return _QUOTED.sub(lambda match: match[0][1:-1], word)


class Expander:
    """Replaces placeholders, so that their values are never read as syntax.

    A file's path may hold spaces or quotes. So each value is set aside while
    the text is cut into words, and a marker stands in for it: its number
    between two NUL characters, which no real command line can contain.

    Parameters
    ----------
    locate_file : `~collections.abc.Callable`
        Returns what ``<FILE:name>`` stands for.
    find_setting : `~collections.abc.Callable`
        Returns the setting of a name, or `None`.
    """

    def __init__(self, locate_file: Callable[[str], str], find_setting: Callable[[str], object]) -> None:
        self._locate_file = locate_file
        self._find_setting = find_setting
        self._values: list[Piece] = []

    def _set_aside(self, piece: Piece) -> str:
        """Keep a value, and return the marker that stands in for it."""
        self._values.append(piece)
        return f"\0{len(self._values) - 1}\0"

    def _put_back(self, text: str) -> list[Piece]:
        """Return the pieces of a text, with each marker replaced by its value."""
        pieces: list[Piece] = []
        for index, part in enumerate(text.split("\0")):
            is_marker = index % 2 == 1
            pieces.append(self._values[int(part)] if is_marker else part)
        return pieces

    def _replace_variable(self, match: re.Match[str]) -> str:
        """Return the text that replaces ``<ENV:...>``."""
        name: str | None = match["variable"]
        rest: str = match["rest"]
        if name and rest.startswith(":-"):
            return self._set_aside(Variable(name, default=rest.removeprefix(":-")))
        # If the text had a ">" of its own, there is no telling which one bps added.
        if rest and _ANOTHER_CLOSE.match(match.string, match.end()):
            raise BadInputError(f"bps has garbled a '$' in {match.string!r}. Write names with braces.")
        if not name:  # The "$" was plain text, as in the regular expression "a$|b".
            return "$" + rest
        return self._set_aside(Variable(name)) + rest

    def _replace_angles(self, match: re.Match[str]) -> str:
        """Return the text that replaces a placeholder in angle brackets."""
        if not match["close"]:
            return match[0]
        if match["variable"] or match["rest"]:
            return self._replace_variable(match)
        if match["kind"] == "FILE":
            return self._set_aside(self._locate_file(match["name"]))
        if match[0] == "<WMS:attemptNum>":
            return self._set_aside(EARLIER_STARTS)
        raise BadInputError(
            f"{match[0]} is not a placeholder. Use <FILE:name>, <ENV:name> or <WMS:attemptNum>."
        )

    def _replace_braces(self, match: re.Match[str], job_values: Mapping[str, object]) -> str:
        """Return the text that replaces a placeholder in braces."""
        if match["escaped"]:
            return "{" + match["escaped"] + "}"
        dollar: str = match["dollar"]
        name: str = match["name"]
        if name == "wmsAttemptNum":
            value: object = EARLIER_STARTS
        elif name in job_values:
            value = job_values[name]
        elif dollar:  # It is a shell's variable, and none of ours.
            return match[0]
        else:
            # bps gives some jobs, such as that of "bps submitcmd", no values.
            value = self._find_setting(name)
            if value is None:
                raise BadInputError(
                    f"{match[0]} has no value. Set it, or write {{{match[0]}}} for the text itself."
                )

        if isinstance(value, Macro):
            return dollar + self._set_aside(value)
        text = "" if value is None else str(value).strip("\n")
        return dollar + checked_line(text)

    def text(self, text: str) -> list[Piece]:
        """Return the pieces of a text that is one value, in which quotes are text."""
        if "\0" in text:
            raise BadInputError(f"{text!r} has a NUL character, which HTCondor cannot pass on. Remove it.")
        return self._put_back(_IN_ANGLES.sub(self._replace_angles, text))

    def words(self, line: str, job_values: Mapping[str, object]) -> list[list[Piece]]:
        """Return the words of a command line, each as its pieces.

        Quotes group words, and a backslash is plain text. The value of a
        ``{name}`` is put in before the line is cut, so it may be several
        words, as options often are.
        """
        text = checked_line(line.strip("\n"))
        text = _IN_BRACES.sub(lambda match: self._replace_braces(match, job_values), text)
        text = _IN_ANGLES.sub(self._replace_angles, text)
        words = []
        for match in _WORD.finditer(text):
            if match["open_quote"]:
                raise BadInputError(
                    f"A {match[0]} is never closed in {line!r}. Close it, or put it in the other quotes."
                )
            words.append(self._put_back(_without_quotes(match[0])))
        return words


def variables_in(path: str) -> list[Piece]:
    """Return the pieces of a file's location, which may refer to variables but to no other file."""
    return Expander(lambda name: f"<FILE:{name}>", lambda name: None).text(path)
