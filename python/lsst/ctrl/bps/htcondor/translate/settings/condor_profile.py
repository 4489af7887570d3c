"""The submit commands and attributes that a user writes by hand.

They come from ``profile.condor`` and from a job's ``attrs``. In the results, a
command's name is in lower case, and an attribute's name begins with ``My.``.
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import Any

from ... import expressions
from ...dag import quoting
from ...errors import BadInputError
from . import yaml_values

CONDITIONS = ("periodic_release", "periodic_remove")
"""The commands for which the user's value and ours can both apply."""

_COMMAND_NAME = re.compile(r"[A-Za-z_][\w.]*", re.ASCII)
_SUBMIT_KEYWORDS = {"queue", "if", "elif", "else", "endif", "include", "use", "warning"}
_OTHER_NAMES = {"stdout": "output", "stderr": "error"}
_TAKES_AN_EXPRESSION = re.compile(
    r"requirements|rank|(periodic|on_?exit)\w+|retry_until|leave_in_queue|My\..*"
)
_QUOTED_TEXT = re.compile(r'"(?P<inside>(?:\\"|[^"])*)"')

# In the order of HTCondor's numbers for them.
_NOTIFICATIONS = ("never", "always", "complete", "error")

# Commands of ours or of the user's, with the attribute that each one sets.
# HTCondor takes the attribute's name as a command too.
_ATTRIBUTE_OF_COMMAND = {
    "max_retries": "jobmaxretries",
    "on_exit_hold": "onexithold",
    "on_exit_hold_reason": "onexitholdreason",
    "on_exit_hold_subcode": "onexitholdsubcode",
    "on_exit_remove": "onexitremove",
    "periodic_release": "periodicrelease",
    "periodic_remove": "periodicremove",
    "request_cpus": "requestcpus",
    "request_disk": "requestdisk",
    "request_memory": "requestmemory",
    "success_exit_code": "jobsuccessexitcode",
}
_COMMAND_OF_SPELLING = {
    spelling: command
    for command, attribute in _ATTRIBUTE_OF_COMMAND.items()
    for spelling in (attribute, f"my.{attribute}")
}


def usual_spelling(key: str) -> str:
    """Return one name for all the ways to write a command.

    For example, ``RequestMemory`` and ``My.RequestMemory`` both give
    ``request_memory``.
    """
    lowered = key.lower()
    return _COMMAND_OF_SPELLING.get(lowered, lowered)


def without_replaced(ours: Mapping[str, str], user_commands: Mapping[str, str]) -> dict[str, str]:
    """Return those of our commands that the user's do not replace, in any spelling."""
    if not user_commands:
        return dict(ours)
    replaced = {usual_spelling(key) for key in user_commands}
    return {key: value for key, value in ours.items() if usual_spelling(key) not in replaced}


def notification_command(setting: str, when: str) -> dict[str, str]:
    """Ask for mail in a way that DAGMan, which turns it off, cannot undo."""
    if when.lower() not in _NOTIFICATIONS:
        yaml_values.refuse(setting, when, "Never, Always, Complete or Error")
    return {"My.JobNotification": str(_NOTIFICATIONS.index(when.lower()))}


def check_attribute(section: str, name: str, value: object) -> None:
    """Refuse a name or a value that no job attribute can have."""
    yaml_values.check_identifier(section, name)
    if isinstance(value, float) and not math.isfinite(value):
        yaml_values.refuse(f"{section}.{name}", value, "a finite number")
    yaml_values.text(f"{section}.{name}", value)


def _inside_quotes(value: object) -> object:
    """Return the text inside a value that is in double quotes. Other values stay.

    People who know submit files write ``'"text"'``, as they would there.
    """
    match = _QUOTED_TEXT.fullmatch(value) if isinstance(value, str) else None
    if match is None:
        return value
    return match["inside"].replace('\\"', '"')


def _command_text(setting: str, key: str, value: object) -> str:
    """Return the value of a submit command, in which macros stay macros."""
    if isinstance(value, bool):
        return str(value).lower()
    text = yaml_values.text(setting, value).strip()
    # An expression with a macro in it cannot be parsed until HTCondor expands it.
    if text and _TAKES_AN_EXPRESSION.fullmatch(key) and "$(" not in text:
        text = expressions.validated(text, setting)
    yaml_values.check_one_line(setting, text)
    return text


def attribute_commands(section: str, attrs: Mapping[str, Any]) -> dict[str, str]:
    """Return the commands that set attributes to numbers, truth values or text."""
    commands = {}
    for name, written in attrs.items():
        check_attribute(section, name, written)
        key = f"My.{name}"
        value = _inside_quotes(written)
        if usual_spelling(key) in CONDITIONS:  # They would mean nothing as text.
            commands[key] = _command_text(f"{section}.{name}", key, value)
        else:
            commands[key] = quoting.attribute(value)
    return commands


def _profile_command(written_key: str, value: Any) -> dict[str, str]:
    """Return the command for one line of ``profile.condor``."""
    if written_key.startswith("+"):
        return attribute_commands("profile.condor", {written_key.removeprefix("+"): value})

    setting = f"profile.condor.{written_key}"
    key = _OTHER_NAMES.get(written_key.lower(), written_key.lower())
    if not _COMMAND_NAME.fullmatch(key) or key in _SUBMIT_KEYWORDS:
        raise BadInputError(f"{setting} is not a submit command. Remove it.")
    if key.startswith("my."):
        key = "My." + written_key[len("my.") :]

    text = _command_text(setting, key, value)
    if key == "notification":
        return notification_command(setting, text)
    return {key: text}


def profile_commands(profile: Mapping[str, Any]) -> dict[str, str]:
    """Return the lines of ``profile.condor`` as submit commands."""
    commands: dict[str, str] = {}
    for key, value in profile.items():
        commands |= _profile_command(key, value)
    return commands
