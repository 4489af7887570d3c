"""One event log on disk, which can be followed as it grows."""

from __future__ import annotations

import dataclasses
import os
import time
from pathlib import Path

from ..damage import Damage, damage_of_error
from .event_parser import EventParser
from .event_times import Clock, LogZones
from .events import JobKey
from .htcondor_reader import read_with_htcondor
from .job_records import Fold


@dataclasses.dataclass(eq=False)
class EventLog:
    """The jobs in one log. Each `update` reads only what is new.

    Parameters
    ----------
    path : `pathlib.Path`
        The log.
    with_tries : `bool`, optional
        Whether to keep each try of each job, which takes twice the time.
    names_nodes : `bool`, optional
        Whether this is a DAG's log of its nodes, so that each submit event
        must say which node it is for.
    last_end_counts : `bool`, optional
        See `Fold`.
    zones : `LogZones`, optional
        The time zones of the log's run.

    Attributes
    ----------
    jobs : `Fold`
        The records of the jobs. A later `update` does not change a record
        that was taken from here.
    damage : `Damage` or `None`
        What is wrong with the file.
    """

    path: Path
    _: dataclasses.KW_ONLY
    with_tries: bool = False
    names_nodes: bool = False
    last_end_counts: bool = False
    zones: LogZones | None = None

    def __post_init__(self) -> None:
        self._start_over(None)

    def _start_over(self, status: os.stat_result | None) -> None:
        self._inode = status.st_ino if status else None
        self._size = 0
        self._clock = Clock(status.st_mtime, self.zones) if status and self.with_tries else None
        self._parser = EventParser(self._clock)
        self.jobs = Fold(self.with_tries, self.last_end_counts)
        self.damage: Damage | None = None

    @property
    def is_hour_in_doubt(self) -> bool:
        """Whether some of its times could be from before or after the clocks went back."""
        return self._clock is not None and self._clock.is_in_doubt

    @property
    def offset(self) -> int:
        """Where the last whole event ends."""
        return self._parser.offset

    @property
    def glued_ends(self) -> set[JobKey]:
        """The jobs whose end we could read after a torn event, and DAGMan could not."""
        return self._parser.glued_ends

    def update(self) -> EventLog:
        """Read the events that were added, note any damage, and return this log."""
        try:
            with open(self.path, "rb") as stream:
                status = os.fstat(stream.fileno())
                is_same_file = status.st_ino == self._inode and status.st_size >= self._size
                if is_same_file and status.st_size == self._size:
                    return self
                if is_same_file and self.damage is not Damage.OTHER_DIALECT:
                    self.jobs.detach()
                else:
                    self._start_over(status)
                for batch in self._parser.read(stream):
                    self.jobs.add(batch)
                self._size = stream.tell()
        except OSError as error:
            self._start_over(None)
            self.damage = damage_of_error(error)
            return self
        self.damage = self._ask_htcondor() if self._is_other_dialect() else self._find_damage()
        return self

    def _is_other_dialect(self) -> bool:
        """Say whether what the parser could not read is a change of form, and not a stray fault."""
        parser = self._parser
        if self.names_nodes and parser.nameless:
            return True
        if parser.whole == 0:
            return not parser.rest_is_part_of_an_event()
        return parser.strange > parser.whole / 5

    def _ask_htcondor(self) -> Damage:
        self._clock = self._clock and Clock(time.time(), self.zones)  # It starts at the first event again.
        found = read_with_htcondor(self.path, self._parser.whole, self.names_nodes, self._clock)
        if found is None:
            return Damage.NOT_UNDERSTOOD
        self.jobs = Fold(self.with_tries, self.last_end_counts)
        self.jobs.add(found)
        return Damage.OTHER_DIALECT

    def _find_damage(self) -> Damage | None:
        parser = self._parser
        if parser.torn or parser.headless or 0 in parser.rest:
            return Damage.GARBLED
        if parser.strange:
            return Damage.STRANGE
        if parser.rest:
            return Damage.CUT_OFF
        return None if parser.whole else Damage.EMPTY
