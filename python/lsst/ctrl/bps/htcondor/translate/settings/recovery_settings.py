"""Reading ``autoRecover``, ``retryRules`` and their times."""

from __future__ import annotations

import re
from collections.abc import Mapping

from lsst.daf.butler import Config

from ...errors import BadInputError
from ...memory.recovery import Recovery, RetryRule
from ...monitor.portable_patterns import why_not_portable
from . import yaml_values
from .config_lookup import Lookup

_TIMES = {"first_wait": "retryWait", "patience": "retryPatience", "stall_timeout": "stallTimeout"}
_EXAMPLE = "[{match: 'server is busy'}, {match: 'Bad seed', retries: 2}]"


def _pattern(name: str, written: object) -> str:
    """Return a regular expression as it was written. Its braces and dollars refer to nothing."""
    if type(written) not in (str, int) or not str(written).strip():
        yaml_values.refuse(name, written, "a regular expression in single quotes")
    pattern = str(written).strip("\n")  # A block of YAML ends with a line break.
    try:
        re.compile(pattern)
        reason = why_not_portable(pattern)
    except (re.error, RecursionError, OverflowError, ValueError) as error:
        raise BadInputError(
            f"{name} is not a valid regular expression: {error} in {pattern!r}. To match a character such as"
            " ( or [, put a backslash before it."
        ) from None
    if reason:
        raise BadInputError(f"{name} cannot be {pattern!r}, because {reason}. Write it without that.")
    return pattern


def _rules(written: object) -> tuple[RetryRule, ...]:
    if written is False or yaml_values.is_unset(written):
        return ()
    rules = []
    for number, each in enumerate(written if isinstance(written, list | tuple) else [written], start=1):
        if not isinstance(each, Mapping):
            yaml_values.refuse("retryRules", written, f"a list such as {_EXAMPLE}")
        fields = each.toDict() if isinstance(each, Config) else dict(each)
        name = f"rule {number} of retryRules"
        if unknown := fields.keys() - {"match", "retries"}:
            raise BadInputError(
                f"There is no key {min(map(str, unknown))!r} for {name}. A rule has 'match' and may have"
                f" 'retries', as in {_EXAMPLE}."
            )
        retries = yaml_values.integer(f"'retries' in {name}", fields.get("retries"))
        rules.append(RetryRule(_pattern(f"'match' in {name}", fields.get("match")), retries))
    return tuple(rules)


def read_recovery(lookup: Lookup) -> Recovery | None:
    """Return the recovery that a label's settings ask for, if any. A wrong setting is refused even so."""
    times = {}
    for field, name in _TIMES.items():
        written = lookup.value(name)
        seconds = yaml_values.seconds(name, written)
        if seconds == 0:
            yaml_values.refuse(name, written, "at least 1 second")
        if seconds:
            times[field] = seconds
    recovery = Recovery(lookup.flag("autoRecover"), _rules(lookup.raw("retryRules")), **times)
    return recovery if recovery.is_automatic or recovery.rules else None
