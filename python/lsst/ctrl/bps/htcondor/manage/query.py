"""``bps status``, ``bps report`` and ``bps ping``."""

from __future__ import annotations

import dataclasses
import time
from pathlib import Path

from lsst.ctrl.bps import WmsRunReport, WmsStates

from .. import expressions
from ..conventions import PROVISIONING_NODE
from ..errors import PluginError
from ..garbage_collection import in_bulk
from ..pool.schedd import Ad, Schedd, job_id
from ..pool.session import PATIENCE, Session
from ..rundir.dagman import RunStatus, read_status
from ..rundir.layout import find_layout
from ..rundir.reader import RunReader
from . import ids, reports

_NODE_ATTRIBUTES = ("JobStatus", "HoldReasonCode", "HoldReasonSubCode", "DAGManNodesLog")
_IS_PAYLOAD = (
    f"{ids.IS_BPS} && DAGManJobId isnt undefined && JobUniverse != {ids.SCHEDULER_UNIVERSE}"
    f' && DAGNodeName =!= "{PROVISIONING_NODE}"'
)


def _state(status: RunStatus, found: ids.Found | None) -> WmsStates:
    """Return a run's state. Its ad counts where the files have fallen behind."""
    if (
        found
        and not status.is_over
        and (job_id(found.ad) == status.id or not status.id)
        and ids.is_run(found.ad)
    ):
        state = reports.state_of(found.ad)
        # An idle DAGMan will start again. A removed one runs the final job
        # while it is in the queue, whose ads alone have a ServerTime.
        at_work = state is WmsStates.PENDING or (state is WmsStates.DELETED and "ServerTime" in found.ad)
        if not (at_work and status.state is WmsStates.RUNNING):
            return state
    return status.state


def _resolve(
    session: Session, given: object, everywhere: bool, days: float | None
) -> tuple[Path | None, ids.Found | None]:
    wanted = ids.parse(given)
    if isinstance(wanted, Path):
        return wanted, None
    found = ids.require_bps(ids.find(session, wanted, everywhere, days))
    if path := ids.directory_of(found):
        return path, found
    # Without the directory, only the schedd can tell of a later attempt.
    same = expressions.all_of(
        ids.IS_RUN,
        f"Iwd =?= {expressions.string(str(ids.run_directory(found.ad)))}",
        f"bps_run =?= {expressions.string(str(found.ad.get('bps_run', '')))}",
    )
    newest = found.schedd.query(same, ids.RUN_ATTRIBUTES)
    newest = newest or found.schedd.history(same, ids.RUN_ATTRIBUTES, found.ad.get("QDate", 0) - 60, limit=1)
    note = f"{ids.run_directory(found.ad)} cannot be read from here, so this is only what the schedd knows."
    return None, ids.Found(found.schedd, newest[0] if newest else found.ad, [*found.missing, note])


def status(given: object, days: float | None, everywhere: bool) -> tuple[WmsStates, list[str]]:
    """Return a run's state, and warnings."""
    with Session() as session:
        path, found = _resolve(session, given, everywhere, days)
    notes = found.missing if found else []
    if path is None:
        return reports.state_of(found.ad) if found else WmsStates.UNKNOWN, notes
    own = read_status(find_layout(path))
    return _state(own, found), [*notes, *own.warnings]


@in_bulk()
def _read(path: Path, found: ids.Found | None, detailed: bool) -> tuple[WmsRunReport, tuple[str, ...]]:
    state = _state(read_status(find_layout(path)), found) if found else None
    run = RunReader(path).read(state)
    report = reports.from_run(run, state or run.status.state, detailed)
    if found and ids.is_run(found.ad) and report.wms_id in ("", job_id(found.ad)):
        report.wms_id, report.global_wms_id = job_id(found.ad), found.ad["GlobalJobId"]
    return report, run.warnings


def _from_schedd(schedd: Schedd, ads: list[Ad]) -> list[WmsRunReport]:
    nodes: dict[Path, list[Ad]] = {}
    if any(ad["JobStatus"] in (ids.RUNNING, ids.HELD) for ad in ads):
        for node in schedd.query(_IS_PAYLOAD, _NODE_ATTRIBUTES):
            nodes.setdefault(ids.run_directory(node), []).append(node)
    return [reports.from_ads(ad, nodes.get(ids.run_directory(ad), ())) for ad in ads]


def detailed_report(
    given: object, days: float | None, everywhere: bool
) -> tuple[list[WmsRunReport], list[str]]:
    """Return the report of one run, and warnings."""
    with Session() as session:
        path, found = _resolve(session, given, everywhere, days)
        if path is None:
            return (_from_schedd(found.schedd, [found.ad]), found.missing) if found else ([], [])
    report, warnings = _read(path, found, detailed=True)
    return [report], [*(found.missing if found else ()), *warnings]


@dataclasses.dataclass(frozen=True, slots=True)
class _Listing:
    """One schedd's runs: those with a directory to read, and the others."""

    readable: list[tuple[Path, ids.Found]]
    others: list[WmsRunReport]
    notes: list[str]


def _list_runs(schedd: Schedd, constraint: str, since: float | None) -> _Listing:
    ads, notes = schedd.query(constraint, ids.RUN_ATTRIBUTES), []
    if since is not None:
        ads += schedd.history(constraint, ids.RUN_ATTRIBUTES, since)
        if schedd.history_is_capped(since):
            notes.append(f"Older runs may be missing: {schedd} stops at HISTORY_HELPER_MAX_HISTORY jobs.")
    newest: dict[object, Ad] = {}
    for ad in ads:
        newest.setdefault((ad.get("Iwd"), ad.get("bps_run")), ad)
    readable, others = [], []
    for ad in newest.values():
        found = ids.Found(schedd, ad, [])
        # The counts of a run that succeeded need no reading.
        if reports.state_of(ad) is not WmsStates.SUCCEEDED and (path := ids.directory_of(found)):
            readable.append((path, found))
        else:
            others.append(ad)
    return _Listing(readable, _from_schedd(schedd, others), notes)


def summary_report(
    user: str | None, days: float | None, pass_thru: str | None, everywhere: bool
) -> tuple[list[WmsRunReport], list[str]]:
    """Return a report for the newest attempt of each run, and warnings."""
    wanted = expressions.checked(pass_thru, "--pass-thru") if pass_thru and pass_thru.strip() else None
    constraint = expressions.all_of(ids.IS_RUN, ids.of_user(user), wanted)
    since = time.time() - days * ids.DAY if days else None
    with Session() as session:
        answers = session.ask(lambda schedd: _list_runs(schedd, constraint, since), everywhere)
    runs: dict[object, WmsRunReport] = {}
    notes = answers.missing
    for _, listing in answers.found:
        notes += listing.notes
        runs |= {(report.path, report.run): report for report in listing.others}
        for path, found in listing.readable:
            try:
                report = _read(path, found, detailed=False)[0]
            except (PluginError, OSError) as error:  # One broken run must not hide the others.
                report = reports.from_ads(found.ad, ())
                notes.append(str(error))
            runs.setdefault((report.path, report.run), report)
    return list(runs.values()), notes


def ping() -> list[str]:
    """Return a message for each daemon that does not work for us."""
    problems = []
    with Session() as session:
        patience = min(PATIENCE, session.remaining() / 3)
        for check in (lambda: session.local(patience).ping(), lambda: session.locations(patience)):
            try:
                check()
            except PluginError as error:
                problems.append(error.message)
    return problems
