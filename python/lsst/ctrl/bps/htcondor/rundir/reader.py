"""Reading a whole run, opening only the files that the answer needs."""

from __future__ import annotations

import dataclasses
import time
from pathlib import Path

from lsst.ctrl.bps import WmsStates

from ..conventions import ENTRY_PREFIX, SUPERVISOR_ATTRIBUTE, SUPERVISOR_NODES
from ..errors import BadInputError
from ..garbage_collection import in_bulk
from .dagman import dagman_output
from .dagman.dagfile import PAYLOAD_KINDS, DagFile, Kind
from .dagman.dagman_job import awaits_start, find_crashes, is_at_work, read_dagman_job
from .dagman.reload_hold import is_locked
from .damage import Damage, describe_damage, describe_full_disk
from .events.job_records import DELETED, FAILED, PENDING, RUNNING, SUCCEEDED
from .events.log_zones import doubts_about_times
from .file_cache import FileCache
from .journal.changes import Journal, read_journal
from .journal.journal_file import JOURNAL
from .journal.rescues import Rescues, read_rescues
from .journal.shut_outs import ShutOut, read_shut_outs
from .layout import Layout, find_layout
from .run import Dag, Job, Run
from .states.dag_reading import DagReading
from .states.run_status import RunStatus, damage_at_ends, read_status
from .states.supervisor_job import read_supervisor_job

_NOT_STARTED = (WmsStates.UNREADY, WmsStates.READY, WmsStates.PRUNED)


class RunReader:
    """Reads a run, and on later calls only what has changed.

    Parameters
    ----------
    path : `str` or `pathlib.Path`
        The run directory.
    with_tries : `bool`, optional
        Whether each job gets its tries. A report does without, for speed.
    """

    def __init__(self, path: str | Path, *, with_tries: bool = False) -> None:
        self._path = path
        self._cache = FileCache(with_tries)

    @in_bulk()
    def read(self, status: RunStatus | None = None) -> Run:
        """Return the run as it is now. Give its ``status`` if that has been read already."""
        layout = find_layout(self._path)
        self._cache.update_zones(layout)
        return _Reading(layout, status or read_status(layout), self._cache).run()


def _state_of_sub_dag(job: Job, outer: DagFile, outer_state: WmsStates) -> WmsStates:
    """Return the state of a sub-DAG's own DAGMan, given its node in the DAG around it."""
    if job.failure:  # It failed before its DAGMan could start.
        return WmsStates.PRUNED
    if job.state is SUCCEEDED and job.node.node in outer.with_post and not job.record:
        return FAILED  # Its POST script may be hiding a failure. Its jobs will tell.
    if outer_state is DELETED and job.state not in (*_NOT_STARTED, SUCCEEDED):
        return DELETED
    return job.state


def _had_no_inputs(group: Job, inner: Dag) -> bool:
    """Say whether a group's DAGMan ran only to find that the group's inputs were never made."""
    if group.state is not FAILED:
        return False
    entry = ENTRY_PREFIX + group.node.node
    return any(job.node.node == entry and job.state is FAILED for job in inner.jobs)


class _Reading:
    """One reading of a run."""

    def __init__(self, layout: Layout, status: RunStatus, cache: FileCache) -> None:
        self._layout = layout
        self._status = status
        self._cache = cache
        self._backups = layout.backups()
        self._damage = dict(status.damage)
        self._warnings: list[str] = []
        self._lost_jobs: list[str] = []
        self._has_torn_log = False
        self._unfinished_posts = 0
        self._journal = Journal()
        self._rescues = Rescues()
        self._shut_outs: tuple[ShutOut, ...] = ()

    def _read_journal(self) -> None:
        root = self._layout.root
        try:
            journal = read_journal(root)
            self._rescues = read_rescues(root)
            self._shut_outs = read_shut_outs(root)
            # Its command may just now have finished.
            is_cut_short = journal.unfinished and not is_locked(root) and read_journal(root) == journal
        except OSError as error:
            self._warnings.append(f"The changes to the run are not shown, such as its skips: {error}")
            return
        self._journal = journal
        if count := journal.unreadable_lines:
            self._warnings.append(f"{count} lines of {root / JOURNAL} cannot be read, and are ignored.")
        if is_cut_short:
            self._warnings.append(
                f"A {type(journal.unfinished).__name__.lower()} command was cut short, and its change is not"
                " finished. Repeat that command. Any other that changes the run also deals with it first."
            )

    def run(self) -> Run:
        """Return the run."""
        self._read_journal()
        layout, status, start = self._layout, self._status, time.monotonic()
        top = self._read_dag(layout.dag, status.state, outer=()) or Dag(DagFile(layout.dag))
        recorded = status.info.ad if status.info else {}
        service_kind = Kind.SERVICE  # Looking it up for each job would be slow.
        services = [job for job in top.jobs if job.node.kind is service_kind]
        supervisor = next((job for job in services if job.node.node in SUPERVISOR_NODES), None)
        if SUPERVISOR_ATTRIBUTE in top.file.attrs:
            supervisor = read_supervisor_job(layout, status)
        run = Run(
            layout=layout,
            status=status,
            attrs={name: value for name, value in recorded.items() if name.startswith("bps_")}
            | top.file.attrs,
            top=top,
            jobs=tuple([job for dag in top.walk() for job in dag.jobs if job.node.kind in PAYLOAD_KINDS]),
            provisioning_job=next(
                (job for job in reversed(services) if job.node.node not in SUPERVISOR_NODES), None
            ),
            supervisor=supervisor,
            journal=self._journal,
            rescues=self._rescues,
            shut_outs=self._shut_outs,
        )
        warnings = describe_damage(self._damage) if status.state is not WmsStates.UNREADY else status.warnings
        if not self._damage and status.state is not SUCCEEDED:  # A full disk need not leave a trace.
            warnings += describe_full_disk(layout.root)
        warnings += self._warnings
        if missing := run.missing_jobs():
            warnings.append(f"{missing} jobs are not listed, because {layout.dag} or a sub-DAG is cut off.")
        # A log that was written while we read it does not count as still.
        quiet_seconds = run.seconds_since_last_event() - (time.monotonic() - start) if status.is_live else 0.0
        if self._cache.with_tries:
            tries = [each for job in run.jobs for each in job.tries]
            warnings += doubts_about_times(self._cache.zones, tries, self._cache.is_hour_in_doubt)
        if self._unfinished_posts:
            warnings.append(
                f"The POST commands of {self._unfinished_posts} jobs that succeeded have not run to their"
                " end. A restart runs those commands, and not the jobs."
            )
        return dataclasses.replace(
            run,
            warnings=tuple(warnings),
            lost_jobs=tuple(self._lost_jobs),
            has_torn_log=self._has_torn_log,
            quiet_seconds=quiet_seconds,
            zones=self._cache.zones,
        )

    def _read_dag(self, path: Path, state: WmsStates, outer: tuple[Path, ...]) -> Dag | None:
        """Read a DAG whose DAGMan is in ``state``, and which lies inside the DAG files ``outer``."""
        if path.resolve() in outer:
            raise BadInputError(
                f"{outer[-1]} has {path} as a sub-DAG, which leads back to itself. Remove that line."
            )
        try:
            file = self._dag_file(path)
        except (OSError, ValueError) as error:
            is_written_later = outer and path.parent == self._layout.root  # By a batch submission.
            if not is_written_later:
                self._warnings.append(f"{path} cannot be read, so its jobs are not listed: {error}")
            return None

        # Until a sub-DAG starts, its files are those of an earlier attempt.
        has_started = not outer or state not in _NOT_STARTED
        if outer and state in (SUCCEEDED, FAILED):
            self._damage |= damage_at_ends(self._layout, path, is_over=True)
        reading = DagReading(
            self._layout, self._backups, self._cache, file, state, has_started, self._status.cluster
        )
        jobs = reading.read_jobs(self._journal.skips)
        self._damage |= reading.damage
        self._lost_jobs += reading.lost_jobs
        self._has_torn_log |= reading.has_torn_log
        self._unfinished_posts += reading.unfinished_posts

        inner = {}
        for job in [job for job in jobs if job.node.kind is Kind.SUBDAG]:
            dag = self._read_dag(job.node.path, _state_of_sub_dag(job, file, state), (*outer, path.resolve()))
            if dag:
                inner[job.node.node] = dag
                if _had_no_inputs(job, dag):
                    job.state = WmsStates.PRUNED
        dagman = read_dagman_job(path) if state in (PENDING, RUNNING) else None
        if dagman and is_at_work(path, dagman) and not (output := self._layout.output(path)).exists():
            self._damage.setdefault(output, Damage.MISSING)
        return Dag(
            file=file,
            jobs=jobs,
            inner=inner,
            submit_failures=tuple(reading.submit_failures.values()),
            fatal_error=self._fatal_error(file, state, jobs),
            crashes=find_crashes(self._layout, path, dagman) if dagman else None,
            awaits_start=dagman is not None and awaits_start(path, dagman),
            logged=reading.logged,
        )

    def _dag_file(self, path: Path) -> DagFile:
        """Return a DAG file, with the amendments of the attempt whose logs are read."""
        file, backup = self._cache.dag(path), self._layout.unfinished_backup
        if backup and (earlier := self._layout.in_backup(backup, path)).exists():
            return dataclasses.replace(file, amendments=self._cache.dag(earlier).amendments)
        return file

    def _fatal_error(self, file: DagFile, state: WmsStates, jobs: list[Job]) -> str | None:
        """Return DAGMan's last error, if it failed and no node explains that."""
        output = self._layout.output(file.path)
        if state is not FAILED:
            return None
        # A job that is left out is reported as it stood before, which says nothing about this DAGMan.
        left_out = file.amendments.left_out
        if any(job.state in (FAILED, DELETED) and job.node.node not in left_out for job in jobs):
            return None
        is_in_doubt = any(job.state is WmsStates.UNKNOWN for job in jobs)
        if (file.amendments.must_fail or is_in_doubt) and dagman_output.gave_up_for_failed_nodes(output):
            return None
        if dagman_output.exit_status(output) == 0:  # A group that was only suspected of failing.
            return None
        error = dagman_output.fatal_error(output) or dagman_output.last_printed(file.path, output)
        return None if is_in_doubt and not error else error
