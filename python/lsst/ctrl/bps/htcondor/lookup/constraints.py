"""ClassAd conditions that select jobs in a queue or a history."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from .. import expressions
from .job_ads import COMPLETED, HELD, REMOVED, SCHEDULER_UNIVERSE

IS_BPS = 'bps_isjob =?= "True"'
IS_DAGMAN = f"JobUniverse == {SCHEDULER_UNIVERSE}"
IS_ALIVE = f"JobStatus != {REMOVED} && JobStatus != {COMPLETED}"
IS_RUN = f"{IS_BPS} && {IS_DAGMAN} && DAGManJobId is undefined"
"""Selects the top DAGMan of each run."""


def has_global_id(global_id: str) -> str:
    """Return the condition for the one job with a global id."""
    return f"GlobalJobId == {expressions.string(global_id)}"


def among_dagmans(clusters: Iterable[int]) -> str:
    """Return the condition for the DAGMan jobs with these cluster numbers."""
    return f"{IS_DAGMAN} && {among_clusters(sorted(clusters))}"


def among_clusters(clusters: Sequence[int]) -> str:
    """Return the condition for some sorted cluster numbers, as a search that is fast for any number."""
    if len(clusters) <= 8:
        return f"member(ClusterId, {{{', '.join(map(str, clusters))}}})"
    half = len(clusters) // 2
    lower, upper = among_clusters(clusters[:half]), among_clusters(clusters[half:])
    return f"(ClusterId < {clusters[half]} ? {lower} : {upper})"


def has_label(label: str) -> str:
    """Return the condition for the jobs of a task or cluster."""
    return f"bps_job_label =?= {expressions.string(label)}"


def is_held_by_command(reason: str) -> str:
    """Return the condition for the jobs that one of our commands has held, given how its reason starts."""
    return f'JobStatus == {HELD} && HoldReasonCode =?= 1 && regexp("^{reason}", HoldReason)'


def of_user(user: str | None) -> str | None:
    """Return the condition for a user's jobs, as their owner or as their bps operator."""
    if user is None:
        return None
    name = expressions.string(user)
    return f"Owner =?= {name} || bps_operator =?= {name}"


def _is_below(attribute: str, root: Path, pattern: str) -> str:
    """Return the condition that a path is in a directory, and that its remainder matches a pattern."""
    prefix = expressions.string(f"{root}/")
    starts_there = f"isString({attribute}) && substr({attribute}, 0, size({prefix})) =?= {prefix}"
    return f'{starts_there} && regexp("{pattern}", substr({attribute}, size({prefix})))'


def in_directory(root: Path) -> str:
    """Return the condition that the DAGMan jobs and the nodes' jobs of one run meet."""
    works_in_root = f"Iwd =?= {expressions.string(str(root))}"
    logs_here = _is_below("DAGManNodesLog", root, "^(subdags/[^/]+/)?([.]/)*[^/]+$")
    # Where a site has moved the log of the nodes, a job is known by the directory that it works in.
    works_here = _is_below("Iwd", root, "^(jobs(/|$)|subdags/[^/]+$)")
    logs_in_a_nested_run = _is_below("DAGManNodesLog", root, "^jobs/")
    return expressions.any_of(
        f"{IS_DAGMAN} && {works_in_root}",
        logs_here,
        f"{IS_BPS} && DAGManJobId isnt undefined && {works_here} && !({logs_in_a_nested_run})",
    )


def in_directories(roots: Sequence[Path]) -> str:
    """Return the condition for the jobs that are `in_directory` of any of some runs.

    A schedd tries a condition on each of its jobs, and does nothing else meanwhile.
    So this is a search, which tries a job only on the directories that sort next to its own paths.
    """
    if len(roots) <= 2:
        return expressions.any_of(*map(in_directory, roots))

    def compare(operator: str, bound: str) -> str:
        paths = 'strcat(Iwd, "/")', "DAGManNodesLog"
        return expressions.any_of(
            *(f"(strcmp({path}, {expressions.string(bound)}) {operator} 0) =?= true" for path in paths)
        )

    ordered = sorted(roots, key=lambda root: os.fsencode(f"{root}/"))
    lower, upper = ordered[: len(roots) // 2], ordered[len(roots) // 2 :]
    end_of_lower = max((f"{root}0" for root in lower), key=os.fsencode)  # "0" is the character after "/".
    return expressions.any_of(
        expressions.all_of(compare("<", end_of_lower), in_directories(lower)),
        expressions.all_of(compare(">=", f"{upper[0]}/"), in_directories(upper)),
    )
