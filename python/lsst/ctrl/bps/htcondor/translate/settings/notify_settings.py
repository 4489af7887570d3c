"""``notifyCommand`` and ``notifyStalledAfter``. No message quotes the command, which may be secret."""

from __future__ import annotations

import os
import re
import shlex
import shutil
from collections.abc import Mapping

from lsst.ctrl.bps import BpsConfig

from ...errors import BadInputError
from ...rundir.supervisor_files import NotifySettings
from . import yaml_values
from .config_lookup import Lookup

_COMMAND = "notifyCommand"
_DEFAULT_STALLED_AFTER = 3600

_BARE_VARIABLE = re.compile(r"\$([A-Za-z_]\w*)")


def _words(written: object) -> list[str]:
    """Return the words of the command as it was written."""
    if isinstance(written, str):
        try:
            return shlex.split(written)
        except ValueError as error:
            raise BadInputError(
                f"{_COMMAND} cannot be split into words: {str(error).lower()}. Mend its quotes, or write it"
                " as a list."
            ) from None
    if isinstance(written, list | tuple) and not any(
        word is None or isinstance(word, bool | list | Mapping) for word in written
    ):
        return list(map(str, written))
    raise BadInputError(
        f"{_COMMAND} must be a command, as text or as a list of words. Put quotes around a word that YAML"
        " takes for something else, such as true or 'Subject: run'."
    )


def _filled(lookup: Lookup, word: str) -> str:
    """Fill in a word's references and variables. A ``$name`` that is not set may belong to a script."""
    if "\0" in word:
        raise BadInputError(f"{_COMMAND} has a zero byte, which no program can be given. Take it out.")
    hidden = _BARE_VARIABLE.sub(lambda match: match[0] if match[1] in os.environ else f"\0{match[1]}", word)
    return str(lookup.fill(hidden, _COMMAND, is_code=True)).replace("\0", "$")


def notify_settings(config: BpsConfig) -> NotifySettings | None:
    """Return how a run sends notices, or `None` if it sends none. A bad setting is refused."""
    lookup = Lookup(config)
    stalled_after = lookup.count("notifyStalledAfter", "seconds")
    written = lookup.raw(_COMMAND)
    words = [] if yaml_values.is_unset(written) else [_filled(lookup, word) for word in _words(written)]
    if not words:
        return None
    program = shutil.which(os.path.expanduser(words[0]))
    if program is None:
        start = words[0].partition(" ")[0].partition("=")[0]
        raise BadInputError(
            f"{_COMMAND} begins with {start!r}, but its first word must be a program that you can run on this"
            " machine. Give that program's whole path. No shell runs the command."
        )
    return NotifySettings([os.path.abspath(program), *words[1:]], stalled_after or _DEFAULT_STALLED_AFTER)
