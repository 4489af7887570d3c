"""What only ``dagman.out`` tells of a run's time: when a limit kept nodes waiting, and when scripts ran.

Every few seconds DAGMan submits the nodes that are ready, as far as its limits
allow, and reads the new events. If anything has changed, it then prints a table::

    Done     Pre   Queued    Post   Ready   Un-Ready   Failed   Futile
     ===     ===      ===     ===     ===        ===      ===      ===
       0       0        4       0       2          0        0        0

So what a table shows holds until the next one.
"""

from __future__ import annotations

import dataclasses
import datetime
import enum
import functools
import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from ...files import skip_hole
from ..events.event_times import Clock, LogZones, Zone, stated_time
from .line_prefix import prefix_pattern, unusual_prefixes

_CHUNK = 1 << 20


class Limit(enum.StrEnum):
    """The settings that make DAGMan keep nodes waiting."""

    PER_INTERVAL = "DAGMAN_MAX_SUBMITS_PER_INTERVAL"
    DELAY = "DAGMAN_SUBMIT_DELAY"
    IDLE = "DAGMAN_MAX_JOBS_IDLE"
    SUBMITTED = "DAGMAN_MAX_JOBS_SUBMITTED"
    PRE = "DAGMAN_MAX_PRE_SCRIPTS"
    POST = "DAGMAN_MAX_POST_SCRIPTS"
    MAX_RUNNING = "maxRunning"


SCAN_INTERVAL = "DAGMAN_USER_LOG_SCAN_INTERVAL"

# DAGMan first lists its settings. Its arguments and the administrator's caps can overrule them, and it
# states the outcome under these other names. It may also lower two of them by itself, and notes that.
# So the last mention of a limit has the value in force.
_OTHER_NAMES = {
    b"-MaxIdle": Limit.IDLE,
    b"-MaxJobs": Limit.SUBMITTED,
    b"-MaxPre": Limit.PRE,
    b"-MaxPost": Limit.POST,
    b"Idle Jobs": Limit.IDLE,
    b"Submitted Nodes": Limit.SUBMITTED,
    b"Pre Scripts": Limit.PRE,
    b"Post Scripts": Limit.POST,
    b"Submits Per Interval": Limit.PER_INTERVAL,
}

# The name of each outer group is that of the method of `_Scan` which takes the line.
_LINE = re.compile(
    rb"\n\d\d/[\d/]{2,7} [\d:.]{8,15} (?=[ \t*DJNPRa])(?:"
    rb"(?P<table> +\d+ +(?P<in_pre>\d+) +(?P<queued>\d+) +(?P<in_post>\d+) +(?P<ready>\d+) )"
    rb"|(?P<submitted>Just submitted (?P<count>\d{1,9}) )"
    rb"|(?P<script>Running (?P<when>PRE|POST) script of Node (?P<started>\S+)\.\.\."
    rb"|PRE Script of (?:[Nn]ode|Job) (?P<ended>\S+) )"
    rb"|(?P<deferrals>Note: (?P<total>\d{1,18}) total (?:node|job) deferrals because of"
    rb" (?:node category|(?P<flag>-Max[A-Za-z]+) limit \((?P<limit>\d{1,10})\)))"
    rb"|(?P<setting>(?P<name>DAGMAN_[A-Z_]+) setting: (?P<value>\d{1,10})(?=\n))"
    rb"|(?P<lowered>Note:  (?P<changed>DAGMAN_[A-Z_]+) has been changed to (?P<to>\d{1,10}) )"
    rb"|(?P<in_force>\tMaximum (?P<title>[A-Za-z ]+)-+: (?P<most>\d{1,10}))"
    rb'|(?P<argument>argv\[\d+\] == "(?P<word>[-\w]{1,10})")'
    rb"|(?P<start_or_exit>\*\*(?:\*\*)? condor_[^\n]{1,200}(?:STARTING UP|EXITING WITH))"
    rb")"
)
_IDLE_COUNT = b"Number of idle job procs: "
_NUMBER = re.compile(rb"\d{1,10}")


@dataclasses.dataclass(frozen=True, slots=True)
class Throttle:
    """A limit, with the value that was in force."""

    limit: Limit
    value: int
    """Here it is 0 for `Limit.MAX_RUNNING`, whose value and label only the DAG file has."""

    scan_interval: int | None = None
    """For `Limit.PER_INTERVAL`, the seconds of an interval."""

    label: str | None = None
    """For `Limit.MAX_RUNNING`, the label that it limits."""

    idle_limit: int | None = None
    """For `Limit.PER_INTERVAL`, the limit on idle jobs, if DAGMan itself lowered the value to suit that."""


@dataclasses.dataclass(slots=True)
class Spell:
    """A stretch of time in which a limit was reached while nodes were waiting."""

    throttle: Throttle
    start: float
    end: float = math.inf


@dataclasses.dataclass(slots=True)
class Cycles:
    """What the DAGMans of one DAG logged, in all attempts. Each list is in the order of the files."""

    spells: list[Spell] = dataclasses.field(default_factory=list)
    tables: list[float] = dataclasses.field(default_factory=list)
    """When a table was printed."""

    submissions: list[float] = dataclasses.field(default_factory=list)
    pre_starts: dict[str, list[float]] = dataclasses.field(default_factory=dict)
    pre_ends: dict[str, list[float]] = dataclasses.field(default_factory=dict)
    post_starts: dict[str, list[float]] = dataclasses.field(default_factory=dict)


def _chunks(path: Path) -> Iterator[bytes]:
    """Yield a file in pieces of whole lines, each with a line break before and after it."""
    rest = b"\n"
    with open(path, "rb") as stream:
        while data := stream.read(_CHUNK):
            if data[-1] == 0:
                skip_hole(stream)
            end = data.rfind(b"\n")
            if end < 0:  # No line of interest is this long.
                rest = b""
                continue
            yield rest + data[: end + 1]
            rest = data[end:]


def _in_usual_form(path: Path, zone: Zone) -> Iterator[bytes]:
    """Yield the `_chunks` of a file as if the site had not changed how their lines begin."""
    if not unusual_prefixes(path):
        yield from _chunks(path)
        return
    prefix, written = prefix_pattern(path), path.stat().st_mtime

    @functools.lru_cache(maxsize=16)
    def usual(stamp: str) -> str:
        seconds = stamp.strip().partition(".")[0]
        try:
            if len(seconds) == 10 and seconds.isdecimal():  # D_TIMESTAMP counts from 1970.
                time = datetime.datetime.fromtimestamp(int(seconds), zone)
            else:
                time = stated_time(stamp.encode(), written)
        except ValueError:  # Without its time, a line is of no use.
            return "? "
        return f"{time.astimezone(zone) if time.tzinfo else time:%m/%d/%y %H:%M:%S} "

    for chunk in _chunks(path):
        text = prefix.sub(lambda match: usual(match[1]), chunk.decode(errors="surrogateescape"))
        yield text.encode(errors="surrogateescape")


class _Scan:
    """Goes through one file, and adds what it finds to `Cycles`."""

    def __init__(self, cycles: Cycles, clock: Clock) -> None:
        self._cycles = cycles
        self._clock = clock
        self._open: list[Spell] = []
        self._start_over()

    def _start_over(self) -> None:
        self._values: dict[str, int] = {}
        self._lowered_limits: dict[str, int] = {}
        self._last_word = b""
        self._idle = 0
        self._just_submitted = 0
        self._was_too_idle = False
        self._category_deferrals = 0
        self._is_only_ready = False
        """Whether the last table had ready nodes, and no limit of the whole DAG explained that."""

    def read(self, chunk: bytes) -> None:
        """Take in some whole lines."""
        searched_to = 0
        for line in _LINE.finditer(chunk):
            if line.lastgroup == "table":
                self._find_idle_count(chunk, searched_to, line.start())
                searched_to = line.start()
            getattr(self, f"_{line.lastgroup}")(line)
        self._find_idle_count(chunk, searched_to, len(chunk))

    def _find_idle_count(self, chunk: bytes, start: int, end: int) -> None:
        """Note the last count of idle jobs. There is one after each event, too many to look at all."""
        found = chunk.rfind(_IDLE_COUNT, start, end)
        if found >= 0 and (count := _NUMBER.match(chunk, found + len(_IDLE_COUNT))):
            self._idle = int(count[0])

    def _time(self, line: re.Match[bytes]) -> float:
        # The clock reads the headings of events, and takes those of cluster 0 to be in DAGMan's zone.
        return self._clock.time(b"000 (000.) " + line[0][1:])

    def _begin(self, limit: Limit, start: float) -> None:
        interval = self._values.get(SCAN_INTERVAL, 0) if limit is Limit.PER_INTERVAL else None
        value = self._values.get(limit, 0)
        idle_limit = self._values.get(Limit.IDLE) if self._lowered_limits.get(limit) == value else None
        spell = Spell(Throttle(limit, value, interval, idle_limit=idle_limit), start)
        self._open.append(spell)
        self._cycles.spells.append(spell)

    def _end_spells(self, end: float) -> None:
        for spell in self._open:
            spell.end = end
        self._open = []

    def _has_reached(self, limit: Limit, count: int) -> bool:
        """Say whether a count is at a limit. A limit of 0 is none."""
        return 0 < self._values.get(limit, 0) <= count

    def _limit_on_submitting(self, queued: int) -> Limit | None:
        if self._has_reached(Limit.SUBMITTED, queued):
            return Limit.SUBMITTED
        if self._has_reached(Limit.IDLE, self._idle):
            return Limit.IDLE
        if self._has_reached(Limit.PER_INTERVAL, self._just_submitted):
            # While the idle jobs hover about their limit, full cycles only refill the queue.
            is_hovering = self._was_too_idle and self._has_reached(Limit.IDLE, 2 * self._idle)
            return Limit.IDLE if is_hovering else Limit.PER_INTERVAL
        return Limit.DELAY if self._values.get(Limit.DELAY) else None

    def _table(self, line: re.Match[bytes]) -> None:
        now = self._time(line)
        self._cycles.tables.append(now)
        self._end_spells(now)
        is_any_ready = line["ready"] != b"0"
        limit = self._limit_on_submitting(int(line["queued"][:10])) if is_any_ready else None
        if limit:
            self._begin(limit, now)
        self._is_only_ready = is_any_ready and limit is None
        self._just_submitted = 0
        # These columns count both the scripts that run and those that wait.
        for limit, column in ((Limit.PRE, "in_pre"), (Limit.POST, "in_post")):
            if self._has_reached(limit, int(line[column][:10]) - 1):
                self._begin(limit, now)

    def _deferrals(self, line: re.Match[bytes]) -> None:
        """Take one of the running totals that follow a table."""
        total = int(line["total"])
        if line["flag"] is None:
            if total > self._category_deferrals and self._is_only_ready:
                self._begin(Limit.MAX_RUNNING, self._cycles.tables[-1])
            self._category_deferrals = total
        elif limit := _OTHER_NAMES.get(line["flag"]):
            self._values[limit] = int(line["limit"])
            self._was_too_idle |= limit is Limit.IDLE and total > 0

    def _submitted(self, line: re.Match[bytes]) -> None:
        self._just_submitted = int(line["count"])
        self._cycles.submissions.append(self._time(line))

    def _script(self, line: re.Match[bytes]) -> None:
        """Take the start of a PRE or POST script, or the end of a PRE script."""
        cycles = self._cycles
        times = {b"PRE": cycles.pre_starts, b"POST": cycles.post_starts}.get(line["when"], cycles.pre_ends)
        node = (line["started"] or line["ended"]).decode("utf-8", "surrogateescape")
        times.setdefault(node, []).append(self._time(line))

    def _setting(self, line: re.Match[bytes]) -> None:
        self._values[line["name"].decode()] = int(line["value"])

    def _lowered(self, line: re.Match[bytes]) -> None:
        name = line["changed"].decode()
        self._values[name] = self._lowered_limits[name] = int(line["to"])

    def _in_force(self, line: re.Match[bytes]) -> None:
        if limit := _OTHER_NAMES.get(line["title"]):
            self._values[limit] = int(line["most"])

    def _argument(self, line: re.Match[bytes]) -> None:
        limit = _OTHER_NAMES.get(self._last_word)
        if limit and line["word"].isdigit():
            self._values[limit] = int(line["word"])
        self._last_word = line["word"]

    def _start_or_exit(self, line: re.Match[bytes]) -> None:
        """Take the first or the last line of one DAGMan process."""
        if line[0].endswith(b"UP"):
            self.forget_open_spells()
        self._end_spells(self._time(line))
        self._start_over()

    def forget_open_spells(self) -> None:
        """Take it that DAGMan was killed. Nothing then shows for how long it had kept its nodes waiting."""
        if self._open:
            self._end_spells(self._open[0].start)


def read_cycles(paths: Iterable[Path], live_path: Path | None, zones: LogZones) -> Cycles:
    """Return what some ``dagman.out`` files say. A file counts as far as it can be read.

    Parameters
    ----------
    paths : `~collections.abc.Iterable` [`pathlib.Path`]
        The files of one DAG, oldest first.
    live_path : `pathlib.Path` or `None`
        The file that a DAGMan is still writing, if any.
    zones : `LogZones`
        The time zones of the run's logs.
    """
    cycles = Cycles()
    for path in paths:
        try:
            scan = _Scan(cycles, Clock(path.stat().st_mtime, zones))
        except OSError:
            continue
        try:
            for chunk in _in_usual_form(path, zones.dagman):
                scan.read(chunk)
        except (OSError, ValueError):  # A damaged time raises ValueError.
            scan.forget_open_spells()
        if path != live_path:  # Only a DAGMan that is at work still keeps nodes waiting.
            scan.forget_open_spells()
    return cycles
