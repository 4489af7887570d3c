"""Runs and job ads, turned into the report classes of bps."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from lsst.ctrl.bps import WmsJobReport, WmsRunReport, WmsSpecificInfo, WmsStates

from ...lookup import job_ads
from ...pool.schedd import Ad, job_id
from ...rundir.dagman.dagfile import summary_counts
from ...rundir.events.events import Remover
from ...rundir.run import Job, Run
from ...rundir.states.provisioning_job import provisioning_status
from ...standard_streams import is_bps_command
from ...summaries import pack_counts
from ...text import printable, without_ids
from . import run_messages
from .idle_messages import describe_idle_final_job
from .run_messages import shortened
from .supervisor_messages import describe_supervisor

_HAS_SITE = "site" in {field.name for field in dataclasses.fields(WmsRunReport)}  # Not in older bps.
_MOST_REASONS = 10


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


def _in_ascii(text: str) -> str:
    return text.encode("ascii", "backslashreplace").decode()


def _fit_for_tables(report: WmsRunReport) -> WmsRunReport:
    """Escape the names that ``bps report`` puts into its tables, which fail on anything but ASCII.

    Other callers use the names as data, and get them as they are.
    """
    if not is_bps_command():
        return report
    for field in ("run", "operator", "project", "campaign", "site", "payload", "run_summary"):
        if text := getattr(report, field, None):
            setattr(report, field, _in_ascii(str(text)))
    for field in ("job_summary", "exit_code_summary"):
        if by_label := getattr(report, field):
            setattr(report, field, {_in_ascii(label): value for label, value in by_label.items()})
    return report


def _hold_reason(run: Run, job: Job) -> str:
    reason = job.hold.reason if job.hold else ""
    obstacle = run.obstacles.get(job.id)
    return f"{reason} It stays held because {run_messages.OBSTACLES[obstacle]}." if obstacle else reason


def _add_reasons(
    info: WmsSpecificInfo, reasons: Iterable[str], *, keys: tuple[str, str], verb: str, for_others: str
) -> None:
    """Add a line for each of the commonest reasons, ids and numbers aside, with its count and an example."""
    alike: dict[str, list[str]] = {}
    for reason, count in Counter(reasons).items():
        alike.setdefault(without_ids(reason), []).extend([reason] * count)
    groups = sorted(alike.values(), key=len, reverse=True)
    for index, group in enumerate(groups[:_MOST_REASONS]):
        count_key, reason_key = (f"{key}_{index}" for key in keys)
        context = {count_key: len(group), reason_key: printable(shortened(group[0]))}
        info.add_message(f"{{{count_key}}} {verb}: {{{reason_key}}}", context)
    if others := sum(map(len, groups[_MOST_REASONS:])):
        info.add_message(f"{{{keys[0]}_other}} {for_others}", {f"{keys[0]}_other": others})


def _add_warnings(info: WmsSpecificInfo, key: str, sentences: list[str]) -> None:
    # Text from a log goes in as a value, so that its braces are not taken for placeholders.
    for index, sentence in enumerate(sentences):
        name = f"{key}_{index}" if index else key
        info.add_message(f"WARNING: {{{name}}}", {name: sentence})


def _specific_info(run: Run, troubled: list[Job]) -> WmsSpecificInfo:
    """Return the lines that bps prints under the run's row."""
    info = WmsSpecificInfo()
    if status := provisioning_status(run):
        text = run_messages.describe_provisioning(status)
        info.add_message("Provisioning job status: {provisioning_status}", provisioning_status=text)
    if run.status.hold:
        info.add_message(
            "DAGMan itself is held: {dagman_hold}", dagman_hold=printable(shortened(run.status.hold.reason))
        )
    holds = [_hold_reason(run, job) for job in troubled if job.state is WmsStates.HELD]
    _add_reasons(info, holds, keys=("held", "hold_reason"), verb="held", for_others="held for other reasons")
    _add_reasons(
        info,
        [
            job.removal.reason
            for job in troubled
            if job.removal and job.removal.remover is Remover.SITE_POLICY
        ],
        keys=("removed", "removal_reason"),
        verb="removed by a rule of the site",
        for_others="removed by other rules of the site",
    )
    failures = [failure for dag in run.top.walk() for failure in dag.submit_failures]
    _add_warnings(info, "submit_error", run_messages.describe_submit_failures(run, failures))
    _add_warnings(info, "dagman_error", run_messages.describe_dagman_failures(run))
    _add_warnings(info, "standstill", run_messages.describe_standstill(run))
    _add_warnings(info, "idle_dagman", run_messages.describe_idle_dagmans(run))
    _add_warnings(info, "final_job", describe_idle_final_job(run))
    _add_warnings(info, "supervisor", describe_supervisor(run))
    _add_warnings(info, "unmeasured", run_messages.describe_unmeasured_tries(run))
    _add_warnings(info, "rescue", run_messages.describe_rescues(run))
    return info


def from_run(run: Run, detailed: bool) -> WmsRunReport:
    """Return the report of a run whose directory was read."""
    counts = run.counts()
    report = _outline(run.attrs, run.name)
    report.wms_id = run.status.id
    report.global_wms_id = run.status.global_id
    report.path = str(run.path)
    report.state = run.state
    report.total_number_jobs = len(run.jobs)
    report.job_summary = counts
    report.job_state_counts = {state: sum(each[state] for each in counts.values()) for state in WmsStates}
    report.run_summary = pack_counts({label: sum(each.values()) for label, each in counts.items()})
    if not detailed:
        return _fit_for_tables(report)

    report.jobs = [WmsJobReport(job.id, job.node.name, job.node.label, job.state) for job in run.jobs]
    failed_or_held = (WmsStates.FAILED, WmsStates.HELD)
    troubled = [job for job in run.jobs if job.state in failed_or_held]
    report.exit_code_summary = {label: [] for label in counts}
    for job in troubled:
        if job.state is WmsStates.FAILED and job.exit and job.exit.code:
            report.exit_code_summary[job.node.label].append(job.exit.code)
    report.specific_info = _specific_info(run, troubled)
    return _fit_for_tables(report)


def from_ad(ad: Ad, queued: Iterable[WmsStates]) -> WmsRunReport:
    """Return the report of a run of which there is only DAGMan's ad, and the states of its queued jobs.

    DAGMan's counts include plumbing nodes and leave out the jobs of sub-DAGs.
    So the numbers of finished jobs are approximate, unless the run succeeded.
    """
    expected = summary_counts(ad)
    total = sum(expected.values())
    report = _outline(ad, ad.get("bps_run", ""))
    report.wms_id = job_id(ad)
    report.global_wms_id = ad["GlobalJobId"]
    report.path = str(job_ads.run_directory(ad))
    report.state = job_ads.state_of(ad)
    report.run_summary = pack_counts(expected)
    report.total_number_jobs = total

    # The surest counts come first, and each takes what the earlier ones have left of the total.
    claimed = Counter(queued)
    claimed[WmsStates.SUCCEEDED] = (
        total if report.state is WmsStates.SUCCEEDED else ad.get("DAG_NodesDone", 0)
    )
    claimed[WmsStates.FAILED] += ad.get("DAG_NodesFailed", 0)
    claimed[WmsStates.PRUNED] = ad.get("DAG_NodesFutile", 0)
    is_over = ad["JobStatus"] in (job_ads.REMOVED, job_ads.COMPLETED)
    claimed[WmsStates.PRUNED if is_over else WmsStates.UNREADY] = total
    report.job_state_counts = dict.fromkeys(WmsStates, 0)
    left = total
    for state, count in claimed.items():
        report.job_state_counts[state] = min(count, left)
        left -= report.job_state_counts[state]
    return _fit_for_tables(report)
