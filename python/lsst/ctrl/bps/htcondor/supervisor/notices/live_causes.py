"""Finding the causes of a live run's failures as ``why`` does, but a few jobs at a time.

A whole `Run` of 100,000 jobs would not fit into the supervisor's memory. So
``why``'s own code is given a `Run` that has only the jobs which are new.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import time
from collections.abc import Iterator, Sequence

from lsst.ctrl.bps import WmsStates

from ... import conventions
from ...analysis import Cause, diagnose
from ...analysis.causes import findings
from ...lookup.held_jobs import confirm_releases
from ...rundir.dagman import dagman_output
from ...rundir.dagman.dagfile import DagFile
from ...rundir.events.events import Remover
from ...rundir.events.job_records import FAILED, HELD, PENDING, RUNNING, SUCCEEDED
from ...rundir.journal.changes import read_journal
from ...rundir.journal.journal_file import JOURNAL
from ...rundir.layout import size_of
from ...rundir.run import Dag, Job, Run
from ...rundir.states.job_states import Evidence, decide
from ...rundir.submitfile import read_commands
from ...text import without_ids
from ..duty import Look
from .texts import CauseWords, in_words

_JOBS_AT_A_TIME = 500
# The part of one core that this may use.
_SHARE = 0.01
_LONGEST_REST = 120.0


def part_of_run(look: Look, jobs: Sequence[Job]) -> Run:
    """Return a run that has only some of its jobs."""
    top = look.files[0]
    dag = Dag(DagFile(top.path, top.is_ours, attrs=top.attrs), jobs)
    return Run(look.layout, look.status, top.attrs, dag, jobs, provisioning_job=None)


def is_failure(cause: Cause) -> bool:
    """Say whether a cause is news to the run's owner, and neither a wait nor what a command of ours did."""
    finding = cause.finding
    if cause.is_dealt_with:
        return False
    if isinstance(finding, findings.WasRemoved):
        return finding.remover in (Remover.OWN_POLICY, Remover.SITE_POLICY)
    if isinstance(finding, findings.OnHold):
        return not finding.message.startswith(conventions.CANCEL_HOLD_REASON)
    return not isinstance(finding, (*findings.WAITING, *findings.LIVE_TROUBLE, findings.Paused))


def _mark(job: Job) -> int:
    """Return a number that changes when a job gets into new trouble."""
    record = job.record
    return hash((job.node.key, record and (record.key, len(record.holds), record.state is HELD)))


def _awaits_other_machine(job: Job) -> bool:
    """Say whether a machine could not start a job, which does not need a person so far."""
    return job.state is PENDING and bool(job.hold and job.hold.failed_machine)


def _most_varied(jobs: list[Job]) -> list[Job]:
    """Return the jobs to examine next. A rare cause must not wait behind thousands of a common one."""
    alike: dict[object, list[Job]] = {}
    for job in jobs:
        measured = job.tries[-1].measurement if job.tries else None
        error = measured.error if measured else job.hold.reason if job.hold else ""
        alike.setdefault((job.node.label, job.exit, job.failure, without_ids(error)), []).append(job)
    in_turns = itertools.chain.from_iterable(itertools.zip_longest(*sorted(alike.values(), key=len)))
    return list(itertools.islice(filter(None, in_turns), _JOBS_AT_A_TIME))


class LiveCauses:
    """The causes that a live run has had so far.

    Attributes
    ----------
    by_number : `dict` [`int`, `CauseWords`]
        The causes, with the jobs that have been examined. Jobs that are skipped are left out.
    """

    def __init__(self) -> None:
        self.by_number: dict[int, CauseWords] = {}
        self._examined: set[int] = set()
        self._is_done_with: object = None
        self._due = 0.0
        self._journal_size = 0
        self._skipped: set[str] = set()

    def _follow_skips(self, look: Look) -> None:
        """Begin anew after a skip. A cause whose notice is being held back may have no other jobs."""
        if (size := size_of(look.root / JOURNAL)) != self._journal_size:
            skipped = set(read_journal(look.root).skips)
            if not skipped <= self._skipped:
                self.by_number, self._examined, self._is_done_with = {}, set(), None
            self._journal_size, self._skipped = size, skipped

    def update(self, look: Look) -> None:
        """Examine some of the jobs that have got into trouble, unless that has lately taken too much time."""
        self._follow_skips(look)
        # No event log has the failure of a PRE script or of a submission.
        version = look.version, [size_of(look.layout.output(file.path)) for file in look.files]
        if version == self._is_done_with or time.monotonic() < self._due:
            return
        start = time.process_time()
        try:
            new = list(self._new_in_trouble(look))
            batch = _most_varied(new)
            if batch:
                run = confirm_releases(part_of_run(look, batch))
                self._examine(run)
                # Its review may leave such a job held, and no event would say so.
                undecided = {job.node.key for job in run.jobs if _awaits_other_machine(job)}
                batch = [job for job in batch if job.node.key not in undecided]
            self._examined.update(map(_mark, batch))
            self._is_done_with = version if len(batch) == len(new) else None
        finally:
            self._due = time.monotonic() + min((time.process_time() - start) / _SHARE, _LONGEST_REST)

    def _examine(self, run: Run) -> None:
        for cause in filter(is_failure, diagnose(run, ask_pool=False).causes):
            words = in_words(run, cause)
            if known := self.by_number.get(cause.number):
                words = dataclasses.replace(known, labels=known.labels + words.labels)
            self.by_number[cause.number] = words

    def _new_in_trouble(self, look: Look) -> Iterator[Job]:
        """Yield the jobs that may have failed or be held, with the states that a report gives them."""
        commands = functools.cache(read_commands)
        evidence: dict[str, Evidence] = {}
        unlogged: set[str] = set()
        for file in look.files:
            output, start = look.layout.output(file.path), file.amendments.output_size
            refused = dagman_output.submit_failures(output, start, set())
            failed_pre = dagman_output.failed_pre_scripts(output, start)
            evidence[str(file.path)] = Evidence(
                RUNNING, file.with_post, commands, submit_failures=refused, failed_pre=failed_pre
            )
            unlogged |= refused.keys() | failed_pre

        for jobs in look.jobs_by_label.values():
            for job in jobs:
                record = job.record
                if record is None:
                    is_suspect = job.node.node in unlogged
                elif job.state is SUCCEEDED:
                    is_suspect = record.post_exit is not None and not record.post_exit.is_success
                elif job.state is HELD:
                    is_suspect = record.hold is not None and not record.hold.is_for_recovery
                else:
                    is_suspect = job.state is FAILED
                if is_suspect and job.node.name not in self._skipped and _mark(job) not in self._examined:
                    decided = decide(job.node, record, evidence[job.node.dag])
                    if decided.state is not WmsStates.UNREADY:  # DAGMan may still be trying to submit it.
                        yield dataclasses.replace(decided, tries=job.tries)
