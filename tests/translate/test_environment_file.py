"""The environment file, and the launcher that starts jobs with it."""

import os
import re
import shutil
import signal
import stat
import subprocess
from importlib import resources

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import Scenario, finish, report, service, until

from lsst.ctrl.bps import GenericWorkflowExec
from lsst.ctrl.bps.htcondor import BadInputError

LAUNCHER = resources.files("lsst.ctrl.bps.htcondor") / "monitor" / "launch.sh"

ONLY_IN_A_FILE = {
    "BASH_FUNC_module%%": "() {  true\n}",
    "FROM_WINDOWS": "a\r\n\n",
    "LIKE_AN_ATTRIBUTE": "$$(NoSuchAttribute)",
}
AWKWARD = {
    "COLOURS": "di=01;34:ln=01;36",
    "FULL_NAME": os.fsdecode(b"Ren\xe9e"),
    "QUOTES": 'it\'s "so" \\" $(HOME) `date` ',
    "EMPTY": "",
    "not.an-identifier": "x",
    "IFS": "x",
    "SHLVL": "7",
    "LONG": "x" * 100_000,
}
# The shell has these, and so may HTCondor or the machine.
CONTESTED = {"TMPDIR": "/var/tmp", "OMP_NUM_THREADS": "7", "BATCH_SYSTEM": "mine", "BY_BOTH": "shell"}
CONTESTED |= {"CUBACORES": "7", "TF_LOOP_PARALLEL_ITERATIONS": "7"}


def parse(data):
    return dict(entry.split(b"=", 1) for entry in data.split(b"\0")[:-1])


def variables_in(path):
    return {os.fsdecode(name): os.fsdecode(value) for name, value in parse(path.read_bytes()).items()}


def launch(directory, in_file, inherited=None, kept="=", program=("/usr/bin/env", "-0")):
    file = directory / "variables"
    file.write_bytes(b"".join(name + b"=" + value + b"\0" for name, value in in_file.items()))
    words = ["/bin/bash", "-p", LAUNCHER, file, kept, *program]
    return subprocess.run(words, env=inherited or {}, capture_output=True, stdin=subprocess.DEVNULL)


def names_that_bash_knows():
    listed = subprocess.run(["/bin/bash", "-c", "compgen -v"], env={}, capture_output=True).stdout.split()
    others = b"""BASH_ENV BASH_XTRACEFD BASH_COMPAT CDPATH ENV EXECIGNORE FUNCNAME FUNCNEST GLOBIGNORE HOME
        LANG LC_ALL OLDPWD OPTARG PIPESTATUS POSIXLY_CORRECT PS1 REPLY TMOUT TZ _bps_entry _bps_file give"""
    return [*listed, *others.split()]


@pytest.mark.parametrize("value", [b"", b"1", b"a b\n\xff"])
def test_bash_changes_and_adds_nothing(tmp_path, value):
    variables = dict.fromkeys(names_that_bash_knows(), value) | {b"BASH_FUNC_export%%": b"() { exit 3; }"}
    from_file = launch(tmp_path, variables)
    assert (parse(from_file.stdout), from_file.stderr) == (variables, b"")
    assert parse(launch(tmp_path, {}, inherited=variables).stdout) == variables
    assert launch(tmp_path, {}).stdout == b""


TEXT = st.binary(max_size=12).filter(lambda text: b"\0" not in text)
NAMES = st.sampled_from([b"A", b"B", b"-i", b"*", b"PWD"]) | TEXT.filter(
    lambda name: name and b"=" not in name
)
VARIABLES = st.dictionaries(NAMES, TEXT, max_size=6)


@settings(max_examples=60)
@given(in_file=VARIABLES, of_machine=VARIABLES, own=VARIABLES)
def test_the_file_wins_over_all_but_the_kept_names(tmp_path, in_file, of_machine, own):
    result = launch(tmp_path, in_file, of_machine | own, kept=b"=".join([b"", *own, b""]))
    assert parse(result.stdout) == of_machine | in_file | own


@settings(max_examples=60)
@given(values=st.fixed_dictionaries({b"A": TEXT | st.just(b"<ENV:B>&\\1"), b"B": TEXT}), text=TEXT)
def test_values_are_put_in_once_and_only_where_they_belong(tmp_path, values, text):
    (tmp_path / "values").write_bytes(b"".join(b"%s=%s\0" % entry for entry in values.items()))
    written = text + b"<ENV:A><ENV:B>/<ENV:OTHER><ENV:A>"
    filled = text + values[b"A"] + values[b"B"] + b"/<ENV:OTHER>" + values[b"A"]
    start = ["/bin/bash", "-p", LAUNCHER, "--values", tmp_path / "values", "/dev/null", "=OWN="]
    inherited = {b"OWN": written, b"OF_MACHINE": written}
    printed = subprocess.check_output([*start, "/usr/bin/env", "-0"], env=inherited)
    assert parse(printed) == {b"OWN": filled, b"OF_MACHINE": written}
    printed = subprocess.check_output([*start, "/usr/bin/printf", r"%s\0", b"", written], env={})
    assert printed == b"\0" + filled + b"\0"


def test_the_program_takes_the_place_of_the_launcher(tmp_path):
    program = tmp_path / "a=b"
    program.symlink_to("/bin/sh")
    assert launch(tmp_path, {}, program=[program, "-c", "exit 42"]).returncode == 42
    assert launch(tmp_path, {}, program=[program, "-c", "kill -9 $$"]).returncode == -signal.SIGKILL
    assert launch(tmp_path, {}, program=["/no/such/program"]).returncode == 127


def add_recorder(scenario, name, **fields):
    """Add a job that copies its variables, with no interpreter that could change them."""
    job = scenario.add(name, **{"executable": GenericWorkflowExec("cp", "/bin/cp")} | fields)
    job.arguments = f"/proc/self/environ {scenario.record(name)}"


def queue_log_per_job(pool, scenario):
    """Return the bytes that the schedd logged for a run, with its DAGMans, for each job."""
    ads = scenario.history()
    clusters = {ad["ClusterId"] for ad in ads}
    size = 0
    for line in (pool.directory / "spool" / "job_queue.log").read_bytes().splitlines():
        record = re.match(rb"10\d (\d+)\.", line)
        if record and int(record[1]) in clusters:
            size += len(line)
    return size / sum(ad["JobUniverse"] == 5 for ad in ads)


MACHINE = """
STARTER_JOB_ENVIRONMENT = "BY_MACHINE=machine BY_BOTH=machine"
DAGMAN_INSERT_SUB_FILE = $ENV(LINES_OF_THE_SITE)
"""


@pytest.fixture
def lines_of_the_site(tmp_path, monkeypatch):
    (tmp_path / "site.txt").write_text("My.FromTheSite = true\n")
    monkeypatch.setenv("LINES_OF_THE_SITE", str(tmp_path / "site.txt"))


@pytest.mark.parametrize("own_pool", [MACHINE], indirect=True, ids=["machine"])
def test_jobs_get_what_getenv_gives_for_a_fraction(lines_of_the_site, own_pool, tmp_path, monkeypatch):
    for name, value in (ONLY_IN_A_FILE | AWKWARD | CONTESTED).items():
        monkeypatch.setenv(name, value)
    own = {"COLOURS": "a;b", "PWD": "/own", "TMPDIR": "/own", "MKL_NUM_THREADS": "3"}
    runs = with_getenv, with_file = Scenario(tmp_path, "getenv"), Scenario(tmp_path, "file")
    for run in runs:
        add_recorder(run, "plain")
        add_recorder(run, "own", environment=own)
        add_recorder(run, "inner", tags={"visit": 1}, profile={"condor": {"getenv": True}})
        run.workflow.add_special_job_ordering({"order": {"labels": "inner", "dimensions": "visit"}})
        run.submit(environmentFile=run is with_file)
    assert [finish(run.path) for run in runs] == ["SUCCEEDED"] * 2

    def comparable(run, job):
        """Return a job's variables, without what differs between any two jobs."""
        seen = variables_in(run.record(job))
        scratch = seen["_CONDOR_SCRATCH_DIR"]
        return {
            name: value.replace(scratch, "<scratch>")
            for name, value in seen.items()
            if not name.upper().startswith(("_CONDOR_", "CONDOR_"))
        }

    for job in ("plain", "own", "inner"):
        assert comparable(with_file, job) == comparable(with_getenv, job) | ONLY_IN_A_FILE
    seen = comparable(with_file, "own")
    assert seen.items() >= (AWKWARD | {"COLOURS": "a;b", "BY_BOTH": "shell", "BY_MACHINE": "machine"}).items()
    assert seen["TMPDIR"].startswith("<scratch>")

    until(lambda: all(len(run.history()) == 5 for run in runs))
    assert [ad["FromTheSite"] for ad in with_file.history() if ad["JobUniverse"] == 7] == [True, True]
    assert not any("LONG=" in ad["Environment"] for ad in with_file.history())
    of_jobs = [ad["Environment"] for ad in with_file.history() if ad["JobUniverse"] == 5]
    assert not any(re.search("CONDOR_ID=|_SESSION=|_ANCESTOR_|_ADDRESS_FILE=", text) for text in of_jobs)
    assert queue_log_per_job(own_pool, with_getenv) > 4 * queue_log_per_job(own_pool, with_file)


@pytest.mark.any_version
def test_a_whole_run_that_is_moved_and_restarted(pool, tmp_path, monkeypatch, caplog):
    scenario = Scenario(tmp_path, "first place")
    for name, value in (ONLY_IN_A_FILE | {"MARK": "first", "TOO_LONG": "x" * 140_000}).items():
        monkeypatch.setenv(name, value)
    scenario.path.mkdir()
    shutil.copy("/bin/cp", scenario.path / "in_run")
    shutil.copyfile("/bin/cp", tmp_path / "not runnable, yet")

    post = f"/bin/cp -f /proc/self/environ {scenario.record('post')}"
    scenario.add("inner", "exit:42,ok", tags={"visit": 1}, post_cmdline=post)
    scenario.add("ladder", "need:256", memory_multiplier=2.0, number_of_retries=2)
    add_recorder(
        scenario, "carried", executable=GenericWorkflowExec("c", f"{tmp_path}/not runnable, yet", True)
    )
    add_recorder(
        scenario, "moved", executable=GenericWorkflowExec("m", f"{scenario.path}/in_run"), after=["inner"]
    )
    add_recorder(scenario, "listed", profile={"condor": {"getenv": "MARK, FROM_*"}})
    scenario.final()
    scenario.workflow.add_special_job_ordering({"order": {"labels": "inner", "dimensions": "visit"}})
    assert scenario.run() == "FAILED"
    assert scenario.memory("ladder") == [128, 256]
    assert report(scenario.path).exit_code_summary["inner"] == [42]
    assert scenario.seen("inner")["env"].items() >= ONLY_IN_A_FILE.items()
    assert variables_in(scenario.record("post"))["MARK"] == "first"
    assert variables_in(scenario.record("carried"))["MARK"] == "first"
    assert variables_in(scenario.record("listed")).keys() & {"MARK", "PYTEST_CURRENT_TEST"} == {"MARK"}
    [of_variables] = caplog.messages
    assert "without them: TOO_LONG (is longer than 128 KiB)." in of_variables

    until(lambda: not scenario.queue())
    scenario.path = scenario.path.rename(tmp_path / "it's moved, $here")
    monkeypatch.setenv("MARK", "second")
    assert scenario.restart() == "SUCCEEDED"
    for job in ("inner", "finalJob"):
        assert [start["env"]["MARK"] for start in scenario.starts(job)] == ["first", "second"]
    assert variables_in(scenario.record("moved"))["MARK"] == "second"
    [file] = [
        path for path in scenario.path.rglob("*") if path.is_file() and b"MARK=second" in path.read_bytes()
    ]
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


@pytest.mark.any_version
def test_the_provisioning_job_is_launched_too(pool, scenario, monkeypatch):
    for name, value in ONLY_IN_A_FILE.items():
        monkeypatch.setenv(name, value)
    record = scenario.record("service")
    provisioning = {
        "provisioningScript": f"#!/bin/bash\nenv -0 > {record}.new && mv {record}.new {record}\n",
        "provisioningScriptConfig": "",
    }
    scenario.add("job", request_cpus=999)
    scenario.submit(provisionResources=True, provisioning=provisioning)
    until(record.exists)
    assert variables_in(record)["FROM_WINDOWS"] == ONLY_IN_A_FILE["FROM_WINDOWS"]
    assert service.cancel(scenario.id)[0]
    assert finish(scenario.path) == "DELETED"


def test_a_list_for_dagman_still_limits_the_variables(pool, scenario, monkeypatch):
    for name in ("WANTED", "UNWANTED", "UNWANTED_THREADS"):
        monkeypatch.setenv(name, "1")
    add_recorder(scenario, "job")
    settings = {"DAGMAN_MANAGER_JOB_APPEND_GETENV": "WANTED"}
    assert scenario.run(wmsConfig=settings) == "SUCCEEDED"
    seen = variables_in(scenario.record("job"))
    assert [name for name in seen if "WANTED" in name] == ["WANTED"]
    assert seen["PATH"] == os.environ["PATH"]


@pytest.mark.any_version
def test_it_is_no_way_round_a_site_that_forbids_getenv(pool, scenario, monkeypatch):
    monkeypatch.setenv("_CONDOR_SUBMIT_ALLOW_GETENV", "false")
    scenario.add("job")
    with pytest.raises(BadInputError, match=r"SUBMIT_ALLOW_GETENV is false.*submit/job.sub would"):
        scenario.submit(wmsConfig={"DAGMAN_MANAGER_JOB_APPEND_GETENV": "*"})
    assert not scenario.queue()
