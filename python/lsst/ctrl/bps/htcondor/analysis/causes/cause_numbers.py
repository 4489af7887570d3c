"""The numbers by which commands name causes."""

from __future__ import annotations

import dataclasses
import enum
import hashlib
import json

from .findings import Finding

# Every number has six digits, and none starts with a zero that a spreadsheet would drop.
_LOWEST = 100_000
_HOW_MANY = 900_000


def _identity(value: object) -> object:
    """Return the parts of a finding that decide whether two are equal, as plain data.

    A field without a value is left out, so that a new optional field changes no existing number.
    """
    if isinstance(value, enum.Enum):
        return value.name
    if not dataclasses.is_dataclass(value):
        return value
    fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.compare}
    return {name: _identity(each) for name, each in fields.items() if each is not None}


def number_of(finding: Finding) -> int:
    """Return the number of a cause. It is a hash of the finding, and depends on nothing else."""
    text = json.dumps([type(finding).__name__, _identity(finding)], sort_keys=True)
    return _LOWEST + int.from_bytes(hashlib.sha256(text.encode()).digest()) % _HOW_MANY
