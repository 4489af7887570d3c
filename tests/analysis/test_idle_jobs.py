"""Idle jobs, judged against machines that have rules like those of Rubin's glideins."""

import pytest
from support import until

from lsst.ctrl.bps.htcondor.analysis.causes.findings import Idle
from lsst.ctrl.bps.htcondor.analysis.causes.idle_jobs import IdleReason, IdleVerdict, explain_idle
from lsst.ctrl.bps.htcondor.cli.why.cause_sentences import describe_idle

GLIDEINS = """
NUM_CPUS = 8
STARTD_ATTRS = Nodeset GlideinOwner IsLarge NearlyFillsIt
NearlyFillsIt = RequestMemory > Memory - 1000
START = Owner == GlideinOwner && JobNodeset == Nodeset && (!IsLarge || NearlyFillsIt)
IsLarge = false
GlideinOwner = "$(USERNAME)"
NOTHING_LIMIT = 0
SLOT_TYPE_1 = cpus=1, memory=4096, disk=20%, swap=20%
SLOT1_Nodeset = "large"
SLOT1_IsLarge = true
SLOT_TYPE_2 = $(SLOT_TYPE_1)
SLOT_TYPE_2_PARTITIONABLE = true
NUM_SLOTS_TYPE_2 = 2
SLOT2_Nodeset = "theirs"
SLOT2_GlideinOwner = "colleague"
SLOT3_Nodeset = "free"
SLOT_TYPE_3 = $(SLOT_TYPE_1)
SLOT_TYPE_3_PARTITIONABLE = false
NUM_SLOTS_TYPE_3 = 1
SLOT4_Nodeset = "static"
"""


@pytest.mark.parametrize("own_pool", [GLIDEINS], indirect=True, ids=["glideins"])
def test_idle_jobs_are_judged_by_both_sides(own_pool, scenario):
    nodesets = {"hog": "large", "sitter": "static"}
    scenario.add("hog", "wait", request_memory=4000)
    scenario.add("sitter", "wait")
    # The other jobs are submitted once those two fill their slots.
    scenario.add("gate", "wait", profile={"condor": {"universe": "local"}})
    waiting = {
        "fits": ("large", {"request_memory": 3500, "memory_multiplier": 2}),
        "small": ("large", {"request_memory": 2000}),
        "stranger": ("theirs", {}),
        "queued": ("static", {}),
        "limited": ("free", {"concurrency_limit": "nothing"}),
        "tall": ("free", {"request_memory": 5000}),
        "picky": ("free", {"profile": {"condor": {"requirements": 'Machine == "elsewhere"'}}}),
        "lost": ("none", {}),
    }
    for name, (nodeset, fields) in waiting.items():
        scenario.add(name, after=["gate"], **fields)
        nodesets[name] = nodeset
    scenario.submit(pipetask={name: {"nodeset": nodeset} for name, nodeset in nodesets.items()})
    until(lambda: scenario.starts("hog") and scenario.starts("sitter"))
    scenario.release("gate")
    until(lambda: all(scenario.queue(name) for name in waiting))
    names = {f"{ad['ClusterId']}.0": ad.get("bps_job_name") for ad in scenario.queue()}

    def verdicts():
        return {names[job]: verdict for job, verdict in explain_idle(scenario.path).items()}

    # The collector hears of a full slot a moment after the job starts.
    until(lambda: {"fits", "queued"} <= verdicts().keys())
    rule = "Owner == GlideinOwner && JobNodeset == Nodeset && ( !IsLarge || NearlyFillsIt)"
    refused = IdleVerdict(IdleReason.REFUSED_BY_MACHINES, start=rule)
    # A slot is free for the job "limited", so the pool is not busy, and the slots explain nothing.
    assert verdicts() == {
        "fits": IdleVerdict(IdleReason.BUSY),
        "queued": IdleVerdict(IdleReason.BUSY),
        "small": refused,
        "stranger": refused,
        "tall": IdleVerdict(IdleReason.REQUEST_TOO_LARGE, setting="requestMemory", largest=4096, unit="MiB"),
        "picky": IdleVerdict(IdleReason.REQUIREMENTS_UNMET),
        "lost": IdleVerdict(IdleReason.NO_SLOTS_IN_NODESET, nodeset="none"),
    }
    summary, _ = describe_idle(refused)
    assert Idle(refused).kind == "no_match"
    assert summary.endswith(rule)

    # HTCondor agrees: when the slots are free, exactly the jobs that were called busy start.
    scenario.release("hog")
    scenario.release("sitter")
    until(lambda: scenario.starts("fits") and scenario.starts("queued"))
    assert {name for name in waiting if scenario.starts(name)} == {"fits", "queued"}
