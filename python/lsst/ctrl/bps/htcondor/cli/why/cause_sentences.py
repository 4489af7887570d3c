"""Each finding of the analysis in words: what happened, and what to do."""

from __future__ import annotations

import dataclasses
import signal
from collections.abc import Iterator, Sequence
from typing import NamedTuple, assert_never

from ... import conventions, expressions
from ...analysis import Cause, CauseKind, Run
from ...analysis.causes import findings
from ...analysis.causes.findings import Death, LadderEnd
from ...analysis.causes.idle_jobs import IdleReason, IdleVerdict
from ...manage.report.run_messages import OBSTACLES, restart_command
from ...rundir.events.events import Remover
from ...rundir.run import Obstacle, Step
from ...shell_words import shell_word
from ...text import printable

_MOST_TUNE_COMMANDS = 5
_FINAL_LABEL = "finalJob"  # bps names it so.

# Jobs that fail in these ways may do so on every try, because of their data.
_OWN_FAILURES = (CauseKind.EXIT, CauseKind.SIGNAL, CauseKind.MEMORY, CauseKind.WALLTIME)


class Words(NamedTuple):
    """A cause in words."""

    summary: str
    advice: str
    """One step to a line. A command stands at the end of its line, so that it can be copied."""


_START_WORKERS = "Start glideins or workers. The jobs will then run."
# The names in braces are fields of `IdleVerdict`.
_IDLE = {
    IdleReason.NO_SLOTS: Words("The pool has no slots", _START_WORKERS),
    IdleReason.NO_SLOTS_IN_NODESET: Words("The pool has no slots in the nodeset {nodeset}", _START_WORKERS),
    IdleReason.REQUEST_TOO_LARGE: Words(
        "No slot can meet {setting}: the largest has {largest} {unit}",
        "Lower {setting}, or add larger slots.",
    ),
    IdleReason.REQUIREMENTS_UNMET: Words(
        "No slot meets all of the requests and requirements together",
        "Check the requests, and any requirements in profile.condor. To see which part fails,"
        " run 'condor_q -better-analyze' with a job's id.",
    ),
    IdleReason.REFUSED_BY_MACHINES: Words(
        "Every machine that is suitable refuses these jobs. The rule of one of them is: {start}",
        "Start glideins or workers that take these jobs, or change the jobs to meet the rule."
        " A glidein often takes only its owner's jobs, or only jobs of about its own size.",
    ),
    IdleReason.BUSY: Words(
        "The pool is only busy: it has slots that are large enough",
        "Wait. Other jobs are using the slots that would take these jobs.",
    ),
    IdleReason.THROTTLED: Words(
        "Their label has reached its limit, which is tune --max-running {max_running}",
        "Wait, or give bps-htcondor tune a larger --max-running for this label.",
    ),
}


def describe_idle(verdict: IdleVerdict | None) -> Words:
    """Return what keeps a job from starting, and what to do about it."""
    if verdict is None:
        return Words("Waiting for a slot or for a retry", "Look again in a minute.")
    return Words(*(text.format(**dataclasses.asdict(verdict)) for text in _IDLE[verdict.reason]))


def describe(run: Run, cause: Cause) -> Words:
    """Return what happened to the jobs of a cause, and what to do about it."""
    words = _describe(run, cause)
    steps = [*words.advice.split("\n"), *_other_steps(run, cause)]
    return Words(printable(words.summary), "\n".join(map(printable, steps)))


def _other_steps(run: Run, cause: Cause) -> Iterator[str]:
    """Yield the commands that help with many kinds of cause."""
    if isinstance(cause.finding, findings.Idle | findings.Paused):
        return
    arguments = f"{_path(run)} --cause {cause.number}"
    can_skip = run.top.file.is_ours and cause.skipped < cause.count and list(cause.labels) != [_FINAL_LABEL]
    if can_skip and cause.kind in _OWN_FAILURES:
        yield f"To give up on these jobs, run: bps-htcondor skip {arguments}"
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
            return describe_idle(finding.verdict)
        case findings.StateUnknown():
            advice = "The warnings name the files that could not be read. A restart runs these jobs again."
            return Words("No file shows what became of them", advice)
        case _:
            assert_never(finding)


def _path(run: Run) -> str:
    return shell_word(run.path)


def retry_command(run: Run, numbers: Sequence[int]) -> str:
    """Return the command that runs the jobs of some causes again."""
    return " ".join([f"bps-htcondor retry {_path(run)}", *(f"--cause {number}" for number in numbers)])


def _retry(run: Run, cause: Cause, condition: str = "the cause is fixed") -> str:
    """Return the advice to run the jobs of a cause again. The condition may be empty."""
    command = retry_command(run, [cause.number])
    if cause.skipped == cause.count:
        command = f"bps-htcondor retry {_path(run)} --job {shell_word(cause.jobs[0].name)}"
        return f"To run one of them after all, run: {command}"
    if run.status.is_live and not run.top.file.is_ours:  # Only our own runs can be changed while live.
        condition = " and ".join(filter(None, (condition, "the run has ended")))
    return f"When {condition}, run: {command}" if condition else f"To go on, run: {command}"


def _restart(run: Run) -> str:
    when = "When the run has ended" if run.status.is_live else "To go on"
    return f"{when}, run: {restart_command(run)}"


def _with_message(summary: str, message: str) -> str:
    return f"{summary}: {message}" if message else summary


def _shortened(reason: str) -> str:
    """Cut the middle out of a long rule. The user's own part of it is at its end."""
    return reason if len(reason) < 250 else f"{reason[:50]} … {reason[-190:]}"


def _tune_advice(run: Run, cause: Cause, is_tunable: bool) -> str:
    if not is_tunable:
        return f"To give more memory, raise request_memory in the jobs' submit files, below {_path(run)}."
    lines = []
    for label, requests in cause.memory_tried.items():
        if requests:
            command = (
                f"bps-htcondor tune {_path(run)} --label {shell_word(label)} --memory {2 * requests[-1]}"
            )
            lines.append(f"To give more memory, run: {command}")
    if not lines:
        return "Give more memory with bps-htcondor tune."
    if len(lines) > _MOST_TUNE_COMMANDS:
        lines[_MOST_TUNE_COMMANDS:] = ["Do the same for the other labels."]
    return "\n".join(lines)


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


def _on_hold(run: Run, cause: Cause, finding: findings.OnHold) -> Words:
    if not finding.is_still_held:
        return Words(f"Stopped at its last try: {finding.message}", _retry(run, cause))

    condition = f"HoldReasonCode == {finding.code}"
    of_this_run = f"bps_run == {expressions.string(run.name)} && {condition}"
    release = f"condor_release -constraint {shell_word(of_this_run)}"
    if finding.code in conventions.PERSON_HOLDS:
        return Words(f"Held by a person: {finding.message}", f"To end the hold, run: {release}")

    by_whom = "by a rule of the site " if finding.code == conventions.SITE_HOLD else ""
    summary = f"Held {by_whom}(code {finding.code}/{finding.subcode}): {finding.message}"
    advice = f"When the cause is fixed, run: {release}"
    if finding.looks_like_memory:
        summary += " (This looks like a hold for memory, but not one that moves the memory ladder.)"
        tune = _tune_advice(run, cause, finding.is_tunable)
        # An edit of a submit file reaches only the jobs that are submitted after it.
        advice = (
            f"{tune}\nThen run: {release}"
            if finding.is_tunable
            else f"{_remove_advice(run, condition)}\n{tune}\n{_restart(run)}"
        )
    if finding.obstacle:
        summary += f" It stays held because {OBSTACLES[finding.obstacle]}."
    if finding.obstacle is Obstacle.RELEASE_LIMIT:
        advice = f"{_remove_advice(run, condition)}\n{_restart(run)}"
    return Words(summary, advice)


def _removed(run: Run, cause: Cause, finding: findings.WasRemoved) -> Words:
    match finding.remover:
        case Remover.PERSON:
            return Words(_with_message("Removed by a person", finding.message), _retry(run, cause, ""))
        case Remover.RUN:
            return Words("Removed because the run was cancelled or aborted", _restart(run))
        case Remover.OWN_POLICY:
            summary = f"Removed by the job's own rule, such as periodic_remove: {_shortened(finding.message)}"
            return Words(summary, _retry(run, cause))
        case Remover.SITE_POLICY:
            summary = f"Removed by a rule of the site: {finding.message}"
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
