"""The cause of one job's trouble, in plain words."""

from __future__ import annotations

import dataclasses
import functools
import shlex
import signal

from lsst.ctrl.bps import WmsStates

from .. import conventions
from ..manage import pause
from ..manage.reports import hold_key
from ..rundir.attempts import Attempt
from ..rundir.events import Hold
from ..rundir.run import Job, Run
from ..rundir.submitfile import Ladder, read_commands
from ..text import printable
from .logtail import TailSampler


@dataclasses.dataclass(frozen=True, slots=True)
class Verdict:
    """A cause in words, and what to do about it."""

    kind: str
    summary: str
    advice: str


Judgement = tuple[object, Verdict]
"""What the jobs of one cause have in common, and that cause."""


def is_out_of_memory(job: Job) -> bool:
    """Say whether a job's last attempt ended in a memory hold."""
    return bool(job.trace and (hold := job.trace.hold) and hold.is_memory and not hold.is_crash)


def _signal_name(number: int) -> str:
    return f"{number} ({signal.Signals(number).name})" if number in set(signal.Signals) else str(number)


class Judge:
    """Names the causes in one run."""

    def __init__(self, run: Run) -> None:
        self._run, self._path = run, shlex.quote(str(run.layout.root))
        self._restart = f"bps restart --id {self._path}"
        self._tails = TailSampler()
        self._commands = functools.cache(read_commands)

    def _memory(self, job: Job, attempts: list[Attempt]) -> Judgement:
        ladder, last = Ladder.of(self._commands(job.node.path)), attempts[-1].request if attempts else None
        if not self._run.top.file.is_ours:
            return "memory", Verdict("memory", "Ran out of memory", "Raise requestMemory, and submit again.")
        if not ladder:
            why, setting = "and does not get more on a retry", "memoryMultiplier"
        elif last and last >= ladder.limit:
            why, setting = "at the limit", ladder.limit_setting
        else:
            why, setting = "and out of retries", "numberOfRetries"
        advice = (
            f"Run 'bps-htcondor tune {self._path} --label LABEL --memory MIB', and restart the run if it has"
            f" stopped. For later runs, raise requestMemory or {setting}."
        )
        return (why, setting), Verdict("memory", f"Ran out of memory {why}", advice)

    def _hold(self, job: Job, hold: Hold) -> Judgement:
        reason, key = printable(hold.reason), (job.state, hold_key(hold))
        if hold.code == conventions.WALLTIME_HOLD:
            return key, Verdict("walltime", "Ran out of time", "Raise requestWalltime, and submit again.")
        if job.state is not WmsStates.HELD:
            return key, Verdict(
                "hold", f"Held at its last try: {reason}", f"Mend that, then: {self._restart}"
            )
        if reason.startswith(pause.REASON):
            return key, Verdict("paused", "The run is paused", f"bps-htcondor resume {self._path}")
        whose = (
            "by a person" if hold.code in conventions.PERSON_HOLDS else f"(code {hold.code}/{hold.subcode})"
        )
        selection = f'bps_run == "{self._run.name}" && HoldReasonCode == {hold.code}'
        advice = f"Deal with that, then: condor_release -constraint {shlex.quote(selection)}"
        return key, Verdict("hold", f"Held {whose}: {reason}", advice)

    def __call__(self, job: Job, attempts: list[Attempt]) -> Judgement:
        """Judge a job that failed, was removed, or is held."""
        trace = job.trace
        if job.state is WmsStates.DELETED:
            return "removed", Verdict("removed", "Removed by a person, or with the run", self._restart)
        if is_out_of_memory(job):
            return self._memory(job, attempts)
        if trace and trace.hold and not trace.hold.is_crash:
            return self._hold(job, trace.hold)
        if not (trace and trace.exit_code):
            summary = (
                printable(job.note or (trace.removal if trace else "")) or "Failed, and no file says why"
            )
            advice = (
                f"See the job's .pre.out or .post.out file and the run's .dagman.out, then: {self._restart}"
            )
            return hold_key(Hold(0, 0, summary)), Verdict("dagman", summary, advice)
        tail = self._tails.of(job)
        key, error = (
            (trace.by_signal, trace.exit_code, tail.signature),
            f": {tail.error}" if tail.error else "",
        )
        if trace.by_signal:
            advice = f"Signal 9 often means memory: try a higher requestMemory. Then: {self._restart}"
            advice = (
                advice if trace.exit_code == 9 else f"Look for the crash in the output, then: {self._restart}"
            )
            return key, Verdict("signal", f"Killed by signal {_signal_name(trace.exit_code)}{error}", advice)
        return key, Verdict(
            "exit", f"Exited with code {trace.exit_code}{error}", f"Mend that, then: {self._restart}"
        )
