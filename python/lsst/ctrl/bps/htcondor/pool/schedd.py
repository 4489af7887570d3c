"""Queries and actions on one schedd."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

from .. import expressions
from ..errors import PluginError
from .guard import Guard

Ad = dict[str, Any]
"""A ClassAd as a plain dictionary."""

_NO_HISTORY_LIMIT = 2_000_000_000
"""The default of HISTORY_HELPER_MAX_HISTORY since HTCondor 24.12, which no history reaches."""


def job_id(ad: Ad) -> str:
    """Return ``cluster.proc``."""
    return f"{ad['ClusterId']}.{ad['ProcId']}"


def left_before(when: float) -> str:
    """Return the condition at which a search of the history stops, to go back no further than a time.

    The history is in the order in which jobs left the queue, but a record shows
    only when its job last changed state. A job can stay in the queue long after
    that, while it is being removed or because it asked to. Such a record looks
    older than its place, so it must not stop the search.
    """
    left_at_once = 'JobStatus == 4 && (LeaveJobInQueue is undefined || unparse(LeaveJobInQueue) == "false")'
    return f"EnteredCurrentStatus < {int(when)} && {left_at_once}"


def recent(constraint: str, when: float) -> str:
    """Return a constraint that also leaves out the old records at which `left_before` does not stop."""
    return f"({constraint}) && EnteredCurrentStatus >= {int(when)}"


@dataclasses.dataclass(frozen=True, slots=True)
class Schedd:
    """A schedd, behind the guard.

    An empty result means that the schedd has no such job. A schedd that cannot
    be asked raises `PluginError`.
    """

    guard: Guard
    name: str
    is_local: bool = False
    patience: float = math.inf
    """The seconds to give each call, within the guard's deadline."""

    address: Ad | None = None
    """Where a caller says it is, for when it cannot be found by name."""

    tries_again: bool = True
    """False for a question whose answer is not worth waiting for. Its first failure is then the last."""

    def __str__(self) -> str:
        return f"the schedd {self.name}"

    def _call(self, call: str, **arguments: Any) -> Any:
        guarded = self.guard.retrying if self.tries_again else self.guard.without_retries
        return guarded(str(self), functools.partial(self.call_once, call, **arguments), self.patience)

    def call_once(self, call: str, end: float, **arguments: Any) -> Any:
        """Make a call that is not safe to repeat blindly. See `Guard.once`."""
        name = None if self.is_local else self.name  # The local one is found without the collector.
        return self.guard.once(str(self), call, {"schedd": (name, self.address), **arguments}, end)

    def ads(self, source: str, evaluate: bool, **options: Any) -> list[Ad]:
        """Return job ads from the queue or the history.

        Parameters
        ----------
        source : `str`
            ``"query"`` for the queue, or ``"history"``.
        evaluate : `bool`
            Whether to replace expressions by their values, and leave out
            those that have none.
        **options
            Passed on to the method of `htcondor2.Schedd` that ``source`` names.
        """
        if not evaluate:
            expressions.evaluate_as_the_daemons_do()
        return list(self._call(source, evaluate=evaluate, **options))

    def query(self, constraint: str, projection: Sequence[str], limit: int = -1) -> list[Ad]:
        """Return the values of queued jobs; undefined ones are left out."""
        return self.ads("query", True, constraint=constraint, projection=list(projection), limit=limit)

    def history(self, constraint: str, projection: Sequence[str], since: float, limit: int = -1) -> list[Ad]:
        """Return jobs that left the queue since a time, newest first."""
        options = {"constraint": recent(constraint, since), "projection": list(projection), "match": limit}
        return self.ads("history", True, since=left_before(since), **options)

    def history_is_capped(self, since: float) -> bool:
        """Say whether the schedd's limit on a search may hide jobs that ended since a time.

        A schedd looks only at its newest ``HISTORY_HELPER_MAX_HISTORY``
        records, and does not say when it stops there. We ask it for that limit,
        and for two records at most. The answer is `False` if it keeps its
        limit to itself.
        """
        try:
            limit = self._call("number_setting", name="HISTORY_HELPER_MAX_HISTORY")
        except PluginError:
            return False
        if limit is None or limit >= _NO_HISTORY_LIMIT:
            return False
        # Clusters are numbered from 1. If the search meets no number this high, it ran out of records first.
        if not self._history_shows(f"ClusterId >= {limit}"):
            return False
        return not self._history_shows(left_before(since))

    def _history_shows(self, constraint: str) -> bool:
        """Say whether a search of the history reaches any matching job."""
        return bool(self.ads("history", True, constraint=constraint, projection=["ClusterId"], match=1))

    def release_limit(self) -> int | None:
        """Return the number of holds after which the site lets a job be released no more, if it has one."""
        limit = self._call("number_setting", name="SYSTEM_MAX_RELEASES")
        return limit if limit is not None and limit >= 0 else None

    def text_setting(self, name: str) -> str:
        """Return a setting of the schedd's own, which is empty if it has none."""
        return str(self._call("text_setting", name=name))

    def act(self, action: str, constraint: str, reason: str) -> Ad:
        """Apply a ``JobAction``, such as ``Hold``. If the call is repeated, return the last totals."""
        return dict(self._call("act", action=action, constraint=constraint, reason=reason))

    def edit(self, constraint: str, name: str, expression: str) -> int:
        """Set an attribute of all matching jobs in one transaction."""
        return int(self._call("edit", constraint=constraint, name=name, value=expression))

    def reschedule(self) -> None:
        """Have idle jobs matched soon, as ``condor_reschedule`` does."""
        self._call("reschedule")

    def limit_idle_jobs(self, dagman: int, most: int) -> None:
        """Ask the DAGMan with a cluster number to keep to another limit on idle jobs. A site may cap it."""
        self._call("limit_idle_jobs", dagman=dagman, most=most)

    def ping(self) -> None:
        """Raise unless the schedd answers, and would let us submit."""
        self._call("ping")
