"""One schedd."""

from __future__ import annotations

import dataclasses
import math
import time
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .guard import Guard, Transient

Ad = dict[str, Any]


def job_id(ad: Ad) -> str:
    """Return ``cluster.proc``."""
    return f"{ad['ClusterId']}.{ad['ProcId']}"


def left_before(when: float) -> str:
    """Return a bound for a history query: it stops at older records.

    Records are in the order in which jobs left the queue, so one that may have
    lingered there, being removed or by its own wish, must not stop it.
    """
    left_at_once = 'JobStatus == 4 && (LeaveJobInQueue is undefined || unparse(LeaveJobInQueue) == "false")'
    return f"EnteredCurrentStatus < {int(when)} && {left_at_once}"


def recent(constraint: str, when: float) -> str:
    """Return a constraint without the old records that the bound lets by."""
    return f"({constraint}) && EnteredCurrentStatus >= {int(when)}"


@dataclasses.dataclass(frozen=True, slots=True)
class Schedd:
    """A schedd, behind the guard. An empty answer means it said "none"."""

    guard: Guard
    name: str
    is_local: bool = False
    patience: float = math.inf
    """The seconds to give each call, within the guard's deadline."""

    address: Ad | None = None
    """Where a caller says it is, for when it cannot be found by name."""

    def __str__(self) -> str:
        return f"the schedd {self.name}"

    def _call(self, call: str, **arguments: Any) -> Any:
        return self.guard.call(str(self), call, self.patience, schedd=self._target, **arguments)

    @property
    def _target(self) -> str | None:
        return None if self.is_local else self.name

    def ads(self, source: str, evaluate: bool, **options: Any) -> list[Ad]:
        """Pass options on to the bindings' ``query`` or ``history``."""
        return list(self._call(source, address=self.address, evaluate=evaluate, **options))

    def query(self, constraint: str, projection: Sequence[str], limit: int = -1) -> list[Ad]:
        """Return the values of queued jobs; undefined ones are left out."""
        return self.ads("query", True, constraint=constraint, projection=list(projection), limit=limit)

    def history(self, constraint: str, projection: Sequence[str], since: float, limit: int = -1) -> list[Ad]:
        """Return jobs that left the queue since a time, newest first."""
        options = {"constraint": recent(constraint, since), "projection": list(projection), "match": limit}
        return self.ads("history", True, since=left_before(since), **options)

    def history_is_capped(self, since: float) -> bool:
        """Say whether the schedd stops short of a time, which it does silently."""
        limit = self.guard.call(str(self), "history_limit")
        return bool(len(self.history("true", ["ProcId"], since)) >= limit)

    def act(self, action: str, constraint: str, reason: str) -> Ad:
        """Apply a ``JobAction``, and return the totals of the last try."""
        return dict(self._call("act", action=action, constraint=constraint, reason=reason))

    def edit(self, constraint: str, name: str, expression: str) -> int:
        """Set an attribute of all matching jobs in one transaction."""
        return int(self._call("edit", constraint=constraint, name=name, value=expression))

    def ping(self) -> None:
        """Raise unless the schedd answers, and would let us submit."""
        self._call("ping")

    def submit(self, dag: Path, settings: Mapping[str, str]) -> Ad:
        """Submit a DAG exactly once, and return its job's ad.

        A submission that failed may have arrived all the same, so the job
        carries a token, which each later try looks for first.
        """
        token, start, tried = uuid.uuid4().hex, time.time(), False
        where = {"schedd": self._target}
        search: Ad = where | {"address": None, "evaluate": True, "projection": []}
        search["constraint"] = f'bps_submit_token == "{token}"'
        # The two clocks may differ.
        bound = {"match": 1, "since": left_before(start - 3600)}

        def find(end: float) -> Ad | None:
            ads = self.guard.once(str(self), "query", search, end)
            return next(iter(ads or self.guard.once(str(self), "history", search | bound, end)), None)

        def attempt(end: float) -> Ad:
            nonlocal tried
            if not (tried and (ad := find(end))):
                tried = True
                request = {
                    "dag": str(dag),
                    "settings": settings,
                    "commands": {"My.bps_submit_token": f'"{token}"'},
                }
                self.guard.once(str(self), "submit", where | request, end)
                ad = find(end)
            if not ad:
                raise Transient("it took the job, and does not show it")
            return ad

        return self.guard.retrying(str(self), attempt)
