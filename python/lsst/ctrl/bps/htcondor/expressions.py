"""Putting ClassAd expressions together, and users' text into them."""

from __future__ import annotations

import classad2

from .errors import BadInputError

# HTCondor has two string syntaxes, which disagree about backslashes, and picks
# one by the route that an expression takes. In both, this string begins with a
# backslash.
_BACKSLASH = r'substr("\\n", 0, 1)'


def evaluate_as_the_daemons_do() -> None:
    """Make ``classad2`` in this process give the results that a daemon would.

    On its own, ``classad2`` lacks functions such as ``split``, and does not
    look for a bare name such as ``Owner`` in the other ad of a match. Importing
    ``htcondor2`` supplies both, but no function to an expression that was
    parsed before. That import is late, as it complains on a machine without HTCondor.
    """
    import htcondor2  # noqa: F401


def string(text: str) -> str:
    """Return an expression whose value is exactly ``text``."""
    literals = ['"' + piece.replace('"', '\\"') + '"' for piece in text.split("\\")]
    if len(literals) == 1:
        return literals[0]
    return "strcat(" + f", {_BACKSLASH}, ".join(literals) + ")"


def validated(expression: str, what: str) -> str:
    """Return a user's expression on one line, or refuse it in the name of ``what``."""
    text = " ".join(expression.splitlines())
    try:
        # Alone, "a) || (b" fails to parse. In parentheses, text that trails an expression does.
        classad2.ExprTree(text)
        classad2.ExprTree(f"({text})")
    except (classad2.ClassAdException, ValueError):
        raise BadInputError(
            f"{what} is not a valid ClassAd expression: {expression!r}. Check its quotes and parentheses."
        ) from None
    return text


def checked(expression: str, what: str) -> str:
    """Return a `validated` expression in parentheses, ready to be part of another."""
    return f"({validated(expression, what)})"


def all_of(*conditions: str | None) -> str:
    """Join conditions with ``&&``, leaving out those that are empty or `None`."""
    return " && ".join(f"({condition})" for condition in conditions if condition) or "true"


def any_of(*conditions: str | None) -> str:
    """Join conditions with ``||``, leaving out those that are empty or `None`."""
    return " || ".join(f"({condition})" for condition in conditions if condition) or "false"
