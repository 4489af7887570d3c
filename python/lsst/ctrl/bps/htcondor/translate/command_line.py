"""What a job runs: its executable, arguments and environment."""

from __future__ import annotations

import os
import re
import shlex
import shutil
from collections.abc import Iterable, Mapping

from lsst.ctrl.bps import GenericWorkflowJob

from ..conventions import RUN_DIR_MACRO
from ..dag import quoting
from ..dag.quoting import Macro
from ..errors import BadInputError
from . import yaml_values
from .file_transfer import Transfers, local_path, submit_path
from .label_settings import COMMAND_SLOT, EXPORTS_SLOT, NAME_SLOT, Settings
from .placeholders import Expander, Piece, Variable
from .run_context import Context

_RUN_DIR = Macro(f"$({RUN_DIR_MACRO})")


def _for_shell(word: Iterable[Piece]) -> list[Piece]:
    pieces = [
        f'"{piece}"'
        if isinstance(piece, Variable)
        else shlex.quote(piece)
        if isinstance(piece, str)
        else piece
        for piece in word
        if piece != ""
    ]
    return list(pieces) or ["''"]


class Command:
    """Turns one job's command and files into submit commands."""

    def __init__(
        self, context: Context, settings: Settings, job: GenericWorkflowJob, files: Transfers
    ) -> None:
        self._context, self._settings, self._job, self._files = context, settings, job, files
        self._expander = Expander(files.location, settings.lookup.get)

    def _from_environment(self, piece: Piece) -> str | Macro:
        if not isinstance(piece, Variable):
            return piece
        if piece.default is not None:
            return os.environ.get(piece.name) or piece.default
        if piece.name not in os.environ:
            self._context.warn(
                f"The environment variable {piece.name} is not set, so jobs get empty text for it."
            )
        return os.environ.get(piece.name, "")

    def _as_text(self, word: Iterable[Piece]) -> str:
        pieces = [self._from_environment(piece) for piece in word]
        if any(isinstance(piece, Macro) for piece in pieces):
            raise BadInputError("<WMS:attemptNum> is known only in arguments and environment. Remove it.")
        return "".join(map(str, pieces))

    def _spell(self, words: Iterable[Iterable[Piece]]) -> str:
        """Spell words, with a macro for the run directory in case it moves."""
        spelled = []
        for word in words:
            pieces: list[str | Macro] = []
            for piece in map(self._from_environment, word):
                if isinstance(piece, str):
                    first, *others = piece.split(self._context.root + "/")
                    pieces += [first, *(part for other in others for part in (_RUN_DIR, "/" + other))]
                else:
                    pieces.append(piece)
            spelled.append(pieces)
        return quoting.words(spelled)

    def _environment(self) -> dict[str, list[Piece]]:
        result = {}
        for name, value in yaml_values.mapping("environment", self._job.environment).items():
            if not re.fullmatch(r"[A-Za-z_]\w*", str(name), re.ASCII):
                yaml_values.refuse("A name in environment", name, "letters, digits and '_'")
            text = value if isinstance(value, str) else yaml_values.text(f"environment.{name}", value)
            result[name] = self._expander.text(quoting.one_line(text))
        return result

    def _program(self) -> tuple[list[Piece], bool]:
        executable = self._job.executable
        if executable is None or not (executable.src_uri or executable.name):
            raise BadInputError("It has no executable. Give it a command to run.")
        return self._expander.text(str(executable.src_uri or executable.name)), executable.transfer_executable

    def _resolve(self, program: list[Piece], transfer: bool) -> str:
        uri = self._as_text(program)
        if "/" not in uri and not (transfer and os.path.isfile(uri)):
            found = shutil.which(uri)
            path = os.path.abspath(found) if found else uri
        else:
            path = local_path(uri) or uri
        if not (os.path.isabs(path) and os.path.isfile(path)):
            self._context.warn(
                f"The executable {path!r} is not on this machine. Jobs need it on the workers."
            )
        return path

    def _direct(self, arguments: list[list[Piece]]) -> dict[str, str]:
        program, transfer = self._program()
        path = self._resolve(program, transfer)
        if "/" not in path:
            # HTCondor does not search the worker's PATH, but env does.
            path, arguments, transfer = "/usr/bin/env", [[path], *arguments], False
        return {
            "executable": submit_path(self._context, path),
            "transfer_executable": str(bool(transfer)).lower(),
            "arguments": self._spell(arguments),
            "getenv": "true",
        }

    def _shell(
        self, text: str, arguments: list[list[Piece]], exports: dict[str, list[Piece]]
    ) -> dict[str, str]:
        program, transfer = self._program()
        if transfer:
            program = ["./" + self._files.send(self._resolve(program, transfer))]
        elif len(program) == 1 and "/" in str(program[0]):
            program = [local_path(str(program[0])) or program[0]]
        if exports and EXPORTS_SLOT not in text:
            raise BadInputError("payloadCommand would drop the job's environment. Put {gwjobExports} in it.")
        slots: dict[str, list[Piece]] = {
            NAME_SLOT: [Macro("$(JOB)")],
            COMMAND_SLOT: [piece for word in (program, *arguments) for piece in (" ", *_for_shell(word))][1:],
            EXPORTS_SLOT: [
                p for name, word in exports.items() for p in (f"export {name}=", *_for_shell(word), "; ")
            ],
        }
        script: list[Piece] = []
        for part in re.split(f"({'|'.join(slots)})", text):
            pieces = slots[part] if part in slots else self._expander.text(part)
            script += [str(piece) if isinstance(piece, Variable) else piece for piece in pieces]
        if "\n" in text:
            # An argument cannot hold a line break, but it can hold "\n" for bash.
            escapes = str.maketrans({"\\": "\\\\", "'": "\\'", "\n": "\\n"})
            script = ["eval $'", *(p.translate(escapes) if isinstance(p, str) else p for p in script), "'"]
        return {
            "executable": "/bin/bash",
            "transfer_executable": "false",
            "arguments": self._spell([["-c"], script]),
        }

    def commands(self, known: Mapping[str, object]) -> dict[str, str]:
        """Return the submit commands, given the values of ``{name}``."""
        arguments = self._expander.words(yaml_values.text("arguments", self._job.arguments), known)
        environment, settings = self._environment(), self._settings
        if settings.shell_text is None:
            if environment and not settings.htc_environment:
                self._context.warn(
                    "bpsUseHTCEnvironment: false needs bpsMakeCommand: false, so it is ignored."
                )
            result = self._direct(arguments)
        elif settings.htc_environment:
            result = self._shell(settings.shell_text, arguments, {})
        else:
            result, environment = self._shell(settings.shell_text, arguments, environment), {}
        if environment:
            result["environment"] = self._spell([f"{name}=", *word] for name, word in environment.items())
        return result | self._files.commands()

    def script(self, name: str, line: object) -> str:
        """Spell a PRE or POST command for the node script."""
        expander = Expander(self._files.origin, self._settings.lookup.get)
        words = expander.words(yaml_values.text(name, line), self._job.cmdvals)
        texts = [self._as_text(word) for word in words]
        if texts and "/" in texts[0]:
            texts[0] = os.path.abspath(texts[0])
        return " ".join(map(quoting.script_word, texts))
