"""``bps status`` and ``bps report``: finding runs, and reading as much of them as the answer needs."""

from __future__ import annotations

import dataclasses
import time
from pathlib import Path

from lsst.ctrl.bps import WmsRunReport, WmsStates

from ... import expressions
from ...conventions import SERVICE_NODES
from ...errors import PluginError
from ...garbage_collection import in_bulk
from ...lookup import constraints, held_jobs, job_ads, lost_jobs, run_lookup
from ...lookup.run_lookup import FoundJob, FoundRun
from ...pool.schedd import Ad, Schedd, job_id
from ...pool.session import Session
from ...rundir.reader import RunReader
from ...rundir.states.run_status import RunStatus
from . import bps_reports

_NODE_ATTRIBUTES = (*held_jobs.HOLD_ATTRIBUTES, "Iwd", "JobUniverse", "DAGManNodesLog")
_IS_PAYLOAD = expressions.all_of(
    constraints.IS_BPS,
    "DAGManJobId isnt undefined",
    f"!({constraints.IS_DAGMAN})",
    *(f'DAGNodeName =!= "{node}"' for node in SERVICE_NODES),
)


def _with_schedds_word(status: RunStatus, job: FoundJob) -> RunStatus:
    """Return a run's status, corrected by its DAGMan's ad where the files have fallen behind."""
    is_newest_attempt = job_ads.is_run(job.ad) and status.id in ("", job_id(job.ad))
    if not is_newest_attempt:
        return status
    status = dataclasses.replace(status, id=job_id(job.ad), global_id=job.ad["GlobalJobId"])
    if status.is_over or status.is_reloading:
        return status
    state = job_ads.state_of(job.ad)
    # An idle DAGMan will start again. A removed one runs the final job while it is still in the queue.
    is_at_work = state is WmsStates.PENDING or (state is WmsStates.DELETED and job.is_queued)
    if is_at_work and status.state is WmsStates.RUNNING:
        return status
    return dataclasses.replace(status, state=state)


def _run_of(job: FoundJob) -> FoundRun | None:
    run = run_lookup.run_of(job)
    return FoundRun(run.root, _with_schedds_word(run.status, job)) if run else None


def _newest_attempt(job: FoundJob) -> FoundJob:
    """Return the DAGMan job of a run's newest attempt. Without the directory, only the schedd knows it."""
    same_run = expressions.all_of(
        constraints.IS_RUN,
        f"Iwd =?= {expressions.string(str(job_ads.run_directory(job.ad)))}",
        f"bps_run =?= {expressions.string(str(job.ad.get('bps_run', '')))}",
    )
    return next(run_lookup.matches(job.schedd, same_run, since=job.ad.get("QDate", 0) - 60, limit=1), job)


def _resolve(
    session: Session, given: object, is_global: bool, days: float | None
) -> tuple[FoundRun | FoundJob, list[str]]:
    """Return an id's run directory or, if that cannot be read, its DAGMan job; and warnings."""
    job = run_lookup.resolve(session, given, is_global, days)
    if isinstance(job, Path):
        return FoundRun.at(job), []
    if run := _run_of(job):
        return run, list(job.warnings)
    directory = job_ads.run_directory(job.ad)
    warning = f"{directory} cannot be read from here, so this is only what the schedd knows."
    return _newest_attempt(job), [*job.warnings, warning]


def status(given: object, days: float | None, is_global: bool) -> tuple[WmsStates, list[str]]:
    """Return a run's state, and warnings."""
    with Session() as session:
        found, warnings = _resolve(session, given, is_global, days)
    if isinstance(found, FoundJob):
        return job_ads.state_of(found.ad), warnings
    return found.status.state, [*warnings, *found.status.warnings]


@in_bulk()
def _report_from_files(found: FoundRun, detailed: bool) -> tuple[WmsRunReport, tuple[str, ...]]:
    run = held_jobs.confirm_releases(RunReader(found.root).read(found.status))
    if detailed:
        run = lost_jobs.find_lost_jobs(run)
    return bps_reports.from_run(run, detailed), run.warnings


def _queued_states(schedd: Schedd) -> dict[Path, list[WmsStates]]:
    """Return the states of the payload jobs in a queue, by run directory."""
    nodes = schedd.query(_IS_PAYLOAD, _NODE_ATTRIBUTES)
    obstacles = held_jobs.find_obstacles(schedd, [ad for ad in nodes if ad["JobStatus"] == job_ads.HELD])
    states: dict[Path, list[WmsStates]] = {}
    for node in nodes:
        state = job_ads.state_of(node)
        if state is WmsStates.HELD and job_id(node) not in obstacles:
            state = WmsStates.PENDING
        states.setdefault(job_ads.run_directory(node), []).append(state)
    return states


def _reports_from_schedd(schedd: Schedd, dagmans: list[Ad]) -> list[WmsRunReport]:
    any_is_live = any(ad["JobStatus"] in (job_ads.RUNNING, job_ads.HELD) for ad in dagmans)
    states = _queued_states(schedd) if any_is_live else {}
    return [bps_reports.from_ad(ad, states.get(job_ads.run_directory(ad), ())) for ad in dagmans]


def detailed_report(
    given: object, days: float | None, is_global: bool
) -> tuple[list[WmsRunReport], list[str]]:
    """Return the report of one run, and warnings."""
    with Session() as session:
        found, warnings = _resolve(session, given, is_global, days)
        if isinstance(found, FoundJob):
            return _reports_from_schedd(found.schedd, [found.ad]), warnings
    report, file_warnings = _report_from_files(found, detailed=True)
    return [report], [*warnings, *file_warnings]


@dataclasses.dataclass(frozen=True, slots=True)
class _Listing:
    """The runs of one schedd."""

    to_read: list[tuple[FoundRun, Ad]]
    """Those whose directories are yet to be read, each with its DAGMan's ad."""

    reports: list[WmsRunReport]
    """The others, from what the schedd knows."""

    warnings: list[str]


def _list_runs(schedd: Schedd, constraint: str, since: float | None) -> _Listing:
    jobs, warnings = run_lookup.newest_attempts(schedd, constraint, since)
    to_read, others = [], []
    for job in jobs:
        # The counts of a run that succeeded need no reading.
        run = None if job_ads.state_of(job.ad) is WmsStates.SUCCEEDED else _run_of(job)
        if run:
            to_read.append((run, job.ad))
        else:
            others.append(job.ad)
    return _Listing(to_read, _reports_from_schedd(schedd, others), warnings)


def summary_report(
    user: str | None, days: float | None, pass_thru: str | None, is_global: bool
) -> tuple[list[WmsRunReport], list[str]]:
    """Return a report for the newest attempt of each run, and warnings."""
    wanted = expressions.checked(pass_thru, "--pass-thru") if pass_thru and pass_thru.strip() else None
    constraint = expressions.all_of(constraints.of_user(user), wanted)
    since = time.time() - days * run_lookup.DAY if days else None
    with Session() as session:
        answers = session.ask(lambda schedd: _list_runs(schedd, constraint, since), is_global)

    reports: dict[object, WmsRunReport] = {}
    warnings = answers.missing
    for _, listing in answers.found:
        warnings += listing.warnings
        reports |= {(report.path, report.run): report for report in listing.reports}
        for run, ad in listing.to_read:
            try:
                report, file_warnings = _report_from_files(run, detailed=False)
                if (report.job_state_counts or {}).get(WmsStates.UNKNOWN):  # The listing must say why.
                    warnings += file_warnings
            except (PluginError, OSError) as error:  # One broken run must not hide the others.
                report = bps_reports.from_ad(ad, ())
                warnings.append(str(error))
            reports.setdefault((report.path, report.run), report)
    return list(reports.values()), warnings
