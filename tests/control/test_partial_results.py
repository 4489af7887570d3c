"""Results that were made without a skipped job reach the Butler, and never pass for whole."""

import json

import pytest
from made_up_run import MadeUpRun
from obstructed_task import obstruct
from staged_run import StagedRun
from support import ads, command, finish, operate, states, until

from lsst.ctrl.bps.htcondor.analysis.jobs.partial_results import made_without
from lsst.ctrl.bps.htcondor.edits.final_script import with_transfer
from lsst.ctrl.bps.htcondor.errors import UnreachableError
from lsst.ctrl.bps.htcondor.manage import restart
from lsst.ctrl.bps.htcondor.pool.session import Session
from lsst.ctrl.bps.htcondor.rundir.journal.changes import Skip
from lsst.ctrl.bps.htcondor.sandbox import pipeline

FILES = "${qgraphFile} ${butlerConfig}"


@pytest.mark.parametrize(
    ("lines", "added"),
    [
        (
            f"butler --long-log aggregate-graph {FILES} -j 16",
            f"butler --long-log transfer-from-graph {FILES}",
        ),
        (
            f"$DIR/butler aggregate-graph -j 2 \\\n s3://b{FILES}",
            f"$DIR/butler transfer-from-graph s3://b{FILES}",
        ),
        (f"butler aggregate-graph {FILES}\nbutler ingest-graph a b", f"butler transfer-from-graph {FILES}"),
        (f"butler transfer-from-graph {FILES}", None),
        (f"# butler aggregate-graph {FILES}\nmy_own_command", None),
    ],
)
def test_the_final_script_ends_with_a_transfer_if_it_needs_one(lines, added):
    script = f"#!/bin/bash\n{lines}\n"
    result = with_transfer(script)
    assert result.startswith(script)
    new = [line for line in result.removeprefix(script).splitlines() if not line.startswith("#")]
    assert new == ([f"{added} --register-dataset-types"] if added else [])
    assert with_transfer(result) == result


@pytest.mark.parametrize(
    ("story", "quanta", "is_refused"),
    [
        (None, 1, False),
        (lambda job: job, 1, True),
        (lambda job: job.start().end(), 1, True),
        (lambda job: job.start().end(1), 1, False),
        (lambda job: job.start().end(1), 2, True),
    ],
    ids=["not started", "queued", "succeeded", "failed", "cluster failed"],
)
def test_a_retry_is_refused_if_a_dependant_may_have_results(tmp_path, story, quanta, is_refused):
    made = MadeUpRun(tmp_path / "run")
    made.job("isr").start().end(1)
    made.job("unrelated").start().end()
    story(made.job("coadd")) if story else made.waiting("coadd")
    made.edges += "PARENT isr CHILD coadd\n"
    (made.path / "submit/coadd.sub").write_text(f'My.bps_job_quanta = "coadd:{quanta}"\n')
    (made.path / "made.qg").touch()
    journal = '{"change": "skip", "run_dependants": true, "jobs": ["isr"]}\n'
    (made.path / "journal.jsonl").write_text(journal)
    is_queued = story and "Job executing" not in made.stories[-1].text
    run = made.write(exit_code=None if is_queued else 1)

    named = "The results of 1 job (coadd) are made without the outputs of 1 job (isr)."
    assert (named in " ".join(operate("why", run).split())) is is_refused
    if is_refused:
        assert named in operate("retry", run, "--job", "isr", code=1)
        assert (run / "journal.jsonl").read_text() == journal
    else:
        assert "would run again" in operate("retry", run, "--job", "isr", "--dry-run")


@pytest.mark.parametrize(("fate", "has_results"), [("ok", True), ("post failed", True), ("failed", False)])
def test_a_dependant_has_results_whatever_its_post_command_does(scenario, fate, has_results):
    scenario.add("isr")
    scenario.add("coadd", after=["isr"], post_cmdline="/bin/true")
    run = StagedRun(scenario).log(isr="failed").change(Skip(("isr",), True)).log(coadd=fate).read()
    assert made_without(run, run.jobs)[1] == run.jobs_named(["coadd"] * has_results)


def test_a_restart_for_the_results_of_an_older_format_can_be_repeated(scenario, monkeypatch):
    scenario.add("isr")
    scenario.add("coadd", after=["isr"])
    run = StagedRun(scenario).log(isr="failed").change(Skip(("isr",), True)).log(coadd="ok").stop()
    (run.path / "final_job.bash").write_text(f"butler aggregate-graph {FILES}\n")

    def refuse(*_):
        raise UnreachableError("The schedd has gone.")

    monkeypatch.setattr(restart, "send", refuse)
    for _ in range(2):
        with Session() as session, pytest.raises(UnreachableError):
            restart.start_again(session, run.read())


@pytest.mark.slow
@pytest.mark.any_version
def test_a_partial_total_reaches_the_butler_and_counts_as_missing(pool, tmp_path, monkeypatch):
    cause = tmp_path / "cause"
    cause.touch()
    repo = pipeline.create_repo(tmp_path)
    submit_yaml = pipeline.write_submit_yaml(tmp_path, repo)
    obstruct(submit_yaml, monkeypatch, fail_while=cause)
    command("bps", "submit", submit_yaml, cwd=tmp_path)
    [run] = (tmp_path / "submit").iterdir()
    assert (finish(run), pipeline.read_result(repo)) == ("FAILED", None)

    until(lambda: not ads(f'Iwd == "{run}"'))
    operate("skip", run, "--state", "failed", "--run-dependants")
    command("bps", "restart", "--id", run)
    assert finish(run) == "FAILED"
    assert 0 < pipeline.read_result(repo) < pipeline.EXPECTED_RESULT

    cause.unlink()
    [failed] = [name for name, state in states(run).items() if state == "FAILED"]
    refusal = operate("retry", run, "--job", failed, code=1)
    assert refusal.endswith(f"run: bps-htcondor rescue {run}\n")
    combine = json.loads(operate("quanta", run, "--json", code=1))["tasks"]["combine"]
    assert (combine["in_butler"], combine["partial"]) == (1, 1)
    assert "combine: 1 made without a skipped input" in operate("rescue", run, "--dry-run")
