"""Making the DAGMans of a live run read their DAG files again.

DAGMan reads its file only when it starts. So it is held, which ends its
process and leaves its jobs alone, and then released. It works out from its
event log where it was.

Our hold has a reason of its own, and we release no other. So a paused run stays
paused, and reads the changed files when it is resumed.
"""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from .. import expressions
from ..edits.amended_dag import write_amendments
from ..edits.format_upgrade import cannot_recover
from ..edits.left_out_jobs import bar_unlogged_failures
from ..edits.recovery_files import excuse_idle_count, reopen
from ..errors import BadInputError, DeniedError, PluginError, UnreachableError
from ..lookup import constraints, job_ads
from ..manage.cancel.dagman_release import end_cool_down
from ..manage.report import run_messages
from ..polling import poll
from ..pool.schedd import Ad, Schedd
from ..pool.session import Session
from ..rundir.dagman import dagman_output
from ..rundir.dagman.reload_hold import RELOAD_REASON, is_reload
from ..rundir.layout import Layout
from ..rundir.reader import RunReader
from ..rundir.run import Dag, Run
from ..rundir.states.run_status import read_status

IS_HELD_BY_US = constraints.is_held_by_command(RELOAD_REASON)
_IS_AT_WORK = f"JobStatus == {job_ads.IDLE} || JobStatus == {job_ads.RUNNING}"

_SECONDS_BETWEEN_LOOKS = 0.25
_SECONDS_TO_LOG_A_RELEASE = 5.0


def has_begun_final_job(run: Run, dag: Dag) -> bool:
    """Say whether a DAG has come to its final job, after which its DAGMan starts no other."""
    finals = [job for job in dag.jobs if job.node.is_final]
    if any(job.record or job.failure for job in finals):
        return True
    return bool(finals) and dagman_output.has_turned_to_final_node(run.layout.output(dag.file.path))


def refuse_if_unsafe(run: Run, dags: Iterable[Dag]) -> None:
    """Raise `BadInputError` if one of a live run's DAGMans might not find its place again."""
    if standstill := run_messages.describe_standstill(run, with_holds=False):
        raise BadInputError("\n".join(["Nothing was changed.", *standstill]))
    for dag in dags:
        if cannot_recover(dag.file):
            raise BadInputError(
                "Nothing was changed. An earlier release wrote this run, and its DAGMan can crash if it is"
                " made to read the non-blocking groups again. Wait for the run to end, or cancel it, and then"
                " repeat this command."
            )


def _dagmans_of(run: Run, dags: Sequence[Dag]) -> str:
    """Return the condition that the DAGMan jobs of some DAGs meet."""
    paths = {dag.file.path for dag in dags}
    nodes = [
        node
        for outer in run.top.walk()
        for group, inner in outer.inner.items()
        if inner.file.path in paths
        for node in outer.file.amendments.turns(group)
    ]
    is_top = constraints.IS_RUN if run.top.file.path in paths else None
    is_inner = f"member(DAGNodeName, {{{', '.join(map(expressions.string, nodes))}}})" if nodes else None
    return expressions.all_of(
        constraints.in_directory(run.path), constraints.IS_DAGMAN, expressions.any_of(is_top, is_inner)
    )


def refuse_last_hold(run: Run, schedd: Schedd, dags: Sequence[Dag]) -> None:
    """Raise if one more hold would make DAGMan remove a group, with all of its running jobs."""
    limit = dagman_output.hold_limit(run.layout.output(run.top.file.path))
    if not limit or all(dag is run.top for dag in dags):
        return
    dagmans = _dagmans_of(run, dags)
    is_at_limit = f"DAGManJobId isnt undefined && (NumHolds ?: 0) + 1 >= {limit}"
    for ad in schedd.query(expressions.all_of(dagmans, _IS_AT_WORK, is_at_limit), ["DAGNodeName"], limit=1):
        raise BadInputError(
            f"The DAGMan of {ad['DAGNodeName']} would have to be held for a moment, and DAGMAN_MAX_JOB_HOLDS"
            f" ({limit}) would then remove it with its jobs. Repeat this command when that group has ended."
        )


def act_as_owner(schedd: Schedd, action: str, condition: str, reason: str) -> None:
    """Hold or release jobs of a run, and raise `DeniedError` if the run is someone else's."""
    if schedd.act(action, condition, reason).get("TotalPermissionDenied"):
        raise DeniedError(f"Permission denied by {schedd}: the run belongs to someone else.")


def _hold(session: Session, schedd: Schedd, dagmans: str) -> None:
    """Hold DAGMans, and wait until their processes have gone. One may start another before it stops."""
    has_process = expressions.any_of(_IS_AT_WORK, f"JobStatus == {job_ads.HELD} && CurrentHosts > 0")

    def hold_and_check() -> bool:
        act_as_owner(schedd, "Hold", expressions.all_of(dagmans, _IS_AT_WORK), RELOAD_REASON)
        return not schedd.query(expressions.all_of(dagmans, has_process), ["ClusterId"], limit=1)

    if not poll(hold_and_check, seconds=session.remaining() / 2, pause=_SECONDS_BETWEEN_LOOKS):
        raise UnreachableError("DAGMan is busy, and did not stop in time. Repeat this command later.")


def _dag_file(ad: Ad) -> Path:
    return Path(ad["Iwd"], ad["UserLog"].removesuffix(".dagman.log"))


def keep_their_places(schedd: Schedd, layout: Layout, dagmans: str) -> None:
    """See to it that held DAGMans go on from their logs. One that was held as it ended would start anew."""
    has_stopped = expressions.all_of(
        dagmans, f"JobStatus == {job_ads.HELD}", "!(CurrentHosts > 0)", "isString(UserLog)"
    )
    for ad in schedd.query(has_stopped, ["Iwd", "UserLog"]):
        try:
            reopen(layout, _dag_file(ad))
        except OSError as error:
            raise PluginError(f"DAGMan stays held, or it would run finished jobs again: {error}") from None
        with contextlib.suppress(OSError, ValueError):  # That costs no work, so it must not keep DAGMan held.
            excuse_idle_count(layout.root, _dag_file(ad))


def release_dagmans(session: Session, schedd: Schedd, layout: Layout) -> int:
    """Release all DAGMans of a run that this module has held, now or earlier. Return how many there were."""
    held = expressions.all_of(constraints.in_directory(layout.root), IS_HELD_BY_US)
    count = len(schedd.query(held, ["ClusterId"]))
    if not count:
        return 0
    end_cool_down(session, schedd, held)
    keep_their_places(schedd, layout, held)
    act_as_owner(schedd, "Release", held, "Released by bps-htcondor")
    # A report that finds the hold in the log, and the run's lock free, takes the command for dead.
    poll(
        lambda: not (schedd.query(held, ["ClusterId"], limit=1) or _is_logged_as_held(layout)),
        seconds=_SECONDS_TO_LOG_A_RELEASE,
        pause=_SECONDS_BETWEEN_LOOKS,
    )
    return count


def _is_logged_as_held(layout: Layout) -> bool:
    status = read_status(layout)
    return status.is_reloading or is_reload(status.hold)


@contextlib.contextmanager
def dagmans_stopped(session: Session, schedd: Schedd, run: Run, dags: Sequence[Dag]) -> Iterator[None]:
    """Keep the DAGMans of some DAGs from running, for the length of a ``with`` block. Hold the run's lock.

    Parameters
    ----------
    session : `Session`
        The session, whose deadline bounds the waiting.
    schedd : `Schedd`
        The run's schedd.
    run : `Run`
        The run, which may have moved on by the time that the block begins.
    dags : `~collections.abc.Sequence` [`Dag`]
        The DAGs. Those that have no DAGMan in the queue are passed over.

    Raises
    ------
    PluginError
        Raised if a DAGMan cannot be held safely, or cannot be released.
    """
    refuse_if_unsafe(run, dags)
    refuse_last_hold(run, schedd, dags)
    dagmans = _dagmans_of(run, dags)
    try:
        _hold(session, schedd, dagmans)
        keep_their_places(schedd, run.layout, dagmans)
        yield
    finally:
        try:
            release_dagmans(session, schedd, run.layout)
        except PluginError as error:
            raise type(error)(
                f"The run's DAGMan may still be held. Repeat this command to finish it.\n{error.message}"
            ) from None


def _keep_failures(root: Path, dags: Sequence[Dag]) -> None:
    """See to it that the jobs that have failed in some stopped DAGs stay failed."""
    paths = {dag.file.path for dag in dags}
    for dag in RunReader(root).read().top.walk():  # A DAGMan brings its status file up to date as it stops.
        if dag.file.path in paths:
            amendments = copy.deepcopy(dag.file.amendments)
            bar_unlogged_failures(dag, amendments)
            write_amendments(dag.file, amendments)


def reload_dagmans(session: Session, schedd: Schedd, run: Run, dags: Iterable[Dag]) -> None:
    """Make the changes that the caller has written to some DAG files take effect. Hold the run's lock.

    A DAG that has not started needs nothing, and one that has come to its final
    job is left alone. This raises as `dagmans_stopped` does, so call
    `refuse_if_unsafe` and `refuse_last_hold` before changing anything.
    """
    dags = [dag for dag in dags if not has_begun_final_job(run, dag)]
    if not dags:  # This may be the repetition of a command that was cut short.
        release_dagmans(session, schedd, run.layout)
        return
    with dagmans_stopped(session, schedd, run, dags), session.off_the_clock():
        try:
            _keep_failures(run.path, dags)
        except OSError as error:
            raise PluginError(f"A DAG file cannot be written: {error}") from None
