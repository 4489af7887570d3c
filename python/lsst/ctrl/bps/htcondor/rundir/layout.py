"""Finding a run's files. They go by pattern, as the run's name may differ."""

from __future__ import annotations

import dataclasses
import json
import os
import re
from pathlib import Path

from .. import conventions
from ..errors import BadInputError
from ..files import read_part, read_text
from .dagman.dagman_output import moved_node_log

RESTART_NOTE = "restart.pending"

_OF_A_DAG = re.compile(r"(.+\.dag)(?:\.dagman\.log|\.dagman\.out|\.nodes\.log|\.condor\.sub)?")


def size_of(path: Path) -> int:
    """Return a file's size, 0 if it is missing."""
    try:
        return path.stat().st_size
    except OSError:
        return 0


@dataclasses.dataclass(frozen=True, slots=True)
class Layout:
    """Where the files of a run's current attempt are."""

    root: Path
    dag: Path
    """The top DAG file."""

    unfinished_backup: Path | None = None
    """Holds the attempt's files if a restart moved them and never submitted."""

    @property
    def dagman_log(self) -> Path:
        """The event log of the DAGMan jobs of all attempts."""
        return dagman_log_of(self.dag)

    @property
    def info(self) -> Path:
        """The record of the DAGMan job."""
        path = self.dag.with_suffix(".info.json")
        if os.path.exists(path):
            return path
        return min(self.root.glob("*.info.json"), default=path)

    def in_backup(self, backup: Path, path: Path) -> Path:
        """Return the place of one of the run's files in a backup."""
        return backup / os.path.relpath(path, self.root)

    def file(self, dag: Path, suffix: str) -> Path:
        """Return one of DAGMan's files for a DAG, such as ``.nodes.log``."""
        path = attempt_file(dag, suffix)
        if self.unfinished_backup and not os.path.exists(path):
            return self.in_backup(self.unfinished_backup, path)
        return path

    def output(self, dag: Path) -> Path:
        """Return the file in which a DAG's DAGMan says what it does."""
        return self.file(dag, ".dagman.out")

    def node_log(self, dag: Path) -> Path:
        """Return the event log of a DAG's nodes, wherever ``DAGMAN_DEFAULT_NODE_LOG`` has put it."""
        usual = self.file(dag, ".nodes.log")
        if os.path.exists(usual):
            return usual
        moved = moved_node_log(self.output(dag), dag.parent)
        return usual if moved is None or moved == attempt_file(dag, ".nodes.log") else moved

    def backups(self) -> list[Path]:
        """Return the directories of earlier attempts, oldest first."""
        found = (path for path in self.root.glob("backups/[0-9]*") if path.name.isdecimal())
        return sorted((path for path in found if path != self.unfinished_backup), key=lambda p: int(p.name))


def dagman_log_of(dag: Path) -> Path:
    """Return the event log of a DAG's own DAGMan jobs."""
    return Path(f"{dag}.dagman.log")


def attempt_file(dag: Path, suffix: str) -> Path:
    """Return where DAGMan writes one of its files for a DAG."""
    return dag.with_suffix(suffix) if suffix == ".node_status" else Path(f"{dag}{suffix}")


def rescue_files(dag: Path) -> list[Path]:
    """Return a DAG's rescue files; DAGMan uses the last."""
    pattern = re.compile(re.escape(dag.name) + r"\.rescue\d{3}")
    return [dag.parent / name for name in sorted(os.listdir(dag.parent)) if pattern.fullmatch(name)]


def has_dag(root: Path) -> bool:
    """Say whether a path is a directory with a DAG file, or with what DAGMan wrote for one."""
    return root.is_dir() and any(map(_OF_A_DAG.fullmatch, os.listdir(root)))


def _top_dag(root: Path) -> Path:
    try:
        names = set(os.listdir(f"{root}/."))  # The dot needs the right to enter it, too.
    except OSError as error:
        raise BadInputError(f"Cannot read the run directory {root}: {error.strerror}.") from None
    dags = {match[1] for name in names if (match := _OF_A_DAG.fullmatch(name))}
    if not dags:
        raise BadInputError(
            f"{root} is not a run directory: it has no .dag file. Give the 'Submit dir' of a run."
        )
    control = f"{conventions.CONTROL_SUFFIX}.dag"

    def rank(dag: str) -> tuple[bool, bool, bool, str]:
        """Prefer a batch submission's control DAG, then one that was submitted, then one that exists."""
        return dag.endswith(control), f"{dag.removesuffix('.dag')}.info.json" in names, dag in names, dag

    return root / max(dags, key=rank)


def quantum_graph_files(root: Path) -> set[Path]:
    """Return the quantum graphs in a run directory. A run of pipeline tasks has one."""
    paths = {*root.glob("*.qg"), *root.glob("*.qgraph")}
    # Where bps changes a graph that the user brought, it keeps a copy beside it.
    return paths - {path.with_stem(f"{path.stem}_orig") for path in paths}


def format_version(dag: Path) -> int:
    """Return the format of a DAG file. It is 0 if another package wrote the file, or if it cannot be read."""
    first_line = read_part(dag, 0, 100).decode(errors="replace").partition("\n")[0]
    mark, _, version = first_line.partition(" ")
    return int(version) if mark == conventions.FORMAT_MARK and version.strip().isdecimal() else 0


def find_layout(path: str | Path) -> Layout:
    """Return the layout of a run directory, or say why it is none."""
    root = Path(os.path.realpath(path))
    layout = Layout(root, _top_dag(root))
    if (version := format_version(layout.dag)) > conventions.FORMAT_VERSION:
        raise BadInputError(f"{root} has format {version}, from a newer release. Upgrade this plugin.")
    try:
        note = json.loads(read_text(root / RESTART_NOTE))
        # The schedd logs a submission, so a log that has not grown saw none.
        if size_of(layout.dagman_log) <= note["log_size"]:
            return Layout(root, layout.dag, root / "backups" / f"{note['backup']:03d}")
    except (OSError, ValueError, KeyError, TypeError):
        pass
    return layout
