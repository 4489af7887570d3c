"""What prepare accepts, refuses and warns of."""

import json
import os
import re
import shutil

import pytest
from support import Scenario

from lsst.ctrl.bps import GenericWorkflow, GenericWorkflowExec, GenericWorkflowFile
from lsst.ctrl.bps.drivers import submitcmd_driver
from lsst.ctrl.bps.htcondor import BadInputError, HTCondorService
from lsst.ctrl.bps.htcondor.rundir.submitfile import read_commands

SHELL = {"bpsMakeCommand": False, "lsstVersion": "w"}


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"request_memory": "lots"}, "requestMemory"),
        ({"request_memory": -1}, "requestMemory"),
        ({"request_memory": True}, "requestMemory"),
        ({"request_memory": "nan"}, "requestMemory"),
        ({"request_cpus": 1.5}, "requestCpus"),
        ({"request_cpus": [1]}, "requestCpus"),
        ({"request_disk": "1G"}, "requestDisk"),
        ({"request_walltime": "soon"}, "requestWalltime"),
        ({"request_walltime": "600000:00:00"}, "requestWalltime"),
        ({"memory_multiplier": -2}, "memoryMultiplier"),
        ({"number_of_retries": -1}, "numberOfRetries"),
        ({"retry_unless_exit": [1, "x"]}, "retryUnlessExit"),
        ({"priority": "high"}, "priority"),
        ({"when_to_mail": "often"}, "whenToMail"),
        ({"accounting_group": "a b"}, "accountingGroup"),
        ({"executable": None}, "no executable"),
        ({"arguments": "{nothing}"}, "{nothing} has no value"),
        ({"arguments": "<FILE:nothing>"}, "<FILE:nothing>"),
        ({"arguments": "<WMS:other>"}, "<WMS:other>"),
        ({"arguments": "a\nqueue"}, "line break"),
        ({"arguments": "{v}", "cmdvals": {"v": "a\nb"}}, "line break"),
        ({"arguments": "<ENV:HOME/x -c 'snr>5'>"}, "with braces"),
        ({"arguments": "it's"}, "never closed"),
        ({"pre_cmdline": 'echo "'}, "never closed"),
        ({"environment": {"A": "a\nb"}}, "line break"),
        ({"environment": {"A B": "c"}}, "environment"),
        ({"attrs": {"a b": 1}}, "attrs"),
        ({"attrs": {"a": "b\nqueue"}}, "line break"),
    ],
    ids=str,
)
def test_bad_jobs(scenario, fields, named):
    scenario.add("job_good")
    job = scenario.add("job_bad")
    for name, value in fields.items():
        setattr(job, name, value)
    with pytest.raises(BadInputError, match=f"^Job 'job_bad' .*{re.escape(named)}"):
        scenario.prepare()
    assert not scenario.path.exists()


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"releaseExpr": "a =="}, "releaseExpr"),
        ({"releaseExpr": "a) || (b"}, "releaseExpr"),
        ({"releaseExpr": "{releaseExpr}"}, "releaseExpr"),
        ({"memoryLimit": "big"}, "memoryLimit"),
        ({"overwriteJobFiles": "maybe"}, "overwriteJobFiles"),
        ({"pipetask": {"job": {"enforceWalltime": 7}}}, "enforceWalltime"),
        ({"subDirTemplate": "{label"}, "subDirTemplate"),
        ({"profile": {"condor": {"requirements": "(("}}}, "profile.condor.requirements"),
        ({"profile": {"condor": {"queue": 5}}}, "profile.condor.queue"),
        ({"profile": {"condor": {"batch_name": "a\nqueue"}}}, "profile.condor.batch_name"),
        ({"profile": {"condor": "x"}}, "profile.condor"),
        ({"wmsConfig": {"DAGMAN_MAX_JOBS_IDLE": "many"}}, "wmsConfig.DAGMAN_MAX_JOBS_IDLE"),
        ({"wmsConfig": {"DAGMAN_USE_JOIN_NODES": 3}}, "wmsConfig.DAGMAN_USE_JOIN_NODES"),
        ({"wmsConfig": ["a"]}, "wmsConfig"),
        ({"bpsMakeCommand": False}, "lsstVersion"),
        (SHELL | {"payloadCommand": "true"}, "{gwjobCommand}"),
        (SHELL | {"setupEnv": "f() { :"}, "payloadCommand"),
        ({"provisionResources": True}, "provisioningMaxWallTime"),
        ({"provisionResources": True, "provisioning": {"provisioningMaxWallTime": 1.5}}, "in quotes"),
    ],
    ids=str,
)
def test_bad_settings_are_refused_early_and_late(scenario, settings, named):
    scenario.add("job")
    with pytest.raises(BadInputError, match=re.escape(named)):
        HTCondorService(scenario.config(**settings)).run_submission_checks()
    with pytest.raises(BadInputError, match=re.escape(named)):
        scenario.prepare(**settings)
    assert not scenario.path.exists()


def test_bad_workflows(scenario, tmp_path):
    with pytest.raises(BadInputError, match="has no jobs"):
        scenario.prepare()
    scenario.add("job")
    scenario.workflow.add_job_inputs(
        "job", [GenericWorkflowFile(name, f"/{name}/same", True) for name in "ab"]
    )
    with pytest.raises(BadInputError, match="Two files would be 'same'"):
        scenario.prepare()
    other = Scenario(tmp_path, "$(Cluster)")
    other.add("job")
    with pytest.raises(BadInputError, match="submitPath"):
        other.prepare()
    other.path = tmp_path / "fine"
    other.workflow.add_final(GenericWorkflow("last"))
    with pytest.raises(BadInputError, match="final node is one job"):
        other.prepare()


def test_values_mean_what_they_look_like(scenario):
    def prepared(fields, settings):
        for name, value in fields.items():
            setattr(job, name, value)
        scenario.prepare(**settings)
        return [(scenario.path / name).read_text() for name in ("submit/job.sub", "dagman.conf")]

    job = scenario.add("job")
    typed = prepared(
        {
            "request_memory": 2048.0,
            "number_of_retries": "2",
            "memory_multiplier": "2",
            "retry_unless_exit": "3",
        },
        {"overwriteJobFiles": "False", "memoryLimit": "4096", "wmsConfig": {"dagman_use_join_nodes": "true"}},
    )
    assert typed == prepared(
        {"request_memory": 2048, "number_of_retries": 2, "memory_multiplier": 2.0, "retry_unless_exit": [3]},
        {"overwriteJobFiles": False, "memoryLimit": 4096, "wmsConfig": {"DAGMAN_USE_JOIN_NODES": True}},
    )


def test_one_warning_per_run(scenario, caplog):
    for index in range(4):
        missing = GenericWorkflowExec("gone", "not-on-path")
        scenario.add(
            f"job{index}",
            queue="q",
            preemptible=False,
            executable=missing,
            environment={"A": "<ENV:NOT_SET>"},
        )
    HTCondorService(scenario.config(**SHELL)).run_submission_checks()
    scenario.prepare(wmsConfig={"DAGMAN_FROM_THE_FUTURE": 1})
    topics = ["DAGMAN_FROM_THE_FUTURE", "'queue'", "preemptible", "not-on-path", "NOT_SET"]
    assert [caplog.text.count(topic) for topic in topics] == [1] * len(caplog.records)
    assert "DAGMAN_FROM_THE_FUTURE = 1\n" in (scenario.path / "dagman.conf").read_text()


def test_jobs_share_a_file_unless_they_must_not(scenario):
    for index in range(50):
        scenario.add(f"job_{index}", request_memory=100 + index, arguments=str(index))
    scenario.add("job_none", request_memory="0")
    scenario.add("job_true", attrs={"flag": True})
    scenario.add("job_one", attrs={"flag": 1})
    scenario.prepare()
    assert sorted(os.listdir(scenario.path / "submit")) == ["job.sub", "job@2.sub", "job@3.sub", "job@4.sub"]


def submitcmd(directory, settings, job=()):
    """Return the commands that a YAML file leads to, through bps itself."""
    custom = {"executable": "/bin/true", "arguments": ""} | dict(job)
    base = {"customJob": custom, "payloadName": "pay", "submitPath": str(directory / "run")}
    (directory / "in.yaml").write_text(json.dumps(base | settings))
    submitcmd_driver(str(directory / "in.yaml"), dry_run=True)
    return read_commands(directory / "run/submit/customJob.sub")


def test_references_in_settings(tmp_path, monkeypatch):
    monkeypatch.setenv("WHERE", "mine")
    site = {
        "nodeset": "$WHERE",
        "profile": {"condor": {"+Who": "{payloadName}-${WHERE}", "rank": "$(Cluster)"}},
    }
    site["provisioning"] = {"provisioningQueue": "roma", "provisioningScriptConfig": ""}
    settings = {"computeSite": "${WHERE}", "site": {"mine": site}, "attrs": {"Load": "{payloadName}"}}
    found = submitcmd(tmp_path, settings, {"arguments": "{payloadName} {wmsAttemptNum}"})
    assert [found[key] for key in ("My.JobNodeset", "My.Who", "rank", "My.Load", "arguments")] == [
        '"mine"',
        '"pay-mine"',
        "$(Cluster)",
        '"pay"',
        "\"-p bps_launch.sh --monitor bps_monitor.py bps_environment = ./true pay '$$([NumJobStarts?:0])'\"",
    ]
    shutil.rmtree(tmp_path / "run")
    # Without a control DAG, nothing else would provision.
    settings |= {"provisionResources": True, "bpsBatchSubmission": True}
    submitcmd(tmp_path, settings | {"provisioning": {"provisioningMaxWallTime": "1:00"}})
    assert "--queue roma" in (tmp_path / "run/provisioningJob.bash").read_text()


def test_references_that_bps_leaves_in_a_job(scenario, monkeypatch):
    monkeypatch.setenv("WHO", "me")
    environment = {"A": "<ENV:NOT_SET:-/tmp>", "B": "^a<ENV:|b>"}
    job = scenario.add(
        "job", mail_to="<ENV:WHO@x.org>", accounting_group="g.{campaign}", environment=environment
    )
    job.request_memory, job.arguments, job.cmdvals = "{big}", "a {blank}", {"blank": None}
    job.pre_cmdline = "cat <FILE:in> {big}"
    scenario.workflow.add_job_inputs("job", [GenericWorkflowFile("in", "/data/in", True)])
    scenario.prepare(campaign="c", big=4096, environmentFile=False, monitorJobs=False)
    found = read_commands(scenario.path / "submit/job.sub")
    keys = ("notify_user", "accounting_group", "My.bps_memory", "arguments", "environment")
    assert [found[key] for key in keys] == ["me@x.org", "g.c", "4096", '"a"', "\"A=/tmp 'B=^a'$'|b'\""]
    assert ":cat :/data/in :4096\n" in (scenario.path / f"{scenario.name}.dag").read_text()


def test_shell_settings_may_be_blank_or_name_the_job(scenario):
    settings = SHELL | {"customEnvSetup": None, "jobLogDir": "/logs/{label}/{jobName}"}
    HTCondorService(scenario.config(**settings)).run_submission_checks()
    scenario.add("job")
    scenario.prepare(**settings)
    arguments = read_commands(scenario.path / "submit/job.sub")["arguments"]
    assert ("logDir=/logs/job/$(JOB);" in arguments, "None" in arguments) == (True, False)
