"""Asking the schedd and the collector why idle jobs are idle. ``slot_matching.py`` judges their answers."""

from __future__ import annotations

import math
import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import classad2

from .. import expressions
from ..conventions import THROTTLE_LIMIT_PREFIX
from ..pool.guard import DEADLINE_VARIABLE
from ..pool.schedd import Ad, Schedd, job_id
from ..pool.session import Session
from ..rundir.journal.changes import read_journal
from ..rundir.states.run_status import RunStatus
from . import constraints, job_ads, run_lookup
from .slot_matching import (
    GPU_PREFIX,
    TUNABLE,
    IdleReason,
    IdleVerdict,
    Slot,
    judge,
    names_in,
    willing_machines,
)

_PATIENCE = 5.0
"""The seconds that each daemon gets. The rest of ``why`` needs no daemon, and should not wait long."""

_MOST_GROUPS = 200
"""How many groups of alike jobs are judged, largest first. Each is compared with every slot."""

# A dynamic slot is a piece of a partitionable slot that a job is using.
_IS_WHOLE_SLOT = 'SlotType =!= "Dynamic"'

# Jobs of the scheduler, grid and local universes do not run in a slot.
_NEEDS_A_SLOT = "!member(JobUniverse, {7, 9, 12})"


def _patience() -> float:
    """Return the seconds that a daemon gets. Whoever has set a deadline, as a timeout advises, gets that."""
    return math.inf if os.environ.get(DEADLINE_VARIABLE, "").strip() else _PATIENCE


def _names_in(ads: Iterable[Ad]) -> set[str]:
    """Return every word in the ads' expressions that could be the name of an attribute."""
    texts = {str(value) for ad in ads for value in ad.values() if isinstance(value, classad2.ExprTree)}
    return {name for text in texts for name in names_in(text)}


def _query_slots(session: Session, names: set[str]) -> list[Ad]:
    """Return the slots' rules, and the named attributes, with all that these refer to."""
    projection = sorted({"Requirements", "Start", "WithinResourceLimits", *names})
    return session.slots(_IS_WHOLE_SLOT, projection, evaluate=False, patience=_patience())


def _distinct_slots(session: Session, names: set[str]) -> list[Slot]:
    """Return one of each set of slots that are alike in the named attributes, their size and their rules."""
    names = {name.lower() for name in names} | TUNABLE.keys()
    totals = {f"TotalSlot{name.removeprefix('request')}" for name in names}
    if "availablegpus" in names:  # That list leaves out those in use. Each GPU has an attribute of its own.
        assigned = session.slots(_IS_WHOLE_SLOT, ["AssignedGPUs"], patience=_patience())
        ids = {each for ad in assigned for each in str(ad.get("AssignedGPUs", "")).split(",")}
        names |= {GPU_PREFIX + each.strip().replace("-", "_") for each in ids}
    ads = _query_slots(session, {"Nodeset", "State", *names, *totals})
    distinct = {repr(ad): ad for ad in ads}
    return list(map(Slot, distinct.values()))


def _groups_of_alike_jobs(schedd: Schedd, which: str, names: set[str]) -> list[list[Ad]]:
    """Return some jobs that need a slot, in groups that get the same verdict, largest first.

    Parameters
    ----------
    schedd : `Schedd`
        The schedd that has the run.
    which : `str`
        The condition for the jobs.
    names : `set` [`str`]
        The attributes that the machines' rules may look at.
    """
    which = expressions.all_of(which, _NEEDS_A_SLOT)
    requests = {f"Request{name}" for name in TUNABLE}
    projection = sorted({"ClusterId", "ProcId", "Requirements", "JobNodeset", *requests, *names})
    # A job's id sets it apart only if a machine's rule looks at it.
    ignored = {"clusterid", "procid", "servertime"} - {name.lower() for name in names}

    groups: dict[str, list[Ad]] = {}
    for ad in schedd.ads("query", False, constraint=which, projection=projection):
        what_matters = {name: ad[name] for name in sorted(ad) if name.lower() not in ignored}
        groups.setdefault(repr(what_matters), []).append(ad)
    return sorted(groups.values(), key=len, reverse=True)


def _throttled_jobs(schedd: Schedd, root: Path) -> dict[str, int]:
    """Return, by job id, the limit of each job that ``tune --max-running`` is holding back right now."""
    limits = read_journal(root).tuned("max_running")
    if not limits:
        return {}
    has_our_limit = f'regexp("{THROTTLE_LIMIT_PREFIX}", ConcurrencyLimits) =?= true'
    ads = schedd.query(
        expressions.all_of(constraints.in_directory(root), has_our_limit),
        ["ClusterId", "ProcId", "JobStatus", "bps_job_label"],
    )
    running = Counter(ad.get("bps_job_label") for ad in ads if ad["JobStatus"] == job_ads.RUNNING)
    reached = {label: limit for label, limit in limits.items() if running[label] >= limit}
    return {job_id(ad): reached[ad["bps_job_label"]] for ad in ads if ad.get("bps_job_label") in reached}


def _groups_and_slots(session: Session, schedd: Schedd, which: str) -> tuple[list[list[Ad]], list[Slot]]:
    """Return the jobs that meet a condition in groups, and the slots with all that it takes to judge them."""
    # Each side's expressions name the attributes that we need from the other side.
    names_in_rules = _names_in(_query_slots(session, set()))
    groups = _groups_of_alike_jobs(schedd, which, names_in_rules)[:_MOST_GROUPS]
    return groups, _distinct_slots(session, _names_in(group[0] for group in groups)) if groups else []


def _judge_groups(session: Session, schedd: Schedd, which: str) -> list[tuple[list[Ad], IdleVerdict | None]]:
    """Return the idle jobs that meet a condition in groups, each with its verdict."""
    is_idle = expressions.all_of(which, f"JobStatus == {job_ads.IDLE}")
    groups, slots = _groups_and_slots(session, schedd, is_idle)
    with session.off_the_clock():
        return [(group, judge(group[0], slots)) for group in groups]


def machines_that_would_take(session: Session, schedd: Schedd, which: str, most: int) -> dict[int, set[str]]:
    """Return, by cluster number, the `willing_machines` of each job that meets a condition."""
    groups, slots = _groups_and_slots(session, schedd, which)
    with session.off_the_clock():
        willing = [willing_machines(group[0], slots, most) for group in groups]
    return {
        ad["ClusterId"]: machines for group, machines in zip(groups, willing, strict=True) for ad in group
    }


def explain_one(status: RunStatus, job: str) -> IdleVerdict | None:
    """Return the verdict on one job of a run, such as ``"123.0"``, after a quick look at the pool.

    It is `None` if the job is not idle, or a free slot would take it. `PluginError` is raised if the
    schedd or the collector cannot be asked.
    """
    cluster, _, process = job.partition(".")
    with Session() as session:
        schedd = run_lookup.schedd_for_a_quick_look(session, status)
        judged = _judge_groups(session, schedd, f"ClusterId == {cluster} && ProcId == {process}")
    return judged[0][1] if judged else None


def explain_idle(root: Path, parent: Session | None = None) -> dict[str, IdleVerdict]:
    """Say why each idle job of a run is idle.

    The number of daemon calls does not depend on the number of jobs.

    Parameters
    ----------
    root : `pathlib.Path`
        The run directory.
    parent : `Session`, optional
        The session of a command that works on many runs.

    Returns
    -------
    verdicts : `dict` [`str`, `IdleVerdict`]
        The verdicts by job id, such as ``"123.0"``. A job is left out if the
        slots do not explain its wait: it needs no slot, or a free one would
        take it. Such a job is about to start, or is kept back by something
        else, such as a concurrency limit that is not ours. Jobs are also left
        out beyond the 200 largest groups of alike jobs.

    Raises
    ------
    PluginError
        Raised if the schedd or the collector cannot be asked.
    """
    with Session(parent) as session:
        schedd = run_lookup.home_schedd(session, run_lookup.FoundRun.at(root), _patience())
        judged = _judge_groups(session, schedd, constraints.in_directory(root))
        throttled = _throttled_jobs(schedd, root) if judged else {}

    verdicts = {}
    for group, verdict in judged:
        has_a_slot = verdict is None or verdict.has_a_slot
        for job in map(job_id, group):
            if has_a_slot and job in throttled:
                verdicts[job] = IdleVerdict(IdleReason.THROTTLED, max_running=throttled[job])
            elif verdict is not None:
                verdicts[job] = verdict
    return verdicts
