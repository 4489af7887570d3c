"""Record what a real pipetask prints for each way in which a quantum can end.

    .venvs/newest/bin/python tests/record_pipetask.py tests/data/pipetask/newest [CASE...]

Each output is named after its case and its exit code, which is negative for a signal.
tests/analysis/test_pipetask_causes.py states what is true of each.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from ending_tasks import ENDINGS
from sample_repo import make_repo

from lsst.ctrl.bps.htcondor.sandbox.pipeline import find_script
from lsst.pipe.base.quantum_graph import PredictedQuantumGraph

TESTS = Path(__file__).resolve().parent
LONG = "--long-log --log-level=VERBOSE run-qbb"  # As bps has it by default.
SHORT = "run-qbb"
MIXED = "raises chained silent partial no_work survives unprepared repeatable wrapped"

# The options of pipetask, and how the quanta end.
CASES = {
    "mixed": (LONG, MIXED),
    "mixed_short": (SHORT, MIXED),
    "mixed_parallel": (f"{LONG} -j 3", MIXED),
    "harmless": (f"{LONG} --no-raise-on-partial-outputs", "success partial no_work survives"),
    "fail_fast": (f"{LONG} --fail-fast", "raises chained"),
    "fail_fast_unprepared": (f"{SHORT} --fail-fast", "unprepared"),
    "fail_fast_timeout": (f"{SHORT} --fail-fast -j 2 --timeout 1", "hangs"),
    "fail_fast_repeatable": (f"{SHORT} --fail-fast", "repeatable"),
    "fail_fast_parallel": (f"{SHORT} --fail-fast -j 2", "segfault hangs"),
    "invalid": (LONG, "invalid"),
    "invalid_parallel": (f"{SHORT} -j 2", "invalid hangs"),
    "unbuildable": (LONG, "success"),
    "segfault": (LONG, "raises survives segfault"),
    "sigkill_short": (SHORT, "success sigkill"),
    "exits": (LONG, "survives exits"),
    "crashes_parallel": (f"{LONG} -j 3", "segfault sigkill exits"),
    "timeout": (f"{SHORT} -j 2 --timeout 1", "hangs"),
}


def pipetask(arguments, **variables):
    return subprocess.run(
        [find_script("pipetask"), *arguments.split()],
        env={**os.environ, "PYTHONPATH": str(TESTS), **variables},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def record(target, cases):
    make_repo("repo", [101], ENDINGS)
    tasks = "first: ending_tasks.First, second: ending_tasks.Second"
    Path("pipeline.yaml").write_text(f"description: endings\ntasks: {{{tasks}}}\n")
    graph_options = "-b repo -i raw -o out -p pipeline.yaml --qgraph-datastore-records -q all.qg"
    for arguments in (f"qgraph {graph_options}", "pre-exec-init-qbb repo all.qg"):
        done = pipetask(arguments)
        assert done.returncode == 0, done.stdout
    graph = PredictedQuantumGraph.read_execution_quanta("all.qg")
    quanta = [quantum for by_data_id in graph.quanta_by_task.values() for quantum in by_data_id.items()]
    shutil.copytree("repo", "unused")

    for case in cases:
        # pipetask would skip the quanta that an earlier case has done.
        shutil.rmtree("repo")
        shutil.copytree("unused", "repo")
        options, endings = CASES[case]
        ids = [str(each) for data_id, each in quanta if ENDINGS[data_id["detector"]] in endings.split()]
        variables = {"UNBUILDABLE": "1"} if case == "unbuildable" else {}
        done = pipetask(f"{options} repo all.qg --qgraph-node-id {','.join(ids)}", **variables)
        text = done.stdout
        for path in (sysconfig.get_path("purelib"), sysconfig.get_path("stdlib"), str(TESTS), os.getcwd()):
            text = text.replace(path, "/stack")
        (target / f"{case}.{done.returncode}.out").write_text(text)


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    target.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        record(target, sys.argv[2:] or CASES)
