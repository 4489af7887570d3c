"""A copy of a run directory is the same run, and no work of either is lost."""

import json
import shutil

import pytest
from made_up_run import MadeUpRun, Story
from support import operate, recorded

from lsst.ctrl.bps.htcondor.analysis.opening import open_runs
from lsst.ctrl.bps.htcondor.learning.earlier_runs import read_earlier_runs


@pytest.fixture
def original(tmp_path):
    made = MadeUpRun(tmp_path / "runs/original")
    made.job("isr_0").start().end()
    made.job("isr_1", "OSError: stale\n").start().end(1)
    return made.write()


@pytest.fixture
def copy(original):
    return shutil.copytree(original, original.with_name("archived"))


def counted(*given):
    return [run.path.name for run in open_runs(given).runs]


def restart(run, cluster, code):
    """Add an attempt in which the failed job runs again."""
    (run / "backups/001").mkdir(parents=True)
    (run / "made.dag.nodes.log").rename(run / "backups/001/made.dag.nodes.log")
    (run / "made.dag.nodes.log").write_text(Story(cluster + 1, "isr_1").start().end(code).text)
    with open(run / "made.dag.dagman.log", "a") as log:
        log.write(Story(cluster, "").start().end(code).text)
    (run / "made.info.json").write_text(json.dumps({"nowhere": {f"{cluster}.0": {}}}))


@pytest.mark.parametrize(
    ("words", "code", "once"),
    [
        (["why"], 0, "Exited with code 1"),
        (["jobs", "--format", "csv", "--state", "failed"], 0, '"made","isr_1"'),
        (["stats"], 0, "FAILED"),
        (["watch"], 19, "1 run: 1 failed"),
        (["html", "-o"], 0, 'id="run-'),
    ],
)
def test_each_command_counts_a_run_once_and_names_the_copy(tmp_path, original, copy, words, code, once):
    page = tmp_path / "page.html"
    text = operate(*words, *[page] * ("-o" in words), original.parent, code=code)
    text = page.read_text() if "-o" in words else text
    assert (text.count(once), "2 jobs  Exited" in text) == (1, False)
    assert f"{copy} is left out. It is the same run as {original}," in text


def test_the_original_is_the_directory_that_dagman_names(original, copy):
    for run in (original, copy):
        (run / "made.dag.dagman.out").write_text(f"Default node log file is: <{copy}/./made.dag.nodes.log>\n")
    assert counted(original, copy) == ["archived"]


def test_a_copy_that_was_made_during_the_run_is_left_out(tmp_path):
    live, ended = (recorded(f"htcondor/23.9/{name}", tmp_path) for name in ("live", "ended"))
    assert (counted(live, ended), counted(ended, live)) == (["ended"], ["ended"])


@pytest.mark.parametrize("lost", ["made.dag.dagman.log", "made.dag.nodes.log", "made.info.json"])
def test_the_more_complete_directory_counts(original, copy, lost):
    (original / lost).unlink()
    assert counted(original.parent) == ["original" if lost.endswith("json") else "archived"]


def test_runs_with_one_name_and_id_on_two_schedds_both_count(original, copy):
    log = copy / "made.dag.dagman.log"
    log.write_text(log.read_text().replace("127.0.0.1", "127.0.0.2"))
    result = json.loads(operate("stats", "--json", original.parent))
    assert (len(result["runs"]), result["labels"]["isr"]["jobs"], result["notes"]) == (2, 4, [])


def test_a_copy_that_was_restarted_counts_in_place_of_the_original(original, copy):
    restart(copy, 10, code=0)
    assert counted(original.parent) == ["archived"]


def test_if_both_were_restarted_each_try_counts_once(original, copy):
    restart(original, 10, code=1)
    restart(copy, 20, code=0)
    result = json.JSONDecoder().raw_decode(operate("stats", "--json", original.parent))[0]
    isr = result["labels"]["isr"]
    assert (isr["jobs"], isr["attempts"], isr["lost_core_hours"]) == (2, 4, round(200 / 3600, 4))
    assert [run["state"] for run in result["runs"]] == ["SUCCEEDED", "FAILED"]
    assert ["began as one run" in note for note in result["notes"]] == [True]
    assert len(read_earlier_runs([original, copy]).by_label["isr"].observations) == 2


def test_memory_is_learned_from_a_run_once(original, copy):
    earlier = read_earlier_runs([copy, original])
    assert earlier.by_label == read_earlier_runs([original]).by_label
    assert [f"{copy} is left out" in warning for warning in earlier.warnings] == [True]
