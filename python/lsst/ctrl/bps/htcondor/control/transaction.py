"""The one way in which a command changes a run.

1. Lock the run, and deal with any change that an earlier command has left unfinished.
2. Stop the DAGMans that must learn of the change, and decide on what the run then shows.
3. Begin the change in the journal.
4. Carry it out, in the run's files and in the queue. This can be repeated.
5. Mark it as done, and release the DAGMans.

A command that dies before step 3 has changed nothing. After it, reports say that
the change was cut short, and the next command finishes it from step 4.
"""

from __future__ import annotations

import contextlib
import dataclasses
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from lsst.ctrl.bps import WmsStates

from ..analysis.jobs.partial_results import made_without
from ..analysis.jobs.selection import KnownCauses
from ..analysis.opening import read_run
from ..edits import run_files
from ..edits.dependants import dependants_of_change
from ..edits.tuned_settings import needs_dagman
from ..errors import BadInputError, DeniedError, PluginError, UnreachableError
from ..lookup import job_ads, run_lookup
from ..lookup.lock import locked
from ..manage import restart
from ..pool.session import Session
from ..rundir.dagman import dagman_output
from ..rundir.events.job_records import IN_QUEUE
from ..rundir.journal.changes import Change, Retry, Skip, Tune, read_journal, record_change, record_end
from ..rundir.layout import find_layout
from ..rundir.run import Dag, Job, Run
from ..rundir.states.run_status import read_status
from . import dagman_reload, queue_edits
from .dagman_reload import WAIT, dags_around, has_begun_final_job
from .run_queue import RunQueue
from .shared_calls import SharedCalls

_LOG = logging.getLogger(__name__)

_FINISH_IT = "When that is fixed, repeat this command to finish the change."
_MAY_BE_HELD = "The run's DAGMan may still be held. Repeat this command to finish it."


def tuned_jobs(run: Run, label: str) -> list[Job]:
    """Return the jobs that a tune of a label changes. The final job runs again at each restart."""
    jobs = [job for job in run.jobs if job.node.label == label]
    return [job for job in jobs if job.state is not WmsStates.SUCCEEDED or job.node.is_final]


class Transaction:
    """One command's hold on a run. Use it inside `changing`.

    Attributes
    ----------
    known_causes : `KnownCauses` or `None`
        For one of many runs, what the check of the selection has found out about it.
    lock : `int` or `None`
        The open file of the run's lock, once `changing` has taken that.
    dagman_statuses : `set` [`int`]
        The ``JobStatus`` of the run's DAGMan job, or of each if it has several, when `queue` last looked.
    warnings : `list` [`str`]
        For one of many runs, what `warn` has kept for the summary.
    finished, taken_back : `Change` or `None`
        What has become of a change that an earlier command had left unfinished.
    has_released : `bool`
        Whether `release` has found a DAGMan to release.
    spares_queued_jobs : `bool`
        Whether a tune has left more jobs free to start than may run.
    """

    def __init__(
        self,
        session: Session,
        root: Path,
        is_dry_run: bool = False,
        shared: SharedCalls | None = None,
        known_causes: KnownCauses | None = None,
    ) -> None:
        self.session, self.layout = session, find_layout(root)
        self.is_dry_run, self._shared, self.known_causes = is_dry_run, shared, known_causes
        self.lock: int | None = None
        self.dagman_statuses: set[int] = set()
        self.warnings: list[str] = []
        self.finished: Change | None = None
        self.taken_back: Change | None = None
        self.has_released = self.spares_queued_jobs = False
        self._stopped: set[Path] = set()
        # On Python 3.11, a cached_property would make the threads of all runs wait for each other.
        self._run: Run | None = None
        self._queue: tuple[RunQueue | None] | None = None

    @property
    def run(self) -> Run:
        """The run, with the states that reports give its jobs. Each step that changes it has it read anew."""
        if self._run is None:
            with self.session.off_the_clock():
                self._run = read_run(self.layout.root, self.session)
        return self._run

    def forget_run(self) -> None:
        """Drop `run` from memory, so that it is read anew if it is needed again."""
        self._run = None

    @property
    def has_stopped(self) -> bool:
        """Whether this command has stopped any DAGMan."""
        return bool(self._stopped)

    def warn(self, message: str) -> None:
        """Log a warning, or keep it if this is one of many runs."""
        if self.is_one_of_many:
            self.warnings.append(message)
        else:
            _LOG.warning("%s", message)

    @property
    def is_one_of_many(self) -> bool:
        """Whether the command takes further runs. Its selection has then been checked against them all."""
        return self._shared is not None

    @property
    def queue(self) -> RunQueue | None:
        """The run's queued jobs, or `None` if it is not under way. This sets `dagman_statuses`."""
        self._queue = self._queue or (self._find_queue(),)
        return self._queue[0]

    def _find_queue(self) -> RunQueue | None:
        root, status = self.layout.root, read_status(self.layout)
        if not status.is_live:
            return None
        schedd = run_lookup.home_schedd(self.session, run_lookup.FoundRun(root, status))
        queue = RunQueue(self.session, schedd, root, self.lock, self._shared)
        if not (dagmans := queue.top_dagmans(status.global_id)):
            return None
        if not (here := [ad for ad in dagmans if ad["Iwd"] == str(root)]):
            raise BadInputError(
                f"Nothing was changed. {root} is a copy of a run that is under way in {dagmans[0]['Iwd']}, or"
                " was moved from there. Give that directory."
            )
        self.dagman_statuses = {ad["JobStatus"] for ad in here}
        return dataclasses.replace(queue, owner=here[0].get("Owner", ""))

    def _stop(self, queue: RunQueue, dags: Sequence[Dag]) -> None:
        """Stop some DAGs' DAGMans until the command ends. A dry run only checks that it could."""
        dagman_reload.refuse_unsafe_reload(self.run, queue, dags)
        if not self.is_dry_run:
            self._stopped.update(dag.file.path for dag in dags)
            dagman_reload.stop_dagmans(queue, self.run, dags)
            self._run = self._queue = None

    def _refuse_if_too_late(self, jobs: Sequence[Job]) -> None:
        run = self.run
        if any(has_begun_final_job(run, dag) for dag in dags_around(run, jobs)):
            raise BadInputError(f"The final job has begun, so no other job can start any more. {WAIT}")
        if dagman_output.exit_status(run.layout.output(run.top.file.path)) in (0, 1, 2):
            raise BadInputError(f"The run is just ending. {WAIT}")
        for dag in dags_around(run, jobs):
            for job in [job for job in dag.jobs if job.state is WmsStates.DELETED]:
                if job.node.node in dag.logged and dag.logged[job.node.node].state in IN_QUEUE:
                    # DAGMan would wait for ever for its end.
                    raise BadInputError(f"{job.node.name} left the queue without an event in the log. {WAIT}")

    def stop_around(self, jobs: Sequence[Job]) -> None:
        """Stop the DAGMans that decide about some jobs, or refuse. The run may move on, or end, meanwhile."""
        if self.queue is None:
            if self.run.status.is_live:  # It has ended since it was read.
                self.forget_run()
            return
        self._refuse_if_too_late(jobs)
        self._stop(self.queue, dags_around(self.run, jobs))
        if self.queue and not self.is_dry_run:
            if job_ads.HELD not in self.dagman_statuses:
                raise BadInputError(f"The run is being cancelled. {WAIT}")
            self._refuse_if_too_late(jobs)

    def dags_to_reload(self, tune: Tune) -> list[Dag]:
        """Return the DAGs whose DAGMans have to learn of a tune, as they have jobs still to submit."""
        if not (needs_dagman(tune) and self.queue):
            return []
        jobs = tuned_jobs(self.run, tune.label)
        paths = {job.node.dag for job in jobs if not (job.is_in_queue or job.node.is_final)}
        dags = [dag for dag in self.run.top.walk() if str(dag.file.path) in paths]
        return [dag for dag in dags if not has_begun_final_job(self.run, dag)]

    def write_dags(self, dags: Sequence[Dag], are_stopped: bool, change: Change | None = None) -> None:
        """Write some DAGs of a live run, with a change that the journal may not have had when it was read."""
        run, paths = self.run, {dag.file.path for dag in dags}
        journal = run.journal if run.journal.unfinished or not change else run.journal.with_change(change)
        with self.session.off_the_clock():
            run_files.write_live_dags(run, journal, dependants_of_change(run, journal), paths, are_stopped)

    def _carry_out_tune(self, tune: Tune) -> str:
        jobs = tuned_jobs(self.run, tune.label)
        with self.session.off_the_clock():
            run_files.write_submit_files(self.run, jobs, read_journal(self.layout.root))
        if (queue := self.queue) is None:
            return ""  # A restart writes the DAGs.
        try:
            self._reload_for(queue, tune)
        except BadInputError as error:  # It was safe when the tune was begun.
            self.warn(f"DAGMan will have the new values only when it next starts. {error.message}")
        is_throttled, refused = queue_edits.tune_queued_jobs(queue, tune, jobs)
        self.spares_queued_jobs = not is_throttled
        if not refused:
            return ""
        return (
            f"Permission denied by {queue.schedd}: the queued jobs of {tune.label!r} keep their values of"
            f" {', '.join(refused)}, and none was released. Jobs that are submitted later get all new values."
        )

    def _reload_for(self, queue: RunQueue, tune: Tune) -> None:
        if dags := self.dags_to_reload(tune):
            # With this, a DAGMan that starts meanwhile has the new values, and a kill here stops no run.
            self.write_dags(dags, False, tune)
            self._stop(queue, dags)
            self.write_dags(
                [dag for dag in self.dags_to_reload(tune) if dag.file.path in self._stopped], True, tune
            )

    def _carry_out(self, change: Change) -> str:
        """Return what the schedd has refused, if anything. Waiting for that would block all later changes."""
        if isinstance(change, Tune):
            return self._carry_out_tune(change)
        jobs = self.run.jobs_named(change.jobs)
        if self.queue and isinstance(change, Skip) and any(job.is_in_queue for job in jobs):
            queue_edits.remove_jobs(self.queue, jobs)
            self.forget_run()  # One of them may have succeeded first.
        if dags := [dag for dag in dags_around(self.run, jobs) if dag.file.path in self._stopped]:
            self.write_dags(dags, True, change)
        return ""

    def make(self, change: Change) -> None:
        """Record a change, and carry it out. For a retry or a skip, first `stop_around` its jobs if need be.

        Afterwards `run` still shows the run as it was, apart from the jobs that a skip has removed.
        """
        try:
            record_change(self.layout.root, change)
        except OSError as error:
            raise PluginError(
                f"Nothing was changed, because the journal cannot be written: {error}"
            ) from None
        with _left_unfinished("The change is begun"):
            refusal = self._carry_out(change)
            record_end(self.layout.root)
        if refusal:
            raise DeniedError(refusal)

    def _would_leave_partial_results(self, change: Change) -> bool:
        """Say whether dependants have run without a job that is to be retried, as after a release by hand."""
        return isinstance(change, Retry) and bool(made_without(self.run, self.run.jobs_named(change.jobs))[1])

    def finish_earlier_change(self) -> None:
        """Finish a change that was cut short, or take it back if the run has moved on too far for it."""
        root = self.layout.root
        change = read_journal(root).unfinished
        if change is None:
            return
        was_restarted = isinstance(change, Retry) and change.attempt != read_status(self.layout).id
        is_due = self.queue is not None and not was_restarted
        with _left_unfinished("An earlier command's change is begun"):
            if is_due and not isinstance(change, Tune):
                try:
                    self.stop_around(self.run.jobs_named(change.jobs))
                    is_due = self.queue is not None and not self._would_leave_partial_results(change)
                except BadInputError:  # It is too late for DAGMan, but not for the queue.
                    is_due = isinstance(change, Skip)
                    self._stopped.clear()
            if is_due and (refusal := self._carry_out(change)):
                self.warn(refusal)
            is_in_force = is_due or restart.outlasts_its_attempt(change, read_status(self.layout))
            record_end(root, is_taken_back=not is_in_force)
        self.finished, self.taken_back = (change, None) if is_in_force else (None, change)
        self.forget_run()

    def release(self) -> None:
        """Release the DAGMans that any command has held, unless their files are half changed.

        A dry run only finds out whether there are any.
        """
        if self.is_dry_run:
            self.has_released = self.queue is not None and self.queue.has(dagman_reload.IS_HELD_FOR_RELOAD)
            return
        if not self.queue:
            return
        try:
            self._release_dagmans()
        except PluginError as error:
            raise type(error)(f"{_MAY_BE_HELD}\n{error.message}") from None

    def _release_dagmans(self) -> None:
        if self.queue and not isinstance(read_journal(self.layout.root).unfinished, Retry | Skip):
            self.has_released |= dagman_reload.release_dagmans(self.queue, self.layout)

    def release_after(self, error: BaseException) -> None:
        """Release the DAGMans after an error. If that fails too, add to the error that they may be held."""
        if not (self.has_stopped or read_status(self.layout).is_reloading):
            return
        try:
            self._release_dagmans()
        except (PluginError, OSError) as second:
            if not isinstance(error, PluginError):
                self.warn(f"{_MAY_BE_HELD}\n{second}")
            elif not isinstance(error, UnreachableError):  # It may say only that there was nothing to do.
                raise PluginError(f"{error.message}\n{_MAY_BE_HELD}\n{second}") from None
            elif _MAY_BE_HELD not in error.message:  # The second error would say the same again.
                raise UnreachableError(f"{error.message}\n{_MAY_BE_HELD}") from None


@contextlib.contextmanager
def _left_unfinished(what: str) -> Iterator[None]:
    """Have an error in a ``with`` block say that a change stays unfinished."""
    try:
        yield
    except OSError as error:
        raise PluginError(f"{what}, and not finished: {error}. {_FINISH_IT}") from None
    except PluginError as error:
        raise type(error)(f"{what}, and not finished. {error.message}\n{_FINISH_IT}") from None


@contextlib.contextmanager
def changing(transaction: Transaction) -> Iterator[Transaction]:
    """Let a ``with`` block change a run. Unless it is a dry run, the run is locked."""
    root = transaction.layout.root
    try:
        if transaction.is_dry_run:
            read_journal(root)  # What cannot be read must not pass for no changes.
            yield transaction
            return
        with locked(transaction.session, root) as transaction.lock:
            try:
                transaction.finish_earlier_change()
                yield transaction
            except BaseException as error:
                transaction.release_after(error)
                raise
            transaction.release()
    except OSError as error:
        raise PluginError(
            f"Cannot change {root}: {error}. When that is fixed, repeat this command."
        ) from None
