"""The data ids of jobs, for the few that are shown."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection

from ..conventions import DATA_IDS_SUFFIX
from ..files import open_text
from .run import Job, Run


def read_data_ids(run: Run, jobs: Collection[Job]) -> dict[str, str]:
    """Return data ids by node. Where a run records none, its directories hint."""
    found = {}
    for job in jobs:
        below = os.path.relpath(job.node.output_directory, run.layout.root).split("/")[1:]
        found[job.node.node] = "/".join(part for part in below if part != job.node.label)
    for path in run.layout.root.glob(f"*{DATA_IDS_SUFFIX}") if found else ():
        with contextlib.suppress(OSError), open_text(path) as stream:
            for line in stream:
                node, _, data_id = line.partition("\t")
                if node in found:
                    found[node] = data_id.rstrip("\n")
    return found
