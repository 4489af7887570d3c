"""Asking a Butler with a deadline."""

from __future__ import annotations

import queue
import threading
from collections.abc import Iterator

from ..errors import PluginError, UnreachableError
from ..text import mask_passwords

_LONGEST_ERROR = 300


def with_deadline(steps: Iterator[None], repository: str, patience: float) -> None:
    """Take some steps that ask a Butler. Raise `UnreachableError` if one fails, or takes too long.

    A call to a database or a file system that hangs cannot be interrupted. So a
    thread makes the calls, and is left behind if it has to be.
    """
    news: queue.SimpleQueue[Exception | bool] = queue.SimpleQueue()

    def take_steps() -> None:
        try:
            for _ in steps:
                news.put(True)
            news.put(False)
        except Exception as error:  # Each kind of registry and datastore has errors of its own.
            news.put(error)

    threading.Thread(target=take_steps, daemon=True).start()
    try:
        while (last := news.get(timeout=patience)) is True:
            pass
    except queue.Empty:
        raise UnreachableError(
            mask_passwords(f"The Butler {repository} has not answered within {patience:g} s.")
        ) from None
    if isinstance(last, PluginError):  # It is about the graph.
        raise last
    if isinstance(last, Exception):
        reason = mask_passwords(f"{type(last).__name__}: {last}").partition("\n")[0][:_LONGEST_ERROR]
        raise UnreachableError(
            f"The Butler {mask_passwords(repository)} could not be asked: {reason.rstrip('.')}."
        ) from last
