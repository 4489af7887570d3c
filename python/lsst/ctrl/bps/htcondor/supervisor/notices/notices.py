"""Telling of a live run, and of its end."""

from __future__ import annotations

import dataclasses
import math
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from lsst.ctrl.bps import WmsStates

from ...analysis import diagnose
from ...cli.why.run_notes import run_notes
from ...cli.why.why_output import tally
from ...errors import PluginError
from ...lookup.idle_jobs import explain_one
from ...lookup.lost_jobs import find_lost_jobs
from ...manage.report import run_messages
from ...manage.report.idle_messages import idle_summary
from ...rundir.dagman.dagman_job import awaits_start, find_crashes, read_dagman_job
from ...rundir.events.job_records import IN_QUEUE, PENDING
from ...rundir.journal.notice_log import Notice, NoticeKind
from ...rundir.reader import RunReader
from ...rundir.run import Run
from ...rundir.states.run_status import RunStatus
from ...rundir.supervisor_files import read_notify_settings
from ..duty import SECONDS_BETWEEN_LOOKS, Look
from . import texts
from .choice import Activity, activity_of, due_events, has_told_of_end, new_causes
from .delivery import Sender, turn_to_send
from .live_causes import LiveCauses, is_failure, part_of_run

# The run's end waits for these to be read. More are sampled, as in "why".
_MOST_OUTPUTS_AT_END = 2000


def _send(sender: Sender, run: Run, event: NoticeKind, text: str, causes: tuple[int, ...] = ()) -> None:
    sender.send(Notice(event, run.status.id, time.time(), run.state.name, text, causes))


def _send_news(
    sender: Sender, run: Run, event: NoticeKind, activity: Activity, causes: Mapping[int, texts.CauseWords]
) -> None:
    """Tell of an outage, of its end or of new causes."""
    if event is not NoticeKind.FAILURE:
        text = texts.outage(run, activity) if event is NoticeKind.OUTAGE else texts.outage_over(run)
        _send(sender, run, event, text)
        return
    numbers = new_causes(sender.told(), causes)
    _send(sender, run, event, texts.failure(run, [causes[each] for each in numbers]), tuple(numbers))


def _queued_part(look: Look) -> Run:
    """Return the part of a run that should be in the queue, with what the schedd says of that."""
    queued = [job for jobs in look.jobs_by_label.values() for job in jobs if job.state in IN_QUEUE]
    run = part_of_run(look, queued)
    if dagman := read_dagman_job(look.layout.dag):
        crashes = find_crashes(look.layout, look.layout.dag, dagman)
        top = dataclasses.replace(
            run.top, crashes=crashes, awaits_start=awaits_start(look.layout.dag, dagman)
        )
        run = dataclasses.replace(run, top=top)
    return find_lost_jobs(dataclasses.replace(run, quiet_seconds=run.seconds_since_last_event()))


def _why_stalled(run: Run) -> Iterator[str]:
    """Yield what is known of why no job runs, given the part of the run that is in the queue."""
    yield from run_messages.describe_standstill(run)
    yield from run_messages.describe_idle_dagmans(run)
    if run.status.hold:
        yield f"DAGMan itself is held: {run_messages.shortened(run.status.hold.reason)}"
    yield f"Its jobs in the queue: {tally(run.totals()) or 'none'}."
    if idle := next((job for job in run.jobs if job.state is PENDING), None):
        try:
            if verdict := explain_one(run.status, idle.id):
                yield f"{idle.node.name} is idle. {idle_summary(verdict)}."
        except PluginError as error:
            yield f"The pool could not be asked why jobs are idle. {error.message}"


class Notices:
    """The duty that ``notifyCommand`` gives.

    Parameters
    ----------
    root : `pathlib.Path`
        The run directory.
    """

    interval = SECONDS_BETWEEN_LOOKS

    def __init__(self, root: Path) -> None:
        self._root = root
        self._sender: Sender | None = None
        self._causes = LiveCauses()
        self._activity = Activity()
        self._version: int | None = None
        # When the run last moved or had reason not to, and when its jobs were last known to be in the queue.
        self._was_well_at = self._confirmed_at = time.time()
        self._lost = 0

    def look(self, look: Look) -> None:
        """Send the notices that are due."""
        run, now = part_of_run(look, []), time.time()
        sender = self._sender = self._sender or Sender(self._root, run.name, look.status.id)
        if look.version != self._version or self._activity.waiting:
            self._activity, self._version = activity_of(look.jobs_by_label, now), look.version
        activity, stalls_at = self._activity, self._stalls_at(look, now)
        try:
            self._causes.update(look)
        finally:
            for event in due_events(
                sender.told(), activity, self._causes.by_number, now, stalls_at=stalls_at
            ):
                reasons = list(_why_stalled(_queued_part(look))) if event is NoticeKind.STALLED else []
                with turn_to_send(self._root):
                    if any(notice.event is NoticeKind.ENDED for notice in sender.told()):
                        break
                    if event is NoticeKind.STALLED:
                        _send(sender, run, event, texts.stalled(run, now - self._was_well_at, reasons))
                    else:
                        _send_news(sender, run, event, activity, self._causes.by_number)

    def _stalls_at(self, look: Look, now: float) -> float:
        """Return the time from which the run counts as stalled, unless it moves."""
        activity = self._activity
        patience = read_notify_settings(self._root).stalled_after
        if now - activity.last_try < patience:
            self._lost = 0
        elif activity.running and now - self._confirmed_at >= patience:
            # Jobs whose end was never logged would seem to run for ever.
            self._confirmed_at = now
            self._lost = max(0, activity.running - _queued_part(look).totals()[WmsStates.RUNNING])
        if activity.running > self._lost or now < activity.waits_until or look.status.is_paused:
            self._was_well_at = now
            return math.inf
        self._was_well_at = max(self._was_well_at, min(activity.last_try, now))
        return self._was_well_at + patience


def _tell_of_end_with_causes(sender: Sender, root: Path, status: RunStatus) -> None:
    run = RunReader(root, with_tries=True).read(status)
    diagnosis = diagnose(run, ask_pool=False, max_outputs=_MOST_OUTPUTS_AT_END)
    # A cause comes twice, with one number, if only some of its jobs are skipped.
    causes = [texts.in_words(run, cause) for cause in diagnosis.causes]
    failures = {
        words.number: words
        for words, cause in zip(causes, diagnosis.causes, strict=True)
        if is_failure(cause)
    }
    text = texts.ended(run, causes, run_notes(run, diagnosis))
    activity = activity_of(run.jobs_by_label(), time.time())
    with turn_to_send(root):
        if has_told_of_end(sender.told(), status.state.name):
            return
        for event in due_events(sender.told(), activity, failures, time.time(), has_ended=True):
            # A command that fails may be one that hangs, and the last notice has the causes too.
            if not any(notice.problem for notice in sender.told()[-1:]):
                _send_news(sender, run, event, activity, failures)
        _send(sender, run, NoticeKind.ENDED, text, tuple(dict.fromkeys(each.number for each in causes)))


def tell_of_end(root: Path, status: RunStatus) -> None:
    """Tell that a run has ended with some status, after anything that is still untold."""
    name = str(status.info.ad.get("bps_run", root.name)) if status.info else root.name
    sender, state = Sender(root, name, status.id), status.state.name
    if has_told_of_end(sender.told(), state):
        return
    try:
        _tell_of_end_with_causes(sender, root, status)
    finally:
        with turn_to_send(root):
            if not has_told_of_end(sender.told(), state):
                sender.send(
                    Notice(NoticeKind.ENDED, status.id, time.time(), state, texts.ended_unread(name, state))
                )
