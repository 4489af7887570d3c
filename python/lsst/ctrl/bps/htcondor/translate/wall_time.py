"""A glidein's wall time, which YAML and Slurm read in different ways.

YAML takes an unquoted ``10:00:00`` for a number in base 60, so we receive 36000. Slurm takes a bare
number for minutes, and would grant 600 hours. Such numbers cannot be refused, because campaign
tools write them on purpose. So we look up what the user wrote, and warn if that leaves a doubt.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from pathlib import Path

import yaml

from . import yaml_values
from .config_lookup import Lookup

WALL_TIME = "provisioningMaxWallTime"

# Slurm's forms are M, M:S, H:M:S, D-H, D-H:M and D-H:M:S, and two words for no limit.
_SLURM_TIME = re.compile(r"(\d+-)?\d+(:\d+){0,2}|infinite|unlimited", re.ASCII | re.IGNORECASE)


def read_wall_time(lookup: Lookup, warn: Callable[[str], None]) -> str:
    """Return the wall time as text for Slurm, or "" if it is not set.

    Parameters
    ----------
    lookup : `Lookup`
        The settings, as the ``provisioning`` section sees them.
    warn : `~collections.abc.Callable`
        Called with a message if YAML may have changed the time's meaning.

    Raises
    ------
    BadInputError
        Raised if the value is no time that Slurm can read.
    """
    text = lookup.text(WALL_TIME).strip()
    if not text:
        return ""
    if not _SLURM_TIME.fullmatch(text):
        wanted = 'a time in quotes, such as "10:00:00" for ten hours or "2-00:00:00" for two days'
        yaml_values.refuse(WALL_TIME, lookup.get(WALL_TIME), wanted)

    # A reference such as "{hours}" gives digits as text, though YAML may have made them.
    is_quoted = lookup.raw(WALL_TIME) == text
    if is_quoted or not text.isdecimal():
        return text

    number = int(text)
    written = _as_written(lookup, number)
    if written != text:
        warn(
            f"{WALL_TIME}: {written} has no quotes, so YAML read it as the number {number}. "
            f'Slurm gets {written}, as you wrote it. To be rid of this warning, write "{written}".'
        )
        return written
    # The least that YAML makes of a time with a colon is 60, from 1:00.
    if number >= 60:
        warn(
            f"{WALL_TIME} is the bare number {number}, which Slurm reads as {number} minutes. "
            f"YAML also makes this number of an unquoted {_in_base_60(number)}. Use quotes to say "
            f'which you mean: "{number}" or "{_in_base_60(number)}".'
        )
    return text


def _in_base_60(number: int) -> str:
    """Return the time that YAML reads as a number, such as 10:00:00 for 36000 and 30:00 for 1800."""
    minutes, seconds = divmod(number, 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}:{minutes:02}:{seconds:02}"
    return f"{minutes}:{seconds:02}"


def _as_written(lookup: Lookup, number: int) -> str:
    """Return how the submit YAML spells a wall time, or the number's digits if that is not known.

    bps keeps no text of the YAML in its configuration, but it copies the submit file into the run
    directory. It does not copy the files that this one includes.
    """
    directory = Path(str(lookup.raw("submitPath")))
    # bps also saves the whole configuration there, with the numbers that YAML has made.
    saved_by_bps = f"{lookup.raw('uniqProcName')}_config.yaml"
    spellings: set[str] = set()
    for path in (*directory.glob("*.yaml"), *directory.glob("*.yml")):
        if path.name != saved_by_bps:
            spellings.update(text for text in _unquoted_times(path) if yaml.safe_load(text) == number)
    return spellings.pop() if len(spellings) == 1 else str(number)


def _unquoted_times(path: Path) -> Iterator[str]:
    """Yield the text of each wall time that a YAML file gives without quotes."""
    try:
        text = path.read_text()
        tokens = list(yaml.scan(text)) if WALL_TIME in text else []
    except (OSError, UnicodeError, yaml.YAMLError):
        return
    # A setting is three tokens in a row: its name, the colon, and its value.
    for name, colon, value in zip(tokens, tokens[1:], tokens[2:], strict=False):
        if not isinstance(name, yaml.ScalarToken) or name.value != WALL_TIME:
            continue
        if not isinstance(colon, yaml.ValueToken) or not isinstance(value, yaml.ScalarToken):
            continue
        if value.plain and _SLURM_TIME.fullmatch(value.value):
            yield value.value
