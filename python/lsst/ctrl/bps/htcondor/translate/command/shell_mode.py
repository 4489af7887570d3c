"""The bash script that a job runs when ``bpsMakeCommand`` is false.

bps fills in ``payloadCommand`` once for each label. That gives a template,
with slots for the three things that differ from job to job.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable, Mapping

from ...dag.quoting import Macro
from ...errors import BadInputError
from ..settings.config_lookup import Lookup
from .placeholders import Expander, Piece, Variable

# No setting can hold a NUL character, so no user's text looks like a slot.
_COMMAND_SLOT = "\0command\0"
_EXPORTS_SLOT = "\0exports\0"
_NAME_SLOT = "\0name\0"
_ANY_SLOT = re.compile(f"({_COMMAND_SLOT}|{_EXPORTS_SLOT}|{_NAME_SLOT})")

JOB_NAME = Macro("$(JOB)")
"""What ``{jobName}`` becomes."""

_OPTIONAL_SNIPPETS = ("setupEnv", "customEnvSetup", "postEnvSetup", "jobCleanup")
_BASH_ESCAPES = str.maketrans({"\\": "\\\\", "'": "\\'", "\n": "\\n"})


def read_template(lookup: Lookup) -> str:
    """Return ``payloadCommand``, filled in except for each job's own parts."""
    known = {"gwjobCommand": _COMMAND_SLOT, "gwjobExports": _EXPORTS_SLOT, "jobName": _NAME_SLOT}
    for snippet in _OPTIONAL_SNIPPETS:
        if lookup.raw(snippet) is None:
            known[snippet] = ""
    template = lookup.script("payloadCommand", known)
    if _COMMAND_SLOT not in template:
        raise BadInputError("payloadCommand would never run the job's command. Put {gwjobCommand} in it.")
    return template.strip()


def _quoted(word: Iterable[Piece], may_be_unset: bool) -> list[Piece]:
    """Quote a word so that bash expands its variables, and nothing else."""
    pieces: list[Piece] = []
    for piece in word:
        if isinstance(piece, Variable):
            # With a question mark, bash ends the job at a variable that is not set, and names it.
            pieces.append(
                f'"{piece}"' if may_be_unset or piece.default is not None else f'"${{{piece.name}?}}"'
            )
        elif isinstance(piece, Macro):
            pieces.append(piece)
        elif piece:
            pieces.append(shlex.quote(piece))
    return pieces or ["''"]


def _command_text(words: Iterable[list[Piece]]) -> list[Piece]:
    """Return a command as bash reads it, such as ``echo 'a b'``."""
    pieces: list[Piece] = []
    for word in words:
        if pieces:
            pieces.append(" ")
        pieces += _quoted(word, may_be_unset=False)
    return pieces


def _exports_text(variables: Mapping[str, list[Piece]]) -> list[Piece]:
    """Return the statements that set variables, such as ``export A='a b';``."""
    pieces: list[Piece] = []
    for name, value in variables.items():
        pieces += [f"export {name}=", *_quoted(value, may_be_unset=True), "; "]
    return pieces


def _on_one_line(script: list[str | Macro]) -> list[str | Macro]:
    """Wrap a script of several lines, because an argument cannot hold a line break.

    Inside ``$'...'``, bash turns a backslash and an "n" back into one.
    """
    escaped = [piece.translate(_BASH_ESCAPES) if isinstance(piece, str) else piece for piece in script]
    return ["eval $'", *escaped, "'"]


def job_script(
    template: str, expander: Expander, command: list[list[Piece]], exports: Mapping[str, list[Piece]]
) -> list[str | Macro]:
    """Return the script of one job, as the argument of ``bash -c``.

    Parameters
    ----------
    template : `str`
        The result of `read_template`.
    expander : `Expander`
        Replaces the placeholders in the template.
    command : `list` [`list`]
        The words of the job's command, with the program first.
    exports : `~collections.abc.Mapping`
        The variables that the script has to set.

    Returns
    -------
    script : `list`
        The pieces of the script.
    """
    if exports and _EXPORTS_SLOT not in template:
        raise BadInputError("payloadCommand would drop the job's environment. Put {gwjobExports} in it.")
    slots: dict[str, list[Piece]] = {
        _NAME_SLOT: [JOB_NAME],
        _COMMAND_SLOT: _command_text(command),
        _EXPORTS_SLOT: _exports_text(exports),
    }
    pieces: list[Piece] = []
    for part in _ANY_SLOT.split(template):
        pieces += slots[part] if part in slots else expander.text(part)
    # The template's own variables are left for the job's shell to expand.
    script = [str(piece) if isinstance(piece, Variable) else piece for piece in pieces]
    if "\n" in template:
        return _on_one_line(script)
    return script
