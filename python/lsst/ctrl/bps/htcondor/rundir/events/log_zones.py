"""Finding the time zones in which a run's logs were written, which need not be the reader's.

The logs have local times. But for a few moments, such as the submission and the
end of each attempt, another file has the true time. Each such pair shows the
offset from UTC at that moment, and we look for a zone that fits them all.
"""

from __future__ import annotations

import contextlib
import datetime
import json
import re
import time
import zoneinfo
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ...files import read_part, read_tail, read_text
from ..info import read_info
from ..layout import Layout, attempt_file
from .event_times import SECONDS_OUT_OF_STEP, LogZones, Zone, is_logged_by_dagman, stated_time
from .job_records import Try

_HOUR = 3600
_OFFSET_STEP = 900
_LARGEST_OFFSET = 14 * _HOUR
_PIECE = 4096

_HEADING = re.compile(r"^(?P<heading>(\d{3}) \((\d+)\.[\d.]+\) [-\d/]+[ T][\d:]{8})[.\d]* ", re.MULTILINE)
_STATUS_TIME = re.compile(r'Timestamp = (\d{1,11}); /\* "\w+ (\w{3}) +(\d+) ([\d:]{8}) (\d{4})"')
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")

_UNCERTAIN = "Durations are uncertain, and some may be wrong by an hour or more"


class _Anchor(NamedTuple):
    """A moment for which both the true and the logged time are known."""

    time: float
    offset: int
    """The seconds by which the logged time is ahead of UTC."""

    is_dagmans: bool
    is_sure: bool
    """False if the two times need not be of one moment. Copying a file changes its time, for example."""

    heading: bytes


def _anchor(
    logged: str, true_time: float, *, is_dagmans: bool = False, is_sure: bool = True
) -> Iterator[_Anchor]:
    """Yield the anchor of an event's heading or a bare time, unless no zone could explain it."""
    try:
        stated = stated_time(logged.rpartition(") ")[2].encode(), true_time)
    except (ValueError, OverflowError, OSError):
        return
    ahead = stated.replace(tzinfo=datetime.UTC).timestamp() - true_time
    offset = round(ahead / _OFFSET_STEP) * _OFFSET_STEP
    if abs(ahead - offset) <= SECONDS_OUT_OF_STEP and abs(offset) <= _LARGEST_OFFSET:
        yield _Anchor(true_time + ahead - offset, offset, is_dagmans, is_sure, logged.encode())


def _anchors_of_attempt(
    layout: Layout, place: Path, headings: dict[tuple[str, int], str]
) -> Iterator[_Anchor]:
    """Yield what the files of one attempt show, which are in the run directory or in a backup."""

    def file(suffix: str) -> Path:
        return layout.in_backup(place, attempt_file(layout.dag, suffix))

    info = read_info(layout.in_backup(place, layout.info))
    if info and (submitted := re.search(r"#(\d{1,11})$", info.global_id)):
        yield from _anchor(headings.get(("000", int(info.id.partition(".")[0])), ""), int(submitted[1]))
        first_line = read_part(file(".dagman.out"), 0, 30).decode("ascii", "replace")
        yield from _anchor(first_line, int(submitted[1]), is_dagmans=True, is_sure=False)

    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        metrics = json.loads(read_text(file(".metrics")))
        cluster = int(metrics["dagman_id"])
        yield from _anchor(headings.get(("001", cluster), ""), metrics["start_time"], is_sure=False)
        end = headings.get(("005", cluster)) or headings.get(("009", cluster), "")
        yield from _anchor(end, metrics["end_time"], is_sure=False)

    head = read_part(file(".node_status"), 0, _PIECE).decode("ascii", "replace")
    if (status := _STATUS_TIME.search(head)) and status[2] in _MONTHS:
        logged = f"{status[5]}-{_MONTHS.index(status[2]) + 1:02d}-{int(status[3]):02d} {status[4]}"
        yield from _anchor(logged, int(status[1]), is_dagmans=True)


def _anchors(layout: Layout) -> list[_Anchor]:
    events = _HEADING.findall(read_tail(layout.dagman_log, 1 << 20))
    headings = {(kind, int(cluster)): heading for heading, kind, cluster in events}
    places = filter(None, [*layout.backups(), layout.unfinished_backup, layout.root])
    return [anchor for place in places for anchor in _anchors_of_attempt(layout, place, headings)]


def _anchor_of_last_event(log: Path) -> Iterator[_Anchor]:
    """Yield the last event of a log, as of when the file was written. A live run has no later anchor."""
    with contextlib.suppress(OSError):
        for heading, _, _ in _HEADING.findall(read_tail(log, _PIECE))[-1:]:
            is_dagmans = is_logged_by_dagman(heading.encode())
            yield from _anchor(heading, log.stat().st_mtime, is_dagmans=is_dagmans, is_sure=False)


def _offset(zone: Zone, moment: float) -> float:
    local = datetime.datetime.fromtimestamp(moment, datetime.UTC).astimezone(zone)
    return (local.utcoffset() or datetime.timedelta()).total_seconds()


def _fits(zone: Zone, anchors: Iterable[_Anchor]) -> bool:
    return all(_offset(zone, each.time) == each.offset for each in anchors)


def _zones_that_fit(anchors: Sequence[_Anchor]) -> list[Zone]:
    """Return the zones that explain some anchors, the likeliest first."""
    if _fits(None, anchors):
        return [None]
    offsets = {each.offset for each in anchors}
    if len(offsets) == 1:
        return [datetime.timezone(datetime.timedelta(seconds=offsets.pop()))]
    if max(offsets) - min(offsets) > _HOUR:
        return []
    # The clocks were changed during the run. Nearly all zones that fit changed them at the same moment.
    hours = range(int(min(anchors).time), int(max(anchors).time), _HOUR)
    alike: dict[tuple[float, ...], list[Zone]] = {}
    for name in sorted(zoneinfo.available_timezones()):
        if _fits(zone := zoneinfo.ZoneInfo(name), anchors):
            alike.setdefault(tuple(_offset(zone, hour) for hour in hours), []).append(zone)
    return max(alike.values(), key=len, default=[])


def _best_zone(anchors: Sequence[_Anchor]) -> tuple[Zone, Sequence[_Anchor]]:
    """Return a zone, and the anchors that it fits. Those that are not sure are dropped if need be."""
    for chosen in (anchors, [each for each in anchors if each.is_sure], anchors[:1]):
        if chosen and (zones := _zones_that_fit(chosen)):
            return zones[0], chosen
    return None, []


def find_zones(layout: Layout) -> LogZones:
    """Return the zones of a run's logs. Without any evidence, they are taken to be the reader's."""
    anchors = _anchors(layout)
    if not layout.file(layout.dag, ".metrics").exists():
        anchors += _anchor_of_last_event(layout.node_log(layout.dag))
    if not anchors:
        return LogZones()

    if zones := _zones_that_fit(anchors):
        schedd = dagman = zones[0]
        used = anchors
    else:
        schedd, of_schedd = _best_zone([each for each in anchors if not each.is_dagmans] or anchors)
        dagman, of_dagman = _best_zone([each for each in anchors if each.is_dagmans] or anchors)
        used = [*of_schedd, *of_dagman]

    is_contradicted = any(each.is_sure and each not in used for each in anchors)
    true_times = {each.heading: each.time for each in used}
    return LogZones(schedd, dagman, (min(used).time, max(used).time), true_times, is_contradicted)


def doubts_about_times(zones: LogZones, tries: Sequence[Try], is_hour_in_doubt: bool) -> Iterator[str]:
    """Yield why the durations of a run's tries may be wrong. See `Clock` for the hour in doubt."""
    if not tries:
        return
    first, last = min(each.queued for each in tries), max(each.end or each.start for each in tries)
    begins, ends = zones.proven or (last, last)
    unproven = [(min(first, begins), begins), (ends, max(ends, last))]
    if zones.is_contradicted:
        yield f"{_UNCERTAIN}: the time zone of the logs was changed during the run."
    elif is_hour_in_doubt:
        yield f"{_UNCERTAIN}: a log has times in the hour that was repeated when the clocks went back."
    elif any(_offset(None, start) != _offset(None, end) for start, end in unproven):
        yield (
            f"{_UNCERTAIN}: the clocks of your time zone ({'/'.join(time.tzname)}) were changed during the"
            " run, and its files do not show whether those of its logs were."
        )
    elif any(
        min(each.start - each.queued, (each.end or each.start) - each.start) < -SECONDS_OUT_OF_STEP
        for each in tries
    ):
        yield f"{_UNCERTAIN}: the clock in the logs goes backwards."
