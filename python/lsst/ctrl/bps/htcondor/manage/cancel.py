"""``bps cancel``: listing and removing jobs, in a number of calls that does not grow with theirs."""

from __future__ import annotations

import logging
import re
from pathlib import Path

from .. import expressions
from ..errors import BadInputError, DeniedError, UnreachableError
from ..pool.schedd import Ad, Schedd, job_id
from ..pool.session import Answers, Session
from . import constraints, ids, job_ads
from .cancel_scope import Scope, find_scope
from .settling import CANCEL_REASON, remove_dagmans_gently
from .waking import wake_dagmans

_LOG = logging.getLogger(__name__)
_FORCE = "-forcex"


def _read_pass_thru(pass_thru: str | None) -> tuple[str | None, bool]:
    """Return the constraint in ``--pass-thru``, and whether ``-forcex`` stands before or after it."""
    text = (pass_thru or "").strip()
    words = text.split()
    is_forced = _FORCE in (*words[:1], *words[-1:])
    if words and words[0] == _FORCE:
        text = text.removeprefix(_FORCE).strip()
    if words and words[-1] == _FORCE:
        text = text.removesuffix(_FORCE).strip()
    if re.fullmatch(r"[\s()\d.]+", text):  # As a condition, a number is true of every job.
        raise BadInputError(f"--pass-thru takes a constraint, not {text}. Give a job's id with --id.")
    return (expressions.checked(text, "--pass-thru") if text else None), is_forced


def _ids_for_orphans(schedd: Schedd, nodes: list[Ad], live_dagmans: set[int]) -> list[str]:
    """Return the ids that cover the jobs of a run whose top DAGMan is gone."""

    def dagman_of(ad: Ad) -> str:
        return ids.JobId("", ad["DAGManJobId"], 0).on(schedd.name)

    orphans = [ad for ad in nodes if ad["DAGManJobId"] not in live_dagmans]
    one_per_dagman = {ad["DAGManJobId"]: ad for ad in orphans}.values()
    for ad in one_per_dagman:
        if job_ads.is_in_top_dag(ad):
            return [dagman_of(ad)]  # The id of the top DAGMan still stands for the whole run.
    if len(orphans) == len(nodes):
        return [dagman_of(ad) for ad in one_per_dagman]
    return [ad["GlobalJobId"] for ad in nodes]


def _fewest_ids(schedd: Schedd, ads: list[Ad], by_run: bool) -> list[str]:
    """Return the fewest ids whose removal covers these jobs.

    With ``by_run``, a node whose DAGMan is not among the jobs is covered by the
    id of its run. `cancel` gets the user's constraint again, and so removes no
    other job of that run.
    """
    clusters = {ad["ClusterId"] for ad in ads}
    result: list[str] = []
    nodes_by_run: dict[Path, list[Ad]] = {}
    for ad in ads:
        if ad.get("DAGManJobId") in clusters:
            continue  # It goes with its DAGMan.
        if by_run and job_ads.is_bps(ad) and "DAGManJobId" in ad:
            nodes_by_run.setdefault(job_ads.run_directory(ad), []).append(ad)
        else:
            result.append(ad["GlobalJobId"])

    if nodes_by_run:
        dagmans = schedd.query(constraints.IS_DAGMAN, job_ads.JOB_ATTRIBUTES)
        run_ids = {job_ads.run_directory(ad): ad["GlobalJobId"] for ad in dagmans if job_ads.is_run(ad)}
        live_dagmans = {ad["ClusterId"] for ad in dagmans}
        for root, nodes in nodes_by_run.items():
            result += [run_ids[root]] if root in run_ids else _ids_for_orphans(schedd, nodes, live_dagmans)
    return list(dict.fromkeys(result))


def _ids_on(schedd: Schedd, scope: Scope | None, selection: str, wanted: str | None) -> list[str]:
    """Return the ids to cancel on one schedd."""
    ads = schedd.query(selection, job_ads.JOB_ATTRIBUTES)
    if scope is None or not scope.part:
        return _fewest_ids(schedd, ads, by_run=True)
    found = _fewest_ids(schedd, ads, by_run=False)
    if len(found) <= 1:
        return found
    # Cancel gets the constraint again, but not the user. One id will do if that makes no difference.
    unfiltered = schedd.query(expressions.all_of(scope.constraint, wanted), ["ClusterId"])
    return [scope.part] if len(unfiltered) == len(ads) else found


def list_jobs(
    given: object, user: str | None, require_bps: bool, pass_thru: str | None, everywhere: bool
) -> list[str]:
    """Return the global ids to hand to `cancel`."""
    wanted, _ = _read_pass_thru(pass_thru)
    if given is None and user is None and wanted is None:
        _LOG.warning("Nothing is selected. Give --id, --user or a --pass-thru constraint.")
        return []
    with Session() as session:
        try:
            scope = None if given is None else find_scope(session, given, everywhere)
        except ids.NotFoundError as error:
            _LOG.warning("%s", error.message)
            return []
        selection = expressions.all_of(
            scope.constraint if scope else None,
            constraints.of_user(user),
            constraints.IS_BPS if require_bps else None,
            wanted,
        )

        def question(schedd: Schedd) -> list[str]:
            return _ids_on(schedd, scope, selection, wanted)

        if scope is None or (everywhere and isinstance(ids.parse(given), Path)):
            answers = session.ask(question, everywhere)
        else:
            answers = Answers([(schedd, question(schedd)) for schedd in scope.schedds], {})

    listed = [global_id for _, found in answers.found for global_id in found]
    if answers.failures and not listed:
        raise UnreachableError("\n".join(answers.missing))
    for message in answers.missing:
        _LOG.warning("%s", message)
    return listed


def _remove(session: Session, schedd: Schedd, constraint: str, force: bool) -> bool:
    """Remove the matching jobs, and say whether there were any."""
    before = schedd.query(constraint, job_ads.JOB_ATTRIBUTES)
    if not before:
        return False
    unless_spared = None
    newest = max(ad["ClusterId"] for ad in before)
    if not force:
        # Waking a DAGMan changes its ad, so a constraint such as "JobStatus == 5" may cease to match it.
        if dagmans := [ad["ClusterId"] for ad in before if job_ads.is_dagman(ad)]:
            constraint = expressions.any_of(constraint, constraints.among_dagmans(dagmans))
        unless_resumed = wake_dagmans(session, schedd, before)
        to_remove = expressions.all_of(constraint, unless_resumed)
        unless_ending, newest = remove_dagmans_gently(session, schedd, to_remove)
        unless_spared = expressions.all_of(unless_resumed, unless_ending)
    # This must spare the final job, which a DAGMan submits as soon as it is removed.
    seen = expressions.all_of(constraint, f"ClusterId <= {newest}", unless_spared)
    schedd.act("Remove", seen, CANCEL_REASON)
    if force:
        schedd.act("RemoveX", constraint, f"{CANCEL_REASON}, by force")
    # The schedd's totals cannot tell a failure from the repeat of a call that worked, so look.
    if left := schedd.query(expressions.all_of(seen, constraints.IS_ALIVE), job_ads.JOB_ATTRIBUTES):
        raise DeniedError(f"Permission denied by {schedd}: {job_id(left[0])} is still queued. Is it yours?")
    return True


def cancel(given: object, pass_thru: str | None) -> None:
    """Remove the jobs of an id that meet the constraint, or raise `PluginError`."""
    wanted, force = _read_pass_thru(pass_thru)
    with Session() as session:
        scope = find_scope(session, "" if given is None else given, everywhere=False)
        constraint = expressions.all_of(scope.constraint, wanted)
        removed = [_remove(session, schedd, constraint, force) for schedd in scope.schedds]
    if not any(removed):
        also = " and meets the constraint" if wanted else ""
        raise ids.NotFoundError(f"No job of {given} is in the queue{also}.")
