"""The command show: one job's tries, its command and its output."""

import json
import os
import random
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from made_up_run import MadeUpRun
from support import DATA, PROBE, Scenario, command, environment_with, finish, operate, recorded, until

from lsst.ctrl.bps import GenericWorkflowExec, GenericWorkflowFile
from lsst.ctrl.bps.htcondor import analysis, conventions
from lsst.ctrl.bps.htcondor.cli.show.follower import Follower
from lsst.ctrl.bps.htcondor.pool.environment import is_selected
from lsst.ctrl.bps.htcondor.sandbox.pipeline import find_script

BITS = [*"a $$()\\''\"\"#;=*`é\t", "$(Cluster)", "$$(Memory)", "$(DOLLAR)", "$ENV(HOME)", "${HOME}"]
SECRET = "hunter2-of-the-shell"


def show(*words):
    return command("bps-htcondor", "show", *words)


@pytest.mark.any_version
def test_tries_requests_and_files(tmp_path):
    made = MadeUpRun(tmp_path / "run")
    made.job("isr_0", "OSError: \x1b[31mstale\n").start().die().release().start(2048, "node2").end(
        3, peak=1500
    )
    made.waiting("isr_1", after=["isr_0"])
    path = made.write()
    (path / "submit/isr.sub").write_text(
        "My.bps_memory = 100\nrequest_memory = bps_memory_tuned ?: bps_memory\nrequest_disk = 2G\n"
        "request_cpus = Target.Cpus\ntransfer_input_files = ../../in.qg, s3://bucket/x\n"
    )
    with (path / "made.dag").open("a") as stream:
        stream.write('VARS isr_0 APPEND My.bps_memory="1024"\n')

    assert operate("show", path, "2").replace(f"{path}/", "").splitlines() == [
        "isr_0 (job 2.0) is FAILED",
        f"  Run      {path}",
        "  Label    isr",
        "  Requests memory 1024 MiB, disk 2048 MiB",
        "  Try 1    2.0 on node1 ran out of memory with signal 9 after 6m; 1024 MiB",
        "           Job died of signal 9, which may mean that its 1024 MiB of memory ran out.",
        "  Try 2    2.0 on node2 failed with exit code 3 after 100s; peak 1500 of 2048 MiB",
        "  Error    OSError: stale",
        "  Output   jobs/isr/isr_0.2.out",
        "  Submit   submit/isr.sub",
        "  DAG      made.dag",
        "  Inputs   in.qg",
        "           s3://bucket/x",
    ]
    result = json.loads(operate("show", path, "isr_0", "--json"))
    assert [each["log"] for each in result["history"]] == [None, f"{path}/jobs/isr/isr_0.2.out"]
    listed = set(
        re.findall(
            r"`(\w+)`", "".join(page.read_text() for page in (DATA.parents[1] / "doc/commands").glob("*.rst"))
        )
    )
    assert {*result, *result["history"][0], *result["requests"], *result["files"]} <= listed

    assert json.loads(operate("show", path, "isr_1", "--json"))["requests"]["memory_mib"] == 100
    assert show(path, "isr_0", "--log").stdout == "OSError: \x1b[31mstale\n"
    assert "It is PRUNED, and has not started" in operate("show", path, "isr_1", "--log", code=1)
    assert operate("show", path, "isr_1", "--follow") == "! The job is PRUNED.\n"
    assert "Give only one" in operate("show", path, "isr_0", "--log", "--json", code=2)
    assert "has no job 'isr'. Give the whole name, such as 'isr_0'" in operate("show", path, "isr", code=1)


@pytest.mark.any_version
def test_the_requests_are_those_that_were_tuned(pool, scenario):
    scenario.add("isr_0", "exit:1", request_disk=50, request_walltime=60, priority=3, number_of_retries=0)
    scenario.add("isr_1", "exit:1", request_disk=70, request_walltime=60, priority=3, number_of_retries=0)
    assert scenario.run() == "FAILED"

    def requests():
        found = json.loads(operate("show", scenario.path, "isr_1", "--json"))["requests"]
        return [found[name] for name in ("memory_mib", "disk_mib", "walltime_seconds", "priority")]

    assert requests() == [128, 70, 60, 3]
    until(lambda: not scenario.queue())
    operate("tune", scenario.path, "--label", "isr", "--memory", 300, "--disk", 90, "--priority", 5)
    assert requests() == [300, 90, 60, 5]


def test_a_run_without_its_submit_files():
    run = DATA / "peer/restarted"
    job = next(job for job in analysis.open_run(run).jobs if len({each.job for each in job.tries}) > 1)
    text = operate("show", run, job.tries[0].job_id)
    assert f"is an earlier id of {job.node.name}, which is now job {job.id}" in text
    assert "requests and inputs are not known. Cannot read" in text
    assert "Try 2" in text
    assert f"Cannot read {job.node.path}" in operate("show", run, job.node.name, "--command", code=1)


def test_an_error_has_no_control_code_from_a_path(tmp_path):
    run = recorded("peer/all_succeeded", tmp_path / "a\x07b")
    error = operate("show", run, analysis.open_run(run).jobs[0].node.name, "--command", code=1)
    assert f"Cannot read {tmp_path}/a\ufffdb/" in error


def test_the_command_follows_a_run_that_has_moved(scenario):
    scenario.add("job", arguments=shlex.quote(f"{scenario.path}/graph.qg"))
    scenario.prepare()
    moved = scenario.path.rename(scenario.directory / "it's $(moved)")
    assert by_hand(scenario, "job", moved)["arguments"] == [f"{moved}/graph.qg"]


@pytest.mark.any_version
def test_a_job_of_the_published_plugin_in_a_group(tmp_path):
    text = show(recorded("restartable/peer", tmp_path), "isr_0", "--command").stdout
    variables = os.environ | {"MENDED": "yes", "TMPDIR": str(tmp_path)}
    assert command("bash", "-c", text, env=variables).stdout == "yes\n"


def by_hand(scenario, name, path=None):
    """Run the command that show prints, and return what the probe saw."""
    printed = operate("show", path or scenario.path, name, "--command")
    assert SECRET not in printed
    text = "".join(line for line in printed.splitlines(keepends=True) if not line.startswith("! "))
    earlier = len(scenario.starts(name))
    command("bash", "-c", text, env=os.environ | {"TMPDIR": str(scenario.directory)}, check=False)
    [seen] = scenario.starts(name)[earlier:]
    return seen


def carried_files(seen):
    return {name: text for name, text in seen["files"].items() if not name.startswith((".", "_condor"))}


def assert_alike(one, other):
    """Compare what two probes saw, without what HTCondor, the worker, a shell or pytest sets for itself."""
    assert one["arguments"] == other["arguments"]
    assert carried_files(one) == carried_files(other)
    others = f"{conventions.LEFT_TO_HTCONDOR}, _, PWD, OLDPWD, SHLVL, PYTEST_CURRENT_*"
    different = {name for name, _ in one["env"].items() ^ other["env"].items()}
    assert {name for name in different if not is_selected(name, others)} == set()


def awkward_words(seed):
    rng = random.Random(seed)
    return ["".join(rng.choices(BITS, k=rng.randrange(7))) for _ in range(25)]


def add_awkward_jobs(scenario):
    """Add jobs whose commands reach HTCondor in all the different ways, and return their names."""
    variables = {f"V{index}": text for index, text in enumerate(awkward_words(0))}
    for seed in (1, 2):  # The first job's arguments go in the submit file, the second's through VARS.
        words = " ".join("'" + word.replace("'", "'\"'\"'") + "'" for word in awkward_words(seed))
        scenario.add(f"text_{seed}", arguments=words, environment=variables)
    scenario.add("again", "exit:3,ok", arguments="<WMS:attemptNum>", number_of_retries=1)
    scenario.add("ordered_0", arguments="{v}", cmdvals={"v": "7"}, tags={"visit": 0})
    scenario.add("ordered_1", arguments="{v}", cmdvals={"v": "8"}, tags={"visit": 1})
    scenario.workflow.add_special_job_ordering({"order": {"labels": "ordered", "dimensions": "visit"}})

    script = scenario.directory / "a=b.sh"
    script.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n')
    (scenario.directory / "in, put.txt").write_text("data")
    job = scenario.add("carried", arguments="<FILE:in>", environment={"OWN": "x"})
    job.executable = GenericWorkflowExec("script", str(script), True)
    source = GenericWorkflowFile("in", str(scenario.directory / "in, put.txt"), wms_transfer=True)
    scenario.workflow.add_job_inputs("carried", [source])
    scenario.final(arguments="last")
    return ["text_1", "text_2", "again", "ordered_1", "carried", "finalJob"]


@pytest.mark.slow
def test_the_command_gives_a_job_what_the_pool_gave_it(pool, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", SECRET)
    monkeypatch.setenv("CHANGES", "as submitted")
    modes = {
        "direct": {},
        "launcher": {"environmentFile": True},
        "shell": {"bpsMakeCommand": False, "setupEnv": 'test -d "{jobInitDir}" || exit 9;'},
    }
    scenarios = {mode: Scenario(tmp_path / mode) for mode in modes}
    for mode, scenario in scenarios.items():
        names = add_awkward_jobs(scenario)
        if mode == "shell":  # In the other modes, a carried program is made runnable on the worker.
            (scenario.directory / "a=b.sh").chmod(0o755)
        scenario.submit(**modes[mode])

    for mode, scenario in scenarios.items():
        assert finish(scenario.path) == "SUCCEEDED", operate("why", scenario.path)
        if mode == "launcher":  # From here on, the jobs do not depend on this shell.
            monkeypatch.setenv("CHANGES", "since")
            monkeypatch.setenv("NEW", "since")
        for name in names:
            in_pool = scenario.starts(name)[-1]
            assert_alike(by_hand(scenario, name), in_pool)
        assert scenario.starts("text_2")[-1]["arguments"] == awkward_words(2)
        assert scenario.starts("again")[-1]["arguments"] == ["1"]
        assert scenario.starts("again")[-1]["env"].get("TOKEN") == (None if mode == "shell" else SECRET)


PREPARE = """
import sys
from lsst.ctrl import bps
from lsst.ctrl.bps.htcondor import HTCondorService

path, python, arguments, source = sys.argv[1:]
workflow = bps.GenericWorkflow("other")
workflow.run_attrs.update(bps_isjob="False", bps_run="other")
variables = {"A": "it's b", "B": "<ENV:TOKEN>:x"}
program = bps.GenericWorkflowExec("python", python)
workflow.add_job(
    bps.GenericWorkflowJob("job", "job", executable=program, arguments=arguments, environment=variables)
)
workflow.add_job_inputs("job", [bps.GenericWorkflowFile("in", source, wms_transfer=True)])
settings = {"computeSite": "here", "submitPath": path, "uniqProcName": "other", "memoryLimit": 4096}
service = "lsst.ctrl.bps.htcondor.HTCondorService"
config = bps.BpsConfig(settings | {"bps_defined": {}}, bps.BPS_SEARCH_ORDER, bps.BPS_DEFAULTS, service)
HTCondorService(config).prepare(config, workflow, path)
"""


@pytest.mark.any_version
def test_the_command_of_a_job_that_the_published_plugin_wrote(pool, scenario, monkeypatch):
    monkeypatch.setenv("TOKEN", SECRET)
    source = scenario.directory / "input.txt"
    source.write_text("data")
    arguments = f"-IS -Xutf8 {PROBE} {scenario.record('job')} ok 'a b' <ENV:TOKEN>/x <FILE:in>"
    python = environment_with("peer", "bps") / "bin/python"
    command(str(python), "-I", "-c", PREPARE, scenario.path, sys.executable, arguments, source)
    [submit_file] = scenario.path.glob("jobs/**/job.sub")
    # HTCondor's own plugin for file URLs is not in every installation.
    direct = submit_file.with_name("direct.sub")
    direct.write_text(submit_file.read_text().replace("file://", ""))
    command("condor_submit", direct.name, "request_memory=128", cwd=direct.parent)
    [in_pool] = until(lambda: scenario.starts("job"))
    assert in_pool["arguments"] == ["a b", f"{SECRET}/x", "input.txt"]
    assert_alike(by_hand(scenario, "job"), in_pool)


TALKER = """#!/bin/sh
echo "begin $2"
until [ -e "$1/more$2" ]; do sleep 0.1; done
echo "middle $2" >&2
until [ -e "$1/end$2" ]; do sleep 0.1; done
echo "end $2"
[ "$2" = 1 ] || exit 3
"""


class Following:
    """A running ``show --follow``."""

    def __init__(self, scenario, name, **options):
        self.files = [scenario.directory / f"{name}.{ending}" for ending in ("out", "err")]
        words = [find_script("bps-htcondor"), "show", scenario.path, "talker", "--follow"]
        with self.files[0].open("w") as out, self.files[1].open("w") as err:
            self.process = subprocess.Popen(words, stdout=out, stderr=err, **options)

    def output(self):
        return self.files[0].read_text()

    def notes(self):
        return self.files[1].read_text()


@pytest.mark.slow
def test_follow_across_a_retry(pool, scenario, request):
    script = scenario.directory / "talker.sh"
    script.write_text(TALKER)
    script.chmod(0o755)
    scenario.add("first", "wait")
    job = scenario.add("talker", after=["first"], number_of_retries=1)
    job.executable = GenericWorkflowExec("talker", str(script))
    job.arguments = f"{scenario.records} <WMS:attemptNum>"
    scenario.submit()
    following = Following(scenario, "following")
    without_tool = Following(scenario, "without", env=os.environ | {"PATH": "/nowhere"})
    for each in (following, without_tool):
        request.addfinalizer(each.process.kill)
        until(lambda each=each: "Waiting for the job" in each.notes())
    scenario.release("first")

    # The job waits for the test at each step, so what is seen can only have come from the worker.
    until(lambda: following.output() == "begin 0\n")
    assert operate("show", scenario.path, "talker", "--log") == "begin 0\n"
    until(
        lambda: "is shown when this try has ended. HTCondor's condor_tail is not on" in without_tool.notes()
    )
    (scenario.records / "more0").touch()
    until(lambda: following.output() == "begin 0\nmiddle 0\n")
    (scenario.records / "end0").touch()
    first_try = "begin 0\nmiddle 0\nend 0\n"
    until(lambda: following.output() == first_try + "begin 1\n")
    until(lambda: without_tool.output() == first_try)
    (scenario.records / "more1").touch()
    (scenario.records / "end1").touch()

    for each in (following, without_tool):
        until(lambda each=each: each.process.poll() is not None)
        assert (each.process.returncode, each.output()) == (0, first_try + "begin 1\nmiddle 1\nend 1\n")
        assert re.findall(r"Try (\d)", each.notes()) == ["1", "2"]
        assert each.notes().endswith("! The job is SUCCEEDED.\n")
    assert finish(scenario.path) == "SUCCEEDED"


def test_follow_does_not_pass_an_earlier_try_off_as_a_later_one(tmp_path):
    made = MadeUpRun(tmp_path / "run")
    story = made.job("isr_0", "first try\n").start().fail_and_requeue(peak=None)
    (made.path / "submit/isr.sub").write_text("should_transfer_files = YES\n")
    run = analysis.open_run(made.write(None))
    items = Follower(run, run.jobs[0]).follow()
    assert [next(items), next(items)] == ["Try 1, on node1:", b"first try\n"]
    assert next(items) == "Waiting for the job, which is PENDING."
    story.start().hold(34, 102, "Over the limit.").remove()
    made.write(1)
    assert list(items) == [
        "Try 2, on node1:",
        "Any further output of try 2 is lost: no file has it.",
        "The job is FAILED.",
    ]


def test_a_tail_that_hangs_is_given_up(tmp_path, monkeypatch):
    made = MadeUpRun(tmp_path / "run")
    made.job("isr_0").start()
    (made.path / "submit/isr.sub").write_text("should_transfer_files = YES\n")
    tool = Path(tmp_path, "condor_tail")
    tool.write_text("#!/bin/sh\nexec sleep 600\n")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr("lsst.ctrl.bps.htcondor.pool.job_tail.deadline_seconds", lambda: 0.2)
    error = operate("show", made.write(None), "isr_0", "--log", code=1)
    assert "its output is on its worker until it ends. condor_tail got no answer in 0.2 s." in error
