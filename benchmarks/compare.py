"""Run this plugin and the published plugin in turn, and print the figures and ratios.

Only the ratios mean anything on a shared machine.
"""

from __future__ import annotations

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
Figures = dict[str, float]
PLUGINS = ("ours", "published")
DIALECTS = ("23.9", "25.14")


def _measure(python: str, *arguments: object, on_pool: bool = False) -> Figures:
    pool = [sys.executable, "-m", "lsst.ctrl.bps.htcondor.sandbox"] if on_pool else []
    script = HERE / ("measure_on_pool.py" if on_pool else "measure.py")
    result = subprocess.run([*pool, python, script, *map(str, arguments)], capture_output=True, text=True)
    if result.returncode:
        raise SystemExit(f"{python} {arguments} failed:\n{result.stderr}")
    return dict(json.loads(result.stdout.splitlines()[-1]))


def _once(python: str, shape: str, size: int, dialect: str, *calls: str) -> dict[str, Figures]:
    with tempfile.TemporaryDirectory() as scratch:
        figures = {"prepare": _measure(python, "prepare", f"{scratch}/run", shape, size, dialect)}
        return figures | {call: _measure(python, call, f"{scratch}/run") for call in calls}


def _files(python: str, shape: str, size: int, *calls: str, dialect: str = DIALECTS[0]) -> dict[str, Figures]:
    """Return figures; for our calls, which are short and so noisy, a median."""
    count = 3 if python == sys.executable else 1
    return _medians([_once(python, shape, size, dialect, *calls) for _ in range(count)])


def _medians(runs: list[dict[str, Figures]]) -> dict[str, Figures]:
    return {
        call: {key: statistics.median(run[call][key] for run in runs) for key in keys}
        for call, keys in runs[0].items()
    }


def _show(title: str, names: tuple[str, str], first: dict[str, Figures], second: dict[str, Figures]) -> None:
    print(f"\n{title:<28}{names[0]:>12}{names[1]:>12}{'ratio':>10}")
    for call in (call for call in first if call in second):
        for key, one in first[call].items():
            other = second[call][key]
            print(
                f"{call + ' ' + key:<28}{one:12.6g}{other:12.6g}{other / one if one else 0:10.2f}", flush=True
            )


def against_peer(peer: str, size: int, shapes: list[str]) -> None:
    """Compare prepare, report and status."""
    for shape in shapes:
        ours, theirs = (_files(python, shape, size, "report", "status") for python in (sys.executable, peer))
        _show(f"{shape}, {size:,} jobs", PLUGINS, ours, theirs)


def growth(smaller: dict[str, int], large: int) -> None:
    """Compare our own figures for each shape at two sizes."""
    for shape, small in smaller.items():
        figures = [_files(sys.executable, shape, size, "report", "status") for size in (small, large)]
        _show(shape, (f"{small:,}", f"{large:,}"), *figures)


def dialects(size: int) -> None:
    """Compare our report on the logs of the oldest HTCondor with that on the logs of the newest."""
    figures = [_files(sys.executable, "campaign", size, "report", dialect=each) for each in DIALECTS]
    reports = [{"report": each["report"]} for each in figures]
    _show(f"campaign, {size:,} jobs", DIALECTS, *reports)


def monitor(size: int) -> None:
    """Compare our prepare and report without the monitor and with it, and print what it costs on a pool."""
    runs: dict[str, list[dict[str, Figures]]] = {"unmonitored": [], "monitored": []}
    for mode in list(runs) * 5:
        with tempfile.TemporaryDirectory() as scratch:
            prepare = _measure(
                sys.executable, "prepare", f"{scratch}/run", "campaign", size, DIALECTS[1], mode
            )
            runs[mode].append(
                {"prepare": prepare, "report": _measure(sys.executable, "report", f"{scratch}/run")}
            )
    without, with_monitor = map(_medians, runs.values())
    _show(f"campaign, {size:,} jobs", ("without", "with"), without, with_monitor)
    _run_script("monitor_cost.py")


def long_text(shorter: int, longer: int) -> None:
    """Compare ``report`` and ``why`` on hold reasons of two lengths."""
    with tempfile.TemporaryDirectory() as scratch:
        _measure(sys.executable, "prepare", f"{scratch}/run", "in-progress", 1000)
        figures = [
            {"report and why": _measure(sys.executable, "long-reasons", f"{scratch}/run", length)}
            for length in (shorter, longer)
        ]
    _show("characters in a reason", (f"{shorter:,}", f"{longer:,}"), *figures)


def commands(size: int) -> None:
    """Compare our operator commands with our report."""
    for shape in ("campaign", "in-progress"):
        figures = _files(sys.executable, shape, size, "report", "why", "stats", "html")
        report = {"cpu_seconds": figures["report"]["cpu_seconds"]}
        _show(shape, ("report", "command"), dict.fromkeys(("why", "stats", "html"), report), figures)
        print(f"The page has {figures['html']['kib']:.0f} KiB.")


def on_pool(peer: str, size: int) -> None:
    """Compare what the runs cost DAGMan and the schedd."""
    for name, jobs in (("start", size), ("short", 300), ("summary", size // 10)):
        figures = []
        for python in (sys.executable, peer):
            scratch = tempfile.mkdtemp()
            figures.append({name: _measure(python, name, f"{scratch}/run", jobs, on_pool=True)})
            shutil.rmtree(scratch)
        _show(f"on a pool, {jobs:,} jobs", PLUGINS, *figures)


def live_retry(size: int) -> None:
    """Print how long a retry takes in a large live run. The published plugin has no such command."""
    with tempfile.TemporaryDirectory() as scratch:
        for name, seconds in _measure(sys.executable, "retry", f"{scratch}/run", size, on_pool=True).items():
            print(f"{name}: {seconds:.0f}")


def _queue_log(python: str, name: str, size: int) -> dict[str, Figures]:
    with tempfile.TemporaryDirectory() as scratch:
        return {"queue": _measure(python, name, f"{scratch}/run", size, on_pool=True)}


def queue_log(peer: str, size: int) -> None:
    """Compare the schedd's queue log per job, with the same 100 KB of environment reaching every job."""
    theirs = _queue_log(peer, "queue", size)
    for name, title in (("queue", "by default"), ("queue-getenv", "environmentFile: false")):
        _show(f"{title}, {size:,} jobs", PLUGINS, _queue_log(sys.executable, name, size), theirs)


def _run_script(name: str, *arguments: str) -> None:
    """Run a benchmark that prints its own figures, and has no use for the published plugin."""
    if code := subprocess.run([sys.executable, HERE / name, *arguments]).returncode:
        raise SystemExit(code)


def main() -> None:
    """Run the parts that are asked for."""
    shapes = ["in-progress", "groups", "fan-in", "own-memory"]
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("--peer", required=True, help="the Python that has the published plugin")
    parser.add_argument("--jobs", type=int, default=100_000)
    parser.add_argument(
        "--trace",
        action="append",
        default=[],
        metavar="CSV",
        help="jobs for the part sizing to replay, with the columns label, request_mib, peak_mib and seconds",
    )
    parser.add_argument(
        "parts",
        nargs="*",
        help="campaign (the default), dialects, shapes, growth, labels, layer, long-text, million, commands,"
        " pool, monitor, retry, queue, failures, many-runs, quanta, slow-jobs, sizing, learning, night",
    )
    options = parser.parse_args()
    peer, size = options.peer, options.jobs
    parts = {
        "campaign": lambda: against_peer(peer, size, ["campaign"]),
        "dialects": lambda: dialects(size),
        "long-text": lambda: long_text(20_000, 200_000),
        "shapes": lambda: against_peer(peer, size, shapes),
        "growth": lambda: growth({"campaign": size // 100} | dict.fromkeys(shapes, size // 10), size),
        "labels": lambda: growth({"many-labels": 1000}, 5000),
        "layer": lambda: growth({"full-layer": 600}, 6000),
        "million": lambda: growth({"campaign": size}, 10 * size),
        "commands": lambda: commands(size),
        "pool": lambda: on_pool(peer, size),
        "monitor": lambda: monitor(size),
        "retry": lambda: live_retry(size),
        # Every job runs, and the figure is per job, so a few are enough.
        "queue": lambda: queue_log(peer, min(size, 300)),
        "failures": lambda: _run_script("failed_outputs.py"),
        "many-runs": lambda: _run_script("many_runs.py"),
        "quanta": lambda: _run_script("many_quanta.py", str(size)),
        "slow-jobs": lambda: _run_script("slow_jobs.py", *options.trace),
        "sizing": lambda: _run_script("sizing.py", "--", *options.trace),
        "learning": lambda: _run_script("learning.py"),
        "night": lambda: _run_script("night.py"),
    }
    if unknown := set(options.parts) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    chosen = options.parts or ["sizing" if options.trace else "campaign"]
    if options.trace and not {"sizing", "slow-jobs"} & set(chosen):
        parser.error("--trace is only for the parts sizing and slow-jobs")
    for part in chosen:
        parts[part]()


if __name__ == "__main__":
    main()
