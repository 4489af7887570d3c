"""Giving a learned request to the jobs that are in the queue already."""

from __future__ import annotations

from pathlib import Path

from .. import expressions
from ..conventions import MEMORY_LEARNED, MEMORY_TUNED
from ..lookup import constraints, job_ads
from ..memory.learning_plan import LearningLabel
from ..pool.schedd import Schedd

# allocateNodes.py starts a glidein for one job alone if that asks for more than 15 cores or 60 GiB, at the
# least. Such a glidein takes only requests within 1,000 MiB of its size. We keep well clear of both numbers.
_MAY_HAVE_OWN_GLIDEIN = "(RequestMemory > 32768 || RequestCpus > 8) =?= true"


def set_for_queued_jobs(schedd: Schedd, root: Path, label: str, plan: LearningLabel, memory: int) -> int:
    """Give a first request to a label's jobs that are waiting, in one edit. Return their number.

    Running jobs are left out, because the schedd would pass the edit on to each of their shadows.
    """
    condition = expressions.all_of(
        constraints.in_directory(root),
        constraints.has_label(label),
        f"JobStatus == {job_ads.IDLE} || JobStatus == {job_ads.HELD}",
        f"{MEMORY_TUNED} is undefined",
        f"{MEMORY_LEARNED}.size =!= {memory}",
        f"!({_MAY_HAVE_OWN_GLIDEIN})",
    )
    return schedd.edit(condition, MEMORY_LEARNED, plan.learned(memory).as_classad())
