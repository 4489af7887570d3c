"""Text files that a reader never sees half-written."""

from __future__ import annotations

import contextlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO


def open_text(path: Path, mode: str = "r") -> TextIO:
    """Open a file as UTF-8 whatever the locale, keeping any other bytes."""
    return open(path, mode, encoding="utf-8", errors="surrogateescape", newline="\n")  # type: ignore[return-value]


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[TextIO]:
    """Write under a temporary name, and rename if the block succeeds."""
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with open_text(temporary, "x") as stream:
            yield stream
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Replace a file's contents in one step."""
    with replacing(path) as stream:
        stream.write(text)


def read_text(path: Path) -> str:
    """Return a whole file."""
    with open_text(path) as stream:
        return stream.read()


def read_tail(path: Path, size: int) -> str:
    """Return at most the last ``size`` bytes of a file, or "" without one."""
    try:
        if not path.is_file():  # Opening a pipe would block.
            return ""
        with open(path, "rb") as stream:
            stream.seek(max(0, stream.seek(0, os.SEEK_END) - size))
            return stream.read(size).decode(errors="replace")
    except OSError:
        return ""
