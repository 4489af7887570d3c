"""Listing and removing jobs, in a number of calls that ignores their number."""

from __future__ import annotations

import contextlib
import dataclasses
import logging
import re
from pathlib import Path

from .. import expressions
from ..errors import BadInputError, DeniedError, UnreachableError
from ..pool.schedd import Ad, Schedd, job_id
from ..pool.session import Answers, Session
from ..rundir.dagman import read_status
from ..rundir.layout import find_layout
from . import ids

_LOG = logging.getLogger(__name__)
_FORCE = re.compile(r"^\s*-forcex(?!\S)|(?<!\S)-forcex\s*$")


@dataclasses.dataclass(frozen=True, slots=True)
class _Scope:
    """The jobs that an id stands for."""

    constraint: str
    schedds: list[Schedd]
    part: str = ""
    """If it is less than a whole run, its own global id."""


def _split(pass_thru: str | None) -> tuple[str | None, bool]:
    text, forced = _FORCE.subn("", pass_thru or "")
    if re.fullmatch(r"[\s()\d.]+", text.strip()):  # As a condition, a number is true of every job.
        raise BadInputError(f"--pass-thru takes a constraint, not {text.strip()}. Give a job's id with --id.")
    return expressions.checked(text, "--pass-thru") if text.strip() else None, bool(forced)


def _is_in_top_dag(ad: Ad) -> bool:
    return ad.get("bps_isjob") == "True" and Path(ad.get("DAGManNodesLog", "")).parent == ids.run_directory(
        ad
    )


def _path_scope(session: Session, root: Path) -> _Scope:
    constraint, status = ids.in_directory(root), read_status(find_layout(root))
    schedd = ids.home_schedd(session, root)
    if status.global_id and not status.is_over:
        # The recorded job is this directory's if it was moved, not if it was copied.
        for ad in schedd.query(f"GlobalJobId == {expressions.string(status.global_id)}", ["Iwd"]):
            if not Path(ad["Iwd"]).exists():
                constraint = expressions.any_of(constraint, ids.in_directory(Path(ad["Iwd"])))
    return _Scope(constraint, [schedd])


def _id_scope(session: Session, wanted: ids.JobId, everywhere: bool) -> _Scope:
    family = expressions.any_of(
        wanted.constraint, None if wanted.proc else f"DAGManJobId =?= {wanted.cluster}"
    )
    try:
        found = ids.find(session, wanted, everywhere)
    except ids.NotFoundError:  # The history may have lost a DAGMan whose jobs live on.
        orphan = (
            None
            if wanted.submitted
            else ids.only_match(wanted, ids.ask_for(session, wanted, everywhere, family, None))
        )
        if not orphan:
            raise
        found, is_run = orphan, _is_in_top_dag(orphan.ad)
    else:
        is_run = ids.is_run(found.ad)
    if not is_run:
        return _Scope(family, [found.schedd], wanted.on(found.schedd.name))
    for message in found.missing:
        _LOG.warning("%s", message)
    # By directory, which takes in sub-DAGs, orphans and any later attempt.
    name = (
        f"bps_run =?= {expressions.string(found.ad['bps_run'])} || bps_run is undefined"
        if "bps_run" in found.ad
        else None
    )
    schedds = {found.schedd.name: found.schedd}
    if (root := ids.directory_of(found)) and (info := read_status(find_layout(root)).info):
        schedds.setdefault(info.schedd, Schedd(session, info.schedd))
    return _Scope(
        expressions.all_of(ids.in_directory(ids.run_directory(found.ad)), name), list(schedds.values())
    )


def _scope(session: Session, given: object, everywhere: bool) -> _Scope:
    wanted = ids.parse(given)
    return (
        _path_scope(session, wanted) if isinstance(wanted, Path) else _id_scope(session, wanted, everywhere)
    )


def _top_ids(schedd: Schedd, ads: list[Ad], by_run: bool) -> list[str]:
    """Return the fewest ids whose removal covers these jobs and no others."""
    matched = {ad["ClusterId"] for ad in ads}
    tops = [ad for ad in ads if ad.get("DAGManJobId") not in matched]
    result: list[str] = []
    loose: dict[Path, list[Ad]] = {}
    for ad in tops:
        if by_run and ad.get("bps_isjob") == "True" and "DAGManJobId" in ad:
            loose.setdefault(ids.run_directory(ad), []).append(ad)
        else:
            result.append(ad["GlobalJobId"])
    if loose:
        dagmans = schedd.query(f"JobUniverse == {ids.SCHEDULER_UNIVERSE}", ids.JOB_ATTRIBUTES)
        runs = {ids.run_directory(ad): ad["GlobalJobId"] for ad in dagmans if ids.is_run(ad)}
        live = {ad["ClusterId"] for ad in dagmans}
        for root, nodes in loose.items():
            orphans = [ad for ad in nodes if ad["DAGManJobId"] not in live]
            # The id of a top DAGMan that is gone stands for the whole run.
            of_top = list(filter(_is_in_top_dag, orphans))[:1]
            if root in runs:
                result.append(runs[root])
            elif of_top or len(orphans) == len(nodes):
                result += [ids.JobId("", ad["DAGManJobId"], 0).on(schedd.name) for ad in of_top or orphans]
            else:
                result += [ad["GlobalJobId"] for ad in nodes]
    return list(dict.fromkeys(result))


def list_jobs(
    given: object, user: str | None, require_bps: bool, pass_thru: str | None, everywhere: bool
) -> list[str]:
    """Return the global ids to hand to `cancel`."""
    wanted, _ = _split(pass_thru)
    if given is None and user is None and wanted is None:
        _LOG.warning("Nothing is selected: give --id, --user or a --pass-thru constraint.")
        return []
    with Session() as session:
        try:
            scope = None if given is None else _scope(session, given, everywhere)
        except ids.NotFoundError as error:
            _LOG.warning("%s", error.message)
            return []
        constraint = expressions.all_of(
            scope.constraint if scope else None,
            ids.of_user(user),
            ids.IS_BPS if require_bps else None,
            wanted,
        )

        def question(schedd: Schedd) -> list[str]:
            ads = schedd.query(constraint, ids.JOB_ATTRIBUTES)
            tops = _top_ids(schedd, ads, by_run=not (scope and scope.part))
            if scope and scope.part and len(tops) > 1:
                # Cancel gets the constraint again, but not the user or require_bps.
                unfiltered = schedd.query(expressions.all_of(scope.constraint, wanted), ["ClusterId"])
                return [scope.part] if len(unfiltered) == len(ads) else tops
            return tops

        if scope and not (everywhere and isinstance(ids.parse(given), Path)):
            answers = Answers([(schedd, question(schedd)) for schedd in scope.schedds], {})
        else:
            answers = session.ask(question, everywhere)
    listed = [global_id for _, found in answers.found for global_id in found]
    if answers.failures and not listed:
        raise UnreachableError("\n".join(answers.missing))
    for message in answers.missing:
        _LOG.warning("%s", message)
    return listed


def _remove(schedd: Schedd, constraint: str, force: bool) -> bool:
    """Remove the matching jobs, and say whether there were any."""
    before = schedd.query(constraint, ids.JOB_ATTRIBUTES)
    if not before:
        return False
    # A second try must spare the final job, which DAGMan submits after the first.
    seen = expressions.all_of(constraint, f"ClusterId <= {max(ad['ClusterId'] for ad in before)}")
    totals = schedd.act("Remove", seen, "Cancelled through bps")
    if force:
        with contextlib.suppress(BadInputError):
            schedd.act("RemoveX", constraint, "Cancelled through bps, by force")
    # The totals cannot tell a failure from a repeat of a try that worked.
    if left := schedd.query(expressions.all_of(seen, ids.IS_ALIVE), ids.JOB_ATTRIBUTES):
        cause = (
            "permission denied"
            if totals.get("TotalPermissionDenied") or not totals.get("TotalSuccess")
            else "refused"
        )
        raise DeniedError(
            f"{len(left)} jobs, such as {job_id(left[0])}, are still queued on {schedd}: {cause}."
        )
    return True


def cancel(given: object, pass_thru: str | None) -> None:
    """Remove the jobs of an id that meet the constraint, or raise."""
    wanted, force = _split(pass_thru)
    with Session() as session:
        scope = _scope(session, "" if given is None else given, everywhere=False)
        removed = [
            _remove(schedd, expressions.all_of(scope.constraint, wanted), force) for schedd in scope.schedds
        ]
    if not any(removed):
        raise ids.NotFoundError(
            f"No job of {given} is in the queue{' and meets the constraint' if wanted else ''}."
        )
