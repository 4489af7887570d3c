"""Attributes, and the submit commands that a user writes by hand."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import Any

from .. import expressions
from ..dag import quoting
from ..errors import BadInputError
from . import yaml_values

_EXPRESSIONS = re.compile(r"requirements|rank|(periodic|on_exit)_\w+|retry_until|leave_in_queue|My\..*")
_NOT_COMMANDS = {"queue", "if", "elif", "else", "endif", "include", "use", "error", "warning"}
_NOTIFICATIONS = ("never", "always", "complete", "error")
# Commands whose attribute we set directly, which would hide them.
_RIVALS = {"max_retries": "my.jobmaxretries", "success_exit_code": "my.jobsuccessexitcode"}


def attributes(what: str, attrs: Mapping[str, Any]) -> dict[str, str]:
    """Return the submit commands that set attributes to these values."""
    for name, value in attrs.items():
        if not re.fullmatch(r"[A-Za-z_]\w*", str(name), re.ASCII):
            yaml_values.refuse(f"A name in {what}", name, "letters, digits and '_'")
        if isinstance(value, float) and not math.isfinite(value):
            yaml_values.refuse(f"{what}.{name}", value, "a finite number")
        yaml_values.text(f"{what}.{name}", value)
    return {f"My.{name}": quoting.attribute(value) for name, value in attrs.items()}


def notification(name: str, when: str) -> dict[str, str]:
    """Ask for mail in a way that DAGMan, which turns it off, cannot undo."""
    if when.lower() not in _NOTIFICATIONS:
        yaml_values.refuse(name, when, "Never, Always, Complete or Error")
    return {"My.JobNotification": str(_NOTIFICATIONS.index(when.lower()))}


def _command(key: str, value: Any) -> dict[str, str]:
    name = f"profile.condor.{key}"
    if key.startswith("+"):
        return attributes("profile.condor", {key[1:]: value})
    if not re.fullmatch(r"[A-Za-z_][\w.]*", key, re.ASCII) or key.lower() in _NOT_COMMANDS:
        raise BadInputError(f"{name} is not a submit command. Remove it.")
    key = "My." + key[3:] if key.lower().startswith("my.") else key.lower()
    text = str(value).lower() if isinstance(value, bool) else yaml_values.text(name, value).strip()
    if key == "notification":
        return notification(name, text)
    if _EXPRESSIONS.fullmatch(key) and text and "$(" not in text:
        text = expressions.checked(text, name)[1:-1]
    if "\n" in text or "\r" in text or text.endswith("\\"):
        yaml_values.refuse(name, value, "one line that does not end in a backslash")
    return {key: text}


def profile_commands(profile: Mapping[str, Any]) -> dict[str, str]:
    """Return a profile as submit commands, in which macros stay macros."""
    return {key: text for item in profile.items() for key, text in _command(*item).items()}


def without(commands: Mapping[str, str], winners: Mapping[str, str]) -> dict[str, str]:
    """Return the commands that the winners do not replace, in any spelling."""
    taken = {key.lower() for key in winners} | {_RIVALS[key] for key in winners if key in _RIVALS}
    return {key: value for key, value in commands.items() if key.lower() not in taken}
