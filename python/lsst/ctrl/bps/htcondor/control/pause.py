"""Pausing runs by holding their DAGMans and their idle jobs.

DAGMan's own halt file will not do: a halted DAGMan ends the run, final job and
all, as soon as its queued jobs are done, and those still start.

Each step is one call to a schedd, for all of its runs together.
"""

from __future__ import annotations

import contextlib
import dataclasses
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from .. import expressions
from ..conventions import PAUSE_REASON, PAUSED, SERVICE_NODES
from ..edits.run_files import dags_unfit_for_recovery
from ..errors import BadInputError, DeniedError, PluginError, UnreachableError
from ..lookup import constraints, job_ads, run_lookup
from ..manage.cancel.dagman_release import end_cool_down
from ..memory.recovery_expressions import RECOVERS
from ..pool.schedd import Ad, Schedd
from ..rundir.dagman.reload_hold import RELOAD_REASON
from ..rundir.journal.journal_file import EntryKind, append_entry
from ..rundir.reader import RunReader
from ..rundir.states.run_status import read_status
from ..shell_words import shell_word
from . import dagman_reload, queue_edits
from .transaction import Transaction, cannot_change, changing, refuse_copy

_IS_PAUSED = constraints.is_held_by_command(PAUSE_REASON)
_IS_WAITING = f"{PAUSED} =?= true"
# An idle job may start, and a running DAGMan may submit more.
_MUST_BE_HELD = f"JobStatus == {job_ads.IDLE} || (JobStatus == {job_ads.RUNNING} && {constraints.IS_DAGMAN})"

_IS_RUNNING_PAYLOAD = expressions.all_of(
    f"JobStatus == {job_ads.RUNNING}",
    f"!({constraints.IS_DAGMAN})",
    *(f'DAGNodeName =!= "{node}"' for node in SERVICE_NODES),
)

_MOST_ROUNDS_OF_HOLDING = 10


class NotUnderWay(BadInputError):
    """The run has ended, is being cancelled, or was never submitted."""

    def __init__(self, root: Path) -> None:
        super().__init__(
            f"The run in {root} is not under way. To run it again: bps restart --id {shell_word(root)}"
        )


@dataclasses.dataclass(frozen=True, slots=True)
class Effect:
    """What a pause or a resume has found in one run."""

    is_changed: bool
    """False if the run was paused already, or if there was nothing to resume."""

    running: Counter[str] = dataclasses.field(default_factory=Counter)
    """By label, the jobs that a pause leaves to finish."""


Results = dict[Path, Effect | PluginError]


class _Runs:
    """Some runs of one schedd. A run leaves them when it has a result, which may be an error."""

    def __init__(self, schedd: Schedd, transactions: Sequence[Transaction], results: Results) -> None:
        self.schedd, self.results = schedd, results
        self.session, self.is_dry_run = transactions[0].session, transactions[0].is_dry_run
        self._all = {each.layout.root: each for each in transactions}

    @property
    def left(self) -> dict[Path, Transaction]:
        """The runs that have no result yet."""
        return {root: each for root, each in self._all.items() if root not in self.results}

    def _root_of(self, ad: Ad) -> Path:
        places = job_ads.run_directory(ad), *Path(ad.get("Iwd", ""), "_").parents
        return next((each for each in places if each in self._all), next(iter(self._all)))

    def jobs(self, condition: str, roots: Sequence[Path] | None = None) -> dict[Path, list[Ad]]:
        """Return the jobs that meet a condition, for each run that has any."""
        roots = list(self.left) if roots is None else roots
        wanted = expressions.all_of(condition, constraints.in_directories(roots))
        attributes = (*job_ads.JOB_ATTRIBUTES, "UserLog", "bps_job_label")
        by_root: dict[Path, list[Ad]] = {}
        for ad in self.schedd.query(wanted, attributes) if roots else ():
            by_root.setdefault(self._root_of(ad), []).append(ad)
        return by_root

    def having(self, condition: str) -> set[Path]:
        """Return the runs with a job that meets a condition. Where a DAGMan does, no other job is fetched."""
        found = set(self.jobs(expressions.all_of(constraints.IS_DAGMAN, condition)))
        return found.union(self.jobs(condition, [root for root in self.left if root not in found]))

    def where(self, *conditions: str) -> str:
        """Return the condition for some jobs of the runs that are left."""
        return expressions.all_of(*conditions, constraints.in_directories(list(self.left)))

    def act(self, step: Callable[[str], None]) -> None:
        """Call a function with the condition for all runs. If that is denied, find out for which."""
        try:
            step(self.where())
        except DeniedError:
            for root in self.left:
                try:
                    step(constraints.in_directory(root))
                except DeniedError as error:
                    self.results[root] = error

    def deny(self, roots: set[Path], verb: str) -> None:
        """Give an error to the runs whose jobs the schedd has left as they were."""
        message = f"Some jobs of the run cannot be {verb} on {self.schedd}. Is the run yours?"
        self.results.update(dict.fromkeys(roots, DeniedError(message)))

    def record(self, kind: EntryKind, root: Path, effect: Effect) -> None:
        """Give a run its result, and put a change into its journal. No other change depends on that line."""
        self.results[root] = effect
        if effect.is_changed and not self.is_dry_run:
            try:
                append_entry(root, kind, {})
            except OSError as error:
                self._all[root].warn(
                    f"The {kind} is not recorded, because the journal cannot be written: {error}"
                )


@contextlib.contextmanager
def _alone(transaction: Transaction, results: Results) -> Iterator[None]:
    """Make an error in a ``with`` block the result of one run. The block's time counts for no other."""
    root = transaction.layout.root
    with transaction.session.off_the_clock():
        try:
            yield
        except (PluginError, OSError) as error:
            # The wait for a silent schedd must count, or each run would wait as long.
            if isinstance(error, UnreachableError) and not isinstance(error, dagman_reload.DagmanIsBusy):
                raise
            results[root] = error if isinstance(error, PluginError) else cannot_change(root, error)


def _keep_live_runs(runs: _Runs) -> None:
    """Give an error to the runs that are not under way, or are copies."""
    # The hold of a command that was cut short must not outlast a resume, or pass for a pause.
    for root in runs.jobs(constraints.is_held_by_command(RELOAD_REASON)):
        with _alone(transaction := runs.left[root], runs.results):
            if runs.is_dry_run:
                transaction.has_released = True
            else:
                transaction.release()
    is_queued = expressions.all_of(constraints.IS_RUN, f"JobStatus != {job_ads.COMPLETED}")
    dagmans = runs.schedd.query(is_queued, ["Iwd", "GlobalJobId", "JobStatus"])
    for root, transaction in runs.left.items():
        with _alone(transaction, runs.results):
            global_id = read_status(transaction.layout).global_id
            own = [ad for ad in dagmans if ad["Iwd"] == str(root) or ad["GlobalJobId"] == global_id]
            refuse_copy(root, own)
            if not any(ad["Iwd"] == str(root) and ad["JobStatus"] != job_ads.REMOVED for ad in own):
                raise NotUnderWay(root)


def _on_each_schedd(transactions: Sequence[Transaction], change: Callable[[_Runs], None]) -> Results:
    """Lock some runs, which share a session, and change those that are under way."""
    results: Results = {}
    by_schedd: dict[Schedd, list[Transaction]] = {}
    with contextlib.ExitStack() as locks:
        for transaction in transactions:
            root = transaction.layout.root
            try:
                with _alone(transaction, results):
                    locks.enter_context(changing(transaction, releases_at_end=False))
                    run = run_lookup.FoundRun(root, read_status(transaction.layout))
                    if not run.status.is_live:
                        raise NotUnderWay(root)
                    by_schedd.setdefault(run_lookup.home_schedd(transaction.session, run), []).append(
                        transaction
                    )
            except UnreachableError as error:
                results[root] = error
        for schedd, some in by_schedd.items():
            runs = _Runs(schedd, some, results)
            try:
                _keep_live_runs(runs)
                if runs.left:
                    change(runs)
            except PluginError as error:
                results.update(dict.fromkeys(runs.left, error))
    return results


def _hold(runs: _Runs) -> None:
    def hold(ours: str) -> None:
        dagman_reload.act_as_owner(runs.schedd, "Hold", expressions.all_of(_MUST_BE_HELD, ours), PAUSE_REASON)

    # A DAGMan finishes the batch that it is submitting before it stops, so more jobs may appear.
    for _ in range(_MOST_ROUNDS_OF_HOLDING):
        runs.act(hold)
        # These jobs are held between their tries, and one hold cannot be put on top of another.
        runs.schedd.edit(runs.where(RECOVERS, f"{PAUSED} =!= true"), PAUSED, "true")
        time.sleep(1)
        if not (unheld := runs.having(_MUST_BE_HELD)):
            return
    runs.deny(unheld, "held")


def _pause(runs: _Runs) -> None:
    paused_before = runs.jobs(expressions.all_of(constraints.IS_RUN, _IS_PAUSED))
    if not runs.is_dry_run:
        _hold(runs)
    running = runs.jobs(_IS_RUNNING_PAYLOAD)
    for root in runs.left:
        labels = Counter(str(ad.get("bps_job_label", "")) for ad in running.get(root, ()))
        runs.record(EntryKind.PAUSE, root, Effect(root not in paused_before, labels))


def _prepare_to_resume(runs: _Runs) -> None:
    """Wait until the paused DAGMans have exited, and have their files ready for their next start."""
    are_paused = expressions.all_of(constraints.IS_DAGMAN, _IS_PAUSED)
    try:
        dagman_reload.wait_until_stopped(runs.session, runs.schedd, runs.where(are_paused))
    except dagman_reload.DagmanIsBusy as error:
        busy = runs.jobs(expressions.all_of(are_paused, dagman_reload.HAS_PROCESS))
        runs.results.update(dict.fromkeys(busy, error))
    dagmans = runs.jobs(expressions.all_of(are_paused, "isString(UserLog)"))
    for root, transaction in runs.left.items():
        with _alone(transaction, runs.results):
            for ad in dagmans.get(root, ()):
                dagman_reload.keep_its_place(transaction.layout, ad)
            # The files are enough to tell, and asking the schedd would take a call for each run.
            if dags_unfit_for_recovery(RunReader(root, with_tries=True).read()):
                transaction.write_dags(dags_unfit_for_recovery(transaction.run), are_stopped=False)
            transaction.forget_run()


def _resume(runs: _Runs) -> None:
    paused = runs.having(_IS_PAUSED)
    waiting = runs.jobs(_IS_WAITING, [root for root in runs.left if root not in paused])
    if not runs.is_dry_run:
        runs.schedd.edit(runs.where(_IS_WAITING), PAUSED, "false")
    for root, transaction in runs.left.items():
        if runs.is_dry_run or root not in paused:
            is_changed = root in paused or root in waiting or transaction.has_released
            runs.record(EntryKind.RESUME, root, Effect(is_changed))
    if not runs.left:
        return

    def release(ours: str) -> None:
        held = expressions.all_of(_IS_PAUSED, ours)
        queue_edits.release_tuned_jobs(runs.schedd, ours)
        end_cool_down(runs.session, runs.schedd, expressions.all_of(constraints.IS_DAGMAN, held))
        dagman_reload.act_as_owner(runs.schedd, "Release", held, PAUSE_REASON)

    _prepare_to_resume(runs)
    runs.act(release)
    runs.deny(set(runs.jobs(_IS_PAUSED)), "released")
    for root in runs.left:
        runs.record(EntryKind.RESUME, root, Effect(is_changed=True))


def pause(transactions: Sequence[Transaction]) -> Results:
    """Let some runs start no new jobs. Those that are running are left to finish."""
    return _on_each_schedd(transactions, _pause)


def resume(transactions: Sequence[Transaction]) -> Results:
    """Release what `pause` held, and what a command that was cut short left held."""
    return _on_each_schedd(transactions, _resume)
