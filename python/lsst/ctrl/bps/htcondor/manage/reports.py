"""Runs and ads as bps's reports."""

from __future__ import annotations

import dataclasses
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from lsst.ctrl.bps import WmsJobReport, WmsRunReport, WmsSpecificInfo, WmsStates

from .. import conventions
from ..pool.schedd import Ad, job_id
from ..rundir import dagman
from ..rundir.dagfile import summary_counts
from ..rundir.events import Hold
from ..rundir.run import Run
from ..text import printable
from . import ids

_QUEUE_STATES = {ids.IDLE: WmsStates.PENDING, ids.HELD: WmsStates.HELD, ids.REMOVED: WmsStates.DELETED}
_HAS_SITE = "site" in {field.name for field in dataclasses.fields(WmsRunReport)}  # Not in older bps.
_MOST_REASONS = 10


def state_of(ad: Ad) -> WmsStates:
    """Return the state of a job, by its ad."""
    if ad["JobStatus"] == ids.COMPLETED:
        return (
            WmsStates.SUCCEEDED
            if ad.get("ExitCode") == 0 and not ad.get("ExitBySignal")
            else WmsStates.FAILED
        )
    if (
        ad["JobStatus"] == ids.HELD
        and (ad.get("HoldReasonCode"), ad.get("HoldReasonSubCode")) in conventions.MEMORY_HOLDS
    ):
        return WmsStates.PENDING
    return _QUEUE_STATES.get(ad["JobStatus"], WmsStates.RUNNING)


def _outline(attrs: Mapping[str, Any], name: str) -> WmsRunReport:
    report = WmsRunReport(
        label=name,
        run=name,
        project=attrs.get("bps_project", ""),
        campaign=attrs.get("bps_campaign", ""),
        payload=attrs.get("bps_payload", ""),
        operator=attrs.get("bps_operator", ""),
    )
    if _HAS_SITE:
        report.site = attrs.get("bps_runsite", "")
    return report


def _packed(counts: Mapping[str, int]) -> str:
    return ";".join(f"{label}:{count}" for label, count in counts.items())


def hold_key(hold: Hold) -> tuple[int, int, str]:
    """Return what the holds of one cause share: no slot, path or number."""
    return hold.code, hold.subcode, re.sub(r"\S*[\d/@]\S*", "", hold.reason)


def provisioning_status(run: Run) -> str:
    """Return how the provisioning job stands, or "" if the run has none."""
    if not run.service:
        return ""
    state, trace = run.service.state, run.service.trace
    if not trace:
        return "not started"
    if state is WmsStates.HELD and trace.hold:
        return f"HELD ({printable(trace.hold.reason)})"
    if state is WmsStates.DELETED and "DAG" in trace.removal:
        return "SUCCEEDED (stopped with the run)"
    if state in (WmsStates.SUCCEEDED, WmsStates.FAILED, WmsStates.DELETED):
        return f"{state.name} (it ended before the run did, so no more glideins came)"
    return str(state.name)


def submit_trouble(run: Run) -> str:
    """Return DAGMan's complaint if one of the run's is failing to submit."""
    live = [run.top] + [
        dag.inner[job.node.node]
        for dag in run.top.walk()
        for job in (dag.jobs if dag.inner else ())
        if job.state is WmsStates.RUNNING and job.node.node in dag.inner
    ]
    return printable(
        next(filter(None, (dagman.submit_trouble(run.layout, dag.file.path) for dag in live)), "")
    )


def _specific_info(run: Run) -> WmsSpecificInfo:
    info = WmsSpecificInfo()
    if status := provisioning_status(run):
        info.add_message("Provisioning job status: {provisioning_status}", provisioning_status=status)
    if run.status.hold:
        info.add_message(
            "DAGMan itself is held: {dagman_hold}", dagman_hold=printable(run.status.hold.reason)
        )
    holds: dict[object, list[Hold]] = {}
    for job in run.jobs:
        if job.state is WmsStates.HELD and job.trace and job.trace.hold:
            holds.setdefault(hold_key(job.trace.hold), []).append(job.trace.hold)
    groups = sorted(holds.values(), key=len, reverse=True)
    for index, group in enumerate(groups[:_MOST_REASONS]):
        context = {f"held_{index}": len(group), f"hold_reason_{index}": printable(group[0].reason)}
        info.add_message(f"{{held_{index}}} held: {{hold_reason_{index}}}", context)
    if others := sum(map(len, groups[_MOST_REASONS:])):
        info.add_message("{held_other} held for other reasons", held_other=others)
    if trouble := submit_trouble(run):
        info.add_message("WARNING: DAGMan is failing to submit jobs: {submit_error}", submit_error=trouble)
    return info


def from_run(run: Run, state: WmsStates, detailed: bool) -> WmsRunReport:
    """Return the report of a run whose directory was read."""
    report, counts = _outline(run.attrs, run.name), run.counts()
    report.wms_id, report.global_wms_id, report.path = (
        run.status.id,
        run.status.global_id,
        str(run.layout.root),
    )
    report.state, report.job_summary, report.total_number_jobs = state, counts, len(run.jobs)
    report.job_state_counts = {s: sum(by_state[s] for by_state in counts.values()) for s in WmsStates}
    report.run_summary = _packed({label: sum(by_state.values()) for label, by_state in counts.items()})
    if detailed:
        report.jobs = [WmsJobReport(job.id, job.node.name, job.node.label, job.state) for job in run.jobs]
        report.exit_code_summary = {label: [] for label in counts}
        failed = WmsStates.FAILED
        for job in run.jobs:
            if job.state is failed and job.trace and job.trace.exit_code:
                report.exit_code_summary[job.node.label].append(job.trace.exit_code)
        report.specific_info = _specific_info(run)
    return report


def from_ads(ad: Ad, nodes: Iterable[Ad]) -> WmsRunReport:
    """Return the report of a run of which there are only ads.

    DAGMan's counts include plumbing nodes and leave out sub-DAGs' jobs, so
    those of finished jobs are approximate, unless the run succeeded.
    """
    report, expected = _outline(ad, ad.get("bps_run", "")), summary_counts(ad)
    report.wms_id, report.global_wms_id, report.path = (
        job_id(ad),
        ad["GlobalJobId"],
        str(ids.run_directory(ad)),
    )
    report.state, report.run_summary = state_of(ad), _packed(expected)
    report.total_number_jobs = left = sum(expected.values())
    claimed = Counter(state_of(node) for node in nodes)
    claimed[WmsStates.SUCCEEDED] = left if report.state is WmsStates.SUCCEEDED else ad.get("DAG_NodesDone", 0)
    claimed[WmsStates.FAILED] += ad.get("DAG_NodesFailed", 0)
    claimed[WmsStates.PRUNED] = ad.get("DAG_NodesFutile", 0)
    claimed[WmsStates.PRUNED if ad["JobStatus"] in (ids.REMOVED, ids.COMPLETED) else WmsStates.UNREADY] = left
    report.job_state_counts = dict.fromkeys(WmsStates, 0)
    for state, count in claimed.items():
        report.job_state_counts[state] = min(count, left)
        left -= min(count, left)
    return report
