"""Numbers with their units."""

from __future__ import annotations


def duration(seconds: float) -> str:
    """Return a time in its handiest unit, such as "90s", "15m" or "2.5h"."""
    if seconds < 120:
        return f"{seconds:.0f}s"
    if seconds < 7200:
        return f"{seconds / 60:.0f}m"
    return f"{seconds / 3600:.1f}h"


def jobs(count: int) -> str:
    """Return "1 job" or "2 jobs"."""
    return "1 job" if count == 1 else f"{count:,} jobs"
