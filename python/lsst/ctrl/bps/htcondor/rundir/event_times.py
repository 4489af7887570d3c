"""The times in an event log."""

from __future__ import annotations

import datetime
import re

_STAMP = re.compile(
    rb"(?:(?P<year>\d{4})-|(?=\d\d/))(?P<month>\d\d)[-/](?P<day>\d\d)(?:/(?P<short_year>\d\d))?"
    rb"[ T](?P<hour>\d\d):(?P<minute>\d\d):\d\d(?:\.\d+)?(?P<utc>Z?)"
)


class Clock:
    """Reads the times of one log's events, to the second.

    A time without a zone is taken as local. The schedd's zone may be another,
    so use these times for durations, and never to put events in order.

    Parameters
    ----------
    written : `float`
        When the log was last written. The old date format has no year, so
        its dates are taken to lie in the twelve months before this.
    """

    def __init__(self, written: float) -> None:
        self._latest = datetime.datetime.fromtimestamp(written) + datetime.timedelta(days=1)
        self._minutes: dict[bytes, float] = {}

    def _year(self, stamp: re.Match[bytes]) -> int:
        if stamp["year"]:
            return int(stamp["year"])
        if stamp["short_year"]:
            return 2000 + int(stamp["short_year"])
        is_last_year = (int(stamp["month"]), int(stamp["day"])) > (self._latest.month, self._latest.day)
        return self._latest.year - 1 if is_last_year else self._latest.year

    def _minute(self, text: bytes) -> float:
        stamp = _STAMP.match(text)
        if stamp is None:
            raise ValueError(f"There is no time in {text!r}.")
        month, day, hour, minute = map(int, stamp.group("month", "day", "hour", "minute"))
        zone = datetime.UTC if stamp["utc"] else None
        return datetime.datetime(self._year(stamp), month, day, hour, minute, tzinfo=zone).timestamp()

    def time(self, event: bytes) -> float:
        """Return the time in an event's heading, or raise `ValueError`."""
        start = event.find(b")") + 2
        colon = event.find(b":")
        # Many events share a minute, and converting one is slow.
        up_to_minute = event[start : colon + 3]
        minute = self._minutes.get(up_to_minute)
        if minute is None:
            minute = self._minutes[up_to_minute] = self._minute(event[start : start + 30])
        return minute + int(event[colon + 4 : colon + 6])
