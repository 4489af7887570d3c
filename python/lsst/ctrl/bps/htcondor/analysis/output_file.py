"""Searching a job's output, whatever its size and content, in little memory."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Iterator

MOST_BYTES = 256 << 20
"""How much of an output is searched, counted from its end."""

_CHUNK_BYTES = 1 << 20
_TAIL_BYTES = 1 << 14
_PAGE_BYTES = 1 << 13
_WIDEST_LINE = 1 << 12


def _lines_with(marker: bytes, chunk: bytes, end: int) -> list[tuple[int, bytes]]:
    """Return the start and the text of each line before ``end`` that has a marker, in their order."""
    # The search goes backwards for speed. On logs, rfind is twice as fast as find, and a pattern is
    # slower than either.
    lines = []
    while (found := chunk.rfind(marker, 0, end)) >= 0:
        stop = chunk.find(b"\n", found, end)
        if stop < 0:
            stop = end
        end = chunk.rfind(b"\n", 0, found) + 1
        # A progress bar can put any amount of text before a record, on the same line.
        lines.append((end, chunk[max(end, found - _WIDEST_LINE) : min(stop, found + _WIDEST_LINE)]))
    return lines[::-1]


class OutputFile:
    """An open output file."""

    def __init__(self, descriptor: int, size: int) -> None:
        self._descriptor = descriptor
        self.size = size

    def tail(self) -> str:
        """Return the end of the file."""
        start = max(0, self.size - _TAIL_BYTES)
        return os.pread(self._descriptor, self.size - start, start).decode(errors="replace")

    def search(self, *markers: bytes) -> Iterator[tuple[bytes, int, str]]:
        """Yield the marker, the offset and the text of each line that has one of some markers.

        The lines of each marker come in order, and no later than the lines below
        them that have one of the later markers.
        """
        offset = max(0, self.size - MOST_BYTES)
        while offset < self.size:
            chunk = os.pread(self._descriptor, _CHUNK_BYTES, offset)
            if not chunk:  # A new try has emptied the file.
                return
            end = len(chunk)
            if end == _CHUNK_BYTES:
                end = chunk.rfind(b"\n") + 1 or end
            for marker in markers:
                for start, line in _lines_with(marker, chunk, end):
                    yield marker, offset + start, line.decode(errors="replace")
            offset += end

    def last_offset_of(self, text: str, end: int, reach: int) -> int | None:
        """Return where the last line with some text starts, within ``reach`` bytes before ``end``."""
        for size in (_TAIL_BYTES, reach):  # It is nearly always close by.
            start = max(0, end - size)
            window = os.pread(self._descriptor, end - start, start)
            if (found := window.rfind(text.encode())) >= 0:
                return start + window.rfind(b"\n", 0, found) + 1
        return None

    def lines(self, start: int, end: int) -> Iterator[str]:
        """Yield the lines between two offsets, reading no more than is asked for. Long lines are cut."""
        unfinished = b""
        for offset in range(start, min(end, self.size), _PAGE_BYTES):
            page = os.pread(self._descriptor, min(_PAGE_BYTES, end - offset), offset)
            *whole, unfinished = (unfinished + page).split(b"\n")
            unfinished = unfinished[:_WIDEST_LINE]
            for line in whole:
                yield line[:_WIDEST_LINE].decode(errors="replace").rstrip("\r")
        if unfinished:
            yield unfinished.decode(errors="replace")


@contextlib.contextmanager
def open_output(path: str) -> Iterator[OutputFile]:
    """Open an output. What is not a regular file counts as empty.

    Raises
    ------
    OSError
        Raised if the file cannot be opened.
    """
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # Opening a pipe would block.
    try:
        status = os.fstat(descriptor)
        yield OutputFile(descriptor, status.st_size if stat.S_ISREG(status.st_mode) else 0)
    finally:
        os.close(descriptor)
