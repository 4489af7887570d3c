"""Pieces of HTML. Nothing from a run is read as markup."""

from __future__ import annotations

from collections.abc import Iterable
from html import escape

from ...text import printable

_MOST_NOTES = 50


def safe(text: object) -> str:
    """Return text that is shown as it is, in an element or in an attribute."""
    return escape(printable(str(text)))


def notes(texts: Iterable[str]) -> str:
    """Return a box for each distinct note."""
    distinct = list(dict.fromkeys(texts))
    shown = distinct[:_MOST_NOTES]
    if len(distinct) > len(shown):
        shown.append(f"{len(distinct) - len(shown):,} more notes are left out.")
    return "".join(f'<p class="note">{safe(text)}</p>' for text in shown)


def table(headings: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    """Return a table, which scrolls sideways on a narrow screen. The cells must be HTML already."""
    head = "".join(f"<th>{safe(heading)}</th>" for heading in headings)
    body = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows)
    return f'<div class="table"><table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>'


def bar(pieces: Iterable[tuple[str, float, str]], share: float = 1.0) -> str:
    """Return a stacked bar that fills a share of the width. A piece is a CSS class, a size and a tooltip."""
    inside = "".join(
        f'<i class="{style}" style="flex:{size}" title="{safe(title)}"></i>'
        for style, size, title in pieces
        if size
    )
    return f'<div class="bar" style="width:{100 * share:.1f}%">{inside}</div>'
