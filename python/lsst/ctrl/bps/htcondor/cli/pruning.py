"""How many jobs a failure kept from running."""

from __future__ import annotations

from collections.abc import Iterable

from lsst.ctrl.bps import WmsStates

from ..conventions import READY_PREFIX
from ..rundir.dagfile import PAYLOAD_KINDS, Kind
from ..rundir.run import Job, Run


class Pruning:
    """Counts each pruned job once, for the first failures that lead to it."""

    def __init__(self, run: Run) -> None:
        # By identity, as names are unique only within a DAG.
        self._next: dict[int, list[Job]] = {}
        self._around: dict[int, Job] = {}
        if not any(job.state is WmsStates.PRUNED for job in run.jobs):
            return
        for dag in run.top.walk():
            lost = {job.node.node: job for job in dag.jobs if self._is_lost(job)}
            sources = {
                j.node.node: j
                for j in dag.jobs
                if j.state is not WmsStates.SUCCEEDED or j.node.kind is Kind.SUBDAG
            }
            for parent, children in dag.file.edges() if lost else ():
                if parent in sources:
                    children = [child.removeprefix(READY_PREFIX) for child in children]
                    self._next.setdefault(id(sources[parent]), []).extend(
                        lost[c] for c in children if c in lost
                    )
            for name, inner in dag.inner.items():
                self._around |= {id(job): sources[name] for job in inner.jobs}
                if sources[name].state is WmsStates.PRUNED:
                    self._next.setdefault(id(sources[name]), []).extend(filter(self._is_lost, inner.jobs))
        self._seen: set[int] = set()

    @staticmethod
    def _is_lost(job: Job) -> bool:
        # A failed check node stands in for its group.
        return job.state is WmsStates.PRUNED or (
            job.node.kind is Kind.PLUMBING and job.state is WmsStates.FAILED
        )

    def count(self, failed: Iterable[Job]) -> int:
        """Return the pruned jobs behind these that are not yet counted."""
        total, frontier = 0, list(failed) if self._next else []
        while frontier:
            job = frontier.pop()
            around = self._around.get(id(job))
            for other in (*self._next.pop(id(job), ()), *([around] if around else ())):
                if id(other) not in self._seen:
                    self._seen.add(id(other))
                    total += other.node.kind in PAYLOAD_KINDS
                    frontier.append(other)
        return total
