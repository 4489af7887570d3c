"""Building a record for each of a million jobs."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def in_bulk() -> Iterator[None]:
    """Put off the search for reference cycles, which our records do not have.

    Each search walks every object of the process, bps's whole graph included,
    and would take as long as the work. With several threads in here, the first
    to enter turns it back on.
    """
    if was_on := gc.isenabled():
        gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
