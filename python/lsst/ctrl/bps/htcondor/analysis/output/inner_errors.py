"""What an exception says together with the exceptions inside it."""

from __future__ import annotations

import sys
from collections.abc import Iterator

from .message_signature import signature_of, wrapped_message
from .tracebacks import Traceback

_WIDEST_INNER_ERROR = 200
_WIDEST_WORD = 70
_DEEPEST_CHAIN = 10

# Code catches these to find out whether something is there. They seldom say why it then failed.
_PROBES = ("KeyError", "IndexError", "AttributeError", "StopIteration")


def _with_short_paths(error: str) -> str:
    """Cut the middle out of a long error's paths, which could fill the line before the reason comes."""
    if len(error) <= _WIDEST_INNER_ERROR:
        return error
    half = _WIDEST_WORD // 2
    words = error.split(" ")
    return " ".join(word if len(word) <= _WIDEST_WORD else f"{word[:half]}…{word[-half:]}" for word in words)


def as_printed(exception: str, message: str) -> str:
    """Return an exception and its message, as the end of a traceback has them."""
    return ": ".join(filter(None, (exception, message)))


def innermost_first(inner_error: str, error: str) -> str:
    """Return an error after the one that led to it, as in ``OSError: full -> RuntimeError: not written``."""
    error = _with_short_paths(error)
    return f"{inner_error} -> {error}" if inner_error else error


def _inside(outer: Traceback | None) -> Iterator[tuple[Traceback, bool]]:
    """Yield the exceptions inside one, from the outside in, each with whether it was only a probe."""
    for _ in range(_DEEPEST_CHAIN):
        if outer is None or (inner := outer.inner()) is None:
            return
        yield inner, inner is outer.earlier and outer.came_while_handling and inner.exception in _PROBES
        outer = inner


def look_inside(message: str, traceback: Traceback | None) -> tuple[str, str]:
    """Return the innermost error of an exception, or "", and a signature that covers all of its errors.

    Parameters
    ----------
    message : `str`
        The exception's message.
    traceback : `Traceback` or `None`
        Its traceback. Without one, only the message can hold another error.

    Returns
    -------
    inner_error : `str`
        Such as ``OSError: [Errno 122] Disk quota exceeded``.
    signature : `str`
        That of the message, followed by the class and the signature of each exception inside.
    """
    inner_error, signature = wrapped_message(message), signature_of(message)
    for inner, is_probe in _inside(traceback) if traceback else ():
        said = inner.message
        signature = sys.intern(f"{signature} < {inner.exception} {signature_of(said)}")
        if not is_probe:
            inner_error = as_printed(inner.exception, said)
    return _with_short_paths(inner_error)[:_WIDEST_INNER_ERROR], signature
