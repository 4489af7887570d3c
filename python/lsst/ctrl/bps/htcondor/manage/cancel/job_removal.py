"""``bps cancel``: listing and removing jobs, in a number of calls that does not grow with theirs."""

from __future__ import annotations

import logging
from pathlib import Path

from ... import expressions
from ...errors import UnreachableError
from ...lookup import constraints, ids, job_ads
from ...pool.schedd import Ad, Schedd, job_id
from ...pool.session import Answers, Session
from .cancel_scope import Condition, Scope, find_scope, read_condition
from .final_stage import CANCEL_MARK, CANCEL_REASON, deal_with_final_job, denied

_LOG = logging.getLogger(__name__)

_FORCE_REASON = f"{CANCEL_REASON}, by force"
_ONLY_JOBS = "A condition about jobs never selects a run's DAGMan. To cancel a whole run, give only its --id."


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


def _ids_on(schedd: Schedd, scope: Scope | None, constraint: str, wanted: str | None) -> list[str]:
    """Return the ids to cancel on one schedd."""
    ads = schedd.query(constraint, job_ads.JOB_ATTRIBUTES)
    if scope is None or not scope.part:
        return _fewest_ids(schedd, ads, by_run=True)
    found = _fewest_ids(schedd, ads, by_run=False)
    if len(found) <= 1:
        return found
    # Cancel gets the constraint again, but not the user. One id will do if that makes no difference.
    unfiltered = schedd.query(expressions.all_of(scope.constraint, wanted), ["ClusterId"])
    return [scope.part] if len(unfiltered) == len(ads) else found


def ids_to_cancel(
    given: object, user: str | None, require_bps: bool, pass_thru: str | None, is_global: bool
) -> list[str]:
    """Return the global ids to hand to `cancel`."""
    condition = read_condition(pass_thru)
    wanted = condition.constraint
    if given is None and user is None and wanted is None:
        _LOG.warning("Nothing is selected. Give --id, --user or a --pass-thru constraint.")
        return []
    with Session() as session:
        try:
            scope = None if given is None else find_scope(session, given, is_global)
        except ids.NotFoundError as error:
            _LOG.warning("%s", error.message)
            return []
        constraint = expressions.all_of(
            scope.constraint if scope else None,
            constraints.of_user(user),
            constraints.IS_BPS if require_bps else None,
            wanted,
        )

        def question(schedd: Schedd) -> list[str]:
            return _ids_on(schedd, scope, constraint, wanted)

        if scope is None or (is_global and isinstance(ids.parse(given), Path)):
            answers = session.ask(question, is_global)
        else:
            answers = Answers([(schedd, question(schedd)) for schedd in scope.schedds], {})

    listed = [global_id for _, found in answers.found for global_id in found]
    if answers.failures and not listed:
        raise UnreachableError("\n".join(answers.missing))
    for message in answers.missing:
        _LOG.warning("%s", message)
    if condition.is_about_jobs and not listed:
        _LOG.warning("%s", _ONLY_JOBS)
    return listed


def _remove(session: Session, schedd: Schedd, scope: Scope, condition: Condition) -> bool:
    """Remove the matching jobs, and say whether there were any."""
    constraint = expressions.all_of(scope.constraint, condition.constraint)
    if condition.constraint and schedd.query(
        expressions.all_of(constraint, constraints.IS_RUN), ["ClusterId"]
    ):
        constraint = scope.constraint  # A run whose DAGMan meets the condition goes as a whole.
    ads = schedd.query(constraint, (*job_ads.JOB_ATTRIBUTES, CANCEL_MARK))
    if not ads:
        return False
    is_whole_dag = not condition.is_about_jobs and (not scope.part or any(map(job_ads.is_dagman, ads)))
    if is_whole_dag and not condition.is_forced:
        constraint = expressions.all_of(constraint, deal_with_final_job(session, schedd, ads, constraint))

    schedd.act("Remove", constraint, _FORCE_REASON if condition.is_forced else CANCEL_REASON)
    if condition.is_forced:
        # A job that has been removed may no longer meet a condition such as "JobStatus == 2".
        just_removed = expressions.all_of(scope.constraint, f'regexp("^{_FORCE_REASON}", RemoveReason)')
        schedd.act("RemoveX", expressions.any_of(constraint, just_removed), _FORCE_REASON)
    # The schedd's totals cannot tell a failure from the repeat of a call that worked, so look.
    seen = {job_id(ad) for ad in ads}
    for ad in schedd.query(expressions.all_of(constraint, constraints.IS_ALIVE), job_ads.JOB_ATTRIBUTES):
        if job_id(ad) in seen:
            raise denied(schedd, ad)
    if condition.is_about_jobs:  # bps goes on to print the id of the whole run as cancelled.
        _LOG.info("Removed only the jobs that meet the condition: %d.", len(ads))
    return True


def cancel(given: object, pass_thru: str | None) -> None:
    """Remove the jobs of an id that meet the constraint. Raise `PluginError` if none is removed."""
    condition = read_condition(pass_thru)
    with Session() as session:
        scope = find_scope(session, "" if given is None else given, is_global=False)
        removed = [_remove(session, schedd, scope, condition) for schedd in scope.schedds]
    if not any(removed):
        also = " and meets the constraint" if condition.constraint else ""
        hint = f" {_ONLY_JOBS}" if condition.is_about_jobs else ""
        raise ids.NotFoundError(f"No job of {given} is in the queue{also}.{hint}")
