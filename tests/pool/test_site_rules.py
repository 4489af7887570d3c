"""Submitting under the rules that administrators set."""

import itertools
import json
import re
import sys

import pytest
from support import Scenario, ads, command, finish, report, service, until

from lsst.ctrl.bps.htcondor import BadInputError, DeniedError, UnreachableError, condor_history
from lsst.ctrl.bps.htcondor.pool.faults import Transient, classify
from lsst.ctrl.bps.htcondor.pool.guard import Guard


@pytest.fixture
def set_rules(own_pool):
    """Return a function that puts rules in force, in place of the last ones."""
    path = own_pool.directory / "condor_config"
    original = path.read_bytes()
    numbers = map(str, itertools.count(1))

    def set_rules(rules):
        number = next(numbers)
        path.write_bytes(original + f"{rules}\nRULES_NUMBER = {number}\n".encode("latin-1"))
        command("condor_reconfig", "-schedd")
        ask = ("condor_config_val", "-schedd", "RULES_NUMBER")
        until(lambda: command(*ask, check=False).stdout.strip() == number)

    return set_rules


def requirement(reason, more=""):
    return f"""
        SUBMIT_REQUIREMENT_NAMES = Rule
        SUBMIT_REQUIREMENT_Rule = JobUniverse != 7
        SUBMIT_REQUIREMENT_Rule_REASON = "{reason}"
        {more}
    """


def add_group(scenario, plan="ok", **fields):
    """Add the job "outer" to the top DAG, and "inner" to a sub-DAG."""
    scenario.add("outer", plan, **fields)
    scenario.add("inner", plan, tags={"visit": 1}, **fields)
    scenario.workflow.add_special_job_ordering({"order": {"labels": "inner", "dimensions": "visit"}})


def test_refusals_end_at_once_in_the_sites_words(set_rules, scenario, caplog, monkeypatch):
    scenario.add("job")
    scenario.prepare()

    def refusal():
        with pytest.raises(DeniedError) as caught:
            service.submit(scenario.prepared)
        return re.sub(r"the schedd \S*\w", "SCHEDD", caught.value.message)

    reasons = {
        requirement("Name an accounting group"): "Name an accounting group",
        requirement("CEDAR:6001 is DENIED"): "CEDAR:6001 is DENIED",
        "JOB_TRANSFORM_NAMES = T\nJOB_TRANSFORM_T @=end\nerror : no\n@end": (
            "Failed to apply a required job transform."
        ),
        "MAX_JOBS_PER_SUBMISSION = 0": "it is larger than MAX_JOBS_PER_SUBMISSION allows.",
    }
    if sys.version_info >= (3, 11, 5):  # Before that, Python drops the text of an error that is not UTF-8.
        reasons[requirement("Ask Ren\xe9e")] = "Ask Ren\ufffde"
    for rules, reason in reasons.items():
        set_rules(rules)
        assert refusal() == f"The submission was refused by SCHEDD: {reason}"

    set_rules("")
    user = command("condor_config_val", "USERNAME").stdout.strip() + "@localhost"
    # The schedd knows a user only from their first job on.
    command("condor_submit", "-", input="executable = /bin/true\nhold = true\nqueue\n")
    command("condor_qusers", "-disable", user, "-reason", "Over quota")
    assert refusal() == f"The submission was refused by SCHEDD: User {user} is disabled : Over quota"
    command("condor_qusers", "-enable", user)

    with monkeypatch.context() as patch:
        patch.setenv("_CONDOR_SEC_CLIENT_AUTHENTICATION_METHODS", "IDTOKENS")
        message = refusal()
        assert message.startswith("You have no credential that SCHEDD accepts.")
        assert message.endswith(f"bps restart --id {scenario.path}")
        assert "You have no credential" in service.report()[1]

    # A full queue may empty, so it gets the whole deadline.
    for limit in ("MAX_JOBS_SUBMITTED", "MAX_JOBS_PER_OWNER"):
        set_rules(f"{limit} = 0")
        with monkeypatch.context() as patch:
            patch.setenv("BPS_HTCONDOR_DEADLINE", "10")
            # On a slow machine the deadline cuts the last call short, whose outcome is then not known.
            with pytest.raises((DeniedError, UnreachableError), match=f"queue .* full.*{limit}"):
                service.submit(scenario.prepared)
    assert scenario.queue() == scenario.history() == []

    set_rules(requirement("Groups are due soon", "SUBMIT_REQUIREMENT_Rule_IS_WARNING = true"))
    assert scenario.restart() == "SUCCEEDED"
    assert "Groups are due soon" in caplog.text

    # The bindings cannot read this warning, and raise although the job has arrived.
    set_rules(requirement("Soon DENIED, ask Ren\xe9e", "SUBMIT_REQUIREMENT_Rule_IS_WARNING = true"))
    other = Scenario(scenario.directory, "other")
    other.add("job")
    assert other.run() == "SUCCEEDED"
    assert len(other.starts("job")) == 1


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("Failed to create new cluster.SCHEDD:13:Unknown User a@b. Use condor_qusers", DeniedError),
        ("Unable to commit transaction, ", Transient),
        ("Failed to create new cluster.", Transient),
        ("expected next ProcId to be 0, but Schedd says -1", Transient),
        ("AUTHENTICATE:1003:Failed with any method|AUTHENTICATE:1004:Failed using SSL", DeniedError),
        (
            "AUTHENTICATE:1003:Failed with any method|AUTHENTICATE:1002:Failure performing handshake",
            Transient,
        ),
    ],
)
def test_a_broken_connection_is_no_refusal(text, kind):
    assert isinstance(classify("the schedd", "HTCondorException", text), kind)


@pytest.mark.any_version
def test_a_job_that_arrived_is_submitted_even_if_it_cannot_be_looked_up(pool, scenario, monkeypatch, caplog):
    """A real pool cannot be made to take a job and then refuse just the next query."""
    once = Guard.once

    def refusing_queries(self, daemon, call, *arguments):
        if call == "query":
            raise DeniedError("No.")
        return once(self, daemon, call, *arguments)

    scenario.add("job")
    with monkeypatch.context() as patch:
        patch.setattr(Guard, "once", refusing_queries)
        scenario.submit()
    assert "The run was submitted, but its job could not be looked up" in caplog.text
    assert finish(scenario.path) == "SUCCEEDED"
    assert (report(scenario.id).run, len(scenario.starts("job"))) == (scenario.name, 1)


STRICT_SITE = """
SUBMIT_ALLOW_GETENV = false
GLOBAL_JOB_ID_WITH_TIME = false
DAGMAN_MAX_JOBS_SUBMITTED = 7
DAGMAN_MAX_JOBS_IDLE = 7
"""


@pytest.mark.parametrize("own_pool", [STRICT_SITE], indirect=True, ids=["strict"])
def test_a_strict_site(own_pool, tmp_path, monkeypatch, htcondor_version):
    monkeypatch.setenv("WANTED", "a;b")
    monkeypatch.setenv("UNWANTED", "secret")
    for_dagman = {"DAGMAN_MANAGER_JOB_APPEND_GETENV": "WANTED"}
    for_jobs = {"condor": {"getenv": "WANTED, UNWANTED, _CONDOR_DAGMAN_MAX*"}}

    incomplete = {
        "DAGMan's own job": {"profile": for_jobs},
        "inner.sub": {"wmsConfig": for_dagman, "pipetask": {"outer": {"profile": for_jobs}}},
        "outer.sub": {"wmsConfig": for_dagman | {"SUBMIT_ALLOW_GETENV": "true"}},
    }
    for number, (culprit, settings) in enumerate(incomplete.items()):
        refused = Scenario(tmp_path, f"refused{number}")
        add_group(refused)
        with pytest.raises(BadInputError, match=f"{culprit} would") as caught:
            refused.submit(**settings)
        assert "wmsConfig.DAGMAN_MANAGER_JOB_APPEND_GETENV and profile.condor.getenv" in caught.value.message
    assert ads("true") == ads("true", condor_history) == []

    scenario = Scenario(tmp_path)
    add_group(scenario)
    (tmp_path / "extra.sub").write_text('My.Inserted = "yes"\n')
    wms_config = for_dagman | {
        "DAGMAN_MAX_JOBS_SUBMITTED": 50,
        "DAGMAN_MAX_JOBS_IDLE": 50,
        "DAGMAN_MAX_PRE_SCRIPTS": 3,
        "DAGMAN_INSERT_SUB_FILE": str(tmp_path / "extra.sub"),
        "DAGMAN_ON_EXIT_REMOVE": "ExitCode =!= 77",
    }
    assert scenario.run(wmsConfig=wms_config, profile=for_jobs) == "SUCCEEDED"
    for job in ("outer", "inner"):
        variables = scenario.seen(job)["env"]
        assert variables["WANTED"] == "a;b"
        assert not [name for name in variables if name.startswith(("UNWANTED", "_CONDOR_DAGMAN_MAX"))]

    until(lambda: len(ads("JobUniverse == 7", condor_history)) == 2)
    most_jobs = 7 if htcondor_version >= (25, 10, 1) else 50  # Before that, it was only a default.
    for dagman in ads("JobUniverse == 7", condor_history):
        assert dagman["DAGMan_MaxJobs"] == dagman["DAGMan_MaxIdle"] == most_jobs
        assert dagman["DAGMan_MaxPreScripts"] == 3
        assert dagman["Inserted"] == "yes"
        assert "77" in str(dagman["OnExitRemove"])

    [(schedd, jobs)] = json.loads((scenario.path / f"{scenario.name}.info.json").read_text()).items()
    assert jobs[scenario.id]["GlobalJobId"] == f"{schedd}#{scenario.id}"


def test_a_getenv_that_only_one_job_of_a_label_has_is_refused(scenario, monkeypatch):
    monkeypatch.setenv("_CONDOR_SUBMIT_ALLOW_GETENV", "false")
    monkeypatch.setenv("BPS_HTCONDOR_DEADLINE", "30")
    for name, getenv in {"job_a": "WANTED", "job_b": "true"}.items():
        scenario.add(name, profile={"condor": {"getenv": getenv}})
    with pytest.raises(BadInputError, match=r"\.sub would"):
        scenario.submit(environmentFile=False, wmsConfig={"DAGMAN_MANAGER_JOB_APPEND_GETENV": "WANTED"})


def test_a_capped_history_is_noticed_without_a_download(set_rules, scenario, monkeypatch):
    for number in range(4):
        scenario.add(f"job_{number}")
    assert scenario.run() == "SUCCEEDED"
    until(lambda: len(scenario.history()) == 5)

    received, once = [], Guard.once

    def counting(self, daemon, call, *arguments):
        result = once(self, daemon, call, *arguments)
        received.extend(result if call == "history" else [])
        return result

    monkeypatch.setattr(Guard, "once", counting)
    # The client's own value says nothing about the schedd's.
    monkeypatch.setenv("_CONDOR_HISTORY_HELPER_MAX_HISTORY", "1")
    assert service.report(hist=1)[1] == ""
    assert len(received) == 1

    set_rules("HISTORY_HELPER_MAX_HISTORY = 3")
    received.clear()
    assert "Older runs may be missing" in service.report(hist=1)[1]
    assert len(received) == 2
    # The search does reach back over a span that is shorter than the time since those jobs ended.
    until(lambda: service.report(hist=1e-9)[1] == "")
