"""Noticing that a run waits for jobs that are no longer in the queue.

DAGMan learns of a job's end only from the event log. If that event was never
written, as when the disk was full or the schedd lost its queue, DAGMan waits
for ever, and no file of the run shows it.
"""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Sequence

from lsst.ctrl.bps import WmsStates

from .. import expressions
from ..errors import PluginError
from ..pool.schedd import Ad, job_id
from ..pool.session import Session
from ..rundir.dagman.dagfile import NodeKey
from ..rundir.events.job_logs import from_job_logs
from ..rundir.events.job_records import ENDED
from ..rundir.run import Job, Run
from . import constraints, job_ads
from .run_lookup import schedd_for_a_quick_look

QUIET_SECONDS = 20
"""How long a run's logs must have been still. Until then it is plainly moving, and no daemon is asked."""


def _queued(
    run: Run, parent: Session | None, condition: str | None = None, attributes: Sequence[str] = ()
) -> dict[str, Ad]:
    """Return, by id, the ads of a run's DAGMan and of those of its jobs that meet a condition."""
    # By its id too, because the directory may be a copy, or may be mounted elsewhere on this machine.
    dagman = constraints.has_global_id(run.status.global_id)
    with Session(parent) as session:
        schedd = schedd_for_a_quick_look(session, run.status)
        jobs = expressions.all_of(condition, constraints.in_directory(run.path))
        ads = schedd.query(expressions.any_of(jobs, dagman), ["ClusterId", "ProcId", "Iwd", *attributes])
    for ad in ads:
        if job_id(ad) == run.status.id and ad.get("Iwd") != str(run.path):
            raise PluginError(
                "The run's jobs are queued under another path, so they cannot be told from others."
            )
    return {job_id(ad): ad for ad in ads}


def seconds_running(run: Run, clusters: Sequence[int], session: Session | None = None) -> dict[str, float]:
    """Return, by id, how long ago the schedd began the tries of those of some jobs that are running.

    Both times are the schedd's own, so this machine's clock and time zone play no part.
    `PluginError` is raised if the schedd cannot be asked, or the run's directory is a copy.
    """
    is_running = f"JobStatus == {job_ads.RUNNING} && {constraints.among_clusters(sorted(clusters))}"
    ads = _queued(run, session, is_running, ["JobCurrentStartDate", "ServerTime"])
    return {
        key: ad.get("ServerTime", time.time()) - ad["JobCurrentStartDate"]
        for key, ad in ads.items()
        if "JobCurrentStartDate" in ad
    }


def _by_own_logs(run: Run, jobs: list[Job]) -> dict[NodeKey, Job]:
    """Judge jobs that have left the queue by their own logs."""
    records = from_job_logs((job.node for job in jobs), run.status.cluster, with_tries=True, zones=run.zones)
    judged = {}
    for job in jobs:
        record = records.get(job.node.node)
        if record and record.state in ENDED:
            judged[job.node.key] = dataclasses.replace(job, state=record.state, record=record)
        else:
            judged[job.node.key] = dataclasses.replace(job, state=WmsStates.UNKNOWN)
    return judged


def find_lost_jobs(run: Run, session: Session | None = None) -> Run:
    """Return a run that knows which of its jobs have left the queue without a word.

    If the schedd cannot be asked, the run is returned as its files describe it.
    With the same ``session`` for many runs, a schedd that does not answer is waited for once.
    """
    if not run.status.is_live or not run.status.global_id or run.quiet_seconds < QUIET_SECONDS:
        return run
    try:
        queued = _queued(run, session)
    except PluginError:
        return run
    if run.seconds_since_last_event() < QUIET_SECONDS:  # Something happened while we asked.
        return run
    if run.status.id not in queued:
        return dataclasses.replace(run, is_dagman_gone=True)

    expected = [job for dag in run.top.walk() for job in dag.jobs if job.is_in_queue]
    lost = [job for job in expected if job.id not in queued]
    if not lost:
        return run
    names = (*run.lost_jobs, *(job.node.name for job in lost))
    return dataclasses.replace(run.with_jobs(_by_own_logs(run, lost)), lost_jobs=names)
