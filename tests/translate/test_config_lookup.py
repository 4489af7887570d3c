"""References, environment variables, bpsEval and generated settings."""

import re

import pytest

from lsst.ctrl.bps.htcondor import BadInputError, HTCondorService
from lsst.ctrl.bps.htcondor.rundir.submitfile import read_commands
from lsst.ctrl.bps.htcondor.translate.settings.config_lookup import Lookup

SETTINGS = {
    "payload": {"payloadName": "pay"},
    "two": 2,
    "blank": None,
    "choices": 'member(Site, {"a", "{payloadName}"})',
    "login": "me:${WORD}",
    "loop": "{loop}",
}


@pytest.fixture(autouse=True)
def variables(monkeypatch):
    monkeypatch.setenv("WORD", "word")
    monkeypatch.setenv("ODD", "$WORD{two}")
    monkeypatch.delenv("NOT_SET", raising=False)


@pytest.mark.parametrize(
    ("written", "filled"),
    [
        ("{.payload.payloadName}", "pay"),
        ("{two:03d}{blank}", "002"),
        ("bpsEval(operator.mul, {two}, 8) cores", "16 cores"),
        ("bpsEval(len, '${WORD}')", "4"),
        ("bpsEval(len, {1, 2, 3})", "3"),
        ("{choices}", 'member(Site, {"a", "pay"})'),
        ("{{two}}", "{two}"),
        ("$WORD/${WORD}/<ENV:WORD/x>", "word/word/word/x"),
        ("${NOT_SET:-a} <ENV:NOT_SET:-b> ${WORD:-c}", "a b word"),
        ("$ODD", "$WORD{two}"),
        *((text, text) for text in ["{Machine} {1, 2} {{1}, {a}} {}", "$(two) $$(A) $$([1]) $ENV(A) $5 a$"]),
    ],
)
def test_what_is_filled_in(scenario, written, filled):
    assert Lookup(scenario.config(**SETTINGS)).fill(written, "mine", is_code=True) == filled


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("${NOT_SET}/calib", "nodeset needs the environment variable NOT_SET"),
        ("$NOT_SET", "nodeset needs the environment variable NOT_SET"),
        ("{typo}", "{typo} in nodeset has no value"),
        ("{.payload.typo}", "{.payload.typo} in nodeset has no value"),
        ("{.two.more}", "{.two.more} in nodeset has no value"),
        ("{login:03d}", "cannot be formatted"),
        ("{loop}", "loop refers to itself"),
        ("bpsEval(int, 'x')", "in nodeset cannot be evaluated"),
        ("bpsEval(max", "in nodeset cannot be evaluated"),
    ],
)
def test_what_cannot_be_filled_in_is_refused(scenario, written, message):
    with pytest.raises(BadInputError, match=re.escape(message)):
        HTCondorService(scenario.config(**SETTINGS, nodeset=written)).run_submission_checks()


def test_a_command_line_gets_no_value_of_a_variable_from_a_setting(scenario):
    lookup = Lookup(scenario.config(**SETTINGS))
    assert (
        lookup.value_for_command("login")
        == lookup.evaluate_in_command("arguments", "{.login}", {})
        == "me:<ENV:WORD>"
    )


def test_dotted_references_and_evaluations_reach_the_job(scenario):
    for index in (1, 2):
        scenario.add(
            f"job_{index}",
            cmdvals={"own": index},
            accounting_group="{.payload.payloadName}",
            request_cpus="bpsEval(pow, {two}, 3)",
            pre_cmdline="echo {.two}",
        ).arguments = "{.payload.payloadName} bpsEval(pow, 10, {own}) {two} {{two}}"
    scenario.prepare(**SETTINGS)
    found = read_commands(scenario.path / "submit/job.sub")
    assert (found["accounting_group"], found["request_cpus"]) == ("pay", "8")
    assert found["arguments"].endswith(" pay 10 2 '{two}'\"")
    dag = (scenario.path / f"{scenario.name}.dag").read_text()
    assert ("pay 100 2 " in dag, dag.count(":echo :2\n")) == (True, 2)


def test_the_default_file_for_glideins_needs_no_variables(scenario, monkeypatch, tmp_path):
    monkeypatch.delenv("USER", raising=False)
    monkeypatch.setenv("LOGNAME", "me")
    monkeypatch.setenv("HOME", str(tmp_path))
    scenario.add("job")
    scenario.prepare(provisionResources=True, provisioning={"provisioningMaxWallTime": "1:00"})
    assert 'user.name = "me"' in (tmp_path / ".lsst/condor-info.py").read_text()


VERSION = {"bpsGenerateConfig": "dict(lsstVersion='w')"}


@pytest.mark.parametrize(
    "settings",
    [
        {"bpsMakeCommand": False} | VERSION,
        {"bpsMakeCommand": False, "site": {"here": VERSION}},
        {"profile": {"condor": {"+Graph": "{.bps_defined.runQgraphFile}"}}},
        {"pipetask": {"isr": {"bpsMakeCommand": False} | VERSION}},
        {
            "provisionResources": True,
            "provisioning": {"bpsGenerateConfig": "dict(provisioningMaxWallTime=5)"},
        },
    ],
    ids=str,
)
def test_the_checks_see_generated_settings(scenario, settings):
    config = scenario.config(**settings)
    HTCondorService(config).run_submission_checks()
    generated_by_bps = scenario.config(**settings)
    generated_by_bps.generate_config()
    assert config.toDict() == generated_by_bps.toDict()
    with pytest.raises(BadInputError, match="maxRunning"):
        HTCondorService(scenario.config(**settings, maxRunning="many")).run_submission_checks()
