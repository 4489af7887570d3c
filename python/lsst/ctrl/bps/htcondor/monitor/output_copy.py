"""Copying what a running job prints to the submit machine."""

import os

from .chirp import Chirp

_PIECE_BYTES = 1 << 18
_MOST_BYTES_AT_ONCE = 1 << 22


class OutputCopy:
    """The copy on the submit machine of a file that the job prints to.

    HTCondor brings that file back only if the job ends by itself, and then replaces the copy.
    """

    def __init__(self, stream: int, destination: bytes) -> None:
        self._file = os.open(f"/proc/self/fd/{stream}", os.O_RDONLY)
        self._destination = destination
        self._sent: int | None = None
        """How far the file has been copied, or `None` if the copy has to start anew."""

    def is_behind(self) -> bool:
        """Say whether the job has printed what the copy lacks."""
        return os.fstat(self._file).st_size != (self._sent or 0)

    def send(self, chirp: Chirp) -> None:
        """Bring the copy up to date."""
        status = os.fstat(self._file)
        is_new = self._sent is None or self._sent > status.st_size
        position = 0 if is_new else self._sent or 0
        # The starter dies, and the job with it, if it cannot reach the submit machine for an "open".
        # For the same reason the file is not kept open: a new shadow would take its number for another's.
        chirp.ask(b"access", b".", os.F_OK)
        self._sent = None
        flags = b"wct" if is_new else b"wca"
        remote = chirp.ask(b"open", self._destination, flags, status.st_mode & 0o666, further_lines=1)
        try:
            skipped = status.st_size - position - _MOST_BYTES_AT_ONCE
            if skipped > 0:
                position += skipped
                note = b"\n[The monitor has left %d bytes out of this copy.]\n" % skipped
                chirp.ask(b"write", remote, len(note), data=note)
            for start in range(position, status.st_size, _PIECE_BYTES):
                piece = os.pread(self._file, min(_PIECE_BYTES, status.st_size - start), start)
                if piece and chirp.ask(b"write", remote, len(piece), data=piece) != len(piece):
                    raise OSError("The submit machine took only a part.")
            self._sent = status.st_size
        finally:
            chirp.ask(b"close", remote)


def is_in_scratch_directory(stream: int) -> bool:
    """Say whether a standard stream is a file of the worker's, and not the run's own file or a pipe."""
    name = os.path.basename(os.readlink(f"/proc/self/fd/{stream}"))
    path = os.path.join(os.environ.get("_CONDOR_SCRATCH_DIR", "/dev/null"), name)
    return os.path.isfile(path) and os.path.samestat(os.stat(path), os.fstat(stream))
