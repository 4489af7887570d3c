"""Limiting how many of a label's jobs run at once, when more than that are in the queue already.

DAGMan's limit only keeps it from submitting more. The jobs that it has
submitted would all start, so they get a *concurrency limit*, which the
negotiator enforces. They are not held, so nobody has to release them.

Only an administrator can set the size of a concurrency limit. But every name
has a default size, and a job may say how much of that it uses. A job that uses
a tenth of it runs with nine others at most.
"""

from __future__ import annotations

import hashlib
from collections.abc import Mapping

from .. import expressions
from ..conventions import THROTTLE_LIMIT_PREFIX
from ..errors import PluginError
from ..pool.session import Session
from .run_queue import RunQueue

_ATTRIBUTE = "ConcurrencyLimits"
_SECONDS_TO_ASK = 20.0


def can_throttle(commands: Mapping[str, str]) -> bool:
    """Say whether the limits in a submit file are a plain list, to which one can be added."""
    return "concurrency_limits_expr" not in commands


def _our_limit(session: Session, identity: str, most: int) -> str | None:
    """Return the limit that lets so many jobs run, or `None` if the pool does not say its default size."""
    try:
        size = session.default_concurrency_limit(_SECONDS_TO_ASK)
    except PluginError:
        return None
    if size is None:
        return None
    digest = hashlib.sha256(identity.encode(errors="surrogateescape")).hexdigest()
    # The half keeps a rounding error from making room for one job more or less.
    return f"{THROTTLE_LIMIT_PREFIX}{digest[:16]}:{size / (most + 0.5):.9f}"


def _with_limit(limits: str, ours: str | None) -> str:
    """Return a job's list of limits, with a new one of ours in the place of the old."""
    others = [each for each in limits.replace(",", " ").split() if not each.startswith(THROTTLE_LIMIT_PREFIX)]
    return ",".join([*others, ours] if ours else others)


def throttle_queued_jobs(queue: RunQueue, condition: str, label: str, most: int) -> bool:
    """Let only so many of some queued jobs run side by side. Those that are running already do not count.

    Parameters
    ----------
    queue : `RunQueue`
        The run's jobs.
    condition, label : `str`
        The condition for the jobs, and their label.
    most : `int`
        How many may run.

    Returns
    -------
    is_throttled : `bool`
        False if a limit is needed, and the pool did not say how large its limits are.
    """
    ads = queue.query(condition, ["ClusterId", _ATTRIBUTE])
    ours = None
    if len(ads) > most:
        ours = _our_limit(queue.session, f"{queue.schedd.name}\n{queue.root}\n{label}", most)
        if ours is None:
            return False
    # The jobs of one submit file have the same limits, so there are few different ones.
    for old in {ad.get(_ATTRIBUTE, "") for ad in ads}:
        new = _with_limit(old, ours)
        if new != old:
            has_old = f'({_ATTRIBUTE} ?: "") =?= {expressions.string(old)}'
            queue.edit(expressions.all_of(condition, has_old), _ATTRIBUTE, expressions.string(new))
    return True
