"""Putting a learned request into effect, and asking a site whether that is safe."""

from __future__ import annotations

import re
from pathlib import Path

from .. import expressions
from ..conventions import MEMORY_LEARNED, MEMORY_TUNED
from ..dag.learning_plan import LearningLabel
from ..files import write_text
from ..lookup import constraints, job_ads
from ..memory.learning.learned_expressions import speaks_of_memory
from ..memory.learning.learned_request import LearnedRequest
from ..memory.learning.next_decision import SiteRules
from ..pool.schedd import Schedd

# allocateNodes.py starts a glidein for one job alone if that asks for more than 15 cores or 60 GiB, at the
# least. Such a glidein takes only requests within 1,000 MiB of its size. We keep well clear of both numbers.
_MAY_HAVE_OWN_GLIDEIN = "(RequestMemory > 32768 || RequestCpus > 8) =?= true"


def _value(plan: LearningLabel, memory: int) -> str:
    return LearnedRequest.on_ladder(memory, plan.request, plan.multiplier).as_classad()


def set_for_future_jobs(root: Path, plan: LearningLabel, memory: int) -> None:
    """Give a first request to the jobs of a label that DAGMan has yet to submit."""
    write_text(root / plan.file, f"My.{MEMORY_LEARNED} = {_value(plan, memory)}\n")


def set_for_queued_jobs(schedd: Schedd, root: Path, label: str, plan: LearningLabel, memory: int) -> int:
    """Give a first request to a label's jobs that are waiting, in one edit. Return their number.

    Running jobs are left out, because the schedd would pass the edit on to each of their shadows.
    """
    selection = expressions.all_of(
        constraints.in_directory(root),
        constraints.has_label(label),
        f"JobStatus == {job_ads.IDLE} || JobStatus == {job_ads.HELD}",
        f"{MEMORY_TUNED} is undefined",
        f"{MEMORY_LEARNED}.size =!= {memory}",
        f"!({_MAY_HAVE_OWN_GLIDEIN})",
    )
    return schedd.edit(selection, MEMORY_LEARNED, _value(plan, memory))


def _is_about_memory(schedd: Schedd, kind: str) -> bool:
    """Say whether any of a schedd's rules of one kind, such as ``JOB_TRANSFORM``, speaks of memory."""
    names = re.findall(r"\w+", schedd.text_setting(f"{kind}_NAMES"))
    settings = [kind, *(f"{kind}_{name}" for name in names)]
    return any(speaks_of_memory(schedd.text_setting(setting)) for setting in settings)


def read_site_rules(schedd: Schedd) -> SiteRules:
    """Ask a schedd for those of its rules against which a job's own expressions cannot protect it."""
    refuses = _is_about_memory(schedd, "SUBMIT_REQUIREMENT")
    removes = _is_about_memory(schedd, "SYSTEM_PERIODIC_REMOVE")
    return SiteRules(
        release_limit=schedd.release_limit(),
        punishes_less=refuses or removes or _is_about_memory(schedd, "JOB_TRANSFORM"),
        punishes_more=refuses,
    )
