"""The files that DAGMan would write for a prepared run, without running it.

The text follows HTCondor 23.9 or 25.14. It is for timing only: tests of
correctness use files from a real pool.
"""

from __future__ import annotations

import itertools
import json
import re
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

_HOST = "<127.0.0.1:9618?addrs=127.0.0.1-9618&alias=localhost>"
_START = 1767225600
_USAGE = "".join(
    f"\t\tUsr 0 00:00:05, Sys 0 00:00:00  -  {kind} Usage\n"
    for kind in ("Run Remote", "Run Local", "Total Remote", "Total Local")
) + "".join(
    f"\t0  -  {kind} Bytes {way} By Job\n" for kind in ("Run", "Total") for way in ("Sent", "Received")
)
_STATUS = {"done": 5, "retried": 5, "failed": 6, "held": 3, "running": 3, "waiting": 0}


DIALECTS = {
    "23.9": "    DAG Node: {}\n",
    "25.14": '    [ DAGNodeName = "{}"; JobBatchName = "bench.dag+1" ]\n',
}
"""How each release names the node in a submit event."""


def job_events(cluster: int, note: str, fate: str, monitored: bool = True) -> str:
    """Return the events of one job. ``note`` names its node, in one of the `DIALECTS`."""

    def head(code: str, later: int) -> str:
        when = time.strftime("%F %T", time.gmtime(_START + cluster // 4 + later))
        return f"{code} ({cluster:03d}.000.000) {when}"

    def start(later: int) -> str:
        return (
            f"{head('001', later)} Job executing on host: {_HOST}\n\tSlotName: slot1_1@localhost\n"
            '\tCondorScratchDir = "/scratch/dir_1"\n\tCpus = 1\n\tDisk = 2048\n\tMemory = 4096\n...\n'
        )

    text = f"{head('000', 0)} Job submitted from host: {_HOST}\n{note}...\n{start(5)}"
    if fate == "held":
        text += f"{head('012', 9)} Job was held.\n\tTransfer input files failure\n\tCode 13 Subcode 2\n...\n"
    if fate == "retried":
        text += f"{head('012', 9)} Job was held.\n\tOver the memory limit\n\tCode 34 Subcode 0\n...\n"
        text += f"{head('013', 20)} Job was released.\n\tPeriodicRelease was TRUE\n...\n{start(30)}"
    if fate in ("held", "running"):
        return text
    code = int(fate == "failed")
    if monitored:
        figures = f"try={int(fate == 'retried')} peak_kib={1_800_000 + cluster % 9973} cpu_ms=5120"
        error = " error=RuntimeError: planned failure" * code
        text += f"{head('008', 60)} bps_monitor 1 {figures} exit={code} copied=1{error}\n...\n"
    return text + (
        f"{head('005', 60)} Job terminated.\n\t(1) Normal termination (return value {code})\n{_USAGE}"
        "\tPartitionable Resources :    Usage  Request Allocated \n"
        "\t   Cpus                 :     1.00        1         1 \n"
        "\t   Disk (KB)            :    17           1      2048 \n"
        "\t   Memory (MB)          :  1730        4096      4096 \n\n"
        f"\tJob terminated of its own accord at 2026-01-01T00:00:00Z with exit-code {code}.\n...\n"
    )


def _fates_in_progress(nodes: list[str], text: str) -> dict[str, str]:
    """Give most nodes whose parents are done a fate; the same for any plugin."""
    fates = dict.fromkeys(nodes, "done")
    for index, node in enumerate(sorted(node for node in nodes if node[8:9] == "-")):
        fates[node] = {0: "failed", 1: "held", 2: "running", 3: "retried", 4: "retried"}.get(
            index % 50, "done"
        )
    children: dict[str, list[str]] = {}
    for parent, names in re.findall(r"^PARENT (\S+) CHILD (.*)", text, re.MULTILINE):
        children.setdefault(parent, []).extend(names.split())
    blocked = [node for node in nodes if _STATUS[fates[node]] != 5]
    while blocked:
        for child in children.pop(blocked.pop(), ()):
            fates[child] = "waiting"
            blocked.append(child)
    return fates | {"finalJob": "waiting"}


def _write_node_status(dag: Path, fates: dict[str, str], finished: bool) -> None:
    counts = Counter(_STATUS[fate] for fate in fates.values())
    totals = dict.fromkeys(("Pre", "Post", "Ready", "Futile"), 0)
    totals |= {
        "Total": len(fates),
        "Done": counts[5],
        "Queued": counts[3],
        "Unready": counts[0],
        "Failed": counts[6],
    }
    mark = '5; /* "STATUS_DONE (success)" */' if finished else '3; /* "STATUS_SUBMITTED ()" */'
    with open(dag.with_suffix(".node_status"), "w") as status:
        status.write(
            f'[\n  Type = "DagStatus";\n  DagFiles = {{\n    "{dag.name}"\n  }};\n  Timestamp = {_START};\n'
            f"  DagStatus = {mark}\n"
            + "".join(f"  Nodes{name} = {count};\n" for name, count in totals.items())
            + "  JobProcsHeld = 0;\n  JobProcsIdle = 0;\n]\n"
        )
        status.writelines(
            f'[\n  Type = "NodeStatus";\n  Node = "{node}";\n  NodeStatus = {_STATUS[fate]}; /* "STATUS" */\n'
            '  StatusDetails = "";\n  RetryCount = 0;\n  JobProcsQueued = 0;\n  JobProcsHeld = 0;\n]\n'
            for node, fate in fates.items()
        )
        status.write(f'[\n  Type = "StatusEnd";\n  EndTime = {_START};\n  NextUpdate = 0;\n]\n')


def _write_for_dag(dag: Path, clusters: Iterator[int], finished: bool, dialect: str, monitored: bool) -> None:
    text = dag.read_text()
    nodes = re.findall(r"^(?:JOB|NODE|FINAL|SUBDAG EXTERNAL) (\S+)", text, re.MULTILINE)
    fates = dict.fromkeys(nodes, "done") if finished else _fates_in_progress(nodes, text)
    of_dagman = job_events(next(clusters), "", "done" if finished else "running", monitored=False)
    Path(f"{dag}.dagman.log").write_text(of_dagman)
    with open(f"{dag}.nodes.log", "w") as log, open(f"{dag}.dagman.out", "w") as out:
        for node, cluster in zip(
            (node for node in nodes if fates[node] != "waiting"), clusters, strict=False
        ):
            log.write(job_events(cluster, DIALECTS[dialect].format(node), fates[node], monitored))
            for event in ("SUBMIT", "EXECUTE", "JOB_TERMINATED"):
                out.write(f"01/01/26 00:00:00 Event: ULOG_{event} for HTCondor Node {node} ({cluster}.0.0)\n")
                out.write("01/01/26 00:00:00 Number of idle job procs: 0\n")
        if finished:
            out.write("01/01/26 00:00:00 **** condor_dagman (condor_DAGMAN) pid 1 EXITING WITH STATUS 0\n")
    _write_node_status(dag, fates, finished)


def write_dagman_files(submit_dir: Path, finished: bool, dialect: str, monitored: bool = True) -> None:
    """Add the files of a run that succeeded, or of a troubled one in progress."""
    top, clusters = submit_dir / "bench.dag", itertools.count(1)
    for dag in (top, *submit_dir.glob("subdags/*/*.dag")):
        _write_for_dag(dag, clusters, finished, dialect, monitored)
    ad = {"ClusterId": 1, "GlobalJobId": f"localhost#1.0#{_START}"}
    ad |= dict(re.findall(r'^SET_JOB_ATTR (\w+) *= *"(.*)"$', top.read_text(), re.MULTILINE))
    (submit_dir / "bench.info.json").write_text(json.dumps({"localhost": {"1.0": ad}}))
