"""Numbers with their units."""

from __future__ import annotations

import time

AT_LEAST = ">="
"""What a table has before a figure that is a sample of memory, and no peak."""

AT_LEAST_LEGEND = f"A {AT_LEAST} marks the pool's sample. The peak was not measured, and may be far higher."


def duration(seconds: float) -> str:
    """Return a time in its handiest unit, such as "90s", "15m" or "2.5h"."""
    if seconds < 120:
        return f"{seconds:.0f}s"
    if seconds < 7200:
        return f"{seconds / 60:.0f}m"
    return f"{seconds / 3600:.1f}h"


def clock_time(when: float) -> str:
    """Return a moment in local time, such as "Mar 04 14:05:09"."""
    return time.strftime("%b %d %H:%M:%S", time.localtime(when))


def counted(count: int, noun: str) -> str:
    """Return words such as "1 run" or "2 runs"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def tries(count: int) -> str:
    """Return "1 try" or "2 tries"."""
    return "1 try" if count == 1 else f"{count:,} tries"


def jobs(count: int) -> str:
    """Return "1 job" or "2 jobs"."""
    return counted(count, "job")
