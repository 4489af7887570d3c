"""Waiting for something that gives no notice when it happens."""

from __future__ import annotations

from collections.abc import Callable

import tenacity


def poll(condition: Callable[[], object], *, seconds: float, pause: float) -> bool:
    """Check a condition until it is true or the time is up, and say whether it came true.

    The first check is made at once, even with no time to wait. An error in a check is raised.
    """
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_not_result(bool),
        wait=tenacity.wait_fixed(pause),
        stop=tenacity.stop_after_delay(seconds),
        retry_error_callback=lambda _: False,
    )
    return bool(retrying(condition))
