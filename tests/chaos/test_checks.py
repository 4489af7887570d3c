"""Each check of the chaos run passes a sound record, and fails a doctored one."""

from random import Random

import pytest
from support import DATA

from chaos.checks import find_faults
from chaos.evidence import (
    Ending,
    Logged,
    died_of_late_success,
    find_twins,
    parse_record,
    read_logs,
    without_twins,
)
from chaos.plan import FINAL, HABITS, Job, make_jobs

JOBS = [
    Job("a_0", "hungry", has_pre=True, has_post=True),
    Job("b_0", "broken", ("a_0",)),
    Job("c_0", "quick", ("b_0",)),
    Job("g_0", group=0),
    Job("g_1", group=1),
    Job(FINAL),
]
A_CLIMBS = "pre a_0 0 ok; start a_0 1 128; end a_0 1 memory; start a_0 1 256; "
A_SUCCEEDS = A_CLIMBS + "end a_0 1 ok; post a_0 0 ok; "
B_FAILS = "start b_0 2 128; end b_0 2 fatal; "
GROUP_0 = "start g_0 3 128; end g_0 3 ok; "
GROUP_1 = "start g_1 4 128; end g_1 4 ok; "
FINAL_RUNS = "start finalJob 5 128; end finalJob 5 ok; "
SOUND = A_SUCCEEDS + B_FAILS + GROUP_0 + GROUP_1 + FINAL_RUNS
STATES = dict.fromkeys(["a_0", "g_0", "g_1", FINAL], "SUCCEEDED") | {"b_0": "FAILED", "c_0": "PRUNED"}
RESTART = "restart run 0 -; "
CANCEL = "cancel run 0 -; "


def lines(text):
    return parse_record(text.replace("; ", "\n"))


def faults(text=SOUND, run="FAILED", logged=(), dagman_died=False, **states):
    """Return the checks that fail, each with its job. A state of None leaves a job out of the report."""
    record = lines(text)
    successes = {line.cluster for line in record if (line.kind, line.value) == ("end", "ok")}
    listed = [(name, state) for name, state in (STATES | states).items() if state]
    ending = Ending(record, Logged(**{"successes": successes} | dict(logged)), run, listed, dagman_died)
    return {(fault.check, fault.job) for fault in find_faults({job.name: job for job in JOBS}, ending)}


def doctored(old, new):
    assert old in SOUND
    return SOUND.replace(old, new)


def test_a_sound_record_passes():
    assert faults() == set()
    assert faults(SOUND + RESTART + B_FAILS + FINAL_RUNS.replace("5", "6")) == set()


@pytest.mark.parametrize("state", ["RUNNING", "SUCCEEDED", "DELETED", "UNKNOWN"])
def test_the_run_must_end_in_its_true_state(state):
    assert faults(run=state) == {("end", "the run")}


def test_a_cancel_must_run_the_final_job_unless_dagman_died():
    cancelled = doctored(FINAL_RUNS, CANCEL)
    assert faults(cancelled, "DELETED", finalJob="DELETED") == {("end", FINAL)}
    assert faults(cancelled, "DELETED", dagman_died=True, finalJob="DELETED") == set()
    assert faults(cancelled, "DELETED", dagman_died=True) == {("states", FINAL)}


def test_only_one_death_of_dagman_is_excused():
    assertion = 'ERROR "Assertion ERROR on (! _finalNodeRun)" at line 1400\n'
    assert died_of_late_success("Received SIGUSR1\n" + assertion)
    assert not died_of_late_success(assertion)
    assert not died_of_late_success('Received SIGUSR1\nERROR "Assertion ERROR on (node != nullptr)"\n')


@pytest.mark.parametrize("job", STATES)
@pytest.mark.parametrize("state", ["SUCCEEDED", "FAILED", "PRUNED", "DELETED", "RUNNING", "UNKNOWN", None])
def test_every_wrong_state_is_found(job, state):
    assert faults(**{job: state}) == (set() if state == STATES[job] else {("states", job)})


@pytest.mark.parametrize("state", ["FAILED", "PRUNED", "SUCCEEDED"])
@pytest.mark.parametrize("instead", ["", "start g_1 4 128; ", "start g_1 4 128; end g_1 4 error; "])
def test_a_job_may_not_be_given_up_without_cause(instead, state):
    assert faults(doctored(GROUP_1, instead), g_1=state) == {("states", "g_1")}


def test_states_after_a_cancel():
    def cancelled(text, state, **options):
        record = text + GROUP_0 + GROUP_1 + CANCEL + FINAL_RUNS
        return faults(record, "DELETED", a_0=state, b_0="PRUNED", **options)

    wrong = {("states", "a_0")}
    assert (cancelled(A_CLIMBS, "DELETED"), cancelled(A_CLIMBS, "PRUNED")) == (set(), wrong)
    owes_post = A_CLIMBS + "end a_0 1 ok; "
    assert (cancelled(owes_post, "SUCCEEDED"), cancelled(owes_post, "DELETED")) == (set(), wrong)
    assert cancelled(owes_post + "post a_0 0 fatal; ", "SUCCEEDED", logged={"failed_posts": {1}}) == wrong


@pytest.mark.parametrize(
    ("old", "new", "job"),
    [
        (A_SUCCEEDS + B_FAILS, B_FAILS + A_SUCCEEDS, "b_0"),
        ("post a_0 0 ok; " + B_FAILS, B_FAILS + "post a_0 0 ok; ", "b_0"),
        ("pre a_0 0 ok; ", "", "a_0"),
        (GROUP_0 + GROUP_1, GROUP_1 + GROUP_0, "g_1"),
        (GROUP_1 + FINAL_RUNS, FINAL_RUNS + GROUP_1, FINAL),
    ],
    ids=["parent", "post", "pre", "group", "final"],
)
def test_an_early_start_is_found(old, new, job):
    assert faults(doctored(old, new)) == {("order", job)}


def test_a_repeat_is_found():
    assert faults(doctored(GROUP_0, GROUP_0 + GROUP_0.replace("3", "9"))) == {("repeats", "g_0")}
    assert faults(SOUND + RESTART + B_FAILS + GROUP_0.replace("3", "9") + FINAL_RUNS) == {("repeats", "g_0")}
    assert faults(SOUND + FINAL_RUNS.replace("5", "9")) == {("repeats", FINAL)}


def test_a_try_may_be_repeated_if_its_success_was_not_logged():
    twice = doctored(GROUP_0, GROUP_0 * 2)
    assert faults(twice) == set()
    assert faults(twice, logged={"started_again": {3}}) == {("repeats", "g_0")}


@pytest.mark.parametrize(("post", "expected"), [("post a_0 0 fatal; ", set()), ("", {("repeats", "a_0")})])
def test_only_a_failed_post_command_repeats_its_job(post, expected):
    again = RESTART + "pre a_0 0 ok; start a_0 9 256; end a_0 9 ok; post a_0 0 ok; "
    assert faults(doctored("post a_0 0 ok; ", post + again)) == expected


def test_only_a_job_that_a_killed_schedd_never_logged_is_a_twin():
    twice = doctored(GROUP_0, GROUP_0 + GROUP_0.replace("3", "9"))
    logged = Logged(submitted={1, 2, 3, 4, 5})
    killed = lines("kill schedd 0 -; " + twice)
    assert find_twins(killed, logged) == {9}
    assert [line.kind for line in without_twins(killed, {9}) if line.cluster == 9] == ["twin", "twin"]
    assert find_twins(killed, Logged(submitted={*logged.submitted, 9})) == set()
    assert find_twins(lines("kill dagman 0 -; " + twice), logged) == set()
    assert find_twins(lines("kill schedd 0 -; " + RESTART + twice), logged) == set()


def tune(label, memory):
    return f"tune {label} 0 {memory}; tuned {label} 0 {memory}; "


@pytest.mark.parametrize(
    ("end", "before", "between", "is_allowed"),
    [
        ("memory", "", "", False),
        ("memory", "", RESTART, False),
        ("memory", "", tune("a", 128), True),
        ("memory", "", tune("a", 160), False),
        ("memory", "", tune("b", 128), False),
        ("memory", tune("a", 128), "", False),
        ("memory", tune("a", 128), RESTART, True),
        ("crash", "", RESTART, True),
        ("crash", "", "", False),
    ],
)
def test_a_fall_needs_a_tune_or_a_restart_after_a_crash(end, before, between, is_allowed):
    climb = f"pre a_0 0 ok; start a_0 1 128; end a_0 1 {end}; {before}start a_0 1 256; "
    record = doctored(A_CLIMBS, climb + between + "start a_0 1 128; ")
    assert faults(record) == (set() if is_allowed else {("ladder", "a_0")})


def test_a_tune_from_before_the_last_kill_explains_no_fall():
    record = tune("a", 128) + doctored(A_CLIMBS, A_CLIMBS + RESTART + "start a_0 1 128; ")
    assert faults(record) == {("ladder", "a_0")}


def test_reading_real_logs(tmp_path):
    log = DATA / "htcondor/25.14/ended/jobs/post/post.8.log"
    (tmp_path / log.name).write_text(log.read_text())
    assert read_logs(tmp_path) == Logged(submitted={8}, successes={8})
    (tmp_path / log.name).write_text(log.read_text() * 2)
    assert read_logs(tmp_path).started_again == {8}
    assert 8 in read_logs(DATA / "htcondor/25.14/ended").failed_posts


def test_a_seed_decides_the_workflow():
    jobs = make_jobs(Random(1), 12)
    assert jobs == make_jobs(Random(1), 12) != make_jobs(Random(2), 12)
    assert {job.habit for job in jobs.values()} >= set(HABITS)
