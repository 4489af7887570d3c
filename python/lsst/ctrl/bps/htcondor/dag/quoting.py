"""Text in HTCondor's files, spelled so that it arrives unchanged.

Up to four readers see a job's argument, one after the other:

1. DAGMan reads the ``VARS`` line, in which backslashes escape (`variable`).
2. The submit language expands ``$(...)``.
3. The value is cut into words, by quotes that are escaped by doubling (`words`).
4. The schedd expands ``$$(...)`` each time the job starts.
"""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterable, Sequence

from .. import expressions
from ..errors import BadInputError

_PLAIN = re.compile(r"[\w.,:/=+@%-]+", re.ASCII)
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
    return _PLAIN.fullmatch(text) is not None


def checked_line(text: str) -> str:
    """Return the text, or refuse it if no line of a submit file can hold it."""
    if _LINE_BREAK.search(text):
        raise BadInputError(
            f"{text!r} has a line break, which HTCondor cannot pass on. Write it on one line."
        )
    return text


def literal(text: str) -> str:
    """Spell a value, such as a path, that has no quoting of its own."""
    if _HARD_DOLLAR.search(text):
        raise BadInputError(f"HTCondor cannot take {text!r}, because it has '$$' or '$(DOLLAR'. Rename it.")
    if text.endswith("\\") or text != text.strip():
        raise BadInputError(
            f"HTCondor cannot take {text!r}, because it ends in a backslash, or begins or ends with"
            " white space. Rename it."
        )
    return checked_line(text).replace("$", "$(DOLLAR)")


def inside_word(text: str) -> str:
    """Spell text that stands between the single quotes of an argument."""
    text = checked_line(text).replace("'", "''").replace('"', '""')
    # A lone "$" goes outside the quotes. The quote that then follows it keeps it from starting a macro.
    between_double_dollars = [piece.replace("$", "'$'") for piece in text.split("$$")]
    return "$$(DOLLARDOLLAR)".join(between_double_dollars)


def _joined(word: Word) -> list[str | Macro]:
    """Join a word's neighbouring pieces of text, so that a "$$" across two of them is seen."""
    pieces: list[str | Macro] = []
    texts: list[str] = []
    for piece in word:
        if isinstance(piece, str):
            texts.append(piece)
        else:
            pieces += ["".join(texts), piece]
            texts = []
    pieces.append("".join(texts))
    return [piece for piece in pieces if piece != ""]


def _spell_word(word: Word) -> str:
    """Spell one argument, in single quotes unless it is plain."""
    pieces = _joined(word)
    if len(pieces) == 1 and isinstance(pieces[0], str) and is_plain(pieces[0]):
        return pieces[0]
    text = "".join(inside_word(piece) if isinstance(piece, str) else piece.text for piece in pieces)
    # The schedd does not see "$$(" straight after another "$". So it is made to
    # supply that "$" itself, as the default of an attribute that is never set.
    text = text.replace("'$'$$(", "$$(bps_unset:$)$$(")
    return f"'{text}'"


def words(items: Iterable[Word]) -> str:
    """Spell the value of ``arguments``, or of ``environment``."""
    return '"' + " ".join(map(_spell_word, items)) + '"'


def attribute(value: object) -> str:
    """Spell a job attribute: a number, a truth value, or else text."""
    if isinstance(value, bool | int | float):
        return str(value).lower()
    text = checked_line("" if value is None else str(value))
    if _HARD_DOLLAR.search(text) or text.endswith("\\"):
        # No single string can carry this, so the job's ad puts it together from pieces.
        between_dollars = [expressions.string(piece) for piece in text.split("$")]
        return "strcat(" + ', "$", '.join(between_dollars) + ")"
    return '"' + text.replace('"', '\\"').replace("$", "$(DOLLAR)") + '"'


def variable(value: str) -> str:
    """Spell the value of a submit command for a ``VARS`` line."""
    return '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _with_octal_escapes(text: str) -> str:
    """Replace each byte that is not plain by an escape that ``printf %b`` undoes."""
    escaped = []
    for byte in checked_line(text).encode(errors="surrogateescape"):
        character = chr(byte)
        escaped.append(character if is_plain(character) else f"\\0{byte:03o}")
    return "".join(escaped)


def script_word(text: str) -> str:
    """Spell an argument for ``etc/node.sh``, as DAGMan's ``SCRIPT`` line has no quotes.

    The colon in front keeps an empty argument from vanishing.
    """
    return ":" + _with_octal_escapes(text)


def script_path_in_run(relative_path: str) -> str:
    """Spell an argument to which ``etc/node.sh`` adds the run directory, wherever that is by then."""
    return "@" + _with_octal_escapes(relative_path)
