"""HTCondor queries for other packages, behind the same guard as our own.

A daemon that cannot be asked raises `PluginError`; it never looks empty.
"""

from __future__ import annotations

__all__ = [
    "condor_history",
    "condor_q",
    "condor_search",
    "condor_status",
    "read_node_status",
    "update_job_info",
]

import itertools
import os
import time
from collections.abc import Mapping
from typing import Any

from lsst.ctrl.bps import WmsStates

from . import expressions
from .manage.ids import DAY
from .pool import bindings
from .pool.schedd import Ad, Schedd, job_id, left_before, recent
from .pool.session import Session
from .rundir.dagfile import Kind
from .rundir.nodestatus import Status
from .rundir.reader import RunReader
from .rundir.run import Job

JobInfo = dict[str, dict[str, Ad]]

# DAGMan's NodeStatus and the schedd's JobStatus.
_STATUSES = {
    WmsStates.READY: (Status.READY, None),
    WmsStates.PENDING: (Status.SUBMITTED, 1),
    WmsStates.RUNNING: (Status.SUBMITTED, 2),
    WmsStates.HELD: (Status.SUBMITTED, 5),
    WmsStates.SUCCEEDED: (Status.DONE, 4),
    WmsStates.FAILED: (Status.ERROR, 4),
    WmsStates.DELETED: (Status.ERROR, 3),
    WmsStates.PRUNED: (Status.FUTILE, None),
}


def _constraint(constraint: object) -> str:
    return expressions.checked(str(constraint), "The constraint") if constraint not in (None, "") else "true"


def _ask(
    session: Session, source: str, constraint: object, schedds: Mapping[str, Any] | None, options: Ad
) -> JobInfo:
    options = options | {"constraint": _constraint(constraint)}
    wanted = options.get("projection")
    options["projection"] = sorted({*wanted, "ClusterId", "ProcId"}) if wanted else []
    if (since := options.get("since")) is not None:
        cluster, _, proc = str(since).partition(".")
        options["since"] = (
            f"ClusterId == {cluster} && ProcId == {proc or 0}" if cluster.isdecimal() else _constraint(since)
        )
    targets = [
        Schedd(session, name, address=bindings.location_of(schedd))
        for name, schedd in (schedds or {}).items()
    ]
    found = {schedd.name: schedd.ads(source, False, **options) for schedd in targets or [session.local()]}
    return {name: {job_id(ad): ad for ad in ads} for name, ads in found.items() if ads}


def condor_q(constraint: object = None, schedds: Mapping[str, Any] | None = None, **kwargs: Any) -> JobInfo:
    """Return queued jobs as ``{schedd: {"cluster.proc": {attribute: value}}}``.

    Parameters
    ----------
    constraint : `str`, optional
        A ClassAd expression that the jobs must meet.
    schedds : `dict` [`str`, `htcondor2.Schedd`], optional
        The schedds to ask, by name; the local one by default. Those without
        a match are left out of the result.
    **kwargs
        ``projection`` and ``limit``, as `htcondor2.Schedd.query` takes them.
    """
    with Session() as session:
        return _ask(session, "query", constraint, schedds, kwargs)


def condor_history(
    constraint: object = None, schedds: Mapping[str, Any] | None = None, **kwargs: Any
) -> JobInfo:
    """Return finished jobs like `condor_q`; takes ``match`` and ``since`` too."""
    with Session() as session:
        return _ask(session, "history", constraint, schedds, kwargs)


def condor_search(
    constraint: object = None, hist: float | None = None, schedds: Mapping[str, Any] | None = None
) -> JobInfo:
    """Return queued jobs like `condor_q`, and those of the last ``hist`` days."""
    with Session() as session:
        jobs = _ask(session, "query", constraint, schedds, {})
        if hist:
            since = time.time() - hist * DAY
            bound = {"since": left_before(since)}
            update_job_info(
                jobs, _ask(session, "history", recent(_constraint(constraint), since), schedds, bound)
            )
    return jobs


def condor_status(constraint: object = None, coll: Any = None) -> dict[str, Ad]:
    """Return ``{slot name: {attribute: value}}``, from ``coll`` or our pool."""
    wanted = _constraint(constraint)
    with Session() as session:
        ads = (
            session.slots(wanted, [], evaluate=False)
            if coll is None
            else bindings.slots_of(session, coll, wanted)
        )
    return {ad["Name"]: ad for ad in ads}


def update_job_info(job_info: JobInfo, other_info: JobInfo) -> JobInfo:
    """Merge the result of one query into that of another, and return that."""
    for schedd, jobs in other_info.items():
        for job, ad in jobs.items():
            job_info.setdefault(schedd, {}).setdefault(job, {}).update(ad)
    return job_info


def _node_ad(job: Job) -> Ad:
    node, trace = job.node, job.trace
    node_status, job_status = _STATUSES.get(job.state, (Status.NOT_READY, None))
    label = node.node if node.kind in (Kind.SUBDAG, Kind.PLUMBING) else node.label
    ad: Ad = {
        "DAGNodeName": node.node,
        "NodeStatus": int(node_status),
        "bps_job_name": node.name,
        "bps_job_label": label,
    }
    if trace:
        ad["JobStatus"] = 3 if trace.removal else 5 if trace.hold else job_status
        if trace.exit_code is not None:
            ad |= {
                "ExitBySignal": trace.by_signal,
                "ExitSignal" if trace.by_signal else "ExitCode": trace.exit_code,
            }
        if hold := trace.hold:
            ad |= {"HoldReason": hold.reason, "HoldReasonCode": hold.code, "HoldReasonSubCode": hold.subcode}
    return ad


def read_node_status(wms_path: str | os.PathLike[str]) -> dict[str, Ad]:
    """Return every node of a run by job id; one without a job has a negative id."""
    nodes, stand_ins = {}, itertools.count(-1, -1)
    for dag in RunReader(os.fspath(wms_path)).read().top.walk():
        for job in dag.jobs:
            cluster = int(job.id.partition(".")[0] or 0)
            if cluster <= 0 or f"{cluster}.0" in nodes:
                cluster = next(stand_ins)
            nodes[f"{cluster}.0"] = _node_ad(job) | {"ClusterId": cluster, "ProcId": 0}
    return nodes


def _locate_schedds(locate_all: bool = False) -> dict[str, Any]:
    """Return the local schedd, or all of them, as ``{name: Schedd}``."""
    with Session() as session:
        found = (
            session.locations() if locate_all else [session.call(str(session.local()), "locate", schedd=None)]
        )
    return {location["Name"]: bindings.schedd_at(location) for location in found}
