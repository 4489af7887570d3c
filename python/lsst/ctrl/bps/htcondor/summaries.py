"""Counts by label, packed into one string as bps passes them around."""

from __future__ import annotations

from collections.abc import Mapping


def summary_label(label: object) -> str:
    """Return a label without the characters at which bps cuts a summary."""
    return str(label).replace(":", "_").replace(";", "_")


def pack_counts(counts: Mapping[str, int]) -> str:
    """Return counts as a summary, such as ``isr:3;coadd:1``, in their own order."""
    return ";".join(f"{summary_label(label)}:{count}" for label, count in counts.items())


def unpack_counts(summary: str) -> dict[str, int]:
    """Return the counts in a summary, in its order.

    Summaries come from files and job ads that other programs may have written.
    A part with no count is left out, and the counts of a repeated label are
    added up. bps's own ``parse_count_summary`` raises for the first, and keeps
    only the last of the second.
    """
    counts: dict[str, int] = {}
    for part in summary.split(";"):
        label, colon, count = part.rpartition(":")
        if colon and count.isdecimal():
            counts[label] = counts.get(label, 0) + int(count)
    return counts
