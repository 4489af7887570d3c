"""The times in an event log. They are local times, and do not name their zone."""

from __future__ import annotations

import dataclasses
import datetime
import math
import re
from collections.abc import Mapping

_STAMP = re.compile(
    rb"(?:(?P<year>\d{4})-|(?=\d\d/))(?P<month>\d\d)[-/](?P<day>\d\d)(?:/(?P<short_year>\d\d))?"
    rb"[ T](?P<hour>\d\d):(?P<minute>\d\d):(?P<second>\d\d)(?:\.\d+)?(?P<utc>Z?)"
)

SECONDS_OUT_OF_STEP = 120
"""How far apart two daemons may put the same moment, since each logs it when it gets round to it."""

Zone = datetime.tzinfo | None
"""A time zone. `None` is that of this process."""


@dataclasses.dataclass(frozen=True, slots=True)
class LogZones:
    """The time zones in which a run's logs were written. ``log_zones.py`` finds them."""

    schedd: Zone = None
    dagman: Zone = None
    """It differs from the schedd's if the user had set ``TZ``."""

    proven: tuple[float, float] | None = None
    """The first and the last moment at which the run's files show the zones to be right."""

    true_times: Mapping[bytes, float] = dataclasses.field(default_factory=dict)
    """The true times of some events, by their headings up to the seconds."""

    is_contradicted: bool = False
    """Whether no zone fits all of the evidence."""


def is_logged_by_dagman(event: bytes) -> bool:
    """Say whether an event is the end of a POST script, or that of a job which DAGMan only made up."""
    return event.startswith(b"016") or event.startswith((b"(000.", b"(-"), 4)


def stated_time(text: bytes, written: float) -> datetime.datetime:
    """Return the time that a text begins with, or raise `ValueError`. It has a zone only if that is stated.

    The old date format has no year, so its dates are taken to lie in the twelve
    months before the log was last ``written``.
    """
    stamp = _STAMP.match(text)
    if stamp is None:
        raise ValueError(f"There is no time in {text!r}.")
    month, day, hour, minute, second = map(int, stamp.group("month", "day", "hour", "minute", "second"))
    if stamp["year"]:
        year = int(stamp["year"])
    elif stamp["short_year"]:
        year = 2000 + int(stamp["short_year"])
    else:
        latest = datetime.datetime.fromtimestamp(written) + datetime.timedelta(days=1)
        year = latest.year - 1 if (month, day) > (latest.month, latest.day) else latest.year
    zone = datetime.UTC if stamp["utc"] else None
    return datetime.datetime(year, month, day, hour, minute, second, tzinfo=zone)


class Clock:
    """Turns the times of one log's events into seconds since 1970. Give it the events in the log's order.

    When the clocks go back in autumn, an hour's times occur twice. Those after
    the log's step backwards belong to the second hour.

    Parameters
    ----------
    written : `float`
        When the log was last written.
    zones : `LogZones`, optional
        The run's zones. The default is that of this process.

    Attributes
    ----------
    is_in_doubt : `bool`
        Whether the log has times in the repeated hour, and too few to show
        which came before the change.
    """

    def __init__(self, written: float, zones: LogZones | None = None) -> None:
        self._written = written
        self._zones = zones = zones or LogZones()
        self._has_two_zones = zones.dagman != zones.schedd
        self._minutes: dict[bytes, float] = {}
        self._dagman_minutes: dict[bytes, float] = {} if self._has_two_zones else self._minutes
        self._latest, self._last_proven = zones.proven or (-math.inf, -math.inf)
        self.is_in_doubt = False

    def time(self, event: bytes) -> float:
        """Return the time in an event's heading, or raise `ValueError`."""
        start = event.find(b")") + 2
        colon = event.find(b":")
        is_dagmans = self._has_two_zones and is_logged_by_dagman(event)
        # Many events share a minute, and converting one is slow.
        minutes = self._dagman_minutes if is_dagmans else self._minutes
        up_to_minute = event[start : colon + 3]
        minute = minutes.get(up_to_minute)
        if minute is None:
            stated = stated_time(event[start : start + 30], self._written)
            zone = stated.tzinfo or (self._zones.dagman if is_dagmans else self._zones.schedd)
            minute, repeated = (stated.replace(second=0, tzinfo=zone, fold=n).timestamp() for n in (0, 1))
            if repeated > minute:
                minute = self._one_of(minute, repeated, self._zones.true_times.get(event[: colon + 6]))
            else:
                minutes[up_to_minute] = minute
            self._latest = max(self._latest, minute)
        return minute + int(event[colon + 4 : colon + 6])

    def _one_of(self, first: float, second: float, true_time: float | None) -> float:
        """Return which of its two occurrences a minute of the repeated hour is."""
        if true_time is not None:
            return min(first, second, key=lambda minute: abs(minute - true_time))
        if first < self._latest - SECONDS_OUT_OF_STEP:
            self.is_in_doubt = False
            return second
        has_ended_before_second = (
            first - SECONDS_OUT_OF_STEP < self._last_proven < second - SECONDS_OUT_OF_STEP
        )
        self.is_in_doubt |= not has_ended_before_second
        return first
