"""The states of the nodes that ``retry`` and ``skip`` have touched, for which the usual evidence misleads.

- A node that was told to run again still has its failure in the log.
- A group that runs again may do so under the name of another node.
- What DAGMan makes of a job that is left out says nothing about that job.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

from lsst.ctrl.bps import WmsStates

from ..dagman.amendments import Amendments, KeptState
from ..dagman.dagfile import Kind, Node
from ..events.job_records import ENDED, FAILED, IN_QUEUE, PENDING, SUCCEEDED, JobRecord
from ..run import Job, NodeFailure, Step
from .job_states import NO_MARK, PRUNED, Evidence, decide

NEVER_FAILED = NodeFailure(Step.OTHER)
"""The failure of a job that is FAILED only because it was skipped."""


def _left_out(node: Node, kept: KeptState, records: Sequence[JobRecord]) -> Job:
    """Return a job that is left out, given the records of all its jobs in all attempts."""
    state = WmsStates[kept.state]
    failure = NodeFailure(Step[kept.step], kept.reason) if kept.step else None
    has_no_job = state is PRUNED or (failure and failure.step in (Step.PRE, Step.SUBMIT))
    real = [record for record in records if record.cluster > 0]
    if has_no_job or not real:
        return Job(node, state, None, failure)
    record = real[-1]
    if record.state not in ENDED:  # Its end was never logged.
        record = dataclasses.replace(record, state=state)
    return Job(node, state, record, failure)


def _as_turn(node: Node, turn: str, evidence: Evidence) -> Evidence:
    """Return the evidence about one node, in which the mark of the node that stands for it counts."""
    return dataclasses.replace(evidence, marks={node.node: evidence.marks.get(turn, NO_MARK)})


def _run_again(node: Node, amendments: Amendments, records: Mapping[str, JobRecord], seen: Evidence) -> Job:
    """Judge a node that was told to run again."""
    turns = amendments.names(node.node)
    evidence = _as_turn(node, turns[-1], seen)
    record = records.get(turns[-1])
    if record and len(record.with_earlier()) > amendments.retries.get(turns[-1], 0):
        return decide(node, record, evidence)

    job = decide(node, None, evidence)
    is_group = node.kind is Kind.SUBDAG
    never_will = job.state is PRUNED or (is_group and job.state in ENDED)
    last_turn = next((turn for turn in reversed(turns) if turn in records), None)
    if never_will and last_turn:
        return decide(node, records[last_turn], _as_turn(node, last_turn, seen))
    # A group's files are those of this attempt, and must not be taken for an earlier one's.
    return Job(node, PENDING) if is_group and last_turn else job


def decide_amended(
    node: Node, amendments: Amendments, logs: Sequence[Mapping[str, JobRecord]], evidence: Evidence
) -> Job:
    """Return a node that is in `Amendments.nodes`, given the records of each attempt, oldest first."""
    if kept := amendments.left_out.get(node.node):
        newest = [log[node.node] for log in logs if node.node in log]
        return _left_out(node, kept, [each for record in newest for each in record.with_earlier()])
    return _run_again(node, amendments, logs[-1], evidence)


def as_skipped(job: Job) -> Job:
    """Return a job that was skipped. It counts as failed unless it is still under way, or has succeeded."""
    if job.state is SUCCEEDED:
        return job
    node = dataclasses.replace(job.node, is_skipped=True)
    if job.state is FAILED or job.state in IN_QUEUE:
        return dataclasses.replace(job, node=node)
    return Job(node, FAILED, job.record, NEVER_FAILED)
