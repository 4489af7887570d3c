"""Jobs, grouped by what is equal so that they can share submit files.

The first job of a kind is translated in full, and becomes the kind's submit
description. Each later job is compared with that first one, and keeps only
the commands in which it differs. DAGMan applies those through a ``VARS`` line.

`JobTranslator.translate` runs once for each of up to a million jobs, so all
that it can reuse is worked out once, in `JobKind`.
"""

from __future__ import annotations

import operator
import os
from collections import Counter
from typing import Any

from lsst.ctrl.bps import GenericWorkflowFile, GenericWorkflowJob

from ..conventions import SHARED_OUTPUT_MACRO
from ..dag import launch_commands, names, quoting
from ..dag.model import Description, HTCJob
from ..errors import BadInputError
from ..summaries import summary_label
from ..text import mask_passwords
from . import job_fields, learning, monitoring, policy_overrides, recovery, resource_requests
from .cluster_requests import ClusterRequests
from .command import custom_job, placeholders
from .command.command_line import CommandLine, commands_to_keep_semicolons
from .command.file_transfer import Files
from .resource_requests import is_no_request
from .run_context import Context
from .settings import condor_profile, yaml_values
from .settings.config_lookup import Lookup
from .settings.label_settings import LabelSettings, tasks_of_cluster
from .settings.repository import RelativeRepositories

_label_and_shared_fields = operator.attrgetter("label", *job_fields.SHARED_FIELDS)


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


class JobKind:
    """A submit description with the file ``path``, made by translating the kind's first job in full."""

    def __init__(
        self,
        context: Context,
        settings: LabelSettings,
        first_job: GenericWorkflowJob,
        files: Files,
        path: str,
    ) -> None:
        self._context = context
        self._first_job, self._first_files = first_job, files
        self.settings = settings
        self.label = summary_label(first_job.label)
        job = job_fields.with_fields_read(first_job, settings)
        job_fields.warn_of_unsupported(context, job, settings)
        self._options = job_fields.node_options(job, settings)

        user_commands = self._user_commands = job_fields.user_commands(context, job, settings)
        self.is_monitored = monitoring.is_monitored(context, job.label, settings, user_commands)
        policy = resource_requests.retry_policy(context, job, settings, user_commands)
        policy = recovery.with_recovery(context, job, policy, settings, user_commands, self.is_monitored)
        self.policy = learning.with_learning(context, job, policy, settings, user_commands)
        user_commands |= learning.requirements(self.policy, user_commands)
        user_commands |= recovery.requirements(self.policy, user_commands)

        # The user's commands that are written as they are, and that no job overrides. `CommandLine`
        # works the others into its own.
        self._verbatim = {
            key: text for key, text in user_commands.items() if key not in launch_commands.READ_BY_LAUNCHED
        }

        # The value of each {name} in the arguments, and a submit macro for each that is one plain word.
        # Another job then has to override only that macro, and not the whole command.
        arguments = yaml_values.text("arguments", job.arguments)
        self._values = {name: job.cmdvals.get(name) for name in placeholders.names_in_braces(arguments)}
        self._macros = {
            name: f"bps.value{index}"
            for index, (name, value) in enumerate(self._values.items())
            if isinstance(value, str) and quoting.is_plain(value)
        }
        self.description = Description(path, self._commands(job, files), recovery.includes(self.policy))
        self._fixed_output_names = job_fields.fixed_output_names(self.description.commands)
        self.writers: Counter[tuple[str, str]] = Counter()
        """How many of its jobs print to each file whose name is no job's own, by command and path."""

    def _commands(self, job: GenericWorkflowJob, files: Files) -> dict[str, str]:
        """Return all of the first job's submit commands."""
        # The macros are defined first, and the command line then refers to them.
        commands = {macro: str(self._values[name]) for name, macro in self._macros.items()}
        references = {name: quoting.Macro(f"$({macro})") for name, macro in self._macros.items()}
        longest_value = max(map(len, commands.values()), default=0)

        command_line = self._command_line(job, files)
        requests = resource_requests.request_commands(self._context, job, self.settings, self.policy.ladder)
        has_memory = resource_requests.MEMORY_BASE_COMMAND in requests
        commands |= job_fields.field_commands(job, self.settings)
        commands |= job_fields.output_commands(commands | self._verbatim, self.settings.overwrite_files)
        commands |= command_line.submit_commands(job.cmdvals | references)
        if self.is_monitored:
            commands |= monitoring.monitor_commands(commands | self._verbatim)
            commands |= recovery.monitor_commands(self.policy)

        # A job with a longer name or value gets a command line of its own, whose size is then checked.
        # If even the first job may be too large, so may any that has its values.
        self._longest_safe_value = command_line.longest_safe_value
        if longest_value > self._longest_safe_value:
            self._longest_safe_value = 0

        commands |= requests
        commands["My.bps_job_quanta"] = job_fields.quanta_attribute(job)
        commands |= policy_overrides.remaining_policy_commands(
            self._context, self.policy, has_memory, self._verbatim
        )
        commands = condor_profile.without_replaced(commands, self._verbatim) | self._verbatim
        return commands | commands_to_keep_semicolons(commands)

    def _command_line(self, job: GenericWorkflowJob, files: Files) -> CommandLine:
        return CommandLine(self._context, self.settings, self._user_commands, job, files, self.is_monitored)

    def translate(self, job: GenericWorkflowJob, files: Files) -> HTCJob:
        """Translate a job of this kind."""
        node = names.node_name(job.name)
        overrides = self._overrides(job, files, node)
        options = self._options
        if job.pre_cmdline or job.post_cmdline:
            options = self._command_line(job, files).with_scripts(options)
        directory = self.settings.directories.for_tags(job.tags or {})
        for command, name in self._fixed_output_names.items():
            self.writers[command, os.path.join(directory, name)] += 1
        return HTCJob(job.name, self.label, node, self.description, directory, overrides, options, job.tags)

    def _overrides(self, job: GenericWorkflowJob, files: Files, node: str) -> tuple[tuple[str, str], ...]:
        """Return the macros and commands in which a job differs from its kind."""
        first_job = self._first_job
        own_commands: dict[str, str] = {}

        overrides = self._macro_overrides(job, files)
        if overrides is None or len(node) > self._longest_safe_value:
            overrides = []
            own_commands |= self._command_line(job, files).submit_commands(job.cmdvals)
        if (
            job.request_memory != first_job.request_memory
            or job.request_disk != first_job.request_disk
            or job.request_walltime != first_job.request_walltime
        ):
            own_commands |= resource_requests.request_commands(
                self._context, job, self.settings, self.policy.ladder
            )
        if not dict.__eq__(job.quanta_counts, first_job.quanta_counts):  # Counter's own test is slow.
            own_commands["My.bps_job_quanta"] = job_fields.quanta_attribute(job)
        if node != job.name:
            own_commands["My.bps_job_name"] = quoting.attribute(job.name)

        if own_commands:
            for key, value in condor_profile.without_replaced(own_commands, self._verbatim).items():
                if value != self.description.commands.get(key):
                    overrides.append((key, value))
        return tuple(overrides)

    def _macro_overrides(self, job: GenericWorkflowJob, files: Files) -> list[tuple[str, str]] | None:
        """Return the macros that turn the kind's command line into this job's.

        The result is `None` if macros cannot do that, and the job needs a command
        line of its own.
        """
        first_job = self._first_job
        if job.arguments != first_job.arguments or job.executable != first_job.executable:
            return None
        if files != self._first_files:
            return None
        overrides = []
        for name, first_value in self._values.items():
            value = job.cmdvals.get(name)
            # The types are compared because 1, 1.0 and True are equal, but are written differently.
            if value == first_value and type(value) is type(first_value):
                continue
            if name not in self._macros or not isinstance(value, str) or not quoting.is_plain(value):
                return None
            if len(value) > self._longest_safe_value:
                return None
            overrides.append((self._macros[name], value))
        return overrides


class JobTranslator:
    """Translates the jobs of one workflow, and counts them."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._settings: dict[tuple[str, str | None, str | None], LabelSettings] = {}
        self._cluster_requests = ClusterRequests(context.config)
        self._repositories = RelativeRepositories(context.config)
        # The last arguments that needed no evaluation. The next job most often has the same.
        self._plain_arguments: str | None = None
        self._files_by_stem: Counter[str] = Counter()
        self.kinds: dict[object, JobKind] = {}
        self.job_counts: Counter[str] = Counter()
        self.quanta_counts: Counter[str] = Counter()

    def translate(self, job: GenericWorkflowJob, owner: Any) -> HTCJob:
        """Translate a job of ``owner``, which is the workflow or a group."""
        files = (owner.get_job_inputs(job.name), owner.get_job_outputs(job.name))
        try:
            job = self._corrected(job, files)
            translated = self._kind_of(job, files).translate(job, files)
        except BadInputError as error:
            raise BadInputError(
                f"Job {job.name!r} (label {job.label!r}): {mask_passwords(error.message)}"
            ) from None
        self.job_counts[translated.label] += 1
        for label, count in job.quanta_counts.items():
            self.quanta_counts[label] += count
        return translated

    def mark_shared_output(self) -> None:
        """Warn of a file to which several jobs print, and keep readers from taking it for one job's own."""
        writers: Counter[str] = Counter()
        for kind in self.kinds.values():
            # A job that sends both streams to one file counts once.
            writers.update({path: count for (_, path), count in kind.writers.items()})
        for kind in self.kinds.values():
            shared = {command: path for command, path in kind.writers if writers[path] > 1}
            if shared:
                kind.description.commands[SHARED_OUTPUT_MACRO] = " ".join(shared)
            for command, path in shared.items():
                self._context.warn(
                    f"With profile.condor.{command}, several jobs overwrite {path}, so 'why' and 'show' will"
                    " not read it. Put $(JOB) into the name.",
                    topic=f"shared {command}",
                )

    def _corrected(self, job: GenericWorkflowJob, files: Files) -> GenericWorkflowJob:
        """Return the job, or a copy that corrects what bps has done wrong or left undone."""
        if self._cluster_requests.has_text:
            job = self._cluster_requests.corrected(job)
        if self._repositories.whole_paths:
            job = self._repositories.corrected(job)
        if job.label in custom_job.LABELS:
            job = custom_job.corrected(job, [*files[0], *files[1]], self._settings_of(job).lookup)
        if job.pre_cmdline or job.post_cmdline or job.arguments != self._plain_arguments:
            if job_fields.needs_evaluation(job):
                return job_fields.with_commands_evaluated(job, self._settings_of(job))
            self._plain_arguments = job.arguments
        return job

    def _kind_of(self, job: GenericWorkflowJob, files: Files) -> JobKind:
        """Return a job's kind, which is made now if this is its first job."""
        _, outputs = files
        key = _kind_key(job, outputs)
        try:
            kind = self.kinds.get(key)
        except TypeError:
            # A field holds a list where one value belongs. JobKind will refuse it by name.
            key = repr(key)
            kind = self.kinds.get(key)
        if kind is None:
            path = self._new_submit_path(job.label)
            kind = self.kinds[key] = JobKind(self._context, self._settings_of(job), job, files, path)
        return kind

    def _settings_of(self, job: GenericWorkflowJob) -> LabelSettings:
        """Return the settings of a job's label at its site, which are read once."""
        key = (job.label, job.compute_site, job.compute_cloud)
        if key not in self._settings:
            config = self._context.config
            tasks = tasks_of_cluster(config, self._context.workflow, job)
            self._settings[key] = LabelSettings(Lookup(config, *key, tasks), job.label)
        return self._settings[key]

    def _new_submit_path(self, label: object) -> str:
        """Return the path of a label's next submit file: ``isr.sub``, then ``isr@2.sub``."""
        stem = names.file_name(str(label))
        # Some file systems do not tell upper case from lower case.
        self._files_by_stem[stem.lower()] += 1
        number = self._files_by_stem[stem.lower()]
        if number > 1:
            stem += f"@{number}"
        return f"{self._context.submit_directory}/{stem}.sub"
