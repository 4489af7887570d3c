"""The option ``--since``: a time, given as a duration, a time of day or a date."""

from __future__ import annotations

import datetime
import re
import time

import click

from ..units import clock_time

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION = re.compile(r"(\d+(?:\.\d+)?)([smhd])")
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d")


def _moment(text: str, now: float) -> float:
    if duration := _DURATION.fullmatch(text):
        return now - float(duration[1]) * _SECONDS[duration[2]]
    if not _TIME_OF_DAY.match(text):
        return datetime.datetime.fromisoformat(text).timestamp()
    clock = datetime.time.fromisoformat(text if text[2] == ":" else f"0{text}")
    today = datetime.datetime.fromtimestamp(now, clock.tzinfo).date()
    candidates = (
        # A time in the hour that autumn repeats has two folds.
        datetime.datetime.combine(day, clock.replace(fold=fold)).timestamp()
        for day in (today - datetime.timedelta(days=1), today)
        for fold in (0, 1)
    )
    return max(each for each in candidates if each <= now)


def parse_since(text: str, now: float) -> float:
    """Return the moment that a text means, in seconds since 1970, or raise `click.BadParameter`."""
    try:
        moment = _moment(text.strip(), now)
    except (ValueError, OverflowError, OSError):
        raise click.BadParameter(
            f"{text!r} is not a time. Give a duration such as 8h, 90m or 2d, a time of day such as 08:00,"
            " or a date and time such as 2026-03-04T08:00."
        ) from None
    if moment > now:
        raise click.BadParameter(f"{text!r} is in the future. It is now {clock_time(now)} in your time zone.")
    if moment < 0:
        raise click.BadParameter(f"{text!r} is before 1970. Give a later time.")
    return moment


since_option = click.option(
    "--since",
    metavar="TIME",
    callback=lambda _context, _option, text: None if text is None else parse_since(text, time.time()),
    help="Begin with what is new since then, such as 8h, 08:00 or 2026-03-04T08:00.",
)
