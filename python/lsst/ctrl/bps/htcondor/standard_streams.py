"""Standard output and error that never end a command in a traceback."""

from __future__ import annotations

import contextlib
import errno
import io
import os
import sys
from collections.abc import Iterator
from typing import Any, TextIO

import click

_ESCAPE = "backslashreplace"


class _Descriptor(io.FileIO):
    """A standard stream. Its first failed write ends the command, and later ones are dropped."""

    has_failed = False

    def write(self, data: Any) -> int:
        """Write some bytes, or raise one of the exceptions that click turns into an exit code."""
        if self.has_failed:
            return len(data)
        try:
            return os.write(self.fileno(), data)
        except OSError as error:
            self.has_failed = True
            if error.errno == errno.EPIPE:  # A reader such as head has had enough, which needs no message.
                raise SystemExit(1) from None
            raise click.ClickException(f"Cannot write the output: {error.strerror}.") from None


def _checked(stream: TextIO | None, original: TextIO | None) -> TextIO | None:
    if stream is not original:  # Whoever has redirected it decides how it behaves.
        return stream
    # Python gives None for a stream that was closed from the start. Writing to its stand-in fails.
    number = stream.fileno() if stream else os.open(os.devnull, os.O_RDONLY)
    writer = io.BufferedWriter(_Descriptor(number, "w", closefd=False))
    return io.TextIOWrapper(writer, stream.encoding if stream else "utf-8", _ESCAPE, line_buffering=True)


@contextlib.contextmanager
def checked_streams() -> Iterator[None]:
    """Have a failed write end a click program with one message, and escape what a terminal cannot show."""
    with (
        contextlib.redirect_stdout(_checked(sys.stdout, sys.__stdout__)),
        contextlib.redirect_stderr(_checked(sys.stderr, sys.__stderr__)),
    ):
        try:
            yield
        except click.ClickException:  # Not even the message of an error could be written.
            raise SystemExit(1) from None


def print_data(text: str) -> None:
    """Print text that is meant for a file or a program, as UTF-8 whatever the terminal can show."""
    click.echo(text.encode("utf-8", "surrogateescape"), nl=False)


def is_bps_command() -> bool:
    """Say whether the caller is the ``bps`` command, which only prints our results."""
    context = click.get_current_context(silent=True)
    return context is not None and type(context.find_root().command).__name__ == "BpsCli"


def let_bps_print_any_text() -> None:
    """If the ``bps`` command is the caller, have it escape what the terminal cannot show."""
    if is_bps_command() and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors=_ESCAPE)
