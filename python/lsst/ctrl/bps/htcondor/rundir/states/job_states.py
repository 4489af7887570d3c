"""Where a job's state is decided, by weighing what the files of its DAG say.

The event log outranks the node status file, which lags behind it. But an end
in either outranks "running" in the other, because no node ends twice. What no
file proves is UNKNOWN.

`decide` judges one node, and `settle_waiting` then follows the edges to tell
which of the nodes that have not started are ready, or never will be.
"""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Iterable, Mapping, Set
from pathlib import Path

from lsst.ctrl.bps import WmsStates

from ... import conventions
from ...dag.edges import Edge
from ..dagman.dagfile import Kind, Node
from ..dagman.dagman_output import SubmitFailure
from ..dagman.nodestatus import Mark, Status
from ..events.events import Exit, Hold
from ..events.job_records import (
    DELETED,
    ENDED,
    ENDED_OR_PRUNED,
    FAILED,
    HELD,
    PENDING,
    RUNNING,
    SUCCEEDED,
    JobRecord,
)
from ..run import Job, NodeFailure, Step
from .earlier_attempts import Successes

PRUNED, UNREADY, READY, UNKNOWN = WmsStates.PRUNED, WmsStates.UNREADY, WmsStates.READY, WmsStates.UNKNOWN

NO_MARK = Mark(Status.NOT_READY)
_EXIT_IN_MARK = re.compile(
    r"(?:Job proc \((\d+)\.\d+\.\d+\)|Job) (?:failed|exited) with (status|signal) (\d+)"
)
_POST_UNFINISHED = NodeFailure(Step.POST_UNFINISHED)
_SUBMITTED_ON_HOLD = Hold(15, 0, "submitted on hold at user's request")


@dataclasses.dataclass(frozen=True, slots=True)
class Evidence:
    """What is known about one DAG, beside the records in its current event log."""

    dag_state: WmsStates
    """The state of the DAG's own DAGMan."""

    with_post: Set[str]
    """The nodes that have a POST script."""

    commands: Callable[[Path], Mapping[str, str]]
    """Returns the commands of a submit file."""

    marks: Mapping[str, Mark] = dataclasses.field(default_factory=dict)
    """What the node status file says."""

    rescued: Set[str] = frozenset()
    """The nodes that the rescue file calls done."""

    earlier: Successes = dataclasses.field(default_factory=Successes)
    submit_failures: Mapping[str, SubmitFailure] = dataclasses.field(default_factory=dict)

    failed_pre: Set[str] = frozenset()
    """The jobs whose PRE scripts have lately failed. The node status file can take a minute to show that."""

    is_blind: bool = False
    """Whether the files that would show a job's start are lost."""

    is_log_understood: bool = True


def decide(node: Node, record: JobRecord | None, evidence: Evidence) -> Job:
    """Return a node with its state. One that has not started is `WmsStates.UNREADY`."""
    mark = evidence.marks.get(node.node, NO_MARK)
    submit_failure = evidence.submit_failures.get(node.node)

    without_post = evidence.earlier.without_post.get(node.node)
    if without_post and record and record.is_stand_in:  # A restart ran only its POST script.
        record = dataclasses.replace(without_post, post_exit=record.post_exit)
    elif without_post and not record and evidence.dag_state in ENDED_OR_PRUNED:
        record = without_post

    # First, has any file seen it end?
    if submit_failure and submit_failure.gave_up:
        return Job(node, FAILED, record, NodeFailure(Step.SUBMIT, submit_failure.reason))
    if record and record.state is SUCCEEDED and node.node in evidence.with_post:
        return _succeeded_and_has_post(node, record, mark, evidence)
    if record and record.state is FAILED and record.cluster < 0:  # Only its POST script ran.
        return Job(node, FAILED, record, _failure_in(mark))
    if record and record.state in ENDED_OR_PRUNED:
        return Job(node, record.state, record)
    if mark.status is Status.DONE or node.node in evidence.rescued:
        return Job(node, SUCCEEDED, record or evidence.earlier.done.get(node.node))
    if mark.status is Status.ERROR:
        return _marked_as_failed(node, record, mark, evidence)
    if record is None and node.node in evidence.failed_pre and node.kind is Kind.PAYLOAD:
        return Job(node, FAILED, None, NodeFailure(Step.PRE))
    is_in_doubt = record or evidence.is_blind or not evidence.is_log_understood
    if evidence.dag_state is SUCCEEDED and is_in_doubt and node.kind is not Kind.SERVICE:
        return Job(node, SUCCEEDED, record)

    # Then, is it in the queue?
    if record and evidence.is_log_understood:
        return _in_queue(node, record, evidence)
    if node.kind is Kind.PAYLOAD and node.node in evidence.earlier.done:
        return Job(node, SUCCEEDED, evidence.earlier.done[node.node])
    return Job(node, _state_without_record(mark, evidence))


def _succeeded_and_has_post(node: Node, record: JobRecord, mark: Mark, evidence: Evidence) -> Job:
    """Judge a job that succeeded, and whose POST script has the last word."""
    if node.kind is Kind.FINAL:
        # Its script also fails to pass the failures of other jobs on, which is no failure of its own.
        post_failed = record.post_exit == Exit(conventions.POST_FAILED_EXIT)
    elif record.post_exit and record.post_exit.by_signal and node.kind is Kind.PAYLOAD:
        # Our script reports the death of the user's command as an exit code, so the script itself was killed.
        return Job(node, SUCCEEDED if evidence.dag_state is DELETED else FAILED, record, _POST_UNFINISHED)
    elif record.post_exit:
        post_failed = not record.post_exit.is_success
    elif mark.status is Status.DONE or node.node in evidence.rescued:
        post_failed = False
    elif mark.status is Status.ERROR and "POST" in mark.details and "Was STATUS" not in mark.details:
        post_failed = True
    elif evidence.dag_state not in ENDED_OR_PRUNED:  # The script is running, or waits for DAGMan.
        return Job(node, RUNNING, record)
    elif node.kind is Kind.PAYLOAD:
        return Job(node, SUCCEEDED, record, _POST_UNFINISHED)
    else:
        return Job(node, DELETED, record)

    if not post_failed:
        return Job(node, SUCCEEDED, record)
    if node.kind is Kind.SUBDAG:  # That script is ours, and the group's own jobs tell what failed.
        return Job(node, FAILED, record)
    return Job(node, FAILED, record, NodeFailure(Step.POST))


def _failure_in(mark: Mark) -> NodeFailure:
    """Return the step that DAGMan's note on a failed node blames."""
    if mark.details.startswith("PRE Script"):
        return NodeFailure(Step.PRE)
    if mark.is_submit_failure:
        return NodeFailure(Step.SUBMIT)
    if "DAGMAN error 0 " in mark.details:  # The job succeeded.
        return NodeFailure(Step.POST)
    return NodeFailure(Step.OTHER, mark.details)


def _marked_as_failed(node: Node, record: JobRecord | None, mark: Mark, evidence: Evidence) -> Job:
    """Judge a node that DAGMan calls failed, and whose end is in no log."""
    failure = _failure_in(mark)
    own_post_failed = mark.details.endswith(f" {conventions.POST_FAILED_EXIT}")
    if node.kind is Kind.FINAL and failure.step is Step.POST and not own_post_failed:
        return Job(node, SUCCEEDED, record)

    if match := _EXIT_IN_MARK.search(mark.details):
        ending = Exit(int(match[3]), by_signal=match[2] == "signal")
        known = record or JobRecord(int(match[1] or 0))
        return Job(node, FAILED, dataclasses.replace(known, state=FAILED, exit=ending, hold=None))

    was_cut_short = "Was STATUS" in mark.details
    was_cancelled = "ABORTED" in mark.details and evidence.dag_state is DELETED
    if was_cut_short and not record and "PRERUN" in mark.details:
        return Job(node, PRUNED)
    if was_cut_short or was_cancelled:
        return Job(node, DELETED, record)
    return Job(node, FAILED, record, failure)


def _in_queue(node: Node, record: JobRecord, evidence: Evidence) -> Job:
    """Judge a job that has not ended. HELD is kept for one that needs a person."""
    # The schedd removes a DAGMan's jobs with it, but may not log that if two removals overlap.
    if evidence.dag_state is DELETED and record.state in (HELD, PENDING):
        return Job(node, DELETED, dataclasses.replace(record, state=DELETED, hold=None))
    if record.state is HELD and record.hold and _own_policy_ends_hold(node, record.hold, evidence):
        return Job(node, PENDING, record)
    # HTCondor logs no hold for a job that is submitted on hold, but it logs the release.
    may_be_on_hold = record.state is PENDING and not record.was_released
    if may_be_on_hold and evidence.commands(node.path).get("hold", "").lower() == "true":
        return Job(node, HELD, dataclasses.replace(record, state=HELD, hold=_SUBMITTED_ON_HOLD))
    return Job(node, record.state, record)


def _own_policy_ends_hold(node: Node, hold: Hold, evidence: Evidence) -> bool:
    """Say whether a job's submit file, ours or the published plugin's, releases it from a hold.

    A site can overrule the file. ``lookup/held_jobs.py`` asks the schedd about that.
    """
    if not hold.moves_ladder and not hold.is_for_recovery and hold.code != conventions.OUTPUT_HOLD:
        return False
    commands = evidence.commands(node.path)
    if not commands:  # The file is lost, and nearly every one has the rule.
        return True
    rule = commands.get("periodic_release", "")
    return conventions.RETRYABLE in rule or f"HoldReasonCode =?= {hold.code} " in rule


def _state_without_record(mark: Mark, evidence: Evidence) -> WmsStates:
    """Judge a node of which no log shows a job."""
    is_over = evidence.dag_state in ENDED
    if mark.status is Status.FUTILE:
        return PRUNED
    if not evidence.is_log_understood or evidence.dag_state is UNKNOWN:
        return UNKNOWN
    if mark.status in (Status.SUBMITTED, Status.POSTRUN):
        # It may be idle, running or held. Only a POST script is known to be at work.
        return RUNNING if mark.status is Status.POSTRUN and not is_over else UNKNOWN
    if is_over or evidence.dag_state is PRUNED:
        return UNKNOWN if evidence.is_blind else PRUNED
    return UNREADY


def settle_waiting(jobs: list[Job], edges: Iterable[Edge], with_post: Set[str]) -> None:
    """Mark the unstarted nodes of a running DAG that are ready, and those that never will be."""
    by_node = {job.node.node: job for job in jobs}
    unfinished_parents: dict[str, list[list[str]]] = {}
    for parents, children in edges:
        for parent in parents:
            if parent in by_node and by_node[parent].state is not SUCCEEDED:
                unfinished_parents.setdefault(parent, []).append(children)

    lost = [job for job in jobs if job.state in (FAILED, DELETED, PRUNED)]
    while lost:
        job = lost.pop()
        # A non-blocking group that had its turn holds up no other group.
        lets_groups_run = job.node.kind is Kind.SUBDAG and job.node.node in with_post and job.record
        for children in unfinished_parents.pop(job.node.node, ()):
            for child in filter(None, map(by_node.get, children)):
                if child.state is UNREADY and not (lets_groups_run and child.node.kind is Kind.SUBDAG):
                    child.state = PRUNED
                    lost.append(child)

    waiting: set[str] = set()
    for lists in unfinished_parents.values():
        waiting.update(*lists)
    for job in jobs:
        if job.state is UNREADY and job.node.node not in waiting and job.node.kind is not Kind.FINAL:
            job.state = READY
