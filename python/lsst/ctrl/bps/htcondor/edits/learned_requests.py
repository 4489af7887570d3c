"""The files that learning changes in a run."""

from __future__ import annotations

from pathlib import Path

from ..conventions import MEMORY_LEARNED
from ..files import write_text
from ..memory.learning_plan import LearningLabel


def set_for_future_jobs(root: Path, plan: LearningLabel, memory: int) -> None:
    """Give a first request to the jobs of a label that DAGMan has yet to submit."""
    write_text(root / plan.file, f"My.{MEMORY_LEARNED} = {plan.learned(memory).as_classad()}\n")
