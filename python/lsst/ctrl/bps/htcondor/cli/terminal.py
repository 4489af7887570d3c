"""Text for a terminal. Nothing from a run is read as markup or as a control code."""

from __future__ import annotations

from rich.text import Text

from ..text import printable


def plain(text: object, style: str = "") -> Text:
    """Return text that is shown as it is."""
    return Text(printable(str(text)), style)
