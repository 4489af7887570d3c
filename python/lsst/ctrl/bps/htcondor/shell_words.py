"""Quoting for the shell commands that we print for a user to paste."""

from __future__ import annotations

import os
import shlex


def shell_word(text: object) -> str:
    r"""Quote a word in printable ASCII, so that it reaches the shell unchanged from any terminal or page.

    ``a b`` becomes ``'a b'``, and ``café`` becomes ``$'caf\303\251'``.
    """
    word = str(text)
    if word.isascii() and word.isprintable():
        return shlex.quote(word)
    try:
        data = os.fsencode(word)
    except UnicodeEncodeError:  # It is not a path, but a name from one of the run's files, which are UTF-8.
        data = word.encode("utf-8", "surrogateescape")
    pieces = (chr(byte) if 32 <= byte < 127 and byte not in b"'\\!" else f"\\{byte:03o}" for byte in data)
    return f"$'{''.join(pieces)}'"
