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
from lsst.ctrl.bps.htcondor.rundir.reader import RunReader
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
CAUSES = 200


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


def _memory_with_children(process: int) -> float:
    """Return the memory that a process has now, with those through which it talks to the schedd."""
    with contextlib.suppress(OSError, IndexError):  # One may end at any moment.
        lists = Path(f"/proc/{process}/task").glob("*/children")
        children = [child for each in lists for child in each.read_text().split()]
        # A child that has not yet started its own program shares its parent's memory.
        own = Path(f"/proc/{process}/cmdline").read_bytes()
        children = [child for child in children if Path(f"/proc/{child}/cmdline").read_bytes() != own]
        return sum(memory_mib("VmRSS", each) for each in (str(process), *children))
    return 0.0


def _cpu_seconds(process: int) -> float:
    fields = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def _with_failures(path: Path, events: list[str]) -> list[str]:
    """Return a run's events with a failure for every tenth job, and write the output of those jobs."""
    failed = set()
    for number, job in enumerate(RunReader(path).read().jobs[5::10]):
        failed.add(job.id.partition(".")[0].zfill(3))
        error = f"Traceback (most recent call last):\nFault{'X' * (number % CAUSES)}Error: no data\n"
        output = Path(job.node.directory, f"{job.node.node}.{job.id.partition('.')[0]}.0.out")
        output.write_text("INFO lsst.task - one of many lines of a log\n" * 200 + error)
    return [
        event.replace("return value 0", "return value 1").replace("exit=0", "exit=1")
        if event[5:].partition(".")[0] in failed
        else event
        for event in events
    ]


def size(directory: Path) -> dict[str, float]:
    """Measure the supervisor with all of its duties, while the made-up log of a large run grows."""
    path, told = directory / "large", directory / "told"
    duties = {"learnMemory": True, "autoRecover": True, "notifyCommand": ["/usr/bin/tee", "-a", str(told)]}
    config = workflows.make_config(path, **duties)
    HTCondorService(config).prepare(config, workflows.campaign(LARGE_RUN, path), str(path))
    write_dagman_files(path, finished=True, dialect="25.14")
    log = path / "bench.dag.nodes.log"
    events = _with_failures(path, log.read_text().split("...\n")[:-1])
    log.write_text("")
    dagman_log = path / "bench.dag.dagman.log"
    dagman_log.write_text(dagman_log.read_text().partition("005 (")[0])  # Without its end, the run is live.
    (path / "bench.dag.dagman.out").write_text("")
    (path / "bench.info.json").unlink()  # It names a schedd that does not exist.

    most = 0.0
    script = ["/bin/sh", str(path / "helpers/supervisor.sh"), str(path)]
    with subprocess.Popen(script) as job:

        def add(new: list[str], seconds: int) -> float:
            """Add events to the log over some time, and return the percentage of a core that this costs."""
            nonlocal most
            before = _cpu_seconds(job.pid)
            for second in range(seconds):
                with open(log, "a") as stream:
                    part = new[second * len(new) // seconds : (second + 1) * len(new) // seconds]
                    stream.writelines(f"{event}...\n" for event in part)
                for _ in range(10):
                    most = max(most, _memory_with_children(job.pid))
                    time.sleep(0.1)
            return round(100 * (_cpu_seconds(job.pid) - before) / seconds, 1)

        try:
            # The last 2 % come at the pace of a busy run, which ends about ten jobs a second.
            fast = len(events) * 98 // 100
            add(events[:fast], 40)
            add([], 40)
            busy = add(events[fast:], 150)
            if job.poll() is not None or not (path / "journal.jsonl").exists() or not told.exists():
                raise SystemExit("The supervisor did not do its work, so the figures would mean nothing.")
            figures = {"job_mib": round(memory_mib("VmHWM", job.pid)), "with_children_mib": round(most)}
        finally:
            job.terminate()

    notices, start, most = len(told.read_text().splitlines()), time.monotonic(), 0.0
    with subprocess.Popen([*script, "FAILED"]) as ending:
        while ending.poll() is None:
            most = max(most, _memory_with_children(ending.pid))
            time.sleep(0.05)
    end = {"end_mib": round(most), "end_seconds": round(time.monotonic() - start, 1)}
    return figures | {"busy_cpu_percent": busy, "notices": notices} | end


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
