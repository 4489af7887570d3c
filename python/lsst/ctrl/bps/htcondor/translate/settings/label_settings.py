"""The settings of one label, read and checked once."""

from __future__ import annotations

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
from .recovery_settings import read_recovery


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


class LabelSettings:
    """What the configuration, rather than the job itself, says about a job. A wrong setting is refused."""

    def __init__(self, lookup: Lookup, label: str) -> None:
        self.lookup = lookup
        """For the references that bps leaves in a job's own fields."""

        self.site = yaml_values.text("computeSite", lookup.site)
        self.memory_limit = lookup.count("memoryLimit")
        self.max_running = lookup.count("maxRunning")
        self.learn_memory = lookup.flag("learnMemory")
        self.earlier_runs = _earlier_runs(lookup)
        self.machines_pattern = lookup.text("executeMachinesPattern", is_code=True) or ".*worker.*"
        release = lookup.text("releaseExpr", is_code=True)
        self.release_conditions = (expressions.checked(release, "releaseExpr"),) if release else ()
        self.overwrite_files = lookup.flag("overwriteJobFiles")
        self.monitor_jobs = lookup.flag("monitorJobs", default=True)
        self.recovery = read_recovery(lookup)
        self.enforce_walltime = lookup.flag("enforceWalltime")
        self.use_shared = lookup.flag("bpsUseShared")
        self.nodeset = lookup.text("nodeset")
        self.accounting_group = lookup.text("accountingGroup")
        self.accounting_user = lookup.text("accountingUser")
        self.directories = JobDirectories(lookup.raw("subDirTemplate"), label)
        self.profile = lookup.merged("profile", "condor", spelling=_command_spelling)

        self.in_shell = not lookup.flag("bpsMakeCommand", default=True)
        self.htcondor_sets_environment = lookup.flag("bpsUseHTCEnvironment", default=not self.in_shell)
        self.shell_template = shell_mode.read_template(lookup) if self.in_shell else ""
        """In shell mode, the script with slots for each job's parts."""
