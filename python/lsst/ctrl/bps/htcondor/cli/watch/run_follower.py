"""Following one run: how far it has got, how long it has left, and whether it has ended."""

from __future__ import annotations

import collections
import dataclasses
import time
from collections.abc import Mapping
from pathlib import Path

from lsst.ctrl.bps import WmsStates

from ...analysis.jobs.dealt_with import has_only_skipped_failures, is_all_dealt_with, is_dealt_with
from ...errors import PluginError
from ...lookup.held_jobs import confirm_releases
from ...lookup.lost_jobs import QUIET_SECONDS, find_lost_jobs
from ...lookup.run_search import as_unreadable
from ...manage.report.idle_messages import describe_idle_final_job, idle_final_job
from ...manage.report.run_messages import describe_idle_dagmans, describe_standstill
from ...manage.report.supervisor_messages import describe_supervisor
from ...rundir.events.job_records import ENDED_OR_PRUNED
from ...rundir.journal.journal_file import JOURNAL
from ...rundir.journal.rescues import read_rescues
from ...rundir.layout import find_layout, size_of
from ...rundir.reader import RunReader
from ...rundir.run import Run
from ...rundir.states.run_status import read_status

_FORECAST_SECONDS = 1800.0
_SECONDS_BETWEEN_QUESTIONS = 60.0
_JOBS_IN_TROUBLE = (WmsStates.FAILED, WmsStates.HELD, WmsStates.DELETED, WmsStates.UNKNOWN)
_RUNS_DOING_WELL = (WmsStates.PENDING, WmsStates.RUNNING, WmsStates.SUCCEEDED)


class Forecast:
    """The time that a run has left, at the rate at which jobs succeeded in the last half hour."""

    def __init__(self) -> None:
        self._samples: collections.deque[tuple[float, int]] = collections.deque()

    def seconds_left(self, now: float, succeeded: int, left: int) -> float | None:
        """Take a sample, and return the forecast. It is `None` until there is a rate."""
        self._samples.append((now, succeeded))
        while len(self._samples) > 2 and self._samples[1][0] < now - _FORECAST_SECONDS:
            self._samples.popleft()
        then, succeeded_then = self._samples[0]
        if succeeded <= succeeded_then:
            return None
        return left * (now - then) / (succeeded - succeeded_then)


class _ScheddChecks:
    """Has the schedd confirm what the files say, but does not ask it again and again about a quiet run."""

    def __init__(self) -> None:
        self._quiet_run: Run | None = None
        self._asked_at = 0.0
        self._about_final_job: tuple[float, list[str]] | None = None

    def about_final_job(self, run: Run) -> list[str]:
        """Return why the final job cannot start, as the pool said at most a minute ago."""
        now = time.monotonic()
        if not idle_final_job(run):
            self._about_final_job = None
            return []
        if not self._about_final_job or now - self._about_final_job[0] >= _SECONDS_BETWEEN_QUESTIONS:
            self._about_final_job = now, describe_idle_final_job(run)
        return self._about_final_job[1]

    def apply(self, run: Run) -> Run:
        """Return the run with the schedd's corrections."""
        since_asking = time.monotonic() - self._asked_at
        is_unchanged = run.quiet_seconds > since_asking + QUIET_SECONDS
        if self._quiet_run and is_unchanged and since_asking < _SECONDS_BETWEEN_QUESTIONS:
            return self._quiet_run
        checked = find_lost_jobs(confirm_releases(run))
        self._quiet_run = checked if run.quiet_seconds >= QUIET_SECONDS else None
        self._asked_at = time.monotonic()
        return checked


def _is_doing_well(run: Run, totals: collections.Counter[WmsStates]) -> bool:
    """Say whether a run is under way or has succeeded, and any failures in it are dealt with."""
    if run.state not in _RUNS_DOING_WELL:
        return False
    if not any(totals[state] for state in _JOBS_IN_TROUBLE):  # This saves going through the jobs.
        return True
    return all(is_dealt_with(run, job) for job in run.jobs if job.state in _JOBS_IN_TROUBLE)


@dataclasses.dataclass(frozen=True, slots=True)
class Progress:
    """All that is kept of a run between two looks."""

    root: Path
    name: str
    attempt_id: str = ""
    state: WmsStates | None = None
    """`None` if the run cannot be read. Its one note then says why."""

    labels: Mapping[str, Mapping[WmsStates, int]] = dataclasses.field(default_factory=dict)
    totals: collections.Counter[WmsStates] = dataclasses.field(default_factory=collections.Counter)
    notes: tuple[str, ...] = ()
    seconds_left: float | None = None
    is_dealt_with: bool = False
    has_only_skipped_failures: bool = False
    rescue: Path | None = None
    needs_attention: bool = True

    @property
    def state_name(self) -> str:
        """What to show as its state."""
        name = self.state.name if self.state else "UNREADABLE"
        return f"{name} and dealt with" if self.is_dealt_with else name


class RunFollower:
    """Follows one run. Of a run that has ended it keeps only the progress, and looks only for a change."""

    def __init__(self, root: Path, allows_skipped: bool) -> None:
        self._allows_skipped = allows_skipped
        self._journal_size = 0
        self.progress = Progress(root, root.name)
        self._reader = RunReader(root)
        self._checks = _ScheddChecks()
        self._forecast = Forecast()
        self._is_over = self._is_live = self._awaits_rescue = False
        self._last_seen_live = time.monotonic()

    def _take(self, run: Run) -> None:
        self._is_over = run.status.is_over
        self._is_live = run.status.is_live and run.state is not WmsStates.UNKNOWN
        if self._is_live:
            self._last_seen_live = time.monotonic()
        root, totals = self.progress.root, run.totals()
        left = totals.total() - sum(totals[state] for state in ENDED_OR_PRUNED)
        seconds = self._forecast.seconds_left(time.monotonic(), totals[WmsStates.SUCCEEDED], left)
        if self._is_over:  # New ones hold none of the run's jobs in memory.
            self._reader, self._checks, seconds = RunReader(root), _ScheddChecks(), None
        waits = (*describe_standstill(run), *describe_idle_dagmans(run), *self._checks.about_final_job(run))
        rescue = [f"It was rescued by {run.rescues.rescue}."] if run.rescues.rescue else []
        notes = (*waits, *rescue, *describe_supervisor(run), *run.warnings)
        only_skipped = has_only_skipped_failures(run)
        all_dealt_with = is_all_dealt_with(run) if run.rescues.rescue else only_skipped
        self._awaits_rescue = bool(run.rescues.planned)
        self.progress = Progress(
            root,
            run.name,
            run.status.id,
            run.state,
            run.counts(),
            totals,
            notes,
            seconds,
            all_dealt_with,
            only_skipped,
            run.rescues.rescue,
            needs_attention=bool(waits) or not (all_dealt_with or _is_doing_well(run, totals)),
        )

    def _is_newly_rescued(self) -> bool:
        """Say whether a rescue that was begun has been submitted, which the journal need not show."""
        if not self._awaits_rescue:
            return False
        try:
            return read_rescues(self.progress.root).rescue != self.progress.rescue
        except OSError:  # The run's warnings say so.
            return False

    def look(self) -> Progress:
        """Read what is new, and return how far the run has got."""
        last = self.progress
        try:
            status, journal_size = read_status(find_layout(last.root)), size_of(last.root / JOURNAL)
            if (
                not self._is_over
                or (status.id, status.state) != (last.attempt_id, last.state)
                or journal_size != self._journal_size
                or self._is_newly_rescued()
            ):
                self._journal_size = journal_size
                self._take(self._checks.apply(self._reader.read(status)))
        except (PluginError, OSError) as error:
            self.progress = Progress(last.root, last.name, notes=(as_unreadable(last.root, error).message,))
            self._is_over = self._is_live = False
        return self.progress

    @property
    def result(self) -> WmsStates | None:
        """The state that counts for the exit code."""
        is_allowed = self._allows_skipped and self.progress.has_only_skipped_failures
        return WmsStates.SUCCEEDED if is_allowed else self.progress.state

    def has_ended(self, linger: float) -> bool:
        """Say whether the run counts as a success, or has had ``linger`` seconds to be restarted."""
        has_waited = not self._is_live and time.monotonic() - self._last_seen_live >= linger
        return has_waited or self.result is WmsStates.SUCCEEDED
