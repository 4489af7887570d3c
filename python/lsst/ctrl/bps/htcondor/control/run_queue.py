"""The queued jobs of one run. If a command changes many runs, they share each call about those."""

from __future__ import annotations

import contextlib
import dataclasses
import time
from collections.abc import Callable, Collection, Hashable, Sequence
from pathlib import Path
from typing import TypeVar

from .. import expressions
from ..errors import DeniedError
from ..lookup import constraints, job_ads
from ..pool.schedd import Ad, Schedd
from ..pool.session import Session
from .shared_calls import SharedCalls

_SECONDS_BETWEEN_LOOKS = 0.25
_IS_TOP_DAGMAN = f"{constraints.IS_DAGMAN} && DAGManJobId is undefined && JobStatus != {job_ads.COMPLETED}"

_T = TypeVar("_T")


def _among(roots: Sequence[Path], condition: str) -> str:
    return expressions.all_of(condition, constraints.in_directories(roots))


def _root_of(ad: Ad, roots: Collection[Path]) -> Path:
    """Return the run of a job that is `constraints.in_directories` of some runs."""
    above = *Path(ad.get("Iwd", ""), "_").parents, *Path(ad.get("DAGManNodesLog", "")).parents
    return next(each for each in (job_ads.run_directory(ad), *above) if each in roots)


@dataclasses.dataclass(frozen=True, slots=True)
class RunQueue:
    """A run's part of a schedd's queue. A condition that is given here selects no other run's jobs.

    Runs share a call only if its arguments are equal. So keep a run's path and its ids out of a condition.
    """

    session: Session
    schedd: Schedd
    root: Path
    lock: int | None = None
    """The open file of the run's lock, if the command has that."""

    shared: SharedCalls | None = None
    owner: str = ""
    """Runs of different owners share no call, so that a refusal for one never hits another."""

    def _call(self, key: Hashable, call: Callable[[Schedd, Sequence[Path]], _T]) -> _T:
        def for_all(queues: Sequence[RunQueue]) -> _T:
            caller = max(queues, key=lambda each: each.session.remaining())
            with contextlib.ExitStack() as locks:
                for each in queues:
                    if each is not caller and each.lock is not None:
                        locks.enter_context(caller.session.sharing(each.lock))
                return call(caller.schedd, [each.root for each in queues])

        if self.shared is None:
            return for_all([self])
        # The session of any of the runs may make the call, and one that has given up would fail it for all.
        alike = self.schedd.name, self.owner, self.session.has_given_up_on(str(self.schedd))
        return self.shared.share((alike, key), self, self.session, for_all)

    def top_dagmans(self, global_id: str) -> list[Ad]:
        """Return the run's DAGMan jobs that have not completed: any in its directory, and one by its id."""
        attributes = (*job_ads.JOB_ATTRIBUTES, "Owner")
        ads = self._call("top", lambda schedd, _: schedd.query(_IS_TOP_DAGMAN, attributes))
        return [
            ad
            for ad in ads
            if ad["GlobalJobId"] == global_id or (job_ads.is_run(ad) and ad["Iwd"] == str(self.root))
        ]

    def query(self, condition: str, attributes: Sequence[str] = ("ClusterId",), limit: int = -1) -> list[Ad]:
        """Return the jobs that meet a condition. If the call is shared, there may be more than ``limit``."""

        def by_root(schedd: Schedd, roots: Sequence[Path]) -> dict[Path, list[Ad]]:
            if len(roots) == 1:
                return {roots[0]: schedd.query(_among(roots, condition), attributes, limit)}
            ads: dict[Path, list[Ad]] = {root: [] for root in roots}
            for ad in schedd.query(_among(roots, condition), sorted({*attributes, *job_ads.JOB_ATTRIBUTES})):
                ads[_root_of(ad, ads)].append(ad)
            return ads

        return self._call(("query", condition, tuple(attributes)), by_root)[self.root]

    def has(self, condition: str) -> bool:
        """Say whether any job meets a condition."""
        return bool(self.query(condition, limit=1))

    def act(self, action: str, condition: str, reason: str) -> None:
        """Hold, release, vacate or remove jobs, and raise `DeniedError` if the run is someone else's."""
        totals = self._call(
            (action, condition, reason),
            lambda schedd, roots: schedd.act(action, _among(roots, condition), reason),
        )
        if totals.get("TotalPermissionDenied"):
            raise DeniedError(f"Permission denied by {self.schedd}: the run belongs to someone else.")

    def edit(self, condition: str, name: str, value: str) -> None:
        """Set an attribute of the jobs that meet a condition."""
        self._call(
            ("edit", condition, name, value),
            lambda schedd, roots: schedd.edit(_among(roots, condition), name, value),
        )

    def reschedule(self) -> None:
        """Have the schedd's idle jobs matched soon."""
        self._call("reschedule", lambda schedd, _: schedd.reschedule())

    def sleep(self, seconds: float) -> None:
        """Wait, and let other runs work meanwhile."""
        self._call(("sleep", seconds), lambda *_: time.sleep(seconds))

    def wait_until(self, condition: Callable[[], object], seconds: float) -> bool:
        """Check a condition until it is true or the time is up, and say whether it came true.

        This goes by the session's clock, so the waits for other runs do not count.
        """
        remaining_at_end = self.session.remaining() - seconds
        while not condition():
            if self.session.remaining() <= remaining_at_end:
                return False
            self.sleep(_SECONDS_BETWEEN_LOOKS)
        return True
