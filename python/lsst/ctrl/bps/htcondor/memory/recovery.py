"""What ``autoRecover`` and ``retryRules`` ask for. ``recovery_expressions.py`` carries it out."""

from __future__ import annotations

import dataclasses

REVIEW_SECONDS = 90
"""How long a job that has failed waits for the supervisor's review, before it goes on without one."""


@dataclasses.dataclass(frozen=True, slots=True)
class RetryRule:
    """One of the user's ``retryRules``."""

    pattern: str
    retries: int | None = None
    """How many tries in a row may follow a matching error. `None` sets no limit but the patience."""


@dataclasses.dataclass(frozen=True, slots=True)
class Recovery:
    """The trouble that a job gets over without using up retries. Times are in seconds."""

    is_automatic: bool
    """Whether it waits out the built-in passing faults, is watched for hangs, and has failures reviewed."""

    rules: tuple[RetryRule, ...] = ()
    first_wait: int = 120
    patience: int = 43_200
    stall_timeout: int = 7200

    abort_exit: int | None = None
    """``abortOnValue``. DAGMan sees an exit code only if the job leaves the queue with it."""

    @property
    def longest_wait(self) -> int:
        """The wait at which the doubling ends. It keeps a job's holds to about 30 for one outage."""
        return max(16 * self.first_wait, self.patience // 24)
