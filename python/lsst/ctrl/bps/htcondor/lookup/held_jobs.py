"""Telling a held job that is about to be released from one that needs a person.

Campaign tools call a person for any HELD job, so the first kind is reported as
PENDING. A job's submit file says whether it releases itself, but a site can
overrule that, and only the schedd knows. Nor does any file say whether a hold
ended a trial with less memory than the user asks for, which is always retried,
or whether the supervisor has blamed a machine for it.
"""

from __future__ import annotations

import dataclasses
import functools

from lsst.ctrl.bps import WmsStates

from .. import conventions, expressions
from ..errors import PluginError
from ..memory.learning_plan import LEARNING_PLAN
from ..memory.recovery_expressions import IS_WAITING
from ..pool.schedd import Ad, Schedd, job_id
from ..pool.session import Session
from ..rundir.run import Job, Obstacle, Run
from ..rundir.submitfile import read_commands
from . import constraints, job_ads
from .run_lookup import schedd_for_a_quick_look

HOLD_ATTRIBUTES = (
    *("ClusterId", "ProcId", "JobStatus", "NumHolds", "PeriodicRelease", "PeriodicRemove"),
    *(IS_WAITING, conventions.PAUSED, conventions.RETRYABLE, "RemoteHost"),
)
"""What `find_obstacles` needs of a job's ad, with the expressions evaluated."""

# A schedd applies its jobs' rules every 20 minutes at the least.
_OVERDUE_SECONDS = 3600


def find_obstacles(schedd: Schedd, held: list[Ad]) -> dict[str, Obstacle]:
    """Return why held jobs stay held, by id. Those whose own rules are about to end the hold are left out."""
    release_limit = schedd.release_limit() if held else None
    obstacles = {}
    for ad in held:
        if ad.get("PeriodicRemove") is True:
            continue
        if ad.get(conventions.PAUSED) is True:
            obstacles[job_id(ad)] = Obstacle.PAUSED
        elif ad.get(IS_WAITING) is True or (ad.get(conventions.RETRYABLE) is True and "RemoteHost" in ad):
            continue
        elif ad.get("PeriodicRelease") is not True:
            obstacles[job_id(ad)] = Obstacle.POLICY_REPLACED
        elif release_limit is not None and ad.get("NumHolds", 0) >= release_limit:
            obstacles[job_id(ad)] = Obstacle.RELEASE_LIMIT
    return obstacles


def _may_be_released(run: Run) -> list[Job]:
    """Return the jobs that count as HELD, but whose hold may have ended a trial or be a machine's fault."""
    learns, held = (run.path / LEARNING_PLAN).exists(), WmsStates.HELD
    commands_of = functools.cache(read_commands)
    holds = ((job, job.hold) for job in run.jobs if job.state is held and job.hold)
    return [
        job
        for job, hold in holds
        if (learns and hold.code not in conventions.PERSON_HOLDS)
        or (hold.failed_machine and f"My.{IS_WAITING}" in commands_of(job.node.path))
    ]


def confirm_releases(run: Run, session: Session | None = None) -> Run:
    """Return a run in which the jobs that nobody will release are HELD, and other held jobs are PENDING.

    The schedd is asked only if the run is live and a job may be waiting for a release.
    """
    if not run.status.is_live:
        return run
    pending = WmsStates.PENDING
    waiting = [job for job in run.jobs if job.state is pending and job.hold]
    in_doubt = _may_be_released(run)
    if not waiting and not in_doubt:
        return run

    held = expressions.all_of(constraints.in_directory(run.path), f"JobStatus == {job_ads.HELD}")
    try:
        with Session(session) as own_session:
            schedd = schedd_for_a_quick_look(own_session, run.status)
            obstacles = find_obstacles(schedd, schedd.query(held, HOLD_ATTRIBUTES))
    except PluginError:
        longest_wait = max((job.hold.wait_seconds for job in waiting if job.hold), default=0)
        if waiting and run.quiet_seconds < longest_wait + _OVERDUE_SECONDS:
            warning = (
                f"{len(waiting)} held jobs count as PENDING, because their own rules release them."
                " The schedd could not be asked whether the site's rules allow that."
            )
            return dataclasses.replace(run, warnings=(*run.warnings, warning))
        obstacles = {job.id: Obstacle.OVERDUE for job in waiting}
        in_doubt = []

    stuck = [job for job in waiting if job.id in obstacles]
    changed = {job.node.key: dataclasses.replace(job, state=WmsStates.HELD) for job in stuck}
    changed |= {
        job.node.key: dataclasses.replace(job, state=pending) for job in in_doubt if job.id not in obstacles
    }
    if not changed:
        return run
    return dataclasses.replace(run.with_jobs(changed), obstacles={job.id: obstacles[job.id] for job in stuck})
