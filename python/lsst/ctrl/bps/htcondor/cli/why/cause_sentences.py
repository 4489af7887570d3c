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
from .rescue_sentences import dealt_with_advice, rescue_steps

_LONGEST_RULE = 249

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


def describe(run: Run, cause: Cause) -> Words:
    """Return what happened to the jobs of a cause, and what to do about it."""
    words = _describe(run, cause)
    if cause.is_dealt_with:
        return Words(printable(f"Dealt with: {words.summary}"), printable(dealt_with_advice(run)))
    steps = [*words.advice.split("\n"), *rescue_steps(run, cause), *_other_steps(run, cause)]
    return Words(printable(words.summary), "\n".join(map(printable, steps)))


def _other_steps(run: Run, cause: Cause) -> Iterator[str]:
    """Yield the commands that help with many kinds of cause."""
    if isinstance(cause.finding, (*findings.WAITING, findings.Paused)):
        return
    arguments = f"{_path(run)} --cause {cause.number}"
    can_skip = run.top.file.is_ours and cause.skipped < cause.count
    if can_skip and cause.kind in _WORTH_SKIPPING and list(cause.labels) != [conventions.FINAL_LABEL]:
        when = " when the run has ended" if _must_end_first(run) else ""
        yield f"To give up on these jobs{when}, run: bps-htcondor skip {arguments}"
    yield f"To list them all, run: bps-htcondor jobs {arguments}"
    yield f"To look at one, run: bps-htcondor show {_path(run)} {shell_word(cause.jobs[0].name)}"


def _describe(run: Run, cause: Cause) -> Words:
    finding = cause.finding
    match finding:
        case findings.OutOfMemory():
            return _out_of_memory(run, cause, finding)
        case findings.EndedBadly():
            return _ended_badly(run, cause, finding)
        case findings.QuantumRaised():
            summary = f"{finding.task} raised {finding.message}"
            if not finding.exception:
                summary = f"{finding.task} failed, and no traceback says why"
            return Words(summary, _retry(run, cause))
        case findings.QuantumDied():
            return _quantum_died(run, cause, finding)
        case findings.OutOfTime():
            return Words("Ran out of time", "Raise requestWalltime, and submit the workflow again.")
        case findings.Hung():
            advice = "'show' prints where one of them hung. If they were only slow, raise stallTimeout."
            return Words("Hung, and has no retry left", f"{advice}\n{_retry(run, cause)}")
        case findings.WaitsOutFault():
            return _waits_out_fault(run, finding)
        case findings.Paused():
            return Words("The run is paused", f"To go on, run: bps-htcondor resume {_path(run)}")
        case findings.OnHold():
            return _on_hold(run, cause, finding)
        case findings.WasRemoved():
            return _removed(run, cause, finding)
        case findings.Skipped():
            return Words("Skipped with bps-htcondor skip", _retry(run, cause))
        case findings.StepFailed():
            return _step_failed(run, cause, finding)
        case findings.Idle():
            if finding.verdict is None:
                return Words("Waiting for a slot or for a retry", "Look again in a minute.")
            steps = idle_steps(run, finding.verdict, cause.labels)
            return Words(idle_summary(finding.verdict), "\n".join(steps))
        case findings.StartsFail():
            summary = _with_message("Machines have failed to start them again and again", finding.message)
            advice = (
                "The pool keeps trying, and that uses up none of their retries. They start when the cause is"
                " fixed. If it is none of your settings, show the reason to your site."
            )
            if _STARTER_HAS_GONE in finding.message:
                advice += (
                    "\nThat reason means that HTCondor's starter, which runs a job on its machine, ended"
                    " before it had started the job. The machine's StarterLog says why."
                )
            return Words(shortened(summary), advice)
        case findings.Suspended():
            resume = _queue_command(run, "condor_continue", f"JobStatus == {job_ads.SUSPENDED}")
            advice = (
                f"If a person suspended them, run: {resume}\n"
                "If their machine did, wait. It lets them go on, or evicts them, as its own rules say."
            )
            return Words("Suspended: they keep their slots, and do no work", advice)
        case findings.StateUnknown():
            advice = "The warnings name the files that could not be read. A restart runs these jobs again."
            return Words("No file shows what became of them", advice)
        case findings.Slow():
            return _slow(run, cause, finding)
        case findings.Retrying():
            return _retrying(run, cause, finding)
        case findings.Evicted():
            return _evicted(cause)
        case _:
            assert_never(finding)


def _path(run: Run) -> str:
    return shell_word(run.path)


def retry_command(run: Run, numbers: Sequence[int]) -> str:
    """Return the command that runs the jobs of some causes again."""
    return " ".join([f"bps-htcondor retry {_path(run)}", *(f"--cause {number}" for number in numbers)])


def _must_end_first(run: Run) -> bool:
    """Say whether a run is live, and ``retry`` and ``skip`` would refuse to change it."""
    has_begun_final_job = any(job.record for job in run.final_jobs)
    return run.status.is_live and (has_begun_final_job or not run.top.file.is_ours)


def _retry(run: Run, cause: Cause, condition: str = "the cause is fixed") -> str:
    """Return the advice to run the jobs of a cause again. The condition may be empty."""
    command = retry_command(run, [cause.number])
    if cause.skipped == cause.count:
        command = f"bps-htcondor retry {_path(run)} --job {shell_word(cause.jobs[0].name)}"
        return f"To run one of them after all, run: {command}"
    if _must_end_first(run):
        condition = " and ".join(filter(None, (condition, "the run has ended")))
    return f"When {condition}, run: {command}" if condition else f"To go on, run: {command}"


def _restart(run: Run) -> str:
    when = "When the run has ended" if run.status.is_live else "To go on"
    return f"{when}, run: {restart_command(run)}"


def _with_message(summary: str, message: str) -> str:
    return f"{summary}: {message}" if message else summary


def _tune_advice(run: Run, cause: Cause, is_tunable: bool, resource: str = "memory") -> str:
    purpose = f"To give more {'CPUs' if resource == 'cpus' else resource}"
    if not is_tunable:
        return f"{purpose}, raise request_{resource} in the jobs' submit files, below {_path(run)}."
    requests = {label: {resource: amount} for label, amount in cause.larger_requests.items()}
    return "\n".join(tune_steps(run, requests, purpose)) or f"{purpose}, use bps-htcondor tune --{resource}."


def _queue_command(run: Run, tool: str, condition: str) -> str:
    """Return the command with which one of HTCondor's tools acts on some jobs of a run, from any machine."""
    schedd = f" -name {shell_word(run.status.info.schedd)}" if run.status.info else ""
    of_this_run = f"bps_run == {expressions.string(run.name)} && {condition}"
    return f"{tool}{schedd} -constraint {shell_word(of_this_run)}"


def _remove_advice(run: Run, condition: str) -> str:
    """Return the way out for held jobs that a user cannot release."""
    constraint = shell_word(f"JobStatus == 5 && {condition}")
    return (
        f"To take what is held out of the queue, run: bps cancel --id {_path(run)} --pass-thru {constraint}"
    )


def _out_of_memory(run: Run, cause: Cause, finding: findings.OutOfMemory) -> Words:
    tune = _tune_advice(run, cause, finding.is_tunable)
    # After these steps a frozen or held job has another cause, so its number would select nothing.
    tune_and_restart = f"{tune}\n{_restart(run)}"

    def and_raise(setting: str | None) -> str:
        return f"{tune}\n{_retry(run, cause, '')}\nFor later runs, raise requestMemory or {setting}."

    match finding.end:
        case LadderEnd.AT_LIMIT:
            return Words("Ran out of memory at the limit", and_raise(finding.limit_setting))
        case LadderEnd.OUT_OF_RETRIES:
            return Words("Ran out of memory and out of retries", and_raise("numberOfRetries"))
        case LadderEnd.NO_LADDER:
            return Words("Ran out of memory and does not get more on a retry", and_raise("memoryMultiplier"))
        case LadderEnd.FROZEN:
            summary = "Ran out of memory, and the ladder was frozen, so the retries got no more"
            return Words(
                summary, f"{tune_and_restart}\nAsk your site to leave RequestMemory as an expression."
            )
        case LadderEnd.NOT_RELEASED:
            because = (
                OBSTACLES[finding.obstacle] if finding.obstacle else "its submit file has no rule for that"
            )
            summary = f"Ran out of memory, and is not released because {because}"
            if finding.obstacle is Obstacle.RELEASE_LIMIT or not finding.is_tunable:
                return Words(
                    summary, f"{_remove_advice(run, conventions.HELD_FOR_MEMORY)}\n{tune_and_restart}"
                )
            return Words(summary, f"{tune}\nThat also ends the hold.")
        case LadderEnd.NOT_YET:
            return Words("Ran out of memory", tune if finding.is_tunable else "")
        case LadderEnd.OTHER_PLUGIN:
            return Words("Ran out of memory", "Raise requestMemory, and submit the workflow again.")


def _signal_name(number: int) -> str:
    try:
        return f"{number} ({signal.Signals(number).name})"
    except ValueError:
        return str(number)


def _after_signal(run: Run, cause: Cause, number: int) -> str:
    retry = _retry(run, cause)
    if number == signal.SIGKILL:
        return f"Signal 9 often means that memory ran out, so try a higher request.\n{retry}"
    return retry


def _ended_badly(run: Run, cause: Cause, finding: findings.EndedBadly) -> Words:
    during = f" while {finding.task} ran" if finding.task else ""
    if not finding.by_signal:
        summary = _with_message(f"Exited with code {finding.code}{during}", finding.message)
        return Words(summary, _retry(run, cause))
    summary = _with_message(f"Killed by signal {_signal_name(finding.code)}{during}", finding.message)
    return Words(summary, _after_signal(run, cause, finding.code))


def _quantum_died(run: Run, cause: Cause, finding: findings.QuantumDied) -> Words:
    match finding.death:
        case Death.TIMEOUT:
            advice = _retry(
                run, cause, "the cause is fixed, or the timeout on pipetask's command line is raised"
            )
            return Words(f"{finding.task} ran for longer than pipetask's timeout", advice)
        case Death.SIGNAL:
            assert finding.code is not None
            summary = f"The process of {finding.task} was killed by signal {_signal_name(finding.code)}"
            return Words(summary, _after_signal(run, cause, finding.code))
        case Death.EXIT:
            summary = f"The process of {finding.task} exited with code {finding.code}"
            return Words(summary, _retry(run, cause))


def _waits_out_fault(run: Run, finding: findings.WaitsOutFault) -> Words:
    times = list(dict.fromkeys(map(clock_time, finding.ends)))
    until = (
        f" until {times[0]}" if len(times) == 1 else f" until between {' and '.join(times)}" if times else ""
    )
    code, subcode = conventions.WAIT_HOLD
    release = _queue_command(
        run, "condor_release", f"HoldReasonCode == {code} && HoldReasonSubCode == {subcode}"
    )
    advice = (
        f"They wait{until}, and then run again at no cost in retries. They fail if the fault outlasts"
        f" retryPatience or their rule's retries.\nTo end the wait now, run: {release}"
    )
    return Words(_with_message("Waiting for a fault to pass", finding.message), advice)


def _span(values: Collection[float], text: Callable[[float], str] = duration) -> str:
    """Return the range of some values, such as "5m to 8m", or just "5m"."""
    return " to ".join(dict.fromkeys((text(min(values)), text(max(values)))))


def _slow(run: Run, cause: Cause, finding: findings.Slow) -> Words:
    usual = finding.usual
    machines = {job.machine for job in cause.jobs}
    where = f"on {len(machines):,} machines" if len(machines) > 1 else f"on {min(machines) or 'a machine'}"
    summary = (
        f"Running for {_span([job.try_seconds[-1] for job in cause.jobs])} {where}, far longer than the"
        f" {usual.count:,} jobs of {finding.label} that have succeeded: those took {duration(usual.median)}"
        f" as a rule, and {duration(usual.longest)} at most"
    )
    advice = (
        "They have not failed, and may only have more to do. Look at what one of them last printed.\n"
        f"To kill them and start them again, run: {retry_command(run, [cause.number])} --running"
    )
    return Words(summary, advice)


def _retrying(run: Run, cause: Cause, finding: findings.Retrying) -> Words:
    failure = _describe(run, dataclasses.replace(cause, finding=finding.failure))
    what = "Hung" if isinstance(finding.failure, findings.Hung) else failure.summary
    counts = _span([len(job.try_seconds) for job in cause.jobs], str)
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


def _evicted(cause: Cause) -> Words:
    counts = _span([len(job.try_seconds) for job in cause.jobs], str)
    lasted = _span([seconds for job in cause.jobs for seconds in job.try_seconds])
    advice = (
        "Evictions use up no retries, so this can go on for ever.\n"
        "If the jobs outlast every glidein, start glideins with a longer wall time. In later runs, raise"
        " provisioningMaxWallTime, or cluster fewer quanta in a job.\n"
        "If their tries end much sooner than a glidein does, ask your site what evicts them."
    )
    return Words(f"Evicted {counts} times, after tries of {lasted}", advice)


def _on_hold(run: Run, cause: Cause, finding: findings.OnHold) -> Words:
    reason = shortened(finding.message)
    is_tunable = run.top.file.is_ours if finding.exceeded else finding.is_tunable
    tune = _tune_advice(run, cause, is_tunable, finding.exceeded or "memory")
    if not finding.is_still_held:
        lacks_something = finding.exceeded or finding.looks_like_memory
        advice = f"{tune}\n{_retry(run, cause, '')}" if lacks_something else _retry(run, cause)
        return Words(f"Stopped at its last try: {reason}", advice)

    condition = f"HoldReasonCode == {finding.code}"
    if finding.subcode:  # The holds for memory and for disk have one code.
        condition += f" && HoldReasonSubCode == {finding.subcode}"
    if finding.code in conventions.PERSON_HOLDS and run.status.hold:  # The holds of a pause have it too.
        condition += f' && !({constraints.IS_DAGMAN}) && !regexp("^{conventions.PAUSE_REASON}", HoldReason)'
    release = _queue_command(run, "condor_release", condition)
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
        advice = f"{_remove_advice(run, condition)}\n{tune}\n{_restart(run)}"
    if finding.obstacle:
        summary += f" It stays held because {OBSTACLES[finding.obstacle]}."
    if finding.obstacle is Obstacle.RELEASE_LIMIT:
        advice = f"{_remove_advice(run, condition)}\n{_restart(run)}"
    return Words(summary, advice)


def _removed(run: Run, cause: Cause, finding: findings.WasRemoved) -> Words:
    match finding.remover:
        case Remover.PERSON:
            return Words(
                _with_message("Removed by a person", shortened(finding.message)), _retry(run, cause, "")
            )
        case Remover.RUN:
            return Words("Removed because the run was cancelled or aborted", _restart(run))
        case Remover.OWN_POLICY:
            rule = shortened(finding.message, _LONGEST_RULE)
            summary = f"Removed by the job's own rule, such as periodic_remove: {rule}"
            return Words(summary, _retry(run, cause))
        case Remover.SITE_POLICY:
            summary = f"Removed by a rule of the site: {shortened(finding.message)}"
            return Words(summary, _retry(run, cause, "the jobs meet the rule"))
        case None:
            return Words("Cut short when the run ended", _restart(run))


def _step_failed(run: Run, cause: Cause, finding: findings.StepFailed) -> Words:
    advice = _retry(run, cause)
    match finding.step:
        case Step.PRE:
            return Words("Its PRE command failed", advice)
        case Step.POST:
            return Words("Its POST command failed", advice)
        case Step.POST_UNFINISHED:
            return Words("Its job succeeded, but its POST command was killed", _restart(run))
        case Step.SUBMIT:
            return Words(_with_message("DAGMan could not submit it", finding.message), advice)
        case Step.OTHER:
            return Words(finding.message or "Failed, and no file says why", advice)
