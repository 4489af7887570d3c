"""Measure what ``learnMemory`` gains on a real pool that is short of memory, and what it costs.

    python learning.py [--htcondor stable|newest] [too-much] [too-little] [size]

It starts a private pool, and prints a JSON line for each run and each result.
The pool samples memory as rarely as a site's does. The jobs really allocate their memory, for a moment.
The pool has no cgroups, so a job that outgrows its slot sends itself the SIGKILL that the kernel would.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import workflows
from dagman_files import write_dagman_files
from measure import memory_mib

from lsst.ctrl.bps import GenericWorkflowExec
from lsst.ctrl.bps.htcondor import HTCondorService
from lsst.ctrl.bps.htcondor.sandbox.daemons import RELEASES, find_daemons
from lsst.ctrl.bps.htcondor.sandbox.ordinary_user import become_ordinary_user
from lsst.ctrl.bps.htcondor.sandbox.pool import PrivatePool

# Memory for 8 jobs at their need, and cores for twice as many.
POOL = "MEMORY = 2048\nNUM_CPUS = 16\n"
NEED_MIB = 240
JOB_SECONDS = 5
INTERVAL_SECONDS = 5
# With Python's own 10 MiB, this comes to just under the need.
ALLOCATED_MIB = (190, 225)
JOB = f"""
import os, re, sys, time

def number(path, name):
    return int(re.search(rf"(?m)^{{name}}\\W+(\\d+)", open(path).read())[1])

time.sleep({JOB_SECONDS / 2})
ballast = b"x" * (int(sys.argv[1]) << 20)
with_monitor = sum(number(f"/proc/{{each}}/status", "VmRSS") for each in (os.getpid(), os.getppid()))
if with_monitor > 1024 * number(os.environ["_CONDOR_MACHINE_AD"], "Memory"):
    os.kill(os.getpid(), 9)
del ballast
time.sleep({JOB_SECONDS / 2})
"""

# A job's limit is its slot, and the pool hands a slot on to the next job that fits. Without this, jobs that
# ask for too little would live on in the slots of those that have climbed, with or without learning.
OWN_SLOT = "TARGET.DynamicSlot =!= true || TARGET.TotalSlotMemory <= quantize(RequestMemory, {128})"

LARGE_RUN = 100_000
LOOKS = 4


def run(path: Path, jobs: int, request: int, learn: bool) -> dict[str, Any]:
    """Run independent jobs of one label. The figures come from HTCondor's logs, and not from the plugin."""
    path.mkdir()
    (path / "job.py").write_text(JOB)
    sizes = random.Random(1)
    workflow = workflows.empty_workflow()
    for index in range(jobs):
        job = workflows.make_job("measure", request, detector=index)
        job.executable = GenericWorkflowExec("python", sys.executable)
        job.arguments = f"-IS {path / 'job.py'} {sizes.randint(*ALLOCATED_MIB)}"
        if request < NEED_MIB:
            job.profile = {"condor": {"requirements": OWN_SLOT}}
        workflow.add_job(job)
    config = workflows.make_config(path, learnMemory=learn, learnMemoryInterval=INTERVAL_SECONDS)
    service = HTCondorService(config)
    prepared = service.prepare(config, workflow, str(path))

    start = time.monotonic()
    service.submit(prepared)
    log = path / "bench.dag.dagman.log"
    while "Job terminated" not in log.read_text():
        if time.monotonic() - start > 1800:
            raise SystemExit("The run did not end in half an hour.")
        time.sleep(0.5)
    seconds = time.monotonic() - start
    if "(return value 0)" not in log.read_text():
        raise SystemExit("The run failed.")

    kills = (path / "bench.dag.nodes.log").read_text().count("Job was held.")
    figures = {"jobs": jobs, "request": request, "learn": learn, "seconds": round(seconds), "kills": kills}
    print(json.dumps(figures), flush=True)
    return figures


def too_much(directory: Path) -> dict[str, float]:
    """Compare the times of runs that ask for four times their need."""
    plain, learning = (run(directory / f"much-{learn}", 48, 4 * NEED_MIB, learn) for learn in (False, True))
    return {"times_sooner": round(plain["seconds"] / learning["seconds"], 1), "kills": learning["kills"]}


def too_little(directory: Path) -> dict[str, float]:
    """Compare the kills of runs that ask for a quarter of their need."""
    plain, learning = (run(directory / f"few-{learn}", 120, NEED_MIB // 4, learn) for learn in (False, True))
    return {"times_fewer_kills": round(plain["kills"] / max(1, learning["kills"]), 1)}


def _memory_of_children(process: int) -> float:
    """Return the peak memory of the processes through which the supervisor talks to the schedd."""
    with contextlib.suppress(OSError, IndexError):  # One may end at any moment.
        children = Path(f"/proc/{process}/task/{process}/children").read_text().split()
        return sum(memory_mib("VmHWM", child) for child in children)
    return 0.0


def size(directory: Path) -> dict[str, float]:
    """Measure the supervisor itself, while the made-up log of a large run grows to its end."""
    path = directory / "large"
    config = workflows.make_config(path, learnMemory=True, learnMemoryInterval=INTERVAL_SECONDS)
    HTCondorService(config).prepare(config, workflows.campaign(LARGE_RUN, path), str(path))
    write_dagman_files(path, finished=True, dialect="25.14")
    dagman_log = path / "bench.dag.dagman.log"
    dagman_log.write_text(dagman_log.read_text().partition("005 (")[0])  # Without its end, the run is live.
    (path / "bench.dag.dagman.out").write_text("")
    (path / "bench.info.json").unlink()  # It names a schedd that does not exist.
    log = path / "bench.dag.nodes.log"
    events = log.read_text().split("...\n")[:-1]
    log.write_text("")

    children = 0.0
    part = len(events) // LOOKS + 1
    with subprocess.Popen(["/bin/sh", path / "helpers/supervisor.sh", path]) as job:
        try:
            for first in range(0, (LOOKS + 1) * part, part):
                with open(log, "a") as stream:
                    stream.writelines(f"{event}...\n" for event in events[first : first + part])
                end = time.monotonic() + 3 * INTERVAL_SECONDS
                while time.monotonic() < end:
                    children = max(children, _memory_of_children(job.pid))
                    time.sleep(0.05)
            if job.poll() is not None or not (path / "journal.jsonl").exists():
                raise SystemExit("The supervisor did not do its work, so the figure would mean nothing.")
            return {"job_mib": round(memory_mib("VmHWM", job.pid)), "helper_mib": round(children)}
        finally:
            job.terminate()


PARTS = {"too-much": too_much, "too-little": too_little, "size": size}


def main() -> None:
    """Run the parts that the command line names, or all of them."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--htcondor", choices=list(RELEASES))
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"There is no part {min(unknown)}.")

    become_ordinary_user()
    daemons = find_daemons(options.htcondor)
    version = ".".join(map(str, daemons.version()))
    with (
        tempfile.TemporaryDirectory(prefix="bps-learning-", dir="/var/tmp") as directory,
        PrivatePool(Path(directory, "pool"), POOL, daemons) as pool,
    ):
        os.environ.update(pool.env)
        for name in options.parts or PARTS:
            print(json.dumps({"part": name, "htcondor": version} | PARTS[name](Path(directory))), flush=True)


if __name__ == "__main__":
    main()
