"""Each finding of the analysis in words: what happened, and what to do."""

from __future__ import annotations

import dataclasses
import signal
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple, assert_never

from ... import conventions, expressions
from ...analysis import Cause, CauseKind, Run
from ...analysis.causes import findings
from ...analysis.causes.findings import Death, LadderEnd
from ...lookup import constraints, job_ads
from ...manage.report.idle_messages import idle_steps, idle_summary
from ...manage.report.run_messages import OBSTACLES, restart_command, shortened, tune_steps
from ...rundir.events.events import Remover
from ...rundir.run import Obstacle, Step
from ...shell_words import shell_word
from ...text import printable
from ..units import clock_time, duration
from .rescue_sentences import rescue_steps

_LONGEST_RULE = 249

_LOOK_AT_ONE = "To look at one"
_NOTHING = "Nothing"
_OF_ONE_RUN = "bps_run == "

# HTCondor 23.9 logs no more than this of a starter that fails.
_STARTER_HAS_GONE = "Job not found at execution machine"

# Jobs that fail in these ways may do so on every try, because of their data.
_OWN_FAILURES = (CauseKind.EXIT, CauseKind.SIGNAL, CauseKind.MEMORY, CauseKind.WALLTIME, CauseKind.HUNG)
_WORTH_SKIPPING = (*_OWN_FAILURES, CauseKind.SLOW, CauseKind.RETRYING, CauseKind.EVICTED)


class Words(NamedTuple):
    """A cause in words."""

    summary: str
    advice: str
    """One step to a line. A command stands at the end of its line, so that it can be copied."""


def describe(run: Run, cause: Cause, runs: str = "") -> Words:
    """Return what happened to the jobs of a cause, and what to do about it.

    ``runs`` are the words that name several runs on a command line. The commands that
    select by the cause then have those in the place of this run's directory.
    """
    return _Wording(run, cause, runs or shell_word(run.path)).words()


def is_for_one_run(run: Run, advice: str, runs: str) -> bool:
    """Say whether some advice has a command that must be repeated for other runs than this one.

    ``runs`` is as for `describe`, and may include the path of this run.
    """
    advice = advice.replace(f" {runs} ", " ").removesuffix(f" {runs}") if runs else advice
    steps = (f"{step} " for step in advice.split("\n") if not step.startswith((_LOOK_AT_ONE, _NOTHING)))
    return any(f" {shell_word(run.path)} " in step or _OF_ONE_RUN in step for step in steps)


def retry_command(runs: str, numbers: Sequence[int]) -> str:
    """Return the command that runs the jobs of some causes again, given the words that name the runs."""
    return " ".join([f"bps-htcondor retry {runs}", *(f"--cause {number}" for number in numbers)])


def _with_message(summary: str, message: str) -> str:
    return f"{summary}: {message}" if message else summary


def _signal_name(number: int) -> str:
    try:
        return f"{number} ({signal.Signals(number).name})"
    except ValueError:
        return str(number)


def _span(values: Collection[float], text: Callable[[float], str] = duration) -> str:
    """Return the range of some values, such as "5m to 8m", or just "5m"."""
    return " to ".join(dict.fromkeys((text(min(values)), text(max(values)))))


@dataclasses.dataclass(frozen=True, slots=True)
class _Wording:
    """Puts one cause of a run into words."""

    run: Run
    cause: Cause
    runs: str

    def words(self) -> Words:
        """Return the summary, and all steps of the advice."""
        summary, advice = self._describe()
        if self.cause.is_dealt_with:
            summary, steps = f"Dealt with: {summary}", [self._dealt_with_advice()]
        else:
            steps = [*advice.split("\n"), *rescue_steps(self.run, self.cause), *self._other_steps()]
        return Words(printable(summary), "\n".join(map(printable, steps)))

    @property
    def _path(self) -> str:
        return shell_word(self.run.path)

    def _command(self, name: str) -> str:
        return f"bps-htcondor {name} {self.runs} --cause {self.cause.number}"

    def _dealt_with_advice(self) -> str:
        if self.run.rescues.rescue:
            command = f"bps-htcondor quanta {self._path}"
            return f"{_NOTHING}, as the run was rescued. To check the result, run: {command}"
        job = shell_word(self.cause.jobs[0].name)
        return f"{_NOTHING}. To run one of them after all, run: bps-htcondor retry {self._path} --job {job}"

    def _other_steps(self) -> Iterator[str]:
        """Yield the commands that help with many kinds of cause."""
        if isinstance(self.cause.finding, (*findings.WAITING, findings.Paused)):
            return
        if self.cause.kind in _WORTH_SKIPPING and list(self.cause.labels) != [conventions.FINAL_LABEL]:
            when = " when the run has ended" if self._must_end_first() else ""
            yield f"To give up on these jobs{when}, run: {self._command('skip')}"
        yield f"To list them all, run: {self._command('jobs')}"
        yield f"{_LOOK_AT_ONE}, run: bps-htcondor show {self._path} {shell_word(self.cause.jobs[0].name)}"

    def _describe(self) -> Words:
        finding = self.cause.finding
        match finding:
            case findings.OutOfMemory():
                return self._out_of_memory(finding)
            case findings.EndedBadly():
                return self._ended_badly(finding)
            case findings.QuantumRaised():
                summary = f"{finding.task} raised {finding.message}"
                if not finding.exception:
                    summary = f"{finding.task} failed, and no traceback says why"
                return Words(summary, self._retry())
            case findings.QuantumDied():
                return self._quantum_died(finding)
            case findings.OutOfTime():
                return Words("Ran out of time", "Raise requestWalltime, and submit the workflow again.")
            case findings.Hung():
                advice = "'show' prints where one of them hung. If they were only slow, raise stallTimeout."
                return Words("Hung, and has no retry left", f"{advice}\n{self._retry()}")
            case findings.WaitsOutFault():
                return self._waits_out_fault(finding)
            case findings.Paused():
                return Words("The run is paused", f"To go on, run: bps-htcondor resume {self.runs}")
            case findings.OnHold():
                return self._on_hold(finding)
            case findings.WasRemoved():
                return self._removed(finding)
            case findings.Skipped():
                return Words("Skipped with bps-htcondor skip", "")
            case findings.StepFailed():
                return self._step_failed(finding)
            case findings.Idle():
                if finding.verdict is None:
                    return Words("Waiting for a slot or for a retry", "Look again in a minute.")
                steps = idle_steps(self.run, finding.verdict, self.cause.labels)
                return Words(idle_summary(finding.verdict), "\n".join(steps))
            case findings.StartsFail():
                summary = _with_message("Machines have failed to start them again and again", finding.message)
                advice = (
                    "The pool keeps trying, and that uses up none of their retries. They start when the"
                    " cause is fixed. If it is none of your settings, show the reason to your site."
                )
                if _STARTER_HAS_GONE in finding.message:
                    advice += (
                        "\nThat reason means that HTCondor's starter, which runs a job on its machine, ended"
                        " before it had started the job. The machine's StarterLog says why."
                    )
                return Words(shortened(summary), advice)
            case findings.Suspended():
                resume = self._queue_command("condor_continue", f"JobStatus == {job_ads.SUSPENDED}")
                advice = (
                    f"If a person suspended them, run: {resume}\n"
                    "If their machine did, wait. It lets them go on, or evicts them, as its own rules say."
                )
                return Words("Suspended: they keep their slots, and do no work", advice)
            case findings.StateUnknown():
                advice = (
                    "The warnings name the files that could not be read. A restart runs these jobs again."
                )
                return Words("No file shows what became of them", advice)
            case findings.Slow():
                return self._slow(finding)
            case findings.Retrying():
                return self._retrying(finding)
            case findings.Evicted():
                return self._evicted()
            case _:
                assert_never(finding)

    def _must_end_first(self) -> bool:
        """Say whether a run is live, and ``retry`` and ``skip`` would refuse to change it."""
        has_begun_final_job = any(job.record for job in self.run.final_jobs)
        return self.run.status.is_live and (has_begun_final_job or not self.run.top.file.is_ours)

    def _retry(self, condition: str = "the cause is fixed") -> str:
        """Return the advice to run the jobs of a cause again. The condition may be empty."""
        command = self._command("retry")
        if self._must_end_first():
            condition = " and ".join(filter(None, (condition, "the run has ended")))
        return f"When {condition}, run: {command}" if condition else f"To go on, run: {command}"

    def _restart(self) -> str:
        when = "When the run has ended" if self.run.status.is_live else "To go on"
        return f"{when}, run: {restart_command(self.run)}"

    def _tune_advice(self, is_tunable: bool, resource: str = "memory") -> str:
        purpose = f"To give more {'CPUs' if resource == 'cpus' else resource}"
        if not is_tunable:
            return f"{purpose}, raise request_{resource} in the jobs' submit files, below {self._path}."
        requests = {label: {resource: amount} for label, amount in self.cause.larger_requests.items()}
        return (
            "\n".join(tune_steps(self.run, requests, purpose))
            or f"{purpose}, use bps-htcondor tune --{resource}."
        )

    def _queue_command(self, tool: str, condition: str) -> str:
        """Return the command with which a tool of HTCondor acts on some of the jobs, from any machine."""
        schedd = f" -name {shell_word(self.run.status.info.schedd)}" if self.run.status.info else ""
        of_this_run = f"{_OF_ONE_RUN}{expressions.string(self.run.name)} && {condition}"
        return f"{tool}{schedd} -constraint {shell_word(of_this_run)}"

    def _remove_advice(self, condition: str) -> str:
        """Return the way out for held jobs that a user cannot release."""
        constraint = shell_word(f"JobStatus == 5 && {condition}")
        command = f"bps cancel --id {self._path} --pass-thru {constraint}"
        return f"To take what is held out of the queue, run: {command}"

    def _out_of_memory(self, finding: findings.OutOfMemory) -> Words:
        tune = self._tune_advice(finding.is_tunable)
        # After these steps a frozen or held job has another cause, so its number would select nothing.
        tune_and_restart = f"{tune}\n{self._restart()}"

        def and_raise(setting: str | None) -> str:
            return f"{tune}\n{self._retry('')}\nFor later runs, raise requestMemory or {setting}."

        match finding.end:
            case LadderEnd.AT_LIMIT:
                return Words("Ran out of memory at the limit", and_raise(finding.limit_setting))
            case LadderEnd.OUT_OF_RETRIES:
                return Words("Ran out of memory and out of retries", and_raise("numberOfRetries"))
            case LadderEnd.NO_LADDER:
                return Words(
                    "Ran out of memory and does not get more on a retry", and_raise("memoryMultiplier")
                )
            case LadderEnd.FROZEN:
                summary = "Ran out of memory, and the ladder was frozen, so the retries got no more"
                return Words(
                    summary, f"{tune_and_restart}\nAsk your site to leave RequestMemory as an expression."
                )
            case LadderEnd.NOT_RELEASED:
                because = (
                    OBSTACLES[finding.obstacle]
                    if finding.obstacle
                    else "its submit file has no rule for that"
                )
                summary = f"Ran out of memory, and is not released because {because}"
                if finding.obstacle is Obstacle.RELEASE_LIMIT or not finding.is_tunable:
                    return Words(
                        summary, f"{self._remove_advice(conventions.HELD_FOR_MEMORY)}\n{tune_and_restart}"
                    )
                return Words(summary, f"{tune}\nThat also ends the hold.")
            case LadderEnd.NOT_YET:
                return Words("Ran out of memory", tune if finding.is_tunable else "")
            case LadderEnd.OTHER_PLUGIN:
                return Words("Ran out of memory", "Raise requestMemory, and submit the workflow again.")

    def _after_signal(self, number: int) -> str:
        retry = self._retry()
        if number == signal.SIGKILL:
            return f"Signal 9 often means that memory ran out, so try a higher request.\n{retry}"
        return retry

    def _ended_badly(self, finding: findings.EndedBadly) -> Words:
        during = f" while {finding.task} ran" if finding.task else ""
        if not finding.by_signal:
            summary = _with_message(f"Exited with code {finding.code}{during}", finding.message)
            return Words(summary, self._retry())
        summary = _with_message(f"Killed by signal {_signal_name(finding.code)}{during}", finding.message)
        return Words(summary, self._after_signal(finding.code))

    def _quantum_died(self, finding: findings.QuantumDied) -> Words:
        match finding.death:
            case Death.TIMEOUT:
                advice = self._retry(
                    "the cause is fixed, or the timeout on pipetask's command line is raised"
                )
                return Words(f"{finding.task} ran for longer than pipetask's timeout", advice)
            case Death.SIGNAL:
                assert finding.code is not None
                summary = f"The process of {finding.task} was killed by signal {_signal_name(finding.code)}"
                return Words(summary, self._after_signal(finding.code))
            case Death.EXIT:
                summary = f"The process of {finding.task} exited with code {finding.code}"
                return Words(summary, self._retry())

    def _waits_out_fault(self, finding: findings.WaitsOutFault) -> Words:
        times = list(dict.fromkeys(map(clock_time, finding.ends)))
        until = (
            f" until {times[0]}"
            if len(times) == 1
            else f" until between {' and '.join(times)}"
            if times
            else ""
        )
        code, subcode = conventions.WAIT_HOLD
        release = self._queue_command(
            "condor_release", f"HoldReasonCode == {code} && HoldReasonSubCode == {subcode}"
        )
        advice = (
            f"They wait{until}, and then run again at no cost in retries. They fail if the fault outlasts"
            f" retryPatience or their rule's retries.\nTo end the wait now, run: {release}"
        )
        return Words(_with_message("Waiting for a fault to pass", finding.message), advice)

    def _slow(self, finding: findings.Slow) -> Words:
        usual = finding.usual
        machines = {job.machine for job in self.cause.jobs}
        where = (
            f"on {len(machines):,} machines" if len(machines) > 1 else f"on {min(machines) or 'a machine'}"
        )
        lasted = _span([job.try_seconds[-1] for job in self.cause.jobs])
        summary = (
            f"Running for {lasted} {where}, far longer than the {usual.count:,} jobs of {finding.label} that"
            f" have succeeded: those took {duration(usual.median)} as a rule, and"
            f" {duration(usual.longest)} at most"
        )
        advice = (
            "They have not failed, and may only have more to do. Look at what one of them last printed.\n"
            f"To kill them and start them again, run: {self._command('retry')} --running"
        )
        return Words(summary, advice)

    def _retrying(self, finding: findings.Retrying) -> Words:
        last = dataclasses.replace(self.cause, finding=finding.failure)
        failure = _Wording(self.run, last, self.runs)._describe()
        what = "Hung" if isinstance(finding.failure, findings.Hung) else failure.summary
        counts = _span([len(job.try_seconds) for job in self.cause.jobs], str)
        exits = ""
        if finding.exits and not isinstance(finding.failure, findings.EndedBadly):  # That states its exit.
            endings = (f"{'signal' if each.by_signal else 'exit code'} {each.code}" for each in finding.exits)
            exits = f", the last with {' or '.join(sorted(endings))}"
        advice = (
            "They go on while they have retries left. If you fix the cause now, their next tries may succeed."
        )
        if isinstance(finding.failure, findings.OutOfMemory) and failure.advice:
            advice += f"\n{failure.advice}"
        return Words(f"Still trying after {counts} failures{exits}: {what}", advice)

    def _evicted(self) -> Words:
        counts = _span([len(job.try_seconds) for job in self.cause.jobs], str)
        lasted = _span([seconds for job in self.cause.jobs for seconds in job.try_seconds])
        advice = (
            "Evictions use up no retries, so this can go on for ever.\n"
            "If the jobs outlast every glidein, start glideins with a longer wall time. In later runs, raise"
            " provisioningMaxWallTime, or cluster fewer quanta in a job.\n"
            "If their tries end much sooner than a glidein does, ask your site what evicts them."
        )
        return Words(f"Evicted {counts} times, after tries of {lasted}", advice)

    def _on_hold(self, finding: findings.OnHold) -> Words:
        reason = shortened(finding.message)
        is_tunable = self.run.top.file.is_ours if finding.exceeded else finding.is_tunable
        tune = self._tune_advice(is_tunable, finding.exceeded or "memory")
        if not finding.is_still_held:
            lacks_something = finding.exceeded or finding.looks_like_memory
            advice = f"{tune}\n{self._retry('')}" if lacks_something else self._retry()
            return Words(f"Stopped at its last try: {reason}", advice)

        condition = f"HoldReasonCode == {finding.code}"
        if finding.subcode:  # The holds for memory and for disk have one code.
            condition += f" && HoldReasonSubCode == {finding.subcode}"
        if (
            finding.code in conventions.PERSON_HOLDS and self.run.status.hold
        ):  # The holds of a pause have it too.
            condition += (
                f' && !({constraints.IS_DAGMAN}) && !regexp("^{conventions.PAUSE_REASON}", HoldReason)'
            )
        release = self._queue_command("condor_release", condition)
        if finding.code in conventions.PERSON_HOLDS:
            return Words(f"Held by a person: {reason}", f"To end the hold, run: {release}")

        by_whom = "by a rule of the site " if finding.code == conventions.SITE_HOLD else ""
        summary = f"Held {by_whom}(code {finding.code}/{finding.subcode}): {reason}"
        advice = f"When the cause is fixed, run: {release}"
        if finding.looks_like_memory:
            summary += " (This looks like a hold for memory, but not one that moves the memory ladder.)"
            advice = f"{tune}\nThen run: {release}"
        elif finding.exceeded:
            advice = f"{tune}\nThat also ends the hold."
        if (finding.looks_like_memory or finding.exceeded) and not is_tunable:
            # An edit of a submit file reaches only the jobs that are submitted after it.
            advice = f"{self._remove_advice(condition)}\n{tune}\n{self._restart()}"
        if finding.obstacle:
            summary += f" It stays held because {OBSTACLES[finding.obstacle]}."
        if finding.obstacle is Obstacle.RELEASE_LIMIT:
            advice = f"{self._remove_advice(condition)}\n{self._restart()}"
        return Words(summary, advice)

    def _removed(self, finding: findings.WasRemoved) -> Words:
        match finding.remover:
            case Remover.PERSON:
                return Words(
                    _with_message("Removed by a person", shortened(finding.message)), self._retry("")
                )
            case Remover.RUN:
                return Words("Removed because the run was cancelled or aborted", self._restart())
            case Remover.OWN_POLICY:
                rule = shortened(finding.message, _LONGEST_RULE)
                summary = f"Removed by the job's own rule, such as periodic_remove: {rule}"
                return Words(summary, self._retry())
            case Remover.SITE_POLICY:
                summary = f"Removed by a rule of the site: {shortened(finding.message)}"
                return Words(summary, self._retry("the jobs meet the rule"))
            case None:
                return Words("Cut short when the run ended", self._restart())

    def _step_failed(self, finding: findings.StepFailed) -> Words:
        advice = self._retry()
        match finding.step:
            case Step.PRE:
                return Words("Its PRE command failed", advice)
            case Step.POST:
                return Words("Its POST command failed", advice)
            case Step.POST_UNFINISHED:
                return Words("Its job succeeded, but its POST command was killed", self._restart())
            case Step.SUBMIT:
                return Words(_with_message("DAGMan could not submit it", finding.message), advice)
            case Step.OTHER:
                return Words(finding.message or "Failed, and no file says why", advice)
