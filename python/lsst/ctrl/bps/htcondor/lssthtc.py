"""HTCondor queries for other packages, behind the same guard as our own.

A daemon that cannot be asked raises `PluginError`; it never looks empty.
"""

from __future__ import annotations

__all__ = [
    "WmsNodeType",
    "condor_history",
    "condor_q",
    "condor_search",
    "condor_status",
    "read_node_status",
    "update_job_info",
]

import enum
import itertools
import os
import re
import time
from collections.abc import Iterator, Mapping
from typing import Any

from lsst.ctrl.bps import WmsStates

from . import conventions, expressions
from .lookup import job_ads
from .lookup.run_lookup import DAY
from .pool import bindings
from .pool.schedd import Ad, Schedd, job_id, left_before, recent
from .pool.session import Session
from .rundir.dagman.dagfile import Kind, Node
from .rundir.dagman.nodestatus import Mark, Status, read_marks
from .rundir.events.event_attributes import read_attributes
from .rundir.events.events import JobKey
from .rundir.layout import attempt_file
from .rundir.reader import RunReader
from .rundir.run import Dag, Job, Run

JobInfo = dict[str, dict[str, Ad]]

# For each state, DAGMan's NodeStatus and the schedd's JobStatus.
_STATUSES = {
    WmsStates.READY: (Status.READY, None),
    WmsStates.PENDING: (Status.SUBMITTED, job_ads.IDLE),
    WmsStates.RUNNING: (Status.SUBMITTED, job_ads.RUNNING),
    WmsStates.HELD: (Status.SUBMITTED, job_ads.HELD),
    WmsStates.SUCCEEDED: (Status.DONE, job_ads.COMPLETED),
    WmsStates.FAILED: (Status.ERROR, job_ads.COMPLETED),
    WmsStates.DELETED: (Status.ERROR, job_ads.REMOVED),
    WmsStates.PRUNED: (Status.FUTILE, None),
}

# bps names the node of an ordering "group_<label>_<values>" or "noop_<label>_<values>".
_OF_AN_ORDERING = re.compile(r"wms_(?:check_status_wms_|ready_wms_|entry_wms_)?(?:group|noop)_(.+)_[^_]++")


class WmsNodeType(enum.IntEnum):
    """What a node is for, as ``wms_node_type`` in the result of `read_node_status` has it."""

    UNKNOWN = enum.auto()
    """It is none of the others."""

    PAYLOAD = enum.auto()
    """It runs a job of the workflow."""

    FINAL = enum.auto()
    """It runs the final job."""

    SERVICE = enum.auto()
    """It runs the provisioning job or, up to format 5, the supervisor."""

    NOOP = enum.auto()
    """It has no job, and only keeps others in order."""

    SUBDAG = enum.auto()
    """It runs a group, or the payload of a batch submission."""

    SUBDAG_CHECK = enum.auto()
    """It fails if a non-blocking group has failed."""


def _constraint(constraint: object) -> str:
    if constraint is None or str(constraint) == "":
        return "true"
    return expressions.checked(str(constraint), "The constraint")


def _since(since: object) -> str:
    """Return the condition at which a search of the history stops, given that or a job id."""
    cluster, _, proc = str(since).partition(".")
    if cluster.isdecimal():
        return _constraint(f"ClusterId == {cluster} && ProcId == {proc or 0}")
    return _constraint(since)


def _ask(
    session: Session, source: str, constraint: object, schedds: Mapping[str, Any] | None, options: Ad
) -> JobInfo:
    """Search the ``"query"`` or the ``"history"`` of each schedd."""
    options = options | {"constraint": _constraint(constraint)}
    wanted = options.get("projection")
    options["projection"] = sorted({*wanted, "ClusterId", "ProcId"}) if wanted else []
    if options.get("since") is not None:
        options["since"] = _since(options["since"])

    if schedds:
        targets = [
            Schedd(session, name, address=bindings.location_of(each)) for name, each in schedds.items()
        ]
    else:
        targets = [session.local()]
    result = {}
    for schedd in targets:
        if ads := schedd.ads(source, False, **options):
            result[schedd.name] = {job_id(ad): ad for ad in ads}
    return result


def condor_q(constraint: object = None, schedds: Mapping[str, Any] | None = None, **kwargs: Any) -> JobInfo:
    """Return the jobs that are in the queue.

    Parameters
    ----------
    constraint : `str`, optional
        A ClassAd expression that the jobs must meet.
    schedds : `dict` [`str`, `htcondor2.Schedd`], optional
        The schedds to ask, by name. The default is the local one.
    **kwargs
        ``projection`` and ``limit``, as `htcondor2.Schedd.query` takes them.

    Returns
    -------
    jobs : `dict`
        ``{schedd: {"cluster.proc": {attribute: value}}}``, without the schedds
        that have no match. Requests and ``bps_*`` attributes are evaluated.
        Other expressions are `classad2.ExprTree`.

    Raises
    ------
    BadInputError
        Raised if the constraint is no ClassAd expression.
    UnreachableError
        Raised if a schedd does not answer in time.
    DeniedError
        Raised if a schedd refuses to answer.
    """
    with Session() as session:
        return _ask(session, "query", constraint, schedds, kwargs)


def condor_history(
    constraint: object = None, schedds: Mapping[str, Any] | None = None, **kwargs: Any
) -> JobInfo:
    """Return the jobs that have left the queue.

    Parameters
    ----------
    constraint : `str`, optional
        A ClassAd expression that the jobs must meet.
    schedds : `dict` [`str`, `htcondor2.Schedd`], optional
        The schedds to ask, by name. The default is the local one.
    **kwargs
        ``projection``, ``match`` and ``since``, as `htcondor2.Schedd.history`
        takes them.

    Returns
    -------
    jobs : `dict`
        The jobs, in the form that `condor_q` returns.

    Raises
    ------
    PluginError
        Raised in the same cases as by `condor_q`.
    """
    with Session() as session:
        return _ask(session, "history", constraint, schedds, kwargs)


def condor_search(
    constraint: object = None, hist: float | None = None, schedds: Mapping[str, Any] | None = None
) -> JobInfo:
    """Return the jobs that are in the queue, or left it recently.

    Parameters
    ----------
    constraint : `str`, optional
        A ClassAd expression that the jobs must meet.
    hist : `float`, optional
        How many days of history to search. The default is none.
    schedds : `dict` [`str`, `htcondor2.Schedd`], optional
        The schedds to ask, by name. The default is the local one.

    Returns
    -------
    jobs : `dict`
        The jobs, in the form that `condor_q` returns.

    Raises
    ------
    PluginError
        Raised in the same cases as by `condor_q`.
    """
    with Session() as session:
        jobs = _ask(session, "query", constraint, schedds, {})
        if hist:
            since = time.time() - hist * DAY
            recent_matches = recent(_constraint(constraint), since)
            finished = _ask(session, "history", recent_matches, schedds, {"since": left_before(since)})
            update_job_info(jobs, finished)
    return jobs


def condor_status(constraint: object = None, coll: Any = None) -> dict[str, Ad]:
    """Return the slots of a pool.

    Parameters
    ----------
    constraint : `str`, optional
        A ClassAd expression that the slots must meet.
    coll : `htcondor2.Collector`, optional
        The collector to ask. The default is that of this machine's pool.

    Returns
    -------
    slots : `dict`
        ``{slot name: {attribute: value}}``.

    Raises
    ------
    BadInputError
        Raised if the constraint is no ClassAd expression.
    UnreachableError
        Raised if the collector does not answer in time.
    DeniedError
        Raised if the collector refuses to answer.
    """
    wanted = _constraint(constraint)
    with Session() as session:
        if coll is None:
            ads = session.slots(wanted, [], evaluate=False)
        else:
            ads = bindings.slots_of(session, coll, wanted)
    return {ad["Name"]: ad for ad in ads}


def update_job_info(job_info: JobInfo, other_info: JobInfo) -> JobInfo:
    """Merge the result of one query into that of another.

    Parameters
    ----------
    job_info : `dict`
        Jobs in the form that `condor_q` returns. This is changed in place.
    other_info : `dict`
        More jobs in that form. Where both have an attribute, this one wins.

    Returns
    -------
    job_info : `dict`
        The first argument.
    """
    for schedd, jobs in other_info.items():
        for job, ad in jobs.items():
            job_info.setdefault(schedd, {}).setdefault(job, {}).update(ad)
    return job_info


def _node_type(node: Node) -> WmsNodeType:
    if node.kind is not Kind.PLUMBING:
        return WmsNodeType[node.kind.name]
    if node.node.startswith(conventions.CHECK_PREFIX):
        return WmsNodeType.SUBDAG_CHECK
    return WmsNodeType.NOOP if node.node.startswith(conventions.PLUMBING_PREFIX) else WmsNodeType.UNKNOWN


def _logged_attributes(run: Run, dag: Dag) -> dict[JobKey, Ad]:
    """Return what a DAG's event logs say of its jobs. A job that is done may be from an earlier attempt."""
    layout, path = run.layout, dag.file.path
    earlier = [layout.in_backup(backup, attempt_file(path, ".nodes.log")) for backup in layout.backups()]
    return {key: ad for log in (*earlier, layout.node_log(path)) for key, ad in read_attributes(log).items()}


def _label(node: Node) -> str:
    if node.kind not in (Kind.SUBDAG, Kind.PLUMBING):
        return node.label
    ordering = _OF_AN_ORDERING.fullmatch(node.node)
    return ordering[1] if ordering else node.node


def _with_dagman_ids(dag: Dag, dagman: str) -> Iterator[tuple[Dag, str]]:
    """Yield a DAG and all those inside it, each with the id of its DAGMan, which may be empty."""
    yield dag, dagman
    for job in dag.jobs:
        if inner := dag.inner.get(job.node.node):
            yield from _with_dagman_ids(inner, job.id)


def _node_ad(job: Job, mark: Mark | None) -> Ad:
    node = job.node
    node_status, job_status = _STATUSES.get(job.state, (Status.NOT_READY, None))
    ad: Ad = {
        "DAGNodeName": node.node,
        "Node": node.node,
        "wms_node_type": _node_type(node),
        "NodeStatus": int(node_status),
        "bps_job_name": node.name,
        "bps_job_label": _label(node),
        # DAGMan's note may be about an earlier state.
        "StatusDetails": mark.details if mark and mark.status is node_status else "",
    }
    # These are the schedd's own terms, in which a job is removed or held whatever the reason.
    if job.removal:
        job_status = job_ads.REMOVED
    elif job.hold:
        job_status = job_ads.HELD
    if job.record and job_status:
        ad["JobStatus"] = job_status
    if job.exit:
        ad["ExitBySignal"] = job.exit.by_signal
        ad["ExitSignal" if job.exit.by_signal else "ExitCode"] = job.exit.code
    if job.hold:
        ad["HoldReason"] = job.hold.reason
        ad["HoldReasonCode"] = job.hold.code
        ad["HoldReasonSubCode"] = job.hold.subcode
    return ad


def read_node_status(wms_path: str | os.PathLike[str]) -> dict[str, Ad]:
    """Return every node of a run, as its files describe it. No daemon is asked.

    Parameters
    ----------
    wms_path : `str` or `os.PathLike`
        The run directory.

    Returns
    -------
    nodes : `dict`
        ``{job id: {attribute: value}}``. A node without a job has a negative
        id, such as ``-1.0``. Each has ``DAGNodeName`` and ``Node``, which are
        the same, ``NodeStatus``, ``StatusDetails``, ``bps_job_name``,
        ``bps_job_label``, and a `WmsNodeType` as ``wms_node_type``. Where they
        apply, it also has ``DAGManJobID``, ``JobStatus``, the exit of its last
        try, and its hold.

        ``NodeStatus`` is the state that a report gives, in DAGMan's numbers. So
        a final job that succeeded is done, although DAGMan marks its node as
        failed in a failed run, and a non-blocking group can be in error. The
        label of a group, or of a no-op, is that of its ordering.

        The events of a job's submission and of its last try add their
        attributes, under HTCondor's names, such as ``SlotName``, ``MemoryUsage``
        and ``ToE``. With HTCondor 25, ``ToE`` has only ``When``,
        ``ExitBySignal``, and the code or the signal. Names such as
        ``job_held_time`` give the last event of each kind, in any try.

    Raises
    ------
    BadInputError
        Raised if the path is no run directory.
    """
    nodes = {}
    stand_ins = itertools.count(-1, -1)
    run = RunReader(os.fspath(wms_path)).read()
    for dag, dagman in _with_dagman_ids(run.top, run.status.id):
        logged = _logged_attributes(run, dag)
        marks = read_marks(run.layout.file(dag.file.path, ".node_status")).by_node
        for job in dag.jobs:
            ad = logged.get(job.record.key, {}) if job.record else {}
            cluster = job.record.cluster if job.record else 0
            if cluster <= 0 or f"{cluster}.0" in nodes:
                cluster = next(stand_ins)
            ids = {"ClusterId": cluster, "ProcId": 0} | ({"DAGManJobID": dagman} if dagman else {})
            nodes[f"{cluster}.0"] = ad | _node_ad(job, marks.get(job.node.node)) | ids
    return nodes


def _locate_schedds(locate_all: bool = False) -> dict[str, Any]:
    """Find schedds. Despite its underscore, this name is public.

    Parameters
    ----------
    locate_all : `bool`, optional
        Whether to find all schedds of the pool, and not only the local one.

    Returns
    -------
    schedds : `dict` [`str`, `htcondor2.Schedd`]
        The schedds by name.

    Raises
    ------
    UnreachableError
        Raised if the schedd or the collector does not answer in time.
    """
    with Session() as session:
        found = session.locations() if locate_all else [session.local_location()]
    return {location["Name"]: bindings.schedd_at(location) for location in found}
