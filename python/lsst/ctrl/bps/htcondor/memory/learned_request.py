"""What learning does to a job's requests, in plain Python.

A learned request sets only where a job begins. All that follows is the ladder
that the user's own request gives:

- Below the user's request, a job gets one *trial*. However that ends, unless in
  success, the job runs again with the user's request and with all of its retries.
- Above it, a job that is killed goes on to the next rung of the user's ladder.
  So it asks for no larger size than it would have come to anyway.
- In both cases, a job may have outgrown a slot so large that this next request
  has already failed. Then it climbs from the size of that slot.

``learned_expressions.py`` gives the same rules to the schedd. A change here
needs the same change there.
"""

from __future__ import annotations

import dataclasses
import math

from .ladder import Ladder


def next_rung(ladder: Ladder, on_ladder: int, outgrown_slot: int) -> int:
    """Return the rung that follows a try, given the one ``on_ladder`` that its request alone leads to.

    For example, a trial of 600 that outgrew a slot of 640 goes on to the user's
    1024. Had the slot been 1024, it would go on to 2048.
    """
    return ladder.next_request(outgrown_slot) if on_ladder <= outgrown_slot else on_ladder


@dataclasses.dataclass(frozen=True, slots=True)
class LearnedRequest:
    """The first request of a label's jobs, in proportion to what each of them asks for. Sizes are in MiB."""

    size: int
    of: int
    """The user's request that `size` replaces. A job that asks for twice this gets twice `size`."""

    rungs: int = 0
    """How many rungs of the user's ladder lie above `of`, and not above `size`."""

    @classmethod
    def on_ladder(cls, size: int, of: int, multiplier: float | None) -> LearnedRequest:
        """Return a learned request, with its place on the ladder that begins at ``of``."""
        if multiplier is None or size <= of:
            return cls(size, of)
        # Without the small addition, a size that is exactly a rung could round down to the one below.
        return cls(size, of, math.floor(math.log(size / of, multiplier) + 1e-9))

    def first_request(self, base: int, limit: int, may_lower: bool = True) -> int:
        """Return the request of a job's first try, given its ``requestMemory``."""
        base = min(base, limit)
        scaled = (base * self.size + self.of - 1) // self.of
        return min(scaled if may_lower else max(scaled, base), limit)

    def first_rung(self, base: int, ladder: Ladder) -> int:
        """Return the rung of the user's ladder from which a job climbs, unless its first try is a trial."""
        rung = int(ladder.first_request(base) * ladder.multiplier**self.rungs)
        return min(rung, self.first_request(base, ladder.limit, may_lower=False))

    def as_classad(self) -> str:
        """Return the value of the job attribute ``bps_memory_learned``."""
        return f"[size = {self.size}; of = {self.of}; rungs = {self.rungs}]"
