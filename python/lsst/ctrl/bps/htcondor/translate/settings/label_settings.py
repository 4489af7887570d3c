"""The settings of one label, read and checked once."""

from __future__ import annotations

import dataclasses
import os
from typing import Any

from lsst.ctrl.bps import BpsConfig, GenericWorkflowJob
from lsst.daf.butler import Config

from ... import expressions
from ..command import shell_mode
from . import yaml_values
from .condor_profile import usual_spelling
from .config_lookup import Lookup
from .job_directories import JobDirectories


@dataclasses.dataclass(frozen=True, slots=True)
class LabelSettings:
    """What the configuration, rather than the job itself, says about a job.

    `read_label_settings` shows which setting each field comes from.
    """

    lookup: Lookup
    """For the references that bps leaves in a job's own fields."""

    site: str
    memory_limit: int | None
    max_running: int | None
    learn_memory: bool
    earlier_runs: tuple[str, ...]
    machines_pattern: str
    release_condition: str | None
    overwrite_files: bool
    enforce_walltime: bool
    use_shared: bool
    nodeset: str
    accounting_group: str
    accounting_user: str
    directories: JobDirectories
    profile: dict[str, Any]
    htcondor_sets_environment: bool
    shell_template: str | None
    """In shell mode, the script with slots for each job's parts. Otherwise `None`."""


def _directory_template(lookup: Lookup, label: str) -> str:
    """Return ``subDirTemplate``, which is one template or a map of them by label."""
    template = lookup.raw("subDirTemplate")
    if template is not None and not isinstance(template, str):
        template = yaml_values.mapping("subDirTemplate", template).get(label)
    if template is None:
        return "{label}"
    return yaml_values.text("subDirTemplate", template)


def _earlier_runs(lookup: Lookup) -> tuple[str, ...]:
    """Return ``learnMemoryFrom``, which is one run or a list of them."""
    written = lookup.raw("learnMemoryFrom")
    if yaml_values.is_unset(written):
        return ()
    runs = written if isinstance(written, list | tuple) else [written]
    for run in runs:
        is_id_or_path = isinstance(run, str | int | float | os.PathLike) and not isinstance(run, bool)
        if not is_id_or_path or yaml_values.is_unset(run):
            yaml_values.refuse("learnMemoryFrom", written, "a list of run directories or ids")
    return tuple(lookup.fill(str(run), "learnMemoryFrom") for run in runs)


def _command_spelling(key: str) -> str:
    """Return one name for all the ways to write a line of ``profile.condor``."""
    return usual_spelling("My." + key[1:] if key.startswith("+") else key)


def tasks_of_cluster(config: BpsConfig, workflow: Any, job: GenericWorkflowJob) -> list[str]:
    """Return the tasks of a job's cluster, or none if its label is no cluster."""
    tasks = set(job.quanta_counts)
    # This is much quicker than bps's search.
    has_section = Config.__contains__(config, ("cluster", job.label))
    if tasks <= {job.label} and not has_section:
        return []
    # One job of a cluster may lack a task that the others have.
    return sorted(tasks.union(*(other.quanta_counts for other in workflow.get_jobs_by_label(job.label))))


def read_label_settings(lookup: Lookup, label: str) -> LabelSettings:
    """Return a label's settings, or raise `BadInputError` for the one that is wrong."""
    make_command = lookup.flag("bpsMakeCommand", default=True)
    release = lookup.text("releaseExpr", is_code=True)
    return LabelSettings(
        lookup=lookup,
        site=yaml_values.text("computeSite", lookup.site),
        memory_limit=yaml_values.integer("memoryLimit", lookup.value("memoryLimit"), low=1),
        max_running=yaml_values.integer("maxRunning", lookup.value("maxRunning"), low=1),
        learn_memory=lookup.flag("learnMemory"),
        earlier_runs=_earlier_runs(lookup),
        machines_pattern=lookup.text("executeMachinesPattern", is_code=True) or ".*worker.*",
        release_condition=expressions.checked(release, "releaseExpr") if release else None,
        overwrite_files=lookup.flag("overwriteJobFiles"),
        enforce_walltime=lookup.flag("enforceWalltime"),
        use_shared=lookup.flag("bpsUseShared"),
        nodeset=lookup.text("nodeset"),
        accounting_group=lookup.text("accountingGroup"),
        accounting_user=lookup.text("accountingUser"),
        directories=JobDirectories(_directory_template(lookup, label), label),
        profile=lookup.merged("profile", "condor", spelling=_command_spelling),
        htcondor_sets_environment=lookup.flag("bpsUseHTCEnvironment", default=make_command),
        shell_template=None if make_command else shell_mode.read_template(lookup),
    )
