"""Measure what the monitor costs a worker and the submit machine, on a private pool."""

from __future__ import annotations

import os
import tempfile
import time
from pathlib import Path

import psutil
import workflows

from lsst.ctrl.bps import GenericWorkflowExec
from lsst.ctrl.bps.htcondor import HTCondorService
from lsst.ctrl.bps.htcondor.monitor.interface import STALL_TIMEOUT
from lsst.ctrl.bps.htcondor.polling import poll
from lsst.ctrl.bps.htcondor.sandbox.daemons import find_daemons
from lsst.ctrl.bps.htcondor.sandbox.ordinary_user import become_ordinary_user
from lsst.ctrl.bps.htcondor.sandbox.pool import PrivatePool

RUNNING_JOBS = 200
SECONDS = 90
# The shadows judge their jobs as rarely as a site's do.
POOL = (
    f"NUM_CPUS = {RUNNING_JOBS}\nPERIODIC_EXPR_INTERVAL = 60\nUPDATE_INTERVAL = 300\nSCHEDD_INTERVAL = 10\n"
)

STARTS = 20
# This job starts the launcher again, so that the monitor reports to a real starter.
TIME_STARTS = f"""
for option in "" "--monitor bps_monitor.py"; do
    start=$EPOCHREALTIME
    for n in $(seq {STARTS}); do /bin/bash -p bps_launch.sh $option bps_environment = /bin/true; done
    echo "$start $EPOCHREALTIME" >> "$HERE/starts"
done
"""
# This one prints 1 KB a second, without starting a process.
PRINT = """
exec 3<> <(:)
until [ -e "$HERE/end" ]; do printf '%01000d\\n' 0; read -r -t 1 -u 3; done
exit 0
"""


def _submit(directory: Path, script: str, jobs: int, monitored: bool = True) -> Path:
    directory.mkdir()
    program = directory / "job.sh"
    program.write_text(f"#!/bin/bash\nHERE={directory}\n{script}")
    program.chmod(0o755)
    workflow = workflows.empty_workflow()
    for index in range(jobs):
        job = workflows.make_job("isr", 128, visit=index // 100, detector=index % 100)
        job.executable, job.arguments = GenericWorkflowExec("job", str(program)), ""
        job.request_disk = 10  # By default, a few dozen jobs would take all of the disk.
        job.attrs[STALL_TIMEOUT] = "7200"  # The monitor then watches for a hang too.
        workflow.add_job(job)
    config = workflows.make_config(directory / "run", monitorJobs=monitored)
    service = HTCondorService(config)
    service.submit(service.prepare(config, workflow, str(directory / "run")))
    return directory / "run"


def _wait_for(path: Path, text: str, count: int = 1) -> None:
    if not poll(lambda: path.exists() and path.read_text().count(text) >= count, seconds=900, pause=1):
        raise SystemExit(f"{path} did not get {text!r} {count} times.")


def _processes(word: str) -> list[psutil.Process]:
    """Return the processes of our pool that have a word in their command."""
    return [each for each in psutil.Process().children(recursive=True) if word in each.cmdline()]


def _cpu_seconds(processes: list[psutil.Process]) -> float:
    return sum(int(Path(f"/proc/{each.pid}/schedstat").read_text().split()[0]) for each in processes) / 1e9


def per_job(directory: Path) -> None:
    """Print the time that the monitor adds to a job."""
    run = _submit(directory, TIME_STARTS, 1)
    _wait_for(run / "bench.dag.dagman.log", "Job terminated")
    _wait_for(run / "bench.dag.nodes.log", "bps_monitor", STARTS + 1)
    times = [line.split() for line in (directory / "starts").read_text().splitlines()]
    without, with_monitor = ((float(end) - float(start)) / STARTS for start, end in times)
    print(f"Seconds added to each job: {with_monitor - without:.3f}")


def while_running(directory: Path, monitored: bool) -> None:
    """Print what jobs that keep printing cost their shadows, and their monitors if they have any."""
    run = _submit(directory, PRINT, RUNNING_JOBS, monitored)
    _wait_for(run / "bench.dag.nodes.log", "Job executing", RUNNING_JOBS)
    time.sleep(15)
    shadows = [each for each in psutil.Process().children(recursive=True) if each.name() == "condor_shadow"]
    groups = {"shadow": shadows} | ({"monitor": _processes("bps_monitor.py")} if monitored else {})
    before = {name: _cpu_seconds(group) for name, group in groups.items()}
    time.sleep(SECONDS)
    print(f"{RUNNING_JOBS} running jobs, {'with' if monitored else 'without'} the monitor:")
    for name, group in groups.items():
        share = (_cpu_seconds(group) - before[name]) / SECONDS / len(group)
        most = max(each.memory_info().rss for each in group) / (1 << 20)
        print(f"  each of {len(group)} {name}s: {share:.4%} of a core, at most {most:.1f} MiB", flush=True)
    (directory / "end").touch()
    _wait_for(run / "bench.dag.dagman.log", "Job terminated")


def main() -> None:
    """Start a pool, and print all figures."""
    become_ordinary_user()
    with (
        tempfile.TemporaryDirectory() as directory,
        PrivatePool(Path(directory, "pool"), POOL, find_daemons("newest")) as pool,
    ):
        os.environ.update(pool.env)
        per_job(Path(directory, "starts"))
        while_running(Path(directory, "without"), monitored=False)
        while_running(Path(directory, "with"), monitored=True)


if __name__ == "__main__":
    main()
