"""What a job runs: its executable, arguments and environment."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterable, Mapping

from lsst.ctrl.bps import GenericWorkflowJob

from .. import conventions
from ..conventions import RUN_DIR_MACRO
from ..dag import names, quoting
from ..dag.quoting import Macro
from ..errors import BadInputError
from . import launcher, shell_mode, start_limits, yaml_values
from .file_transfer import Transfers, local_path, submit_path
from .label_settings import LabelSettings
from .placeholders import EARLIER_STARTS, Expander, Piece, Variable
from .run_context import Context

_RUN_DIR = Macro(f"$({RUN_DIR_MACRO})")
_EXECUTABLE_MACRO = "bps.executable"


def _environment_value(name: str) -> str | None:
    """Return a variable of the submitting shell, or `None` if it is not set.

    Our files are written as UTF-8, with any other bytes kept. The value is
    decoded in that same way, so the job gets the same bytes in any locale.
    """
    value = os.environb.get(name.encode())
    return None if value is None else value.decode("utf-8", errors="surrogateescape")


def commands_to_keep_semicolons(commands: Mapping[str, str]) -> dict[str, str]:
    """Return what a job's commands need so that it inherits every variable.

    Beside ``environment``, ``getenv`` drops each variable that has a ";" in its
    value, because HTCondor's old syntax for the environment could not hold one.
    It keeps them if the same text is also given as ``environment2``, which
    takes only the new syntax, in double quotes.
    """
    is_in_new_syntax = commands.get("environment", "").startswith('"')
    if "getenv" not in commands or not is_in_new_syntax or "environment2" in commands:
        return {}
    return {"environment2": "$(environment)", "allow_environment_v1": "true"}


class CommandLine:
    """Turns one job's command and files into submit commands."""

    def __init__(
        self, context: Context, settings: LabelSettings, job: GenericWorkflowJob, transfers: Transfers
    ) -> None:
        self._context = context
        self._settings = settings
        self._job = job
        self._transfers = transfers
        self._expander = Expander(transfers.location_in_job, settings.lookup.get)
        self._argument_sizes: list[int] = []
        self._varying_macros = 0

        self.longest_safe_value = 0
        """How long the value of each macro may be, with the job sure to start. `submit_commands` sets it."""

    def submit_commands(self, job_values: Mapping[str, object], use_launcher: bool) -> dict[str, str]:
        """Return the submit commands, given the values of each ``{name}``.

        With ``use_launcher``, a job that inherits the shell's variables gets
        them from the run's environment file.
        """
        arguments = self._expander.words(yaml_values.text("arguments", self._job.arguments), job_values)
        environment = self._environment()
        template = self._settings.shell_template

        if template is None:
            if environment and not self._settings.htcondor_sets_environment:
                self._context.warn(
                    "bpsUseHTCEnvironment: false needs bpsMakeCommand: false, so it is ignored."
                )
            if use_launcher:
                commands = self._run_by_launcher(arguments, own_variables=environment)
            else:
                commands = self._run_directly(arguments)
        elif self._settings.htcondor_sets_environment:
            commands = self._run_in_shell(template, arguments, exports={})
        else:
            commands = self._run_in_shell(template, arguments, exports=environment)
            environment = {}

        assignments = {name: self._filled([f"{name}=", *value]) for name, value in environment.items()}
        self._check_size(assignments)
        if assignments:
            commands["environment"] = self._spell_words(assignments.values())
        # This comes last, because each <FILE:name> above may have added a file.
        return commands | self._transfers.submit_commands()

    def node_script_words(self, setting: str, line: object) -> str:
        """Spell ``preCmdline`` or ``postCmdline`` as arguments of the node script."""
        expander = Expander(self._transfers.location_on_submit_machine, self._settings.lookup.get)
        words = expander.words(yaml_values.text(setting, line), self._job.cmdvals)
        texts = [self._as_text(word) for word in words]
        if texts and "/" in texts[0]:
            texts[0] = os.path.abspath(texts[0])

        spelled = []
        for text in texts:
            relative = self._context.relative_to_run(text)
            if relative is None:
                spelled.append(quoting.script_word(text))
            else:
                spelled.append(quoting.script_path_in_run(relative))
        if spelled:
            start_limits.check_script(setting, spelled, self._context.inherited_size)
        return " ".join(spelled)

    def _size_of(self, word: Iterable[str | Macro]) -> int:
        """Return the bytes of a word. The macro of a ``{name}`` is counted, but not measured."""
        size = 0
        for piece in word:
            if isinstance(piece, str):
                size += start_limits.size_of(piece)
            elif piece == EARLIER_STARTS:
                size += 1
            else:
                self._varying_macros += 1
                if piece == shell_mode.JOB_NAME:
                    size += len(names.node_name(self._job.name))
        return size

    def _check_size(self, assignments: Mapping[str, list[str | Macro]]) -> None:
        """Refuse the job if its arguments and its variables are too large to start it with."""
        in_shell = self._settings.shell_template is not None
        inherited = 0 if in_shell else self._context.inherited_size
        variable_sizes = {name: self._size_of(word) for name, word in assignments.items()}
        spare = start_limits.check_job(self._argument_sizes, variable_sizes, inherited, in_shell)
        self.longest_safe_value = spare // max(1, self._varying_macros)

    def _run_directly(self, arguments: list[list[Piece]]) -> dict[str, str]:
        """Return the commands with which HTCondor starts the job's own program."""
        program, transfer = self._program()
        path = self._find_program(program, transfer)
        if "/" not in path:
            # HTCondor does not search the worker's PATH, but env does.
            arguments = [[path], *arguments]
            path = "/usr/bin/env"
            transfer = False
        return self._executable_commands(path, transfer) | {
            "arguments": self._spell_arguments(arguments),
            "getenv": "true",
        }

    def _run_by_launcher(self, arguments: list[list[Piece]], own_variables: Iterable[str]) -> dict[str, str]:
        """Return the commands with which HTCondor starts the launcher, which runs the program."""
        program, transfer = self._program()
        path = self._find_program(program, transfer)
        if transfer and "/" in path:
            path = "./" + self._transfers.add_input(path)
        # These are carried even if the file system is shared, as the job may run under another account.
        script = self._transfers.add_input(f"{self._context.root}/{conventions.LAUNCHER}")
        file = self._transfers.add_input(f"{self._context.root}/{conventions.ENVIRONMENT_FILE}")
        first_words: list[list[Piece]] = [[word] for word in launcher.words(script, file, own_variables)]
        relative = self._context.relative_to_run(path)
        if relative is not None:
            # Spelled like this, it follows the run directory when that is moved.
            path = f"{self._context.root}/{relative}"
        return {
            "executable": conventions.LAUNCHER_SHELL[0],
            "transfer_executable": "false",
            "arguments": self._spell_arguments([*first_words, [path], *arguments]),
            "getenv": launcher.GETENV,
        }

    def _executable_commands(self, path: str, transfer: bool) -> dict[str, str]:
        """Return the commands that name the program to HTCondor."""
        spelled = submit_path(self._context, path)
        if transfer:
            return {"executable": spelled, "transfer_executable": "true"}
        if self._context.relative_to_run(path) is None:
            return {"executable": spelled, "transfer_executable": "false"}
        # The path is relative, so that the run can move. But the worker would
        # look for it in the job's scratch directory. $Ff() makes it absolute
        # at the moment when the job is submitted.
        return {
            _EXECUTABLE_MACRO: spelled,
            "executable": f"$Ff({_EXECUTABLE_MACRO})",
            "transfer_executable": "false",
        }

    def _run_in_shell(
        self, template: str, arguments: list[list[Piece]], exports: Mapping[str, list[Piece]]
    ) -> dict[str, str]:
        """Return the commands with which HTCondor starts bash, which runs the program."""
        program, transfer = self._program()
        is_plain_path = len(program) == 1 and "/" in str(program[0])
        if transfer:
            name_in_scratch = self._transfers.add_input(self._find_program(program, transfer))
            program = [f"./{name_in_scratch}"]
        elif is_plain_path:
            uri = str(program[0])
            program = [local_path(uri) or uri]
        script = shell_mode.job_script(template, self._expander, [program, *arguments], exports)
        return {
            "executable": "/bin/bash",
            "transfer_executable": "false",
            "arguments": self._spell_arguments([["-c"], script]),
        }

    def _program(self) -> tuple[list[Piece], bool]:
        """Return the job's program, and whether HTCondor carries it to the worker."""
        executable = self._job.executable
        if executable is None or not (executable.src_uri or executable.name):
            raise BadInputError("It has no executable. Give it a command to run.")
        program = self._expander.text(str(executable.src_uri or executable.name))
        return program, executable.transfer_executable

    def _find_program(self, program: list[Piece], transfer: bool) -> str:
        """Return the program's absolute path, or its name if this machine lacks it."""
        uri = self._as_text(program)
        is_file_to_carry = transfer and os.path.isfile(uri)
        if "/" in uri or is_file_to_carry:
            path = local_path(uri) or uri
        else:
            found = shutil.which(uri)
            path = os.path.abspath(found) if found else uri
        if not (os.path.isabs(path) and os.path.isfile(path)):
            self._context.warn(
                f"The executable {path!r} is not on this machine. Jobs need it on the workers."
            )
        return path

    def _environment(self) -> dict[str, list[Piece]]:
        """Return the variables of the job's ``environment`` setting."""
        variables = {}
        for name, value in yaml_values.mapping("environment", self._job.environment).items():
            yaml_values.check_identifier("environment", name)
            # Text stays as it is, even if it is blank.
            text = value if isinstance(value, str) else yaml_values.text(f"environment.{name}", value)
            variables[name] = self._expander.text(quoting.one_line(text))
        return variables

    def _fill_variable(self, piece: Piece) -> str | Macro:
        """Replace a variable by its value in the submitting shell. Other pieces stay."""
        if not isinstance(piece, Variable):
            return piece
        value = _environment_value(piece.name)
        if piece.default is not None:
            return value or piece.default
        if value is None:
            self._context.warn(
                f"The environment variable {piece.name} is not set, so jobs get empty text for it."
            )
        return value or ""

    def _filled(self, word: Iterable[Piece]) -> list[str | Macro]:
        """Return a word with its variables replaced."""
        return [self._fill_variable(piece) for piece in word]

    def _as_text(self, word: Iterable[Piece]) -> str:
        """Return a word whose whole value has to be known now."""
        texts = []
        for piece in self._filled(word):
            if isinstance(piece, Macro):
                raise BadInputError("<WMS:attemptNum> is known only in arguments and environment. Remove it.")
            texts.append(piece)
        return "".join(texts)

    def _with_run_dir_macro(self, text: str) -> list[str | Macro]:
        """Replace the run directory by a macro, which a restart updates if the run has moved."""
        before, *paths_in_run = text.split(self._context.root + "/")
        pieces: list[str | Macro] = [before]
        for path in paths_in_run:
            pieces += [_RUN_DIR, "/" + path]
        return pieces

    def _spell_arguments(self, words: Iterable[Iterable[Piece]]) -> str:
        """Spell the value of the submit command ``arguments``, and note their sizes."""
        filled_words = [self._filled(word) for word in words]
        self._argument_sizes = [self._size_of(word) for word in filled_words]
        return self._spell_words(filled_words)

    def _spell_words(self, words: Iterable[Iterable[str | Macro]]) -> str:
        """Spell the value of the submit command ``arguments`` or ``environment``."""
        movable_words = []
        for word in words:
            pieces: list[str | Macro] = []
            for piece in word:
                pieces += self._with_run_dir_macro(piece) if isinstance(piece, str) else [piece]
            movable_words.append(pieces)
        return quoting.words(movable_words)
