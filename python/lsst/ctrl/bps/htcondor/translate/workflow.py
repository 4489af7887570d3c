"""A whole workflow, checked and turned into the plan of a run."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import networkx

from lsst.ctrl.bps import BpsConfig

from .. import conventions
from ..dag import launch_commands
from ..dag.directories import check_directory
from ..dag.model import HTCDag, RunPlan
from ..errors import BadInputError
from ..garbage_collection import in_bulk
from ..memory.learning_plan import LearningPlan
from ..monitor.packing import packed_monitor
from ..summaries import pack_counts, summary_label
from . import accounting, graph, learning, recovery, supervisor
from .jobs import JobTranslator
from .provisioning import Provisioning
from .run_context import Context, LargestSlot
from .settings import condor_profile
from .settings.config_lookup import Lookup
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


def _add_launcher(context: Context) -> None:
    """Add the launcher's script, if a job or the supervisor needs it."""
    plan = context.plan
    has_monitor = conventions.MONITOR in plan.scripts
    if context.environment_file or plan.variable_names or has_monitor or plan.dag.supervisor:
        plan.scripts[conventions.LAUNCHER] = launch_commands.script()
        if not context.environment_file:
            plan.scripts[conventions.WITH_GETENV] = ""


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
    check_directory(os.path.realpath(out_prefix))
    restore_written_text(config, jobs_are_made=True)
    context = Context(config, workflow, out_prefix, largest_slot)
    plan, dag, lookup = context.plan, context.plan.dag, Lookup(config)
    provisioning = Provisioning(config, context.warn) if lookup.flag("provisionResources") else None
    if provisioning:
        context.nodeset = provisioning.nodeset
    if memory_limit := lookup.count("memoryLimit"):
        config[".bps_defined.memory_limit"] = memory_limit

    translator = JobTranslator(context)
    graph.add_nodes(dag, workflow, translator)
    has_service_node = provisioning is not None and not context.has_control_dag
    dag.final = graph.final_job(workflow, translator, has_service_node)
    if not translator.job_counts:
        raise BadInputError(f"The workflow {workflow.name!r} has no jobs, so there is nothing to submit.")

    translator.mark_shared_output()

    dag.attrs = {**workflow.run_attrs, **attrs, **_run_attributes(dag, workflow, translator)}
    for name, value in dag.attrs.items():
        condor_profile.check_attribute("the run's attributes", name, value)
    for inner in dag.walk():
        inner.attrs = dict(dag.attrs)

    kinds = list(translator.kinds.values())
    if any(kind.is_monitored for kind in kinds):
        plan.scripts[conventions.MONITOR] = packed_monitor()
    recovery.add_to_plan(plan, [kind.policy for kind in kinds])
    learning_plan = learning.plan_learning(context, kinds)
    # The service jobs come late, as they add attributes that only the top DAG may have.
    if not context.has_control_dag:
        supervisor.add_supervisor(context, learning_plan)
    if provisioning:
        provisioning.add_to_plan(context)
    _add_launcher(context)
    accounting.account_for_run(context, [kind.description for kind in kinds])
    return plan, learning_plan if learning_plan.labels else None
