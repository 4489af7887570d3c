"""Searching a job's output, whatever its size and content, in little memory.

All that we derive from an output is read here, so this is where passwords are masked.
"""

from __future__ import annotations

import contextlib
import os
import re
import stat
from collections.abc import Iterator

from ...text import mask_passwords

MOST_BYTES = 256 << 20
"""How much of an output is searched, counted from its end."""

_CHUNK_BYTES = 1 << 20
_TAIL_BYTES = 1 << 14
_PAGE_BYTES = 1 << 13
_WIDEST_LINE = 1 << 12
_LONGEST_URL = 1 << 11
_FIRST_WORD = re.compile(rb"\S{0,%d}" % _LONGEST_URL)
_FRAMES = re.compile(rb'most recent call last\):\n  File "[^\n]{0,1000}+\n(?:  [^\n]{0,1000}+\n)*+')


def _text(data: bytes) -> str:
    return mask_passwords(data.decode(errors="replace"))


def _without_last_word(line: bytes) -> bytes:
    """Drop the word in which a line was cut off. A password in half a URL could not be masked."""
    return line[: max(line.rfind(b" "), len(line) - _LONGEST_URL, 0)]


def _shortened(line: bytes, width: int) -> bytes:
    return line if len(line) <= width else _without_last_word(line[:width])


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
        start = max(end, found - _WIDEST_LINE)
        lines.append((end, chunk[start:found] + _shortened(chunk[found:stop], _WIDEST_LINE)))
    return lines[::-1]


class OutputFile:
    """An open output. Several files read as one, with a newline between them.

    Parameters
    ----------
    files : `list` [`tuple` [`int`, `int`]]
        The descriptor and the size of each file.
    """

    def __init__(self, files: list[tuple[int, int]]) -> None:
        self._files = files
        self.size = sum(size for _, size in files) + len(files) - 1
        self._searched = 0, b""
        """The offset and the bytes of the piece that `search` is in."""

    def _read(self, start: int, end: int) -> bytes:
        offset, chunk = self._searched
        if offset <= start and end <= offset + len(chunk):
            return chunk[start - offset : end - offset]
        pieces = []
        for descriptor, size in self._files:
            if start <= size and end >= 0:
                first, last = max(0, start), min(size, end)
                pieces.append(os.pread(descriptor, last - first, first) if last > first else b"")
            start, end = start - size - 1, end - size - 1
        return b"\n".join(pieces)

    def tail(self) -> str:
        """Return the end of the file."""
        start = max(0, self.size - _TAIL_BYTES)
        data = self._read(start, self.size)
        return _text(_FIRST_WORD.sub(b"", data, count=1) if start else data)  # It may be half a URL.

    def search(self, *markers: bytes) -> Iterator[tuple[bytes, int, str]]:
        """Yield the marker, the offset and the text of each line that has one of some markers.

        The lines of each marker come in order, and no later than the lines below
        them that have one of the later markers.
        """
        offset = max(0, self.size - MOST_BYTES)
        while offset < self.size:
            chunk = self._read(offset, offset + _CHUNK_BYTES)
            if not chunk:  # A new try has emptied the file.
                return
            end = len(chunk)
            if end == _CHUNK_BYTES:
                end = chunk.rfind(b"\n") + 1 or end
            self._searched = offset, chunk
            for marker in markers:
                for start, line in _lines_with(marker, chunk, end):
                    yield marker, offset + start, _text(line)
            offset += end
        self._searched = 0, b""

    def match(self, pattern: re.Pattern[bytes], offset: int) -> list[str] | None:
        """Return a pattern's groups, if it matches at an offset in the piece that `search` is in.

        No group may have a line break in it. One that took no part in the match is empty.
        """
        start, chunk = self._searched
        found = pattern.match(chunk, offset - start) if offset >= start else None
        return _text(b"\n".join(found.groups(b""))).split("\n") if found else None

    def last_offset_of(self, text: str, end: int, reach: int) -> int | None:
        """Return where the last line with some text starts, within ``reach`` bytes before ``end``."""
        for size in (_TAIL_BYTES, reach):  # It is nearly always close by.
            start = max(0, end - size)
            window = self._read(start, end)
            if (found := window.rfind(text.encode())) >= 0:
                return start + window.rfind(b"\n", 0, found) + 1
        return None

    def lines(self, start: int, end: int, with_frames: bool = True) -> Iterator[str]:
        """Yield the lines between two offsets, reading no more than is asked for. Long lines are cut.

        Without ``with_frames``, most of each traceback's frames are left out, which is much quicker.
        """
        unfinished = b""
        for offset in range(start, min(end, self.size), _PAGE_BYTES):
            page = self._read(offset, min(offset + _PAGE_BYTES, end))
            if not with_frames:
                page = _FRAMES.sub(b"most recent call last):\n  ...\n", page)
            *whole, unfinished = (unfinished + page).split(b"\n")
            unfinished = unfinished[: _WIDEST_LINE + 1]
            for line in whole:
                yield _text(_shortened(line, _WIDEST_LINE)).rstrip("\r")
        if unfinished:
            is_cut = end < self.size or len(unfinished) > _WIDEST_LINE
            yield _text(_without_last_word(unfinished) if is_cut else unfinished)


@contextlib.contextmanager
def open_output(paths: list[str]) -> Iterator[OutputFile]:
    """Open an output, and any standard error that is kept apart. No file, or an odd one, is empty.

    Raises
    ------
    OSError
        Raised if a file cannot be opened.
    """
    with contextlib.ExitStack() as stack:
        files = []
        for each in paths:
            descriptor = os.open(each, os.O_RDONLY | os.O_NONBLOCK)  # Opening a pipe would block.
            stack.callback(os.close, descriptor)
            status = os.fstat(descriptor)
            files.append((descriptor, status.st_size if stat.S_ISREG(status.st_mode) else 0))
        yield OutputFile(files)
