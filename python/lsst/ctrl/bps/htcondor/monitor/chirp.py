"""Talking to HTCondor's starter, and reading the ad that it gives the job."""

import contextlib
import os
import socket

_CHIRP_SECONDS = 5.0
_INVALID_REQUEST = -8


class Unreachable(OSError):
    """There is no way to the starter."""


class Refused(OSError):
    """The starter does not take a kind of request, because the site or the job has turned it off."""


class Chirp:
    """A connection to HTCondor's starter, which passes requests on to the submit machine."""

    def __init__(self, config: bytes) -> None:
        host, port, cookie = config.split()[:3]
        self._socket = socket.socket(socket.AF_INET6 if b":" in host else socket.AF_INET)
        self._socket.settimeout(_CHIRP_SECONDS)
        try:
            self._socket.connect((host, int(port)))
        except OSError as error:  # As in a container that has a network of its own.
            raise Unreachable(*error.args) from error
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
            raise (Refused if result == _INVALID_REQUEST else OSError)(f"The starter answered {result}.")
        for _ in range(further_lines):
            self._answers.readline()
        return result

    def check_shadow(self) -> None:
        """Raise `OSError` if the submit machine does not answer. Other requests are then lost in silence."""
        with contextlib.suppress(Refused):
            self._answers.read(self.ask(b"get_job_attr", b"ClusterId"))

    def _takes_delayed_updates(self) -> bool:
        # A starter that takes none reads the request as "set_job_attr _delayed NAME", and reports success.
        # One that does refuses a value of over 993 bytes.
        try:
            self.ask(b"set_job_attr_delayed", b"false", b"0" * 1000)
        except Refused:
            return False
        except OSError:
            return True
        return False

    def set_attributes(self, attributes: "list[tuple[str, str]]") -> None:
        """Set attributes of the job, in the way that costs the schedd no call if the site allows that."""
        is_delayed = self._takes_delayed_updates()
        for name, value in attributes:
            words = name.encode(), value.encode()
            # The answer is 1 if the site wants another prefix for the name.
            if not is_delayed or self.ask(b"set_job_attr_delayed", *words):
                self.ask(b"set_job_attr", *words)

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


def unquoted(text: bytes) -> bytes:
    """Undo ``urllib.parse.quote``, which keeps any text intact in an attribute."""
    from urllib.parse import unquote_to_bytes  # Late, because few jobs need it.

    return unquote_to_bytes(text)
