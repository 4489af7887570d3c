"""The sentences in which ``why`` explains an idle job."""

from __future__ import annotations

from ...analysis.causes.idle_jobs import IdleReason, IdleVerdict
from ...text import printable

_START_WORKERS = "Start glideins or workers. The jobs will then run."


def describe(verdict: IdleVerdict) -> tuple[str, str]:
    """Put a verdict into words.

    Parameters
    ----------
    verdict : `IdleVerdict`
        Why a job is idle.

    Returns
    -------
    summary : `str`
        What keeps the job from starting.
    advice : `str`
        What to do about it.
    """
    match verdict.reason:
        case IdleReason.NO_SLOTS:
            return "The pool has no slots", _START_WORKERS
        case IdleReason.NO_SLOTS_IN_NODESET:
            summary = f"The pool has no slots in the nodeset {printable(str(verdict.nodeset))}"
            return summary, _START_WORKERS
        case IdleReason.REQUEST_TOO_LARGE:
            summary = f"No slot can meet {verdict.setting}: the largest has {verdict.largest} {verdict.unit}"
            return summary, f"Lower {verdict.setting}, or add larger slots."
        case IdleReason.REQUIREMENTS_UNMET:
            summary = "No slot meets all of the requests and requirements together"
            advice = (
                "Check the requests, and any requirements in profile.condor. To see which part fails,"
                " run 'condor_q -better-analyze' with a job's id."
            )
            return summary, advice
        case IdleReason.REFUSED_BY_MACHINES:
            summary = (
                "Every machine that is suitable refuses these jobs."
                f" The rule of one of them is: {printable(str(verdict.start))}"
            )
            advice = (
                "Start glideins or workers that take these jobs, or change the jobs to meet the rule."
                " A glidein often takes only its owner's jobs, or only jobs of about its own size."
            )
            return summary, advice
        case IdleReason.BUSY:
            summary = "The pool is only busy: it has slots that are large enough"
            return summary, "Wait. Other jobs are using the slots that would take these jobs."
        case IdleReason.THROTTLED:
            summary = f"Their label has reached its limit, which is tune --max-running {verdict.max_running}"
            return summary, "Wait, or give bps-htcondor tune a larger --max-running for this label."
