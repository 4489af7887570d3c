"""What is left of an exception's message without the particulars of one quantum."""

from __future__ import annotations

import functools
import re

_MOST_WORDS = 24
_DEEPEST_NESTING = 4

_FROM_A_DIGIT_ON = re.compile(r"\d\w*")
_INNERMOST_BRACKETS = re.compile(r"\{[^{}]*\}|\[[^\[\]]*\]")
_OPEN_BRACKET = re.compile(r"[{\[]")
_QUOTED = re.compile(r"""(?<!\w)(?:'[^']*'|"[^"]*")""")
_NAME = re.compile(r"[A-Za-z_]{4,}")
# A word with a digit, a slash, "=", "@" or a dot inside is a number, an id, a path, a value or a host.
_PLAIN_WORD = re.compile(r"[^\d/\\=@.]{2,}")
_PUNCTUATION = ".,:;!?()<>'\"`+-"
_NUMBERS_IN_LETTERS = ("nan", "inf")
_BEFORE_A_HOST = ("host", "hostname", "node", "machine")


def _without_brackets(message: str) -> str:
    """Drop data ids and lists. One that is not closed was cut off with the end of the message."""
    for _ in range(_DEEPEST_NESTING):
        message, count = _INNERMOST_BRACKETS.subn(" ", message)
        if not count:
            break
    return _OPEN_BRACKET.split(message, maxsplit=1)[0]


def _name_or_placeholder(quoted: re.Match[str]) -> str:
    """Keep a name such as ``'psf_flux'``, since another column is another cause, but not ``'g'``."""
    text = quoted[0][1:-1]
    return text if _NAME.fullmatch(text) else "0"


def signature_of(message: str) -> str:
    """Return the words that a message has in common with those of other quanta that failed alike.

    For example, ``Only 3 objects in {visit: 7}`` gives ``only object in``.
    Cause numbers are derived from this, so a change here renumbers causes.
    """
    # With their numbers and ids made alike, most messages of one cause are worked out only once.
    return _signature_of(_FROM_A_DIGIT_ON.sub("0", message))


@functools.lru_cache(maxsize=1024)
def _signature_of(message: str) -> str:
    text = _QUOTED.sub(_name_or_placeholder, _without_brackets(message))
    kept: list[str] = []
    previous = ""
    for each in text.lower().split():
        word = each.strip(_PUNCTUATION)
        if _PLAIN_WORD.fullmatch(word) and word not in _NUMBERS_IN_LETTERS and previous not in _BEFORE_A_HOST:
            kept.append(word.removesuffix("s"))  # "1 star" is like "2 stars".
        previous = word
    # Each word counts once, so that the length of an enumeration does not matter.
    return " ".join(list(dict.fromkeys(kept))[:_MOST_WORDS])
