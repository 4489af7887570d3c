"""Which machines are blamed, for made-up tries."""

import random
from types import SimpleNamespace

import pytest

from lsst.ctrl.bps import WmsStates
from lsst.ctrl.bps.htcondor.rundir.events.events import Exit, Hold, Measurement
from lsst.ctrl.bps.htcondor.rundir.events.job_records import Outcome, Try
from lsst.ctrl.bps.htcondor.rundir.journal.shut_outs import ShutOut
from lsst.ctrl.bps.htcondor.rundir.run import Job
from lsst.ctrl.bps.htcondor.supervisor.blame import Blame

OUTCOMES = {
    "+": Outcome.SUCCEEDED,
    "-": Outcome.FAILED,
    "!": Outcome.FAILED,  # With another error.
    "~": Outcome.PASSING_FAULT,
    "z": Outcome.HUNG,
    "m": Outcome.OUT_OF_MEMORY,
    "x": Outcome.FAILED,  # A crash, after which the ladder gives more.
    "t": Outcome.FAILED,  # A trial with too little memory.
}
NOW = 10_000


def jobs_of(text):
    """Return jobs from text. "A-B+ B+" is one that failed on A and then succeeded on B, and a later one."""
    jobs, now = [], 0
    for number, word in enumerate(text.split()):
        tries, request = [], 128
        for machine, sign in zip(word[::2], word[1::2], strict=True):
            now += 10
            ending = Exit(0 if sign == "+" else 1)
            each = Try(number, now, now, machine, None, now + 5, OUTCOMES[sign], ending, request)
            error = "ImportError" if sign == "!" else "KeyError"
            each.measurement = Measurement(0, 1, 1.0, ending, True, f"{error}: {number}")
            each.hold = Hold(3, 34, "Job died of signal 4") if sign == "x" else None
            request *= 2 if sign in "mxt" else 1
            tries.append(each)
        jobs.append(
            Job(SimpleNamespace(name=f"a_{number}", label="a"), WmsStates.PENDING, tries=tuple(tries))
        )
    return jobs


def out(machine, since=0, until=NOW + 1):
    return ShutOut(machine, since, until, 0, 0, 0, 0, 0, "")


@pytest.mark.parametrize(
    ("text", "avoided"),
    [
        ("A-", "A"),
        ("Az", "A"),
        ("A+ A+ A-", "A"),  # It may have just fallen sick.
        ("A-A-A-", "A"),
        ("A-A-A-A-", ""),  # It may be unable to leave, and must not run for ever.
        ("B+ A-B-", ""),
        ("A-B-", "AB"),  # Both may be sick.
        ("B+ B- B- B- B- A-B-", "AB"),
        ("A-B-C-", ""),
        ("B+ A-B- A-B- A-", "A"),
        ("B+ A-B- A-B- A-B- A-", ""),  # The error is known as a bug.
        ("B+ A-B- A-B- A-B- C-B+ A-", "A"),
        ("A+ A-B!", "B"),  # It may go back to A, where its retries count.
        ("A+ A-B!A-", ""),
        ("A+ A-B!A-B!", "B"),
        ("A+ B+ A-B!", ""),
        ("A+ A-B!C!", ""),
        ("A-B!A-B!A-B!A-B!", ""),
        ("A~", ""),
        ("B+ A~A~", ""),
    ],
)
def test_the_machines_that_the_last_job_avoids(text, avoided):
    jobs = jobs_of(text)
    assert Blame(jobs, []).machines_to_avoid(jobs[-1], jobs[-1].tries) == set(avoided)


def test_a_job_leaves_a_machine_whose_fault_the_others_do_not_have():
    jobs = jobs_of("A~A~ B+")
    assert Blame(jobs, []).machines_to_avoid(jobs[0], jobs[0].tries) == {"A"}


def test_tries_on_a_sick_machine_prove_nothing_and_cost_nothing():
    [_, job] = jobs = jobs_of("B+ A-A~AzC-")
    blame = Blame(jobs, [out("A", since=21)])
    assert (blame.excused_tries(job.tries), Blame(jobs, [out("A")]).excused_tries(job.tries)) == (1, 2)
    jobs = jobs_of("B+ A-B-")
    assert Blame(jobs, [out("A")]).machines_to_avoid(jobs[1], jobs[1].tries) == {"A", "B"}


@pytest.mark.parametrize(
    ("text", "sick"),
    [
        ("A-B+ " * 4, "A"),
        ("AzB+ " * 4, "A"),
        ("AxB+ " * 4, "A"),
        ("A~B+ " * 4, "A"),
        ("A+ " * 500 + "A-B+ " * 4, "A"),
        ("A-B+ " * 2 + "A- B+ " * 20, None),
        ("A-B+ " * 4 + "A+", None),
        ("A-B- " * 20, None),
        ("A-A+ " * 20, None),
        ("A- " * 20, None),
        ("AmB+ " * 20, None),
        ("AtB+ " * 20, None),
        ("A-B+ B-A+ " * 10, None),
    ],
    ids=lambda value: str(value)[:12],
)
def test_which_machine_is_sick(text, sick):
    found = Blame(jobs_of(text), []).sick_machine(NOW)
    assert (found and found.machine) == sick


def test_labels_of_one_job_each_add_up_to_evidence():
    jobs = jobs_of("A-B+ " * 5)
    for job in jobs:
        job.node.label = job.node.name
    assert Blame(jobs, []).sick_machine(NOW).machine == "A"


def test_the_evidence():
    found = Blame(jobs_of("A+ A-B+ B+ A-B+ A- A-B+ B+ B- B-"), []).sick_machine(NOW)
    assert found is None  # Four of four against two of seven may be chance.
    found = Blame(jobs_of("A+ A-B+ B+ A-B+ A- A-B+ B+"), []).sick_machine(NOW)
    assert found == ShutOut("A", 20, NOW + 3600, 4, 4, 5, 0, 3, "a_1")


def test_an_outage_that_met_only_one_machine_shuts_out_nothing():
    jobs = jobs_of("A~B+ " * 20)
    for job in jobs:
        job.tries[1].start, job.tries[1].end = 1000, 1005
    assert Blame(jobs, []).sick_machine(NOW) is None


def test_a_trial_whose_request_is_not_logged_shuts_out_nothing():
    jobs = jobs_of("AtB+ " * 20)
    for job in jobs:
        job.tries[0].request, job.tries[0].slot_memory = None, 128
    assert Blame(jobs, []).sick_machine(NOW) is None


def test_a_success_after_a_restart_shuts_out_nothing():
    jobs = jobs_of("A-B+ " * 20)
    for job in jobs:
        job.tries[1].job += 1000
    assert Blame(jobs, []).sick_machine(NOW) is None


@pytest.mark.parametrize("earlier", [out("A"), out("A", until=5000), out("B")])
def test_old_evidence_and_the_last_machine_shut_out_nothing(earlier):
    assert Blame(jobs_of("A-B+ " * 9), [earlier]).sick_machine(NOW) is None


def test_jobs_that_fail_by_chance_shut_out_nothing():
    rng, machines = random.Random(1), [chr(0x100 + n) for n in range(20)]
    words = []
    for _ in range(600):
        failures = next(n for n in range(99) if rng.random() > 0.3)
        words.append("".join(rng.choice(machines) + sign for sign in "-" * failures + "+"))
    jobs = jobs_of(" ".join(words))
    assert not any(Blame(jobs[:count], []).sick_machine(10**6) for count in range(5, 600, 5))
