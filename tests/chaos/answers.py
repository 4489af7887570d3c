"""What must be true of the way in which one of our commands ends."""

import dataclasses

from .checks import Fault
from .evidence import find_promises
from .plan import dependants

BUSY = "Another command"
CUT_SHORT = "cut short"
UNCHANGED = "Nothing was changed, because"
UNSUBMITTED = ("UNREADY", "READY", "PRUNED")


@dataclasses.dataclass
class Answer:
    """How a command ended that was not killed, and what it met."""

    command: str
    subjects: tuple[str, ...]
    """The jobs or the label that it was given."""

    code: int
    output: str
    is_in_journal: bool
    states: dict[str, str]
    """The jobs' states in a report just afterwards."""

    has_rival: bool = False
    """Whether another command ran at about the same time."""

    met_rival: bool = False
    """Whether that one was surely in the middle of its work."""

    met_unfinished_change: bool = False
    met_pause: bool = False
    is_repeat: bool = False
    """Whether a command that was killed had put the same change into the journal."""


def _has_nothing_to_change(answer, jobs):
    """Say whether a skip or a tune came after its jobs had succeeded."""
    states = {answer.states[job.name] for job in jobs.values() if {job.name, job.label} & {*answer.subjects}}
    return answer.command in ("skip", "tune") and states == {"SUCCEEDED"}


def _may_refuse(answer, jobs):
    if BUSY in answer.output:
        return answer.has_rival
    if answer.met_rival or "Traceback" in answer.output:
        return False
    if answer.command != "retry":
        return _has_nothing_to_change(answer, jobs)
    behind = {name for subject in answer.subjects for name in dependants(jobs, subject)}
    has_results = any(answer.states[name] not in (*UNSUBMITTED, "FAILED") for name in behind)
    # The report does not show that a group has been submitted before one of its jobs is.
    has_results |= "its group has begun" in answer.output and any(
        jobs[name].group is not None for name in behind
    )
    is_done = answer.is_repeat and not answer.met_unfinished_change
    return UNCHANGED in answer.output and (has_results or is_done)


def _problems_of_success(answer, jobs):
    if answer.met_rival:
        yield "it was not refused, though another command was at work"
    if answer.met_unfinished_change and not answer.has_rival and CUT_SHORT not in answer.output:
        yield "it did not say that it finished a change that was cut short"
    if answer.command == "resume" and answer.met_pause and "Resumed" not in answer.output:
        yield "it did not say that it resumed the paused run"
    if answer.is_repeat or _has_nothing_to_change(answer, jobs):
        return
    if answer.command in ("retry", "skip", "tune") and not answer.is_in_journal:
        yield "it ended well, but the journal does not have its change"
    named = {name for _, name in find_promises(answer.output)}
    if answer.command in ("retry", "skip") and not named.issuperset(answer.subjects):
        yield "it did not say what becomes of each job"


def check_answer(answer, jobs):
    """Return a command's faults. It must do its work and say so, or refuse with cause and do nothing."""
    if answer.code == 0:
        problems = list(_problems_of_success(answer, jobs))
    elif answer.is_in_journal:
        problems = ["it failed, but the journal has its change"]
    else:
        problems = [] if _may_refuse(answer, jobs) else ["it failed without cause"]
    return [Fault("answers", answer.command, f"{each}. It printed:\n{answer.output}") for each in problems]


def check_notices(outputs):
    """Return the faults in what some commands, by name, print of a run whose last change is not done."""
    return [
        Fault("notices", command, f"it does not say that a change was {CUT_SHORT}. It printed:\n{output}")
        for command, output in outputs.items()
        if CUT_SHORT not in output
    ]
