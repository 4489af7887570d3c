"""Restart runs what did not finish, once, whatever happened before."""

import contextlib
import itertools
import os
import re
import resource
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import DATA, ads, finish, operate, recorded, report, service, states, until

from lsst.ctrl.bps import GenericWorkflowFile
from lsst.ctrl.bps.htcondor import PluginError, condor_history


def failed_run(scenario):
    scenario.add("good")
    scenario.add("bad", "exit:1,ok", after=["good"])
    scenario.add("child", after=["bad"])
    scenario.final()
    assert scenario.run() == "FAILED"


def starts(scenario):
    return [len(scenario.starts(name)) for name in ("good", "bad", "child")]


def test_memory_survives_and_backups_are_kept(pool, scenario):
    scenario.add("hungry", "need:1024", memory_multiplier=2, number_of_retries=1)
    scenario.add("real", "use:200,ok", memory_multiplier=2)
    assert [scenario.run(), scenario.restart(), scenario.restart()] == ["FAILED", "FAILED", "SUCCEEDED"]
    assert scenario.memory("hungry") == [128, 256, 256, 512, 512, 1024]
    assert scenario.memory("real") == [128, 128]
    for backup in ("001", "002"):
        names = {name.removeprefix(scenario.name) for name in os.listdir(scenario.path / "backups" / backup)}
        assert {
            ".dag.nodes.log",
            ".node_status",
            ".dag.dagman.out",
            ".info.json",
            f".dag.rescue{backup}",
        } - names == set()
    assert "succeeded, so there is nothing to restart" in service.restart(scenario.id)[2]


@pytest.mark.any_version
def test_of_several_restarts_one_submits(pool, scenario):
    failed_run(scenario)
    with ThreadPoolExecutor() as threads:
        results = list(threads.map(service.restart, [str(scenario.path)] * 4))
    assert sum(new_id is not None for new_id, _, _ in results) == 1
    assert finish(scenario.path) == "SUCCEEDED"
    assert starts(scenario) == [1, 2, 1]


@pytest.mark.parametrize(
    "lost",
    [
        ["*.rescue001"],
        ["*.rescue001", "*.nodes.log", "*.node_status", "*.info.json", "*.dagman.log", "*.dagman.out"],
        ["*.rescue001", "*.nodes.log:0.4", "*.node_status:0.3", "*.dagman.log:0.8", "*.info.json:0.5"],
    ],
    ids=["rescue", "missing", "cut"],
)
@pytest.mark.any_version
def test_with_files_lost(pool, scenario, lost):
    failed_run(scenario)
    for pattern, _, kept in (item.partition(":") for item in lost):
        (path,) = scenario.path.glob(pattern)
        os.truncate(path, int(path.stat().st_size * float(kept))) if kept else path.unlink()
    assert scenario.restart() == "SUCCEEDED"
    assert starts(scenario) == [1, 2, 1]
    assert service.report(str(scenario.path))[1] == ""


@pytest.mark.any_version
def test_a_copy_restarts_on_its_own(pool, scenario):
    scenario.path.mkdir()
    (scenario.path / "input").write_text("data")
    scenario.add("job", "exit:1,ok", arguments="<FILE:shared> <FILE:sent>")
    path = str(scenario.path / "input")
    files = [GenericWorkflowFile("shared", path), GenericWorkflowFile("sent", path, True)]
    scenario.workflow.add_job_inputs("job", files)
    assert scenario.run() == "FAILED"
    original, before = scenario.path, scenario.listing()
    scenario.path = shutil.copytree(original, scenario.directory / "it's a copy")
    (scenario.path / "input").write_text("copied")
    assert scenario.restart() == "SUCCEEDED"
    seen = scenario.starts("job")[1]
    assert (seen["arguments"], seen["files"]["input"]) == ([str(scenario.path / "input"), "input"], "copied")
    scenario.path = original
    assert (scenario.listing(), scenario.states()) == (before, {"job": "FAILED"})


@pytest.mark.any_version
def test_a_moved_run_that_was_never_submitted(pool, scenario):
    scenario.add("inner", arguments=f"{scenario.path}/file", tags={"visit": 1})
    scenario.workflow.add_special_job_ordering({"order": {"labels": "inner", "dimensions": "visit"}})
    scenario.prepare()
    scenario.path = scenario.path.rename(scenario.directory / "moved")
    assert scenario.restart() == "SUCCEEDED"
    assert scenario.seen("inner")["arguments"] == [f"{scenario.path}/file"]


@pytest.mark.any_version
def test_a_place_where_every_job_would_fail_is_refused(pool, scenario):
    scenario.add("inner", "exit:1,ok", tags={"visit": 1})
    scenario.workflow.add_special_job_ordering({"order": {"labels": "inner", "dimensions": "visit"}})
    failed_run(scenario)
    elsewhere = scenario.directory / "other" / "disk"
    elsewhere.parent.mkdir()

    def assert_refused(run, words):
        before = {path: path.stat().st_mtime_ns for path in run.iterdir()}
        assert words in service.restart(str(run))[2]
        assert words in operate("retry", run, "--state", "failed", code=1)
        assert {path: path.stat().st_mtime_ns for path in run.iterdir()} == before

    moved = scenario.path.rename(scenario.directory / "d$(x)")
    assert_refused(moved, "Move the run to a path")
    moved.rename(scenario.path)
    for name in ("jobs", "jobs/child", "jobs/inner", "jobs/finalJob", "subdags", "submit"):
        folder = scenario.path / name
        folder.symlink_to(folder.rename(elsewhere))
        assert_refused(scenario.path, f"{folder} is a symbolic link")
        folder.unlink()
        elsewhere.rename(folder)

    # No job that has to run is behind this link.
    (scenario.path / "jobs/good").symlink_to((scenario.path / "jobs/good").rename(elsewhere))
    assert scenario.restart() == "SUCCEEDED"


@pytest.mark.any_version
def test_a_space_that_the_final_script_would_split_at_is_refused(pool, scenario):
    scenario.add("job")
    scenario.final()
    scenario.workflow.get_final().arguments += f" {scenario.path}/run.qg"
    scenario.prepare()
    (scenario.path / "final_job.bash").write_text("butler aggregate-graph ${qgraphFile} ${butlerConfig}")
    moved = scenario.path.rename(scenario.directory / "old runs")
    assert "Move the run to a path without spaces" in service.restart(str(moved))[2]


@contextlib.contextmanager
def files_limited_to(size):
    """Make a write fail once its file has this size, as on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_file_that_was_cut_off_is_not_submitted(pool, scenario):
    # This makes DAGMan's submit file the largest one that a submission writes.
    scenario.workflow.run_attrs.update({f"note{number}": "x" * 1000 for number in range(200)})
    scenario.add("job")
    workflow = scenario.prepare()
    for size, words in [
        (64, "bps restart --id"),
        (150_000, r"condor.sub was cut off(?s:.*)bps restart --id"),
    ]:
        with pytest.raises(PluginError, match=words), files_limited_to(size):
            service.submit(workflow)
    with files_limited_to(size):
        assert "bps restart --id" in service.restart(str(scenario.path))[2]
    assert (service.get_status(str(scenario.path))[0].name, scenario.queue()) == ("UNREADY", [])
    assert scenario.restart() == "SUCCEEDED"


class Killed(BaseException):
    pass


@pytest.mark.slow
@pytest.mark.any_version
def test_a_restart_killed_at_any_step(pool, scenario, monkeypatch):
    """Every step ends in a rename, so stopping at each rename is a kill at each step."""
    scenario.add("inner", "exit:1,ok", tags={"visit": 1})
    scenario.workflow.add_special_job_ordering({"order": {"labels": "inner", "dimensions": "visit"}})
    failed_run(scenario)

    def look():
        (run,), message = service.report(str(scenario.path))
        return run.state, run.wms_id, run.jobs, run.exit_code_summary, message

    before, rename, pristine = (
        look(),
        os.replace,
        shutil.copytree(scenario.path, scenario.directory / "pristine"),
    )
    for step in itertools.count():
        shutil.rmtree(scenario.path)
        shutil.copytree(pristine, scenario.path)
        renames = []

        def dying(source, target, renames=renames, step=step):
            renames.append(str(target))
            if len(renames) > step:
                raise Killed
            rename(source, target)

        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", dying)
            with pytest.raises(Killed):
                service.restart(str(scenario.path))
        if renames[-1] == str(scenario.path / f"{scenario.name}.info.json"):
            break  # It was submitted, and only the record is missing.
        assert look() == before, renames[-1]
        if step == 9:
            half_done = shutil.copytree(scenario.path, scenario.directory / "half")
    assert step > 15
    assert report(scenario.path).wms_id != before[1]
    assert finish(scenario.path) == "SUCCEEDED"
    scenario.path = half_done
    assert scenario.restart() == "SUCCEEDED"
    assert len(scenario.starts("good")) == 1
    assert os.listdir(half_done / "backups") == ["001"]


@pytest.mark.any_version
def test_a_restart_that_cannot_submit_changes_no_report(pool, scenario, monkeypatch):
    failed_run(scenario)
    before = scenario.states()
    with monkeypatch.context() as patch:
        patch.setenv("_CONDOR_SEC_CREDENTIAL_PRODUCER", "/bin/false")
        assert "credentials could not be stored" in service.restart(str(scenario.path))[2]
    assert (scenario.states(), service.get_status(str(scenario.path))[1]) == (before, "")
    assert scenario.restart() == "SUCCEEDED"


def test_a_killed_dagman_recovers(pool, scenario):
    scenario.add("first", "wait")
    scenario.add("second", after=["first"])
    scenario.submit()
    until(lambda: scenario.starts("first"))
    out = scenario.path / f"{scenario.name}.dag.dagman.out"
    os.kill(int(re.search(r"PID = (\d+)", out.read_text())[1]), signal.SIGKILL)
    seen = set()
    until(
        lambda: (
            seen.add(service.get_status(str(scenario.path))[0].name) or out.read_text().count("PID = ") == 2
        )
    )
    assert seen | {report(scenario.id).state.name} == {"RUNNING"}
    scenario.release("first")
    assert finish(scenario.path) == "SUCCEEDED"
    assert len(scenario.starts("first")) == 1


@pytest.mark.parametrize("name", sorted(path.name for path in DATA.glob("restartable/*")))
def test_recorded_runs_restart(pool, tmp_path, name, monkeypatch):
    """Each format of ours, and the published plugin's, whose helper scripts are not installed."""
    run = recorded(f"restartable/{name}", tmp_path)
    lost = {"isr_0": "FAILED", "cal_0": "PRUNED", "sum_0": "PRUNED"}
    if name == "peer":  # Its wheel lacks the script that lets the next group start.
        lost |= dict.fromkeys(["isr_1", "cal_1", "sum_1"], "PRUNED")
    assert {name: state for name, state in states(run).items() if state != "SUCCEEDED"} == lost
    monkeypatch.setenv("MENDED", "yes")
    assert service.restart(str(run))[0]
    assert finish(run) == "SUCCEEDED"
    assert set(states(run).values()) == {"SUCCEEDED"}
    assert len(list(run.glob("jobs/**/isr_1.*.log"))) == 1
    in_run = f'substr(Iwd, 0, {len(str(run))}) == "{run}"'
    until(lambda: not ads(in_run))
    assert {"MENDED=" in ad["Environment"] for ad in ads(in_run, condor_history)} == {False}
