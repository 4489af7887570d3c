"""The queued jobs that an id stands for."""

from __future__ import annotations

import dataclasses
import logging
import os
from pathlib import Path

from .. import expressions
from ..pool.schedd import Ad, Schedd
from ..pool.session import Session
from ..rundir.dagman import read_status
from ..rundir.layout import find_layout
from . import ids

_LOG = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, slots=True)
class Scope:
    """Some jobs, and the schedds that may have them."""

    constraint: str
    schedds: list[Schedd]
    part: str = ""
    """If it is less than a whole run, its own global id."""


def is_in_top_dag(ad: Ad) -> bool:
    """Say whether a job is a node of a bps run, and in no group."""
    log = Path(ad.get("DAGManNodesLog", ""))
    return ad.get("bps_isjob") == "True" and log.parent == ids.run_directory(ad)


def _of_path(session: Session, root: Path) -> Scope:
    constraint, status = ids.in_directory(root), read_status(find_layout(root))
    schedd = ids.home_schedd(session, root)
    if status.global_id and not status.is_over:
        # The recorded job is this directory's if it was moved, not if it was copied.
        for ad in schedd.query(f"GlobalJobId == {expressions.string(status.global_id)}", ["Iwd"]):
            if not os.path.exists(ad["Iwd"]):
                constraint = expressions.any_of(constraint, ids.in_directory(Path(ad["Iwd"])))
    return Scope(constraint, [schedd])


def _of_run(session: Session, found: ids.Found) -> Scope:
    """Go by directory, which takes in sub-DAGs, orphans and any later attempt."""
    constraint = ids.in_directory(ids.run_directory(found.ad))
    if name := found.ad.get("bps_run"):  # The directory may have been used for another run since.
        constraint = expressions.all_of(
            constraint, f"bps_run =?= {expressions.string(name)} || bps_run is undefined"
        )
    schedds = {found.schedd.name: found.schedd}
    if (root := ids.directory_of(found)) and (info := read_status(find_layout(root)).info):
        schedds.setdefault(info.schedd, Schedd(session, info.schedd))
    return Scope(constraint, list(schedds.values()))


def _of_id(session: Session, wanted: ids.JobId, everywhere: bool) -> Scope:
    children = None if wanted.proc else f"DAGManJobId =?= {wanted.cluster}"
    family = expressions.any_of(wanted.constraint, children)
    try:
        found = ids.find(session, wanted, everywhere)
        is_run = ids.is_run(found.ad)
    except ids.NotFoundError:  # The history may have lost a DAGMan whose jobs live on.
        answers = ids.ask_for(session, wanted, everywhere, family, since=None)
        if wanted.submitted or not (orphan := ids.only_match(wanted, answers)):
            raise
        found, is_run = orphan, is_in_top_dag(orphan.ad)
    for message in found.missing:
        _LOG.warning("%s", message)
    return _of_run(session, found) if is_run else Scope(family, [found.schedd], wanted.on(found.schedd.name))


def find_scope(session: Session, given: object, everywhere: bool) -> Scope:
    """Return a whole run for its id or path, and else a job with its nodes."""
    wanted = ids.parse(given)
    return _of_path(session, wanted) if isinstance(wanted, Path) else _of_id(session, wanted, everywhere)
