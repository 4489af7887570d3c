"""``<run>.info.json``: the DAGMan job of the newest attempt."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import re
import urllib.parse
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..files import read_text, write_text

_STAND_IN_PREFIX = "submitted.as."
_GLOBAL_ID = re.compile(r"(?P<schedd>.+?)#(?P<id>\d+\.0)(#\d+)?")


@dataclasses.dataclass(frozen=True, slots=True)
class Info:
    """Where a run was submitted, and with which attributes."""

    schedd: str
    id: str
    ad: Mapping[str, Any]
    is_stand_in: bool = False
    """Whether the file could not be written, so that only the job's id is sure. See `write_info`."""

    @property
    def global_id(self) -> str:
        """``schedd#cluster.proc#time``."""
        return str(self.ad.get("GlobalJobId", ""))


def _stand_ins(path: Path) -> list[Path]:
    return sorted(path.parent.glob(f"{_STAND_IN_PREFIX}*"))


def _read_file(path: Path) -> Info | None:
    try:
        [(schedd, jobs)] = json.loads(read_text(path)).items()
        [(job_id, ad)] = jobs.items()
        return Info(schedd, f"{int(job_id.partition('.')[0])}.0", dict(ad))
    except (OSError, ValueError, AttributeError, TypeError):
        return None


def read_info(path: Path) -> Info | None:
    """Return the record, or `None` if it is missing or damaged."""
    written = _read_file(path)
    for stand_in in _stand_ins(path):
        global_id = urllib.parse.unquote(stand_in.name.removeprefix(_STAND_IN_PREFIX))
        if match := _GLOBAL_ID.fullmatch(global_id):
            ad = {**(written.ad if written else {}), "GlobalJobId": global_id}
            return Info(match["schedd"], match["id"], ad, is_stand_in=True)
    return written


def write_info(path: Path, info: Info) -> None:
    """Replace the record, or raise `OSError`.

    If the file cannot be written, an empty file with the job's global id in its
    name stands in for it. Even a full disk has room for that.
    """
    for old in _stand_ins(path):
        old.unlink()
    try:
        write_text(path, json.dumps({info.schedd: {info.id: dict(info.ad)}}))
    except OSError:
        with contextlib.suppress(OSError):
            path.with_name(_STAND_IN_PREFIX + urllib.parse.quote(info.global_id, safe="#@")).touch()
        raise
