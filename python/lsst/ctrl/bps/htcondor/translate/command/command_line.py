"""What a job runs: its executable, arguments and environment.

``dag/launch_commands.py`` explains the launcher, through which most jobs start.
"""

from __future__ import annotations

import dataclasses
import os
import shutil
from collections.abc import Iterable, Mapping

from lsst.ctrl.bps import GenericWorkflowJob

from ... import conventions
from ...conventions import RUN_DIR_MACRO
from ...dag import launch_commands, quoting
from ...dag.model import NodeOptions
from ...dag.node_scripts import Mode, NodeScript
from ...dag.quoting import Macro
from ...errors import BadInputError
from ..run_context import Context
from ..settings import yaml_values
from ..settings.label_settings import LabelSettings
from . import shell_mode, shell_variables, start_limits
from .file_transfer import Files, Transfers, local_path
from .placeholders import Expander, Piece, Variable

_RUN_DIR = Macro(f"$({RUN_DIR_MACRO})")
_EXECUTABLE_MACRO = "bps.executable"
_WHOLE_PATH = Macro(f"$Ff({_EXECUTABLE_MACRO})")


def _has_variables(words: Iterable[Iterable[Piece]]) -> bool:
    """Say whether any word refers to a variable of the shell."""
    return any(isinstance(piece, Variable) for word in words for piece in word)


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
        self,
        context: Context,
        settings: LabelSettings,
        user_commands: Mapping[str, str],
        job: GenericWorkflowJob,
        files: Files,
        is_monitored: bool,
    ) -> None:
        self._is_monitored = is_monitored
        self._context = context
        self._settings = settings
        self._user_commands = user_commands
        self._job = job
        self._transfers = Transfers(context, settings.use_shared, user_commands, files)
        self._expander = Expander(self._transfers.location_in_job, settings.lookup.value_for_command)

        getenv = user_commands.get("getenv")
        inherits_all = not settings.in_shell if getenv is None else launch_commands.is_true(getenv)
        self._inherits_from_file = context.environment_file and inherits_all

        self.longest_safe_value = 0
        """How long the value of each macro may be, with the job sure to start. `submit_commands` sets it."""

    def submit_commands(self, job_values: Mapping[str, object]) -> dict[str, str]:
        """Return the submit commands, given the values of each ``{name}``.

        The user's own commands for the program, its arguments, its variables
        and its inputs are among them, in place of ours.
        """
        in_shell = self._settings.in_shell
        arguments = self._expander.words(yaml_values.text("arguments", self._job.arguments), job_values)
        variables = self._environment()
        if in_shell:
            exports: dict[str, list[Piece]] = {}
            if not self._settings.htcondor_sets_environment:  # The script sets them instead.
                exports, variables = variables, {}
            arguments = [["-c"], [*self._shell_script(arguments, exports)]]
            path, transfer = "/bin/bash", False
        else:
            if variables and not self._settings.htcondor_sets_environment:
                self._context.warn(
                    "bpsUseHTCEnvironment: false needs bpsMakeCommand: false, so it is ignored."
                )
            program, transfer = self._program()
            path = self._find_program(program, transfer)

        if "transfer_executable" in self._user_commands:
            is_wanted = launch_commands.is_true(self._user_commands["transfer_executable"])
            transfer = is_wanted and self._transfers.carries_files
        if "arguments" in self._user_commands:
            arguments = []
        arguments = list(map(shell_variables.in_argument, arguments))
        assignments = {
            name: shell_variables.in_environment(self._context, [f"{name}=", *value])
            for name, value in variables.items()
            if "environment" not in self._user_commands
        }
        has_values = _has_variables([*arguments, *assignments.values()])
        if self._inherits_from_file or has_values or self._is_monitored:
            commands, first_words = self._run_by_launcher(path, transfer, assignments, has_values)
        else:
            commands, first_words = self._run_directly(path, transfer)
        arguments = first_words + arguments
        commands["arguments"] = self._spell_arguments(arguments)
        self.longest_safe_value = start_limits.check_job(
            self._job.name, arguments, assignments, 0 if in_shell else self._context.inherited_size, in_shell
        )
        commands |= self._environment_commands(assignments)
        # This comes last, because each <FILE:name> above may have added a file.
        return commands | self._transfers.submit_commands()

    def with_scripts(self, options: NodeOptions) -> NodeOptions:
        """Return a node's options with the job's ``preCmdline`` and ``postCmdline``."""
        pre = self._node_script(Mode.PRE, "preCmdline", self._job.pre_cmdline)
        post = self._node_script(Mode.POST, "postCmdline", self._job.post_cmdline)
        return dataclasses.replace(options, pre=pre, post=post)

    def _node_script(self, mode: Mode, setting: str, line: object) -> NodeScript | None:
        """Return the call of the node script that runs ``preCmdline`` or ``postCmdline``, if that is set."""
        context = self._context
        expander = Expander(
            self._transfers.location_on_submit_machine, self._settings.lookup.value_for_command
        )
        words = expander.words(yaml_values.text(setting, line), self._job.cmdvals)
        if not words:
            return None
        program = shell_variables.in_path(words[0])
        texts = [os.path.abspath(program) if "/" in program else program]
        arguments = list(map(shell_variables.in_argument, words[1:]))
        for word in arguments:
            texts.append(
                shell_variables.in_path(shell_variables.for_launcher(context, piece) for piece in word)
            )
        if _has_variables(arguments):
            launcher = launch_commands.words(context.in_run, False, context.plan.values_file, ())
            texts = [conventions.LAUNCHER_SHELL[0], *launcher, *texts]

        spelled = []
        for text in texts:
            relative = context.relative_to_run(text)
            if relative is None:
                spelled.append(quoting.script_word(text))
            else:
                spelled.append(quoting.script_path_in_run(relative))
        start_limits.check_script(setting, spelled, context.inherited_size)
        return NodeScript(mode, tuple(spelled))

    def _environment_commands(self, assignments: Mapping[str, list[Piece]]) -> dict[str, str]:
        """Return the commands ``environment`` and ``getenv``, given each of the job's own ``NAME=value``."""
        commands = {}
        if "environment" in self._user_commands:
            commands["environment"] = self._user_commands["environment"]
        elif assignments:
            commands["environment"] = self._spell_words(assignments.values())

        if self._inherits_from_file:
            commands["getenv"] = launch_commands.GETENV
        elif "getenv" in self._user_commands:
            commands["getenv"] = self._user_commands["getenv"]
        elif not self._settings.in_shell:
            commands["getenv"] = "true"
        return commands

    def _run_directly(self, path: str, transfer: bool) -> tuple[dict[str, str], list[list[Piece]]]:
        """Return the commands and the first arguments with which HTCondor starts the job's own program."""
        first_words: list[list[Piece]] = []
        if "executable" in self._user_commands:
            commands = {"executable": self._user_commands["executable"]}
        elif "/" not in path:
            # HTCondor does not search the worker's PATH, but env does.
            first_words, transfer = [[path]], False
            commands = {"executable": "/usr/bin/env"}
        elif transfer or self._context.relative_to_run(path) is None:
            commands = {"executable": self._transfers.submit_path(path)}
        else:
            # The path is relative, so that the run can move. But the worker would
            # look for it in the job's scratch directory. $Ff() makes it absolute
            # at the moment when the job is submitted.
            commands = {_EXECUTABLE_MACRO: self._transfers.submit_path(path), "executable": _WHOLE_PATH.text}
        return commands | {"transfer_executable": str(transfer).lower()}, first_words

    def _run_by_launcher(
        self, path: str, transfer: bool, own: Iterable[str], has_values: bool
    ) -> tuple[dict[str, str], list[list[Piece]]]:
        """Return the same for a job whose program the launcher runs."""
        context, transfers = self._context, self._transfers
        if found := launch_commands.obstacle(self._user_commands):
            key, way_out = found
            raise BadInputError(
                f"With profile.condor.{key}, the job cannot get your shell's variables in private. {way_out}"
            )
        commands = {"executable": conventions.LAUNCHER_SHELL[0], "transfer_executable": "false"}

        program: list[Piece]
        if "executable" in self._user_commands:  # It may have macros, which only HTCondor can expand.
            commands[_EXECUTABLE_MACRO] = self._user_commands["executable"]
            program = [_WHOLE_PATH]
            if transfer:
                transfers.add_spelled_input(self._user_commands["executable"])
                program = ["./", Macro(f"$Fnx({_EXECUTABLE_MACRO})")]
        elif transfer and "/" in path:
            program = ["./" + transfers.add_input(path)]
        else:
            # Spelled from the root, a path follows the run directory when that is moved.
            relative = context.relative_to_run(path)
            program = [path if relative is None else context.in_run(relative)]

        def in_job(name: str) -> str:
            # They are carried even if the file system is shared, as the job may run under another account.
            return transfers.add_input(context.in_run(name))

        if "environment" in self._user_commands:
            own = launch_commands.variable_names(self._user_commands["environment"])
        values_file = context.plan.values_file if has_values else None
        first_words = launch_commands.words(
            in_job, self._inherits_from_file, values_file, own, self._is_monitored
        )
        words: list[list[Piece]] = [[word] for word in first_words]
        return commands, [*words, program]

    def _shell_script(
        self, arguments: list[list[Piece]], exports: Mapping[str, list[Piece]]
    ) -> list[str | Macro]:
        """Return the script with which bash runs the program in shell mode."""
        program, transfer = self._program()
        is_plain_path = len(program) == 1 and "/" in str(program[0])
        if transfer:
            program = ["./" + self._transfers.add_input(self._find_program(program, transfer))]
        elif is_plain_path:
            uri = str(program[0])
            program = [local_path(uri) or uri]
        return shell_mode.job_script(
            self._settings.shell_template, self._expander, [program, *arguments], exports
        )

    def _program(self) -> tuple[list[Piece], bool]:
        """Return the job's program, and whether HTCondor carries it to the worker."""
        executable = self._job.executable
        if executable is None or not (executable.src_uri or executable.name):
            raise BadInputError("It has no executable. Give it a command to run.")
        program = self._expander.text(str(executable.src_uri or executable.name))
        if executable.transfer_executable and not self._transfers.carries_files:
            return [self._find_program(program, transfer=True)], False
        return program, executable.transfer_executable

    def _find_program(self, program: list[Piece], transfer: bool) -> str:
        """Return the program's absolute path, or its name if this machine lacks it."""
        uri = shell_variables.in_path(program)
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
            variables[name] = self._expander.text(quoting.checked_line(text))
        return variables

    def _with_run_dir_macro(self, text: str) -> list[str | Macro]:
        """Replace the run directory by a macro, which a restart updates if the run has moved."""
        before, *paths_in_run = text.split(self._context.root + "/")
        pieces: list[str | Macro] = [before]
        for path in paths_in_run:
            pieces += [_RUN_DIR, "/" + path]
        return pieces

    def _spell_arguments(self, words: list[list[Piece]]) -> str:
        """Spell the value of the submit command ``arguments``, with the user's own at the end."""
        user_arguments = self._user_commands.get("arguments")
        if user_arguments is None:
            return self._spell_words(words)
        if not words:
            return user_arguments
        return f'{self._spell_words(words)[:-1]} {launch_commands.as_further_words(user_arguments)}"'

    def _spell_words(self, words: Iterable[Iterable[Piece]]) -> str:
        """Spell the value of the submit command ``arguments`` or ``environment``."""
        movable_words = []
        for word in words:
            pieces: list[str | Macro] = []
            for piece in word:
                if isinstance(piece, str):
                    pieces += self._with_run_dir_macro(piece)
                else:
                    pieces.append(shell_variables.for_launcher(self._context, piece))
            movable_words.append(pieces)
        return quoting.words(movable_words)
