"""``bps-htcondor watch``."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from time import monotonic

import click

from lsst.ctrl.bps import WmsStates

from ...errors import PluginError
from ...lookup.run_search import FoundRuns, LaterRuns, find_runs
from ..many_runs import about_runs
from ..options import allow_skipped_flag
from . import watch_output
from .run_follower import Progress, RunFollower

_UNREADABLE_EXIT = 1
_SECONDS_BETWEEN_SEARCHES = 60.0
_WORST_FIRST = (WmsStates.FAILED, WmsStates.DELETED, WmsStates.UNKNOWN, WmsStates.UNREADY)


def _follow(found: FoundRuns, later: LaterRuns, interval: float, linger: float, allow_skipped: bool) -> int:
    """Show the progress of runs until all have ended, and return the exit code."""
    followers = [RunFollower(root, allow_skipped) for root in found.roots]

    def looks() -> Iterator[tuple[list[Progress], list[str]]]:
        searched_at = monotonic()
        while True:
            runs = [follower.look() for follower in followers]
            if found.is_single and runs[0].state is None:
                raise PluginError(*runs[0].notes)
            have_ended = all(follower.has_ended(linger) for follower in followers)
            if have_ended or monotonic() - searched_at >= _SECONDS_BETWEEN_SEARCHES:
                new = [
                    RunFollower(root, allow_skipped) for root in later.find(found, [run.root for run in runs])
                ]
                searched_at = monotonic()
                followers.extend(new)
                runs += [follower.look() for follower in new]
                have_ended = have_ended and not new
            yield runs, later.doubts
            if have_ended:
                return
            time.sleep(interval)

    watch_output.show(found, looks())
    # A rescue that is watched too stands for its run.
    roots = {each.progress.root for each in followers}
    states = {each.result for each in followers if each.progress.rescue not in roots}
    if found.unreadable or later.doubts or None in states:
        return _UNREADABLE_EXIT
    return int(next((state for state in _WORST_FIRST if state in states), WmsStates.SUCCEEDED).value)


@about_runs
@click.option(
    "--interval",
    type=click.FloatRange(0.1, 86400),
    default=5,
    show_default=True,
    help="Seconds between looks.",
)
@click.option(
    "--linger", type=click.FloatRange(0), default=0, help="Seconds to wait for a restart after a failure."
)
@allow_skipped_flag
def watch(
    runs: tuple[str, ...],
    campaign: str | None,
    is_global: bool,
    interval: float,
    linger: float,
    allow_skipped: bool,
) -> None:
    """Follow runs until they end, and exit as 'bps status' would for the worst.

    Example: bps-htcondor watch 123.0 && echo succeeded
    """
    try:
        later = LaterRuns(runs, campaign, is_global)
        code = _follow(find_runs(runs, campaign, is_global), later, interval, linger, allow_skipped)
    except PluginError as error:
        error.show()
        is_about_one_run = len(runs) == 1 and campaign is None
        code = WmsStates.UNKNOWN.value if is_about_one_run else _UNREADABLE_EXIT
    sys.exit(code)
