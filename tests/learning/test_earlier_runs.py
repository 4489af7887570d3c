"""Which tries are trusted, and the requests with which earlier runs let a label begin."""

import pytest
from made_up_run import MadeUpRun
from support import DATA

from lsst.ctrl.bps.htcondor import analysis
from lsst.ctrl.bps.htcondor.learning.earlier_runs import read_earlier_runs, starting_request
from lsst.ctrl.bps.htcondor.learning.evidence import MemoryEvidence, Observation, evidence_of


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
    made.job("a_peak_missed").start(256).die().release().start(512).end(peak=10)
    made.job("a_evicted").start().evict().start().end(peak=300, after=3)
    made.job("a_crashed").start().die(signal=11).remove()
    made.job("a_failed").start().fail_and_requeue().start().end(1)
    made.job("a_disk").start().hold(34, 104, "Over the disk limit", after=50)
    made.job("a_running").start()
    made.job("a_never_sampled").start().end(peak=0)
    made.job("a_short").start().end(peak=5, after=2)
    assert evidence(made) == MemoryEvidence(
        (
            Observation(300, 3, False),
            Observation(512, 360, True),
            Observation(256, 360, True),
            Observation(900, 100, False),
            Observation(700, 5000, False),
        ),
        unmeasured=3,
    )


def test_a_stale_request_in_the_log_gives_way_to_the_slot(made):
    story = made.job("isr")
    for slot in (128, 256):
        story.start(slot)
        story.memory = 128
        story.evict().hold(21, 102, "Over the memory limit").release()
    story.start(512).end(peak=400)
    assert [each.memory for each in evidence(made).observations] == [128, 256, 400]


@pytest.mark.parametrize(
    ("killed", "others_had", "is_raised"), [(5, 1024, False), (50, 1024, True), (5, 2048, True)]
)
def test_kills_of_short_jobs_count_only_if_they_are_common(made, killed, others_had, is_raised):
    for index in range(100):
        story = made.job(f"short_{index}").start(1024 if index < killed else others_had)
        if index < killed:
            story.die().release().start(2048)
        story.end(peak=5, after=1)
    request = requests(made, request=1024)["short"]
    assert request > 1400 if is_raised else request == 1024


def test_a_label_of_few_jobs_gets_a_wide_margin(made):
    made.job("small").start().end(peak=1000)
    made.job("close").start().end(peak=6000)
    made.job("grew").start(8192).die().release().start(16384).end(peak=9000)
    made.job("never").start(40000).die().remove()
    made.job("killed").start(100).die().remove()
    made.job("brief").start().end(peak=5, after=1)
    made.job("half_0").start().end(peak=1000)
    made.waiting("half_1")
    unchanged = dict.fromkeys(["small", "close", "killed", "brief", "half"], 8192)
    raised = {"grew": 18000, "never": 65536}
    assert requests(made) == unchanged | raised | {"small": 2000}
    assert requests(made, multiplier=None) == unchanged | raised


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
    useless = [tmp_path / "absent", tmp_path, made.log, "", "a\0b", DATA / "peer/all_succeeded"]
    earlier = read_earlier_runs([*useless, made.write()])
    assert earlier.by_label["isr"].observations == (Observation(1000, 100, False),)
    for directory, warning in zip(useless, earlier.warnings, strict=True):
        assert warning.startswith(f"learnMemoryFrom: nothing is learned from {directory}. ")


@pytest.mark.parametrize(
    "run", ["peer/memory_retry_then_success", "htcondor/23.9/ended", "htcondor/25.14/ended"]
)
def test_the_kills_in_recorded_runs_are_found(run):
    by_label = read_earlier_runs([DATA / run]).by_label
    killed = {label for label in by_label if any(each.killed for each in by_label[label].observations)}
    usage = analysis.usage(analysis.open_run(DATA / run))
    assert killed == {label for label in usage if usage[label].out_of_memory_jobs}
    assert killed
