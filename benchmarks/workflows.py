"""GenericWorkflows of any size, in several shapes.

Only the public ``lsst.ctrl.bps`` interface is used, so the same code drives
any HTCondor plugin that is installed in the running interpreter.
"""

from __future__ import annotations

import uuid
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lsst.ctrl.bps import (
    BPS_DEFAULTS,
    BPS_SEARCH_ORDER,
    BpsConfig,
    GenericWorkflow,
    GenericWorkflowExec,
    GenericWorkflowFile,
    GenericWorkflowJob,
)

SERVICE = "lsst.ctrl.bps.htcondor.HTCondorService"
PROGRAM = GenericWorkflowExec("pipetask", "/bin/true")
DETECTORS = 189
PATCHES = 20
VISITS_PER_TRACT = 10
JOBS_PER_VISIT = 3 * DETECTORS + 1 + PATCHES


def make_config(submit_dir: Path, **settings: Any) -> BpsConfig:
    """Return the configuration that ``bps submit`` would hand to the plugin."""
    base = {
        "computeSite": "local",
        "operator": "bench",
        "project": "bench",
        "campaign": "bench",
        "payloadName": "bench",
        "uniqProcName": "bench",
        "submitPath": str(submit_dir),
        "bps_defined": {"submitPath": str(submit_dir), "timestamp": "20260101T000000Z"},
    }
    return BpsConfig(
        base | settings, search_order=BPS_SEARCH_ORDER, defaults=BPS_DEFAULTS, wms_service_class_fqn=SERVICE
    )


def empty_workflow(name: str = "bench") -> GenericWorkflow:
    """Return a workflow with the run attributes that ``bps`` always sets."""
    workflow = GenericWorkflow(name)
    workflow.run_attrs.update({f"bps_{k}": "bench" for k in ("project", "campaign", "operator", "payload")})
    workflow.run_attrs.update(bps_isjob="True", bps_run=name, bps_runsite="local")
    return workflow


def make_job(label: str, memory: int, **tags: Any) -> GenericWorkflowJob:
    """Return a job as bps makes it for one quantum."""
    node = str(uuid.uuid5(uuid.NAMESPACE_OID, f"{label}{tags}"))
    name = "_".join([node, label, *map(str, tags.values())]) if tags else label
    return GenericWorkflowJob(
        name,
        label,
        quanta_counts=Counter({label: 1} if tags else {}),
        tags=tags,
        executable=PROGRAM,
        arguments="--long-log --log-level=VERBOSE run-qbb <FILE:butlerConfig> <FILE:runQgraphFile>"
        " --qgraph-node-id {qgraphNodeId}",
        cmdvals={"qgraphNodeId": node},
        request_memory=memory,
        request_cpus=1,
        memory_multiplier=2.0,
        number_of_retries=5,
        retry_unless_exit=[1, 2],
        compute_site="local",
    )


def _files(submit_dir: Path) -> list[GenericWorkflowFile]:
    return [
        GenericWorkflowFile("butlerConfig", "/repo/main/butler.yaml", False, True, True),
        GenericWorkflowFile("runQgraphFile", str(submit_dir / "bench.qg"), True, True, True),
    ]


def campaign(size: int, submit_dir: Path) -> GenericWorkflow:
    """Return about ``size`` jobs: detector chains, visit and patch fan-ins."""
    workflow = empty_workflow()
    files = _files(submit_dir)

    def add(label: str, memory: int, parents: list[str], **tags: Any) -> str:
        job = make_job(label, memory, **tags)
        workflow.add_job(job, parent_names=parents)
        workflow.add_job_inputs(job.name, files)
        return job.name

    init = add("pipetaskInit", 2048, [])
    visits = max(1, round(size / JOBS_PER_VISIT))
    for first in range(0, visits, VISITS_PER_TRACT):
        tract = first // VISITS_PER_TRACT
        warps: list[list[str]] = [[] for _ in range(PATCHES)]
        for visit in range(first, min(first + VISITS_PER_TRACT, visits)):
            where = {"band": "r", "physical_filter": "r_57", "visit": 2026010100000 + visit}
            ends = []
            for detector in range(DETECTORS):
                last = init
                for label in ("isr", "calibrateImage", "standardizeSource"):
                    last = add(label, 4096, [last], **where, detector=detector)
                ends.append(last)
            summary = add("consolidateVisit", 8192, ends, **where)
            for patch in range(PATCHES):
                parents = [summary, *ends[9 * patch : 9 * patch + 9]]
                warps[patch].append(add("makeWarp", 8192, parents, tract=tract, patch=patch, **where))
        for patch in range(PATCHES):
            add("assembleCoadd", 16384, warps[patch], tract=tract, patch=patch, band="r")
    final = make_job("finalJob", 2048)
    final.arguments = "aggregate"
    workflow.add_final(final)
    return workflow


def independent(size: int, submit_dir: Path, memory: Callable[[int], int]) -> GenericWorkflow:
    """Return jobs without dependencies, with a memory request by their index."""
    workflow, files = empty_workflow(), _files(submit_dir)
    for index in range(size):
        job = make_job("isr", memory(index), visit=index // 100, detector=index % 100)
        workflow.add_job(job)
        workflow.add_job_inputs(job.name, files)
    return workflow


def fan_in(size: int, submit_dir: Path) -> GenericWorkflow:
    """Return one job that has all the others as parents."""
    workflow = independent(size, submit_dir, lambda index: 4096)
    workflow.add_job(make_job("gather", 4096), parent_names=list(workflow.nodes))
    workflow.add_job_inputs("gather", _files(submit_dir))
    return workflow


def own_memory(size: int, submit_dir: Path) -> GenericWorkflow:
    """Return jobs that each have their own memory request."""
    return independent(size, submit_dir, lambda index: 1000 + index)


def groups(size: int, submit_dir: Path) -> GenericWorkflow:
    """Return jobs in ordering groups of 100."""
    workflow = independent(size, submit_dir, lambda index: 4096)
    workflow.add_special_job_ordering({"order": {"labels": "isr", "dimensions": "visit"}})
    return workflow


def many_labels(size: int, submit_dir: Path) -> GenericWorkflow:
    """Return jobs that each have their own label."""
    workflow, files = empty_workflow(), _files(submit_dir)
    for index in range(size):
        job = make_job(f"measureProperty{index}", 4096, visit=index)
        workflow.add_job(job)
        workflow.add_job_inputs(job.name, files)
    return workflow


def full_layer(size: int, submit_dir: Path) -> GenericWorkflow:
    """Return two layers, in which each job of the second waits for all of the first.

    The edges grow with the square of ``size``: 6,000 jobs have nine million.
    """
    workflow = independent(size // 2, submit_dir, lambda index: 4096)
    parents, files = list(workflow.nodes), _files(submit_dir)
    for index in range(size // 2):
        job = make_job("coadd", 4096, patch=index)
        workflow.add_job(job, parent_names=parents)
        workflow.add_job_inputs(job.name, files)
    return workflow


SHAPES = {
    "campaign": campaign,
    "in-progress": campaign,
    "groups": groups,
    "fan-in": fan_in,
    "own-memory": own_memory,
    "many-labels": many_labels,
    "full-layer": full_layer,
}
