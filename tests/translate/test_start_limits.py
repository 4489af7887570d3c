"""Commands that are too large for Linux to start."""

import os

import pytest
from support import Scenario, finish

from lsst.ctrl.bps import GenericWorkflowExec
from lsst.ctrl.bps.htcondor import BadInputError

LONGEST = 128 * 1024 - 1
WORD = "x" * 100_000 + " "
WITHOUT_LAUNCHER = {"environmentFile": False, "monitorJobs": False}
IN_SHELL = {"bpsMakeCommand": False, "payloadCommand": "{gwjobExports}{gwjobCommand} #{jobName}"}


def add(scenario, name, arguments="", **fields):
    scenario.add(name, executable=GenericWorkflowExec("true", "/bin/true"), **fields).arguments = arguments


def edges(more):
    """Return the fields of jobs at each limit, or ``more`` steps beyond it, with the words of the refusal."""
    return {
        "argument": ({"arguments": "x" * (LONGEST + more)}, "One of its arguments"),
        "accents": ({"arguments": "é" * (LONGEST // 2 + more)}, "One of its arguments"),
        "value": (
            {"arguments": "-{v}{v}", "cmdvals": {"v": "x" * (LONGEST // 2 + more)}},
            "One of its arguments",
        ),
        "variable": ({"environment": {"A": "x" * (LONGEST - 2 + more)}}, "environment.A"),
        "total": ({"arguments": WORD * (62 + more)}, "arguments and environment come to 6,3"),
        "pre": ({"pre_cmdline": "/bin/true " + "x" * (LONGEST - 1 + more)}, "A word of its preCmdline"),
        "post": ({"post_cmdline": "/bin/true " + "#" * (LONGEST // 5 + more)}, "A word of its postCmdline"),
        "words": (
            {"post_cmdline": "/bin/true " + WORD * (20 + 43 * more)},
            "postCmdline and the environment",
        ),
    }


@pytest.fixture(autouse=True)
def _small_shell(monkeypatch):
    """Keep the totals apart from whatever large variables the developer's shell has."""
    for name, value in list(os.environ.items()):
        if len(value) > 2000 and not name.startswith("BPS_TEST") and name != "PATH":
            monkeypatch.delenv(name)


@pytest.mark.parametrize("kind", edges(1))
def test_one_step_beyond_a_limit_is_refused(scenario, kind):
    fields, words = edges(1)[kind]
    add(scenario, "large", **fields)
    with pytest.raises(BadInputError, match=f"Job 'large'.*{words}.*in a file") as caught:
        scenario.prepare()
    assert len(caught.value.message) < 400
    assert not scenario.path.exists()


@pytest.mark.parametrize("settings", [WITHOUT_LAUNCHER, {}, IN_SHELL], ids=["direct", "launched", "shell"])
def test_the_value_of_one_job_among_many(scenario, settings):
    for number, size in enumerate([5, 60_000, 66_000, 5]):
        add(scenario, f"job_{number}", "--ids={ids},{ids}", cmdvals={"ids": "1" * size})
    with pytest.raises(BadInputError, match=r"Job 'job_2'.*longer than 131,071 bytes"):
        scenario.prepare(**settings)


def test_in_shell_mode_the_script_is_one_argument(scenario):
    size = LONGEST - len("/bin/true  #job_1")
    add(scenario, "job_1", "x" * size)
    scenario.prepare(**IN_SHELL)
    add(scenario, "job_10", "x" * size)
    with pytest.raises(BadInputError, match=r"Job 'job_10'.*Its script, which is payloadCommand"):
        scenario.prepare(**IN_SHELL)


def test_all_that_is_let_through_starts(pool, tmp_path):
    direct, launched = Scenario(tmp_path, "direct"), Scenario(tmp_path, "launched")
    for scenario in (direct, launched):
        for kind, (fields, _) in edges(0).items():
            add(scenario, kind, **fields)
    add(direct, "shell", "x" * (LONGEST - len("/bin/true  #shell")))
    direct.submit(**WITHOUT_LAUNCHER, pipetask={"shell": IN_SHELL})
    launched.submit()
    assert [finish(direct.path), finish(launched.path)] == ["SUCCEEDED"] * 2
