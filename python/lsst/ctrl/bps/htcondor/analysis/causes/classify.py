"""The rules that give a job in trouble its finding. `Classifier.classify` applies them in order."""

from __future__ import annotations

import functools

from lsst.ctrl.bps import WmsStates

from ... import conventions
from ...lookup.slot_matching import IdleVerdict
from ...memory.ladder import Ladder, has_our_request
from ...rundir.events.events import Hold, Remover
from ...rundir.events.job_records import Outcome, Try
from ...rundir.run import Job, NodeFailure, Obstacle, Run, Step
from ...rundir.submitfile import read_commands
from ...text import without_ids
from ..output.message_signature import signature_of
from . import findings
from .findings import Finding, LadderEnd
from .ladder_checks import LadderFault, find_ladder_fault

# A job that meets one bad machine, or a glidein at its end, just starts elsewhere.
_FAILED_STARTS_IN_A_ROW = 3


def classify_idle(job: Job, verdict: IdleVerdict | None) -> Finding:
    """Return why a job is waiting in the queue, given what the pool's slots say."""
    if job.hold and job.hold.is_wait:
        return findings.WaitsOutFault(signature_of(job.hold.error), job.hold.error)
    failed = job.record.failed_starts if job.record else None
    if failed and failed.count >= _FAILED_STARTS_IN_A_ROW and (verdict is None or verdict.has_a_slot):
        return findings.StartsFail(without_ids(failed.reason), failed.reason)
    return findings.Idle(verdict)


def _removed(job: Job) -> Finding:
    if job.removal is None:
        return findings.WasRemoved(None, "", "")
    # The reason of a rule is its point. Of a person's removal, one example is enough.
    signature = without_ids(job.removal.reason) if job.removal.is_by_policy else ""
    return findings.WasRemoved(job.removal.remover, signature, job.removal.reason)


class Classifier:
    """Classifies the jobs of one run, by its logs and submit files."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._commands = functools.cache(read_commands)

    def classify(self, job: Job) -> Finding:
        """Return what is wrong with a job that failed, was removed, is held, or is in an unknown state.

        A job that ended badly by itself gets an `EndedBadly` without a
        message, because the jobs' output is read later, and in parallel.
        """
        if job.state is WmsStates.UNKNOWN:
            return findings.StateUnknown()
        if job.node.is_skipped and job.failure == NodeFailure(Step.OTHER):
            return findings.Skipped()
        if job.state is WmsStates.DELETED or (job.removal and job.removal.remover is Remover.SITE_POLICY):
            return _removed(job)
        if job.removal and job.hold and job.hold.code in conventions.PERSON_HOLDS:
            return _removed(job)  # Only the user's own rule removes a job from such a hold.
        if job.state is WmsStates.HELD and self._run.obstacles.get(job.id) is Obstacle.PAUSED:
            return findings.Paused()
        if job.hold and job.hold.is_hang and job.state is WmsStates.FAILED:
            return findings.Hung()
        if job.hold and job.hold.is_wait and job.removal:  # None of our own rules removes it from a wait.
            return _removed(job)
        if job.hold and job.hold.is_out_of_memory:
            return self._out_of_memory(job)
        if job.hold and (job.state is WmsStates.HELD or not job.hold.is_crash):
            return self._held(job, job.hold)
        if job.exit and not job.exit.is_success:
            return findings.EndedBadly(job.exit.code, job.exit.by_signal, "", "")
        if job.failure:
            return findings.StepFailed(job.failure.step, without_ids(job.failure.reason), job.failure.reason)
        if job.removal:
            return _removed(job)
        return findings.StepFailed(Step.OTHER, "", "")

    def classify_try(self, job: Job, failed: Try) -> Finding:
        """Return what went wrong in a try of a job that is still in the queue, as `classify` would."""
        if failed.outcome is Outcome.HUNG:
            return findings.Hung()
        if failed.outcome is Outcome.OUT_OF_MEMORY:
            is_tunable = self._run.top.file.is_ours and self._is_tunable(job)
            return findings.OutOfMemory(LadderEnd.NOT_YET, is_tunable=is_tunable)
        if failed.exit:
            return findings.EndedBadly(failed.exit.code, failed.exit.by_signal, "", "")
        return self._held(job, failed.hold) if failed.hold else findings.StepFailed(Step.OTHER, "", "")

    def _is_tunable(self, job: Job) -> bool:
        """Say whether ``bps-htcondor tune`` can change a job's memory request."""
        return has_our_request(self._commands(job.node.path))

    def _out_of_memory(self, job: Job) -> Finding:
        out_of_memory = functools.partial(findings.OutOfMemory, is_tunable=self._is_tunable(job))
        if not self._run.top.file.is_ours:
            return out_of_memory(LadderEnd.OTHER_PLUGIN)
        if job.state is WmsStates.HELD:
            return out_of_memory(LadderEnd.NOT_RELEASED, obstacle=self._run.obstacles.get(job.id))
        commands = self._commands(job.node.path)
        # A tune raises the limit for the next try. That must not give the last one another cause.
        untuned = {
            name: value for name, value in commands.items() if name != f"My.{conventions.MEMORY_TUNED}"
        }
        ladder = Ladder.from_commands(untuned)
        if ladder is None:
            return out_of_memory(LadderEnd.NO_LADDER)
        last_request = job.tries[-1].memory if job.tries else None
        if last_request and ladder.is_at_limit(last_request, job.tries[-1].outgrown_slot):
            return out_of_memory(LadderEnd.AT_LIMIT, ladder.limit_setting)
        if find_ladder_fault(job, commands) is LadderFault.FROZEN:
            return out_of_memory(LadderEnd.FROZEN)
        if job.removal and self._had_retries_left(job):  # So the user's own periodic_remove took it.
            return _removed(job)
        return out_of_memory(LadderEnd.OUT_OF_RETRIES)

    def _had_retries_left(self, job: Job) -> bool:
        retries = self._commands(job.node.path).get("My.JobMaxRetries", "")
        tries = job.record.tries if job.record else ()
        counted = [each for each in tries if each.outcome not in (Outcome.INTERRUPTED, Outcome.PASSING_FAULT)]
        return retries.isdecimal() and 0 < len(counted) <= int(retries)

    def _held(self, job: Job, hold: Hold) -> Finding:
        if hold.code == conventions.WALLTIME_HOLD:
            return findings.OutOfTime()
        is_still_held = job.state is WmsStates.HELD
        if is_still_held and hold.is_pause:
            return findings.Paused()
        return findings.OnHold(
            code=hold.code,
            subcode=hold.subcode,
            is_still_held=is_still_held,
            looks_like_memory=hold.looks_like_memory,
            is_tunable=hold.looks_like_memory and self._is_tunable(job),
            obstacle=self._run.obstacles.get(job.id),
            signature=without_ids(hold.reason),
            message=hold.reason,
            exceeded=hold.exceeded,
        )
