"""What a job's ad says about the job and its run."""

from __future__ import annotations

import os
from pathlib import Path

from lsst.ctrl.bps import WmsStates

from ..errors import BadInputError
from ..pool.schedd import Ad
from ..rundir.layout import find_layout
from ..rundir.states.run_status import read_status

SCHEDULER_UNIVERSE = 7
"""The ``JobUniverse`` of a DAGMan job."""

# The values of JobStatus.
IDLE, RUNNING, REMOVED, COMPLETED, HELD, SUSPENDED = 1, 2, 3, 4, 5, 7

JOB_ATTRIBUTES = (
    *("ClusterId", "ProcId", "GlobalJobId", "JobStatus", "JobUniverse"),
    *("Iwd", "DAGManJobId", "DAGManNodesLog", "bps_isjob"),
)
"""What it takes to tell which run a job belongs to."""

RUN_ATTRIBUTES = (
    *JOB_ATTRIBUTES,
    *("QDate", "ExitCode", "ExitBySignal", "DAG_NodesDone", "DAG_NodesFailed", "DAG_NodesFutile"),
    *("bps_run", "bps_operator", "bps_payload", "bps_project", "bps_campaign", "bps_runsite"),
    *("bps_job_summary", "bps_run_summary"),
)
"""What it takes to report on a run without its directory."""

_QUEUE_STATES = {IDLE: WmsStates.PENDING, HELD: WmsStates.HELD, REMOVED: WmsStates.DELETED}


def is_bps(ad: Ad) -> bool:
    """Say whether an ad is that of a job which bps submitted."""
    return ad.get("bps_isjob") == "True"


def is_dagman(ad: Ad) -> bool:
    """Say whether an ad is that of a DAGMan job."""
    return ad.get("JobUniverse") == SCHEDULER_UNIVERSE


def is_run(ad: Ad) -> bool:
    """Say whether an ad is that of a run's top DAGMan."""
    return is_dagman(ad) and is_bps(ad) and "DAGManJobId" not in ad


def state_of(ad: Ad) -> WmsStates:
    """Return the state of a job by its ad. Any held job is HELD; see `held_jobs` for more."""
    if ad["JobStatus"] != COMPLETED:
        return _QUEUE_STATES.get(ad["JobStatus"], WmsStates.RUNNING)
    succeeded = ad.get("ExitCode") == 0 and not ad.get("ExitBySignal")
    return WmsStates.SUCCEEDED if succeeded else WmsStates.FAILED


def _out_of_group(directory: Path) -> Path:
    """Return the run directory, given the directory of its top DAG or of one of its groups."""
    return directory.parent.parent if directory.parent.name == "subdags" else directory


def run_directory(ad: Ad) -> Path:
    """Return the directory of the run that a DAGMan job or a node's job belongs to."""
    working = Path(ad.get("Iwd", ""))
    if "DAGManNodesLog" not in ad:
        return working
    if is_dagman(ad):
        return _out_of_group(working)

    # The log of the nodes lies beside their DAG, unless the site has moved it.
    beside_log = _out_of_group(Path(os.path.normpath(ad["DAGManNodesLog"])).parent)
    above_jobs = [path.parent for path in (working, *working.parents) if path.name == "jobs"]
    if beside_log in above_jobs or not above_jobs:
        return beside_log
    # A label or a data id may be called "jobs" too.
    return next((path for path in above_jobs if any(path.glob("*.dag"))), above_jobs[0])


def is_in_top_dag(ad: Ad) -> bool:
    """Say whether a job is a node of a bps run, and in no group."""
    log = Path(os.path.normpath(ad.get("DAGManNodesLog", "")))
    if not is_bps(ad) or "DAGManJobId" not in ad or log.parent.parent.name == "subdags":
        return False
    root = run_directory(ad)
    # A log that the site has moved does not show which DAG it is for.
    return log.parent == root or _is_top_dagman(root, ad["DAGManJobId"])


def _is_top_dagman(root: Path, cluster: int) -> bool:
    try:
        return f"{cluster}.0" in read_status(find_layout(root)).attempt_ids
    except BadInputError:
        return False
