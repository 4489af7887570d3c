"""What a DAG's jobs did before the latest restart, from the logs in ``backups/``."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from ..dagman.dagfile import DagFile, Kind
from ..events.event_log import EventLog
from ..events.job_records import SUCCEEDED, JobRecord
from ..layout import Layout, attempt_file


@dataclasses.dataclass(frozen=True, slots=True)
class Successes:
    """The jobs that succeeded in earlier attempts, by node."""

    done: dict[str, JobRecord] = dataclasses.field(default_factory=dict)
    without_post: dict[str, JobRecord] = dataclasses.field(default_factory=dict)
    """Those whose POST scripts did not run to their end."""


def earlier_logs(layout: Layout, backups: Iterable[Path], dag: Path) -> list[Path]:
    """Return the places of a DAG's event logs, for each earlier attempt in which it ran, oldest first."""
    logs = []
    for backup in backups:
        suffixes = (".nodes.log", ".dagman.out", ".node_status")
        files = [layout.in_backup(backup, attempt_file(dag, suffix)) for suffix in suffixes]
        if any(map(os.path.exists, files)):
            logs.append(files[0])
    return logs


def earlier_successes(file: DagFile, logs: Sequence[EventLog]) -> Successes:
    """Return the jobs that a DAG's earlier logs show to have succeeded."""
    done: dict[str, JobRecord] = {}
    without_post: dict[str, JobRecord] = {}
    for log in logs:
        for node, record in log.jobs.by_node.items():
            real_job = without_post.pop(node, None)
            if real_job and record.is_stand_in:
                record = dataclasses.replace(real_job, post_exit=record.post_exit)
            if record.state is not SUCCEEDED:
                continue
            post = record.post_exit
            if node not in file.with_post or (post and post.is_success):
                done[node] = record
            elif post is None or post.by_signal:
                without_post[node] = record
    payload = {node.node for node in file.nodes if node.kind is Kind.PAYLOAD} if without_post else set()
    return Successes(done, {node: record for node, record in without_post.items() if node in payload})
