"""Text arrives unchanged, through DAGMan, the submit language and the schedd."""

import os
import random
import shutil
import sys

import pytest
from support import PROBE, Scenario, finish, service, until

from lsst.ctrl.bps import GenericWorkflowExec, GenericWorkflowFile

BITS = [
    *"a $$$()[]\\\\''\"\"#%;,=*~`|&é星\t",
    "$(Cluster)",
    "$$(Memory)",
    "$$([1+1])",
    "$(DOLLAR)",
    "$ENV(HOME)",
]
BITS += ["$$(DOLLARDOLLAR)", "$(JOB)", "${HOME}", "{}", "$RETURN", '\\"', "<x>"]
SHELL = {"bpsMakeCommand": False, "setupEnv": ""}


def generated(seed, count):
    rng = random.Random(seed)
    return ["".join(rng.choices(BITS, k=rng.randrange(7))) for _ in range(count)]


def typed(word):
    """Quote a word as a user would: no backslash escapes anything."""
    return "'" + word.replace("'", "'\"'\"'") + "'"


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"perJobSubmitFiles": True},
        SHELL,
        SHELL | {"jobCleanup": "true\n  true;"},
        {"wmsConfig": {"DAGMAN_USE_DIRECT_SUBMIT": False}},
    ],
    ids=["shared", "per-job", "shell", "shell with newline", "condor_submit"],
)
def test_generated_text(pool, scenario, settings):
    texts = generated(0, 60)
    fields = {
        "environment": {f"V{index}": text for index, text in enumerate(texts)},
        "attrs": {f"text{index}": text for index, text in enumerate(texts)},
    }
    # The first job's arguments go in the submit file, the others' through VARS.
    wanted = {f"job_{seed}": generated(seed, 60) for seed in (1, 2, 3)}
    for name, words in wanted.items():
        scenario.add(name, arguments=" ".join(map(typed, words)) + " '$'<WMS:attemptNum>", **fields)
    scenario.workflow.run_attrs["bps_campaign"] = 'a "b" $(c) \\d é $$(e) \\'
    assert scenario.run(**settings) == "SUCCEEDED"
    for name, words in wanted.items():
        seen = scenario.seen(name)
        assert seen["arguments"] == [*words, "$0"]
        assert [seen["env"][key] for key in fields["environment"]] == texts
    (ad,) = until(lambda: scenario.history("job_2"))
    value = lambda item: item if isinstance(item, str) else item.eval()  # noqa: E731
    assert [value(ad[key]) for key in fields["attrs"]] == texts
    assert ad["bps_campaign"] == scenario.workflow.run_attrs["bps_campaign"]


def test_placeholders_and_environment(pool, scenario, monkeypatch):
    monkeypatch.setenv("FROM_SHELL", "it's $(here)")
    line = r"""  "instrument='X' AND v=1" 'a b' c\d $(Cluster) """
    scenario.add(
        "example", arguments=line, environment={"A": "<ENV:FROM_SHELL>!", "B": "<ENV:FROM_SHELL/x y>"}
    )
    for name, value in {
        "values_1": "one",
        "values_2": "two",
        "values_3": "-a 'b c' <ENV:FROM_SHELL>",
    }.items():
        scenario.add(name, arguments="{v} x${n} {{v}}", cmdvals={"v": value, "n": "7"})
    scenario.add("again", "exit:3,ok", arguments="<WMS:attemptNum>", number_of_retries=1)
    assert scenario.run() == "SUCCEEDED"
    seen = scenario.seen("example")
    assert seen["arguments"] == ["instrument='X' AND v=1", "a b", r"c\d", "$(Cluster)"]
    assert [seen["env"][key] for key in ("FROM_SHELL", "A", "B")] == [
        "it's $(here)",
        "it's $(here)!",
        "it's $(here)/x y",
    ]
    assert [scenario.seen(f"values_{n}")["arguments"] for n in (1, 2, 3)] == [
        ["one", "x$7", "{v}"],
        ["two", "x$7", "{v}"],
        ["-a", "b c", "it's $(here)", "x$7", "{v}"],
    ]
    assert [start["arguments"] for start in scenario.starts("again")] == [["0"], ["1"]]


def test_shell_mode(pool, scenario, monkeypatch):
    monkeypatch.setenv("FROM_SHELL", "1")
    stack = scenario.directory / "stack w_1"
    stack.mkdir()
    (stack / "loadLSST.bash").write_text('setup() { export STEPS="$1"; }\n')
    script = scenario.directory / "carried.sh"
    script.write_text('#!/bin/sh\necho "carried $1"\n')
    script.chmod(0o755)
    scenario.add("job", "exit:7", arguments="<ENV:STEPS>", environment={"STEPS": "<ENV:STEPS> exports"})
    scenario.add("byCondor", environment={"OWN": "a b"})
    scenario.add("carried").executable = GenericWorkflowExec("carried", str(script), True)
    state = scenario.run(
        bpsMakeCommand="false",
        softwarePath=f"{scenario.directory}/stack {{lsstVersion}}",
        lsstVersion="w_1",
        customEnvSetup='STEPS="$STEPS custom";',
        postEnvSetup='STEPS="${STEPS} post";',
        jobCleanup='test "$logDir" = "$PWD" && echo cleaned up;',
        pipetask={"byCondor": {"bpsUseHTCEnvironment": True, "payloadCommand": "{gwjobCommand}"}},
    )
    assert state == "FAILED"
    assert scenario.states() == {"job": "FAILED", "byCondor": "SUCCEEDED", "carried": "SUCCEEDED"}
    seen = scenario.seen("job")
    assert seen["arguments"] == ["lsst_distrib custom exports post"]
    assert "FROM_SHELL" not in seen["env"]
    assert scenario.seen("byCondor")["env"]["OWN"] == "a b"
    output = next(scenario.path.glob("jobs/job/*.out")).read_text()
    assert "cleaned up" in output
    assert "exit code 7" in output
    assert "carried -IS" in next(scenario.path.glob("jobs/carried/*.out")).read_text()


@pytest.mark.parametrize("run", ["my run, é 'x' $y", "plain"])
def test_files(pool, tmp_path, monkeypatch, run):
    scenario = Scenario(tmp_path, run)
    monkeypatch.chdir(tmp_path)
    elsewhere = tmp_path / "else, where; x=1"
    for directory in (scenario.path, elsewhere):
        directory.mkdir()
    inputs = {
        "near": scenario.path / "near é.txt",
        "far": elsewhere / "far.txt",
        "relative": tmp_path / "rel.txt",
    }
    for name, path in inputs.items():
        path.write_text(name)
    files = [
        GenericWorkflowFile(name, str(path), True)
        for name, path in (inputs | {"relative": "rel.txt"}).items()
    ]
    files += [
        GenericWorkflowFile("shared", str(inputs["near"]), True, job_shared=True),
        GenericWorkflowFile("left", "s3://bucket/key"),
    ]
    scenario.add("read_1", arguments=" ".join(f"<FILE:{file.name}>" for file in files))
    scenario.add("read_2", tags={"tract": 1, "patch": 2})
    scenario.workflow.add_job_inputs("read_1", files)
    scenario.workflow.add_job_inputs("read_2", files[:1])
    scenario.add("unshared", arguments="<FILE:shared>")
    scenario.workflow.add_job_inputs("unshared", files[3:4])

    outputs = {"a": scenario.path / "new" / "a b.txt", "b": elsewhere / "b,c.txt"}
    scenario.add("write", "write", arguments="<FILE:a> <FILE:b>")
    scenario.workflow.add_job_outputs(
        "write", [GenericWorkflowFile(n, str(p), True) for n, p in outputs.items()]
    )
    scenario.add("fails", "exit:2", number_of_retries=3, retry_unless_exit=2)
    scenario.workflow.add_job_outputs("fails", [GenericWorkflowFile("never", "never.txt", True)])
    script = scenario.path / "carried.py"
    script.write_text(f"#!{shutil.which('env')} -S '{sys.executable}' -IS\n" + PROBE.read_text())
    script.chmod(0o755)
    carried = scenario.add("carried", executable=GenericWorkflowExec("carried", str(script), True))
    carried.arguments = f"{scenario.record('carried')} ok"

    assert scenario.run(pipetask={"unshared": {"bpsUseShared": False}}) == "FAILED"
    assert [name for name, state in scenario.states().items() if state != "SUCCEEDED"] == ["fails"]
    seen = scenario.seen("read_1")
    assert seen["arguments"] == ["near é.txt", "far.txt", "rel.txt", str(inputs["near"]), "s3://bucket/key"]
    assert [seen["files"][name] for name in seen["arguments"][:3]] == list(inputs)
    assert scenario.seen("read_2")["files"]["near é.txt"] == "near"
    assert "far.txt" not in scenario.seen("read_2")["files"]
    assert scenario.seen("unshared")["arguments"] == ["near é.txt"]
    assert [path.read_text() for path in outputs.values()] == ["result", "result"]
    assert not list(tmp_path.rglob("stray.txt"))
    assert len(scenario.starts("fails")) == 1
    assert "planned failure" in next(scenario.path.glob("jobs/fails/*.out")).read_text()
    assert any(text.startswith("#!") for text in scenario.seen("carried")["files"].values())


@pytest.mark.parametrize("settings", [{}, SHELL], ids=["direct", "shell"])
def test_semicolons_and_bytes_that_are_not_utf8(pool, scenario, monkeypatch, settings):
    latin1 = os.fsdecode(b"Ren\xe9e; \xff")
    environment = {"COLOURS": "01;34", "LATIN": latin1}
    if not settings:  # In shell mode, <ENV:name> is a variable of the job's own shell.
        environment |= {"COPY": "<ENV:ONLY_AT_PREPARE>"}
    script = scenario.directory / "show.sh"
    script.write_text(
        f'#!/bin/sh\n{{ echo "$2"; printenv {" ".join(environment)}; }} > {scenario.records}/$1\n'
    )
    script.chmod(0o755)
    # The first job's arguments go in the submit file, the second's through VARS.
    for name in ("job_1", "job_2"):
        job = scenario.add(name, executable=GenericWorkflowExec("show", str(script)), environment=environment)
        job.arguments = f"{name} '{latin1}'"
    with monkeypatch.context() as patch:
        patch.setenv("ONLY_AT_PREPARE", latin1)
        workflow = scenario.prepare(**settings)
    service.submit(workflow)
    assert finish(scenario.path) == "SUCCEEDED"
    for name in ("job_1", "job_2"):
        argument, *values = os.fsdecode((scenario.records / name).read_bytes()).splitlines()
        assert (argument, values) == (latin1, ["01;34"] + [latin1] * (len(environment) - 1))


def test_a_jobs_own_variables_do_not_cost_it_inherited_ones(pool, scenario, monkeypatch):
    monkeypatch.setenv("COLOURS", "01;34")
    scenario.add("setting", environment={"OWN": "mine"})
    scenario.add("profile", profile={"condor": {"environment": '"OWN=mine"'}})
    scenario.add("listed", environment={"OWN": "mine"}, profile={"condor": {"getenv": "COLOURS"}})
    assert scenario.run() == "SUCCEEDED"
    for name in ("setting", "profile", "listed"):
        environment = scenario.seen(name)["env"]
        assert (environment.get("COLOURS"), environment["OWN"]) == ("01;34", "mine")


@pytest.mark.any_version
def test_programs_in_the_run_directory_start_also_after_a_move(pool, tmp_path):
    scenario = Scenario(tmp_path, "my run, é $y")
    script = scenario.path / "own tools" / "it's $x.sh"
    script.parent.mkdir(parents=True)
    calls, fixed = tmp_path / "calls", tmp_path / "fixed"
    script.write_text(f'#!/bin/sh\ntest -e {fixed} && echo "$1" >> {calls}\n')
    script.chmod(0o755)

    def add(name, transfer=False, **fields):
        job = scenario.add(name, executable=GenericWorkflowExec(name, str(script), transfer), **fields)
        job.arguments = name

    add("first")
    add("carried", transfer=True)
    add("shell")
    # These two differ from the first job of their label, so they go through VARS.
    scenario.add("other_0")
    add("other_1")
    add("other_2", tags={"tract": 1, "patch": 2})
    scenario.add("scripts", pre_cmdline=f'"{script}" pre', post_cmdline=f'"{script}" post')
    assert scenario.run(pipetask={"shell": SHELL}) == "FAILED"
    outputs = [path.read_text() for path in scenario.path.glob("jobs/**/*.out")]
    assert [text for text in outputs if "No such file" in text] == []
    assert {ad.get("ExitCode") for ad in until(lambda: scenario.history("first"))} == {1}

    until(lambda: not scenario.queue())
    fixed.touch()
    scenario.path = scenario.path.rename(tmp_path / "moved")
    assert scenario.restart() == "SUCCEEDED"
    assert sorted(calls.read_text().split()) == [
        "carried",
        "first",
        "other_1",
        "other_2",
        "post",
        "pre",
        "shell",
    ]
