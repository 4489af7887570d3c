"""No job runs again with less memory than it has had, unless a later tune says so."""

import classad2
import pytest
from staged_run import StagedRun

from lsst.ctrl.bps.htcondor.rundir.journal.changes import Tune, record_change
from lsst.ctrl.bps.htcondor.rundir.submitfile import read_job_commands

LADDER = {"memory_multiplier": 2, "number_of_retries": 2, "request_memory": 1024}


def request(run, **attributes):
    """Return what the job would ask for at its first start."""
    commands = read_job_commands(run.path / "submit/job.sub", run.top, "job")
    ad = classad2.ClassAd(attributes)
    for name, value in commands.items():
        if name.startswith("my.bps_") and "$" not in value and name[3:] not in attributes:
            ad[name[3:]] = classad2.ExprTree(value)
    return classad2.ExprTree(commands["request_memory"]).eval(ad)


def outgrow(job, slot=3000):
    return job.evict().start(1024, slot=slot).evict().hold(34, 102, "Job has gone over its memory limit")


CASES = {
    "it outgrew a larger slot": (LADDER, lambda job: outgrow(job).release().remove("me"), 6000),
    "so, without a retry left": (LADDER, lambda job: outgrow(job).remove(), 3000),
    "so, above the limit": (LADDER | {"request_memory_max": 2000}, lambda job: outgrow(job).remove(), 2000),
    "so, without a ladder": ({"request_memory": 1024}, lambda job: outgrow(job).remove(), 1024),
    "a signal in a larger slot": (LADDER, lambda job: job.evict().start(slot=9000).die().release(), 2048),
    "an error": (LADDER, lambda job: job.end(1), 1024),
    "a kill without a retry left": (LADDER, lambda job: job.die().release().start(2048).die().remove(), 2048),
    "released, and removed before it started": (LADDER, lambda job: job.die().release().remove("me"), 2048),
    "a crash had added a rung": (LADDER, lambda job: job.die(11).release().start(2048).end(1), 2048),
    "no release was logged": (LADDER, lambda job: job.die().start(2048).remove("me"), 2048),
    "a larger slot": (LADDER, lambda job: job.evict().start(9000).remove("me"), 1024),
    "raised by hand": ({"request_memory": 1024}, lambda job: job.evict().start(3000).end(1), 3000),
}


@pytest.mark.parametrize(("fields", "story", "expected"), CASES.values(), ids=CASES)
def test_a_restart_gives_what_the_job_had(scenario, fields, story, expected):
    scenario.add("job", **fields)
    run = StagedRun(scenario).log(job=story).stop().restart()
    assert request(run) == expected
    # A tune after the restart wins, though DAGMan does not read its file again.
    assert request(run, bps_memory_tuned=200) == 200


@pytest.mark.parametrize(("slot", "expected"), [(1024, 1024), (9000, 1024), (256, 256)])
def test_learning_does_not_lower_a_job_whose_request_no_event_states(scenario, slot, expected):
    scenario.add("job", **LADDER)
    run = StagedRun(scenario, learnMemory=True).log(job=lambda job: job.remove("me"))
    log = run.top.with_suffix(".dag.nodes.log")
    log.write_text(log.read_text().replace("Memory = 1024", f"Memory = {slot}"))
    commands = read_job_commands(run.path / "submit/job.sub", run.stop().restart().top, "job")
    assert classad2.ExprTree(commands["my.bps_memory_reached"]).eval(classad2.ClassAd()) == expected


@pytest.mark.parametrize(("earlier_tries", "expected"), [(2, 200), (1, 2048)])
def test_a_tune_forgets_the_tries_before_it(scenario, earlier_tries, expected):
    scenario.add("job", **LADDER)
    run = StagedRun(scenario).log(job=lambda job: job.die().release().start(2048).end(1)).stop()
    record_change(run.path, Tune("job", {"memory": 200}, {"2.0": earlier_tries}))
    assert request(run.restart()) == expected


def test_a_tune_of_format_2_counts_kills(scenario):
    scenario.add("job", **LADDER)
    run = StagedRun(scenario)
    run.log(job=lambda job: job.evict().start().die().release().start(200).die().release())
    line = '{"change": "tune", "label": "job", "memory": 200, "earlier_kills": {"2.0": 1}}\n'
    (run.path / "journal.jsonl").write_text(line)
    assert request(run.stop().restart()) == 400
