"""What DAGMan is told, given the prepared DAG, the changes, and what has run."""

import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from run_changes import ordering
from staged_run import StagedRun
from support import Scenario

from lsst.ctrl.bps.htcondor.dag.stored_dag import read_prepared
from lsst.ctrl.bps.htcondor.edits.dependants import dependants_of_change
from lsst.ctrl.bps.htcondor.rundir.journal.changes import Retry, Skip, Tune, record_change


def retry(jobs):
    return Retry(tuple(jobs.split()))


def skip(jobs):
    return Skip(tuple(jobs.split()), run_dependants=False)


def bypass(jobs):
    return Skip(tuple(jobs.split()), run_dependants=True)


def diamond(scenario, **fields_of_b):
    """a comes before b and c, and those before d."""
    scenario.add("a")
    scenario.add("b", after=["a"], **fields_of_b)
    scenario.add("c", after=["a"])
    scenario.add("d", after=["b", "c"])
    return StagedRun(scenario)


A_RUNS, A_FAILED, B_FAILED = {"a": "running"}, {"a": "failed"}, {"a": "ok", "b": "failed"}
PRE_FAILED = {"a": "ok", "b": "pre failed", "c": "failed"}

# Each row has what has run, the changes, DAGMan's edges, and the nodes that it tries once more.
# X is the node that fails in the place of the jobs that are left out.
LIVE = {
    "retry": (B_FAILED, [retry("b")], "b>d c>d", "b"),
    "only the selected": (B_FAILED | {"c": "removed"}, [retry("c")], "b>d c>d", "c"),
    "a failed PRE stays failed": (PRE_FAILED, [retry("c")], "X>b X>d c>d", "c"),
    "a failed PRE is retried": (PRE_FAILED, [skip("c"), retry("b c")], "b>d c>d", "c"),
    "skip before the start": (A_RUNS, [skip("b")], "X>b X>d a>c c>d", ""),
    "skip after a retry": (B_FAILED, [retry("b"), skip("b")], "X>d c>d", ""),
    "bypass before the start": (A_RUNS, [bypass("b")], "X>b a>c a>d c>d", ""),
    "bypass of a chain": (A_FAILED, [bypass("a b")], "X>b c>d", ""),
    "bypass behind a skip": (A_FAILED, [skip("a"), bypass("b c")], "X>b X>c X>d", ""),
    "bypass taken away": (A_RUNS, [bypass("b"), skip("b")], "X>b X>d a>c c>d", ""),
    "skip undone": (B_FAILED, [bypass("b"), retry("b")], "b>d c>d", "b"),
}


@pytest.mark.parametrize(("history", "changes", "edges", "retried"), LIVE.values(), ids=LIVE)
def test_changes_to_a_live_run(scenario, history, changes, edges, retried):
    run = diamond(scenario, pre_cmdline="/bin/true").log(**history).change(*changes)
    assert (run.edges(), "X" in run.nodes()) == (edges.split(), "X" in edges)
    assert run.commands("RETRY") == dict.fromkeys(retried, "1")


def test_each_retry_forgives_the_failures_so_far_and_no_more(scenario):
    run = diamond(scenario, post_cmdline="/bin/true").log(a="ok", b="post failed", c="failed")
    assert run.change(retry("b")).states() == {"a": "SUCCEEDED", "b": "READY", "c": "FAILED", "d": "PRUNED"}
    run.log(b="post failed").change(retry("c"))
    assert (run.commands("RETRY"), run.states()["b"]) == ({"b": "1", "c": "1"}, "FAILED")
    run.change(retry("b"))
    assert (run.commands("RETRY"), run.states()["d"]) == ({"b": "2", "c": "1"}, "UNREADY")


def test_a_job_that_is_left_out_is_reported_as_before(scenario):
    run = diamond(scenario, pre_cmdline="/bin/true").log(**PRE_FAILED)

    def seen():
        return [(job.state, job.exit, job.failure) for job in run.read().jobs]

    before = seen()
    run.change(skip("c"))
    assert (run.edges(), seen()) == (["X>b", "X>d"], before)


def test_a_skip_during_the_post_command_keeps_the_dependants_back(scenario):
    run = diamond(scenario, post_cmdline="/bin/true").log(a="ok", b="ok", c="ok")
    assert run.states()["b"] == "RUNNING"
    run.change(skip("b"))
    assert (run.edges(), run.states()["b"], run.states()["d"]) == (["X>d"], "FAILED", "PRUNED")
    assert run.commands("SCRIPT POST") == {"b": "/bin/false"}


def test_any_number_of_skipped_jobs_cost_one_script(scenario):
    names = [f"isr_{number}" for number in range(50)]
    scenario.add("first")
    for name in names:
        scenario.add(name, after=["first"])
    scenario.add("last", after=names)
    run = StagedRun(scenario).log(first="failed").stop()
    record_change(run.path, Skip(tuple(names), False))
    assert list(run.restart().commands("SCRIPT PRE")) == ["X"]
    assert run.edges() == sorted(f"X>{name}" for name in (*names, "last"))


def test_jobs_behind_a_join_node_wait_for_a_skip_that_is_undone(scenario):
    parents, children = [f"p_{n}" for n in range(4)], [f"c_{n}" for n in range(10)]
    for name in parents:
        scenario.add(name)
    for name in children:
        scenario.add(name, after=parents)
    run = StagedRun(scenario).log(p_0="failed", p_1="ok", p_2="ok", p_3="ok").change(bypass("p_0"))
    run.log(shared_parents_0="ok").change(retry("p_0"))
    assert run.edges() == [f"p_0>{name}" for name in children]


def test_a_restart_for_a_retry_starts_nothing_else(scenario):
    scenario.add("never")  # As after a cancel, nothing holds it up.
    run = diamond(scenario).log(a="ok", b="failed", c="removed").stop()
    before = run.states()
    run.restart(retry("b"))
    assert run.edges() == ["X>c", "X>d", "X>never", "b>d"]
    assert next(run.path.glob("*.rescue001")).read_text().splitlines()[1:] == ["DONE a"]
    assert run.states() == before
    assert run.restart().edges() == ["b>d", "c>d"]


def test_a_restart_runs_only_the_post_command_of_a_job_that_succeeded(scenario):
    run = diamond(scenario, pre_cmdline="/bin/true", post_cmdline="/bin/true").log(a="ok", b="ok").stop()
    nodes = run.restart().in_force().nodes
    assert [name for name, node in nodes.items() if node.is_noop] == ["b"]
    assert list(nodes["b"].commands) == ["SCRIPT POST"]


def test_tunes_reach_the_unfinished_jobs_and_a_limit_made_by_hand_stays(scenario):
    for name in ("job_0", "job_1", "job_2"):
        scenario.add(name, priority=2)
    scenario.add("shared", category="database")
    run = StagedRun(scenario, pipetask={"job": {"maxRunning": 7}}).log(job_0="ok", job_1="running")
    run.top.write_text(run.top.read_text() + "MAXJOBS database 5\n")
    run.change(Tune("job", {"priority": 9, "max_running": 3}), Tune("job", {"max_running": 1}))
    assert run.commands("PRIORITY") == {"job_0": "2", "job_1": "9", "job_2": "9"}
    assert run.in_force().limits == {"wms_max_running_job": "1", "database": "5"}


def groups(scenario, blocking):
    """Three groups in one ordering. The second needs ``input``, and ``sum`` needs the first."""
    scenario.add("input")
    for visit in range(3):
        scenario.add(f"step_{visit}", after=["input"] * (visit == 1), tags={"visit": visit})
    scenario.add("sum", after=["step_0"])
    ordering(scenario, "step", blocking)
    return StagedRun(scenario)


def test_a_blocking_group_that_has_failed_is_retried_with_its_job(scenario):
    run = groups(scenario, blocking=True).log(input="ok", step_0="failed", G0="failed")
    assert run.change(skip("step_0")).commands("RETRY") == {}
    run.change(retry("step_0"))
    assert (run.commands("RETRY"), run.commands("RETRY", "G0")) == ({"G0": "1"}, {"step_0": "1"})
    assert (run.states()["step_0"], run.states()["sum"]) == ("READY", "UNREADY")
    assert run.log(G0="failed", step_0="failed").change(skip("step_2")).commands("RETRY") == {"G0": "1"}
    assert run.change(retry("step_0")).commands("RETRY") == {"G0": "2"}


def test_a_group_succeeds_in_spite_of_a_bypassed_job_and_the_run_does_not(scenario):
    scenario.add("step_0b", tags={"visit": 0})
    run = groups(scenario, blocking=True).log(step_0="failed", step_0b="running").change(bypass("step_0"))
    assert run.commands("ABORT-DAG-ON", "G0") == {"all_but_skipped": "1 RETURN 0"}
    assert (run.edges("G0"), "X" in run.nodes()) == (["step_0b>all_but_skipped"], True)
    # Without --run-dependants after all, it has to fail.
    run.log(G0="ok").change(skip("step_0"))
    assert run.commands("ABORT-DAG-ON", "G0") == {}
    assert [edge for edge in run.edges() if "sum" in edge] == ["again_1_G0>sum"]


# Each row has what has run, the jobs that are retried, and the edges that lead to groups and ready nodes.
NON_BLOCKING = {
    "before those that have not started": (
        {"input": "running", "step_0": "failed", "G0": "failed"},
        "step_0",
        "G0>again_1_G0 G1>G2 again_1_G0>G1 input>ready_G1",
    ),
    "after the one that is running": (
        {"input": "ok", "ready_G1": "ok", "step_0": "failed", "G0": "failed", "G1": "running"},
        "step_0",
        "G0>again_1_G0 G1>G2 G1>again_1_G0 again_1_G0>G2",
    ),
    "one that lacked its inputs": (
        {"input": "failed", "step_0": "ok", "G0": "ok", "G1": "failed", "G2": "running"},
        "input",
        "G1>again_1_G1 G2>again_1_G1 input>ready_G1",
    ),
    "one that is about to find them missing": (
        {"input": "failed", "step_0": "ok", "G0": "ok", "G1": "running"},
        "input",
        "G1>G2 G1>again_1_G1 G1>ready_G1 again_1_G1>G2 input>ready_G1",
    ),
}


@pytest.mark.parametrize(("history", "jobs", "edges"), NON_BLOCKING.values(), ids=NON_BLOCKING)
def test_non_blocking_groups_take_their_turns_one_at_a_time(scenario, history, jobs, edges):
    run = groups(scenario, blocking=False).log(**history).change(retry(jobs))
    assert [edge for edge in run.edges() if "check" not in edge] == edges.split()
    (turn,) = [node for node in run.nodes() if node.startswith("again_1_G")]
    assert f"{turn}>again_1_check_{turn[-2:]}" in run.edges()
    assert f" record wms_group_order_{turn[-1]} " in run.commands("SCRIPT POST")[turn]


def test_a_restart_keeps_groups_in_order_past_one_that_is_done(scenario):
    history = {"input": "ok", "step_0": "failed", "G0": "failed", "ready_G1": "ok", "entry_G1": "ok"}
    run = groups(scenario, blocking=False).log(**history, step_1="ok", G1="ok", check_G1="ok")
    run.log(step_2="failed", G2="failed").stop().restart()
    assert run.edges() == ["G0>G2", "G0>check_G0", "G2>check_G2", "check_G0>sum"]


@st.composite
def histories(draw):
    """Return each job's parents, and steps that are a job's fate or a change."""
    names = [f"j{number}" for number in range(5)]
    parents = {name: [each for each in names if each < name and draw(st.booleans())] for name in names}
    actions = st.sampled_from(["ok", "ok", "failed", "pre failed", "running", retry, skip, bypass])
    return parents, draw(st.lists(st.tuples(st.sampled_from(names), actions), min_size=8, max_size=20))


@settings(max_examples=40)
@given(histories())
def test_dagman_can_recover_and_runs_what_was_promised_and_a_repetition_changes_nothing(tmp_path, history):
    parents, steps = history
    shutil.rmtree(tmp_path / "case", ignore_errors=True)
    scenario = Scenario(tmp_path / "case")
    for name, after in parents.items():
        scenario.add(name, after=after, pre_cmdline="/bin/true")
    run = StagedRun(scenario)
    prepared = read_prepared(run.top)
    for name, action in steps:
        before = run.states()
        if not callable(action):
            if before[name] == "READY":
                run.log(**{name: action})
            continue
        if before[name] in ("SUCCEEDED", "RUNNING") or (action is retry and before[name] != "FAILED"):
            continue
        reading = run.read()
        promised = dependants_of_change(reading, reading.journal.with_change(action(name))).to_run
        run.change(action(name))
        after, text = run.states(), run.top.read_text()
        assert {after[job.node.name] for job in promised} <= {"READY", "UNREADY"}
        settled = {job for job in before if before[job] in ("SUCCEEDED", "FAILED", "RUNNING")} - {name}
        assert {job: after[job] for job in settled} == {job: before[job] for job in settled}

        dag = run.in_force()
        waiting = {child for children in dag.children.values() for child in children}
        assert waiting | dag.children.keys() <= dag.nodes.keys()
        assert run.read().top.logged.keys() <= dag.nodes.keys() - waiting
        assert (run.change(action(name)).top.read_text(), read_prepared(run.top)) == (text, prepared)
