"""Idle jobs, judged against machines that have rules like those of Rubin's glideins."""

import json

import pytest
from support import command, until

from lsst.ctrl.bps.htcondor.lookup.idle_jobs import explain_idle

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
        "gpu": ("free", {"profile": {"condor": {"request_gpus": 1}}}),
        "boxed": ("free", {"profile": {"condor": {"universe": "docker", "docker_image": "none"}}}),
    }
    for name, (nodeset, fields) in waiting.items():
        scenario.add(name, after=["gate"], **fields)
        nodesets[name] = nodeset
    scenario.submit(pipetask={name: {"nodeset": nodeset} for name, nodeset in nodesets.items()})
    until(lambda: scenario.starts("hog") and scenario.starts("sitter"))
    scenario.release("gate")
    until(lambda: all(scenario.queue(name) for name in waiting))
    names = {f"{ad['ClusterId']}.0": ad.get("bps_job_name") for ad in scenario.queue()}

    # The collector hears of a full slot a moment after the job starts.
    until(lambda: {"fits", "queued"} <= {names[job] for job in explain_idle(scenario.path)})

    # This process has imported the bindings long ago, which changes how it evaluates ads. A command has not.
    causes = json.loads(command("bps-htcondor", "why", scenario.path, "--json").stdout)["causes"]
    rule = "Owner == GlideinOwner && JobNodeset == Nodeset && ( !IsLarge || NearlyFillsIt)"
    refused = f"Every machine that is suitable refuses these jobs. The rule of one of them is: {rule}"
    no_slot = "No slot in the nodeset free"
    assert {" ".join(sorted(cause["labels"])): (cause["kind"], cause["summary"]) for cause in causes} == {
        "fits queued": ("busy", "The pool is only busy: it has slots that are large enough"),
        "small stranger": ("no_match", refused),
        "tall": ("no_match", f"{no_slot} can meet requestMemory: the largest has 4096 MiB"),
        "picky": ("no_match", f'{no_slot} meets their requirement: Machine == "elsewhere"'),
        "gpu": ("no_match", f"{no_slot} has a GPU"),
        "boxed": ("no_match", f"{no_slot} can run their container, which needs: TARGET.HasDocker"),
        "lost": ("no_slots", "The pool has no slots in the nodeset none"),
        # A slot is free for this job, so the pool is not busy, and the slots explain nothing.
        "limited": ("idle", "Waiting for a slot or for a retry"),
    }

    # HTCondor agrees: when the slots are free, exactly the jobs that were called busy start.
    scenario.release("hog")
    scenario.release("sitter")
    until(lambda: scenario.starts("fits") and scenario.starts("queued"))
    assert {name for name in waiting if scenario.starts(name)} == {"fits", "queued"}
