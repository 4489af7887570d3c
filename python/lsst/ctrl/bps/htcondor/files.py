"""Reading files, and writing them so that a reader never sees one half-written."""

from __future__ import annotations

import contextlib
import os
import stat
import uuid
from collections.abc import Iterable, Iterator
from importlib import resources
from pathlib import Path
from typing import BinaryIO, TextIO

PRIVATE = 0o600
"""The mode of a file that only its owner may read."""

_AS_THE_UMASK_ALLOWS = 0o666


def open_text(path: Path | int, mode: str = "r") -> TextIO:
    """Open a file as UTF-8 whatever the locale, keeping any other bytes."""
    return open(path, mode, encoding="utf-8", errors="surrogateescape", newline="\n")  # type: ignore[return-value]


@contextlib.contextmanager
def replacing(path: Path, mode: int | None = None) -> Iterator[TextIO]:
    """Write under a temporary name, and rename if the block succeeds.

    Without a ``mode``, a file that is already there keeps its mode and group,
    and a symbolic link to it stays a link. At no moment can more people read
    the new text than can read the finished file.
    """
    old = None
    if mode is None and os.path.exists(path):
        path = Path(os.path.realpath(path))
        old = path.stat()
        mode = PRIVATE
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode or _AS_THE_UMASK_ALLOWS)
        with open_text(descriptor, "w") as stream:
            if old:
                with contextlib.suppress(OSError):  # Only a member of that group may.
                    os.fchown(descriptor, -1, old.st_gid)
                os.fchmod(descriptor, stat.S_IMODE(old.st_mode))
            yield stream
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Replace a file's contents in one step."""
    with replacing(path) as stream:
        stream.write(text)


def write_bytes(path: Path, data: bytes, mode: int | None = None) -> None:
    """Replace a file's contents in one step. `replacing` explains ``mode``."""
    with replacing(path, mode) as stream:
        stream.buffer.write(data)


def write_variables(path: Path, names: Iterable[str]) -> None:
    """Write variables of this process to a private file, as ``monitor/launch.sh`` reads them."""
    entries = [os.fsencode(f"{name}={os.environ[name]}\0") for name in names]
    write_bytes(path, b"".join(entries), PRIVATE)


def read_variables(path: Path) -> dict[str, str]:
    """Return the variables that `write_variables` has written, or none without the file."""
    entries = path.read_bytes().split(b"\0")[:-1] if path.exists() else []
    return {name: value for name, _, value in (os.fsdecode(entry).partition("=") for entry in entries)}


def read_text(path: Path) -> str:
    """Return a whole file."""
    with open_text(path) as stream:
        return stream.read()


def read_packaged(name: str) -> str:
    """Return a file that comes with this package, such as ``etc/node.sh``."""
    return resources.files("lsst.ctrl.bps.htcondor").joinpath(name).read_text(encoding="utf-8")


def read_part(path: Path, start: int, size: int) -> bytes:
    """Return at most ``size`` bytes of a file, and none without one. A negative start counts from its end."""
    try:
        if not path.is_file():  # Opening a pipe would block.
            return b""
        with open(path, "rb") as stream:
            stream.seek(start if start >= 0 else max(0, stream.seek(0, os.SEEK_END) + start))
            return stream.read(size)
    except OSError:
        return b""


def read_tail(path: Path, size: int) -> str:
    """Return at most the last ``size`` bytes of a file, or "" without one."""
    return read_part(path, -size, size).decode(errors="replace")


def skip_hole(stream: BinaryIO) -> None:
    """Move past a hole, which a crash can leave in a file and which reads as any number of NUL bytes."""
    with contextlib.suppress(OSError):  # Then the file system does not know, or the hole runs to the end.
        stream.seek(stream.tell(), os.SEEK_DATA)


def is_disk_full(directory: Path) -> bool:
    """Say whether the file system of a directory has no room left. A full quota does not show."""
    try:
        status = os.statvfs(directory)
    except OSError:
        return False
    has_no_blocks = status.f_blocks > 0 and status.f_bavail == 0
    has_no_inodes = status.f_files > 0 and status.f_favail == 0
    is_read_only = status.f_flag & os.ST_RDONLY  # An archive, such as a SquashFS image, never has room.
    return (has_no_blocks or has_no_inodes) and not is_read_only
