"""Text in HTCondor's files, spelled so that it arrives unchanged.

Up to four readers see a job's argument: DAGMan's ``VARS`` parser, the submit
language's ``$(…)``, the argument syntax, and the schedd's ``$$(…)``.
"""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterable, Sequence

from .. import expressions
from ..errors import BadInputError

_NEEDS_NO_QUOTES = re.compile(r"[\w.,:/=+@%-]+", re.ASCII).fullmatch
_LINE_BREAK = re.compile(r"[\n\r\0]")
# What "$(DOLLAR)" cannot protect, because it is expanded again and again.
_HARD_DOLLAR = re.compile(r"\$\$|\$\(DOLLAR", re.IGNORECASE)


@dataclasses.dataclass(frozen=True, slots=True)
class Macro:
    """A reference that HTCondor is meant to expand, such as ``$(Cluster)``."""

    text: str


Word = Sequence[str | Macro]
"""One argument, as pieces of text and macros."""


def is_plain(text: str) -> bool:
    """Say whether a text means itself in a shell and in every file here."""
    return _NEEDS_NO_QUOTES(text) is not None


def one_line(text: str) -> str:
    """Return the text, if a line of a submit file can hold it."""
    if _LINE_BREAK.search(text):
        raise BadInputError(
            f"{text!r} has a line break, which HTCondor cannot pass on. Write it on one line."
        )
    return text


def literal(text: str) -> str:
    """Spell a value, such as a path, that has no quoting of its own."""
    if _HARD_DOLLAR.search(text) or text.endswith("\\") or text != text.strip():
        raise BadInputError(
            f"HTCondor cannot take {text!r}, for its '$$' or '$(DOLLAR', or its first or last character."
            " Rename it."
        )
    return one_line(text).replace("$", "$(DOLLAR)")


def inside_word(text: str) -> str:
    """Spell text that stands between the single quotes of an argument."""
    text = one_line(text).replace("'", "''").replace('"', '""')
    # A quote after a lone "$" keeps it from starting a macro.
    return "$$(DOLLARDOLLAR)".join(piece.replace("$", "'$'") for piece in text.split("$$"))


def _word(word: Word) -> str:
    pieces: list[str | Macro] = []
    for piece in word:
        if isinstance(piece, str) and pieces and isinstance(pieces[-1], str):
            pieces[-1] += piece
        elif piece != "":
            pieces.append(piece)
    if len(pieces) == 1 and isinstance(pieces[0], str) and is_plain(pieces[0]):
        return pieces[0]
    text = "".join(inside_word(piece) if isinstance(piece, str) else piece.text for piece in pieces)
    # The schedd does not see "$$(" after another "$", so it supplies that too.
    return "'" + text.replace("'$'$$(", "$$(bps_unset:$)$$(") + "'"


def words(items: Iterable[Word]) -> str:
    """Spell the value of ``arguments``, or of ``environment``."""
    return '"' + " ".join(map(_word, items)) + '"'


def attribute(value: object) -> str:
    """Spell a job attribute: a number, a truth value, or else text."""
    if isinstance(value, bool | int | float):
        return str(value).lower()
    text = one_line("" if value is None else str(value))
    if _HARD_DOLLAR.search(text) or text.endswith("\\"):
        return "strcat(" + ', "$", '.join(map(expressions.string, text.split("$"))) + ")"
    return '"' + text.replace('"', '\\"').replace("$", "$(DOLLAR)") + '"'


def variable(value: str) -> str:
    """Spell the value of a submit command for a ``VARS`` line."""
    return '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'


def script_word(text: str) -> str:
    """Spell an argument for ``etc/node.sh``, as ``SCRIPT`` has no quotes."""
    data = one_line(text).encode(errors="surrogateescape")
    return ":" + "".join(chr(byte) if is_plain(chr(byte)) else f"\\0{byte:03o}" for byte in data)
