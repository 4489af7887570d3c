"""Reports by path on recorded runs, whole and damaged. No daemon is there."""

import dataclasses
import json
import os
import random
import re

import pytest
from support import DATA, recorded, report, service, states

from lsst.ctrl.bps.htcondor.rundir.journal.journal_file import EntryKind, append_entry
from lsst.ctrl.bps.htcondor.rundir.journal.shut_outs import ShutOut
from lsst.ctrl.bps.htcondor.rundir.reader import RunReader

RUNS = sorted(path.name for path in (DATA / "peer").iterdir())


def truth(run):
    return json.loads((run / "truth.json").read_text())


def assert_true_to(run, expected):
    found = report(run)
    assert found.state.name == service.get_status(str(run))[0].name == expected["state"]
    jobs = expected["jobs"]
    assert sorted((j.name, j.label, j.state.name) for j in found.jobs) == sorted(
        (n, j["label"], j["state"]) for n, j in jobs.items()
    )
    codes = sorted((label, code) for label, codes in found.exit_code_summary.items() for code in codes)
    assert codes == sorted((job["label"], job["exit_code"]) for job in jobs.values() if job["exit_code"])
    assert found.total_number_jobs == sum(found.job_state_counts.values()) == len(jobs)


@pytest.mark.parametrize("name", RUNS)
def test_the_peers_runs(name):
    run = DATA / "peer" / name
    assert_true_to(run, truth(run))
    assert service.report(str(run))[1] == ""
    assert all(job.wms_id for job in report(run).jobs if job.state.name != "PRUNED")


@pytest.mark.parametrize(
    "pattern", ["*.nodes.log", "*.node_status", "*.info.json", "*.dagman.log", "*.dagman.out"]
)
@pytest.mark.parametrize("name", RUNS)
@pytest.mark.any_version
def test_any_one_file_may_be_missing_or_cut(tmp_path, name, pattern):
    run = recorded(f"peer/{name}", tmp_path)
    (path,) = run.glob(pattern)
    data = path.read_bytes()
    boundaries = [match.end() for match in re.finditer(rb"\n\.\.\.\n", data)][:-1]
    anywhere = [size for size in random.Random(name).sample(range(1, len(data)), 25) if data[size - 1] != 10]
    for size in [None, 0, *anywhere, *boundaries]:
        path.unlink(missing_ok=True)
        if size is not None:
            path.write_bytes(data[:size])
        assert_true_to(run, truth(run))
        if size not in boundaries:
            assert path.name in service.report(str(run))[1]
            assert path.name in service.get_status(str(run))[1]


def test_what_no_file_proves_is_unknown(tmp_path):
    run = recorded("peer/failed_with_pruned", tmp_path)
    for path in [*run.glob("*.nodes.log"), *run.glob("*.node_status"), *run.glob("jobs/**/*.log")]:
        path.unlink()
    found = states(run)
    assert {name for name, state in found.items() if state == "SUCCEEDED"} == {
        "pipetaskInit",
        "isr_0",
        "calibrate_0",
    }
    assert set(found.values()) == {"SUCCEEDED", "UNKNOWN"}


def test_the_peers_older_layout(tmp_path):
    run = recorded("peer/failed_with_pruned", tmp_path)
    (dag,) = run.glob("*.dag")
    text = re.sub(r'"(\S+)" DIR "(\S+)"', r"\2/\1", dag.read_text()).replace(
        "bps_job_summary", "bps_run_summary"
    )
    dag.write_text(text)
    next(run.glob("*.info.json")).unlink()
    assert_true_to(run, truth(run))
    assert report(run).run_summary == "pipetaskInit:1;isr:3;calibrate:3;coadd:1;finalJob:1"


@pytest.mark.parametrize(
    ("hold", "state"), [("34 Subcode 102", "PENDING"), ("34 Subcode 104", "HELD"), ("1 Subcode 0", "HELD")]
)
def test_a_memory_hold_is_pending(tmp_path, hold, state):
    run = recorded("restartable/format1", tmp_path)
    log = run / "recorded.dag.nodes.log"
    events = log.read_text().split("...\n")[:2]
    log.write_text("...\n".join([*events, f"012{events[0][3:38]} Job was held.\n\tWhy\n\tCode {hold}\n", ""]))
    for name in ("recorded.node_status", "recorded.dag.rescue001"):
        (run / name).unlink()
    assert states(run)["init"] == state


def test_what_is_no_run(tmp_path):
    for answer in (
        service.report(str(tmp_path)),
        service.get_status(str(tmp_path)),
        service.restart(str(tmp_path)),
    ):
        assert "is not a run directory" in answer[-1]
    assert os.listdir(tmp_path) == []
    (tmp_path / "a.dag").write_text("SUBDAG EXTERNAL wms_a a.dag DIR .\n")
    assert "leads back to itself" in service.report(str(tmp_path))[1]
    (tmp_path / "a.dag").write_text("#BPS-FORMAT 999\n")
    assert "Upgrade this plugin" in service.get_status(str(tmp_path))[1]


def test_a_run_that_was_only_prepared(scenario):
    scenario.add("job")
    scenario.prepare()
    assert (report(scenario.path).state.name, scenario.states()) == ("UNREADY", {"job": "UNREADY"})


def test_a_cut_dag_is_not_taken_for_a_small_run(tmp_path):
    run = recorded("restartable/format1", tmp_path)
    dag = run / "recorded.dag"
    dag.write_text(dag.read_text().partition("SUBDAG")[0])
    assert "5 jobs are not listed" in service.report(str(run))[1]


@pytest.mark.pool  # That tier never runs as root, who can read anything.
@pytest.mark.parametrize(
    ("locked", "mode", "found"), [("backups/001", 0, 1), ("jobs", 0, 1), (".", 0o400, 0)]
)
def test_unreadable_directories(tmp_path, locked, mode, found):
    run = recorded("peer/restarted", tmp_path)
    next(run.glob("*.nodes.log")).unlink()
    (run / locked).chmod(mode)
    runs, message = service.report(str(run))
    (run / locked).chmod(0o700)
    assert (len(runs), "Permission denied" in message) == (found, not found)


def test_a_dagman_that_a_crashed_schedd_ran_again_has_its_last_end(tmp_path):
    run = recorded("peer/restarted", tmp_path)
    (log,) = run.glob("*.dagman.log")
    events = log.read_text().replace("(006.", "(052.").split("...\n")
    del events[3]  # The second submission.
    log.write_text("...\n".join(events))
    assert service.get_status(str(run))[0].name == "SUCCEEDED"


def test_a_run_has_the_machines_that_were_shut_out(tmp_path):
    run = recorded("restartable/format6", tmp_path)
    shut_outs = tuple(ShutOut(machine, 1, 2, 9, 8, 7, 0, 5, "isr_0") for machine in ("node2", "node1"))
    for each in shut_outs:
        append_entry(run, EntryKind.SHUT_OUT, dataclasses.asdict(each))
    assert RunReader(run).read().shut_outs == shut_outs

    (run / "journal.jsonl").unlink()
    (run / "journal.jsonl").mkdir()
    unread = RunReader(run).read()
    assert unread.shut_outs == ()
    assert ["The changes to the run are not shown" in warning for warning in unread.warnings] == [True]
