"""The rarer branches of the page's templates, which no type checker reads."""

import pytest
from made_up_run import MadeUpRun
from support import operate

from lsst.ctrl.bps.htcondor.learning.learn_entries import Decision, Reason, append_decision
from lsst.ctrl.bps.htcondor.memory.learning_plan import LearningLabel, LearningPlan


def many_labels(run):
    for index in range(201):
        run.job(f"label{index}").start().end()
    run.write(0)


def many_causes(run):
    for code in range(1, 23):
        run.job(f"isr_{code}").start().end(code)
    run.write()


def many_learned_labels(run):
    labels = [f"label{index}" for index in range(13)]
    for label in labels:
        run.waiting(label)
        append_decision(run.path, Decision(label, 1024, 4096, Reason.MEASURED, 1000, 9, 0, 0))
    learning = LearningLabel("x.learned", True, 4096, {}, 2.0, 20000, 3, True)
    (run.write() / "learning.json").write_text(LearningPlan(60, dict.fromkeys(labels, learning)).as_text())


def lost_dagman_log(run):
    run.job("isr").start().end()
    (run.write() / "made.dag.dagman.log").unlink()


def not_submitted(run):
    run.waiting("isr")
    for path in run.write().glob("made.*"):
        if path.name != "made.dag":
            path.unlink()


@pytest.mark.parametrize(
    ("write", "sentences"),
    [
        (many_labels, ["Only the first 200 of 201 labels are shown.", "500 / 500 of 1,024 MiB"]),
        (many_causes, ["2 other causes have 2 jobs."]),
        (many_learned_labels, ["Only the 12 labels where", "4096 as configured<br>1024 at"]),
        (lost_dagman_log, ["The log of the DAGMan job is lost"]),
        (not_submitted, ["The run has not begun.", "No job has started.", "memory has been measured."]),
    ],
)
@pytest.mark.parametrize("given", ["run", "."], ids=["alone", "with overview"])
def test_the_page_says_what_it_lacks(tmp_path, write, sentences, given):
    write(MadeUpRun(tmp_path / "run"))
    page = operate("html", tmp_path / given, "-o", "/dev/stdout")
    assert [sentence for sentence in sentences if sentence not in page] == []


def test_an_overview_of_no_runs_has_a_limited_number_of_notes(tmp_path):
    page = operate("html", *(tmp_path / f"gone{index}" for index in range(53)), "-o", "/dev/stdout", code=1)
    assert "No run could be read." in page
    assert "3 more notes are left out." in page


def test_a_path_brings_no_control_code_or_markup_into_the_page(tmp_path):
    run = MadeUpRun(tmp_path / "\x1b[2J\x07<b>{{7*7}}")
    run.job("isr").start().end()
    assert "/\ufffd&lt;b&gt;{{7*7}}, as of" in operate("html", run.write(0), "-o", "/dev/stdout")
