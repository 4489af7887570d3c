"""The causes in the output of pipetask. tests/record_pipetask.py recorded it, with both stacks."""

import json
import pickle
import random
import subprocess
import sys
from pathlib import Path

import pytest
from ending_tasks import ENDINGS
from made_up_run import MadeUpRun
from support import DATA, operate

from lsst.ctrl.bps import GenericWorkflowExec
from lsst.ctrl.bps.htcondor import analysis
from lsst.ctrl.bps.htcondor.analysis.causes import findings
from lsst.ctrl.bps.htcondor.analysis.output import output_file
from lsst.ctrl.bps.htcondor.analysis.output.job_errors import read_job_errors
from lsst.ctrl.bps.htcondor.analysis.output.message_signature import signature_of
from lsst.ctrl.bps.htcondor.analysis.output.printed_data_id import PrintedDataId
from lsst.ctrl.bps.htcondor.cli.why.cause_sentences import describe

STACKS = ["oldest", "newest"]

READ_FAILURE = "Failure from formatter 'lsst.obs.Fits' for dataset 01a2-7739 ({} from file:///a/b.fits): {}"
NO_CONNECTION = (
    "HTTPSConnectionPool(host='s3.example.org', port=443): Max retries exceeded with url: /a (Caused by"
    " NewConnectionError('<urllib3.connection.HTTPSConnection object at 0x7f>: Failed to establish a new"
    " connection: [Errno 111] {}'))"
)

# By how a quantum ended, the summary of its cause.
RAISED = {
    "raises": "first raised NoStarsError: Only 3 objects passed the cuts",
    "chained": "first raised ConnectionRefusedError: [Errno 111] Connection refused -> OperationalError:"
    ' connection to server at "db1.example.org" failed Is it running?',
    "silent": "first raised AssertionError",
    "partial": "first raised PsfError: Too few stars for a PSF",
    "unprepared": "second raised LookupError: The calibration is not there",
    "repeatable": "first raised RepeatableQuantumError: The matrix is singular",
    "wrapped": "first raised RuntimeError: The box is empty {0}",
}
INVALID = {"invalid": "first raised InvalidQuantumError: The connections disagree"}
SEGFAULT = {"segfault": "The process of first was killed by signal 11 (SIGSEGV)"}
TIMEOUT = {"hangs": "first ran for longer than pipetask's timeout"}
TRUTH = {
    "mixed": RAISED,
    "mixed_short": RAISED,
    "mixed_parallel": RAISED,
    "fail_fast": {"raises": RAISED["raises"]},
    "fail_fast_unprepared": {"unprepared": RAISED["unprepared"]},
    "fail_fast_repeatable": {"repeatable": RAISED["repeatable"]},
    "fail_fast_parallel": SEGFAULT,
    "fail_fast_timeout": TIMEOUT,
    "invalid": INVALID,
    "invalid_parallel": INVALID,
    "unbuildable": {"success": "first raised ValueError: The model file is damaged"},
    "segfault": {"raises": RAISED["raises"], "segfault": "Killed by signal 11 (SIGSEGV) while first ran"},
    "sigkill_short": {"sigkill": "Ran out of memory at the limit"},
    "exits": {"exits": "Exited with code 7 while first ran: ERROR: the library gives up"},
    "crashes_parallel": {
        **SEGFAULT,
        "sigkill": "The process of first was killed by signal 9 (SIGKILL)",
        "exits": "The process of first exited with code 7",
    },
    "timeout": TIMEOUT,
}


@pytest.fixture
def made(tmp_path):
    return MadeUpRun(tmp_path / "run")


def recorded(case, stack="newest"):
    """Return a recorded output, and the exit code that went with it."""
    (path,) = (DATA / "pipetask" / stack).glob(f"{case}.*.out")
    return path.read_text(), int(path.name.split(".")[1])


def add(made, name, output, code=1):
    story = made.job(name, output).start(4096)
    if code < 0:
        story.die(-code).remove()
    else:
        story.end(code)


def diagnose(made, **options):
    return analysis.diagnose(analysis.open_run(made.write()), **options)


def failure(task, error, detector=1):
    return f"Execution of task '{task}' on quantum {{detector: {detector}}} failed. Exception {error}\n"


def endings_of(quanta):
    return [ENDINGS[quantum.data_id["detector"]] for quantum in quanta]


@pytest.mark.parametrize("stack", STACKS)
@pytest.mark.parametrize("case", TRUTH)
def test_each_failed_quantum_has_its_cause_and_no_other_has_one(made, case, stack):
    add(made, "step_1", *recorded(case, stack))
    run = analysis.open_run(made.write())
    causes = analysis.diagnose(run).causes
    found = [(endings_of(cause.jobs[0].quanta), describe(run, cause).summary) for cause in causes]
    assert sorted(found) == sorted(([ending], summary) for ending, summary in TRUTH[case].items())
    (errors,) = read_job_errors(run.jobs)
    assert sorted(endings_of(errors.quanta)) == sorted(TRUTH[case])
    assert errors.stopped_early == case.startswith(("fail_fast", "invalid", "segfault", "sigkill", "exits"))


@pytest.mark.slow
def test_the_installed_pipetask_still_prints_what_was_recorded(made, tmp_path):
    recorder = Path(__file__).parents[1] / "record_pipetask.py"
    subprocess.run([sys.executable, recorder, tmp_path, "mixed"], check=True)
    add(made, "step_1", (tmp_path / "mixed.1.out").read_text())
    causes = json.loads(operate("why", made.write(), "--json"))["causes"]
    assert sorted(cause["summary"] for cause in causes) == sorted(RAISED.values())


def test_a_pool_keeps_the_output_of_a_job_that_a_signal_kills(pool, scenario):
    for name, case, signal in [("crashed", "segfault", "SEGV"), ("killed", "sigkill_short", "KILL")]:
        output = scenario.directory / f"{name}.txt"
        output.write_text(recorded(case)[0])
        job = scenario.add(
            name, executable=GenericWorkflowExec("sh", "/bin/sh"), memory_multiplier=2, number_of_retries=1
        )
        job.arguments = f'-c "cat {output}; kill -{signal} $$"'
    assert scenario.run() == "FAILED"
    causes = analysis.diagnose(analysis.open_run(scenario.path)).causes
    found = [(cause.kind, job.name, endings_of(job.quanta)) for cause in causes for job in cause.jobs]
    assert sorted(found) == [
        ("exit", "crashed", ["raises"]),
        ("memory", "killed", ["sigkill"]),
        ("signal", "crashed", ["segfault"]),
    ]


@pytest.mark.parametrize("stack", STACKS)
def test_what_pipetask_survived_is_not_blamed_for_a_later_error(made, stack):
    output, code = recorded("harmless", stack)
    assert (code, output.count("Traceback")) == (0, 2)
    add(made, "step_1", output)
    add(made, "step_2", f"{output}cp: No space left on device\n")
    found = [(cause.message, cause.jobs[0].quanta) for cause in diagnose(made).causes]
    assert found == [("", ()), ("cp: No space left on device", ())]


def test_an_error_after_the_failed_quanta_is_a_cause_too(made):
    traceback = 'Traceback (most recent call last):\n  File "a.py", line 1\nOSError: disk full\n'
    add(made, "step_1", f"{failure('isr', 'KeyError: 1')}lsst.isr INFO: going on\n{traceback}")
    assert [cause.message for cause in diagnose(made).causes] == ["KeyError: 1", "OSError: disk full"]


def test_options_and_stacks_make_no_difference_to_a_cause(made):
    for stack in STACKS:
        for case in ("mixed", "mixed_short", "mixed_parallel"):
            add(made, f"{stack}_{case}", *recorded(case, stack))
    diagnosis = diagnose(made)
    assert [(cause.count, cause.overlap, cause.exit_code) for cause in diagnosis.causes] == [(6, 6, 1)] * 7
    assert {cause.kind for cause in diagnosis.causes} == {"exit"}
    assert diagnosis.causes[0].labels == {"oldest": 3, "newest": 3}
    assert diagnosis.jobs_with_several_causes == 6
    assert diagnosis.causes[0].jobs[0].quanta[0] == analysis.FailedQuantum(
        "first",
        {
            **{"instrument": "Cam", "detector": 1, "exposure": 101},
            **{"band": "r", "day_obs": 20260101, "group": "g", "physical_filter": "r_57"},
        },
        "NoStarsError",
        "Only 3 objects passed the cuts",
    )
    assert pickle.loads(pickle.dumps(diagnosis)) == diagnosis
    assert len({job for cause in diagnosis.causes for job in cause.jobs}) == 42


@pytest.mark.parametrize("stack", STACKS)
@pytest.mark.parametrize("case", ["mixed", "mixed_short", "mixed_parallel"])
def test_each_cause_shows_the_end_of_its_own_traceback(made, case, stack):
    add(made, "step_1", *recorded(case, stack))
    lines = {cause.finding.exception: cause.last_lines for cause in diagnose(made).causes}
    assert lines["NoStarsError"][-2:] == (
        '    raise NoStarsError("Only 3 objects passed the cuts")',
        "ending_tasks.NoStarsError: Only 3 objects passed the cuts",
    )
    assert lines["LookupError"][-1] == "LookupError: The calibration is not there"
    assert lines["OperationalError"][0] == "ConnectionRefusedError: [Errno 111] Connection refused"
    assert lines["OperationalError"][-2:] == (" Is it running?", "(See e3q8)")


def test_other_processes_may_write_between_any_two_lines(made):
    output, _ = recorded("mixed_parallel")
    noise = "INFO 2026-01-02T03:04:05 lsst.other (other:{})(other.py:1) - ValueError: none, and 0 failed\n"
    noise *= 20
    # Python writes a message at once, with all of its lines.
    later_lines = ("\t", "(See", '  File "src', "    The box")
    lines = output.splitlines(keepends=True)
    add(made, "step_1", "".join(line if line.startswith(later_lines) else noise + line for line in lines))
    run = analysis.open_run(made.write())
    causes = analysis.diagnose(run).causes
    assert sorted(describe(run, cause).summary for cause in causes) == sorted(RAISED.values())
    assert all('  File "/stack/ending_tasks.py"' in "\n".join(cause.last_lines) for cause in causes)
    assert not any("lsst.other" in line for cause in causes for line in cause.last_lines)


def test_a_job_that_is_killed_under_j_names_all_that_ran(made):
    output, _ = recorded("fail_fast_parallel")
    add(made, "step_1", output.partition("lsst.daf.butler.cli.utils ERROR")[0], -9)
    (cause,) = diagnose(made).causes
    assert (cause.kind, sorted(endings_of(cause.jobs[0].quanta))) == ("memory", ["hangs", "segfault"])


def test_an_output_that_breaks_off_anywhere_gives_no_false_quantum(made):
    output, _ = recorded("mixed")
    chance = random.Random(3)
    for index in range(150):
        add(made, f"step_{index}", output[: chance.randrange(len(output))], -11)
    causes = diagnose(made).causes
    assert sum(cause.count for cause in causes if cause.kind == "signal") == 150
    raised = [
        quantum for cause in causes for job in cause.jobs for quantum in job.quanta if quantum.exception
    ]
    assert set(endings_of(raised)) == set(RAISED)
    assert {len(each.data_id) for cause in causes for job in cause.jobs for each in job.quanta} == {7}


def test_a_failure_is_found_anywhere_in_a_large_output(made):
    output, _ = recorded("fail_fast")
    line = "lsst.isr INFO: \xff is fine\n"
    ending = output[output.rindex("Traceback") :]
    # In one of these, the line about the failure lies across the end of the first piece that is read.
    before = output.index("Execution of task")
    for index, shift in enumerate(range(0, 400, 50)):
        padding = "x" * ((1 << 20) - before - shift) + "\n"
        add(made, f"step_{index}", padding + output.removesuffix(ending) + line * 20_000 + ending)
    add(made, "step_bar", "." * (3 << 20) + output[before:])
    (cause,) = diagnose(made).causes
    assert (cause.count, cause.last_lines[-1]) == (9, "ending_tasks." + cause.message)


def test_an_output_too_large_to_search_is_named(made):
    add(made, "step_1", failure("isr", "KeyError: 1"))
    with open(made.path / "jobs/step/step_1.2.out", "r+b") as stream:
        stream.seek(output_file.MOST_BYTES + 1000)
        stream.write(b"\n" + failure("isr", "OSError: late", detector=2).encode())
    diagnosis = diagnose(made)
    assert [cause.message for cause in diagnosis.causes] == ["OSError: late"]
    (warning,) = diagnosis.warnings
    assert "may be missing for 1 of the jobs, such as step_1" in warning


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("Only 1 star passed", "Only 25 stars passed"),
        ("scatter is nan arcsec", "scatter is -1.5e-3 arcsec"),
        ("No such file: '/a/b c.fits'", "No such file: '/data/x.fits'"),
        ("Cannot read s3://bucket/key", "Cannot read calexp.fits"),
        ("No flat for {instrument: 'Cam', band: 'g'}", "No flat for {instrument: 'Other', visit: 3}"),
        ("no flat for band 'g' or band=g", "no flat for band 'r' or band=i"),
        ("Dataset deadbeef-01a2-7739 is gone", "Dataset 01a2ae05-8f36-73cc is gone"),
        ("<Fit object at 0x7fab> diverged", "<Fit object at 0x55e0> diverged"),
        ('server at "db.example.org" (10.0.0.1), port 5432', 'server at "db-b.slac.edu" (::1), port 6432'),
        ("Lost host alpha for good", "Lost host beta for good"),
        ("Missing [Ref('raw', {a: 1}), Ref('bias', {a: 2})]", "Missing [Ref('flat', {a: 1}), Ref('da"),
        ("can't fit 'a' to the star's core", "can't fit 'b' to the star's core"),
        (READ_FAILURE.format("raw", "Stale file handle"), READ_FAILURE.format("flat", "Stale file handle")),
        ("Unable to allocate 3.2 GiB for an array", "Unable to allocate 512. MiB for an array"),
        ("No flat for filter HSC-R", "No flat for filter HSC-I2"),
        ("Centroid (nan,NaN) is nan% off", "Centroid (1.5,2.5) is 3% off"),
        ("\"No flat for band 'g'\"", "\"No flat for band 'r'\""),
    ],
)
def test_particulars_make_no_new_cause(first, second):
    assert signature_of(first) == signature_of(second) != ""


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("'psf_flux'", "'coord_ra'"),
        ("'base_CircularApertureFlux_12_0_instFlux'", "'ext_gaap_GaapFlux_1_15x_instFlux'"),
        ("\"Field with name 'slot_Shape_xx' not found\"", "\"Field with name 'coord_ra' not found\""),
        ("'No such amplifier'", "'Dataset type is not registered'"),
        (r"""'Key "a" isn\'t known'""", r"""'Key "a" isn\'t unique'"""),
        ("Value 7 is not in [0, 1) for the PSF", "Value 7 is not in [0, 1) for the WCS"),
        (NO_CONNECTION.format("Connection refused"), NO_CONNECTION.format("Name or service not known")),
        (READ_FAILURE.format("raw", "Stale file handle"), READ_FAILURE.format("raw", "Permission denied")),
        ("[Errno 116] Stale file handle", "[Errno 28] No space left on device"),
        ("can't fit the star's core", "can't find the star's core"),
        ("No flat for {visit: 1}: not certified", "No flat for {visit: 1}: file is damaged"),
    ],
)
def test_other_words_make_another_cause(first, second):
    assert signature_of(first) != signature_of(second)


def test_any_data_id_is_read_back():
    chance = random.Random(5)
    for _ in range(300):
        texts = ["".join(chance.choices("a1 ,:{}'\"\\\né", k=chance.randrange(6))) for _ in range(3)]
        values = chance.sample([*texts, -1, 0, 2026010100123], chance.randrange(5))
        data_id = {f"name_{index}": value for index, value in enumerate(values)}
        printed = ", ".join(f"{name}: {value!r}" for name, value in data_id.items())
        assert PrintedDataId(f"{{{printed}}}") == data_id
    assert PrintedDataId("{visit: np.int64(7), band: 'r', ...}") == {"visit": 7, "band": "r"}


def test_a_number_depends_only_on_what_went_wrong(tmp_path):
    small, large = MadeUpRun(tmp_path / "small"), MadeUpRun(tmp_path / "large")
    add(small, "one_1", failure("calibrateImage", "NoStarsError: Only 1 object passed the cuts"), 20)
    for index in range(60):
        add(large, f"other_{index}", failure("isr", "OSError: [Errno 116] Stale file handle"))
    for index in range(40):
        output = failure("calibrateImage", f"NoStarsError: Only {index} objects passed the cuts", index)
        add(large, f"step_{index}", output, -11 if index % 2 else 1)
    # Numbers end up in people's notes and scripts, so this one must not change by accident.
    for diagnosis in (diagnose(small), diagnose(large), diagnose(large, max_outputs=3)):
        assert [cause.number for cause in diagnosis.causes if "NoStars" in cause.message] == [101855]


def test_two_causes_with_one_number_are_noticed(tmp_path, monkeypatch):
    monkeypatch.setattr(findings, "_COUNT_OF_NUMBERS", 1)
    first, second = MadeUpRun(tmp_path / "first"), MadeUpRun(tmp_path / "second")
    add(first, "step_1", failure("isr", "KeyError: 1"))
    add(second, "step_1", failure("isr", "OSError: 1"))
    answer = json.loads(operate("why", first.write(), second.write(), "--json"))
    assert (len(answer["causes"]), [run["notes"] for run in answer["runs"]]) == (2, [[], []])
    assert "2 different causes have the number 100000" in answer["notes"][0]
    add(first, "step_2", failure("isr", "OSError: 1"))
    assert "2 different causes have the number 100000" in operate("why", first.write())


def test_how_the_counts_add_up(made):
    stars, stale = failure("fit", "NoStarsError: none"), failure("isr", "OSError: stale")
    add(made, "step_1", stars + failure("fit", "NoStarsError: none", detector=2))
    add(made, "step_2", stars + stale)
    made.waiting("coadd", after=["step_2"])
    answer = json.loads(operate("why", made.write(), "--json"))
    keys = ("task", "exception", "count", "quantum_count", "overlap", "pruned")
    assert [[cause[key] for key in keys] for cause in answer["causes"]] == [
        ["fit", "NoStarsError", 2, 3, 1, 1],
        ["isr", "OSError", 1, 1, 1, 0],
    ]
    error = {"exception": "OSError", "message": "stale", "inner_error": ""}
    assert answer["causes"][1]["examples"][0]["quanta"] == [
        {"task": "isr", "data_id": {"detector": 1}, **error}
    ]
    assert (answer["counts"]["FAILED"], answer["jobs_with_several_causes"]) == (2, 1)
    printed = operate("why", made.path)
    assert "! 1 job failed for more than one cause." in printed
    assert f"Cause {answer['causes'][0]['number']}, 2 jobs: fit raised NoStarsError: none" in printed
    assert "fit (detector=2)" in printed


def test_a_sample_scales_each_cause_and_leaves_the_kills_exact(made):
    stars, stale = failure("fit", "NoStarsError: none"), failure("isr", "OSError: stale")
    for index in range(200):
        add(made, f"step_{index}", stars + stale if index % 2 else stars)
        add(made, f"huge_{index}", "", -9)
    causes = {cause.message: cause for cause in diagnose(made, max_outputs=100).causes}
    assert (causes["NoStarsError: none"].count, causes["NoStarsError: none"].is_estimate) == (200, True)
    assert 60 < causes["OSError: stale"].count == causes["NoStarsError: none"].overlap < 140
    assert (causes[""].count, len(causes[""].jobs), causes[""].is_estimate) == (200, 200, False)


def outage(task, host):
    return failure(task, f'OperationalError: connection to server at "{host}.example.org" failed')


def test_an_outage_is_one_note_and_hides_no_other_cause(made):
    for index in range(25):
        add(made, f"step_{index}", outage(f"task{index}", "a") + outage(f"task{(index + 1) % 25}", "b"))
    add(made, "step_bug", failure("fit", "AssertionError: ") + failure("isr", "AssertionError: "))
    printed = operate("why", made.write())
    (note,) = [line for line in printed.splitlines() if "raised the same error" in line]
    assert note.startswith("! 25 tasks raised the same error in 25 jobs")
    selection = " ".join(f"--cause {cause.number}" for cause in diagnose(made).causes[:25])
    assert note.endswith(f"bps-htcondor retry {made.path} {selection}")
    assert "1 job: fit raised AssertionError" in printed
    assert "7 other causes have 14 jobs" in printed


def test_a_cause_of_several_runs_is_shown_once(tmp_path):
    for name, count in [("a", 1), ("b", 3), ("c", 0)]:
        made = MadeUpRun(tmp_path / "runs" / name)
        for index in range(count):
            add(made, f"step_{index}", outage("isr", name))
        add(made, "other_1", outage("fit", name) if name == "c" else "", int(name == "c"))
        made.write()
    runs = tmp_path / "runs"

    answer = json.loads(operate("why", runs, "--json"))
    assert [[(each["path"], each["count"]) for each in cause["runs"]] for cause in answer["causes"]] == [
        [(str(runs / "b"), 3), (str(runs / "a"), 1)],
        [(str(runs / "c"), 1)],
    ]
    assert [(cause["task"], cause["count"]) for cause in answer["causes"]] == [("isr", 4), ("fit", 1)]
    assert answer["runs"][1] == json.loads(operate("why", runs / "b", "--json"))
    assert answer["runs"][0]["causes"][0]["number"] == answer["causes"][0]["number"]
    assert answer["notes"][0].startswith("2 tasks raised the same error in 5 jobs")

    printed = operate("why", runs / "a", tmp_path / "nothing", runs / "b", code=1)
    assert printed.count("isr raised OperationalError") == 1
    assert all(text in printed for text in ("4 jobs: isr", f"{runs / 'b'}: 3 jobs", f"{runs / 'a'}: 1 job"))
    assert str(tmp_path / "nothing") in printed
    assert "No job has failed" not in operate("why", tmp_path / "nothing", tmp_path / "none", code=1)
