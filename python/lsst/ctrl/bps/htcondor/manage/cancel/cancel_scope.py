"""The queued jobs that an id stands for when it is cancelled."""

from __future__ import annotations

import dataclasses
import logging
import os
from pathlib import Path

from ... import expressions
from ...lookup import constraints, ids, job_ads, run_lookup
from ...pool.schedd import Schedd
from ...pool.session import Session

_LOG = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, slots=True)
class Scope:
    """Some jobs, and the schedds that may have them."""

    constraint: str
    schedds: list[Schedd]
    part: str = ""
    """If the jobs are less than a whole run, the global id that stands for them."""


def _of_path(session: Session, root: Path) -> Scope:
    run = run_lookup.FoundRun.at(root)
    schedd = run_lookup.home_schedd(session, run)
    constraint = constraints.in_directory(root)
    if run.status.global_id and not run.status.is_over:
        # The recorded job is this directory's if the directory was moved, but not if it was copied.
        for ad in schedd.query(constraints.has_global_id(run.status.global_id), ["Iwd"]):
            if not os.path.exists(ad["Iwd"]):
                constraint = expressions.any_of(constraint, constraints.in_directory(Path(ad["Iwd"])))
    return Scope(constraint, [schedd])


def _of_run(session: Session, job: run_lookup.FoundJob) -> Scope:
    """Select by directory, which takes in sub-DAGs, jobs whose DAGMan is gone, and any later attempt."""
    constraint = constraints.in_directory(job_ads.run_directory(job.ad))
    if name := job.ad.get("bps_run"):  # The directory may have been used for another run since.
        same_name = f"bps_run =?= {expressions.string(name)} || bps_run is undefined"
        constraint = expressions.all_of(constraint, same_name)
    schedds = [job.schedd]
    run = run_lookup.run_of(job)
    if run and run.status.info and run.status.info.schedd != job.schedd.name:  # It was restarted elsewhere.
        schedds.append(Schedd(session, run.status.info.schedd))
    return Scope(constraint, schedds)


def _of_id(session: Session, wanted: ids.JobId, everywhere: bool) -> Scope:
    its_nodes = None if wanted.proc else f"DAGManJobId =?= {wanted.cluster}"
    family = expressions.any_of(wanted.constraint, its_nodes)
    try:
        job = run_lookup.find_job(session, wanted, everywhere)
        is_whole_run = job_ads.is_run(job.ad)
    except ids.NotFoundError:
        if wanted.submitted:
            raise
        # The history may have lost a DAGMan whose jobs live on.
        orphan = run_lookup.only_match(
            wanted, run_lookup.ask_for(session, wanted, everywhere, family, since=None)
        )
        if orphan is None:
            raise
        job, is_whole_run = orphan, job_ads.is_in_top_dag(orphan.ad)
    for warning in job.warnings:
        _LOG.warning("%s", warning)
    if is_whole_run:
        return _of_run(session, job)
    return Scope(family, [job.schedd], part=wanted.on(job.schedd.name))


def find_scope(session: Session, given: object, everywhere: bool) -> Scope:
    """Return a whole run for the run's id or path. For any other id, return that job and its nodes."""
    wanted = ids.parse(given)
    if isinstance(wanted, Path):
        return _of_path(session, wanted)
    return _of_id(session, wanted, everywhere)
