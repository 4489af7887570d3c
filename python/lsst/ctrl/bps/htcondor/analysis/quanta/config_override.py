"""What ``rescue --config`` and ``--config-file`` ask for."""

from __future__ import annotations

import dataclasses


@dataclasses.dataclass(frozen=True, slots=True)
class ConfigOverride:
    """A change to a task's configuration: a field's new value, or, without a field, the name of a file."""

    task: str
    field: str | None
    value: str
