"""Pausing Python's garbage collector while a record is built for each of a million jobs."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def in_bulk() -> Iterator[None]:
    """Put off the search for reference cycles, which our records do not have.

    Each search walks every object of the process, bps's whole graph included,
    and the searches would take as long as the work. If several threads are in
    here, the one that came first turns the collector back on when it leaves.
    """
    was_enabled = gc.isenabled()
    if was_enabled:
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
