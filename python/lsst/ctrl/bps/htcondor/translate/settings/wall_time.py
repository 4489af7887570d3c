"""A glidein's wall time, which YAML and Slurm read in different ways.

YAML takes an unquoted ``10:00:00`` for a number in base 60, which is 36000. Slurm takes a bare number
for minutes, and would grant 600 hours. `.written_text` puts the text back if bps is submitting a file.
In a configuration that a program has made, nothing tells the two apart.
"""

from __future__ import annotations

import re
from collections.abc import Callable

from ...errors import BadInputError
from . import yaml_values
from .config_lookup import Lookup
from .written_text import is_restored

WALL_TIME = "provisioningMaxWallTime"

# Slurm's forms are M, M:S, H:M:S, D-H, D-H:M and D-H:M:S, and two words for no limit.
_SLURM_TIME = re.compile(r"(\d+-)?\d+(:\d+){0,2}|infinite|unlimited", re.ASCII | re.IGNORECASE)

_MINUTES_OF_CM_SERVICE = 3600
"""The bare number that Rubin's campaign tool writes."""


def read_wall_time(lookup: Lookup, warn: Callable[[str], None]) -> str:
    """Return the wall time as text for Slurm, or "" if it is not set.

    Parameters
    ----------
    lookup : `Lookup`
        The settings, as the ``provisioning`` section sees them.
    warn : `~collections.abc.Callable`
        Called with a message if the time is the one doubtful number that is accepted.

    Raises
    ------
    BadInputError
        Raised if the value is no time that Slurm can read, or a number that
        YAML may have made of a time.
    """
    text = lookup.text(WALL_TIME).strip()
    if not text:
        return ""
    if not _SLURM_TIME.fullmatch(text):
        wanted = 'a time in quotes, such as "10:00:00" for ten hours or "2-00:00:00" for two days'
        yaml_values.refuse(WALL_TIME, lookup.value(WALL_TIME), wanted)
    if is_restored(lookup):
        return text

    for name, number in lookup.sources(WALL_TIME):
        # The least that YAML makes of a time with a colon is 60, from 1:00.
        if isinstance(number, int) and number >= 60:
            setting = name if name == WALL_TIME else f"{name}, which {WALL_TIME} refers to,"
            doubt = (
                f"{setting} is the bare number {number}, which Slurm reads as {number} minutes. "
                f"YAML also makes this number of an unquoted {_in_base_60(number)}. Use quotes to say "
                f'which you mean: "{number}" or "{_in_base_60(number)}".'
            )
            if number != _MINUTES_OF_CM_SERVICE:
                raise BadInputError(doubt)
            warn(doubt)
    return text


def _in_base_60(number: int) -> str:
    """Return the time that YAML reads as a number, such as 10:00:00 for 36000 and 30:00 for 1800."""
    minutes, seconds = divmod(number, 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}:{minutes:02}:{seconds:02}"
    return f"{minutes}:{seconds:02}"
