"""A whole workflow, checked and turned into the plan of a run."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Mapping
from typing import Any

import networkx

from lsst.ctrl.bps import BpsConfig

from .. import conventions
from ..dag import names
from ..dag.model import HTCDag, RunPlan
from ..errors import BadInputError
from ..garbage_collection import in_bulk
from . import condor_profile, graph, yaml_values
from .config_lookup import Lookup
from .dagman_config import dagman_config
from .job_directories import Directories
from .job_fields import shown_label
from .jobs import JobTranslator
from .label_settings import read_settings
from .provisioning import add_provisioning_job, read_provisioning
from .run_context import Context


def _summary(counts: Mapping[str, int], order: list[str]) -> str:
    labels = dict.fromkeys([*(label for label in order if label in counts), *counts])
    return ";".join(f"{shown_label(label)}:{counts[label]}" for label in labels)


def _label_order(workflow: Any) -> list[str]:
    # Labels have no order if jobs of one label depend on each other.
    with contextlib.suppress(networkx.NetworkXUnfeasible):
        return [shown_label(label) for label in workflow.labels]
    return []


def check_directory(path: str) -> None:
    """Refuse a run directory that DAGMan itself could not spell."""
    if re.search(r'[\n\r"\\]|\$\w*\(|\$\$', path):
        raise BadInputError(
            f"HTCondor cannot run in {path!r}. Set a submitPath with no newline, '\"', '\\', '$(' or '$$'."
        )


def _check_label(lookup: Lookup, label: str) -> None:
    settings = read_settings(lookup, label)
    Directories(settings.directory_template, label)
    condor_profile.profile_commands(settings.profile)


def check_settings(config: BpsConfig) -> None:
    """Refuse bad settings early, before bps spends hours on a graph."""
    lookup = Lookup(config)
    dagman_config(lookup, warn=lambda message: None)
    if lookup.flag("provisionResources"):
        read_provisioning(config, warn=lambda message: None)
    _check_label(Lookup(config, "any label"), "any label")
    tree = yaml_values.mapping("The configuration", config)
    for label in [
        *yaml_values.mapping("pipetask", tree.get("pipetask")),
        *yaml_values.mapping("cluster", tree.get("cluster")),
    ]:
        try:
            _check_label(Lookup(config, label), label)
        except BadInputError as error:
            raise BadInputError(f"Label {label!r}: {error.message}") from None


@in_bulk()
def plan_run(config: BpsConfig, workflow: Any, out_prefix: str, attrs: Mapping[str, str]) -> RunPlan:
    """Translate a workflow, adding ``attrs`` to its run attributes."""
    root = os.path.realpath(out_prefix)
    check_directory(root)
    lookup = Lookup(config)
    dag = HTCDag(names.file_name(workflow.name))
    plan = RunPlan(dag, per_job_files=lookup.flag("perJobSubmitFiles"), dot=lookup.flag("saveHTCdot"))
    context = Context(config, workflow, plan, root, os.path.abspath(out_prefix))
    plan.config = dagman_config(lookup, context.warn)
    provisioning = read_provisioning(config, context.warn) if lookup.flag("provisionResources") else None
    context.nodeset = provisioning.nodeset if provisioning else ""
    if limit := yaml_values.integer("memoryLimit", lookup.get("memoryLimit"), low=1):
        config[".bps_defined.memory_limit"] = limit

    # A control workflow shares the directory with the one that it prepares.
    submit_directory = "submit/ctrl" if workflow.name.endswith(conventions.CONTROL_SUFFIX) else "submit"
    translator = JobTranslator(context, submit_directory)
    graph.add_nodes(dag, workflow, translator)
    dag.final = graph.final_job(workflow, translator)
    if not translator.job_counts:
        raise BadInputError(f"The workflow {workflow.name!r} has no jobs, so there is nothing to submit.")

    order = _label_order(workflow)
    dag.attrs = {**workflow.run_attrs, **attrs, "bps_wms_config_path": conventions.DAGMAN_CONFIG}
    dag.attrs["bps_run_quanta"] = _summary(translator.quanta_counts, order)
    dag.attrs["bps_job_summary"] = _summary(translator.job_counts, order)
    if conventions.LAZY_NODE in dag.children:
        maker = next(job for job in dag.jobs if conventions.LAZY_NODE in dag.children[job.node])
        dag.attrs["bps_lazy_mapping"] = f"{graph.payload_name(workflow.name)}:{maker.name}"
    # In a batch submission, the control DAG provisions for both.
    control = names.file_name(workflow.name + conventions.CONTROL_SUFFIX)
    if provisioning and not os.path.exists(f"{root}/{control}.dag"):
        add_provisioning_job(plan, provisioning, submit_directory)
    condor_profile.attributes("the run's attributes", dag.attrs)
    for inner in dag.walk():
        if inner is not dag:
            inner.attrs = {name: value for name, value in dag.attrs.items() if name != "bps_provisioning_job"}
    return plan
