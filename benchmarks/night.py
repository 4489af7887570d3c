"""Measure what an outage, a hang and a sick machine cost a run that nobody watches.

    python night.py [--htcondor stable|newest] [--default-timings]

It runs one workflow on two private pools side by side, once with the faults and once without, and prints a
JSON line for each run and one for the result. It fails if a run does not succeed, if a fault did not occur,
or if the faults cost too much. What happened is taken from the jobs' own record and from DAGMan's log, not
from the plugin.
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import workflows

from lsst.ctrl.bps import GenericWorkflow, GenericWorkflowExec, GenericWorkflowJob
from lsst.ctrl.bps.htcondor import HTCondorService
from lsst.ctrl.bps.htcondor.sandbox.daemons import RELEASES, Daemons, find_daemons
from lsst.ctrl.bps.htcondor.sandbox.ordinary_user import become_ordinary_user
from lsst.ctrl.bps.htcondor.sandbox.pool import PrivatePool

SLOTS = 6
CHAINS = 48
LABELS = ("isr", "calibrate", "measure")
JOB_SECONDS = 20
OUTAGE_SECONDS = 40
SETTINGS = {"autoRecover": True, "retryWait": 5, "stallTimeout": 30}
HANGING_JOB = f"{LABELS[1]}_{CHAINS // 2}"
GOAL = 1.25
LONGEST_SECONDS = 3600

# The private pool changes these. An empty value stands for HTCondor's own.
TIMINGS = [
    "NEGOTIATOR_INTERVAL",
    "NEGOTIATOR_CYCLE_DELAY",
    "NEGOTIATOR_MIN_INTERVAL",
    "SCHEDD_INTERVAL",
    "SCHEDD_MIN_INTERVAL",
    "SCHEDD_INTERVAL_TIMESLICE",
    "UPDATE_INTERVAL",
    "PERIODIC_EXPR_INTERVAL",
    "PERIODIC_EXPR_TIMESLICE",
    "DAGMAN_USER_LOG_SCAN_INTERVAL",
    "DAGMAN_ABORT_DUPLICATES",
    "DAGMAN_USE_STRICT",
]

MACHINE = """
DAEMON_LIST = $(DAEMON_LIST), {name}
{name} = $(STARTD)
{name}_ARGS = -local-name {name}
{name}_ENVIRONMENT = "_CONDOR_NETWORK_HOSTNAME={name} _CONDOR_STARTER_JOB_ENVIRONMENT=MACHINE={name}"
{name}.STARTD_LOG = $(LOG)/StartLog.{name}
{name}.STARTD_ADDRESS_FILE = $(LOG)/.{name}_address
{name}.EXECUTE = $(LOCAL_DIR)/{name}
"""

JOB = f"""
import os, sys, time

directory, name = sys.argv[1:]

def note(what):
    with open(directory + "/record", "a") as record:
        record.write(what + " " + name + "\\n")

def use_the_file_system():
    if os.path.exists(directory + "/outage"):
        note("outage")
        raise OSError(116, "Stale file handle")

if os.environ.get("MACHINE") == "sick":
    note("sick")
    raise ImportError("libcfitsio.so.10: cannot open shared object file")
use_the_file_system()
time.sleep({JOB_SECONDS / 2})
if os.path.exists(directory + "/hang_" + name):
    os.remove(directory + "/hang_" + name)
    note("hang")
    time.sleep(1e6)
time.sleep({JOB_SECONDS / 2})
use_the_file_system()
note("done")
"""


def make_workflow(directory: Path) -> GenericWorkflow:
    """Return a first job, chains that follow it, a job that gathers them, and a final job."""
    (directory / "job.py").write_text(JOB)
    workflow = workflows.empty_workflow()

    def make(label: str, name: str) -> GenericWorkflowJob:
        job = workflows.make_job(label, 128)
        job.name, job.executable = name, GenericWorkflowExec("python", sys.executable)
        job.arguments = f"-IS {directory / 'job.py'} {directory} {name}"
        return job

    workflow.add_job(make("pipetaskInit", "pipetaskInit"))
    for chain in range(CHAINS):
        parent = "pipetaskInit"
        for label in LABELS:
            workflow.add_job(make(label, f"{label}_{chain}"), parent_names=[parent])
            parent = f"{label}_{chain}"
    workflow.add_job(make("gather", "gather"), parent_names=[f"{LABELS[-1]}_{n}" for n in range(CHAINS)])
    workflow.add_final(make("finalJob", "finalJob"))
    return workflow


def _record(directory: Path) -> list[list[str]]:
    return [line.split() for line in (directory / "record").read_text().split("\n")[:-1]]


def _follow(directory: Path, has_faults: bool) -> float:
    """Wait for the run's end, and return its seconds. The outage begins when a third of the jobs are done."""
    start, end_of_outage = time.monotonic(), None
    log = directory / "run/bench.dag.dagman.log"
    while "Job terminated" not in log.read_text():
        now, done = time.monotonic(), sum(what == "done" for what, _ in _record(directory))
        if now - start > LONGEST_SECONDS:
            raise SystemExit(f"The run in {directory} did not end in {LONGEST_SECONDS} s.")
        if end_of_outage and now >= end_of_outage:
            (directory / "outage").unlink(missing_ok=True)
        elif has_faults and not end_of_outage and 3 * done >= CHAINS * len(LABELS):
            (directory / "outage").touch()
            end_of_outage = now + OUTAGE_SECONDS
        time.sleep(0.5)
    if "(return value 0)" not in log.read_text():
        raise SystemExit(f"The run in {directory} failed.")
    return time.monotonic() - start


def run(directory: Path, daemons: Daemons, timings: str, has_faults: bool) -> dict[str, Any]:
    """Run the workflow on a pool of its own. This takes over the environment of the process."""
    # A sick machine does no work, so the quiet run has nothing in its place.
    machines = ["second", "sick"] if has_faults else ["second"]
    for name in machines:
        (directory / "pool" / name).mkdir(parents=True)
    (directory / "record").touch()
    if has_faults:
        (directory / f"hang_{HANGING_JOB}").touch()
    config = f"{timings}NUM_CPUS = {SLOTS}\n" + "".join(MACHINE.format(name=name) for name in machines)
    with PrivatePool(directory / "pool", config, daemons) as pool:
        os.environ.update(pool.env)
        status = ["condor_status", "-af", "Machine"]
        while len(set(subprocess.check_output(status).split())) <= len(machines):
            time.sleep(1)
        told = ["tee", "-a", str(directory / "told")]
        settings = workflows.make_config(directory / "run", notifyCommand=told, **SETTINGS)
        service, workflow = HTCondorService(settings), make_workflow(directory)
        service.submit(service.prepare(settings, workflow, str(directory / "run")))
        seconds = _follow(directory, has_faults)

    record = _record(directory)
    tries = Counter(what for what, _ in record)
    notices = Counter(json.loads(line)["event"] for line in (directory / "told").read_text().splitlines())
    figures = {"faults": has_faults, "seconds": round(seconds), "tries": tries, "notices": notices}
    print(json.dumps(figures), flush=True)
    if sorted(name for what, name in record if what == "done") != sorted([*workflow, "finalJob"]):
        raise SystemExit(f"The run in {directory} did not do each job's work once.")
    if set(tries) != ({"done", "outage", "hang", "sick"} if has_faults else {"done"}):
        raise SystemExit(f"The run in {directory} did not meet the faults that were planned.")
    if notices["ended"] != 1 or set(notices) != {"ended", *["outage", "outage_over"] * has_faults}:
        raise SystemExit(f"The owner of the run in {directory} was not told what happened.")
    return figures


def main() -> None:
    """Compare the two runs. Their directory stays if anything is wrong."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--htcondor", choices=list(RELEASES))
    parser.add_argument(
        "--default-timings", action="store_true", help="let the pool react as slowly as a site's"
    )
    options = parser.parse_args()

    become_ordinary_user()
    daemons = find_daemons(options.htcondor)
    timings = "".join(f"{name} =\n" for name in TIMINGS) if options.default_timings else ""
    directory = Path(tempfile.mkdtemp(prefix="bps-night-", dir="/var/tmp"))
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as processes:
        runs = [
            processes.submit(run, directory / name, daemons, timings, name == "night")
            for name in ("quiet", "night")
        ]
        quiet, night = (each.result()["seconds"] for each in runs)

    ratio = (night - OUTAGE_SECONDS - SETTINGS["stallTimeout"]) / quiet
    version = ".".join(map(str, daemons.version()))
    print(json.dumps({"htcondor": version, "default_timings": bool(timings), "ratio": round(ratio, 2)}))
    if ratio > GOAL:
        raise SystemExit(f"The ratio is above {GOAL}. The runs are in {directory}.")
    shutil.rmtree(directory)


if __name__ == "__main__":
    main()
