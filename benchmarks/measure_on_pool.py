"""Measure what the installed plugin's runs cost on a pool; print a JSON line.

    python measure_on_pool.py start|short|summary|retry|queue|queue-getenv DIR JOBS

Run it inside an empty private pool, as compare.py does.
"""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import htcondor2
import workflows
from dagman_files import DIALECTS, job_events
from measure import memory_mib, timed

from lsst.ctrl.bps import GenericWorkflowExec
from lsst.ctrl.bps.htcondor import HTCondorService

# 100 KB, as a shell with the LSST stack has: many short variables, and a few long search paths.
STACK_VARIABLES = {
    f"PACKAGE{index:03}_DIR": f"/stack/{index:03}/".ljust(184, "x") for index in range(300)
} | {f"SEARCH_PATH{index}": "/stack/lib:".ljust(9986, "x") for index in range(4)}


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


def retry(path: Path, size: int) -> dict[str, float]:
    """Time one retry, and three in a row, until DAGMan has read a log with all jobs and is at work again."""
    workflow = workflows.independent(size, path, lambda index: 128)
    names = list(workflow)
    keeper = workflows.make_job("keeper", 400_000)  # It fits no slot, and keeps DAGMan from submitting more.
    keeper.priority = "1"
    workflow.add_job(keeper)
    defaults = {"DAGMAN_USER_LOG_SCAN_INTERVAL": 5, "DAGMAN_ABORT_DUPLICATES": True}
    _submit(path, workflow, wmsConfig={"DAGMAN_MAX_JOBS_SUBMITTED": 1, **defaults})
    log, output = path / "bench.dag.nodes.log", path / "bench.dag.dagman.out"
    _until(lambda: _has(log, "Job submitted"))

    def operate(command: str, *words: str) -> None:
        program = Path(sys.executable).with_name("bps-htcondor")
        subprocess.run([program, command, path, *words], check=True, stdout=subprocess.DEVNULL)

    def wait_for_dagman() -> None:
        """Wait until a DAGMan that starts from now on has read its log."""
        with open(output, "rb") as stream:
            stream.seek(0, os.SEEK_END)
            _until(lambda: b"done with RECOVERY" in stream.read(), pause=0.5)

    operate("pause")
    note = DIALECTS["25.14" if "DAGNodeName" in log.read_text() else "23.9"]
    with open(log, "a") as stream:
        for index, name in enumerate(names):
            stream.write(job_events(1000 + index, note.format(name), "failed" if index < 4 else "done"))
    operate("resume")
    wait_for_dagman()

    figures = {}
    for title, jobs in (("seconds_for_one", names[:1]), ("seconds_for_three", names[1:4])):
        begun = time.monotonic()
        for job in jobs:
            operate("retry", "--job", job)
        wait_for_dagman()
        figures[title] = time.monotonic() - begun
    return figures


def _lacks_variables(record: Path) -> bool:
    """Say whether a job, which copied its environment to this file, missed any of ours."""
    entries = set(os.fsdecode(record.read_bytes()).split("\0"))
    return any(f"{name}={value}" not in entries for name, value in STACK_VARIABLES.items())


def queue(path: Path, size: int, **settings: Any) -> dict[str, float]:
    """Measure how much the schedd's queue log grows per job, from a run's submission to its end."""
    os.environ.update(STACK_VARIABLES)
    # The published plugin's jobs get the shell's variables only where the site has set this.
    os.environ["_CONDOR_DAGMAN_MANAGER_JOB_APPEND_GETENV"] = "TRUE"
    htcondor2.reload_config()
    records = [path / f"seen{index}" for index in range(size)]
    workflow = workflows.empty_workflow()
    for index, record in enumerate(records):
        job = workflows.make_job("isr", 128, visit=index // 100, detector=index % 100)
        job.executable = GenericWorkflowExec("cp", "/bin/cp")
        job.arguments = f"/proc/self/environ {record}"
        workflow.add_job(job)

    spool = subprocess.run(["condor_config_val", "SPOOL"], capture_output=True, text=True, check=True)
    # The schedd compacts its log by replacing the file, which would make the log look smaller.
    log = Path(spool.stdout.strip()) / "job_queue.log"
    before = log.stat()
    _submit(path, workflow, **settings)
    _until(lambda: _has(path / "bench.dag.dagman.log", "Job terminated"))
    after = log.stat()

    if not _has(path / "bench.dag.dagman.log", "(return value 0)"):
        raise SystemExit("The run failed.")
    if any(map(_lacks_variables, records)):
        raise SystemExit("The environment did not reach every job, so the figure would mean nothing.")
    if after.st_ino != before.st_ino:
        raise SystemExit("The schedd compacted its queue log during the run. Measure fewer jobs.")
    return {"kb_per_job": (after.st_size - before.st_size) / size / 1000}


def queue_with_getenv(path: Path, size: int) -> dict[str, float]:
    """Measure the same as `queue`, with environmentFile off."""
    return queue(path, size, environmentFile=False)


if __name__ == "__main__":
    name, directory, jobs = sys.argv[1:]
    Path(directory).mkdir(parents=True)
    measures: dict[str, Callable[[Path, int], dict[str, float]]] = {
        "start": start,
        "short": short,
        "summary": summary,
        "retry": retry,
        "queue": queue,
        "queue-getenv": queue_with_getenv,
    }
    print(json.dumps(measures[name](Path(directory).resolve(), int(jobs))))
