"""Which of DAGMan's own limits held a run back.

That a limit was reached proves little, since the nodes that it kept waiting may
not have mattered. It counts only while it kept a job of the deciding chain waiting.
"""

from __future__ import annotations

import bisect
import functools
import itertools
import math
from collections import Counter
from collections.abc import Collection

from ...dag.names import throttle_name
from ...files import open_text
from ...rundir.dagman.dagman_cycles import Cycles, Limit, Throttle
from ...rundir.run import Dag, Job
from .job_times import end_of, records_of

ON_SUBMITTING = (Limit.PER_INTERVAL, Limit.DELAY, Limit.IDLE, Limit.SUBMITTED, Limit.MAX_RUNNING)


class DagLimits:
    """The limits of one DAG, and when they were reached."""

    def __init__(self, dag: Dag, cycles: Cycles) -> None:
        self._dag = dag
        self._tables = cycles.tables
        self._spells = sorted(cycles.spells, key=lambda spell: spell.end)

    def _words_of(self, command: str) -> list[list[str]]:
        """Return the first words of the DAG file's lines of one kind. `DagFile` leaves these out."""
        try:
            with open_text(self._dag.file.path) as stream:
                return [line.split()[:3] for line in stream if line.startswith(command)]
        except OSError:
            return []

    @functools.cached_property
    def _category_limits(self) -> dict[str, int]:
        lines = self._words_of("MAXJOBS ")
        return {words[1]: int(words[2]) for words in lines if len(words) == 3 and words[2].isdecimal()}

    def may_wait_for_pre(self, job: Job) -> bool:
        """Say whether a node has a PRE script, in a DAG that has ever had too many of them."""
        if not any(spell.throttle.limit is Limit.PRE for spell in self._spells):
            return False
        return ["SCRIPT", "PRE", job.node.node] in self._words_of("SCRIPT PRE ")

    def _noticed(self, moment: float) -> float:
        """Return by when DAGMan had read an event."""
        index = bisect.bisect_left(self._tables, moment)
        return self._tables[index] if index < len(self._tables) else math.inf

    def _max_running(self, label: str, start: float, end: float) -> int:
        """Return a label's limit in a stretch of time, or 0 if it has none."""
        limit = self._category_limits.get(throttle_name(label))
        if not limit:
            return 0
        # `tune` may have raised the limit since. It was then the most jobs that DAGMan knew to be queued.
        changes = []
        records = (record for job in self._dag.jobs if job.node.label == label for record in records_of(job))
        for record in records:
            gone = self._noticed(end_of(record))
            if record.submitted <= end and gone >= start:
                changes += [(record.submitted, +1), (gone + 0.5, -1)]  # In a cycle, submitting comes first.
        queued = itertools.accumulate(change for _, change in sorted(changes))
        return min(limit, max(queued, default=0))

    def during(self, start: float, end: float, job: Job, limits: Collection[Limit]) -> Counter[Throttle]:
        """Return for how many seconds of a job's wait each of some limits was reached."""
        seconds: Counter[Throttle] = Counter()
        max_running = functools.cache(lambda: self._max_running(job.node.label, start, end))
        first = bisect.bisect_right(self._spells, start, key=lambda spell: spell.end)
        for index in range(first, len(self._spells)):
            spell = self._spells[index]
            if spell.start >= end:
                break
            throttle = spell.throttle
            if throttle.limit is Limit.MAX_RUNNING and throttle.limit in limits:
                throttle = Throttle(throttle.limit, max_running(), label=job.node.label)
            if throttle.limit in limits and throttle.value:
                seconds[throttle] += round(min(end, spell.end) - max(start, spell.start))
        return seconds
