"""Text from logs, made safe to show."""

from __future__ import annotations

import re

_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")


def printable(text: str) -> str:
    """Return a line with nothing in it that a terminal would act on."""
    if text.isprintable():
        return text
    plain = _ESCAPE_SEQUENCE.sub("", text).replace("\t", " ")
    return "".join(char if char.isprintable() else "\ufffd" for char in plain)
