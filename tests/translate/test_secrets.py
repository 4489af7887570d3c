"""The variables of the submitting shell reach the jobs, and nobody else."""

import json
import os
import re
import shutil
import stat
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import PROBE, ads, command, finish, operate, service, until

from lsst.ctrl.bps import GenericWorkflowExec, GenericWorkflowFile
from lsst.ctrl.bps.drivers import submitcmd_driver
from lsst.ctrl.bps.htcondor import BadInputError, condor_history
from lsst.ctrl.bps.htcondor.conventions import FORMAT_VERSION
from lsst.ctrl.bps.htcondor.dag.launch_commands import as_further_words
from lsst.ctrl.bps.htcondor.dag.unquoting import split_arguments
from lsst.ctrl.bps.htcondor.rundir.private_files import reserve_record
from lsst.ctrl.bps.htcondor.sandbox import pipeline
from lsst.ctrl.bps.transform import add_final_job

MARK = "made-up-s3cret"
SECRET = f'{MARK} it\'s "$(so)"\n$$(x)'
REFERENCE = "<ENV:MY_TOKEN>"


def readable_files_with_secret(directory):
    files = [path for path in directory.rglob("*") if path.is_file() and MARK.encode() in path.read_bytes()]
    assert files
    return [path for path in files if stat.S_IMODE(path.stat().st_mode) != 0o600]


def own(**commands):
    return {"profile": {"condor": commands}}


def test_a_secret_is_in_no_ad_and_no_readable_file(pool, scenario, tmp_path, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", SECRET)
    monkeypatch.setenv("PLAIN_TOKEN", MARK)
    (tmp_path / "extra.txt").write_text("extra")
    (tmp_path / "my_python").write_text(f'#!/bin/sh\nexec {sys.executable} "$@"\n')
    record = f"{sys.executable} -IS {PROBE}"

    refers = {"arguments": f"--token={REFERENCE}", "environment": {"PGPASSWORD": f"pg:{REFERENCE}"}}
    scenario.add("refers", "exit:1,ok", **refers)
    scenario.add("listed", **refers, **own(getenv="PATH"))
    scenario.add("shell", environment=refers["environment"])
    scenario.add("local", **refers, **own(universe="local"))
    scenario.add("inner", tags={"visit": 1}, pre_cmdline=f"{record} {scenario.record('pre')} ok {REFERENCE}")
    scenario.add("inputs", **own(transfer_input_files=f"{tmp_path}/extra.txt", initialdir=str(tmp_path)))
    scenario.add("variables", **own(environment="PLAIN_TOKEN=own;OTHER=$(JOB)"))
    scenario.add("words", **own(arguments=f"-IS {PROBE} {scenario.record('words')} ok it's $(JOB)"))
    scenario.add("program", **own(executable=f"{tmp_path}/my_python", transfer_executable=True))
    scenario.final()
    scenario.workflow.add_special_job_ordering({"order": {"labels": "inner", "dimensions": "visit"}})
    in_shell = {"bpsMakeCommand": False, "bpsUseHTCEnvironment": True, "payloadCommand": "{gwjobCommand}"}
    assert scenario.run(pipetask={"shell": in_shell}) == "FAILED"

    for job in ("refers", "local", "inner", "inputs", "variables", "words", "program", "finalJob"):
        assert scenario.seen(job)["env"]["MY_TOKEN"] == SECRET, job
    for job in ("refers", "listed", "shell", "local"):
        assert scenario.seen(job)["env"]["PGPASSWORD"] == f"pg:{SECRET}", job
    for job in ("refers", "listed", "local"):
        assert scenario.seen(job)["arguments"] == [f"--token={SECRET}"], job
    assert not any("PLAIN_TOKEN" in scenario.seen(job)["env"] for job in ("listed", "shell"))
    assert (scenario.seen("pre")["arguments"], scenario.seen("pre")["env"]["PLAIN_TOKEN"]) == ([SECRET], MARK)
    assert scenario.seen("inputs")["files"]["extra.txt"] == "extra"
    assert scenario.seen("variables")["env"].items() >= {"PLAIN_TOKEN": "own", "OTHER": "variables"}.items()
    assert scenario.seen("words")["arguments"] == ["it's", "words"]
    assert "my_python" in scenario.seen("program")["files"]
    assert MARK not in operate("show", scenario.path, "refers", "--command")

    # A reference keeps the value that it had when the run was prepared.
    until(lambda: not scenario.queue())
    monkeypatch.setenv("MY_TOKEN", f"{MARK} renewed")
    assert scenario.restart() == "SUCCEEDED"
    again = scenario.starts("refers")[-1]["env"]
    assert (again["MY_TOKEN"], again["PGPASSWORD"]) == (f"{MARK} renewed", f"pg:{SECRET}")

    until(lambda: len(scenario.history()) == 15)
    assert not any(MARK in str(ad) for ad in scenario.history())
    assert readable_files_with_secret(scenario.path) == []
    assert stat.S_IMODE((scenario.path / f"{scenario.name}.env.info.yaml").stat().st_mode) == 0o600


@pytest.mark.any_version
def test_a_copy_without_the_private_files_is_restarted_with_ones_own_values(pool, scenario, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "theirs")
    scenario.add("job", arguments=REFERENCE)
    scenario.prepare()
    private = shutil.ignore_patterns("bps_values", "bps_environment")
    copy = shutil.copytree(scenario.path, scenario.directory / "copy", ignore=private)
    assert "which you cannot read" in operate("show", copy, "job", "--command")

    monkeypatch.delenv("MY_TOKEN")
    new_id, _, message = service.restart(str(copy))
    assert (new_id, "Export MY_TOKEN" in message) == (None, True)
    assert not ads(scenario.constraint()) + ads(scenario.constraint(), condor_history)

    monkeypatch.setenv("MY_TOKEN", "mine")
    assert service.restart(str(copy))[0]
    assert finish(copy) == "SUCCEEDED"
    assert scenario.seen("job")["arguments"] == ["mine"]


@pytest.mark.any_version
def test_a_run_of_format_2_becomes_private_at_a_restart(pool, scenario, tmp_path, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", MARK)
    scenario.path.mkdir()
    for path in (tmp_path / "it's python", scenario.path / "python"):
        path.write_text(f'#!/bin/sh\nexec {sys.executable} "$@"\n')
        path.chmod(0o755)
    (tmp_path / "input.txt").write_text("input")
    # These share a submit file, and override its arguments, its inputs or its program.
    scenario.add("job_first", environment={"OWN": "own"})
    scenario.add("job_words", arguments="'a \"b' $c", environment={"OWN": "own"})
    scenario.add("job_input", environment={"OWN": "own"})
    scenario.workflow.add_job_inputs("job_input", [GenericWorkflowFile("in", f"{tmp_path}/input.txt", True)])
    for name, path, is_carried in [
        ("job_carried", tmp_path / "it's python", True),
        ("job_inside", scenario.path / "python", False),
        ("job_both", scenario.path / "python", True),
    ]:
        scenario.add(
            name, executable=GenericWorkflowExec(name, str(path), is_carried), environment={"OWN": "own"}
        )
    scenario.final(environment={"OWN": "own"}, **own(universe="local"))
    monkeypatch.setenv("OWN", "of the shell")
    scenario.prepare(environmentFile=False)
    dag = scenario.path / f"{scenario.name}.dag"
    dag.write_text(dag.read_text().replace(f"FORMAT {FORMAT_VERSION}", "FORMAT 2"))

    assert scenario.restart() == "SUCCEEDED"
    for job in scenario.states():
        assert scenario.seen(job)["env"].items() >= {"MY_TOKEN": MARK, "OWN": "own"}.items(), job
    assert scenario.seen("job_words")["arguments"] == ['a "b', "$c"]
    assert scenario.seen("job_input")["files"]["input.txt"] == "input"
    until(lambda: len(scenario.history()) == 8)
    assert not any(MARK in str(ad) for ad in scenario.history())


def test_bps_own_record_is_private_even_if_no_graph_is_built(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", SECRET)
    submit_yaml = pipeline.write_submit_yaml(
        tmp_path, tmp_path, createQuantumGraph="sleep 1 --no-such-option"
    )
    assert command("bps", "submit", submit_yaml, cwd=tmp_path, check=False).returncode != 0
    assert readable_files_with_secret(tmp_path / "submit") == []


@pytest.mark.skipif(os.getuid() == 0, reason="root may write any file")
def test_bps_can_write_its_record_after_a_restart_of_a_colleagues_run(tmp_path):
    record = tmp_path / "run.env.info.yaml"
    record.touch(0o000)
    reserve_record(tmp_path, "run")
    assert stat.S_IMODE(record.stat().st_mode) == 0o600


def test_a_setting_that_refers_to_a_secret_stays_a_reference(scenario, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", SECRET)
    scenario.add("job", arguments="{options}", post_cmdline="echo {options}")
    scenario.prepare(options="--token {token}", token="${MY_TOKEN}", perJobSubmitFiles=True)
    assert f"--token '{REFERENCE}'" in (scenario.path / "jobs/job/job.sub").read_text()
    assert readable_files_with_secret(scenario.path) == []


def test_the_job_of_submitcmd_only_refers_to_a_secret(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", MARK)
    (tmp_path / "data.txt").touch()
    job = {"executable": "/bin/true", "arguments": "{data} ${MY_TOKEN} $MY_TOKEN/x $NOT_SET"}
    job |= {"inputs": {"data": f"{tmp_path}/data.txt"}, "environment": {"A": "{payloadName}:${MY_TOKEN}"}}
    settings = {
        "customJob": job,
        "payloadName": "pay",
        "submitPath": f"{tmp_path}/run",
        "bpsUseShared": False,
    }
    (tmp_path / "in.yaml").write_text(json.dumps(settings))
    submitcmd_driver(f"{tmp_path}/in.yaml", dry_run=True)
    printed = operate("show", tmp_path / "run", "true", "--command")
    assert f"'A=pay:{REFERENCE}'" in printed
    assert f"./true data.txt '{REFERENCE}' '{REFERENCE}/x' '$NOT_SET'" in printed
    assert readable_files_with_secret(tmp_path / "run") == []


def test_the_final_job_only_refers_to_a_secret(scenario, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", MARK)
    final = {"command1": "true", "preCmdline": "echo ${MY_TOKEN}", "postCmdline": "echo $MY_TOKEN/x"}
    settings = {
        "payload": {"butlerConfig": "s3://bob:${MY_TOKEN}@host/repo"},
        "environment": {"A": "${MY_TOKEN}:$NOT_SET", "B": "plain"},
        "finalJob": final,
    }
    scenario.add("job")
    scenario.workflow.add_file(GenericWorkflowFile("runQgraphFile", "/data/run.qg"))
    scenario.path.mkdir()
    add_final_job(scenario.config(**settings), scenario.workflow, str(scenario.path))
    scenario.prepare(**settings)
    text = (scenario.path / "submit/finalJob.sub").read_text()
    assert (f"s3://bob:{REFERENCE}@host/repo" in text, f"A={REFERENCE}:" in text) == (True, True)
    assert readable_files_with_secret(scenario.path) == []


@pytest.mark.parametrize(
    "fields",
    [
        {"arguments": "<ENV:NOT_SET>/calib"},
        {"arguments": "{calib}", "cmdvals": {"calib": "<ENV:NOT_SET/calib>"}},
        {"executable": GenericWorkflowExec("program", "<ENV:NOT_SET>/bin/program")},
        {"pre_cmdline": "<ENV:NOT_SET>/bin/program"},
        {"post_cmdline": "rm -r <ENV:NOT_SET>/scratch"},
        {"arguments": "<FILE:calib>"},
    ],
    ids=str,
)
def test_an_unset_variable_is_refused_in_an_argument_or_a_path(scenario, fields):
    scenario.add("job", **fields)
    scenario.workflow.add_file(GenericWorkflowFile("calib", "<ENV:NOT_SET>/calib"))
    with pytest.raises(BadInputError, match=r"^Job 'job' .*NOT_SET, which is not set. Export it"):
        scenario.prepare()
    assert not scenario.path.exists()


def test_an_unset_variable_ends_a_job_in_shell_mode(scenario):
    scenario.add("job", arguments="<ENV:NOT_SET>/calib")
    scenario.prepare(bpsMakeCommand=False, payloadCommand="{gwjobCommand}")
    script = operate("show", scenario.path, "job", "--command")
    result = command("bash", "-c", script, env=os.environ | {"TMPDIR": str(scenario.directory)}, check=False)
    assert (result.returncode != 0, "NOT_SET" in result.stderr, scenario.starts("job")) == (True, True, [])


@pytest.mark.parametrize(
    ("commands", "way_out"),
    [
        ({"env": "A=1"}, "the command environment"),
        ({"+Cmd": "/bin/true"}, "the command executable"),
        ({"should_transfer_files": "if_needed"}, "Set it to YES"),
        ({"environment": "$(mine)", "mine": "A=1"}, "Write the names"),
    ],
    ids=str,
)
def test_a_command_that_would_displace_the_launcher_is_refused(scenario, commands, way_out):
    scenario.add("job", **own(**commands))
    with pytest.raises(BadInputError, match=re.escape(way_out)):
        scenario.prepare()
    scenario.prepare(environmentFile=False)


@given(st.lists(st.sampled_from(["a", " ", "'", '\\"', "\\"]), max_size=8).map("".join))
def test_arguments_in_the_old_syntax_keep_their_words(arguments):
    assert split_arguments(f'"first {as_further_words(arguments)}"') == ["first", *split_arguments(arguments)]
