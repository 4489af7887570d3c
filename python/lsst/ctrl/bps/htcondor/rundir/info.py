"""``<run>.info.json``: the DAGMan job of the newest attempt."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..files import read_text, write_text


@dataclasses.dataclass(frozen=True, slots=True)
class Info:
    """Where a run was submitted, and with which attributes."""

    schedd: str
    id: str
    ad: Mapping[str, Any]

    @property
    def global_id(self) -> str:
        """``schedd#cluster.proc#time``."""
        return str(self.ad.get("GlobalJobId", ""))


def read_info(path: Path) -> Info | None:
    """Return the record, or `None` if the file is missing or damaged."""
    try:
        [(schedd, jobs)] = json.loads(read_text(path)).items()
        [(job_id, ad)] = jobs.items()
        return Info(schedd, f"{int(job_id.partition('.')[0])}.0", dict(ad))
    except (OSError, ValueError, AttributeError, TypeError):
        return None


def write_info(path: Path, info: Info) -> None:
    """Replace the record."""
    write_text(path, json.dumps({info.schedd: {info.id: dict(info.ad)}}))
