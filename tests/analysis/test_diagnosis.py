"""The causes that `diagnose` finds, on runs whose true history is known. No daemon is there."""

import dataclasses
import json
import pickle
import random
import shlex

import pytest
from made_up_run import MadeUpRun
from support import operate

from lsst.ctrl.bps import WmsStates
from lsst.ctrl.bps.htcondor import BadInputError, PluginError, analysis, read_node_status


@pytest.fixture
def made(tmp_path):
    return MadeUpRun(tmp_path / "run")


def diagnose(made, **options):
    return analysis.diagnose(analysis.open_run(made.write()), **options)


def add_two_errors(made, first, second):
    for index in range(first + second):
        error = "OSError: disk full" if index < first else f"KeyError: 'visit {index}' in /data/{index}"
        made.job(f"isr_{index}", f"{error}\nINFO done\n").start().end(1)


def test_every_failed_jobs_output_is_read(made):
    add_two_errors(made, 100, 300)
    made.waiting("coadd", after=["isr_0", "isr_399"])
    diagnosis = diagnose(made)
    assert diagnosis.counts == {WmsStates.FAILED: 400, WmsStates.PRUNED: 1}
    assert [(c.kind, c.count, c.message, c.is_estimate, c.pruned) for c in diagnosis.causes] == [
        ("exit", 300, "KeyError: 'visit 100' in /data/100", False, 1),
        ("exit", 100, "OSError: disk full", False, 0),
    ]
    assert diagnosis.causes[1].jobs == tuple(
        analysis.CauseJob(f"isr_{index}", "isr", f"{index + 2}.0", "") for index in range(100)
    )
    assert diagnosis.warnings == ()


def test_a_tasks_own_error_outranks_pipetasks_summary(made):
    summary = "lsst.pipe.base.mp_graph_executor.MPGraphExecutorError: One or more tasks failed."
    for index, error in enumerate(["KeyError: 1", "KeyError: 2", "OSError: disk full", "INFO done"]):
        made.job(f"isr_{index}", f"{error}\nTraceback (most recent call last):\n{summary}\n").start().end(1)
    causes = {cause.message: cause.count for cause in diagnose(made).causes}
    assert causes == {"KeyError: 1": 2, "OSError: disk full": 1, summary: 1}


TRACEBACK = 'Traceback (most recent call last):\n  File "a.py", line 1\n    run()\n'


@pytest.mark.parametrize(
    ("output", "message"),
    [
        (f"{TRACEBACK}lsst.pipe.base.NoPsf: no stars\nbye\n", "lsst.pipe.base.NoPsf: no stars"),
        (f"{TRACEBACK}KeyError: 1\ngoing on\nFATAL: no database\n", "FATAL: no database"),
        ("cp: No space left on device\nbye\n", "cp: No space left on device"),
    ],
)
def test_the_line_that_names_the_error(made, output, message):
    made.job("isr_1", output).start().end(1)
    assert [cause.message for cause in diagnose(made).causes] == [message]


def test_outputs_without_a_known_word_are_grouped_by_their_last_lines(made):
    for index, line in enumerate(["too few stars: 3", "too few stars: 4", "the licence has run out"]):
        made.job(f"isr_{index}", f"starting\n{line}\n").start().end(1)
    assert [(cause.count, cause.message) for cause in diagnose(made).causes] == [(2, ""), (1, "")]


def test_past_the_limit_counts_are_estimates_and_say_so(made):
    add_two_errors(made, 250, 750)
    made.job("rare", "ValueError: once\n").start().end(1)
    diagnosis = diagnose(made, max_outputs=201)
    common, less_common, rare = diagnosis.causes
    assert (common.count + less_common.count, len(common.jobs) + len(less_common.jobs)) == (1000, 200)
    assert 170 < less_common.count < 330  # Three standard deviations. The first 200 alone would give 1000.
    assert [cause.is_estimate for cause in diagnosis.causes] == [True, True, False]
    assert (rare.count, rare.message) == (1, "ValueError: once")
    (warning,) = diagnosis.warnings
    assert "the output of 800 was not read" in warning
    with pytest.raises(BadInputError, match="max_outputs"):
        diagnose(made, max_outputs=0)


def test_results_are_frozen(made):
    add_two_errors(made, 1, 0)
    run = analysis.open_run(made.write())
    diagnosis = analysis.diagnose(run)
    cause = diagnosis.causes[0]
    for result, field in [
        (run, "warnings"),
        (diagnosis, "causes"),
        (cause, "count"),
        (cause.jobs[0], "name"),
    ]:
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(result, field, None)
    for mapping in (diagnosis.counts, cause.labels, analysis.usage(run)):
        with pytest.raises(TypeError):
            mapping["new"] = 1
    assert dataclasses.asdict(cause)["labels"] == {"isr": 1}
    assert json.dumps(cause.labels) == '{"isr": 1}'
    assert pickle.loads(pickle.dumps(diagnosis)) == diagnosis
    assert (run.name, run.path, run.state, run.warnings) == ("made", made.path, WmsStates.FAILED, ())


def test_what_is_no_run_raises(tmp_path):
    with pytest.raises(PluginError, match="not a run directory"):
        analysis.open_run(tmp_path)


def test_a_machine_is_named_though_the_retries_succeeded_elsewhere(made):
    for index in range(400):
        story = made.job(f"isr_{index}")
        if index < 100:
            story.start(machine="broken").fail_and_requeue()
        story.start(machine=f"node{index % 7}").end()
    diagnosis = diagnose(made)
    assert (diagnosis.causes, diagnosis.bad_machines) == (
        (),
        (analysis.BadMachine("broken", 100, 100, 400, 0),),
    )
    assert "Failures cluster on broken: 100 of its 100 jobs" in operate("why", made.path)


@pytest.mark.parametrize(
    "mishap",
    [lambda story: story.die().release(), lambda story: story.event("007", "Shadow exception!", "\tError")],
)
def test_a_machine_that_kills_or_loses_jobs_is_named(made, mishap):
    for index in range(100):
        story = made.job(f"isr_{index}")
        if index < 20:
            mishap(story.start(machine="broken"))
        elif index < 40:
            story.start(machine="preempting").evict()
        story.start(machine=f"node{index % 7}").end()
    assert diagnose(made).bad_machines == (analysis.BadMachine("broken", 20, 20, 100, 0),)


def test_only_sigkill_is_evidence_of_memory(made):
    for number in (9, 11, 15):
        made.job(f"isr_{number}").start().die(number).release().start(2048).end()
    assert analysis.usage(analysis.open_run(made.write(0)))["isr"].out_of_memory_jobs == 1


def test_tune_is_recommended_only_where_it_works(made):
    made.job("ours").start(4096).die().remove()
    made.job("flat").start(128).die().remove()
    (made.path / "submit/flat.sub").write_text("request_memory = 128\n")
    printed = operate("why", made.write())
    assert "--label ours" in printed
    assert "--label flat" not in printed
    assert "raise request_memory in the jobs' submit files" in printed


def advised(made):
    """Return the commands that why advises for its first cause, by their names, and that cause."""
    cause = json.loads(operate("why", made.path, "--json"))["causes"][0]
    lines = [line.partition("run: bps-htcondor ")[2] for line in cause["advice"].splitlines()]
    return {line.split()[0]: shlex.split(line) for line in lines if line}, cause


def test_the_advised_commands_act_on_the_cause_also_after_a_tune(tmp_path):
    made = MadeUpRun(tmp_path / "a run")
    made.job("isr_1").start(4096).die().remove()
    made.job("isr_2").start(4096).die().remove()
    made.job("isr_other", "KeyError: 1").start().end(1)
    made.write()
    commands, before = advised(made)
    assert list(commands) == ["tune", "retry", "skip", "jobs", "show"]
    assert "from 8192 MiB" in operate(*commands["tune"])
    after = advised(made)[1]
    assert (after["number"], after["summary"]) == (before["number"], "Ran out of memory at the limit")
    assert [job["name"] for job in json.loads(operate(*commands["jobs"], "--format", "json"))["jobs"]] == [
        "isr_1",
        "isr_2",
    ]
    assert "isr_1" in operate(*commands["show"])
    assert "2 jobs" in operate(*commands["retry"], "--dry-run")


def test_skipped_jobs_keep_their_cause_or_get_their_own(made):
    made.job("isr_1", "KeyError: 1").start().end(1)
    made.job("isr_2", "KeyError: 2").start().end(1)
    made.waiting("coadd", after=["isr_1"])
    made.write()
    commands, before = advised(made)
    operate("skip", made.path, "--job", "isr_1", "--job", "coadd")
    causes = json.loads(operate("why", made.path, "--json"))["causes"]
    assert [(cause["kind"], cause["count"], cause["skipped"]) for cause in causes] == [
        ("exit", 1, 0),
        ("skipped", 1, 1),
        ("exit", 1, 1),
    ]
    assert "Skipped  1 job" in operate("why", made.path)
    operate(*commands["skip"])
    commands, after = advised(made)
    assert (after["number"], after["skipped"], "skip" in commands) == (before["number"], 2, False)
    assert "isr_1" in operate(*commands["retry"], "--dry-run")


def test_a_removal_by_the_users_rule_is_not_blamed_on_a_hold(made):
    by_site = "The system macro SYSTEM_PERIODIC_RELEASE expression 'x' evaluated to TRUE"
    made.job("isr_1").hold(1, 0, "via condor_hold (by user me)").remove()
    made.job("isr_2").start().hold(26, 0, "Maintenance").release(by_site).start().remove()
    assert [(cause.kind.value, cause.count) for cause in diagnose(made).causes] == [("removed", 2)]


def test_an_event_in_strange_words_is_no_reason_to_cancel(made):
    for index in range(9):
        made.job(f"isr_{index}").start().end()
    made.job("isr_odd").start().event("012", "Job was held.", "\tIn new words")
    run = analysis.open_run(made.write(None))
    assert ["cannot make sense of" in warning for warning in run.warnings] == [True]
    assert not run.has_torn_log


def test_chance_a_failing_label_and_one_jobs_retries_name_no_machine(made):
    rng = random.Random(1)
    for index in range(1500):
        made.job(f"isr_{index}").start(machine=f"node{index % 300}").end(int(rng.random() < 0.3))
    for index in range(50):  # These fail anywhere, and only one machine is large enough for them.
        made.job(f"huge_{index}").start(machine="large").end(1)
    story = made.job("isr_stubborn")
    for _ in range(30):
        story.start(machine="unlucky").fail_and_requeue()
    assert diagnose(made).bad_machines == ()


def why(made, exit_code=1):
    answer = json.loads(operate("why", made.write(exit_code), "--json"))
    summaries = {job["name"]: cause["summary"] for cause in answer["causes"] for job in cause["examples"]}
    return summaries, answer["notes"]


def test_why_a_job_got_no_more_memory(made):
    made.job("limit").start(2048).die().release().start(4096).die().remove()
    made.job("retries").start(128).die().release().start(256).die().remove()
    made.job("frozen").start(128).die().release().start(128).die().remove()
    made.job("mine").start(128).die().remove()
    made.job("flat").start(128).die().remove()
    (made.path / "submit/flat.sub").write_text("request_memory = 128\n")
    made.job("disk").start().hold(34, 0, "Job has exceeded request_disk (1 GB)").remove()
    story = made.job("transfer")
    story.event(
        "004", "Job was evicted. Code 13 Subcode -1004", "\tReason: Transfer input files failure"
    ).remove()
    by_site = "The system macro SYSTEM_PERIODIC_RELEASE expression 'true' evaluated to TRUE"
    made.job("freed").start(128).die().release().start(256).die().release(by_site).remove()
    summaries, notes = why(made)
    assert summaries == {
        "limit": "Ran out of memory at the limit",
        "retries": "Ran out of memory and out of retries",
        "frozen": "Ran out of memory, and the ladder was frozen, so the retries got no more",
        "mine": "Removed by the job's own rule, such as periodic_remove: The job attribute PeriodicRemove"
        " expression 'x' evaluated to TRUE",
        "flat": "Ran out of memory and does not get more on a retry",
        "disk": "Stopped at its last try: Job has exceeded request_disk (1 GB)",
        "transfer": "Stopped at its last try: Transfer input files failure",
        "freed": "Ran out of memory and out of retries",
    }
    assert [note.partition(":")[0] for note in notes] == [
        "The memory ladder of 1 job of frozen was frozen",
        "The memory ladder of 1 job of freed was overridden",
    ]


def test_a_job_that_outgrew_a_larger_slot_is_judged_by_that(made):
    too_large = 34, 102, "Job has gone over its memory limit"
    made.job("climbed").start(128, slot=1024).evict().hold(*too_large).release().start(2048).end()
    made.job("limit").start(128, slot=5000).evict().hold(*too_large).remove()
    assert why(made) == ({"limit": "Ran out of memory at the limit"}, [])
    assert diagnose(made).causes[0].memory_tried == {"limit": (5000,)}


def test_a_ladder_with_other_steps_is_named_though_the_job_succeeded(made):
    made.job("padded").start(128).die().release().start(1000).end()
    assert why(made, 0)[1][0].startswith("The memory ladder of 1 job of padded was overridden")


def test_only_a_sites_hold_that_speaks_of_memory_looks_like_it(made):
    made.job("big").start().hold(26, 0, "ResidentSetSize above the limit")
    made.job("slow").start().hold(26, 0, "Ran for more than a day")
    made.job("note").start().hold(1, 0, "Check its memory (by user me)")
    summaries, _ = why(made, None)
    assert [name for name, summary in summaries.items() if "looks like a hold for memory" in summary] == [
        "big"
    ]


def test_a_success_after_a_kill_has_an_exit_code(made):
    made.job("isr").start(128).die().release().start(256).end()
    found = read_node_status(made.write(0))["2.0"]
    expected = {
        "DAGNodeName": "isr",
        "NodeStatus": 5,
        "bps_job_name": "isr",
        "bps_job_label": "isr",
        "JobStatus": 4,
        "ExitBySignal": False,
        "ExitCode": 0,
        "ClusterId": 2,
        "ProcId": 0,
    }
    assert {name: found[name] for name in expected} == expected
