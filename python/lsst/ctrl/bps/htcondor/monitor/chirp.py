"""Talking to HTCondor's starter, and reading the ad that it gives the job."""

import os
import socket

_CHIRP_SECONDS = 5.0


class Chirp:
    """A connection to HTCondor's starter, which passes requests on to the submit machine."""

    def __init__(self, config: bytes) -> None:
        host, port, cookie = config.split()[:3]
        self._socket = socket.socket(socket.AF_INET6 if b":" in host else socket.AF_INET)
        self._socket.settimeout(_CHIRP_SECONDS)
        self._socket.connect((host, int(port)))
        self._answers = self._socket.makefile("rb")
        self.ask(b"cookie", cookie)

    def ask(self, *words: "bytes | int", data: bytes = b"", further_lines: int = 0) -> int:
        """Make one request, and return its result. Raise `OSError` if it is refused."""
        texts = [b"%d" % word if isinstance(word, int) else word for word in words]
        escaped = [text.replace(b"\\", b"\\\\").replace(b" ", b"\\ ") for text in texts]
        # A SIGPIPE would be handed on to the job.
        self._socket.sendall(b" ".join(escaped) + b"\n" + data, socket.MSG_NOSIGNAL)
        result = int(self._answers.readline() or -1)
        if result < 0:
            raise OSError(f"The starter answered {result}.")
        for _ in range(further_lines):
            self._answers.readline()
        return result

    def __enter__(self) -> "Chirp":
        return self

    def __exit__(self, *error: object) -> None:
        self._answers.close()
        self._socket.close()


def job_attributes(*names: str) -> "dict[str, bytes]":
    """Return the texts of some attributes of the job's ad, without any quotes."""
    with open(os.environ["_CONDOR_JOB_AD"], "rb") as file:
        entries = (line.rstrip(b"\n").partition(b" = ") for line in file)
        found = ((name.decode(errors="replace"), value) for name, _, value in entries)
        return {name: value.strip(b'"') for name, value in found if name in names}
