"""The shell's variables on their way to the jobs, and ads with text that is not UTF-8."""

import os

import pytest
from support import command, finish, report, service, until

from lsst.ctrl.bps import GenericWorkflowExec
from lsst.ctrl.bps.htcondor import condor_history, condor_q, condor_status
from lsst.ctrl.bps.htcondor.pool.environment import is_selected

CARRIED = {
    "COLOURS": "di=01;34:ln=01;36",
    "FULL_NAME": os.fsdecode(b"Ren\xe9e"),
    "QUOTES": 'it\'s "so" \\"',
    "MACROS": "$(HOME) $ENV(HOME) $$ `date`",
    "SPACES": " a\tb ",
    "EMPTY": "",
    "LONG": "x" * 120_000,
    "zz_last": "ends in\\",
}
LEFT_OUT = {
    "BASH_FUNC_module%%": "() {  true\n}",
    "FROM_WINDOWS": "a\r",
    "LIKE_AN_ATTRIBUTE": "$$(NoSuchAttribute)",
    "TOO_LONG": "x" * 140_000,
}


def variables_in(path):
    entries = os.fsdecode(path.read_bytes()).split("\0")[:-1]
    return dict(entry.split("=", 1) for entry in entries)


def test_variables_reach_every_job_or_are_named(pool, scenario, monkeypatch, caplog):
    for name, value in (CARRIED | LEFT_OUT).items():
        monkeypatch.setenv(name, value)
    # It fails the first time, and records its variables each time.
    script = scenario.directory / "record.sh"
    script.write_text(
        '#!/bin/sh\nif [ -e "$1.first" ]; then env -0 > "$1.second"; else env -0 > "$1.first"; exit 1; fi\n'
    )
    script.chmod(0o755)
    for job, tags in {"outer": {}, "inner": {"visit": 1}}.items():
        program = GenericWorkflowExec("record", str(script))
        scenario.add(job, tags=tags, executable=program).arguments = str(scenario.directory / job)
    scenario.workflow.add_special_job_ordering({"order": {"labels": "inner", "dimensions": "visit"}})
    assert scenario.run(environmentFile=False, wmsConfig={"DAGMAN_MAX_PRE_SCRIPTS": 3}) == "FAILED"
    [warning] = [message for message in caplog.messages if "variables of your shell" in message]
    assert {name for name in CARRIED | LEFT_OUT if f" {name} (" in warning} == set(LEFT_OUT)

    until(lambda: not scenario.queue())
    monkeypatch.setenv("COLOURS", "changed;since")
    assert scenario.restart() == "SUCCEEDED"
    for job in ("outer", "inner"):
        first, second = (variables_in(scenario.directory / f"{job}.{start}") for start in ("first", "second"))
        assert {name: first[name] for name in CARRIED | LEFT_OUT if name in first} == CARRIED
        assert {name: second[name] for name in CARRIED} == CARRIED | {"COLOURS": "changed;since"}
        assert "_CONDOR_DAGMAN_MAX_PRE_SCRIPTS" not in first


@pytest.mark.parametrize(
    ("getenv", "selected"),
    [("TRUE", True), ("PATH, lsst_*", True), ("PATH", False), ("LSST_* !*_KEY", False), ("", False)],
)
def test_only_wanted_variables_are_warned_of(getenv, selected):
    assert is_selected("LSST_KEY", getenv) is selected


def test_text_that_is_not_utf8_breaks_no_query(own_pool, scenario, monkeypatch):
    name = os.fsdecode(b"Ren\xe9e")
    monkeypatch.setenv("FULL_NAME", name)
    scenario.add("job", request_cpus=999)
    scenario.submit(environmentFile=False, monitorJobs=False)
    until(lambda: scenario.queue("job"))
    for attribute, value in {"bps_operator": f'"{name}"', "Names": f'{{"a", "{name}"}}'}.items():
        command("condor_qedit", "-constraint", scenario.constraint(), attribute, value, errors="replace")
    with open(own_pool.directory / "condor_config", "a", errors="surrogateescape") as stream:
        stream.write(f'Keeper = "{name}"\nSTARTD_ATTRS = $(STARTD_ATTRS) Keeper\n')
    command("condor_reconfig", "-startd")

    def check(query):
        [jobs] = query(scenario.constraint()).values()
        assert [ad["bps_operator"] for ad in jobs.values()] == ["Ren\ufffde"] * 2
        assert all("FULL_NAME=Ren\ufffde" in ad["Environment"] and "Names" in ad for ad in jobs.values())

    check(condor_q)
    assert until(lambda: {ad.get("Keeper") for ad in condor_status().values()} - {None}) == {"Ren\ufffde"}
    assert report(scenario.id).run == scenario.name
    assert scenario.name in command("bps", "report").stdout
    [global_id] = service.list_submitted_jobs(scenario.id)
    assert service.cancel(global_id) == (True, "")
    assert finish(scenario.path) == "DELETED"
    until(lambda: len(scenario.history()) == 2)
    check(condor_history)
