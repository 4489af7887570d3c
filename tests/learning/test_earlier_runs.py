"""Which tries are trusted, and the requests with which earlier runs let a label begin."""

import pytest
from made_up_run import MadeUpRun
from support import DATA

from lsst.ctrl.bps.htcondor import analysis
from lsst.ctrl.bps.htcondor.learning.earlier_runs import read_earlier_runs, starting_request
from lsst.ctrl.bps.htcondor.learning.evidence import MemoryEvidence, Observation, evidence_of
from lsst.ctrl.bps.htcondor.memory.learning_plan import read_learning_plan


@pytest.fixture
def made(tmp_path):
    return MadeUpRun(tmp_path / "run")


def evidence(made):
    return evidence_of(analysis.open_run(made.write()).jobs)


def requests(*runs, request=8192, multiplier=2):
    earlier = read_earlier_runs([run.write() for run in runs])
    assert earlier.warnings == ()
    return {
        label: starting_request(each, request, multiplier, 65536) for label, each in earlier.by_label.items()
    }


def test_only_measured_successes_and_kills_count(made):
    made.job("a_late").start().end(peak=700, after=5000)
    made.job("a_climbed").start(512).die().release().start(1024).end(peak=900)
    made.job("a_unexplained").start(256).die().release().start(512).end(peak=10)
    made.job("a_evicted").start().evict().start().end(peak=300, after=3)
    made.job("a_crashed").start().die(signal=11).remove()
    made.job("a_failed").start().fail_and_requeue().start().end(1)
    made.job("a_disk").start().hold(34, 104, "Over the disk limit", after=50)
    made.job("a_running").start()
    made.job("a_sampled").start().end(peak=None, sample=800)
    made.job("a_short").start().end(peak=5, after=2)
    assert evidence(made) == MemoryEvidence(
        (
            Observation(5, 2, False),
            Observation(300, 3, False),
            Observation(512, 360, True),
            Observation(256, 360, True),
            Observation(900, 100, False),
            Observation(700, 5000, False),
        ),
        unmeasured=1,
        sampled_need=800,
    )


@pytest.mark.parametrize(
    ("requests_and_slots", "expected"),
    [
        ([(128, 128), (256, 256)], [128, 256]),
        ([(128, 384)], [384]),
        ([(128, 384), (256, 384)], [384]),  # The model would take the second kill for another job's.
        ([(128, 128), (128, 256)], [128, 256]),  # The published plugin's log repeats the first request.
    ],
)
def test_a_kill_is_evidence_for_the_size_of_its_slot(made, requests_and_slots, expected):
    story = made.job("isr")
    for request, slot in requests_and_slots:
        story.start(request, slot=slot).evict().hold(21, 102, "Over the memory limit").release()
    story.start(512).end(peak=400)
    assert [each.memory for each in evidence(made).observations] == [*expected, 400]


@pytest.mark.parametrize(
    ("killed", "others_had", "is_raised"), [(5, 1024, False), (50, 1024, True), (5, 2048, True)]
)
def test_kills_of_unmeasured_jobs_count_only_if_they_are_common(made, killed, others_had, is_raised):
    for index in range(100):
        story = made.job(f"short_{index}").start(1024 if index < killed else others_had)
        if index < killed:
            story.die().release().start(2048)
        story.end(peak=None)
    request = requests(made, request=1024)["short"]
    assert request > 1400 if is_raised else request == 1024


def test_a_label_of_few_jobs_gets_a_wide_margin(made):
    made.job("small").start().end(peak=1000)
    made.job("close").start().end(peak=6000)
    made.job("grew").start(8192).die().release().start(16384).end(peak=9000)
    made.job("never").start(40000).die().remove()
    made.job("killed").start(100).die().remove()
    made.job("sampled").start().end(peak=None, sample=1000)
    made.job("half_0").start().end(peak=1000)
    made.waiting("half_1")
    unchanged = dict.fromkeys(["small", "close", "killed", "sampled", "half"], 8192)
    raised = {"grew": 18000, "never": 65536}
    assert requests(made) == unchanged | raised | {"small": 2000}
    assert requests(made, multiplier=None) == unchanged | raised


@pytest.mark.parametrize(
    ("measured", "unmeasured", "sample", "is_killed_first", "expected"),
    [
        (0, 50, 900, False, range(8192, 8193)),
        (0, 50, 900, True, range(8192, 8193)),  # That they were killed with 1024 MiB gives no upper bound.
        (0, 50, 9000, False, range(9000, 9001)),
        (50, 1, 1, False, range(8192, 8193)),
        (200, 1, 1, False, range(1015, 1200)),
    ],
)
def test_only_measured_peaks_lower_a_request(made, measured, unmeasured, sample, is_killed_first, expected):
    for index in range(measured):
        made.job(f"isr_{index}").start(4096).end(peak=1000)
    for index in range(unmeasured):
        story = made.job(f"isr_unmeasured_{index}")
        if is_killed_first:
            story.start(1024).die().release()
        story.start(4096).end(peak=None, sample=sample)
    assert requests(made)["isr"] in expected


def test_kills_alone_lower_no_request(made):
    for index in range(50):
        made.job(f"isr_{index}").start(1024).die().remove()
    assert requests(made) == {"isr": 8192}


def test_the_order_of_jobs_and_runs_does_not_matter(tmp_path):
    """The small jobs end last, but the next run has large ones too."""
    first, second = MadeUpRun(tmp_path / "first"), MadeUpRun(tmp_path / "second")
    for index in range(1500):
        first.job(f"isr_{index}").start().end(peak=2000 - index, after=1000 + index)
    for index in range(50):
        second.job(f"isr_{index}").start().end(peak=100)
    assert requests(first, second) == requests(second, first)
    assert 1950 < requests(first, second)["isr"] < 2200


def test_a_run_that_is_named_twice_counts_once(made):
    made.job("single").start().end(peak=1000)
    assert requests(*[made] * 5) == {"single": 2000}


def test_runs_that_teach_nothing_are_warnings(made, tmp_path):
    made.job("isr").start().end(peak=1000)
    failed = MadeUpRun(tmp_path / "failed")
    failed.job("isr").start().end(1)
    useless = [tmp_path / "absent", tmp_path, made.log, "", "a\0b", failed.write()]
    earlier = read_earlier_runs([*useless, made.write()])
    assert earlier.by_label["isr"].observations == (Observation(1000, 100, False),)
    for directory, warning in zip(useless, earlier.warnings, strict=True):
        assert warning.startswith(f"learnMemoryFrom: nothing is learned from {directory}. ")


def test_prepare_names_the_labels_that_were_not_measured(scenario, caplog):
    scenario.add("isr", memory_multiplier=2, number_of_retries=1, request_memory=2048)
    scenario.prepare(learnMemoryFrom=str(DATA / "peer/all_succeeded"))
    (warning,) = [each for each in caplog.messages if "these labels are not lowered" in each]
    assert warning.endswith(": isr.")
    assert not (scenario.path / "journal.jsonl").exists()


@pytest.mark.parametrize(("monitor", "may_lower"), [(True, True), (False, False)])
def test_prepare_says_that_learning_without_the_monitor_only_raises(scenario, caplog, monitor, may_lower):
    scenario.add("isr", memory_multiplier=2, number_of_retries=1, request_memory=2048)
    scenario.prepare(learnMemory=True, monitorJobs=monitor)
    assert ("learnMemory can only raise" in caplog.text) is not may_lower
    assert read_learning_plan(scenario.path).labels["isr"].may_lower is may_lower


@pytest.mark.parametrize(
    "run", ["peer/memory_retry_then_success", "htcondor/23.9/ended", "htcondor/25.14/ended"]
)
def test_the_kills_in_recorded_runs_are_found(run):
    by_label = read_earlier_runs([DATA / run]).by_label
    killed = {label for label in by_label if any(each.killed for each in by_label[label].observations)}
    usage = analysis.usage(analysis.open_run(DATA / run))
    assert killed == {label for label in usage if usage[label].out_of_memory_jobs}
    assert killed
