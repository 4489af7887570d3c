"""The duty that keeps sick machines from failing a run. ``blame.py`` has its judgement.

It gives each job that has failed a review, which may send the job to another machine. A machine
whose failed jobs then succeed is shut out. It only sets attributes: the job's own rules
release or remove it, and all that is set here lapses by itself.
"""

from __future__ import annotations

import dataclasses
import logging
import math
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from .. import expressions
from ..conventions import SHUT_OUT_FILE
from ..lookup import constraints, job_ads
from ..lookup.idle_jobs import machines_that_would_take
from ..lookup.run_lookup import home_schedd
from ..memory import recovery_expressions as recovery
from ..pool.schedd import Schedd
from ..pool.session import Session
from ..rundir.events.job_records import IN_QUEUE, RUNNING, Try
from ..rundir.journal.journal_file import EntryKind
from ..rundir.journal.shut_outs import read_shut_outs
from ..rundir.run import Job
from .blame import Blame, with_failed_starts
from .duty import SECONDS_BETWEEN_LOOKS, Look, record_decision

_LOG = logging.getLogger(__name__)

# A job avoids the machines that failed it for this long, unless its review is renewed.
_AVOID_SECONDS = 600
_RENEW_SECONDS = 300

_Queued = Mapping[int, tuple[Job, list[Try]]]
"""By their cluster numbers, the jobs in the queue with their tries since they were last submitted."""


def _queued(jobs: Iterable[Job]) -> _Queued:
    return {
        job.record.cluster: (job, [each for each in job.tries if each.job == job.record.key])
        for job in jobs
        if job.record and job.state in IN_QUEUE and job.tries[-1].job == job.record.key
    }


def _can_be_reviewed(job: Job) -> bool:
    hold = job.tries[-1].hold
    if hold is None or job.state is RUNNING:
        return False
    return hold.is_for_recovery or hold.is_crash or bool(hold.failed_machine)


def _lower(machines: Iterable[str]) -> set[str]:
    """Return names as HTCondor compares them. A slot's name and its ``Machine`` may differ in case."""
    return {name.lower() for name in machines}


class Machines:
    """The duty, for the run in the directory ``root``."""

    interval = SECONDS_BETWEEN_LOOKS

    def __init__(self, root: Path) -> None:
        self._root = root
        self._ours = expressions.all_of(constraints.in_directory(root), recovery.RECOVERS)
        self._shut_outs = list(read_shut_outs(root))
        self._version = -1
        # DAGMan may be submitting a job from the file as it was, so the queue is told at two looks.
        self._times_to_tell = 2 if self._shut_outs else 0
        self._excused: dict[int, int] = {}
        self._next_review: dict[tuple[int, int], float] = {}
        """By a job's cluster and its number of tries, when the review that it has had must be renewed."""

    def look(self, look: Look) -> None:
        """Shut out the machines that have shown themselves sick, and review the latest failures."""
        now = time.time()
        is_renewal_due = min(self._next_review.values(), default=math.inf) <= now
        if look.version == self._version and not self._times_to_tell and not is_renewal_due:
            return
        self._version = -1  # If this look fails, the next does it all again.
        jobs = [with_failed_starts(job) for jobs in look.jobs_by_label.values() for job in jobs if job.record]
        jobs = [job for job in jobs if job.tries]
        blame, is_recorded = Blame(jobs, self._shut_outs), True
        while is_recorded and (sick := blame.sick_machine(now)):
            if is_recorded := record_decision(self._root, EntryKind.SHUT_OUT, dataclasses.asdict(sick), {}):
                _LOG.info("Shutting a machine out: %s", sick)
                self._shut_outs.append(sick)
                self._times_to_tell = 2
                blame = Blame(jobs, self._shut_outs)

        queued = _queued(jobs)
        with Session() as session:  # Its worker starts only if a daemon is asked.
            schedd = home_schedd(session, look.run)
            self._tell_of_shut_outs(schedd, now)
            self._excuse(schedd, blame, queued)
            self._review(session, schedd, blame, queued, now)
        if is_recorded:
            self._version = look.version

    def _ends_of_shut_outs(self, now: float) -> dict[str, int]:
        return {each.machine: each.until for each in self._shut_outs if each.until > now}

    def _edit(self, schedd: Schedd, name: str, clusters_by_value: Mapping[str, Sequence[int]]) -> None:
        for value, clusters in clusters_by_value.items():
            schedd.edit(
                expressions.all_of(constraints.among_clusters(sorted(clusters)), self._ours), name, value
            )

    def _tell_of_shut_outs(self, schedd: Schedd, now: float) -> None:
        """Keep the queued jobs, and those that are yet to come, off the machines that are shut out."""
        if not self._times_to_tell:
            return
        value = recovery.is_shut_out(self._ends_of_shut_outs(now))
        line = f"My.{recovery.SHUT_OUT} = {value}\n"
        is_written = record_decision(self._root, EntryKind.SHUT_OUT, {}, {SHUT_OUT_FILE: line})
        schedd.edit(self._ours, recovery.SHUT_OUT, value)
        self._times_to_tell -= is_written

    def _excuse(self, schedd: Schedd, blame: Blame, queued: _Queued) -> None:
        """Give jobs the retries back that they have lost on sick machines."""
        counts = {cluster: blame.excused_tries(tries) for cluster, (_, tries) in queued.items()}
        changed = defaultdict(list)
        for cluster, count in counts.items():
            if count != self._excused.get(cluster, 0):
                changed[str(count)].append(cluster)
        self._edit(schedd, recovery.EXCUSED, changed)
        self._excused = counts

    def _review(self, session: Session, schedd: Schedd, blame: Blame, queued: _Queued, now: float) -> None:
        """Send each job that a machine may have failed to another one, if there is another."""
        keys = {
            cluster: (cluster, len(tries))
            for cluster, (job, tries) in queued.items()
            if _can_be_reviewed(job)
        }
        self._next_review = {key: self._next_review.get(key, 0.0) for key in keys.values()}
        avoided = {
            cluster: blame.machines_to_avoid(*queued[cluster])
            for cluster, key in keys.items()
            if self._next_review[key] <= now
        }
        # A job that waits out an outage does not wait for a review, and there may be thousands.
        due = sorted(
            cluster
            for cluster, machines in avoided.items()
            if machines or not (hold := queued[cluster][1][-1].hold) or not hold.is_wait
        )
        stranded = self._without_other_machine(session, schedd, queued, avoided, now)

        reviews = defaultdict(list)
        condition = expressions.all_of(constraints.among_clusters(due), self._ours)
        for ad in schedd.query(condition, ["ClusterId", "JobStatus", "NumShadowStarts"]) if due else ():
            cluster = ad["ClusterId"]
            if ad["JobStatus"] == job_ads.RUNNING:
                # The review might pass for that of a try which has just begun. The next look knows more.
                del avoided[cluster]
                continue
            machines = set() if cluster in stranded else avoided[cluster]
            until = int(now) + _AVOID_SECONDS if machines else 0  # Equal ads share one autocluster.
            reviews[recovery.review(ad.get("NumShadowStarts", 0), machines, until)].append(cluster)
        self._edit(schedd, recovery.REVIEW, reviews)
        for cluster, machines in avoided.items():
            is_avoiding = machines and cluster not in stranded
            self._next_review[keys[cluster]] = now + _RENEW_SECONDS if is_avoiding else math.inf

    def _without_other_machine(
        self, session: Session, schedd: Schedd, queued: _Queued, avoided: Mapping[int, set[str]], now: float
    ) -> set[int]:
        """Return the jobs that no machine would take, if they avoided some."""
        shut_out = self._ends_of_shut_outs(now).keys()
        at_work = defaultdict(set)
        for job, tries in queued.values():
            if job.state is RUNNING:
                at_work[job.node.label].add(tries[-1].machine)

        # A machine that runs a job of the same label will do, and that saves asking the collector.
        ruled_out = {cluster: machines | shut_out for cluster, machines in avoided.items() if machines}
        in_doubt = [each for each in ruled_out if at_work[queued[each][0].node.label] <= ruled_out[each]]
        if not in_doubt:
            return set()
        condition = expressions.all_of(constraints.among_clusters(sorted(in_doubt)), self._ours)
        most = 1 + max(len(ruled_out[cluster]) for cluster in in_doubt)
        willing = machines_that_would_take(session, schedd, condition, most)
        return {each for each in in_doubt if _lower(willing.get(each, ())) <= _lower(ruled_out[each])}
