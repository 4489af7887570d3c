"""Weighing what several files say about the nodes of one DAG. Reads nothing.

The event log outranks the node status file, which lags. But an end in either
outranks "running" in the other, as no node ends twice.
"""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Iterable, Mapping, Set

from lsst.ctrl.bps import WmsStates

from ..conventions import POST_FAILED_EXIT
from .dagfile import Kind, Node
from .eventlog import DELETED, ENDED, FAILED, HELD, PENDING, RUNNING, SUCCEEDED, Trace
from .nodestatus import Mark, Status
from .run import Job

PRUNED, UNREADY, READY = WmsStates.PRUNED, WmsStates.UNREADY, WmsStates.READY
_NO_MARK = Mark(Status.NOT_READY)
_RESULT = re.compile(r"(?:Job proc \((\d+)\.\d+\.\d+\)|Job) (?:failed|exited) with (status|signal) (\d+)")


@dataclasses.dataclass(frozen=True, slots=True)
class Evidence:
    """What is known about one DAG, beside its current event log."""

    state: WmsStates
    """Of the DAG's own DAGMan."""

    marks: Mapping[str, Mark]
    rescued: Set[str]
    earlier: Mapping[str, Trace]
    """The jobs that succeeded in earlier attempts."""

    with_post: Set[str]
    blind: bool
    """Whether the files that would show a job's start are lost."""

    is_automatic: Callable[[Node, Trace], bool]
    """Says whether a job's own policy is about to end its hold."""


def _after_post(node: Node, trace: Trace, mark: Mark, evidence: Evidence) -> Job:
    """Judge a job that succeeded, and has a POST script."""
    if node.kind is Kind.FINAL:  # Its script also fails for the run's sake.
        failed = trace.post == POST_FAILED_EXIT
    elif trace.post is None and mark.status is not Status.DONE and node.node not in evidence.rescued:
        return Job(node, DELETED if evidence.state in ENDED else RUNNING, trace)
    else:
        failed = bool(trace.post)
    return (
        Job(node, FAILED, trace, "" if node.kind is Kind.SUBDAG else "Its POST command failed")
        if failed
        else Job(node, SUCCEEDED, trace)
    )


def _from_error(node: Node, trace: Trace | None, details: str, evidence: Evidence) -> Job:
    """Judge a node that DAGMan calls failed, and whose end is in no log."""
    if (
        node.kind is Kind.FINAL
        and "DAGMAN error 0 " in details
        and not details.endswith(f" {POST_FAILED_EXIT}")
    ):
        return Job(node, SUCCEEDED, trace)
    if match := _RESULT.search(details):
        key = trace.key if trace else b"%d.0.0" % int(match[1] or 0)
        return Job(node, FAILED, Trace(key, FAILED, int(match[3]), match[2] == "signal"))
    if "Was STATUS" in details or ("ABORTED" in details and evidence.state is DELETED):
        return Job(node, DELETED if trace or "PRERUN" not in details else PRUNED, trace)
    return Job(node, FAILED, trace, details)


def judge(node: Node, trace: Trace | None, evidence: Evidence) -> Job:
    """Return a node's state; `WmsStates.UNREADY` if it has not started."""
    mark = evidence.marks.get(node.node, _NO_MARK)
    if trace and trace.state is SUCCEEDED and node.node in evidence.with_post:
        return _after_post(node, trace, mark, evidence)
    if trace and trace.state in (*ENDED, PRUNED):
        return Job(node, trace.state, trace, mark.details if trace.key.startswith(b"-") else "")
    if mark.status is Status.DONE or node.node in evidence.rescued:
        return Job(node, SUCCEEDED, trace or evidence.earlier.get(node.node))
    if mark.status is Status.ERROR:
        return _from_error(node, trace, mark.details, evidence)
    if evidence.state is SUCCEEDED and (evidence.blind or trace) and node.kind is not Kind.SERVICE:
        return Job(node, SUCCEEDED, trace)
    if trace:
        return Job(
            node,
            PENDING if trace.state is HELD and evidence.is_automatic(node, trace) else trace.state,
            trace,
        )
    if node.node in evidence.earlier and node.kind is Kind.PAYLOAD:
        return Job(node, SUCCEEDED, evidence.earlier[node.node])
    if mark.status in (Status.SUBMITTED, Status.POSTRUN):
        return Job(node, WmsStates.UNKNOWN if evidence.state in ENDED else RUNNING)
    if mark.status is Status.FUTILE:
        return Job(node, PRUNED)
    if evidence.state is WmsStates.UNKNOWN:
        return Job(node, WmsStates.UNKNOWN)
    if evidence.state in (*ENDED, PRUNED):
        return Job(node, WmsStates.UNKNOWN if evidence.blind else PRUNED)
    return Job(node, UNREADY)


def settle_waiting(jobs: list[Job], edges: Iterable[tuple[str, list[str]]], with_post: Set[str]) -> None:
    """Tell the nodes of a running DAG that are ready, or never will be."""
    by_node = {job.node.node: job for job in jobs}
    children: dict[str, list[str]] = {}
    for parent, names in edges:
        if parent in by_node and by_node[parent].state is not SUCCEEDED:
            children.setdefault(parent, []).extend(names)
    lost = [job for job in jobs if job.state in (FAILED, DELETED, PRUNED)]
    while lost:
        job = lost.pop()
        # A non-blocking group that had its turn holds up no other group.
        tolerant = job.node.kind is Kind.SUBDAG and job.node.node in with_post and job.trace
        for child in filter(None, map(by_node.get, children.pop(job.node.node, ()))):
            if child.state is UNREADY and not (tolerant and child.node.kind is Kind.SUBDAG):
                child.state = PRUNED
                lost.append(child)
    waiting = {name for names in children.values() for name in names}
    for job in jobs:
        if job.state is UNREADY and job.node.node not in waiting and job.node.kind is not Kind.FINAL:
            job.state = READY
