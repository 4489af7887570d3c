"""A rescue has exactly the quanta that are left, the run's settings, and a link to the run."""

import json
import os
import shutil
from pathlib import Path

import networkx
import pytest
import sky_repo
import yaml
from enacted_run import EnactedRun, build_graph, by_detector, datasets
from made_up_run import MadeUpRun
from support import operate, report

from lsst.ctrl.bps import BPS_DEFAULTS, BpsConfig
from lsst.ctrl.bps.htcondor import BadInputError, analysis
from lsst.ctrl.bps.htcondor.analysis.quanta.config_override import ConfigOverride
from lsst.ctrl.bps.htcondor.control import rescue, rescue_settings
from lsst.ctrl.bps.htcondor.lookup.lock import locked
from lsst.ctrl.bps.htcondor.manage import restart
from lsst.ctrl.bps.htcondor.manage.later_rescues import refuse_if_hiding_a_rescue
from lsst.ctrl.bps.htcondor.pool.session import Session
from lsst.ctrl.bps.htcondor.rundir.journal.changes import Tune
from lsst.ctrl.bps.htcondor.rundir.journal.rescues import read_rescues, record_rescue, record_rescued
from lsst.ctrl.bps.htcondor.sandbox.pipeline import SERVICE_CLASS

TYPES = ("corrected", "calibrated", "summary")
MENDED = ConfigOverride("isr", "failing", "[]")


def planned(run, *overrides):
    with rescue.rescuing(run.path, False, rescue.RescueRequest(overrides, (), 60), is_dry_run=True) as (
        plan,
        _,
    ):
        return plan


def rescued(run, *overrides):
    """Return the rescue of a run, which has run to its end."""
    plan = planned(run, *overrides)
    new = EnactedRun(run.repo, plan.graph, plan.directory, by_detector)
    new.run_jobs().run_final_job().write()
    record_rescue(run.path, new.path, is_submitted=True)
    return new


def enacted(repo, path, chain=None, bypassed=(), **configs):
    run = EnactedRun(repo, build_graph(repo, chain, **configs), path, by_detector)
    run.run_jobs(bypassed=bypassed).run_final_job().write()
    return run


@pytest.fixture(scope="module")
def failed(campaign_repo, tmp_path_factory):
    path = tmp_path_factory.mktemp("runs") / "failed"
    return enacted(campaign_repo, path, isr={"failing": [1011]})


def test_rescues_end_in_the_datasets_of_a_run_without_failures(campaign_repo, tmp_path, monkeypatch):
    stamps = iter(["20270101T000001Z", "20270101T000002Z", "20270101T000003Z"])
    monkeypatch.setattr(rescue.Instrument, "makeCollectionTimestamp", lambda: next(stamps))
    isr = {"use_bias": True, "without_work": [1020]}
    whole = enacted(campaign_repo, tmp_path / "whole", isr=isr)
    expected = datasets(campaign_repo, whole.collection, *TYPES)
    assert expected["summary_102"] == {"detectors": [1]}

    # The chain already has all of these quanta, from that run.
    first = EnactedRun(
        campaign_repo,
        build_graph(campaign_repo, whole.chain, isr=isr | {"failing": [1011]}, calibrate={"failing": [1021]}),
        tmp_path / "first",
        by_detector,
    )
    first.run_jobs(
        "calibrate_1010", lambda job: job.remove("via condor_rm (by user me)")
    ).run_final_job().write()
    second = rescued(first, MENDED)
    assert sorted(second.names.values()) == [
        *("calibrate_1010", "calibrate_1011", "calibrate_1020", "calibrate_1021", "isr_1011"),
        *("summarize_101", "summarize_102"),
    ]
    assert "Missing: 3 of 10 quanta" in operate("quanta", first.path, code=1)
    assert f"rescued by {second.path}" in operate("rescue", first.path, "--dry-run", code=1)

    third = rescued(second, ConfigOverride("calibrate", "failing", "[]"))
    assert sorted(third.names.values()) == ["calibrate_1021", "summarize_101", "summarize_102"]
    assert (
        datasets(campaign_repo, [third.collection, second.collection, first.collection], *TYPES) == expected
    )
    inputs = {ref.run for each in third.quanta.values() for refs in each.inputs.values() for ref in refs}
    assert inputs == {first.collection, second.collection, third.collection}
    result = json.loads(operate("quanta", first.path, "--json"))
    assert [(each["in_butler"], each["no_work"]) for each in result["tasks"].values()] == [
        (4, 1),
        (4, 1),
        (2, 0),
    ]

    shutil.rmtree(third.path)
    assert "The rescue of first_20270101T000001Z cannot be read" in operate("quanta", first.path, code=3)


@pytest.mark.any_version
def test_results_without_a_skipped_input_are_missing_and_are_made_again(campaign_repo, tmp_path):
    first = enacted(campaign_repo, tmp_path / "first", bypassed=["step1_1"], isr={"failing": [1011]})
    assert datasets(campaign_repo, first.chain, "summary")["summary_101"] == {"detectors": [0]}
    summarize = json.loads(operate("quanta", first.path, "--json", code=1))["tasks"]["summarize"]
    assert [summarize[key] for key in ("succeeded", "in_butler", "partial", "missing")] == [2, 2, 1, 1]
    assert "1 partial, made without a skipped input" in operate("quanta", first.path, code=1)

    assert sorted(rescued(first, MENDED).names.values()) == ["calibrate_1011", "isr_1011", "summarize_101"]
    assert datasets(campaign_repo, first.chain, "summary")["summary_101"] == {"detectors": [0, 1]}
    operate("quanta", first.path)


@pytest.mark.any_version
def test_quanta_on_the_sky_keep_their_inputs(tmp_path):
    def inputs(graph):
        return {
            (each.task_label, *each.data_coordinate): {
                name: [dataset.data_coordinate for dataset in own] for name, own in each.inputs.items()
            }
            for each in graph.quantum_datasets.values()
        }

    with sky_repo.make_repo(str(tmp_path / "repo")) as butler:
        pipeline = "summary<image warp<image<summary coadd<warp hips<coadd total<coadd"
        graph = sky_repo.build_graph(butler, pipeline, "")
        graph.header.metadata["butler_argument"] = str(tmp_path / "repo")
        run = EnactedRun(str(tmp_path / "repo"), graph, tmp_path / "run", lambda name: "all")
        [failed] = [each for each, name in run.names.items() if name.startswith("warp")][:1]
        left = {failed, *networkx.descendants(run.order, failed)}
        graph.pipeline_graph.register_dataset_types(butler)
        butler.collections.register("out")
        for each in run.quanta.keys() - left:
            for refs in run.quanta[each].outputs.values():
                butler.registry._importDatasets(refs)
    run.made.job("all").start().end(1)
    run.final = run.made.job("finalJob").start().end()
    run.write()

    before, after = inputs(graph), inputs(planned(run).graph)
    assert after == {key: before[key] for key in after}
    assert (len(after), {task for task, *_ in after}) == (len(left), {"warp", "coadd", "hips", "total"})


def test_an_override_may_add_a_prerequisite_or_an_output(failed, tmp_path):
    (tmp_path / "fix.py").write_text("config.use_bias = True\nconfig.write_mask = False\n")
    overrides = (
        ConfigOverride("isr", None, str(tmp_path / "fix.py")),
        ConfigOverride("isr", "write_mask", "True"),
    )
    [isr] = [
        each
        for each in planned(failed, *overrides).graph.quantum_datasets.values()
        if each.task_label == "isr"
    ]
    assert [(each.run, each.data_coordinate) for each in isr.inputs["bias"]] == [("raw", ["Cam", 1])]
    assert len(isr.outputs["mask"]) == 1


@pytest.mark.any_version
@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("-c isr.failing=1", "Give --config as TASK:FIELD=VALUE"),
        ("-c warp:failing=[]", "The tasks that are left are: isr, calibrate, summarize."),
        ("-c isr:no_such=1", "Cannot change the configuration of isr. AttributeError"),
        ("-C isr:nowhere.py", "nowhere.py"),
        ("-c calibrate:connections.image=pixels", "calibrate would need pixels"),
        ("-c isr:connections.out=other", "calibrate would need corrected"),
        ("--set requestMemory", "Give a setting as NAME=VALUE"),
        ("--set payload.dataQuery=x", "cannot change dataQuery"),
        ("--set outputRun=x", "chooses outputRun by itself"),
        ("--set retryPatience=soon", "retryPatience"),
        ("--set requestMemory.isr=1", "requestMemory is not a section"),
    ],
)
def test_bad_input_is_refused(failed, words, message):
    assert message in operate("rescue", failed.path, "--dry-run", *words.split(), code=1)


@pytest.mark.any_version
def test_a_rescue_does_not_go_without_an_input_that_was_removed(campaign_repo, tmp_path):
    first = enacted(campaign_repo, tmp_path / "first", isr={"failing": [1011]})
    second = rescued(first)
    first.remove("calibrated", exposure=101, detector=0)
    second.path = second.path.rename(tmp_path / "second")
    assert "has been removed from the Butler: calibrated in" in operate(
        "rescue", second.path, "--dry-run", code=1
    )


@pytest.mark.any_version
def test_a_dry_run_shows_the_counts_and_the_submit_file_and_writes_nothing(failed):
    before = sorted(failed.path.parent.rglob("*"))
    printed = operate("rescue", failed.path, "--dry-run", "--set", "requestMemory=4096")
    counts, _, text = printed.partition("The submit YAML would be:")
    assert (
        counts.strip()
        == "4 quanta would run:\n  isr: 1 failed\n  calibrate: 1 blocked\n  summarize: 2 blocked"
    )
    settings = yaml.safe_load(text)
    assert (settings["requestMemory"], Path(settings["submitPath"]).parent) == (4096, failed.path.parent)
    assert sorted(failed.path.parent.rglob("*")) == before
    assert f"bps-htcondor rescue {failed.path} --config isr:FIELD=VALUE" in operate("why", failed.path)


@pytest.mark.parametrize(("seconds", "is_newer"), [(-5, False), (5, True)])
def test_an_edit_of_the_pipeline_is_noticed(tmp_path, seconds, is_newer):
    for name, time in (("run.qg", 1000), ("own.yaml", 1000 + seconds)):
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (time, time))
    settings, variables = saved(pipelineYaml="${NAME}.yaml#step1"), {"NAME": "own", "PWD": str(tmp_path)}
    assert rescue_settings.has_newer_pipeline(settings, variables, tmp_path / "run.qg") is is_newer


def saved(**settings):
    return BpsConfig(settings, defaults=BPS_DEFAULTS, wms_service_class_fqn=SERVICE_CLASS).toDict()


def test_the_settings_are_those_that_were_in_force():
    before = saved(
        bps_cmdline={"qgraphFile": "own.qg", "computeSite": "there", "outputRun": "fixed"},
        bps_defined={"operator": "them", "timestamp": "20260102T030405Z", "uniqProcName": "fixed"},
        payload={"butlerConfig": "${REPO}", "numberOfRetries": 1},
        environment={"TOKEN": "${TOKEN}"},
        clusterAlgorithm="some.dimension_clustering",
        cluster={"step1": {"pipetasks": "isr"}},
        bpsBatchSubmission=True,
    )
    tunes = [Tune("step1", {"memory": 500_000}), Tune("finalJob", {"cpus": 2}), Tune("coadd", {"disk": 9})]
    changes = map(rescue_settings.parse_setting, ["numberOfRetries=7", "pipetask.coadd={requestCpus: 3}"])
    places = {
        "repository": "/repo",
        "output_run": "new",
        "directory": Path("/a b"),
        "files": [Path("/c/n.qg")],
    }
    settings = rescue_settings.rescue_settings(before, tunes, changes, **places)
    config = BpsConfig(settings, defaults=BPS_DEFAULTS)
    expected = {
        **{"butlerConfig": "/repo", "outputRun": "new", "qgraphFile": "", "computeSite": "there"},
        **{"operator": "them", "uniqProcName": "", "numberOfRetries": 7, "bpsBatchSubmission": False},
        **{"createQuantumGraph": "cp /c/n.qg '/a b'", ".finalJob.requestCpus": 2},
    }
    assert {name: config[name] for name in expected} == expected
    assert settings["cluster"] == {
        "step1": {"pipetasks": "isr", "requestMemory": 500_000, "memoryLimit": 500_000}
    }
    assert settings["pipetask"] == {"coadd": {"requestDisk": 9, "requestCpus": 3}}
    assert settings["environment"] == {"TOKEN": "${TOKEN}"}


@pytest.mark.parametrize(
    ("written", "value"),
    [
        *[("4096", 4096), ("true", True), ("1.5", 1.5), ("[1, 2]", [1, 2]), ("{a: 1}", {"a": 1})],
        *((text, text) for text in ("10:00:00", "0022", "1.10", "no", "{label}", "", "a: b", "-j 2 #", "'")),
    ],
)
def test_the_value_of_a_setting_is_what_was_meant(written, value):
    assert repr(rescue_settings.parse_setting(f"a.b={written}")) == repr(("a.b", value))


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ({"b", "c"}, {"one": {"labels": "b"}, "two": {"labels": "c"}}),
        ({"c"}, {"two": {"labels": "c"}}),
        ({"d"}, None),
    ],
)
def test_jobs_are_ordered_only_by_the_labels_that_are_left(labels, expected):
    before = saved(ordering={"one": {"labels": "a, b"}, "two": {"labels": "c"}})
    places = {"repository": "/repo", "output_run": "new", "directory": Path("/a"), "files": [Path("/n.qg")]}
    assert (
        rescue_settings.rescue_settings(before, [], [], **places, labels=labels).get("ordering") == expected
    )


@pytest.mark.any_version
def test_an_older_run_may_not_hide_the_rescue_of_another(campaign_repo, tmp_path):
    def written(name, exposure, chain="u/hidden/step"):
        graph = build_graph(campaign_repo, chain, ["isr"], f"instrument='Cam' AND exposure={exposure}")
        run = EnactedRun(campaign_repo, graph, tmp_path / name)
        run.made.job("isr").start().end(1)
        return run.write()

    older, other_data = written("older", 101), written("other_data", 102)
    other_chain, its_rescue = written("other_chain", 101, "u/elsewhere"), written("rescue", 101)
    record_rescued(its_rescue, tmp_path / "first", "1.0")
    for harmless in (other_data, other_chain, its_rescue, written("newer", 101)):
        refuse_if_hiding_a_rescue(harmless)
    with pytest.MonkeyPatch.context() as patch, Session() as session:
        patch.setattr(restart, "refuse_if_queued", lambda *_: [])
        with pytest.raises(BadInputError, match=f"the later rescue {its_rescue} has 2 of this run's quanta"):
            restart.stopped_run(session, older)


def test_bps_gets_the_variables_that_the_settings_had(tmp_path):
    defined = {"submitPath": f"{tmp_path}/submit/out/1", "timestamp": "1"}
    text = "${TOKEN} <ENV:GONE> $PATH ${OBS_DIR} ${CALIB_DIR}"
    settings = saved(payload={"output": "out"}, bps_defined=defined, extraInitOptions=text)
    recorded = dict.fromkeys(["TOKEN", "GONE", "PATH", "OBS_DIR", "CALIB_DIR", "UNUSED"], "then") | {
        "PWD": "/"
    }
    shell = dict.fromkeys(["TOKEN", "PATH", "OBS_DIR", "SETUP_OBS", "CALIB_DIR", "PWD"], "now")
    variables, overruled = rescue_settings.rescue_environment(settings, recorded, shell)
    assert variables == shell | dict.fromkeys(["TOKEN", "GONE", "CALIB_DIR"], "then") | {"PWD": str(tmp_path)}
    assert overruled == ["CALIB_DIR", "TOKEN"]


@pytest.mark.parametrize(
    ("name", "new"),
    [("u/20250101T000000Z/x/20260101T000000Z/a", "u/20250101T000000Z/x/NOW/a"), ("job_000", "job_000_NOW")],
)
def test_a_rescue_has_a_name_of_its_own(name, new):
    assert rescue_settings.renamed(name, "NOW") == new


def made_up(path, code=1, is_submitted=True):
    made = MadeUpRun(path)
    made.job("isr", "OSError: no\n").start().end(code)
    made.write(code)
    for file in [] if is_submitted else set(path.glob("made.*")) - {path / "made.dag"}:
        file.unlink()
    return path


@pytest.mark.parametrize("has_graph", [True, False])
def test_why_advises_a_rescue_for_jobs_that_need_more_time(tmp_path, has_graph):
    made = MadeUpRun(tmp_path / "run")
    made.job("isr").start().hold(46, 0, "The job exceeded allowed job duration of 0:01:00").remove()
    if has_graph:
        (made.path / "made.qg").touch()
    advice = f"bps-htcondor rescue {made.path} --set requestWalltime=SECONDS"
    assert (advice in operate("why", made.write())) is has_graph


def test_wherever_a_rescue_is_cut_short_the_journal_is_true(tmp_path):
    first, second = made_up(tmp_path / "runs/first"), tmp_path / "runs/second"
    record_rescue(first, second, is_submitted=False)
    restart.refuse_if_rescued(first)
    made_up(second, is_submitted=False)
    restart.refuse_if_rescued(first)
    assert "Dealt with" not in operate("why", first)
    with Session() as session, locked(session, second), pytest.raises(BadInputError, match="second"):
        restart.refuse_if_rescued(first)  # A submission may be on its way.

    shutil.rmtree(second)
    made_up(second)
    assert read_rescues(first).rescue == second
    moved = first.parent.rename(tmp_path / "moved")
    assert read_rescues(moved / "first").rescue == moved / "second"
    record_rescue(moved / "first", moved / "second", is_submitted=True)
    shutil.rmtree(moved / "second")
    refusal = operate("retry", moved / "first", "--state", "failed", code=1)
    assert f"rescued by {moved}/second" in refusal
    assert f"from {moved}/first/journal.jsonl" in refusal
    assert analysis.open_run(moved / "first").warnings == ()


@pytest.mark.parametrize("since", ["nothing", "restart", "rescue"])
def test_a_rescue_that_was_only_prepared_goes_stale(tmp_path, since):
    first, second = made_up(tmp_path / "first"), made_up(tmp_path / "second", is_submitted=False)
    record_rescue(first, second, is_submitted=False)
    record_rescued(second, first, "0.0" if since == "restart" else "1.0")
    if since == "rescue":
        record_rescue(first, made_up(tmp_path / "third"), is_submitted=False)
    status = analysis.open_run(second).status
    if since == "nothing":
        assert restart._refuse_outdated_rescue(second, status) is None
    else:
        with pytest.raises(BadInputError, match="was prepared as the rescue of"):
            restart._refuse_outdated_rescue(second, status)


def test_a_rescued_failure_is_shown_as_dealt_with(tmp_path):
    runs = tmp_path / "runs"
    first, second = made_up(runs / "first"), made_up(runs / "second", code=0)
    assert "bps-htcondor retry" in operate("why", first)
    record_rescue(first, second, is_submitted=True)
    record_rescued(second, first, "1.0")

    why = operate("why", first)
    assert f"dealt with by its rescue, {second}, which is SUCCEEDED" in why
    assert "1 job: Dealt with: Exited with code 1" in why
    assert "bps-htcondor retry" not in why
    assert json.loads(operate("why", second, "--json"))["rescue_of"] == str(first)
    assert f"dealt with by its rescue, {second}" in str(report(first).specific_info)
    assert "is FAILED and dealt with" in operate("watch", first, code=analysis.open_run(first).state.value)
    assert "1 failed and dealt with" in operate("watch", runs)
    operate("html", runs, "--output", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert ("; dealt with" in page, "Dealt with: Exited" in page, "bps-htcondor retry" in page) == (
        True,
        True,
        False,
    )

    other = made_up(runs / "other")  # The advice is for the run that still needs it.
    assert f"bps-htcondor retry {other}" in operate("why", runs)
    assert os.path.samefile(analysis.open_run(second).rescues.rescued, first)
