"""Listing and removing jobs, in a number of calls that ignores their number."""

from __future__ import annotations

import logging
import re
from pathlib import Path

from .. import expressions
from ..errors import BadInputError, DeniedError, UnreachableError
from ..pool.schedd import Ad, Schedd, job_id
from ..pool.session import Answers, Session
from . import ids
from .scope import find_scope, is_in_top_dag

_LOG = logging.getLogger(__name__)
_FORCE = re.compile(r"^\s*-forcex(?!\S)|(?<!\S)-forcex\s*$")


def _split(pass_thru: str | None) -> tuple[str | None, bool]:
    text, forced = _FORCE.subn("", pass_thru or "")
    if re.fullmatch(r"[\s()\d.]+", text.strip()):  # As a condition, a number is true of every job.
        raise BadInputError(f"--pass-thru takes a constraint, not {text.strip()}. Give a job's id with --id.")
    return expressions.checked(text, "--pass-thru") if text.strip() else None, bool(forced)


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
            of_top = list(filter(is_in_top_dag, orphans))[:1]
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
            scope = None if given is None else find_scope(session, given, everywhere)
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
    schedd.act("Remove", seen, "Cancelled through bps")
    if force:
        schedd.act("RemoveX", constraint, "Cancelled through bps, by force")
    # The schedd's totals cannot tell a failure from a repeat of a try that worked.
    if left := schedd.query(expressions.all_of(seen, ids.IS_ALIVE), ids.JOB_ATTRIBUTES):
        raise DeniedError(f"Permission denied by {schedd}: {job_id(left[0])} is still queued. Is it yours?")
    return True


def cancel(given: object, pass_thru: str | None) -> None:
    """Remove the jobs of an id that meet the constraint, or raise."""
    wanted, force = _split(pass_thru)
    with Session() as session:
        scope = find_scope(session, "" if given is None else given, everywhere=False)
        removed = [
            _remove(schedd, expressions.all_of(scope.constraint, wanted), force) for schedd in scope.schedds
        ]
    if not any(removed):
        raise ids.NotFoundError(
            f"No job of {given} is in the queue{' and meets the constraint' if wanted else ''}."
        )
