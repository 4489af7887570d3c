"""Sorting jobs by their findings. Where only outputs tell, all are read or, past a limit, a sample."""

from __future__ import annotations

import dataclasses
import random
from collections import Counter, defaultdict
from collections.abc import Sequence

from ...rundir.dagman.dagfile import NodeKey
from ...rundir.run import Job
from ..output.job_errors import in_parallel, read_log, warnings_about_unreadable
from ..output.output_file import MOST_BYTES
from .findings import EndedBadly, Finding
from .output_findings import InOutput, findings_in


@dataclasses.dataclass(slots=True)
class JobGroup:
    """The jobs that were seen to have a finding, and how many of each label that stands for."""

    jobs: list[Job] = dataclasses.field(default_factory=list)
    labels: Counter[str] = dataclasses.field(default_factory=Counter)
    is_estimate: bool = False
    in_output: dict[NodeKey, InOutput] = dataclasses.field(default_factory=dict)
    """By the key of each job whose output was read, what that has on the finding."""

    overlap: int = 0
    """How many of the jobs have another finding as well."""


def _sample_sizes(sizes: list[int], limit: int) -> list[int]:
    """Share a limit out evenly. A small group is read whole, and leaves the rest to the larger ones."""
    result = list(sizes)
    left = limit
    smallest_first = sorted(range(len(sizes)), key=sizes.__getitem__)
    for done, index in enumerate(smallest_first):
        result[index] = min(sizes[index], max(1, left // (len(sizes) - done)))
        left -= result[index]
    return result


def _scaled(counts: list[int], total: int) -> list[int]:
    """Scale the counts in a sample to whole numbers that add up to ``total``."""
    sample_size = sum(counts)
    result = [count * total // sample_size for count in counts]
    by_remainder = sorted(range(len(counts)), key=lambda index: -(counts[index] * total % sample_size))
    for index in by_remainder[: total - sum(result)]:
        result[index] += 1
    return result


def _read(item: tuple[Finding, Job]) -> tuple[dict[Finding, InOutput], bool, str]:
    """Return a job's findings, whether only the end of its output was searched, and any error in reading."""
    ending, job = item
    log, read_error = read_log(job)
    return findings_in(log, ending), log.is_partial, read_error


class JobGroups:
    """The jobs of a run, by finding.

    Attributes
    ----------
    with_several : `int`
        The number of jobs that have more than one finding.
    warnings : `list` [`str`]
        What was not read of the outputs.
    """

    def __init__(self) -> None:
        self.by_finding: dict[Finding, JobGroup] = defaultdict(JobGroup)
        self.with_several = 0
        self.warnings: list[str] = []

    def add(self, finding: Finding, jobs: list[Job]) -> None:
        """Add some jobs of one label whose output can tell no more."""
        self.by_finding[finding].jobs += jobs
        self.by_finding[finding].labels[jobs[0].node.label] += len(jobs)

    def largest_first(self) -> list[tuple[Finding, JobGroup]]:
        """Return the findings with their jobs, from the most jobs to the fewest."""
        return sorted(self.by_finding.items(), key=lambda item: -item[1].labels.total())

    def add_by_output(self, alike: Sequence[tuple[Finding, list[Job]]], limit: int) -> None:
        """Add jobs under the findings that their outputs show.

        Parameters
        ----------
        alike : `~collections.abc.Sequence` [`tuple`]
            What the event log says of the end of some jobs, with those jobs, which
            have one label.
        limit : `int`
            The most outputs to read, though at least one of each list is read.
        """
        rng = random.Random(0)  # The same run gives the same answer.
        sizes = _sample_sizes([len(jobs) for _, jobs in alike], limit)
        sampled = []
        for (ending, jobs), size in zip(alike, sizes, strict=True):
            sampled += [(ending, jobs[index]) for index in sorted(rng.sample(range(len(jobs)), size))]

        found, too_large, unreadable = {}, [], []
        for (_, job), (own, is_partial, read_error) in zip(sampled, in_parallel(_read, sampled), strict=True):
            found[job.node.key] = own
            if is_partial:
                too_large.append(job)
            if read_error:
                unreadable.append((job, read_error))
        for ending, jobs in alike:
            self._add_sample(ending, jobs, found)

        self.warnings += warnings_about_unreadable(unreadable)
        if unread := sum(len(jobs) for _, jobs in alike) - len(sampled):
            self.warnings.append(
                f"So many jobs failed that the output of {unread:,} was not read. The counts of the causes"
                " that only an output shows are estimates from a random sample, and the jobs that they pruned"
                " are not counted."
            )
        if too_large:
            self.warnings.append(
                f"Only the last {MOST_BYTES >> 20} MiB of an output are searched. So quanta that failed early"
                f" may be missing for {len(too_large):,} of the jobs, such as {too_large[0].node.name}."
            )

    def _add_sample(
        self, ending: Finding, jobs: list[Job], found: dict[NodeKey, dict[Finding, InOutput]]
    ) -> None:
        """Add some jobs that ended alike, by the findings of those of them that were read."""
        read = [job for job in jobs if job.node.key in found]
        is_sure = not isinstance(ending, EndedBadly)  # The event log has told this of every job, read or not.
        for job in read:
            for finding, in_output in found[job.node.key].items():
                group = self.by_finding[finding]
                group.in_output[job.node.key] = in_output
                if not (is_sure and finding == ending):
                    group.jobs.append(job)
                    group.is_estimate |= len(read) < len(jobs)
        if is_sure:
            self.by_finding[ending].jobs += jobs

        # A job has just one combination of findings, so these are what adds up to the number of jobs.
        combinations = Counter(tuple(found[job.node.key]) for job in read)
        counts = _scaled(list(combinations.values()), len(jobs))
        for combination, count in zip(combinations, counts, strict=True):
            overlap = count if len(combination) > 1 else 0
            self.with_several += overlap
            for finding in combination:
                self.by_finding[finding].labels[jobs[0].node.label] += count
                self.by_finding[finding].overlap += overlap
