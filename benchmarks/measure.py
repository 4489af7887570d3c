"""Time one call of the installed HTCondor plugin, and print a JSON line.

    python measure.py prepare DIR SHAPE JOBS [DIALECT [unmonitored]]    # DIR must not exist yet
    python measure.py report|status|why|stats|html DIR
    python measure.py long-reasons DIR CHARACTERS    # On the shape in-progress

Each call has a process of its own, so no cache of the plugin's can help it.
``added_mib`` is the growth of peak resident memory during the call.
"""

from __future__ import annotations

import contextlib
import io
import itertools
import json
import os
import re
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import workflows
from dagman_files import write_dagman_files

from lsst.ctrl.bps.htcondor import HTCondorService


def memory_mib(field: str, process: int | str = "self") -> float:
    """Return a figure from a process's status file."""
    return int(re.findall(rf"{field}:\s+(\d+)", Path(f"/proc/{process}/status").read_text())[0]) / 1024


def timed(call: Callable[[], Any]) -> tuple[Any, dict[str, float]]:
    """Return the call's result, and its wall time, CPU time and memory."""
    Path("/proc/self/clear_refs").write_text("5")  # Forget the peak so far.
    before, wall, cpu = memory_mib("VmRSS"), time.perf_counter(), time.process_time()
    system = os.times().system
    result = call()
    figures = {"seconds": time.perf_counter() - wall, "cpu_seconds": time.process_time() - cpu}
    figures["system_seconds"] = os.times().system - system
    return result, figures | {"added_mib": memory_mib("VmHWM") - before}


def prepare(path: Path, shape: str, size: int, dialect: str = "23.9", mode: str = "") -> dict[str, float]:
    """Time ``prepare``, count what it wrote, then add DAGMan's files."""
    path.mkdir(parents=True)
    monitored = mode != "unmonitored"
    config, workflow = workflows.make_config(path, monitorJobs=monitored), workflows.SHAPES[shape](size, path)
    _, figures = timed(lambda: HTCondorService(config).prepare(config, workflow, str(path)))
    figures["files"] = sum(len(names) for _, _, names in os.walk(path))
    figures["written_mb"] = sum(file.stat().st_size for file in path.rglob("*") if file.is_file()) / 1e6
    write_dagman_files(path, finished=shape != "in-progress", dialect=dialect, monitored=monitored)
    return figures


def report(path: Path) -> dict[str, float]:
    """Time a detailed ``report``, and say how many jobs it saw succeed."""
    (runs, message), figures = timed(lambda: HTCondorService({}).report(str(path), return_exit_codes=True))
    if len(runs) != 1 or len(runs[0].jobs or ()) < (runs[0].total_number_jobs or 1):
        raise SystemExit(f"wrong report: {message}")
    return figures | {"succeeded": sum(job.state.name == "SUCCEEDED" for job in runs[0].jobs or ())}


def status(path: Path) -> dict[str, float]:
    """Time ``get_status``, which is too quick to judge by one call."""
    times = [timed(lambda: HTCondorService({}).get_status(str(path)))[1]["seconds"] for _ in range(25)]
    return {"seconds": statistics.median(times)}


def operator_command(*arguments: str) -> dict[str, float]:
    """Time one of our own commands."""
    from lsst.ctrl.bps.htcondor.cli.main import main

    with contextlib.redirect_stdout(io.StringIO()):
        return timed(lambda: main(arguments, standalone_mode=False))[1]


def long_reasons(path: Path, length: int) -> dict[str, float]:
    """Time ``report`` and ``why`` when each hold has a long reason, of a kind that trips patterns up."""
    log = path / "bench.dag.nodes.log"
    usual = log.read_text()
    kinds = itertools.cycle(["x", "1", "/", " ", "{", "'a", "\x1b[", "its 1", "signal ", "(1.", ") 20"])

    def reason(match: re.Match[str]) -> str:
        return (next(kinds) * length)[:length]

    def report_and_why() -> None:
        HTCondorService({}).report(str(path))
        operator_command("why", str(path))

    operator_command("why", str(path))  # Its imports are not what is measured.
    log.write_text(re.sub("Transfer input files failure", reason, usual))
    try:
        return {"cpu_seconds": timed(report_and_why)[1]["cpu_seconds"]}
    finally:
        log.write_text(usual)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["prepare", path, shape, size, *options]:
            print(json.dumps(prepare(Path(path).resolve(), shape, int(size), *options)))
        case ["report", path]:
            print(json.dumps(report(Path(path).resolve())))
        case ["status", path]:
            print(json.dumps(status(Path(path).resolve())))
        case ["why" | "stats" as name, path]:
            print(json.dumps(operator_command(name, path)))
        case ["long-reasons", path, length]:
            print(json.dumps(long_reasons(Path(path).resolve(), int(length))))
        case ["html", path]:
            figures = operator_command("html", path, "-o", f"{path}/page.html")
            print(json.dumps(figures | {"kib": os.path.getsize(f"{path}/page.html") / 1024}))
        case _:
            raise SystemExit(__doc__)
