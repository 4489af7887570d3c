"""The data ids of jobs, for those that are shown."""

from __future__ import annotations

import contextlib
from collections.abc import Collection

from ..conventions import DATA_IDS_SUFFIX
from ..files import open_text
from .run import Job, Run

# bps keeps these among a job's tags, beside its data id.
_BOOKKEEPING = ("label=", "node_number=")


def _without_bookkeeping(tags: str) -> str:
    return ", ".join(tag for tag in tags.split(", ") if not tag.startswith(_BOOKKEEPING))


def read_data_ids(run: Run, jobs: Collection[Job]) -> dict[str, str]:
    """Return data ids by node. Where a run records none, a job's directory stands in."""
    found = {}
    for job in jobs:
        below_jobs = job.node.output_directory.removeprefix(f"{run.path}/").split("/")[1:]
        found[job.node.node] = "/".join(part for part in below_jobs if part != job.node.label)
    if not found:
        return {}
    for path in run.path.glob(f"*{DATA_IDS_SUFFIX}"):
        with contextlib.suppress(OSError), open_text(path) as stream:
            for line in stream:
                node, _, data_id = line.partition("\t")
                if node in found:
                    found[node] = _without_bookkeeping(data_id.rstrip("\n"))
    return found
