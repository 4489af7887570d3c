"""What ``stats`` and the page say about a run that has learned."""

import json
import shutil

import pytest
from made_up_run import MadeUpRun
from support import operate

from lsst.ctrl.bps.htcondor.analysis import open_run
from lsst.ctrl.bps.htcondor.cli.html import charts
from lsst.ctrl.bps.htcondor.learning.decisions import Decision, Reason, append_decision
from lsst.ctrl.bps.htcondor.learning.results import learning_results
from lsst.ctrl.bps.htcondor.memory.learning_plan import LearningLabel, LearningPlan

HOUR = 3600


@pytest.fixture
def learned(tmp_path):
    run = MadeUpRun(tmp_path / "run")
    run.job("isr_before").start(4096).end(after=HOUR)
    run.job("isr_lowered").start(1024).end(after=2 * HOUR)
    run.job("isr_killed").start(1024).die().release().start(4096).end(after=HOUR)
    run.job("coadd_in_vain").start(12288).end(peak=3000, after=HOUR // 2)
    run.job("coadd_helped").start(12288).end(peak=10000, after=HOUR // 4)
    path = run.write(exit_code=0)
    label = LearningLabel("x.learned", True, 4096, {}, 2.0, 20000, 3, True)
    (path / "learning.json").write_text(LearningPlan(60, {"isr": label, "coadd": label}).as_text())
    append_decision(path, Decision("isr", 1024, 4096, Reason.MEASURED, 1000, 9, 0, 0))
    append_decision(path, Decision("coadd", 12288, 4096, Reason.LARGEST_SLOT, 15000, 9, 9, 0))
    return path


def test_the_saving_is_net_of_its_costs(learned):
    learning = json.loads(operate("stats", learned, "--json"))["learning"]
    isr, coadd = learning["labels"]["isr"], learning["labels"]["coadd"]
    assert [each["memory"] for each in isr["decisions"]] == [1024]
    assert (isr["lowered_jobs"], isr["failed_trials"], coadd["raised_jobs"]) == (2, 1, 2)
    # 3 GiB were free for two hours, and the trial that was killed held 1 GiB for six minutes.
    assert (isr["freed_gib_hours"], isr["lost_gib_hours"], isr["saved_gib_hours"]) == (6, 0.1, 5.9)
    # One job had 8 GiB too much for half an hour. The other had 4 GiB less than its rung, for half as long.
    assert (coadd["saved_gib_hours"], learning["saved_gib_hours"]) == (-3, 2.9)


def test_a_hang_may_come_of_a_lower_request_and_an_outage_does_not(learned, tmp_path):
    run = MadeUpRun(tmp_path / "troubled")
    run.job("isr_hung").start(1024).hang().release().start(4096).end()
    run.job("isr_waited").start(1024).wait("OSError", 60).release().start(4096).end()
    for name in ("learning.json", "journal.jsonl"):
        shutil.copy(learned / name, run.path)
    isr = learning_results(open_run(run.write(exit_code=0))).labels["isr"]
    assert (isr.failed_trials, isr.lost_gib_hours, isr.freed_gib_hours) == (1, 2, 0.3)


def test_the_table_and_the_page(learned, tmp_path):
    operate("html", learned, "--output", tmp_path / "page.html")
    for text in (operate("stats", learned), (tmp_path / "page.html").read_text()):
        words = " ".join(text.split())
        assert "Learning has saved 2.90 GiB-hours." in words
        assert "4096 as configured" in words
        assert "coadd asks for 12288 MiB, and the measurements call for 15000." in words


def test_a_chart_shows_the_last_request_and_the_peak_of_a_job_that_climbed(learned, tmp_path):
    run = MadeUpRun(tmp_path / "climbed")
    run.job("isr_before").start(4096).end(peak=900, after=HOUR)
    run.job("isr_killed").start(1024, after=HOUR).die().release().start(4096).end(peak=3000, after=HOUR)
    path = run.write(exit_code=0)
    for name in ("learning.json", "journal.jsonl"):
        shutil.copy(learned / name, path)
    climbed = open_run(path)
    (drawn,) = charts.requests_over_time(climbed, learning_results(climbed), 1)["isr"].panels
    values = {line.caption: line.values for line in drawn}
    assert values["First request"][0] == 4096
    assert (values["First request"][-20:], values["Peak"][-20:]) == ([1024] * 20, [3000] * 20)


def test_a_damaged_plan_is_said(learned):
    (learned / "learning.json").write_text("{")
    assert "What the run has learned is not shown" in operate("stats", learned)


def test_a_run_that_did_not_learn_shows_nothing(learned):
    (learned / "learning.json").unlink()
    assert "learning" not in json.loads(operate("stats", learned, "--json"))
    assert "Learn" not in operate("stats", learned)
