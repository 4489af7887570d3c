"""A run, as its files describe it."""

from __future__ import annotations

import dataclasses
import os
from collections import Counter
from collections.abc import Collection
from pathlib import Path

from lsst.ctrl.bps import WmsStates

from .dagfile import DagFile, Node, summary_counts
from .dagman import RunStatus
from .eventlog import Trace
from .layout import Layout


@dataclasses.dataclass(slots=True)
class Job:
    """A node and how it stands. Not frozen, which would make it slow to build."""

    node: Node
    state: WmsStates
    trace: Trace | None = None
    note: str = ""
    """DAGMan's reason for a failure that was not the job's own."""

    @property
    def id(self) -> str:
        """``cluster.proc``, or "" if it was never submitted."""
        return self.trace.id if self.trace else ""

    def output_file(self) -> Path | None:
        """Return the output file of its last attempt, which may not exist."""
        if not self.trace:
            return None
        stem = f"{self.node.output_directory}/{self.node.node}.{self.id.partition('.')[0]}"
        newest = f"{stem}.out"
        if not os.path.exists(newest):
            # One file per start, then. A start may leave none, and the directory may be huge.
            gap = start = 0
            while gap < 8:
                newest, gap = (
                    (path, 0) if os.path.exists(path := f"{stem}.{start}.out") else (newest, gap + 1)
                )
                start += 1
        return Path(newest)


@dataclasses.dataclass(frozen=True, slots=True)
class Dag:
    """One DAG of a run."""

    file: DagFile
    jobs: list[Job]
    """All of its nodes, plumbing too."""

    inner: dict[str, Dag]
    """The sub-DAGs that exist, by node."""

    def walk(self) -> list[Dag]:
        """Return this DAG and all those inside it."""
        return [self, *(dag for child in self.inner.values() for dag in child.walk())]


@dataclasses.dataclass(frozen=True, slots=True)
class Run:
    """All that a run directory says."""

    layout: Layout
    status: RunStatus
    attrs: dict[str, str]
    top: Dag
    jobs: list[Job]
    """The payload jobs of all DAGs, final jobs included."""

    service: Job | None
    warnings: tuple[str, ...]

    @property
    def name(self) -> str:
        """The run's name."""
        return self.attrs.get("bps_run") or self.layout.dag.stem

    def missing_jobs(self) -> int:
        """Return how many jobs the run declares that its DAG files lack."""
        return max(0, sum(summary_counts(self.attrs).values()) - len(self.jobs))

    def in_order(self, labels: Collection[str]) -> list[str]:
        """Return labels in the order of the pipeline."""
        declared = [label for dag in self.top.walk() for label in summary_counts(dag.file.attrs)]
        return [x for x in dict.fromkeys([*summary_counts(self.attrs), *declared, *labels]) if x in labels]

    def counts(self) -> dict[str, dict[WmsStates, int]]:
        """Return the number of jobs by label and state."""
        states: dict[str, list[WmsStates]] = {}
        for job in self.jobs:
            states.setdefault(job.node.label, []).append(job.state)
        return {
            label: {state: states[label].count(state) for state in WmsStates}
            for label in self.in_order(states)
        }

    def totals(self) -> Counter[WmsStates]:
        """Return the number of jobs by state."""
        return sum(map(Counter, self.counts().values()), Counter())
