"""Time ``bps-htcondor why`` on many failed jobs with large outputs, and print a JSON line for each case.

    python failed_outputs.py [--jobs 10000] [--megabytes 1] [CASE...]

Each job ran 40 quanta, and its output is worded as pipetask words it under
bps's default options. The figures are of the whole command, imports included.
The outputs are hard links to 100 files, so they are read from memory: a
shared file system adds wall time, and little CPU time.
"""

from __future__ import annotations

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from lsst.ctrl.bps.htcondor.sandbox.pipeline import find_script

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from made_up_run import MadeUpRun  # type: ignore[import-not-found]

QUANTA = 40
DISTINCT_FILES = 100

# How many quanta of each job raise an exception. In "wrapped", each has another inside it.
CASES = {"few": 2, "outage": QUANTA, "wrapped": QUANTA, "killed": 0}

_FRAMES = '  File "/stack/lsst/pipe/base/pipelineTask.py", line 192, in runQuantum\n    run(**inputs)\n' * 8
_INNER = "OSError: [Errno 122] Disk quota exceeded: '/repo/run/calexp/{}.fits'\nFailed to serialize dataset."
_LINK = "\n\nThe above exception was the direct cause of the following exception:\n\n"
_SUMMARY = "lsst.pipe.base.mp_graph_executor.MPGraphExecutorError: One or more tasks failed during execution."


def _quantum(exposure: int, detector: int, size: int, ending: str) -> Iterator[str]:
    """Yield the output of one quantum."""
    data_id = (
        f"{{instrument: 'Cam', detector: {detector}, exposure: {exposure}, band: 'r', day_obs: 20260101}}"
    )

    def record(level: str, logger: str, message: str) -> str:
        place = f"(calibrate:{data_id})({logger.rpartition('.')[2]}.py:238)"
        return f"{level} 2026-01-01T00:00:00.000+00:00 lsst.{logger} {place} - {message}\n"

    single, graph = "pipe.base.single_quantum_executor", "pipe.base.mp_graph_executor"
    for step in ("Preparing execution of", "Constructing task and executing"):
        yield record("INFO", single, f"{step} quantum for label=calibrate dataId={data_id}.")
    filler = record("INFO", "calibrate", "Measured 1234 sources; 12 failed, and the scatter is 0.012 arcsec")
    yield filler * (size // len(filler))
    subject = f"Execution of task 'calibrate' on quantum {data_id}"
    if ending == "success":
        yield record("INFO", single, f"{subject} took 1.234 seconds")
    elif ending != "killed":
        error = f"NoStarsError: Only {exposure * QUANTA + detector} objects passed the cuts"
        yield record("ERROR", single, f"{subject} failed. Exception {error}")
        yield record(
            "ERROR", graph, f"0 (calibrate@{data_id}) failed; processing will continue for remaining tasks."
        )
        if ending == "wrapped":
            inner = _INNER.format(exposure * QUANTA + detector)
            yield f"Traceback (most recent call last):\n{_FRAMES}{inner}{_LINK}"
        yield f"Traceback (most recent call last):\n{_FRAMES}{error}\n"


def _output(case: str, exposure: int, size: int) -> str:
    failure = "wrapped" if case == "wrapped" else "exception"
    endings = [failure] * CASES[case] + ["success"] * (QUANTA - CASES[case])
    random.Random(exposure).shuffle(endings)
    if case == "killed":
        endings[-1] = "killed"
    text = "".join(
        line
        for detector, ending in enumerate(endings)
        for line in _quantum(exposure, detector, size // QUANTA, ending)
    )
    return text if case == "killed" else f"{text}Traceback (most recent call last):\n{_FRAMES}{_SUMMARY}\n"


def write_run(directory: Path, case: str, jobs: int, size: int) -> Path:
    """Write a run in which every job has failed."""
    for index in range(DISTINCT_FILES):
        (directory / f"{index}.out").write_text(_output(case, index, size))
    run = MadeUpRun(directory / "run")
    for index in range(jobs):
        story = run.job(f"step_{index}").start(4096)
        if case == "killed":
            story.die().remove()
        else:
            story.end(1)
        output = run.path / "jobs" / "step" / f"step_{index}.{story.cluster}.out"
        output.hardlink_to(directory / f"{index % DISTINCT_FILES}.out")
    return Path(run.write())


def measure(case: str, jobs: int, size: int) -> dict[str, object]:
    """Run ``why``, check its answer, and return what it took."""
    with tempfile.TemporaryDirectory() as directory:
        run = write_run(Path(directory), case, jobs, size)
        started = time.perf_counter()
        process = subprocess.Popen(
            [find_script("bps-htcondor"), "why", "--json", run], stdout=subprocess.PIPE
        )
        assert process.stdout is not None
        with process.stdout as printed:
            causes = json.load(printed)["causes"]
        usage = os.wait4(process.pid, 0)[2]
        seconds = time.perf_counter() - started
    found = [(cause["count"], cause["quantum_count"]) for cause in causes]
    if found != [(jobs, jobs * max(1, CASES[case]))]:
        raise SystemExit(f"wrong causes: {found}")
    return {
        "case": case,
        "jobs": jobs,
        "seconds": round(seconds, 1),
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 1),
        "peak_mib": usage.ru_maxrss // 1024,
    }


def main() -> None:
    """Measure the cases that the command line names, or all."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--jobs", type=int, default=10_000)
    parser.add_argument("--megabytes", type=float, default=1.0, help="the size of each output")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"no such case: {', '.join(unknown)}")
    for case in arguments.cases or CASES:
        print(json.dumps(measure(case, arguments.jobs, int(arguments.megabytes * 1e6))), flush=True)


if __name__ == "__main__":
    main()
