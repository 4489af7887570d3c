"""What ``bps-htcondor retry --running`` says."""

from __future__ import annotations

from collections.abc import Iterator

from ...control.job_choice import by_state
from ...control.retry_running import Stopped
from ...shell_words import shell_word
from .change_sentences import which
from .summary import Part, of_jobs

_IN_A_PUBLISHED_RUN = (
    "The published plugin wrote this run. By its rules, a job has one try fewer for lack of memory"
    " after any eviction, and one that had climbed asks only for what it was seen to use."
)


def parts_about_stopped(stopped: Stopped, dry_run: bool) -> Iterator[Part]:
    """Yield what `about_stopped` says, for a summary."""
    will, run = "would" if dry_run else "will", stopped.run
    yield of_jobs(stopped.jobs, f"{will} start again, after a kill.")
    yield of_jobs(stopped.unconfirmed, "will start again once the schedd has logged the kill.")
    yield of_jobs(stopped.ended_first, "ended a try just before the kill.")
    yield of_jobs(
        stopped.local, f"{will} be left alone in the local universe, where each start uses up a retry."
    )
    yield of_jobs(stopped.passed_over, f"{will} be left alone, as not at work.")
    if stopped.jobs or stopped.unconfirmed:
        if not run.top.file.is_ours:
            yield Part(_IN_A_PUBLISHED_RUN)
        if run.status.hold and run.status.hold.is_pause:
            yield Part("The run stays paused, until you resume it.")


def about_stopped(stopped: Stopped, dry_run: bool) -> Iterator[str]:
    """Yield what has become of the selected jobs, or would."""
    run = stopped.run
    if stopped.jobs:
        was = "was" if len(stopped.jobs) == 1 else "were"
        did = "would be killed, and would" if dry_run else f"{was} killed, and will"
        yield f"{which(stopped.jobs)} {did} start again."
    if stopped.unconfirmed:
        yield (
            f"The schedd was told to kill {which(stopped.unconfirmed)}, but has logged no end yet. A machine"
            " that does not answer can delay that until the job's lease ends."
        )
    if stopped.ended_first:
        yield f"The kill came too late for {which(stopped.ended_first)}, whose try had just ended."
    if stopped.local:
        yield f"Left alone in the local universe, where each start uses up a retry: {which(stopped.local)}."
    if stopped.passed_over:
        yield f"Left alone, as not at work: {by_state(list(stopped.passed_over))}."
    if not (stopped.jobs or stopped.unconfirmed):
        return
    if not run.top.file.is_ours:
        yield _IN_A_PUBLISHED_RUN
    if run.status.hold and run.status.hold.is_pause:
        yield f"The run stays paused, so they wait. To go on, run: bps-htcondor resume {shell_word(run.path)}"
