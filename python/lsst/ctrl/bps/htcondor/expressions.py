"""Users' text in ClassAd expressions."""

from __future__ import annotations

import classad2

from .errors import BadInputError

# HTCondor has two string syntaxes, which disagree about backslashes, and
# picks one by the route that an expression takes. This reads alike in both.
_BACKSLASH = r'substr("\\n", 0, 1)'


def string(text: str) -> str:
    """Return an expression whose value is exactly ``text``."""
    pieces = ['"' + piece.replace('"', '\\"') + '"' for piece in text.split("\\")]
    return pieces[0] if len(pieces) == 1 else "strcat(" + f", {_BACKSLASH}, ".join(pieces) + ")"


def checked(expression: str, what: str) -> str:
    """Return a user's expression in parentheses, if it parses on its own."""
    text = " ".join(expression.splitlines())
    try:
        # Bare, so that "a) || (b" fails; wrapped, so that trailing text does.
        classad2.ExprTree(text)
        classad2.ExprTree(f"({text})")
    except (classad2.ClassAdException, ValueError):
        raise BadInputError(
            f"{what} is not a valid ClassAd expression: {expression!r}. Check its quotes and parentheses."
        ) from None
    return f"({text})"


def all_of(*conditions: str | None) -> str:
    """Join the conditions that are given with ``&&``."""
    return " && ".join(f"({condition})" for condition in conditions if condition) or "true"


def any_of(*conditions: str | None) -> str:
    """Join the conditions that are given with ``||``."""
    return " || ".join(f"({condition})" for condition in conditions if condition) or "false"
