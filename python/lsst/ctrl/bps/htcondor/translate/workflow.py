"""A whole workflow, checked and turned into the plan of a run."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping
from typing import Any

import networkx

from lsst.ctrl.bps import BpsConfig

from .. import conventions
from ..dag import launch_commands, names
from ..dag.directories import check_directory
from ..dag.model import HTCDag, RunPlan
from ..errors import BadInputError
from ..garbage_collection import in_bulk
from ..memory.learning_plan import LearningPlan
from ..summaries import pack_counts, summary_label
from . import graph, learning, service_nodes
from .command import job_start
from .jobs import JobTranslator
from .provisioning import Provisioning, add_provisioning_job, read_provisioning
from .run_context import Context, LargestSlot
from .settings import condor_profile, yaml_values
from .settings.config_lookup import Lookup
from .settings.dagman_config import dagman_config
from .settings.written_text import restore_written_text


def _pipeline_order(workflow: Any) -> list[str]:
    """Return a workflow's labels in the order in which they run."""
    try:
        return [summary_label(label) for label in workflow.labels]
    except networkx.NetworkXUnfeasible:
        # Labels have no order if jobs of one label depend on each other.
        return []


def _summary(counts: Mapping[str, int], order: list[str]) -> str:
    """Pack counts by label, with those that ``order`` lacks at the end."""
    ordered = {label: counts[label] for label in order if label in counts}
    return pack_counts(ordered | dict(counts))


def _run_attributes(dag: HTCDag, workflow: Any, translator: JobTranslator) -> dict[str, object]:
    """Return the attributes that describe what a run consists of."""
    order = _pipeline_order(workflow)
    attrs: dict[str, object] = {
        "bps_wms_config_path": conventions.DAGMAN_CONFIG,
        "bps_run_quanta": _summary(translator.quanta_counts, order),
        "bps_job_summary": _summary(translator.job_counts, order),
    }
    if conventions.LAZY_NODE in dag.children:
        lazy_job = next(job for job in dag.jobs if conventions.LAZY_NODE in dag.children[job.node])
        attrs["bps_lazy_mapping"] = f"{graph.payload_name(workflow.name)}:{lazy_job.name}"
    return attrs


def _has_control_dag(context: Context) -> bool:
    """Say whether the workflow is the payload of a batch submission, whose control DAG has the services."""
    control_name = names.file_name(context.workflow.name + conventions.CONTROL_SUFFIX)
    return os.path.exists(f"{context.root}/{control_name}.dag")


def _may_any_label_learn(config: BpsConfig) -> bool:
    """Say whether ``learnMemory`` is on for any label, while the payload's labels are not yet known."""
    top_level = yaml_values.mapping("The configuration", config)
    labels = ["any label"]
    for section in ("pipetask", "cluster"):
        labels += yaml_values.mapping(section, top_level.get(section))
    sites = [None, *yaml_values.mapping("site", top_level.get("site"))]
    return any(Lookup(config, label, site).flag("learnMemory") for label in labels for site in sites)


def _add_learning(context: Context, translator: JobTranslator, submit_directory: str) -> LearningPlan | None:
    """Add the learning job if the run needs one, and return the plan for any labels that learn."""
    plan = context.plan
    interval = learning.read_interval(context.config)
    labels = translator.learners.labels(plan.dag)
    if conventions.LAZY_NODE in plan.dag.children:
        needs_job = _may_any_label_learn(context.config)
    else:
        needs_job = any(label.is_live for label in labels.values()) and not _has_control_dag(context)
    if needs_job:
        learning.add_learning_job(plan, submit_directory)
    return LearningPlan(interval, labels, translator.learners.earlier_runs) if labels else None


def _add_provisioning(context: Context, provisioning: Provisioning, submit_directory: str) -> None:
    """Add the provisioning job, unless the run's control DAG has one."""
    if _has_control_dag(context):
        return
    add_provisioning_job(context.plan, provisioning, submit_directory)

    # A site that forbids "getenv = true" forbids it for this job too. The
    # rest of the profile is meant for jobs that run on the workers.
    profile = Lookup(context.config, "provisioning").merged("profile", "condor")
    getenv = condor_profile.profile_commands(profile).get("getenv")
    service = context.plan.dag.service
    if service is None:
        return
    if context.environment_file and launch_commands.is_true(getenv or "true"):
        commands = service.description.commands
        commands |= launch_commands.launched(commands, f"$({conventions.TOP_MACRO})") or {}
    elif getenv is not None:
        service.description.commands["getenv"] = getenv


@in_bulk()
def plan_run(
    config: BpsConfig, workflow: Any, out_prefix: str, attrs: Mapping[str, str], largest_slot: LargestSlot
) -> tuple[RunPlan, LearningPlan | None]:
    """Translate a workflow.

    Parameters
    ----------
    config : `lsst.ctrl.bps.BpsConfig`
        The submission's configuration. The memory limit is recorded in it,
        and text that YAML has misread is put back.
    workflow : `lsst.ctrl.bps.GenericWorkflow`
        The workflow.
    out_prefix : `str`
        The run directory.
    attrs : `~collections.abc.Mapping` [`str`, `str`]
        Attributes to add to the workflow's own run attributes.
    largest_slot : `LargestSlot`
        Asks the pool for its largest slot. It is called only if a job has a
        memory ladder and ``memoryLimit`` is set to nothing.

    Returns
    -------
    plan : `RunPlan`
        The DAG, and all that its jobs need in the run directory.
    learning_plan : `LearningPlan` or `None`
        The labels that learn their memory, if there are any.

    Raises
    ------
    BadInputError
        Raised if a setting or a job is wrong.
    """
    root = os.path.realpath(out_prefix)
    check_directory(root)
    restore_written_text(config, jobs_are_made=True)
    lookup = Lookup(config)
    dag = HTCDag(names.file_name(workflow.name))
    plan = RunPlan(dag, per_job_files=lookup.flag("perJobSubmitFiles"), dot=lookup.flag("saveHTCdot"))
    context = Context(
        config, workflow, plan, root, os.path.abspath(out_prefix), functools.cache(largest_slot)
    )

    plan.config = dagman_config(lookup, context.warn)
    context.environment_file = lookup.flag(job_start.SETTING, default=True)
    if context.environment_file:
        job_start.add_script(plan)
    provisioning = None
    if lookup.flag("provisionResources"):
        provisioning = read_provisioning(config, context.warn)
        context.nodeset = provisioning.nodeset
    memory_limit = yaml_values.integer("memoryLimit", lookup.value("memoryLimit"), low=1)
    if memory_limit:
        config[".bps_defined.memory_limit"] = memory_limit

    # A control workflow shares the directory with the one that it prepares.
    submit_directory = "submit/ctrl" if workflow.name.endswith(conventions.CONTROL_SUFFIX) else "submit"
    plan.values_file = f"{submit_directory}/{conventions.VALUES_FILE}"
    translator = JobTranslator(context, submit_directory)
    graph.add_nodes(dag, workflow, translator)
    dag.final = graph.final_job(workflow, translator)
    if not translator.job_counts:
        raise BadInputError(f"The workflow {workflow.name!r} has no jobs, so there is nothing to submit.")

    dag.attrs = {**workflow.run_attrs, **attrs, **_run_attributes(dag, workflow, translator)}
    for name, value in dag.attrs.items():
        condor_profile.check_attribute("the run's attributes", name, value)
    for inner in dag.walk():
        inner.attrs = dict(dag.attrs)
    learning_plan = _add_learning(context, translator, submit_directory)
    # This comes last, as it adds an attribute that only the top DAG may have.
    if provisioning is not None:
        _add_provisioning(context, provisioning, submit_directory)
    # The payload of a batch submission replaces the control DAG's configuration file with its own.
    is_beside_services = _has_control_dag(context) and (provisioning or _may_any_label_learn(config))
    if dag.services or is_beside_services:
        service_nodes.keep_from_failing_run(plan)
    return plan, learning_plan
