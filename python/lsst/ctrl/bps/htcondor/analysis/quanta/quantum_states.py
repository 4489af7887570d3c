"""Where a quantum's state is decided.

What the Butler has of a quantum, or its job's output says of it, *proves* a state.
Failing that, a failure before it blocks it. Failing that too, its state is
*presumed* from that of its job.
"""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Hashable, Mapping, Sequence, Set
from typing import TypeVar

from lsst.ctrl.bps import WmsStates

from ...rundir.run import Job

_Id = TypeVar("_Id", bound=Hashable)


class QuantumState(enum.StrEnum):
    """What has become of a quantum. Whether its outputs are in the Butler is another matter."""

    SUCCEEDED = "succeeded"
    """It ran to its end."""

    FAILED = "failed"
    """It raised an exception, or was running when its job died."""

    BLOCKED = "blocked"
    """A failure has kept it, or its job, from running."""

    NO_WORK = "no_work"
    """It ran to its end, and had nothing to write."""

    NOT_RUN = "not_run"
    """It is waiting or running, or was cancelled."""

    UNKNOWN = "unknown"
    """Nothing proves any of the other states."""


FINISHED = (QuantumState.SUCCEEDED, QuantumState.NO_WORK)
_STOPPED = (QuantumState.FAILED, QuantumState.BLOCKED)


def has_exited_well(job: Job) -> bool:
    """Say whether a job's own program succeeded, whatever its POST command made of that."""
    return job.exit.is_success if job.exit else job.state is WmsStates.SUCCEEDED


def may_have_begun(job: Job) -> bool:
    """Say whether any of a job's quanta may have run."""
    return bool(job.tries) or job.state is WmsStates.UNKNOWN


def presumed_state(
    job: Job, *, is_alone: bool, is_blocked: bool, is_asked: bool, has_failure: bool, has_all_failures: bool
) -> QuantumState:
    """Return the state of those of a job's quanta of which nothing else is known.

    Parameters
    ----------
    job : `Job`
        The job.
    is_alone : `bool`
        Whether it has only one quantum.
    is_blocked : `bool`
        Whether it waits for a job that has failed.
    is_asked : `bool`
        Whether the Butler has said which of its quanta have finished.
    has_failure, has_all_failures : `bool`
        Whether any of its quanta is known to have failed, and whether all that did are known.
    """
    if has_exited_well(job):
        return QuantumState.SUCCEEDED
    if not may_have_begun(job):
        return QuantumState.BLOCKED if is_blocked else QuantumState.NOT_RUN
    if job.state is WmsStates.UNKNOWN:
        return QuantumState.UNKNOWN
    is_killed = job.state is WmsStates.HELD and job.hold is not None and job.hold.moves_ladder
    # A POST command can make a success of a job that failed.
    has_failed = is_killed or job.state in (WmsStates.FAILED, WmsStates.SUCCEEDED)
    if is_alone:
        return QuantumState.FAILED if has_failed else QuantumState.NOT_RUN
    if not is_asked:
        return QuantumState.SUCCEEDED if has_all_failures else QuantumState.UNKNOWN
    return QuantumState.UNKNOWN if has_failed and not has_failure else QuantumState.NOT_RUN


@dataclasses.dataclass(slots=True)
class Facts:
    """What is known of one quantum by itself. It is not frozen, only because that would be slow to build."""

    job: str
    presumed: QuantumState
    proven: QuantumState | None = None
    is_bypassed: bool = False
    """Whether its job was skipped with ``--run-dependants``, or failed and was passed by a POST command."""

    is_given_up: bool = False
    """Whether its job was skipped, or is pruned only because of jobs that were."""


def decide_states(
    facts: Mapping[_Id, Facts], parents: Mapping[_Id, Sequence[_Id]]
) -> tuple[dict[_Id, QuantumState], set[_Id]]:
    """Return the state of each quantum, and those that have finished without an input, or after such a one.

    In ``facts``, each quantum must come after its parents.
    """
    states: dict[_Id, QuantumState] = {}
    partial: set[_Id] = set()
    for quantum, own in facts.items():
        is_blocked = lacks_input = False
        for parent in parents.get(quantum, ()):
            state, is_elsewhere = states[parent], facts[parent].job != own.job
            if state in FINISHED:
                lacks_input |= parent in partial
            elif is_elsewhere and facts[parent].is_bypassed:
                lacks_input = True
            else:
                is_blocked |= state in _STOPPED
                # A job may move on while its quanta are looked at, but never starts before its parents end.
                lacks_input |= is_elsewhere and state is not QuantumState.UNKNOWN
        states[quantum] = own.proven or (QuantumState.BLOCKED if is_blocked else own.presumed)
        if lacks_input and states[quantum] in FINISHED:
            partial.add(quantum)
    return states, partial


def lost_to_skips(
    facts: Mapping[_Id, Facts],
    parents: Mapping[_Id, Sequence[_Id]],
    states: Mapping[_Id, QuantumState],
    partial: Set[_Id],
) -> set[_Id]:
    """Return the quanta that are unfinished or partial for no other reason than that jobs were skipped."""
    lost: set[_Id] = set()
    for quantum, own in facts.items():
        if quantum in partial:
            lacking = (each for each in parents[quantum] if each in partial or states[each] not in FINISHED)
            if lost.issuperset(lacking):
                lost.add(quantum)
        elif own.is_given_up and states[quantum] not in FINISHED:
            lost.add(quantum)
    return lost
