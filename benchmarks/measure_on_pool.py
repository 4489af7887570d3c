"""Measure what the installed plugin's runs cost on a pool; print a JSON line.

    python measure_on_pool.py start|short|summary DIR JOBS

Run it inside an empty private pool, as compare.py does.
"""

from __future__ import annotations

import json
import re
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import workflows
from measure import memory_mib, timed

from lsst.ctrl.bps.htcondor import HTCondorService


def _submit(path: Path, workflow: Any, **settings: Any) -> float:
    config = workflows.make_config(path, **settings)
    service = HTCondorService(config)
    prepared = service.prepare(config, workflow, str(path))
    start = time.monotonic()
    service.submit(prepared)
    return start


def _until(condition: Callable[[], bool], pause: float = 0.1) -> None:
    end = time.monotonic() + 1800
    while not condition():
        if time.monotonic() > end:
            raise SystemExit("The pool did not get there in half an hour.")
        time.sleep(pause)


def _has(path: Path, text: str) -> bool:
    return path.exists() and text in path.read_text()


def start(path: Path, size: int) -> dict[str, float]:
    """Time from ``submit`` to DAGMan's first job, and DAGMan's memory then."""
    begun = _submit(path, workflows.campaign(size, path))
    _until(lambda: _has(path / "bench.dag.nodes.log", "Job submitted"))
    seconds = time.monotonic() - begun
    pid = re.findall(r"PID = (\d+)", (path / "bench.dag.dagman.out").read_text())[0]
    return {"seconds": seconds, "dagman_mib": memory_mib("VmHWM", pid)}


def short(path: Path, size: int) -> dict[str, float]:
    """Time a run of jobs that do nothing."""
    begun = _submit(path, workflows.independent(size, path, lambda index: 128))
    _until(lambda: _has(path / "bench.dag.dagman.log", "Job terminated"))
    if not _has(path / "bench.dag.dagman.log", "(return value 0)"):
        raise SystemExit("The run failed.")
    return {"seconds": time.monotonic() - begun}


def summary(path: Path, size: int) -> dict[str, float]:
    """Time the summary report while jobs that fit no slot fill the queue."""
    limits = {"DAGMAN_MAX_JOBS_IDLE": 10 * size, "DAGMAN_MAX_SUBMITS_PER_INTERVAL": 1000}
    _submit(path, workflows.independent(size, path, lambda index: 400_000), wmsConfig=limits)
    count = ["condor_q", "-totals", "-constraint", "JobStatus == 1"]
    _until(lambda: f"{size} idle" in subprocess.run(count, capture_output=True, text=True).stdout, pause=3)
    (runs, _), figures = timed(lambda: HTCondorService({}).report())
    pending = sum(n for state, n in (runs[0].job_state_counts or {}).items() if state.name == "PENDING")
    return {"seconds": figures["seconds"], "pending": pending}


if __name__ == "__main__":
    name, directory, jobs = sys.argv[1:]
    Path(directory).mkdir(parents=True)
    print(
        json.dumps(
            {"start": start, "short": short, "summary": summary}[name](Path(directory).resolve(), int(jobs))
        )
    )
