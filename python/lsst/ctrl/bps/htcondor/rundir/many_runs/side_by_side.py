"""Reading finished runs on several cores.

The parser is pure Python, so that takes processes. The helpers are fresh
interpreters. A fork is not safe for a caller that has threads, and the other
ways of `multiprocessing` would run the caller's main script again.

The caller and its helpers share a private directory, in which whoever is free
claims the next run. So the caller works while the helpers are still starting,
and a helper that fails costs only time: the caller reads what it left undone.
"""

from __future__ import annotations

import contextlib
import dataclasses
import json
import operator
import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

from ...errors import PluginError
from ...garbage_collection import in_bulk
from ..dagman.dagfile import Node
from ..events.job_records import JobRecord, Try
from ..layout import Layout, find_layout, size_of
from ..reader import RunReader
from ..run import Job, Run
from ..states.run_status import read_status

BYTES_FOR_A_HELPER = 60_000_000
"""The event logs that take as long to read as a helper takes to start. They are of about 50,000 jobs."""

# The caller needs an eighth of a reading's time to take its result in, so it could not keep up with more.
_MOST_HELPERS = 7
_POLL_SECONDS = 0.02
_PLAN = "plan.json"
_PROGRAM = f"import sys; sys.path[:] = sys.argv[2:]; import {__name__} as this; this.help_out(sys.argv[1])"


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def size_of_node_logs(layout: Layout) -> int:
    """Return the bytes in the event logs of all of a run's DAGs and attempts."""
    patterns = ("*.nodes.log", "subdags/*/*.nodes.log", "backups/*/*.nodes.log")
    logs = (log for pattern in patterns for log in layout.root.glob(pattern))
    return sum(map(size_of, {layout.node_log(layout.dag), *logs}))


def _bytes_if_finished(root: Path) -> int:
    """Return the size of a finished run's event logs, as a measure of the time to read it. Otherwise 0."""
    try:
        layout = find_layout(root)
        return size_of_node_logs(layout) if read_status(layout).is_over else 0
    except (PluginError, OSError):
        return 0


def _by_fields(cls: type) -> Callable[[Any], tuple[type, Any]]:
    fields_of = operator.attrgetter(*(field.name for field in dataclasses.fields(cls)))
    return lambda record: (cls, fields_of(record))


def _save(run: Run, path: Path) -> None:
    """Write a run so that it appears whole, or not at all."""
    with open(f"{path}.part", "wb") as stream:
        pickler = pickle.Pickler(stream, pickle.HIGHEST_PROTOCOL)
        # Each job has one of each. As a call of the constructor they load three times as fast.
        pickler.dispatch_table = {cls: _by_fields(cls) for cls in (Node, Job, JobRecord, Try)}
        pickler.dump(run)
    os.replace(f"{path}.part", path)


def _claim(shared: Path, index: int) -> bool:
    """Say whether this process is the first to ask for a run."""
    try:
        (shared / f"{index}.claimed").mkdir()
    except OSError:
        return False
    return True


@in_bulk()
def help_out(directory: str) -> None:
    """Be a helper: read unclaimed runs until none is left, or the caller has gone."""
    shared = Path(directory)
    plan = json.loads((shared / _PLAN).read_text())
    for index, root in enumerate(plan["roots"]):
        if os.getppid() == plan["caller"] and _claim(shared, index):
            # The caller will meet the same error, and can report it.
            with contextlib.suppress(PluginError, OSError):
                _save(RunReader(root, with_tries=plan["with_tries"]).read(), shared / f"{index}.run")


class _Team:
    """The caller and its helpers. Entering starts them, if there is enough to read, and leaving ends them."""

    def __init__(self, roots: Sequence[Path], *, with_tries: bool) -> None:
        self._with_tries = with_tries
        sizes = {root: size for root in roots if (size := _bytes_if_finished(root))}
        # The largest go first, so that none of them is left to finish alone.
        self._roots = sorted(sizes, key=lambda root: -sizes[root])
        to_share = sum(sizes[root] for root in self._roots[1:])
        self._wanted = min(_cores() - 1, _MOST_HELPERS, len(sizes) - 1, to_share // BYTES_FOR_A_HELPER)
        self._helpers: list[subprocess.Popen[bytes]] = []
        self._cleanup = contextlib.ExitStack()
        self._shared = Path()
        self._runs: dict[Path, Run] = {}

    def __enter__(self) -> Self:
        if self._wanted > 0:
            with contextlib.suppress(OSError):  # With no room for files or processes, the caller reads all.
                self._start_helpers()
        return self

    def __exit__(self, *exc_info: object) -> None:
        for helper in self._helpers:
            helper.kill()
            helper.wait()
        self._cleanup.close()

    def _start_helpers(self) -> None:
        directory = tempfile.TemporaryDirectory(prefix="bps-htcondor-", ignore_cleanup_errors=True)
        self._shared = Path(self._cleanup.enter_context(directory))
        plan = {"caller": os.getpid(), "roots": list(map(str, self._roots)), "with_tries": self._with_tries}
        (self._shared / _PLAN).write_text(json.dumps(plan))
        command = [sys.executable, "-P", "-c", _PROGRAM, str(self._shared), *map(str, sys.path)]
        nowhere = subprocess.DEVNULL
        for _ in range(self._wanted):
            self._helpers.append(subprocess.Popen(command, stdin=nowhere, stdout=nowhere, stderr=nowhere))

    def _collect(self) -> None:
        """Take in the runs that the helpers have finished."""
        for path in self._shared.glob("*.run"):
            with open(path, "rb") as stream:
                self._runs[self._roots[int(path.stem)]] = pickle.load(stream)
            path.unlink()

    @in_bulk()
    def read(self) -> dict[Path, Run]:
        """Read runs until none is unclaimed, and wait for those of the helpers."""
        if not self._helpers:
            return {}
        claimed_by_helpers = set()
        for index, root in enumerate(self._roots):
            self._collect()
            if _claim(self._shared, index):
                with contextlib.suppress(PluginError, OSError):
                    self._runs[root] = RunReader(root, with_tries=self._with_tries).read()
            else:
                claimed_by_helpers.add(root)
        while claimed_by_helpers - self._runs.keys() and any(each.poll() is None for each in self._helpers):
            time.sleep(_POLL_SECONDS)
            self._collect()
        self._collect()
        return {root: run for root, run in self._runs.items() if run.status.is_over}  # Unless restarted.


def read_finished_runs(roots: Sequence[Path], *, with_tries: bool) -> dict[Path, Run]:
    """Read many finished runs side by side, if that is quicker than one by one.

    The caller must read the runs that the result lacks. Among them are those
    whose reading raises an error, and the live ones, which must be checked with
    the schedd as soon as they are read.
    """
    with _Team(roots, with_tries=with_tries) as team:
        return team.read()
