"""``stats --advise`` with each method, and over several runs. test_usage.py has the default for one run."""

import json

import pytest
import yaml
from made_up_run import MadeUpRun
from support import operate

from lsst.ctrl.bps import BPS_SEARCH_ORDER, BpsConfig

METHODS = [["--advise"], ["--least-waste"], ["--percentile", "95"]]


@pytest.fixture
def made(tmp_path):
    return MadeUpRun(tmp_path / "run")


def advice(*words):
    return json.loads(operate("stats", *words, "--json"))["advice"]


def requests(*words):
    return {label: each["request_memory_mib"] for label, each in advice(*words).items()}


def test_the_methods_differ_in_what_they_leave_to_the_ladder(made):
    for index in range(199):
        made.job(f"isr_{index}").start(4096).end(peak=802 + index, after=3600)
    made.job("isr_large").start(4096).end(peak=3000, after=3600)
    made.job("isr_unmeasured").start(4096).end(peak=None)
    made.job("isr_crash").start(4096).die(signal=11).remove()
    run = made.write()
    assert requests(run, "--advise") == {"isr": 3648}
    assert requests(run, "--advise", "--percentile", "100") == {"isr": 3072}
    assert requests(run, "--percentile", "50") == {"isr": 960}
    remarks = "; 1 job would need memoryMultiplier and a retry to get more; the monitor did not measure 1 job"
    # 200 jobs had 4 GiB for an hour. Now 199 have 1 GiB, and one is killed half way with 1 and with 2.
    expected = {"request_memory_mib": 1024, "at_least": False, "saving_gib_hours": 800 - 199 - 1.5 - 4}
    assert advice(run, "--advise", "--percentile", "95")["isr"] == expected | {
        "reason": f"1006 MiB is enough for 95 % of 200 jobs{remarks}"
    }
    assert advice(run, "--advise", "--least-waste")["isr"] == expected | {
        "reason": f"this wastes least on 200 jobs, which reached 3000 MiB{remarks}"
    }


def test_small_labels_and_kills(made):
    made.job("single").start(4096).end(peak=1000)
    made.job("never").start(1024).die().remove()
    made.job("capped").start(4096).die().remove()
    made.job("missed").start(512).die().release().start(1024).end(peak=5)
    made.job("brief").start(4096).end(peak=5, after=1)
    made.job("half_0").start(4096).end(peak=1000)
    made.waiting("half_1")
    run = made.write()
    common = {"never": 2048, "missed": 1024, "brief": 64, "half": None, "capped": 8192}
    assert requests(run, "--least-waste") == common | {"single": 2048}
    assert requests(run, "--percentile", "95") == common | {"single": 1024}
    for method in METHODS:
        found = advice(run, *method)
        assert [label for label in found if found[label]["at_least"]] == ["never", "capped"]


@pytest.mark.parametrize("method", METHODS, ids=lambda words: words[0])
def test_without_enough_peaks_a_request_is_only_raised(made, method):
    for index in range(30):
        made.job(f"sampled_{index}").start(4096).end(peak=None, sample=300)
        made.job(f"outgrown_{index}").start(1024).end(peak=None, sample=2000)
        made.job(f"partly_{index}").start(4096).end(peak=300 if index else None)
        made.job(f"killed_{index}").start(1024).die().release().start(2048).end(peak=None)
        made.job(f"slot_{index}").start(512, slot=1536).die().release().start(1024, slot=4096).end(peak=None)
        made.job(f"uneven_{index}").start(512).die().release().start(1024).end(peak=None)
    made.job("uneven_large").start(8192).end(peak=None)
    made.job("trial_0").start(128).die().release().start(4096).end(peak=300)
    made.job("trial_1").start(4096)
    made.job("failedTrial").start(128).fail_and_requeue(1, peak=None).start(4096).end(peak=None, sample=200)
    found = advice(made.write(), *method)
    assert {label: each["request_memory_mib"] for label, each in found.items()} == {
        "sampled": None,
        "outgrown": 2432,
        "partly": None,
        "killed": 2048,
        "slot": 3072,
        "uneven": None,
        "trial": None,
        "failedTrial": None,
    }
    assert {each["saving_gib_hours"] for each in found.values()} == {None}
    assert [label for label in found if found[label]["at_least"]] == ["outgrown"]
    assert found["outgrown"]["reason"].startswith("the pool saw a job use at least 2000 MiB")
    assert (
        "# No advice for partly: the monitor did not measure 1 of its 30 jobs,"
        " and the pool's samples can be far below a peak.\n"
    ) in operate("stats", made.path, *method)


@pytest.mark.parametrize("method", METHODS, ids=lambda words: words[0])
def test_several_runs_count_together(tmp_path, method):
    first, second = MadeUpRun(tmp_path / "first"), MadeUpRun(tmp_path / "second")
    for index in range(30):
        first.job(f"isr_{index}").start(4096).end(peak=2000)
        second.job(f"isr_{index}").start(4096).end(peak=500)
    first.job("summary").start(4096).end(peak=1000)
    second.waiting("summary")
    second.job("new").start(4096).end(peak=100)
    runs = first.write(), second.write()
    found = requests(*runs, *method)
    assert found == requests(*reversed(runs), *method)
    assert 2000 <= found["isr"] < 2500
    assert 1000 <= found["summary"] <= 2048
    assert 100 <= found["new"] <= 256


@pytest.mark.parametrize("method", METHODS, ids=lambda words: words[0])
@pytest.mark.parametrize("has_config", [True, False])
def test_bps_finds_the_advice_for_tasks_and_clusters(made, tmp_path, method, has_config):
    for label in ("pipetaskInit", "visit", "coadd", "finalJob"):
        made.job(label).start(4096).end(peak=1000)
    run = made.write()
    (run / "a_users_config.yaml").write_text("includeConfigs: [clusters.yaml]")  # bps copies the submit file.
    if has_config:
        saved = {"bps_defined": {}, "cluster": {"visit": {"pipetasks": "isr"}}}
        (run / "made_config.yaml").write_text(yaml.safe_dump(saved))
    else:
        with (run / "made.dag").open("a") as dag:
            dag.write('SET_JOB_ATTR bps_run_quanta = "isr:1;coadd:1"\n')
    (tmp_path / "memory.yaml").write_text(operate("stats", run, *method))
    settings = {"includeConfigs": [str(tmp_path / "memory.yaml")], "cluster": {"visit": {"pipetasks": "isr"}}}
    (tmp_path / "submit.yaml").write_text(yaml.safe_dump(settings))
    config = BpsConfig(str(tmp_path / "submit.yaml"), BPS_SEARCH_ORDER)
    advised = requests(run, *method)
    assert config[".cluster.visit.requestMemory"] == advised["visit"]
    assert config[".cluster.visit.pipetasks"] == "isr"
    assert config[".pipetask.coadd.requestMemory"] == advised["coadd"]
    assert config[".pipetask.pipetaskInit.requestMemory"] == advised["pipetaskInit"]
    assert config[".finalJob.requestMemory"] == advised["finalJob"]


@pytest.mark.parametrize("percent", ["0", "-5", "100.1", "nan"])
def test_a_bad_percentile_is_refused(made, percent):
    said = operate("stats", made.write(), "--percentile", percent, code=2)
    assert f"--percentile must be above 0 and at most 100, and not {percent}." in said


def test_two_methods_are_refused(made):
    assert "not both" in operate("stats", made.write(), "--least-waste", "--percentile", "95", code=2)


@pytest.mark.any_version
def test_advice_from_what_a_pool_measured(pool, scenario):
    ladder = {"memory_multiplier": 2, "number_of_retries": 1}
    for index in range(4):
        scenario.add(f"roomy_{index}", "use:60", request_memory=2048, **ladder)
    # With this plan it takes over no larger slot, which the advice would double instead.
    scenario.add("killed", "use:300", request_memory=256, memory_multiplier=2, number_of_retries=0)
    scenario.add("crashed", "kill:11", request_memory=256, **ladder)
    scenario.run()
    found = requests(scenario.path, "--least-waste")
    assert 60 < found.pop("roomy") <= 1024
    assert found == {"killed": 512, "crashed": None}
