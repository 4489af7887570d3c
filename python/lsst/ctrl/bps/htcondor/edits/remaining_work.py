"""What is left for each DAGMan to do, given the journal and what the logs say has run.

Nothing here reads or writes a file, and nothing is carried over from an earlier
change but what the logs cannot show. So working it out again gives the same
result, which is how a change that was cut short is finished.

A DAGMan that is reloaded reads its event log again, and must find it in
agreement with its DAG. That leaves three ways to change a node's fate:

- A job that must not run is *left out*: it is cut off from the other nodes, and made to fail.
- A node that has failed and is to run again gets a ``RETRY`` for each of its failures in the log.
- A group that DAGMan counts as done, and that has new work, gets a *further turn* under a new name.

A node that is in the log is never taken out of the DAG. DAGMan would not mind,
but the published plugin could then not report on the run.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Set

from lsst.ctrl.bps import WmsStates

from ..conventions import CHECK_PREFIX, READY_PREFIX
from ..rundir.dagman.amendments import Amendments, KeptState
from ..rundir.dagman.dagfile import Kind, NodeKey
from ..rundir.events.job_records import ENDED, FAILED, SUCCEEDED, JobRecord
from ..rundir.journal.changes import Journal
from ..rundir.run import Dag, Job, Run, Step
from ..rundir.states.amended_states import NEVER_FAILED
from .dependants import DOWN, Dependants


@dataclasses.dataclass(frozen=True, slots=True)
class Work:
    """What is left of one DAG. All names are those of its nodes."""

    dag: Dag
    amendments: Amendments
    done: Set[str]
    logged: Mapping[str, JobRecord]
    """What its DAGMan will find in the event log. It is empty at a restart."""

    only_post: Set[str]
    """The jobs that have succeeded, and whose POST commands are all that DAGMan must run."""

    must_succeed: bool = False
    """Whether it is that of a group in which all that is left out is bypassed, so that its dependants run."""

    runs_again: bool = False
    """Whether it is that of a group which had ended, and now runs again."""


def has_ended(group: Job) -> bool:
    """Say whether a group's DAGMan has left the queue in this attempt, and no other is due."""
    return group.record is not None and group.record.state in ENDED


def has_unlogged_failure(job: Job) -> bool:
    """Say whether a job failed before it was queued, so that a DAGMan which starts anew would not know."""
    return job.failure is not None and job.failure.step in (Step.PRE, Step.SUBMIT) and not job.node.is_final


def _is_failure(record: JobRecord) -> bool:
    post = record.post_exit
    return (record.state in ENDED and record.state is not SUCCEEDED) or bool(post and not post.is_success)


def _is_failed_in_log(job: Job, newest: JobRecord | None) -> bool:
    """Say whether a job's latest failure is that of the newest record in the log, where DAGMan finds it."""
    if not (newest and job.record) or has_unlogged_failure(job):
        return False
    return newest.key == job.record.key and _is_failure(newest)


def _kept_state(job: Job, is_skipped: bool) -> KeptState:
    if is_skipped and job.state is not FAILED:
        job = Job(job.node, FAILED, failure=NEVER_FAILED)
    failure = (job.failure.step.name, job.failure.reason) if job.failure else ()
    return KeptState(job.state.name, *failure)


def _runs_only_post(job: Job, logged: Mapping[str, JobRecord]) -> bool:
    """Say whether a job with a POST script has succeeded in an earlier attempt, and that script has not."""
    if job.node.node in logged:  # DAGMan must be told the same as before.
        return logged[job.node.node].is_stand_in
    newest = job.record or next(reversed(job.earlier_records), None)
    if newest is None or newest.state is not SUCCEEDED:
        return False
    return newest.post_exit is None or newest.post_exit.by_signal


def _work(
    run: Run, dag: Dag, journal: Journal, held_back: Set[NodeKey], done: Set[str], is_restart: bool
) -> Work:
    """Return a DAG's work, in which the skipped jobs and those that are ``held_back`` are left out."""
    skips, logged = journal.skips, {} if is_restart else dag.logged
    left_out, bypassed, only_post = {}, [], set()
    for job in dag.jobs:
        node = job.node
        if node.kind is not Kind.PAYLOAD:
            continue
        is_skipped = node.name in skips and job.state is not SUCCEEDED
        if is_skipped or node.key in held_back:
            left_out[node.node] = _kept_state(job, is_skipped)
            bypassed += [node.node] if is_skipped and skips[node.name] else []
        if node.node in dag.file.with_post and _runs_only_post(job, logged):
            only_post.add(node.node)

    # A group must succeed in spite of a bypassed job, for the sake of its dependants. The run must not.
    is_group = dag.file.path.parent != run.path
    inside = () if is_group or not skips else [job for each in dag.walk() for job in each.jobs]
    must_fail = bool(left_out) or any(job.node.name in skips and job.state is not SUCCEEDED for job in inside)
    must_succeed = is_group and 0 < len(bypassed) == len(left_out)
    return Work(
        dag, Amendments(left_out, bypassed, must_fail=must_fail), done, logged, only_post, must_succeed
    )


def done_at_restart(dag: Dag) -> set[str]:
    """Return the nodes that a restart need not run. The final job and the service jobs always run."""
    succeeded = [job for job in dag.jobs if job.state is SUCCEEDED and not job.has_unfinished_post]
    done = {job.node.node for job in succeeded if job.node.kind not in (Kind.FINAL, Kind.SERVICE)}
    # DAGMan calls a non-blocking group done whatever became of its jobs.
    for group in [job.node.node for job in dag.jobs if job.node.kind is Kind.SUBDAG]:
        if not (group in done and group in dag.inner and _is_complete(dag.inner[group])):
            done -= {group, CHECK_PREFIX + group, READY_PREFIX + group}
    return done


def _is_complete(dag: Dag) -> bool:
    """Say whether every job of a DAG, and of those inside it, has succeeded."""
    done = done_at_restart(dag)
    has_final_left = any(job.node.is_final and job.state is not SUCCEEDED for job in dag.jobs)
    nodes = {job.node.node for job in dag.jobs if job.node.kind in (Kind.PAYLOAD, Kind.SUBDAG)}
    return nodes <= done and not has_final_left


def dags_to_restart(dag: Dag) -> Iterator[tuple[Dag, set[str]]]:
    """Yield each DAG that a restart runs, with those of its nodes that are done."""
    done = done_at_restart(dag)
    yield dag, done
    for group, inner in dag.inner.items():
        if group not in done:
            yield from dags_to_restart(inner)


def work_at_restart(run: Run, journal: Journal, only: Dependants | None) -> list[Work]:
    """Return the work of a stopped run's next attempt: all that is unfinished, or ``only`` a retry's."""
    held_back: Set[NodeKey] = set()
    if only is not None:
        down = {job.node.key for job in run.jobs if job.state in DOWN}
        held_back = (down | only.unasked) - {job.node.key for job in only.cleared}
    return [_work(run, dag, journal, held_back, done, True) for dag, done in dags_to_restart(run.top)]


class _LiveRun:
    """Goes through the DAGs of a live run, the inner ones first, since their work decides the outer's."""

    def __init__(self, run: Run, journal: Journal, dependants: Dependants) -> None:
        self._run, self._journal, self._dependants = run, journal, dependants
        self._cleared = {job.node.key for job in dependants.cleared}

    def _is_held_back(self, job: Job, dag: Dag, was_removed: bool) -> bool:
        """Say whether DAGMan would start a job that nobody has asked to run."""
        key = job.node.key
        if job.state is WmsStates.PRUNED:
            was_left_out = job.node.node in dag.file.amendments.left_out
            is_unasked = was_left_out or (was_removed and key in self._dependants.unasked)
            return is_unasked and key not in self._dependants.freed
        is_down = job.state in ENDED or job.node.node in dag.file.amendments.left_out
        return (
            is_down
            and job.state is not SUCCEEDED
            and not _is_failed_in_log(job, dag.logged.get(job.node.node))
        )

    def _retries(self, dag: Dag, new: Amendments, again: Set[str]) -> dict[str, int]:
        """Return how many of each node's logged failures DAGMan must put behind it."""
        retries = {}
        for job in dag.jobs:
            node = job.node
            can_fail = node.kind is Kind.PAYLOAD or (
                node.kind is Kind.SUBDAG and node.node not in dag.file.with_post
            )
            for name in filter(dag.logged.__contains__, new.names(node.node)) if can_fail else ():
                record = dag.logged[name]
                is_forgiven = (
                    node.key in self._cleared or node.node in again or not _is_failed_in_log(job, record)
                )
                stays_failed = _is_failure(record) and (name in new.left_out or not is_forgiven)
                if count := sum(map(_is_failure, record.with_earlier())) - stays_failed:
                    retries[name] = count
        return retries

    def work(self, dag: Dag, group: Job | None = None) -> tuple[list[Work], bool]:
        """Return the work of a DAG and of those inside it, and whether the change gives any of them more."""
        old = dag.file.amendments
        done = {job.node.node for job in dag.jobs if job.state is SUCCEEDED and not job.has_unfinished_post}
        freed = {job.node.node for job in dag.jobs if job.node.key in self._dependants.freed} - done
        inner_work, again, turns, is_changed = [], set(), dict(old.further_turns), False
        for member in [job for job in dag.jobs if job.node.node in dag.inner]:
            name = member.node.node
            (own, *below), has_more = self.work(dag.inner[name], member)
            lacked_inputs = member.record is not None and READY_PREFIX + name in freed
            if lacked_inputs or (has_more and has_ended(member)):
                again.add(name)
                own = dataclasses.replace(own, runs_again=has_ended(member))
                if name in dag.file.with_post or name in done:
                    turns[name] = len(old.names(name))
            if name in turns and name in dag.file.with_post:
                turns[CHECK_PREFIX + name] = turns[name]
            inner_work += [own, *below]
            is_changed |= has_more or lacked_inputs

        was_removed = bool(group and group.record and group.record.removal)
        unfinished = [
            job for job in dag.jobs if job.node.node not in done and job.node.key not in self._cleared
        ]
        held_back = {job.node.key for job in unfinished if self._is_held_back(job, dag, was_removed)}
        done -= {*again, *(CHECK_PREFIX + name for name in again)}
        work = _work(self._run, dag, self._journal, held_back, done, False)
        new = dataclasses.replace(work.amendments, further_turns=turns, output_size=old.output_size)
        new = dataclasses.replace(new, retries=self._retries(dag, new, again))
        is_changed |= any(job.node.key in self._cleared for job in dag.jobs)
        is_changed |= not (set(old.bypassed) <= set(new.bypassed) and freed.isdisjoint(old.left_out))
        return [dataclasses.replace(work, amendments=new), *inner_work], is_changed


def work_at_reload(run: Run, journal: Journal, dependants: Dependants) -> list[Work]:
    """Return the work of each DAG of a live run, the outer ones first.

    Parameters
    ----------
    run : `Run`
        The run, with its tries.
    journal : `Journal`
        Its changes, the one that is being made included.
    dependants : `Dependants`
        The jobs that this change runs again or bypasses, and what follows from that.
    """
    return _LiveRun(run, journal, dependants).work(run.top)[0]
