"""Each check of the chaos run passes a sound record, and fails a doctored one."""

from random import Random

import pytest
from support import DATA

from chaos.answers import Answer, check_answer, check_notices
from chaos.checks import Fault, find_faults
from chaos.evidence import (
    Ending,
    Logged,
    died_of_late_success,
    find_promises,
    find_twins,
    parse_record,
    read_logs,
    without_twins,
)
from chaos.harness import may_be_the_pools_fault
from chaos.plan import FINAL, HABITS, Job, make_jobs
from chaos.record import SeedFailed

JOB_LIST = [
    Job("a_0", "hungry", has_pre=True, has_post=True),
    Job("b_0", "broken", ("a_0",)),
    Job("c_0", "quick", ("b_0",)),
    Job("g_0", group=0),
    Job("g_1", group=1),
    Job(FINAL),
]
JOBS = {job.name: job for job in JOB_LIST}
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
    """Return a record. A value of ^ stands for the number of the last line that asked for a change."""
    numbered, asked = [], 0
    for number, line in enumerate(text.split("; "), start=1):
        if line.startswith(("retry", "skip", "memory", "priority", "max-running", "learn", "pause")):
            asked = number
        numbered.append(line.replace("^", str(asked)))
    return parse_record("\n".join(numbered))


def change(kind, name, value="-", meanwhile="", newest=0):
    """Return the lines of a change that was made."""
    return f"{kind} {name} 0 {value}; {meanwhile}done {name} {newest} ^; "


def succeeds(name, cluster, request="128"):
    return f"start {name} {cluster} {request}; end {name} {cluster} ok; "


def faults(text=SOUND, run="FAILED", logged=(), dagman_died=False, **states):
    """Return the checks that fail, each with its job. A state of None leaves a job out of the report."""
    record = lines(text if "told" in text else f"{text}told ended 0 {run}; ")
    successes = {line.cluster for line in record if (line.kind, line.value) == ("end", "ok")}
    listed = [(name, state) for name, state in (STATES | states).items() if state]
    ending = Ending(record, Logged(**{"successes": successes} | dict(logged)), run, listed, dagman_died)
    jobs = {name: Job(name) for name in states} | JOBS
    return {(fault.check, fault.job) for fault in find_faults(jobs, ending)}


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
        ("end g_0 3 ok; " + GROUP_1, GROUP_1 + "end g_0 3 ok; ", "g_1"),
        (GROUP_1 + FINAL_RUNS, FINAL_RUNS + GROUP_1, FINAL),
    ],
    ids=["parent", "post", "pre", "group", "groups at once", "final"],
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


@pytest.mark.parametrize(
    ("end", "before", "between", "is_allowed"),
    [
        ("memory", "", "", False),
        ("memory", "", RESTART, False),
        ("memory", "", change("retry", "a_0"), False),
        ("memory", "", change("memory", "a", 128), True),
        ("memory", "", "memory a 0 128; ", False),
        ("memory", "", change("memory", "a", 160), False),
        ("memory", "", change("memory", "z", 128), False),
        ("memory", "", change("learn", "a", 128), False),
        ("memory", change("memory", "a", 128), RESTART, False),
        ("memory", change("memory", "a", 128, "spared a 1 ^; "), RESTART, True),
        ("crash", "", RESTART, False),
    ],
)
def test_a_fall_needs_a_later_tune(end, before, between, is_allowed):
    climb = f"pre a_0 0 ok; start a_0 1 128; end a_0 1 {end}; {before}start a_0 1 256; "
    record = doctored(A_CLIMBS, climb + between + "start a_0 1 128; ")
    assert faults(record) == (set() if is_allowed else {("ladder", "a_0")})


B_WAS_SEEN = "failed b_0 0 -; "
B_FAILS_AGAIN = "start b_0 6 128; end b_0 6 fatal; "
B_SUCCEEDS = succeeds("b_0", 6)
C_SUCCEEDS = succeeds("c_0", 7)
RETRY_B = change("retry", "b_0")
SKIP_B = change("skip", "b_0", "alone")
RUN_PAST_B = change("skip", "b_0", "dependants")
ALL_WELL = {"run": "SUCCEEDED", "b_0": "SUCCEEDED", "c_0": "SUCCEEDED"}
C_RAN = {"c_0": "SUCCEEDED"}


def after_b_failed(text, **options):
    return faults(doctored(B_FAILS, B_FAILS + B_WAS_SEEN + text), **options)


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        (RETRY_B + B_SUCCEEDS + C_SUCCEEDS, ALL_WELL, None),
        (RETRY_B + B_FAILS_AGAIN, {}, None),
        (change("retry", "b_0", meanwhile=B_FAILS_AGAIN), {}, None),
        ("retry b_0 0 -; ", {}, None),
        (SKIP_B, {}, None),
        (RUN_PAST_B + C_SUCCEEDS, C_RAN, None),
        (RUN_PAST_B + RETRY_B + B_SUCCEEDS + C_SUCCEEDS, ALL_WELL, None),
        (
            RUN_PAST_B + "start c_0 7 128; end c_0 7 fatal; " + RETRY_B + B_FAILS_AGAIN,
            {"c_0": "FAILED"},
            None,
        ),
        (change("skip", "c_0", "alone"), {"c_0": "FAILED"}, None),
        (change("skip", "c_0", "alone") + change("retry", "c_0"), {}, None),
        # A change that is lost.
        (RETRY_B, {}, ("states", "b_0")),
        (RETRY_B + B_SUCCEEDS, {"b_0": "SUCCEEDED"}, ("states", "c_0")),
        (RUN_PAST_B, {}, ("states", "c_0")),
        (change("skip", "c_0", "alone"), {}, ("states", "c_0")),
        # One that nobody asked for, or that never reached the journal.
        (B_FAILS_AGAIN, {}, ("failures", "b_0")),
        ("pre b_0 0 fatal; ", {}, ("failures", "b_0")),
        ("retry b_0 0 -; " + B_FAILS_AGAIN, {}, ("failures", "b_0")),
        (RETRY_B + B_FAILS_AGAIN + B_WAS_SEEN + B_FAILS_AGAIN, {}, ("failures", "b_0")),
        (SKIP_B + C_SUCCEEDS, C_RAN, ("order", "c_0")),
        ("skip b_0 0 dependants; " + C_SUCCEEDS, C_RAN, ("order", "c_0")),
        (RUN_PAST_B + RETRY_B + C_SUCCEEDS + B_SUCCEEDS, ALL_WELL, ("order", "c_0")),
        (SKIP_B + RESTART + B_FAILS_AGAIN, {}, ("skips", "b_0")),
        # A retry that leaves a result which lacks an input.
        (RUN_PAST_B + C_SUCCEEDS + RETRY_B + B_FAILS_AGAIN, C_RAN, ("skips", "b_0")),
        # A report that is behind the times.
        (RETRY_B + B_WAS_SEEN + RETRY_B + B_FAILS_AGAIN, {}, ("failures", "b_0")),
    ],
)
def test_retries_and_skips(text, options, expected):
    assert after_b_failed(text, **options) == ({expected} if expected else set())


def test_the_dependants_of_a_skipped_job_wait_for_its_parents():
    record = RUN_PAST_B + doctored(B_FAILS, "")
    assert faults(record.replace(A_SUCCEEDS, A_SUCCEEDS + C_SUCCEEDS), **C_RAN) == set()
    assert faults(record.replace(A_SUCCEEDS, C_SUCCEEDS + A_SUCCEEDS), **C_RAN) == {("order", "c_0")}


def test_a_skip_stops_a_running_job():
    skip = "start g_1 4 128; " + change("skip", "g_1", "alone")
    assert faults(doctored(GROUP_1, skip), g_1="FAILED") == set()
    assert faults(doctored(GROUP_1, skip + "end g_1 4 ok; "), g_1="FAILED") == {("skips", "g_1")}


def test_a_skip_that_overtakes_a_success_stands_until_a_retry():
    skip = "start g_1 4 128; " + change("skip", "g_1", "alone", "end g_1 4 ok; ")
    assert faults(doctored(GROUP_1, skip), g_1="FAILED") == set()
    assert faults(doctored(GROUP_1, skip)) == {("states", "g_1")}
    assert faults(doctored(GROUP_1, skip + change("retry", "g_1") + succeeds("g_1", 9))) == set()


def test_a_retried_group_may_run_late():
    record = doctored(GROUP_0 + GROUP_1, "start g_0 8 128; end g_0 8 fatal; " + GROUP_1 + "RETRY" + GROUP_0)
    assert faults(record.replace("RETRY", change("retry", "g_0"))) == set()
    assert faults(record.replace("RETRY", "")) == {("order", "g_1")}


def test_the_retry_of_a_stopped_run_leaves_other_failures_alone():
    record = doctored(GROUP_1, "start g_1 8 128; end g_1 8 fatal; ") + B_WAS_SEEN
    record += "restart selected 0 -; " + change("retry", "g_1") + GROUP_1
    assert faults(record + succeeds(FINAL, 9)) == set()
    assert faults(record + succeeds(FINAL, 9), b_0="PRUNED") == {("states", "b_0")}
    assert faults(record + B_FAILS_AGAIN + succeeds(FINAL, 9)) == {("failures", "b_0")}


@pytest.mark.parametrize(
    ("before", "request_", "is_right"),
    [
        ("", "256", False),
        ("", "128 5", False),
        ("", "256 0 2", True),
        (change("memory", "b", 256), "256", True),
        (change("memory", "b", 256), "128", False),
        (change("memory", "b", 256, "spared b 2 ^; "), "128", True),
        (change("memory", "b", 256) + change("memory", "b", 160), "256", False),
        ("memory b 0 256; ", "256", False),
        (change("priority", "b", 5), "128 5", True),
        (change("priority", "b", 5), "128 0", False),
        (change("learn", "b", 256), "256", True),
        (change("learn", "b", 256), "128", False),
        (change("learn", "b", 256, newest=2), "128", True),
        (change("memory", "b", 160) + change("learn", "b", 256), "256", False),
    ],
)
def test_a_first_try_has_the_values_in_force(before, request_, is_right):
    record = doctored("start b_0 2 128; ", f"{before}start b_0 2 {request_}; ")
    assert faults(record) == (set() if is_right else {("requests", "b_0")})


@pytest.mark.parametrize(("limit", "newest", "is_right"), [(1, 7, False), (2, 7, True), (1, 9, True)])
def test_a_limit_holds_for_the_jobs_that_are_submitted_after_it(limit, newest, is_right):
    overlap = "start x_0 8 128; start x_1 9 128; end x_0 8 ok; end x_1 9 ok; "
    record = change("max-running", "x", limit, newest=newest) + overlap + SOUND
    more = {"x_0": "SUCCEEDED", "x_1": "SUCCEEDED"}
    assert faults(record, **more) == (set() if is_right else {("limits", "x_1")})


@pytest.mark.parametrize(
    ("pause", "is_right"),
    [
        (change("pause", "run"), False),
        (change("pause", "run", meanwhile="spared run 4 ^; "), True),
        (change("pause", "run") + "resume run 0 -; ", True),
        ("start g_1 4 128; " + change("pause", "run"), True),
    ],
)
def test_nothing_new_starts_in_a_pause(pause, is_right):
    record = doctored(GROUP_1, pause + GROUP_1 + "resume run 0 -; ")
    assert faults(record) == (set() if is_right else {("pauses", "g_1")})


@pytest.mark.parametrize(
    ("text", "options", "broken"),
    [
        (RETRY_B + "runs b_0 0 ^; runs c_0 0 ^; " + B_SUCCEEDS + C_SUCCEEDS, ALL_WELL, None),
        (RETRY_B + "runs b_0 0 ^; runs c_0 0 ^; " + B_FAILS_AGAIN, {}, None),
        ("retry b_0 0 -; runs b_0 0 ^; ", {}, "b_0"),
        (SKIP_B + "stays b_0 0 ^; ", {}, None),
        ("skip b_0 0 alone; stays b_0 0 ^; ", {}, "b_0"),
        (change("skip", "c_0", "alone") + change("retry", "c_0") + "waits c_0 0 ^; ", {}, None),
        (change("skip", "c_0", "alone") + change("retry", "c_0") + "runs c_0 0 ^; ", {}, "c_0"),
        (RETRY_B + "waits b_0 0 ^; " + B_FAILS_AGAIN, {}, "b_0"),
    ],
)
def test_what_a_command_printed_must_come_true(text, options, broken):
    assert after_b_failed(text, **options) == ({("promises", broken)} if broken else set())


def test_reading_promises():
    output = (
        "2 jobs (a_0, b_0) will run again.\n1 job (c_0) will be PRUNED, and not skipped.\n"
        "Of the pruned dependants, 5 jobs (3 cal, 2 sum) will run.\n1 job (g_0) will stay FAILED.\n"
    )
    assert find_promises(output) == [("runs", "a_0"), ("runs", "b_0"), ("waits", "c_0"), ("stays", "g_0")]


RETRIED = {"code": 0, "output": "1 job (b_0) will run again.", "is_in_journal": True}
BUSY = {"code": 1, "output": "Another command is changing the run.", "is_in_journal": False}
REFUSED = BUSY | {"output": "Nothing was changed, because of something."}
RESUMED = {"command": "resume", "subjects": (), "code": 0, "output": "Resumed.", "is_in_journal": False}


@pytest.mark.parametrize(
    ("answer", "is_right"),
    [
        (RETRIED, True),
        (RETRIED | {"is_in_journal": False}, False),
        (RETRIED | {"output": "Done."}, False),
        (RETRIED | {"has_rival": True}, True),
        (RETRIED | {"has_rival": True, "met_rival": True}, False),
        (RETRIED | {"met_unfinished_change": True}, False),
        (BUSY, False),
        (BUSY | {"has_rival": True}, True),
        (BUSY | {"has_rival": True, "is_in_journal": True}, False),
        (REFUSED, False),
        (REFUSED | {"states": STATES | C_RAN}, True),
        (REFUSED | {"states": STATES | {"c_0": "FAILED"}}, False),
        (REFUSED | {"is_repeat": True}, True),
        (REFUSED | {"is_repeat": True, "met_unfinished_change": True}, False),
        (REFUSED | {"command": "skip"}, False),
        (REFUSED | {"command": "skip", "subjects": ("a_0",)}, True),
        (REFUSED | {"command": "tune", "subjects": ("b",)}, False),
        (REFUSED | {"command": "tune", "subjects": ("g",)}, True),
        (RESUMED | {"met_pause": True}, True),
        (RESUMED | {"met_pause": True, "output": "The run was not paused."}, False),
        (RESUMED | {"met_unfinished_change": True, "output": "Finished a retry that was cut short."}, True),
    ],
)
def test_a_command_works_or_refuses_with_cause(answer, is_right):
    answer = Answer(**{"command": "retry", "subjects": ("b_0",), "states": STATES} | answer)
    assert [fault.check for fault in check_answer(answer, JOBS)] == ([] if is_right else ["answers"])


def test_a_change_that_was_cut_short_must_be_told():
    found = check_notices({"report": "", "why": "A retry was cut short."})
    assert [(fault.check, fault.job) for fault in found] == [("notices", "report")]


def test_a_frozen_pool_excuses_nothing_that_the_jobs_recorded():
    assert may_be_the_pools_fault(SeedFailed([Fault("progress", "the run", "it stood still")]))
    assert not may_be_the_pools_fault(SeedFailed([Fault("repeats", "a_0", "it started again")]))


def test_reading_real_logs(tmp_path):
    log = DATA / "htcondor/25.14/ended/jobs/post/post.8.log"
    (tmp_path / log.name).write_text(log.read_text())
    assert read_logs(tmp_path) == Logged(submitted={8}, successes={8})
    (tmp_path / log.name).write_text(log.read_text() * 2)
    assert read_logs(tmp_path).started_again == {8}
    assert 8 in read_logs(DATA / "htcondor/25.14/ended").failed_posts


def test_a_seed_decides_the_workflow():
    jobs = make_jobs(Random(1), 12, 2)
    assert jobs == make_jobs(Random(1), 12, 2) != make_jobs(Random(2), 12, 2)
    assert {job.habit for job in jobs.values()} >= set(HABITS)


def g_1_after(*ends, memory=128):
    """Return a sound record in which g_1 has some tries that end badly, and then one that succeeds."""
    tries = "".join(f"start g_1 4 128 0 {n}; end g_1 4 {end}; " for n, end in enumerate(ends, start=1))
    return doctored(GROUP_1, tries + succeeds("g_1", 4, f"{memory} 0 {len(ends) + 1}"))


@pytest.mark.parametrize("trouble", ["outage", "hang", "sick"])
def test_trouble_climbs_no_memory(trouble):
    assert faults(g_1_after(trouble)) == set()
    assert faults(g_1_after(trouble, memory=256)) == {("waits", "g_1")}
    assert faults(g_1_after(trouble, "memory", memory=256)) == set()


@pytest.mark.parametrize(
    ("ends", "may_fail"),
    [
        (["outage"] * 9, False),
        (["sick"] * 9, False),
        (["outage"] * 9 + ["error"] * 6, False),
        (["outage"] * 9 + ["error"] * 7, True),
        (["hang"] * 7, True),
    ],
)
def test_waits_use_no_retries(ends, may_fail):
    record = g_1_after(*ends).replace(succeeds("g_1", 4, f"128 0 {len(ends) + 1}"), "")
    assert faults(record, g_1="FAILED") == (set() if may_fail else {("states", "g_1")})


@pytest.mark.parametrize(
    "told", ["told failure 0 RUNNING; ", "told ended 0 SUCCEEDED; ", "told ended 0 FAILED; " * 2]
)
def test_the_end_of_each_attempt_is_told_once(told):
    assert faults(SOUND + told) == {("told", "the run")}


def test_a_job_whose_submission_was_cut_off_may_be_failed_only_for_a_while():
    cut_off, logged = "kill schedd 0 -; failed g_1 0 -; ", {"cut_off": {"g_1"}}
    assert faults(doctored(GROUP_1, cut_off + GROUP_1), logged=logged) == set()
    assert faults(doctored(GROUP_1, cut_off + GROUP_1)) == {("failures", "g_1")}
    assert faults(doctored(GROUP_1, cut_off), logged=logged, g_1="FAILED") == {("states", "g_1")}


def test_the_post_command_of_a_removed_job_does_not_make_up_for_one_that_failed():
    again = change("retry", "a_0") + "pre a_0 0 ok; " + CANCEL + "post a_0 0 ok; "
    record = GROUP_0 + GROUP_1 + A_CLIMBS + "end a_0 1 ok; post a_0 0 fatal; " + again + FINAL_RUNS
    options = {"logged": {"failed_posts": {1}}, "b_0": "PRUNED"}
    assert faults(record, "DELETED", a_0="DELETED", **options) == set()
    assert faults(record, "DELETED", a_0="SUCCEEDED", **options) == {("states", "a_0")}
