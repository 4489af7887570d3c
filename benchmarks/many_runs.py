"""Time the reading of many finished runs."""

from __future__ import annotations

import resource
import tempfile
import time
from pathlib import Path

import dagman_files
import workflows

from lsst.ctrl.bps.htcondor import HTCondorService
from lsst.ctrl.bps.htcondor.analysis.opening import open_runs


def write_runs(directory: Path, runs: int = 8, jobs: int = 100_000) -> None:
    """Write one finished run, and others whose files are hard links to its files."""
    first = directory / "0"
    config = workflows.make_config(first)
    HTCondorService(config).prepare(config, workflows.campaign(jobs, first), str(first))
    dagman_files.write_dagman_files(first, finished=True, dialect="25.14")
    for number in range(1, runs):
        (directory / str(number)).mkdir()
        for path in first.glob("bench.*"):
            link = directory / str(number) / path.name
            if path.name.endswith(".dagman.log"):  # With the same first event it would count as a copy.
                link.write_text(path.read_text().replace("Job submitted", f"Job {number} submitted", 1))
            else:
                link.hardlink_to(path)


def measure(directory: Path) -> None:
    """Read the runs, and print what that took."""
    start = time.perf_counter()
    runs = open_runs([directory]).runs
    seconds = time.perf_counter() - start
    mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    print(f"{len(runs)} runs in {seconds:.1f} s, at most {mib} MiB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        write_runs(Path(name))
        measure(Path(name))
