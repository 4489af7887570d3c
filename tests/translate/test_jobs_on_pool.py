"""The fields and settings of a job, by what it does and sees."""

import functools
import http.server
import os
import re
import sys
import threading
from collections import Counter

import pytest
from support import ads, command, finish, operate, report, service, until

from lsst.ctrl.bps import GenericWorkflowExec, GenericWorkflowFile
from lsst.ctrl.bps.htcondor import condor_history


def test_fields_reach_the_ad(pool, scenario, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")
    fields = {"request_cpus": "2", "request_disk": 3.0, "priority": "-5", "concurrency_limit": "db_limit"}
    fields |= {"mail_to": "me@localhost", "when_to_mail": "complete", "attrs": {"number": 3, "truth": True}}
    scenario.add("full_1", accounting_group="own", **fields)
    scenario.add("full_2", accounting_group="own", **fields | {"request_memory": "300", "request_disk": 4})
    scenario.add("full_3", accounting_group="own", quanta_counts=Counter(a=2, b=1), **fields)
    scenario.add("bare", executable=GenericWorkflowExec("python", os.path.basename(sys.executable)))
    scenario.add("wins", request_cpus=2, profile={"condor": {"Request_Cpus": 1, "+Own": "job"}})
    site = {
        "profile": {"condor": {"+Own": "site", "+Site": "{operator}", "rank": "Memory", "max_retries": 9}}
    }
    assert (
        scenario.run(accountingGroup="all", accountingUser="me", operator="op", site={"here": site})
        == "SUCCEEDED"
    )

    expected = {
        "RequestCpus": "2",
        "RequestDisk": "3072",
        "RequestMemory": "128",
        "JobPrio": "-5",
        "ConcurrencyLimits": '"db_limit"',
        "NotifyUser": '"me@localhost"',
        "JobNotification": "2",
        "AccountingGroup": '"own.me"',
        "JobMaxRetries": "9",
        "number": "3",
        "truth": "true",
        "Site": '"op"',
        "Rank": "Memory",
        "JobNodeset": None,
        "bps_job_name": '"full_1"',
        "bps_job_label": '"full"',
        "bps_job_quanta": '"full:1"',
        "bps_isjob": '"True"',
        "bps_project": '"tests"',
        "bps_run_quanta": '"full:2;bare:1;wins:1;a:2;b:1"',
        "bps_job_summary": '"full:3;bare:1;wins:1"',
        "bps_wms_service": '"lsst.ctrl.bps.htcondor.htcondor_service.HTCondorService"',
        "bps_wms_workflow": '"lsst.ctrl.bps.htcondor.htcondor_workflow.HTCondorWorkflow"',
        "bps_wms_config_path": '"dagman.conf"',
    }
    seen = {name: scenario.seen(name)["ad"] for name in scenario.states()}
    assert {key: seen["full_1"].get(key) for key in expected} == expected
    assert (seen["full_2"]["RequestMemory"], seen["full_2"]["RequestDisk"]) == ("300", "4096")
    assert seen["full_3"]["bps_job_quanta"] == '"a:2;b:1"'
    assert seen["bare"]["AccountingGroup"] == '"all.me"'
    assert f" {sys.executable} " in seen["bare"]["Arguments"]
    assert (seen["wins"]["RequestCpus"], seen["wins"]["Own"], seen["bare"]["Own"]) == ("1", '"job"', '"site"')
    assert sorted(os.listdir(scenario.path / "submit")) == ["bare.sub", "full.sub", "wins.sub"]


def test_output_files(pool, scenario):
    scenario.add("kept", "exit:3,ok", number_of_retries=1, tags={"visit": 7, "band": "r"})
    scenario.add("over", "exit:3,ok", number_of_retries=1, tags={"visit": 7})
    scenario.add("streamed", "exit:3,ok", number_of_retries=1, profile={"condor": {"stream_error": True}})
    scenario.add("local", "exit:3,ok", number_of_retries=1, profile={"condor": {"universe": "local"}})
    scenario.final()
    templates = {"kept": "x/{band}/{nothing}/{visit:03d}"}
    overwriting = {"over": {"overwriteJobFiles": True}}
    assert scenario.run(pipetask=overwriting, subDirTemplate=templates) == "SUCCEEDED"
    outputs = {
        re.sub(r"\.\d+", ".N", str(path.relative_to(scenario.path)), count=1): path.read_text().split("\n")[0]
        for path in scenario.path.glob("jobs/**/*.[0-9]*.out")
    }
    assert outputs == {
        "jobs/x/r/007/kept.N.0.out": "start 0",
        "jobs/x/r/007/kept.N.1.out": "start 1",
        "jobs/over/over.N.out": "start 1",
        "jobs/streamed/streamed.N.0.out": "start 0",
        "jobs/streamed/streamed.N.1.out": "start 1",
        "jobs/local/local.N.0.out": "start 0",
        "jobs/local/local.N.1.out": "start 1",
        "jobs/finalJob/finalJob.N.0.out": "start 0",
    }
    assert {path.name.partition(".")[0] for path in scenario.path.glob("jobs/**/*.err")} == {"streamed"}
    for name in ("kept", "streamed", "local"):
        first_try = operate("show", scenario.path, name, "--log", "--try", 1)
        assert first_try.startswith("start 0\nRuntimeError: planned failure")


def test_pre_and_post_commands(pool, scenario):
    def touch(name):
        return f"touch '{scenario.records}/{name}'"

    scenario.add("good", pre_cmdline=touch("pre $JOB é \\n"), post_cmdline=touch("post"))
    scenario.add("failed", "exit:3", post_cmdline=touch("post after failure"))
    scenario.add("child", after=["failed"])
    scenario.add("badPost", post_cmdline="false")
    scenario.add("badPre", pre_cmdline="false")
    scenario.final(post_cmdline=touch("final post"))
    assert scenario.run() == "FAILED"
    assert scenario.states() == {
        "good": "SUCCEEDED",
        "failed": "FAILED",
        "child": "PRUNED",
        "badPost": "FAILED",
        "badPre": "FAILED",
        "finalJob": "SUCCEEDED",
    }
    assert {"pre $JOB é \\n", "post", "post after failure", "final post"} <= set(os.listdir(scenario.records))
    assert report(scenario.path).exit_code_summary["failed"] == [3]
    assert not scenario.starts("badPre")


@pytest.mark.parametrize("grouped", [False, True])
def test_abort(pool, scenario, grouped):
    scenario.add(
        "fatal", "wait:42", abort_on_value=42, abort_return_value=7, number_of_retries=3, tags={"visit": 1}
    )
    scenario.add("other", "wait")
    if grouped:
        scenario.workflow.add_special_job_ordering({"order": {"labels": "fatal", "dimensions": "visit"}})
    scenario.submit()
    until(lambda: scenario.starts("other"))
    scenario.release("fatal")
    assert finish(scenario.path) == "FAILED"
    assert until(lambda: ads(f"ClusterId == {scenario.id[:-2]}", condor_history))[0]["ExitCode"] == 7
    until(lambda: scenario.states() == {"fatal": "FAILED", "other": "DELETED"})
    assert len(scenario.starts("fatal")) == 1


def test_category_priority_and_wms_config(pool, scenario):
    scenario.add("first")
    for index in range(3):
        scenario.add(f"job_{index}", "use:1", after=["first"], category="slow ones", priority=index)
    workflow = scenario.prepare(wmsConfig={"DAGMAN_MAX_SUBMITS_PER_INTERVAL": "77"})
    dag = scenario.path / f"{scenario.name}.dag"
    category = re.search(r"CATEGORY job_0 (\S+)", dag.read_text())[1]
    dag.write_text(dag.read_text() + f"MAXJOBS {category} 1\n")
    service.submit(workflow)
    assert finish(scenario.path) == "SUCCEEDED"
    last, middle, first = (scenario.seen(f"job_{index}")["time"] for index in range(3))
    assert first + 4 < middle < last - 4
    assert "DAGMAN_MAX_SUBMITS_PER_INTERVAL setting: 77" in dag.with_suffix(".dag.dagman.out").read_text()


def test_awkward_names(pool, scenario):
    names = ["a b", "a+b", "PARENT", "child", "x" * 300, "../../up", "wms_job", 'é$(x)"', "a=b", "#c"]
    for name, parent in zip(names, [[], names[:1], *[[]] * 8], strict=True):
        scenario.add(
            name, after=parent, label=f"../{name}", tags={"tract": "..", "patch": "/etc", "band": name}
        )
    scenario.workflow._name = "a run/name"
    before = set(os.listdir(scenario.directory))
    assert scenario.run() == "SUCCEEDED"
    assert {(job.name, job.label) for job in report(scenario.id).jobs} == {
        (name, f"../{name}") for name in names
    }
    assert scenario.seen("a b")["ad"]["bps_job_name"] == '"a b"'
    assert set(os.listdir(scenario.directory)) == before | {"run"}
    assert len(list(scenario.path.glob("jobs/*/*/*/*/*.out"))) == len(names)


def test_a_job_file_can_be_submitted_by_hand(pool, scenario):
    scenario.add("job_1")
    scenario.add("job_2", arguments="two", request_memory=200)
    scenario.prepare(perJobSubmitFiles=True)
    command("condor_submit", "job_2.sub", cwd=scenario.path / "jobs" / "job")
    (seen,) = until(lambda: scenario.starts("job_2"))
    assert (seen["arguments"], seen["ad"]["RequestMemory"]) == (["two"], "200")
    assert seen["ad"]["bps_job_summary"] == '"job:2"'


@pytest.mark.parametrize(
    "own_pool", ['Nodeset = "mine"\nSTARTD_ATTRS = $(STARTD_ATTRS) Nodeset\n'], indirect=True
)
def test_nodeset_and_memory_limit_from_the_pool(own_pool, scenario):
    scenario.add("here", memory_multiplier=2)
    scenario.add("there", memory_multiplier=2)
    settings = {"nodeset": "mine", "pipetask": {"there": {"nodeset": "other"}}, "memoryLimit": None}
    with pytest.raises(ValueError, match="No machine matches executeMachinesPattern"):
        scenario.prepare(**settings)
    scenario.submit(
        executeMachinesPattern=r"^local\w+$",
        profile={"condor": {"requirements": "true || false"}},
        **settings,
    )
    assert scenario.prepared.config[".bps_defined.memory_limit"] == 32768
    until(lambda: scenario.states() == {"here": "SUCCEEDED", "there": "PENDING"})
    assert scenario.seen("here")["ad"]["bps_memory_limit"] == "32768"
    (ad,) = scenario.queue("there", projection=["RequestMemory", "JobNodeset"])
    assert (ad["RequestMemory"], ad["JobNodeset"]) == (128, "other")


def test_an_input_at_a_signed_url(pool, scenario):
    (scenario.directory / "graph.qg").write_text("signed")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=scenario.directory)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for name, file in {"found": "graph.qg", "missing": "lost.qg"}.items():
            url = f"http://127.0.0.1:{server.server_port}/{file}?Expires=1&Signature=Zq/Zq,Zq"
            scenario.add(name, arguments=f"<FILE:{name}>")
            scenario.workflow.add_job_inputs(name, [GenericWorkflowFile(name, url, wms_transfer=True)])
        scenario.submit(bpsUseShared=False)
        until(lambda: set(scenario.states().values()) in ({"SUCCEEDED", "HELD"}, {"SUCCEEDED", "FAILED"}))
        server.shutdown()
    seen = scenario.seen("found")
    assert (seen["arguments"], seen["files"]["graph.qg"]) == (["graph.qg"], "signed")
    answers = operate("why", scenario.path), operate("show", scenario.path, "missing", "--json")
    service.cancel(scenario.id)
    assert [("lost.qg" in text, "Zq" in text) for text in answers] == [(True, False)] * 2
