"""What ``bps-htcondor retry --running`` says."""

from __future__ import annotations

from collections.abc import Iterator

from ...control.retry_running import Stopped
from .change_sentences import about_holds, of_jobs, of_states
from .summary import Part

_IN_A_PUBLISHED_RUN = (
    "The published plugin wrote this run. By its rules, a job whose memory request had risen now asks only"
    " for what it was seen to use, and the next rise of any killed job leaves out a step."
)


def about_stopped(stopped: Stopped) -> Iterator[Part]:
    """Yield what has become of the selected jobs, or would."""
    yield of_jobs(stopped.jobs, "{jobs} {were} killed, and {will} start again.")
    yield of_jobs(
        stopped.unconfirmed,
        "The schedd was told to kill {jobs}, but has logged no end yet. A machine that does not answer can"
        " delay that until the job's lease ends.",
    )
    yield of_jobs(stopped.ended_first, "The kill came too late for {jobs}, whose try had just ended.")
    yield of_jobs(
        stopped.local, "Left alone in the local universe, where each start uses up a retry: {jobs}."
    )
    yield of_states(stopped.passed_over, "Left alone, as not at work: {jobs}.")
    if stopped.jobs or stopped.unconfirmed:
        if not stopped.run.top.file.is_ours:
            yield Part(_IN_A_PUBLISHED_RUN)
        if stopped.run.status.is_paused:
            yield from about_holds(stopped.run)
