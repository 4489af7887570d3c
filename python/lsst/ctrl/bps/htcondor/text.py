"""Text from logs: making it safe to show, and finding what is alike."""

from __future__ import annotations

import re

_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_HAS_ID = re.compile(r"[\d/@]").search


def printable(text: str) -> str:
    """Return a line with nothing in it that a terminal would act on."""
    if text.isprintable():
        return text
    plain = _ESCAPE_SEQUENCE.sub("", text).replace("\t", " ")
    return "".join(char if char.isprintable() else "\ufffd" for char in plain)


def without_ids(text: str) -> str:
    """Return what a message has in common with others like it: the words with no number, path or slot."""
    return " ".join(word for word in text.split() if not _HAS_ID(word))
