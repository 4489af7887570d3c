"""Jobs, grouped by what is equal so that they can share submit files.

The first job of a kind is translated in full, and becomes the description.
Each later one is compared with it, and keeps only what differs.
"""

from __future__ import annotations

import dataclasses
import functools
from collections import Counter
from typing import Any

from lsst.ctrl.bps import GenericWorkflowJob

from ..conventions import MEMORY_BASE
from ..dag import names, quoting
from ..dag.model import Description, HTCJob, NodeOptions
from ..errors import BadInputError
from ..memory.retry_policy import policy_commands
from ..pool.session import Session
from . import condor_profile, job_fields, placeholders, yaml_values
from .command_line import Command
from .config_lookup import Lookup
from .file_transfer import Transfers
from .job_directories import Directories
from .label_settings import Settings, read_settings
from .run_context import Context

_Files = tuple[list[Any], list[Any]]
"""A job's inputs and outputs."""


@dataclasses.dataclass(slots=True)
class _Kind:
    """A description, and the job that it was made from."""

    first: GenericWorkflowJob
    files: _Files
    label: str
    settings: Settings
    directories: Directories
    description: Description
    options: NodeOptions
    limit: int | None
    fixed: dict[str, str]
    """The user's own commands, which no job overrides."""

    slots: list[tuple[str, object, str | None]]
    """Each ``{name}``, the first job's value, and the macro if it has one."""


class JobTranslator:
    """Translates the jobs of one workflow, and counts them."""

    def __init__(self, context: Context, submit_directory: str) -> None:
        self._context, self._submit_directory = context, submit_directory
        self._kinds: dict[object, _Kind] = {}
        self._file_counts: Counter[str] = Counter()
        self._settings = functools.cache(self._read_settings)
        self._pool_limit = functools.cache(self._ask_for_limit)
        self.job_counts: Counter[str] = Counter()
        self.quanta_counts: Counter[str] = Counter()

    def _read_settings(self, label: str, site: str | None, cloud: str | None) -> tuple[Settings, Directories]:
        settings = read_settings(Lookup(self._context.config, label, site, cloud), label)
        return settings, Directories(settings.directory_template, label)

    def _ask_for_limit(self, pattern: str) -> int:
        with Session() as session:
            limit = session.largest_slot(pattern)
        if not limit:
            raise BadInputError(
                f"No machine matches executeMachinesPattern {pattern!r}. Fix it, or set memoryLimit."
            )
        self._context.config[".bps_defined.memory_limit"] = limit
        return limit

    def _command(self, job: GenericWorkflowJob, files: _Files, settings: Settings) -> Command:
        return Command(self._context, settings, job, Transfers(self._context, settings.use_shared, *files))

    def _sizes(self, job: GenericWorkflowJob, settings: Settings, limit: int | None) -> dict[str, str]:
        sizes = job_fields.sizes(job, settings)
        if limit and int(sizes.get(f"My.{MEMORY_BASE}", 0)) > limit:
            self._context.warn(
                f"{job.label} gets only {limit} MiB: requestMemory is above memoryLimit or requestMemoryMax."
            )
        return sizes

    def _new_kind(self, job: GenericWorkflowJob, files: _Files) -> _Kind:
        settings, directories = self._settings(job.label, job.compute_site, job.compute_cloud)
        first, job = job, job_fields.filled(job, settings)
        rules = job_fields.retry_policy(job, settings, lambda: self._pool_limit(settings.machines_pattern))
        limit = rules.ladder.limit if rules.ladder else None
        sizes = self._sizes(job, settings, limit)
        # A value that is one plain word becomes a macro, which is all that
        # the other jobs then have to override.
        slots: list[tuple[str, object, str | None]] = []
        known, macros = dict(job.cmdvals), {}
        for index, key in enumerate(placeholders.value_names(yaml_values.text("arguments", job.arguments))):
            value = job.cmdvals.get(key)
            macro = f"bps.value{index}" if isinstance(value, str) and quoting.is_plain(value) else None
            slots.append((key, value, macro))
            if macro:
                known[key], macros[macro] = quoting.Macro(f"$({macro})"), str(value)
        command = self._command(job, files, settings)
        commands = (
            macros
            | job_fields.common_commands(self._context, job, settings)
            | command.commands(known)
            | sizes
        )
        commands |= {"My.bps_job_quanta": job_fields.quanta(job)} | policy_commands(
            rules, f"My.{MEMORY_BASE}" in sizes
        )
        fixed = job_fields.user_commands(self._context, job, settings)

        stem = names.file_name(str(job.label))
        self._file_counts[stem.lower()] += 1
        count = self._file_counts[stem.lower()]
        path = f"{self._submit_directory}/{stem}{f'@{count}' if count > 1 else ''}.sub"
        description = Description(path, condor_profile.without(commands, fixed) | fixed)
        options = job_fields.node_options(job, command)
        label = job_fields.shown_label(job.label)
        return _Kind(first, files, label, settings, directories, description, options, limit, fixed, slots)

    def _macro_overrides(self, job: GenericWorkflowJob, kind: _Kind) -> list[tuple[str, str]] | None:
        """Return the macros that make the shared command this job's, if any do."""
        overrides = []
        for key, first, macro in kind.slots:
            value = job.cmdvals.get(key)
            if value != first or type(value) is not type(first):
                if macro is None or not isinstance(value, str) or not quoting.is_plain(value):
                    return None
                overrides.append((macro, value))
        return overrides

    def _kind_of(self, job: GenericWorkflowJob, files: _Files) -> _Kind:
        key: object = (
            job_fields.shared_fields(job),
            repr(job.retry_unless_exit),
            repr(job.environment) if job.environment else None,
            repr(job.attrs) if job.attrs else None,
            repr(job.profile) if job.profile else None,
            # A job can override a command, but not take one away.
            job_fields.is_nothing(job.request_memory),
            job_fields.is_nothing(job.request_disk),
            job_fields.is_nothing(job.request_walltime),
            tuple((file.wms_transfer, file.job_shared) for file in files[1]) if files[1] else None,
        )
        try:
            kind = self._kinds.get(key)
        except TypeError:  # A list where one value belongs, which gets refused by name.
            kind = self._kinds.get(key := repr(key))
        return kind or self._kinds.setdefault(key, self._new_kind(job, files))

    def _translate(self, job: GenericWorkflowJob, files: _Files) -> HTCJob:
        kind = self._kind_of(job, files)
        first, options, own = kind.first, kind.options, {}

        overrides = None
        if job.arguments == first.arguments and job.executable == first.executable and files == kind.files:
            overrides = self._macro_overrides(job, kind)
        if overrides is None:
            overrides, own = [], self._command(job, files, kind.settings).commands(job.cmdvals)
        if job.pre_cmdline or job.post_cmdline or options.pre or options.post:
            options = job_fields.node_options(
                job_fields.filled(job, kind.settings), self._command(job, files, kind.settings)
            )
        if (
            job.request_memory != first.request_memory
            or job.request_disk != first.request_disk
            or job.request_walltime != first.request_walltime
        ):
            own |= self._sizes(job, kind.settings, kind.limit)
        if not dict.__eq__(job.quanta_counts, first.quanta_counts):  # Counter's own is slow.
            own["My.bps_job_quanta"] = job_fields.quanta(job)
        if (node := names.node_name(job.name)) is not job.name:
            own["My.bps_job_name"] = quoting.attribute(job.name)
        if own:
            shared = kind.description.commands
            overrides += [
                item
                for item in condor_profile.without(own, kind.fixed).items()
                if shared.get(item[0]) != item[1]
            ]

        self.job_counts[kind.label] += 1
        for label, count in job.quanta_counts.items():
            self.quanta_counts[label] += count
        directory = kind.directories(job.tags or {})
        return HTCJob(
            job.name, kind.label, node, kind.description, directory, tuple(overrides), options, job.tags
        )

    def translate(self, job: GenericWorkflowJob, owner: Any) -> HTCJob:
        """Translate a job of ``owner``, which is the workflow or a group."""
        try:
            return self._translate(job, (owner.get_job_inputs(job.name), owner.get_job_outputs(job.name)))
        except BadInputError as error:
            raise BadInputError(f"Job {job.name!r} (label {job.label!r}): {error.message}") from None
