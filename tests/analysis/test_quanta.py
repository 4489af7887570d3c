"""What has become of each quantum, judged on a real Butler."""

import dataclasses
import json
import shlex
import shutil
import threading

import pytest
import sqlalchemy
from click.testing import CliRunner
from enacted_run import EnactedRun, build_graph, by_detector, short_name
from made_up_run import MadeUpRun
from support import operate

from lsst.ctrl.bps import WmsStates
from lsst.ctrl.bps.htcondor import PluginError, analysis, conventions
from lsst.ctrl.bps.htcondor.analysis import QuantumState
from lsst.ctrl.bps.htcondor.analysis.quanta import butler_contents
from lsst.ctrl.bps.htcondor.analysis.quanta.quantum_states import Facts, decide_states
from lsst.daf.butler import Butler
from lsst.pipe.base.cli.cmd import transfer_from_graph

pytestmark = pytest.mark.any_version

FAILING = {"isr": {"failing": [1011]}}
REMOVAL = "via condor_rm (by user me)"


def unusual(*paths):
    """Return the state of each quantum that has not succeeded."""
    quanta = analysis.list_quanta(analysis.open_runs(paths))
    return {short_name(each.task, each.data_id): each.state for each in quanta if each.state != "succeeded"}


def counts(*words, code=1):
    return json.loads(operate("quanta", *words, "--json", code=code))


def column(result, key):
    return [task[key] for task in result["tasks"].values()]


@pytest.fixture(scope="module")
def failed(campaign_repo, tmp_path_factory):
    """A clustered run that has ended. One quantum has failed, and another had no work."""
    graph = build_graph(campaign_repo, isr={"failing": [1011], "without_work": [1020]})
    path = tmp_path_factory.mktemp("runs") / "failed"
    return EnactedRun(campaign_repo, graph, path, by_detector).run_jobs().run_final_job().write()


def test_the_counts_see_inside_clustered_jobs(failed):
    assert unusual(failed) == {
        "isr_1011": "failed",
        "calibrate_1011": "blocked",
        "isr_1020": "no_work",
        "calibrate_1020": "no_work",
        "summarize_101": "blocked",
        "summarize_102": "blocked",  # It has its inputs, but its job waits for the one that failed.
    }
    result = counts(failed, "--missing")
    assert result["complete"] is False
    assert result["tasks"]["isr"] == {
        **{"total": 4, "succeeded": 2, "failed": 1, "blocked": 0, "no_work": 1, "not_run": 0, "unknown": 0},
        **{"in_butler": 3, "partial": 0, "missing": 1, "skipped": 0},
    }
    assert [
        (short_name(each["task"], each["data_id"]), each["job"]) for each in result["missing_quanta"][:2]
    ] == [
        ("isr_1011", "step1_1"),
        ("calibrate_1011", "step1_1"),
    ]
    text = operate("quanta", failed, "--missing", code=1)
    assert "isr (instrument='Cam', detector=1, exposure=101, band='r'" in text
    assert text.endswith(
        f"Missing: 4 of 10 quanta.\nTo make what is left, run: bps-htcondor rescue {failed}\n"
    )


def test_a_notebook_gets_records_for_a_run_or_a_directory(failed):
    quanta = analysis.list_quanta(failed.parent)
    assert quanta == analysis.list_quanta(analysis.open_run(failed))
    [record] = [dataclasses.asdict(each) for each in quanta if each.state is QuantumState.FAILED]
    assert record.pop("data_id")["exposure"] == 101
    assert record == {
        **{"task": "isr", "state": "failed", "in_butler": False, "is_partial": False},
        **{"run": "failed", "job": "step1_1", "is_skipped": False},
    }
    jobs = {each.name: (each.state, each.failed_quanta) for each in analysis.list_jobs(failed.parent)}
    assert (len(jobs), jobs["step1_1"], jobs["summarize_101"]) == (5, ("FAILED", 1), ("PRUNED", 0))
    for function in (analysis.list_quanta, analysis.list_jobs):
        with pytest.raises(PluginError, match="nowhere"):
            function(analysis.open_runs([failed, failed / "nowhere"]))


def test_no_query_is_made_for_each_quantum(campaign_repo, tmp_path):
    def queries(name, where):
        """Return how many statements the repository's database gets."""
        graph = build_graph(campaign_repo, where=where, isr={"without_work": [1010, 1020], "failing": [1011]})
        path = (
            EnactedRun(campaign_repo, graph, tmp_path / name, by_detector).run_jobs().run_final_job().write()
        )
        databases = []

        def count(connection, *_):
            databases.append(str(connection.engine.url))

        sqlalchemy.event.listen(sqlalchemy.Engine, "before_cursor_execute", count)
        try:
            quanta = analysis.list_quanta(path)
        finally:
            sqlalchemy.event.remove(sqlalchemy.Engine, "before_cursor_execute", count)
        return len(quanta), sum("gen3.sqlite3" in each for each in databases)

    (many, for_many), (few, for_few) = (
        queries("many", ""),
        queries("few", "instrument='Cam' AND exposure=101"),
    )
    assert (many, few) == (10, 5)
    assert 0 < for_many == for_few


@pytest.mark.parametrize(
    ("then", "keeps_output", "expected"),
    [
        (lambda job: job.die().remove(), True, "failed blocked not_run blocked blocked"),
        (lambda job: job.die().remove(), False, "unknown unknown unknown blocked blocked"),
        (lambda job: job.remove(REMOVAL), True, "not_run not_run not_run not_run not_run"),
        (lambda job: job, True, "not_run not_run not_run not_run not_run"),
    ],
    ids=["killed for memory", "killed without an output", "cancelled", "running"],
)
def test_a_clustered_job_that_did_not_end_by_itself(campaign_repo, tmp_path, then, keeps_output, expected):
    run = EnactedRun(campaign_repo, build_graph(campaign_repo), tmp_path / "run", by_detector)
    path = run.run_jobs("isr_1021", then, keeps_output=keeps_output).write(exit_code=None)
    names = ["isr_1021", "calibrate_1021", "calibrate_1011", "summarize_101", "summarize_102"]
    assert unusual(path) == dict(zip(names, expected.split(), strict=True))
    result = counts(path)  # Only the datastore shows that isr_1011 has succeeded.
    assert (column(result, "succeeded"), column(result, "in_butler")) == ([3, 2, 0], [0, 0, 0])
    assert "has not ended" in operate("rescue", path, "--dry-run", code=1)


def test_a_failure_shows_while_its_job_is_still_running(campaign_repo, tmp_path):
    run = EnactedRun(campaign_repo, build_graph(campaign_repo, **FAILING), tmp_path / "run", by_detector)
    states = unusual(run.run_jobs("isr_1021", keeps_output=False).write(exit_code=None))
    assert [states[name] for name in ("isr_1011", "calibrate_1011", "isr_1021")] == [
        "failed",
        "blocked",
        "not_run",
    ]


def test_a_job_that_waits_out_an_outage_has_not_failed(campaign_repo, tmp_path):
    graph = build_graph(campaign_repo, where="instrument='Cam' AND detector=1", **FAILING)
    run = EnactedRun(campaign_repo, graph, tmp_path / "run", by_detector)
    run.run_jobs("isr_1021", lambda job: job.hold(*conventions.WAIT_HOLD, "Waiting"))
    assert set(unusual(run.write(exit_code=None)).values()) == {"not_run"}


def test_results_after_a_killed_job_that_a_post_command_passed_are_partial(campaign_repo, tmp_path):
    graph = build_graph(campaign_repo, where="instrument='Cam' AND exposure=101")
    enacted = EnactedRun(campaign_repo, graph, tmp_path / "run", by_detector)
    enacted.run_jobs("isr_1011", lambda job: job.end(137), bypassed=["step1_1"], keeps_output=False)
    (enacted.path / "journal.jsonl").unlink()
    run = analysis.open_run(enacted.write())
    [killed] = run.jobs_named(["step1_1"])
    killed.state = WmsStates.SUCCEEDED
    assert [each.task for each in analysis.list_quanta(run) if each.is_partial] == ["summarize"]


def test_outputs_are_missing_until_the_final_job_succeeds(campaign_repo, tmp_path):
    run = EnactedRun(campaign_repo, build_graph(campaign_repo, **FAILING), tmp_path / "run", by_detector)
    path = run.run_jobs().run_final_job(code=1).write()
    result = counts(path)
    assert (column(result, "succeeded"), column(result, "in_butler")) == ([3, 3, 0], [0, 0, 0])
    advice = f"bps-htcondor retry {path} --label finalJob"
    assert advice in operate("quanta", path, code=1)
    refusal = operate("rescue", path, "--dry-run", code=1)
    assert "the outputs of 6 of the run's finished quanta have not reached the Butler" in refusal
    assert advice in refusal


def test_the_advice_for_a_final_job_that_never_ran_brings_the_outputs_in(campaign_repo, tmp_path):
    graph = build_graph(campaign_repo, tasks=["isr"], **FAILING)
    path = EnactedRun(campaign_repo, graph, tmp_path / "run").run_jobs().write()
    command = operate("rescue", path, "--dry-run", code=1).partition("bring them in with: butler ")[2]
    name, *arguments = shlex.split(command)
    assert name == transfer_from_graph.name
    assert CliRunner().invoke(transfer_from_graph, arguments).exit_code == 0
    assert "1 quantum would run" in operate("rescue", path, "--dry-run")


def test_an_output_that_was_removed_is_not_taken_for_no_work(campaign_repo, tmp_path, monkeypatch):
    monkeypatch.setattr(butler_contents, "_SAMPLE", 1)  # A loss in the sample has the others read too.
    run = EnactedRun(campaign_repo, build_graph(campaign_repo, tasks=["isr"]), tmp_path / "run")
    path = run.run_jobs().run_final_job().write(exit_code=0)
    assert "Nothing is missing" in operate("quanta", path)
    assert "nothing to rescue" in operate("rescue", path, "--dry-run", code=1)
    for detector in range(2):
        run.remove("corrected", exposure=101, detector=detector)
    result = counts(path)
    assert [result["tasks"]["isr"][key] for key in ("succeeded", "no_work", "in_butler")] == [4, 0, 2]
    assert "isr: 2 not in the Butler" in operate("rescue", path, "--dry-run")


def test_the_latest_result_counts_and_the_chain_says_which_that_is(campaign_repo, tmp_path):
    def enact(name, chain=None, **configs):
        graph = build_graph(campaign_repo, chain, tasks=["isr"], **configs)
        run = EnactedRun(campaign_repo, graph, tmp_path / name).run_jobs().run_final_job()
        run.write()
        return run

    older = enact("z_older")
    newer = enact("a_newer", older.chain, **FAILING)
    assert unusual(tmp_path) == {"isr_1011": "failed"}
    assert column(counts(tmp_path), "in_butler") == [3]
    with Butler.from_config(campaign_repo, writeable=True) as butler:
        butler.collections.prepend_chain(older.chain, older.collection)
        assert column(counts(tmp_path, code=0), "total") == [4]
        butler.collections.remove_from_chain(older.chain, older.collection)
    assert "is not in the chain" in counts(older.path, code=0)["notes"][0]

    for file in [
        *newer.path.glob("made.dag.*"),
        newer.path / "made.info.json",
        newer.path / "made.node_status",
    ]:
        file.unlink()  # Now it looks like a run that was only prepared.
    assert counts(tmp_path, code=0)["complete"] is True


def test_a_result_in_another_chain_or_repository_fills_no_gap(campaign_repo, tmp_path):
    def enact(name, repo, chain=None, **configs):
        graph = build_graph(
            repo, chain, ["isr"], "instrument='Cam' AND exposure=101 AND detector=1", **configs
        )
        run = EnactedRun(repo, graph, tmp_path / name).run_jobs().run_final_job()
        run.write()
        return run

    copy = str(shutil.copytree(campaign_repo, tmp_path / "copy"))
    (tmp_path / "link").symlink_to(campaign_repo)
    first = enact("first", campaign_repo, **FAILING)
    result = counts(
        first.path, enact("chain", campaign_repo).path, enact("repository", copy, first.chain).path
    )
    assert (column(result, "total"), column(result, "missing")) == ([3], [1])
    assert "count once in each" in result["notes"][0]
    same = enact("same", f"{tmp_path}/link/butler.yaml", first.chain)
    assert column(counts(first.path, same.path, code=0), "total") == [1]


def test_a_step_that_ran_on_gaps_is_not_complete_when_they_are_filled(campaign_repo, tmp_path):
    def enact(name, tasks, where):
        graph = build_graph(campaign_repo, "u/gaps/step", tasks, f"instrument='Cam' AND {where}")
        return EnactedRun(campaign_repo, graph, tmp_path / name).run_jobs().run_final_job().write(exit_code=0)

    step_1 = ["isr", "calibrate"]
    enact("1_part", step_1, "exposure=101 AND detector=0")
    enact("2_early", ["summarize"], "exposure=101")
    enact("3_rest", step_1, "detector=1")  # Only one of its two results is for that exposure.
    text = operate("quanta", tmp_path, code=1)
    assert "2_early was made without inputs that reached the Butler only after" in text
    assert ("was built: 1 calibrated." in text, "Submit that step again." in text) == (True, True)

    enact("4_again", ["summarize"], "exposure=101")
    assert [each["late_inputs"] for each in counts(tmp_path, code=0)["runs"]] == [{}] * 4


def test_quanta_whose_metadata_was_not_read_are_named_in_a_note(failed, campaign_repo, tmp_path, monkeypatch):
    assert counts(failed)["notes"] == []
    monkeypatch.setattr(butler_contents, "_SAMPLE", 1)
    where, blank = "instrument='Cam' AND exposure=101", {"without_work": [1010, 1011]}
    run = EnactedRun(
        campaign_repo, build_graph(campaign_repo, None, ["isr"], where, isr=blank), tmp_path / "run"
    )
    [note] = counts(run.run_jobs().run_final_job().write(exit_code=0), code=0)["notes"]
    assert "absent for 1 quantum whose metadata was not read" in note


def test_a_butler_that_is_away_is_unknown_and_never_missing(failed, tmp_path):
    path = shutil.copytree(failed, tmp_path / "run")
    config = path / "made_config.yaml"
    config.write_text(config.read_text().replace("/repo", "/away"))
    result = counts(path, "--missing", code=3)
    assert (result["complete"], result["missing_quanta"]) == (None, [])
    assert column(result, "in_butler") == column(result, "missing") == [None] * 3
    assert (column(result, "succeeded"), column(result, "failed")) == ([3, 3, 0], [1, 0, 0])
    assert "/away could not be asked" in result["notes"][0]
    assert "It is unknown whether anything is missing." in operate("quanta", path, code=3)
    assert "it is not known what is left" in operate("rescue", path, "--dry-run", code=1)

    for output in path.glob("jobs/*/*.out"):
        output.unlink()
    assert column(counts(path, code=3), "unknown") == [2, 2, 0]


def test_a_butler_that_hangs_is_given_up_on(failed, monkeypatch):
    goes_on = threading.Event()
    monkeypatch.setattr(Butler, "from_config", lambda *_, **__: goes_on.wait())
    try:
        assert "has not answered within 0.1 s" in counts(failed, "--timeout", 0.1, code=3)["notes"][0]
    finally:
        goes_on.set()


def test_the_repository_is_the_runs_whatever_this_shell_says(failed, tmp_path, monkeypatch, campaign_repo):
    path = shutil.copytree(failed, tmp_path / "run")
    config = path / "made_config.yaml"
    config.write_text(config.read_text().replace(campaign_repo, "${REPO}"))
    monkeypatch.setenv("REPO", str(tmp_path))
    assert column(counts(path), "in_butler") == [3, 3, 0]


def test_a_run_without_a_graph_never_passes_for_complete(tmp_path):
    made = MadeUpRun(tmp_path / "run")
    made.job("isr").start().end()
    path = made.write(exit_code=0)
    assert "has no quantum graphs" in operate("quanta", path, code=3)
    assert "has no quantum graph" in operate("rescue", path, "--dry-run", code=1)
    with pytest.raises(PluginError, match="has no quantum graphs"):
        analysis.list_quanta(path)


@pytest.mark.parametrize(
    ("first", "is_bypassed", "job", "presumed", "state", "is_partial"),
    [
        ("failed", False, "a", "succeeded", "blocked", False),
        ("failed", False, "b", "not_run", "blocked", False),
        ("failed", True, "a", "not_run", "blocked", False),
        ("failed", True, "b", "not_run", "not_run", False),
        ("failed", True, "b", "succeeded", "succeeded", True),
        ("unknown", True, "b", "no_work", "no_work", True),
        ("unknown", False, "b", "succeeded", "succeeded", False),
        ("not_run", False, "a", "succeeded", "succeeded", False),
        ("not_run", False, "b", "succeeded", "succeeded", True),
        ("succeeded", True, "b", "succeeded", "succeeded", False),
    ],
)
def test_what_a_quantum_passes_on(first, is_bypassed, job, presumed, state, is_partial):
    facts = {
        1: Facts("a", QuantumState(first), is_bypassed=is_bypassed),
        2: Facts(job, QuantumState(presumed)),
        3: Facts(job, QuantumState(presumed)),
    }
    states, partial = decide_states(facts, {2: [1], 3: [2]})
    assert (states[2], states[3], partial) == (state, state, {2, 3} if is_partial else set())
