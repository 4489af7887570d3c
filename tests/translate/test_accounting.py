"""The accounting group of DAGMan and the service jobs."""

import re

import pytest
from support import ads, until

from lsst.ctrl.bps.htcondor import condor_history
from lsst.ctrl.bps.htcondor.rundir.submitfile import read_commands

GROUP = {"accountingGroup": "survey"}
PROVISIONING = {
    "provisionResources": True,
    "provisioning": {"provisioningMaxWallTime": 3600, "provisioningScriptConfig": ""},
}


@pytest.mark.parametrize(
    ("settings", "wanted"),
    [
        ({}, {}),
        (GROUP | {"accountingUser": "me"}, {"AcctGroup": '"survey"', "AcctGroupUser": '"me"'}),
        ({"site": {"here": GROUP}}, {"AcctGroup": '"survey"'}),
        (GROUP | {"pipetask": {"a": {"accountingGroup": "own"}}}, {"AcctGroup": '"survey"'}),
        ({"profile": {"condor": {"accounting_group": "survey"}}}, {"AcctGroup": '"survey"'}),
        ({"profile": {"condor": {"+AccountingGroup": "survey.me"}}}, {"AccountingGroup": '"survey.me"'}),
        ({"accountingGroup": "of_{label}"}, {"AcctGroup": '"of_a"'}),
        ({"pipetask": {"a": GROUP}}, {}),  # DAGMan would pass it on to the other label.
    ],
)
def test_which_group_is_the_runs(scenario, settings, wanted):
    scenario.add("a")
    scenario.add("b")
    scenario.prepare(**PROVISIONING, **settings)
    dag = (scenario.path / f"{scenario.name}.dag").read_text()
    assert dict(re.findall(r"(?m)^SET_JOB_ATTR (Acc\w+)= (.*)$", dag)) == wanted
    service = read_commands(scenario.path / "submit/provisioningJob@service.sub")
    values = [value.strip('"') for key, value in service.items() if "accounting" in key.lower()]
    assert values == [value.strip('"') for value in wanted.values()]


def test_every_job_is_charged_to_its_own_group_or_the_runs(pool, scenario):
    scenario.add("inner", tags={"visit": 1})
    scenario.add("own", accounting_group="alerts")
    scenario.add("abroad", compute_site="far")
    scenario.workflow.add_special_job_ordering({"order": {"labels": "inner", "dimensions": "visit"}})
    site = {"here": GROUP | {"accountingUser": "me"}}
    assert scenario.run(site=site) == "SUCCEEDED"
    until(lambda: not scenario.queue())
    charged = {
        ad.get("DAGNodeName", "top"): (ad.get("AcctGroup"), ad.get("AccountingGroup"))
        for ad in ads(scenario.constraint(), condor_history)
    }
    assert (charged.pop("own"), charged.pop("abroad")) == (("alerts", "alerts.me"), (None, None))
    assert list(charged.values()) == [("survey", "survey.me")] * 3, charged
