"""Whether a machine or the job is to blame for a failure, going by a run's tries. No daemon is asked here."""

from __future__ import annotations

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from ..analysis.causes.bad_machines import clustered_failures, may_be_machines_fault
from ..analysis.output.message_signature import signature_of
from ..rundir.events.job_records import Outcome, Try
from ..rundir.journal.shut_outs import ShutOut
from ..rundir.run import Job

SHUT_OUT_SECONDS = 3600

# So many jobs must show that a machine is sick, or that an error is a bug.
_ENOUGH_JOBS = 3
# A job that has failed on so many machines is to blame, even if none of them is known to be healthy.
_ENOUGH_MACHINES = 3
# A job that has failed so often on one machine is not sent away again. It may be unable to leave, as when a
# site replaces its requirements, or a slot's name does not end in that of its machine.
_MOST_FAILURES_IN_ONE_PLACE = 4
# A machine counts as healthy if one of so many of its latest tries has succeeded.
_LATEST_TRIES = 5

_SUCCEEDED, _PASSING_FAULT = Outcome.SUCCEEDED, Outcome.PASSING_FAULT


def with_failed_starts(job: Job) -> Job:
    """Return the job with a failed try for each hold by a machine that could not start it."""
    starts = job.record.refused_starts() if job.record else []
    if not starts:
        return job
    return dataclasses.replace(job, tries=tuple(sorted([*job.tries, *starts], key=lambda each: each.start)))


def _is_suspect(each: Try) -> bool:
    """Say whether a try ended in a way that a sick machine explains better than a lack of memory does."""
    is_failure = each.outcome is _PASSING_FAULT or may_be_machines_fault(each)
    return is_failure and each.outcome is not Outcome.OUT_OF_MEMORY and bool(each.machine)


def _is_cleared(job: Job, failed: Try) -> bool:
    """Say whether a job has succeeded on another machine, and not just because it had more memory there.

    A success after a restart or a ``retry`` shows nothing, since a person may have mended the cause.
    """
    last = job.tries[-1]
    if last.outcome is not _SUCCEEDED or last.machine == failed.machine or last.job != failed.job:
        return False
    # The log states no request for a try that exits and stays in the queue, as a failed trial does.
    had_more = last.request and failed.memory and last.request > failed.memory
    return not had_more or bool(failed.hold and failed.hold.is_crash)


def _error(job: Job, failed: Try) -> tuple[object, ...]:
    """Return what is equal for the tries that failed in the same way."""
    text = failed.measurement.error if failed.measurement else failed.hold.reason if failed.hold else ""
    return job.node.label, failed.exit, signature_of(text)


class Blame:
    """What all tries of a run say about its machines and its errors.

    Parameters
    ----------
    jobs : `~collections.abc.Sequence` [`Job`]
        The run's jobs, with their tries.
    shut_outs : `~collections.abc.Iterable` [`ShutOut`]
        The machines that were shut out so far, oldest first.
    """

    def __init__(self, jobs: Sequence[Job], shut_outs: Iterable[ShutOut]) -> None:
        self._jobs = jobs
        self._shut_outs: dict[str, list[ShutOut]] = defaultdict(list)
        for each in shut_outs:
            self._shut_outs[each.machine].append(each)

        # By label and machine, when the latest try began that succeeded.
        self._successes: dict[str, dict[str, float]] = defaultdict(dict)
        self._failures: dict[str, list[tuple[Job, Try]]] = defaultdict(list)
        for job in jobs:
            starts = self._successes[job.node.label]
            for one in job.tries:
                if one.outcome is _SUCCEEDED:
                    starts[one.machine] = max(one.start, starts.get(one.machine, 0.0))
                elif _is_suspect(one):
                    self._failures[one.machine].append((job, one))
        self._sickly = set(filter(self._has_failed_lately, self._failures))
        self._bugs = self._find_bugs()

    def _has_failed_lately(self, machine: str) -> bool:
        """Say whether a machine has had no success at all, or none among its latest tries."""
        success = max(starts.get(machine, 0.0) for starts in self._successes.values())
        return (
            not success or sum(each.start > success for _, each in self._failures[machine]) >= _LATEST_TRIES
        )

    def _find_bugs(self) -> set[tuple[object, ...]]:
        """Return the errors for which several jobs are to blame, and that no job has got over elsewhere."""
        blamed: Counter[tuple[object, ...]] = Counter()
        cleared = set()
        for failures in self._failures.values():
            for job, each in failures:
                if _is_cleared(job, each):
                    cleared.add(_error(job, each))
                elif each is job.tries[-1] and self._is_to_blame(job.tries):
                    blamed[_error(job, each)] += 1
        return {error for error, count in blamed.items() if count >= _ENOUGH_JOBS} - cleared

    def _is_excused(self, each: Try) -> bool:
        return any(out.since <= each.start <= out.until for out in self._shut_outs.get(each.machine, ()))

    def _is_to_blame(self, tries: Iterable[Try]) -> bool:
        """Say whether a job has failed on enough machines to show that they are not the cause."""
        failed = [
            each for each in tries if not each.met_fault and _is_suspect(each) and not self._is_excused(each)
        ]
        machines = {each.machine for each in failed if each.outcome is not _PASSING_FAULT}
        return len(machines) >= _ENOUGH_MACHINES or (len(machines) > 1 and not machines <= self._sickly)

    def _has_met_other_trouble(self, job: Job, tries: Sequence[Try]) -> bool:
        """Say whether a job that had failed elsewhere has now failed in another way, on a doubtful machine.

        The first failure then says nothing about the second. The counts keep a job from going to and fro.
        """
        last = tries[-1]
        failed = [each for each in tries if _is_suspect(each) and each.outcome is not _PASSING_FAULT]
        elsewhere = [each for each in failed if each.machine != last.machine]
        if not elsewhere or any(_error(job, each) == _error(job, last) for each in elsewhere):
            return False
        if len(failed) - len(elsewhere) >= _MOST_FAILURES_IN_ONE_PLACE:
            return False
        is_early = len({each.machine for each in failed}) < _ENOUGH_MACHINES
        return self._is_excused(last) or (is_early and last.machine in self._sickly)

    def excused_tries(self, tries: Iterable[Try]) -> int:
        """Return how many of some tries have used up a retry on a machine that turned out to be sick."""
        counted = (Outcome.FAILED, Outcome.HUNG, Outcome.OUT_OF_MEMORY)
        return sum(each.outcome in counted and self._is_excused(each) for each in tries)

    def machines_to_avoid(self, job: Job, tries: Sequence[Try]) -> set[str]:
        """Return the machines that may have failed a job, given its tries since it was last submitted.

        The result is empty if the job is to blame, or if it waits out a fault that all machines have.
        """
        last = tries[-1]
        if last.outcome is _PASSING_FAULT:
            waits = [
                each for each in tries[-2:] if (each.outcome, each.machine) == (last.outcome, last.machine)
            ]
            starts = self._successes[job.node.label]
            works_elsewhere = any(
                name != last.machine and start > waits[0].start for name, start in starts.items()
            )
            return {last.machine} if len(waits) == 2 and works_elsewhere else set()
        if self._has_met_other_trouble(job, tries):
            return {last.machine}
        if not self._is_excused(last) and (self._is_to_blame(tries) or _error(job, last) in self._bugs):
            return set()
        failures = Counter(
            each.machine for each in tries if _is_suspect(each) and each.outcome is not _PASSING_FAULT
        )
        return set(failures) if failures[last.machine] < _MOST_FAILURES_IN_ONE_PLACE else set()

    def sick_machine(self, now: float) -> ShutOut | None:
        """Return a machine that is to be shut out now, if there is one."""
        is_out = {name for name, outs in self._shut_outs.items() if outs[-1].until > now}
        found = (self._evidence(name, is_out, now) for name in self._failures if name not in is_out)
        return next(filter(None, found), None)

    def _evidence(self, machine: str, is_out: set[str], now: float) -> ShutOut | None:
        """Judge a machine by its failures since it was let back, and its last success with each label."""
        back = max((each.until for each in self._shut_outs.get(machine, ())), default=0)
        failures = [
            (job, each)
            for job, each in self._failures[machine]
            if each.start > max(back, self._successes[job.node.label].get(machine, 0.0))
        ]
        # A success on a machine that is shut out does not count. So one machine is always left.
        cleared = [(job, each) for job, each in failures if _is_cleared(job, each)]
        cleared = [(job, each) for job, each in cleared if job.tries[-1].machine not in is_out]
        names = list(dict.fromkeys(job.node.name for job, _ in cleared))
        if len(names) < _ENOUGH_JOBS:
            return None
        # After an outage, any job may succeed elsewhere. The fault must have stayed on this machine.
        first_success = min(job.tries[-1].end or now for job, _ in cleared)
        is_like_outage = all(each.outcome is _PASSING_FAULT for _, each in cleared)
        if is_like_outage and all(each.start <= first_success for _, each in failures):
            return None

        since, labels = min(each.start for _, each in failures), {job.node.label for job, _ in failures}
        # The labels count as one. Apart, each of many small ones would prove too little.
        lately = (
            ("", [each for each in job.tries if each.start >= since or each.machine != machine])
            for job in self._jobs
            if job.node.label in labels and job.tries and (job.tries[-1].end or now) >= since
        )
        bad = next((each for each in clustered_failures(lately, _is_suspect) if each.name == machine), None)
        if bad is None:
            return None
        figures = bad.jobs, bad.failures, bad.jobs_elsewhere, bad.failures_elsewhere
        return ShutOut(machine, int(since), int(now) + SHUT_OUT_SECONDS, *figures, len(names), names[0])
