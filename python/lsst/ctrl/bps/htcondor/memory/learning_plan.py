"""``learning.json``: which labels of a run learn their memory, and all that learning must know of them."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path

from ..errors import PluginError
from ..files import read_text
from .learned_request import LearnedRequest

LEARNING_PLAN = "learning.json"


@dataclasses.dataclass(frozen=True, slots=True)
class LearningLabel:
    """A label whose first request may be learned. Sizes are in MiB, and none is above the limit."""

    file: str
    """The file that all of its submit files include, relative to the run directory."""

    is_live: bool
    """Whether the supervisor follows it. If not, it only begins from earlier runs."""

    request: int
    """What the user asks for. If its jobs differ, this is the largest."""

    smaller_requests: Mapping[str, int]
    """By node, the requests of the jobs that ask for less."""

    multiplier: float | None
    """`None` if it has no ladder."""

    limit: int
    retries: int
    may_lower: bool

    earlier_tries: tuple[tuple[int, float, bool], ...] = ()
    """What earlier runs measured, as the arguments of ``MemoryModel.observe``."""

    earlier_request: int = 0
    """The request that those tries call for, or 0 if there are none."""

    known_to_fit: int = 0
    """The largest request that earlier runs give reason to think the pool can serve."""

    def request_of(self, node: str) -> int:
        """Return what the user asks for one job."""
        return self.smaller_requests.get(node, self.request)

    def learned(self, memory: int) -> LearnedRequest:
        """Return what has the label's largest jobs begin with ``memory``."""
        return LearnedRequest.on_ladder(memory, self.request, self.multiplier)


@dataclasses.dataclass(frozen=True, slots=True)
class LearningPlan:
    """All of a run's learning."""

    interval: int
    """The seconds between the supervisor's looks."""

    labels: Mapping[str, LearningLabel]

    earlier_runs: Mapping[str, tuple[str, ...]] = dataclasses.field(default_factory=dict)
    """For each label that has any, the runs of ``learnMemoryFrom``. The file has only what they measured."""

    def as_text(self) -> str:
        """Return the text of the file."""
        labels = {name: dataclasses.asdict(label) for name, label in self.labels.items()}
        return json.dumps({"interval": self.interval, "labels": labels}) + "\n"


def read_learning_plan(root: Path) -> LearningPlan | None:
    """Return a run's plan, or `None` if it has none. Raise `PluginError` if it cannot be read."""
    path = root / LEARNING_PLAN
    try:
        written = json.loads(read_text(path))
        labels = {}
        for label, fields in written["labels"].items():
            earlier_tries = tuple(map(tuple, fields.pop("earlier_tries")))
            labels[label] = LearningLabel(**fields, earlier_tries=earlier_tries)
        return LearningPlan(int(written["interval"]), labels)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise PluginError(f"{path} cannot be read: {error}") from None
