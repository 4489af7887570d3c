"""What a cancel selects: the queued jobs that an id stands for, and those that meet ``--pass-thru``.

That condition may mean whole runs, or some of their jobs. A DAGMan is a job too.
It meets many a condition that was meant for others, such as
``RequestMemory < 512``, and its removal would end the whole run.
"""

from __future__ import annotations

import dataclasses
import logging
import os
import re
from pathlib import Path

import classad2

from ... import conventions, expressions
from ...errors import BadInputError
from ...lookup import constraints, ids, job_ads, run_lookup
from ...pool.schedd import Schedd
from ...pool.session import Session
from ...rundir.layout import find_layout

_LOG = logging.getLogger(__name__)

_FORCE = "-forcex"

# The attributes that describe a run, in lower case. ClassAds ignore the case of a name.
_OF_A_RUN = frozenset(
    """
    bps_run bps_campaign bps_project bps_payload bps_operator bps_runsite bps_isjob bps_iscustom
    bps_job_summary bps_run_summary bps_run_quanta bps_provisioning_job bps_lazy_mapping
    bps_wms_service bps_wms_workflow bps_wms_config_path owner user jobbatchname jobbatchid
    """.split()  # noqa: SIM905
)
# Starts the names of the figures that each DAGMan keeps of its own DAG, such as DAG_NodesFailed.
_OF_A_DAG = "dag_"
# These look an attribute up by a text, which the parser does not list.
_INDIRECT_REFERENCE = re.compile(r"\b(eval\s*\(|my\s*\[)", re.IGNORECASE)


@dataclasses.dataclass(frozen=True, slots=True)
class Condition:
    """The meaning of ``--pass-thru``."""

    constraint: str | None = None
    """What the queued jobs must meet, if anything."""

    is_about_jobs: bool = False
    """Whether it selects some jobs, and leaves their runs to go on."""

    is_forced: bool = False


def _only_jobs(text: str) -> str:
    """Narrow a condition, so that it spares DAGMans and the service jobs that it does not name."""
    services = [name for name in conventions.SERVICE_NODES if name.lower() not in text.lower()]
    return expressions.all_of(
        text,
        f"!({constraints.IS_DAGMAN})",
        *(f"DAGNodeName =!= {expressions.string(name)}" for name in services),
    )


def read_condition(pass_thru: str | None) -> Condition:
    """Read a ClassAd expression, which may have ``-forcex`` before or after it."""
    text = (pass_thru or "").strip()
    words = text.split()
    is_forced = _FORCE in (*words[:1], *words[-1:])
    if words and words[0] == _FORCE:
        text = text.removeprefix(_FORCE).strip()
    if words and words[-1] == _FORCE:
        text = text.removesuffix(_FORCE).strip()
    if not text:
        return Condition(is_forced=is_forced)
    if re.fullmatch(r"[\s()\d.]+", text):  # As a condition, a number is true of every job.
        raise BadInputError(f"--pass-thru takes a constraint, not {text}. Give a job's id with --id.")

    text = expressions.checked(text, "--pass-thru")
    names = classad2.ClassAd().externalRefs(classad2.ExprTree(text))
    others = {name.lower().removeprefix("my.") for name in names if name} - _OF_A_RUN
    if _INDIRECT_REFERENCE.search(text) or not all(name.startswith(_OF_A_DAG) for name in others):
        return Condition(_only_jobs(text), is_about_jobs=True, is_forced=is_forced)
    return Condition(expressions.all_of(text, constraints.IS_RUN) if others else text, is_forced=is_forced)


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
        # The schedd makes the old directory anew when it logs an event there.
        for ad in schedd.query(constraints.has_global_id(run.status.global_id), ["Iwd"]):
            if not os.path.exists(Path(ad["Iwd"], find_layout(root).dag.name)):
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


def _of_id(session: Session, wanted: ids.JobId, is_global: bool) -> Scope:
    its_nodes = None if wanted.proc else f"DAGManJobId =?= {wanted.cluster}"
    family = expressions.any_of(wanted.constraint, its_nodes)
    try:
        job = run_lookup.find_job(session, wanted, is_global)
        is_whole_run = job_ads.is_run(job.ad)
    except ids.NotFoundError as error:
        if wanted.submitted:
            raise
        try:  # The history may have lost a DAGMan whose jobs live on.
            job = run_lookup.find_job(session, wanted, is_global, days=0, constraint=family)
        except ids.NotFoundError:
            raise error from None
        is_whole_run = job_ads.is_in_top_dag(job.ad)
    for warning in job.warnings:
        _LOG.warning("%s", warning)
    if is_whole_run:
        return _of_run(session, job)
    return Scope(family, [job.schedd], part=wanted.on(job.schedd.name))


def find_scope(session: Session, given: object, is_global: bool) -> Scope:
    """Return a whole run for the run's id, path or name. For any other id, return that job and its nodes."""
    wanted = ids.parse(given)
    if isinstance(wanted, ids.JobId):
        return _of_id(session, wanted, is_global)
    run = run_lookup.resolve(session, given, is_global)
    return _of_path(session, run) if isinstance(run, Path) else _of_run(session, run)
