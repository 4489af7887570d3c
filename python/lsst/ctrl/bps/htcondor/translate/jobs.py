"""Jobs, grouped by what is equal so that they can share submit files.

The first job of a kind is translated in full, and becomes the kind's submit
description. Each later job is compared with that first one, and keeps only
the commands in which it differs. DAGMan applies those through a ``VARS`` line.

`JobTranslator.translate` runs once for each of up to a million jobs, so all
that it can reuse is worked out once, in `_Kind`.
"""

from __future__ import annotations

import dataclasses
import operator
from collections import Counter
from typing import Any

from lsst.ctrl.bps import GenericWorkflowFile, GenericWorkflowJob

from ..dag import names, quoting
from ..dag.model import Description, HTCJob, NodeOptions
from ..errors import BadInputError
from ..memory.ladder import Ladder
from ..summaries import summary_label
from . import job_fields, learning, policy_overrides, resource_requests
from .cluster_requests import ClusterRequests
from .command import custom_job, job_start, placeholders
from .command.command_line import CommandLine, commands_to_keep_semicolons
from .command.file_transfer import Transfers
from .output_commands import output_commands
from .resource_requests import is_no_request
from .run_context import Context
from .settings import condor_profile, yaml_values
from .settings.config_lookup import Lookup
from .settings.label_settings import LabelSettings, read_label_settings, tasks_of_cluster

_Files = tuple[list[GenericWorkflowFile], list[GenericWorkflowFile]]
"""A job's inputs and its outputs."""

_label_and_shared_fields = operator.attrgetter("label", *job_fields.SHARED_FIELDS)


@dataclasses.dataclass(frozen=True, slots=True)
class _ArgumentValue:
    """A ``{name}`` in the arguments of a kind's first job."""

    name: str
    first_value: object
    macro: str | None
    """The submit macro that stands for it, if its value is one plain word.

    Another job then has to override only this macro, not the whole command.
    """


@dataclasses.dataclass(frozen=True, slots=True)
class _Kind:
    """A submit description, and the job that it was made from."""

    first_job: GenericWorkflowJob
    first_files: _Files
    argument_values: list[_ArgumentValue]
    longest_safe_value: int
    """A job with a longer name or value gets a command line of its own, whose size is then checked."""

    label: str
    settings: LabelSettings
    ladder: Ladder | None
    user_commands: dict[str, str]
    """The user's own commands, which no job overrides."""

    start: job_start.Start
    description: Description
    options: NodeOptions


def _kind_key(job: GenericWorkflowJob, outputs: list[GenericWorkflowFile]) -> object:
    """Return a value that is equal for the jobs that can share a description."""
    return (
        _label_and_shared_fields(job),
        repr(job.retry_unless_exit),
        repr(job.environment) if job.environment else None,
        repr(job.attrs) if job.attrs else None,
        repr(job.profile) if job.profile else None,
        # A job can override a command, but it cannot take one away.
        is_no_request(job.request_memory),
        job.request_disk is None or is_no_request(job.request_disk),
        job.request_walltime is None or is_no_request(job.request_walltime),
        tuple((file.wms_transfer, file.job_shared) for file in outputs) if outputs else None,
    )


def _argument_values(job: GenericWorkflowJob) -> list[_ArgumentValue]:
    """Return each ``{name}`` in a job's arguments."""
    arguments = yaml_values.text("arguments", job.arguments)
    values = []
    for index, name in enumerate(placeholders.names_in_braces(arguments)):
        value = job.cmdvals.get(name)
        is_plain_word = isinstance(value, str) and quoting.is_plain(value)
        values.append(_ArgumentValue(name, value, f"bps.value{index}" if is_plain_word else None))
    return values


def _macro_overrides(job: GenericWorkflowJob, files: _Files, kind: _Kind) -> list[tuple[str, str]] | None:
    """Return the macros that turn the kind's command line into this job's.

    The result is `None` if macros cannot do that, and the job needs a command
    line of its own.
    """
    first_job = kind.first_job
    if job.arguments != first_job.arguments or job.executable != first_job.executable:
        return None
    if files != kind.first_files:
        return None
    overrides = []
    for argument in kind.argument_values:
        value = job.cmdvals.get(argument.name)
        # The types are compared because 1, 1.0 and True are equal, but are written differently.
        if value == argument.first_value and type(value) is type(argument.first_value):
            continue
        if argument.macro is None or not isinstance(value, str) or not quoting.is_plain(value):
            return None
        if len(value) > kind.longest_safe_value:
            return None
        overrides.append((argument.macro, value))
    return overrides


class JobTranslator:
    """Translates the jobs of one workflow, and counts them.

    Parameters
    ----------
    context : `Context`
        The run.
    submit_directory : `str`
        Where the submit files go, relative to the run directory.
    """

    def __init__(self, context: Context, submit_directory: str) -> None:
        self._context = context
        self._submit_directory = submit_directory
        self._kinds: dict[object, _Kind] = {}
        self._settings: dict[tuple[str, str | None, str | None], LabelSettings] = {}
        self._cluster_requests = ClusterRequests(context.config)
        # The last arguments that needed no evaluation. The next job most often has the same.
        self._plain_arguments: str | None = None
        self._files_by_stem: Counter[str] = Counter()
        self.learners = learning.Learners(submit_directory)
        self.job_counts: Counter[str] = Counter()
        self.quanta_counts: Counter[str] = Counter()

    def translate(self, job: GenericWorkflowJob, owner: Any) -> HTCJob:
        """Translate a job of ``owner``, which is the workflow or a group."""
        files = (owner.get_job_inputs(job.name), owner.get_job_outputs(job.name))
        try:
            return self._translate(job, files)
        except BadInputError as error:
            raise BadInputError(f"Job {job.name!r} (label {job.label!r}): {error.message}") from None

    def _translate(self, job: GenericWorkflowJob, files: _Files) -> HTCJob:
        if self._cluster_requests.has_text:
            job = self._cluster_requests.corrected(job)
        if job.label in custom_job.LABELS:
            job = custom_job.without_values(job, [*files[0], *files[1]], self._settings_of(job).lookup)
        if job.pre_cmdline or job.post_cmdline or job.arguments != self._plain_arguments:
            if job_fields.needs_evaluation(job):
                job = job_fields.with_commands_evaluated(job, self._settings_of(job))
            else:
                self._plain_arguments = job.arguments
        kind = self._kind_of(job, files)
        node = names.node_name(job.name)
        overrides = self._overrides(job, files, node, kind)

        options = kind.options
        if job.pre_cmdline or job.post_cmdline or options.pre or options.post:
            filled = job_fields.with_references_filled(job, kind.settings)
            command_line = self._command_line(job, files, kind.settings, kind.start)
            options = job_fields.node_options(filled, kind.settings, command_line)

        self.job_counts[kind.label] += 1
        for label, count in job.quanta_counts.items():
            self.quanta_counts[label] += count
        directory = kind.settings.directories.for_tags(job.tags or {})
        return HTCJob(job.name, kind.label, node, kind.description, directory, overrides, options, job.tags)

    def _overrides(
        self, job: GenericWorkflowJob, files: _Files, node: str, kind: _Kind
    ) -> tuple[tuple[str, str], ...]:
        """Return the macros and commands in which a job differs from its kind."""
        first_job = kind.first_job
        own_commands: dict[str, str] = {}

        overrides = _macro_overrides(job, files, kind)
        if overrides is None or len(node) > kind.longest_safe_value:
            overrides = []
            command_line = self._command_line(job, files, kind.settings, kind.start)
            own_commands |= command_line.submit_commands(job.cmdvals)
        if (
            job.request_memory != first_job.request_memory
            or job.request_disk != first_job.request_disk
            or job.request_walltime != first_job.request_walltime
        ):
            own_commands |= resource_requests.request_commands(self._context, job, kind.settings, kind.ladder)
        if not dict.__eq__(job.quanta_counts, first_job.quanta_counts):  # Counter's own test is slow.
            own_commands["My.bps_job_quanta"] = job_fields.quanta_attribute(job)
        if node != job.name:
            own_commands["My.bps_job_name"] = quoting.attribute(job.name)

        if own_commands:
            for key, value in condor_profile.without_replaced(own_commands, kind.user_commands).items():
                if value != kind.description.commands.get(key):
                    overrides.append((key, value))
        return tuple(overrides)

    def _kind_of(self, job: GenericWorkflowJob, files: _Files) -> _Kind:
        """Return a job's kind, which is made now if this is its first job."""
        _, outputs = files
        key = _kind_key(job, outputs)
        try:
            kind = self._kinds.get(key)
        except TypeError:
            # A field holds a list where one value belongs. _new_kind() will refuse it by name.
            key = repr(key)
            kind = self._kinds.get(key)
        if kind is None:
            kind = self._new_kind(job, files)
            self._kinds[key] = kind
        return kind

    def _new_kind(self, first_job: GenericWorkflowJob, files: _Files) -> _Kind:
        """Translate a job in full."""
        context = self._context
        settings = self._settings_of(first_job)
        job = job_fields.with_references_filled(first_job, settings)
        job_fields.warn_of_unsupported(context, job, settings)

        user_commands = job_fields.user_commands(context, job, settings)
        policy = resource_requests.retry_policy(context, job, settings)
        policy = policy_overrides.with_user_conditions(policy, user_commands)
        user_commands = policy_overrides.without_conditions(user_commands)
        policy = learning.with_learning(context, job, policy, settings, user_commands)
        user_commands |= learning.requirements(policy, user_commands)

        in_shell = settings.shell_template is not None
        start = job_start.Start.read(user_commands, context.environment_file, in_shell)
        for key in start.taken_over:
            del user_commands[key]

        # The macros are defined first, and the command line then refers to them.
        commands: dict[str, str] = {}
        argument_values = _argument_values(job)
        job_values = dict(job.cmdvals)
        for argument in argument_values:
            if argument.macro:
                commands[argument.macro] = str(argument.first_value)
                job_values[argument.name] = quoting.Macro(f"$({argument.macro})")

        command_line = self._command_line(job, files, settings, start)
        requests = resource_requests.request_commands(context, job, settings, policy.ladder)
        has_memory = resource_requests.MEMORY_BASE_COMMAND in requests
        commands |= job_fields.field_commands(job, settings)
        commands |= output_commands(commands | user_commands, settings.overwrite_files)
        commands |= command_line.submit_commands(job_values)
        longest_safe_value = command_line.longest_safe_value
        if any(value.macro and len(str(value.first_value)) > longest_safe_value for value in argument_values):
            # Even this job may be too large, and so may any that has its values.
            longest_safe_value = 0
        commands |= requests
        commands["My.bps_job_quanta"] = job_fields.quanta_attribute(job)
        commands |= policy_overrides.remaining_policy_commands(context, policy, has_memory, user_commands)
        commands = condor_profile.without_replaced(commands, user_commands) | user_commands
        commands |= commands_to_keep_semicolons(commands)

        description = Description(self._new_submit_path(job.label), commands)
        self.learners.add(summary_label(job.label), description, policy, settings)

        return _Kind(
            first_job=first_job,
            first_files=files,
            argument_values=argument_values,
            longest_safe_value=longest_safe_value,
            label=summary_label(job.label),
            settings=settings,
            ladder=policy.ladder,
            user_commands=user_commands,
            start=start,
            description=description,
            options=job_fields.node_options(job, settings, command_line),
        )

    def _settings_of(self, job: GenericWorkflowJob) -> LabelSettings:
        """Return the settings of a job's label at its site, which are read once."""
        key = (job.label, job.compute_site, job.compute_cloud)
        if key not in self._settings:
            config = self._context.config
            tasks = tasks_of_cluster(config, self._context.workflow, job)
            self._settings[key] = read_label_settings(Lookup(config, *key, tasks), job.label)
        return self._settings[key]

    def _command_line(
        self, job: GenericWorkflowJob, files: _Files, settings: LabelSettings, start: job_start.Start
    ) -> CommandLine:
        inputs, outputs = files
        transfers = Transfers(self._context, settings.use_shared, start, inputs, outputs)
        return CommandLine(self._context, settings, start, job, transfers)

    def _new_submit_path(self, label: object) -> str:
        """Return the path of a label's next submit file: ``isr.sub``, then ``isr@2.sub``."""
        stem = names.file_name(str(label))
        # Some file systems do not tell upper case from lower case.
        self._files_by_stem[stem.lower()] += 1
        number = self._files_by_stem[stem.lower()]
        if number > 1:
            stem += f"@{number}"
        return f"{self._submit_directory}/{stem}.sub"
