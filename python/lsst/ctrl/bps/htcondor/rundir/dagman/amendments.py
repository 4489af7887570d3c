"""What ``retry`` and ``skip`` have changed in one DAG, for one attempt of the run.

This is kept as one comment near the top of the DAG's file, so it cannot get out
of step with the lines that DAGMan obeys. ``edits/amended_dag.py`` writes both.
"""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterable, Iterator

from ...conventions import CHECK_PREFIX

AMENDMENTS_MARK = "#AMENDMENTS"
REPLACED_MARK = "#AMENDED "
"""Is put before each of the DAG's own lines that is not in force."""

ADDED_MARK = "#ADDED"
"""Starts the lines at the end of the file that carry the amendments out."""

Edge = tuple[list[str], list[str]]
"""Some parents, and the children that wait for all of them."""


def repetition(node: str, number: int) -> str:
    """Return the name of a node that does once more what one of ours has done."""
    return f"wms_again_{number}_{node}"


@dataclasses.dataclass(slots=True)
class Standing:
    """How a job stood when it was barred, as far as no event log shows it."""

    state: str
    """The name of its state."""

    step: str = ""
    """The name of the step that failed, if the job itself did not."""

    reason: str = ""


@dataclasses.dataclass(slots=True)
class Amendments:
    """The changes to one DAG. All names are those of nodes."""

    retries: dict[str, int] = dataclasses.field(default_factory=dict)
    """The nodes that were told to run again, each with the number of its failures in the log by then."""

    memory: dict[str, str] = dataclasses.field(default_factory=dict)
    """For those of them that had run out of memory, the line that gives them their rung, or ""."""

    barred: dict[str, Standing] = dataclasses.field(default_factory=dict)
    """The nodes that DAGMan would start, and that fail at once instead."""

    skipped: dict[str, bool] = dataclasses.field(default_factory=dict)
    """The jobs that were given up on, each with whether its dependants run all the same."""

    cut: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    """By parent, the children that do not wait for it, because of such a job."""

    bridges: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    """For a parent of such a job, the children that wait for it directly instead."""

    further_turns: dict[str, int] = dataclasses.field(default_factory=dict)
    """For a group that DAGMan already counts as done, how many further nodes run its DAG."""

    further_checks: dict[str, int] = dataclasses.field(default_factory=dict)
    """For a non-blocking group whose check node has passed, how many further ones judge its later turns."""

    turn_edges: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    """The edges that keep those nodes in order, by parent."""

    succeeds_without_skipped: bool = False
    """Whether this is a group that succeeds once all has, but the jobs whose dependants run all the same."""

    must_fail: bool = False
    """Whether this DAG has such a group, whose success must not become the run's."""

    @property
    def fails_on_purpose(self) -> bool:
        """Whether the DAG has nodes that fail in the place of jobs that were left out."""
        return bool(self.barred) or self.must_fail

    def nodes(self) -> set[str]:
        """Return the nodes whose events and marks no longer tell how they stand."""
        return {*self.retries, *self.barred, *self.further_turns}

    def turns(self, group: str) -> list[str]:
        """Return the nodes that run a group's DAG, in their order."""
        further = range(1, self.further_turns.get(group, 0) + 1)
        return [group, *(repetition(group, number) for number in further)]

    def checks(self, group: str) -> list[str]:
        """Return a group's further check nodes, in their order."""
        further = range(1, self.further_checks.get(group, 0) + 1)
        return [repetition(CHECK_PREFIX + group, number) for number in further]

    def remainder(self, edge: Edge) -> Iterator[Edge]:
        """Yield what is left of one of the DAG's own edges."""
        parents, children = edge
        if whole := [parent for parent in parents if parent not in self.cut]:
            yield whole, children
        for parent in filter(self.cut.__contains__, parents):
            gone = set(self.cut[parent])
            if kept := [child for child in children if child not in gone]:
                yield [parent], kept

    def applied_to(self, edges: Iterable[Edge]) -> Iterator[Edge]:
        """Yield the edges that are in force between the DAG's own nodes."""
        for edge in edges:
            yield from self.remainder(edge)
        for parent, children in self.bridges.items():
            yield [parent], children

    def to_json(self) -> str:
        """Return the text that `from_json` reads."""
        return json.dumps({name: value for name, value in dataclasses.asdict(self).items() if value})

    @classmethod
    def from_json(cls, text: str) -> Amendments:
        """Return the amendments in a text, or raise `ValueError`."""
        try:
            fields = json.loads(text)
            barred = {node: Standing(**standing) for node, standing in fields.pop("barred", {}).items()}
            return cls(**fields, barred=barred)
        except (TypeError, AttributeError) as error:
            raise ValueError(f"its {AMENDMENTS_MARK} line is damaged: {error}") from None
