"""Changing what the jobs of a label ask for, in a live or stopped run.

The journal is written first, then the run's files, and then the queue. In that
order no job slips through, and repeating the command finishes one that was cut
short.
"""

from __future__ import annotations

import dataclasses
from collections import Counter
from pathlib import Path

from lsst.ctrl.bps import WmsStates

from .. import expressions
from ..analysis.jobs.task_clusters import unknown_label_error
from ..edits import label_changes
from ..edits.restart_memory import kills_for_memory, write_tuning
from ..errors import BadInputError, PluginError
from ..lookup import constraints, job_ads, run_lookup
from ..lookup.lock import locked
from ..memory.ladder import Ladder, has_our_request
from ..pool.schedd import Schedd
from ..pool.session import Session
from ..rundir.dagman.dagfile import submit_paths
from ..rundir.journal.tune_entries import LabelChange, Tuning, append_tuning
from ..rundir.reader import RunReader
from ..rundir.run import Dag, Job, Run
from ..rundir.submitfile import read_commands
from . import queue_edits
from .dagman_reload import refuse_if_unsafe, refuse_last_hold, reload_dagmans
from .job_choice import home_schedd
from .queue_throttle import can_throttle, throttle_queued_jobs


@dataclasses.dataclass(frozen=True, slots=True)
class Effect:
    """What a tuning touches."""

    root: Path
    is_live: bool
    unfinished: int
    """The label's jobs that have not succeeded."""

    files: int
    queued: int
    running: int
    held: int
    """The queued jobs that are held for lack of something that is tuned, and so are released."""

    raised_limit: int | None
    """The lowest limit of a ladder that the new base lies above, and so raises."""

    spares_queued_jobs: bool = False
    """Whether more jobs are queued than may run, and the pool offers no way to hold them back."""


@dataclasses.dataclass(frozen=True, slots=True)
class _Plan:
    """A tuning that has been checked against a run."""

    run: Run
    change: LabelChange
    memory: int | None
    jobs: list[Job]
    files: list[dict[str, str]]
    """The commands of the jobs' submit files."""

    dags_to_reload: list[Dag]

    @property
    def selection(self) -> str:
        """The condition for the label's jobs in the queue."""
        has_label = constraints.has_label(self.change.label)
        return expressions.all_of(constraints.in_directory(self.run.path), has_label, constraints.IS_ALIVE)

    @property
    def to_release(self) -> str:
        """The condition for those of them whose hold the tuning may cure."""
        return expressions.all_of(self.selection, queue_edits.hold_is_cured(self.change, self.memory))


def _unfinished_jobs(run: Run, label: str) -> list[Job]:
    by_label = run.jobs_by_label()
    if label not in by_label:
        raise unknown_label_error([run], label)
    # The final job runs again at each restart.
    jobs = [job for job in by_label[label] if job.state is not WmsStates.SUCCEEDED or job.node.is_final]
    if not jobs or run.state is WmsStates.SUCCEEDED:
        raise BadInputError(f"All jobs of {label!r} have succeeded, so there is nothing to tune.")
    return jobs


def _read_submit_files(jobs: list[Job], is_ours: bool, changes_memory: bool) -> list[dict[str, str]]:
    """Return the commands of the jobs' submit files, or refuse if a request is not ours to change."""
    result = []
    for path in submit_paths(job.node for job in jobs):
        commands = read_commands(path)
        if not is_ours:
            raise BadInputError(
                f"Cannot tune this run, because another package wrote it. Edit {path} by hand."
            )
        if not commands:
            raise BadInputError(f"Nothing was changed, because {path} is missing or cannot be read.")
        if changes_memory and not has_our_request(commands):
            raise BadInputError(
                f"The memory request in {path} is not of this plugin's making: requestMemory was not set, or"
                " profile.condor overrides it. Edit the file by hand."
            )
        result.append(commands)
    return result


def _refuse_to_lift_other_limits(run: Run, label: str) -> None:
    """Refuse if the label's jobs would have to leave a category that a person has limited."""
    for dag in run.top.walk():
        if category := label_changes.other_limit(dag, label):
            raise BadInputError(
                f"Nothing was changed, because {dag.file.path} limits {label!r} through the category"
                f" {category}, and a job can have only one. Change its MAXJOBS line, or remove that line and"
                " repeat this command."
            )


def _dags_to_reload(run: Run, change: LabelChange, jobs: list[Job]) -> list[Dag]:
    """Return the DAGs whose DAGMans have to learn of a tuning, as they have jobs still to submit."""
    if not run.status.is_live or not label_changes.needs_dagman(change):
        return []
    waiting = {job.node.key for job in jobs if job.record is None and not job.node.is_final}
    return [dag for dag in run.top.walk() if any(job.node.key in waiting for job in dag.jobs)]


def _plan(root: Path, change: LabelChange, memory: int | None) -> _Plan:
    run = RunReader(root, with_tries=True).read()
    jobs = _unfinished_jobs(run, change.label)
    files = _read_submit_files(jobs, run.top.file.is_ours, changes_memory=memory is not None)
    if change.max_running is not None:
        _refuse_to_lift_other_limits(run, change.label)
    dags = _dags_to_reload(run, change, jobs)
    if dags:
        refuse_if_unsafe(run, dags)
    return _Plan(run, change, memory, jobs, files, dags)


def _effect(plan: _Plan, schedd: Schedd | None) -> Effect:
    queued = schedd.query(plan.selection, ["JobStatus"]) if schedd else []
    to_release = schedd.query(plan.to_release, ["ClusterId"]) if schedd else []
    raised_limits = []
    for ladder in filter(None, map(Ladder.from_commands, plan.files)):
        if plan.memory is not None and ladder.tuned(plan.memory) != ladder:
            raised_limits.append(ladder.limit)
    return Effect(
        root=plan.run.path,
        is_live=plan.run.status.is_live,
        unfinished=len(plan.jobs),
        files=len(plan.files),
        queued=len(queued),
        running=sum(ad["JobStatus"] == job_ads.RUNNING for ad in queued),
        held=len(to_release),
        raised_limit=min(raised_limits, default=None),
    )


def _change_files(plan: _Plan) -> None:
    tuning = None
    if plan.memory is not None:
        kills = Counter(kill.job_id for job in plan.jobs for kill in kills_for_memory(job))
        tuning = Tuning(plan.change.label, plan.memory, dict(kills))
    try:
        append_tuning(plan.run.path, plan.change, tuning)
    except OSError as error:
        raise PluginError(
            f"Nothing was changed, because the run's journal cannot be written: {error}"
        ) from None
    try:
        if tuning is not None:
            write_tuning(plan.jobs, tuning)
        label_changes.write_label_changes(plan.run, [plan.change])
    except OSError as error:
        raise PluginError(
            f"The change is in the run's journal, but not in all of its submit files, and not in the queue:"
            f" {error}. When that is fixed, repeat this command to finish it."
        ) from None


def _change_queue(session: Session, schedd: Schedd, plan: _Plan) -> bool:
    """Change the queued jobs. Return whether they are held back as far as ``max_running`` asks."""
    change = plan.change
    if label_changes.needs_dagman(change):
        reload_dagmans(session, schedd, plan.run, plan.dags_to_reload)
    is_throttled = True
    if change.max_running is not None:
        # Only now has DAGMan stopped submitting more than the limit.
        is_throttled = all(map(can_throttle, plan.files)) and throttle_queued_jobs(
            session, schedd, plan.selection, f"{plan.run.path}\n{change.label}", change.max_running
        )
    # The requests come after the limit, because a smaller one may let all of the jobs start at once.
    queue_edits.set_attributes(schedd, plan.selection, label_changes.job_attributes(change))
    if plan.memory is not None:
        queue_edits.set_memory(schedd, plan.selection, plan.memory, plan.files)
    schedd.act("Release", plan.to_release, "Tuned by bps-htcondor")
    return is_throttled


def _tune(session: Session, root: Path, change: LabelChange, memory: int | None, dry_run: bool) -> Effect:
    with session.off_the_clock():
        plan = _plan(root, change, memory)

    # Ask before changing anything, so that a schedd that is down leaves the run as it was.
    schedd = None
    if plan.run.status.is_live:
        schedd = home_schedd(session, plan.run)
        refuse_last_hold(plan.run, schedd, plan.dags_to_reload)
    effect = _effect(plan, schedd)
    if dry_run:
        return effect

    with session.off_the_clock():
        _change_files(plan)
    if schedd is None:
        return effect
    try:
        is_throttled = _change_queue(session, schedd, plan)
    except PluginError as error:
        also = ", and DAGMan may not have read its file again" if label_changes.needs_dagman(change) else ""
        raise type(error)(
            f"The submit files were changed, so jobs of {change.label} that are not yet queued will get the"
            f" new requests. The {effect.queued} queued jobs may not have been changed{also}. Repeat this"
            f" command to finish it.\n{error.message}"
        ) from None
    return dataclasses.replace(effect, spares_queued_jobs=not is_throttled)


def tune(given: object, change: LabelChange, memory: int | None, dry_run: bool, everywhere: bool) -> Effect:
    """Give a label's unfinished jobs new settings, and with ``memory`` a new base request in MiB."""
    with Session() as session:
        root = run_lookup.to_directory(session, given, everywhere)
        if dry_run:
            return _tune(session, root, change, memory, dry_run)
        with locked(session, root):
            return _tune(session, root, change, memory, dry_run)
