"""Making the DAGMans of a live run read their DAG files again.

DAGMan reads its file only when it starts. So it is held, which ends its
process and leaves its jobs alone, and then released. It works out from its
event log where it was.

Our hold has a reason of its own, and we release no other. So a paused run stays
paused, and reads the changed files when it is resumed.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from pathlib import Path

from .. import expressions
from ..edits.dagman_files import configure_for_reload, reopen
from ..edits.older_formats import cannot_recover
from ..errors import BadInputError, PluginError, UnreachableError
from ..lookup import constraints, job_ads
from ..manage.report import run_messages
from ..pool.schedd import Ad
from ..rundir.dagman import dagman_output
from ..rundir.dagman.reload_hold import RELOAD_REASON, is_reload
from ..rundir.layout import Layout
from ..rundir.run import Dag, Job, Run
from ..rundir.states.run_status import read_status
from .run_queue import RunQueue

WAIT = "Wait for the run to end, and then repeat this command."

IS_HELD_FOR_RELOAD = constraints.is_held_by_command(RELOAD_REASON)

_AT_WORK = (job_ads.IDLE, job_ads.RUNNING)
_IS_AT_WORK = expressions.any_of(*(f"JobStatus == {status}" for status in _AT_WORK))

_SECONDS_TO_LOG_A_RELEASE = 5.0


def dags_around(run: Run, jobs: Sequence[Job]) -> list[Dag]:
    """Return the DAGs that have any of some jobs, and those that they are in, the outer ones first."""
    paths = {job.node.dag for job in jobs}
    return [dag for dag in run.top.walk() if any(str(each.file.path) in paths for each in dag.walk())]


def has_begun_final_job(run: Run, dag: Dag) -> bool:
    """Say whether a DAG has come to its final job, after which its DAGMan starts no other."""
    finals = [job for job in dag.jobs if job.node.is_final]
    if any(job.record or job.failure for job in finals):
        return True
    return bool(finals) and dagman_output.has_turned_to_final_node(run.layout.output(dag.file.path))


def _dagmans_of(run: Run, dags: Sequence[Dag]) -> str:
    """Return the condition that the DAGMan jobs of some DAGs meet."""
    paths = {dag.file.path for dag in dags}
    nodes = [
        node
        for outer in run.top.walk()
        for group, inner in outer.inner.items()
        if inner.file.path in paths
        for node in outer.file.amendments.names(group)
    ]
    is_top = constraints.IS_RUN if run.top.file.path in paths else None
    is_inner = f"member(DAGNodeName, {{{', '.join(map(expressions.string, nodes))}}})" if nodes else None
    return expressions.all_of(constraints.IS_DAGMAN, expressions.any_of(is_top, is_inner))


def refuse_unsafe_reload(run: Run, queue: RunQueue, dags: Sequence[Dag]) -> None:
    """Raise `BadInputError` unless the DAGMans of some DAGs can be stopped, and will then go on."""
    if not run.top.file.is_ours:
        raise BadInputError(
            f"Another package wrote this run, so it cannot be changed while it is live. {WAIT}"
        )
    if standstill := run_messages.describe_standstill(run, with_holds=False):
        raise BadInputError("\n".join(["Nothing was changed.", *standstill]))
    if any(map(cannot_recover, dags)):
        raise BadInputError(
            "Nothing was changed. An earlier release wrote this run, and its DAGMan can crash if it is made"
            " to read the non-blocking groups again. Wait for the run to end, or cancel it, and then repeat"
            " this command."
        )
    limit = dagman_output.hold_limit(run.layout.output(run.top.file.path))
    if not limit or all(dag is run.top for dag in dags):
        return
    is_at_limit = f"DAGManJobId isnt undefined && (NumHolds ?: 0) + 1 >= {limit}"
    in_danger = expressions.all_of(_dagmans_of(run, dags), _IS_AT_WORK, is_at_limit)
    for ad in queue.query(in_danger, ["DAGNodeName"], limit=1):
        raise BadInputError(
            f"The DAGMan of {ad['DAGNodeName']} would have to be held for a moment, and DAGMAN_MAX_JOB_HOLDS"
            f" ({limit}) would then remove it with its jobs. Repeat this command when that group has ended."
        )


def _wait_until_stopped(queue: RunQueue, dagmans: str, hold: bool = False) -> list[Ad]:
    """Wait until some held DAGMans have exited, or with ``hold`` hold them first. Return their ads."""
    ads: list[Ad] = []

    def have_stopped() -> bool:
        # One may start another before it stops.
        if hold and (not ads or any(ad["JobStatus"] in _AT_WORK for ad in ads)):
            queue.act("Hold", expressions.all_of(dagmans, _IS_AT_WORK), RELOAD_REASON)
        ads[:] = queue.query(dagmans, ["JobStatus", "CurrentHosts", "Iwd", "UserLog"])
        is_exiting = any(ad["JobStatus"] == job_ads.HELD and ad.get("CurrentHosts") for ad in ads)
        return not (is_exiting or any(ad["JobStatus"] in _AT_WORK for ad in ads))

    if not queue.wait_until(have_stopped, queue.session.remaining() / 2):
        raise UnreachableError("DAGMan is busy, and did not stop in time. Repeat this command later.")
    return ads


def _keep_their_places(layout: Layout, dagmans: Sequence[Ad]) -> None:
    """See to it that held DAGMans go on from their logs. One that was held as it ended would start anew."""
    for ad in [ad for ad in dagmans if ad["JobStatus"] == job_ads.HELD and "UserLog" in ad]:
        dag = Path(ad["Iwd"], ad["UserLog"].removesuffix(".dagman.log"))
        try:
            reopen(layout, dag)
        except OSError as error:
            raise PluginError(f"DAGMan stays held, or it would run finished jobs again: {error}") from None
        with contextlib.suppress(OSError, ValueError):  # That costs no work, so it must not keep DAGMan held.
            configure_for_reload(layout.root, dag)


def stop_dagmans(queue: RunQueue, run: Run, dags: Sequence[Dag]) -> None:
    """Hold the DAGMans of some DAGs until `release_dagmans`. A DAG that has none is passed over."""
    # One that is reading its log again would first finish that. It changes nothing meanwhile, so a kill is
    # harmless, and several changes in a row then cost one such reading.
    if busy := [dag for dag in dags if dagman_output.is_recovering(run.layout.output(dag.file.path))]:
        is_running = expressions.all_of(_dagmans_of(run, busy), f"JobStatus == {job_ads.RUNNING}")
        queue.act("VacateFast", is_running, RELOAD_REASON)
    _keep_their_places(run.layout, _wait_until_stopped(queue, _dagmans_of(run, dags), hold=True))


def prepare_release(queue: RunQueue, layout: Layout, held: str) -> bool:
    """Make the held DAGMans that meet a condition ready to go on at once. Say if there are any."""
    # A DAGMan that is released before it has exited is lost to the schedd, which never starts it again.
    if not (dagmans := _wait_until_stopped(queue, held)):
        return False
    # `manage/cancel/dagman_release.py` says why the schedd would otherwise wait five minutes.
    queue.edit(expressions.all_of(held, "JobCoolDownExpiration > 0"), "JobCoolDownExpiration", "0")
    with queue.session.off_the_clock():
        _keep_their_places(layout, dagmans)
    return True


def release_dagmans(queue: RunQueue, layout: Layout) -> bool:
    """Release all DAGMans of a run that `stop_dagmans` has held, now or earlier. Say if there were any."""
    if not prepare_release(queue, layout, IS_HELD_FOR_RELOAD):
        return False
    queue.act("Release", IS_HELD_FOR_RELOAD, "Released by bps-htcondor")

    def is_logged() -> bool:
        status = read_status(layout)
        return not (status.is_reloading or is_reload(status.hold))

    # A report that finds the hold in the log, and the run's lock free, takes the command for dead.
    queue.wait_until(is_logged, _SECONDS_TO_LOG_A_RELEASE)
    return True
