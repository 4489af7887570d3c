"""The memory ladder in plain Python.

``ladder_expressions.py`` gives the same rules to the schedd. A change here
needs the same change there.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

from ..conventions import MEMORY_FIRST, MEMORY_LIMIT, MEMORY_LIMIT_SETTING, MEMORY_MULTIPLIER, MEMORY_TUNED


def has_our_request(commands: Mapping[str, str]) -> bool:
    """Say whether the memory request in a submit file is of this plugin's making, and so can be tuned."""
    return MEMORY_TUNED in commands.get("request_memory", "")


def learns(commands: Mapping[str, str]) -> bool:
    """Say whether the jobs of a submit file may begin with a learned request."""
    return f"My.{MEMORY_FIRST}" in commands


@dataclasses.dataclass(frozen=True, slots=True)
class Ladder:
    """The requests that a job makes as it keeps running out of memory.

    All sizes are in MiB. With a multiplier of 2 and a limit of 384, a job
    whose base is 128 asks for 128, then 256, then 384, and then it fails.
    """

    multiplier: float
    """The factor by which each kill for memory raises the request."""

    limit: int
    """The largest request."""

    limit_setting: str
    """The setting that `limit` comes from, to tell users which to raise."""

    def first_request(self, base: int) -> int:
        """Return the request of a job's first try, given ``requestMemory``."""
        return min(base, self.limit)

    def next_request(self, request: int, outgrown_slot: int = 0) -> int:
        """Return the request that follows a try that was killed for memory.

        A job may use all of its slot, which can be larger than its request.
        ``outgrown_slot`` is the slot's size if the machine held the job for
        exceeding it. After a signal it is 0: the job may have crashed, or have
        been killed for another's memory, long before it filled its slot.
        """
        return min(int(max(request, outgrown_slot) * self.multiplier), self.limit)

    def is_at_limit(self, request: int, outgrown_slot: int = 0) -> bool:
        """Say whether a job fails for good after such a try."""
        return max(request, outgrown_slot) >= self.limit

    def tuned(self, base: int) -> Ladder:
        """Return the ladder after ``bps-htcondor tune`` has set a new base.

        A person who asks for more than the limit gets it, so the limit rises
        to the base. A tune replaces any earlier one, so call this on the
        ladder that the settings gave.
        """
        return dataclasses.replace(self, limit=max(self.limit, base))

    @classmethod
    def from_commands(cls, commands: Mapping[str, str]) -> Ladder | None:
        """Read the ladder back from a submit file.

        Parameters
        ----------
        commands : `~collections.abc.Mapping` [`str`, `str`]
            The commands of the submit file, as they are written there.

        Returns
        -------
        ladder : `Ladder` or `None`
            The ladder, with the latest tune applied. It is `None` if the job
            has no ladder, or if another package wrote the file.
        """
        if not has_our_request(commands):
            return None
        try:
            ladder = cls(
                multiplier=float(commands[f"My.{MEMORY_MULTIPLIER}"]),
                limit=int(commands[f"My.{MEMORY_LIMIT}"]),
                limit_setting=commands[f"My.{MEMORY_LIMIT_SETTING}"].strip('"'),
            )
            tuned_base = int(commands.get(f"My.{MEMORY_TUNED}", 0))
        except (KeyError, ValueError):
            return None
        return ladder.tuned(tuned_base)
