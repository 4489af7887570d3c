"""The variables of the submitting shell that a job refers to as ``<ENV:name>``."""

from __future__ import annotations

from collections.abc import Iterable

from ...dag.quoting import Macro
from ...errors import BadInputError
from ..run_context import Context
from .placeholders import Piece, Variable


def _resolved(piece: Piece) -> Piece:
    """Return a variable that has text as it is, and the text that stands for any other."""
    if not isinstance(piece, Variable):
        return piece
    value = piece.value()
    if value is None and piece.default is None:
        raise BadInputError(
            f"It refers to the environment variable {piece.name}, which is not set."
            f" Export it, or write ${{{piece.name}:-}} if empty text is meant."
        )
    return Variable(piece.name) if value else piece.default or ""


def in_argument(word: Iterable[Piece]) -> list[Piece]:
    """Return a word in which each variable that is left has a value. An unset one is refused."""
    return list(map(_resolved, word))


def in_environment(context: Context, word: Iterable[Piece]) -> list[Piece]:
    """Do as `in_argument` does, but take an unset variable for empty text, as a shell would."""
    pieces = []
    for piece in word:
        if isinstance(piece, Variable) and piece.default is None and piece.value() is None:
            context.warn(f"The environment variable {piece.name} is not set, so jobs get empty text for it.")
        else:
            pieces.append(piece)
    return in_argument(pieces)


def _text(piece: Piece) -> str:
    if isinstance(piece, Macro):
        raise BadInputError("<WMS:attemptNum> is known only in arguments and environment. Remove it.")
    return piece if isinstance(piece, str) else piece.value() or ""


def in_path(word: Iterable[Piece]) -> str:
    """Return the path of a program or file, which has to be known now and is no secret."""
    return "".join(map(_text, in_argument(word)))


def for_launcher(context: Context, piece: Piece) -> str | Macro:
    """Have a variable put in the values file, and return the text that the launcher replaces by it."""
    if not isinstance(piece, Variable):
        return piece
    context.plan.variable_names.add(piece.name)
    return f"<ENV:{piece.name}>"
