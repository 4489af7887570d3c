"""The monitor around real jobs: what it measures, what it keeps, and that the job cannot tell."""

import json
import shlex
import signal
import subprocess
from pathlib import Path
from urllib.parse import unquote

import psutil
import pytest
from support import Scenario, finish, operate, report, service, until
from workloads import BLOCK, BLOCKS

from lsst.ctrl.bps import GenericWorkflowExec
from lsst.ctrl.bps.htcondor.analysis import open_run
from lsst.ctrl.bps.htcondor.monitor import interface

WORKLOADS = Path(__file__).with_name("workloads.py")


def add_script(scenario, name, script, **fields):
    path = scenario.directory / f"{name}.sh"
    path.write_text(f"#!/bin/bash\ncd_here() {{ cd {scenario.directory}; }}\n{script}\n")
    path.chmod(0o755)
    job = scenario.add(name, executable=GenericWorkflowExec(name, str(path)), **fields)
    job.arguments = "'a b' '' é"


def tries(scenario):
    return {job.node.name: job.tries for job in open_run(scenario.path).jobs}


def warnings(scenario):
    return str(report(scenario.path).specific_info or "")


@pytest.mark.slow
@pytest.mark.any_version
def test_peaks_are_true_and_a_failure_has_its_error(pool, scenario):
    for work in BLOCKS:
        job = scenario.add(f"a_{work.__name__}", request_memory=1024)
        job.arguments = shlex.join(["-IS", str(WORKLOADS), work.__name__])
    scenario.add("bad", "exit:3")
    assert scenario.run() == "FAILED"
    measured = tries(scenario)
    [failure] = measured.pop("bad")
    assert failure.measurement.error.startswith("RuntimeError: planned failure number")

    peaks = {work.__name__: measured[f"a_{work.__name__}"][0].peak for work in BLOCKS}
    # Python itself has 12 MiB.
    true = {work.__name__: blocks * (BLOCK >> 20) + 12 for work, blocks in BLOCKS.items()}
    assert peaks == pytest.approx(true, rel=0.1)
    assert all(0.01 < each.cpu_seconds <= each.seconds + 1 for [each] in measured.values())
    assert "monitor" not in warnings(scenario)

    # The error is still known when the output is not.
    [output] = scenario.path.glob("jobs/bad/*.out")
    output.unlink()
    assert "RuntimeError: planned failure" in operate("why", scenario.path)


SELF_PORTRAIT = r"""
{
    printf '%q\n' "$@"
    tr '\0' '\n' < /proc/$$/environ | grep -v '^_CONDOR_ANC\|^_CONDOR_SLOT\|^_CHIRP' | sort
    for file in /proc/$$/fd/* /proc/$$/cwd; do readlink "$file"; done | grep -v '\.sh$\|^pipe'
    grep '^SigIgn\|^Umask' /proc/$$/status
    grep '^SigBlk' /proc/self/status
    cat /proc/$$/limits /proc/$$/oom_score_adj
    [ "$(cut -d ' ' -f 5,6 /proc/$$/stat)" = "$$ $$" ] && echo leads its session
} | sed -E 's/dir_[0-9]+/dir/g; s/(Ad|ad)\.[0-9]+//'
"""
ENDINGS = {"exit": "exit 143", "term": "kill -TERM $$", "segv": "kill -SEGV $$", "group": "kill -INT 0"}
MODES = {
    "usual": {},
    "shell": {"bpsMakeCommand": False, "payloadCommand": "{gwjobExports} exec {gwjobCommand}"},
    "shared": {"profile": {"condor": {"should_transfer_files": "NO"}}},
}


@pytest.mark.slow
def test_a_job_cannot_tell_that_it_is_monitored(pool, scenario, monkeypatch):
    monkeypatch.setenv("not.a-name", "x")
    scripts = {**dict.fromkeys(MODES, SELF_PORTRAIT), **ENDINGS}
    settings = {}
    for name, script in scripts.items():
        for label, is_on in ((f"{name}On", True), (f"{name}Off", False)):
            own = {"PYTHONHOME": "/none", "PYTHONPATH": "/none", "LD_LIBRARY_PATH": "/none"}
            add_script(scenario, label, script, environment=own)
            settings[label] = {"monitorJobs": is_on, **MODES.get(name, {})}
    scenario.submit(pipetask=settings)
    assert finish(scenario.path) == "FAILED"

    jobs = {job.node.name: job for job in open_run(scenario.path).jobs}
    for name in scripts:
        on, off = jobs[f"{name}On"], jobs[f"{name}Off"]
        assert (on.state, on.exit) == (off.state, off.exit), name
        assert (on.tries[0].measurement.exit, off.tries[0].measurement) == (off.exit, None), name
    for name in MODES:
        on, off = (Path(jobs[name + each].output_file()).read_text() for each in ("On", "Off"))
        assert "leads its session" in off
        assert "PYTHONPATH=/none" in off
        own_paths = ("_CONDOR_CHIRP_CONFIG", "_CONDOR_JOB_PIDS", "CONDOR_STARTER_PID")
        on, off = (
            [line for line in text.splitlines() if not line.startswith(own_paths) and name not in line]
            for text in (on, off)
        )
        assert on == off, name
    assert "monitor" not in warnings(scenario)


STARTED = "lsst.pipe.base INFO: Preparing execution of quantum for label=isr dataId={visit: 42}."


def processes_of(scenario, name):
    """Return the monitor of a running job, and all below it."""
    job = psutil.Process(
        int(until(lambda: (path := scenario.directory / f"{name}.pid").exists() and path.read_text()))
    )
    assert "bps_monitor.py" in job.parent().cmdline()
    return [job.parent(), job, *job.children(recursive=True)]


@pytest.mark.slow
def test_a_stopped_job_leaves_its_output(pool, scenario):
    wait = "sleep 300 & wait"
    # Its first lines use up the copies that need no reason.
    chatter = "for n in 1 2 3 4; do echo line $n; sleep 0.5; done"
    add_script(
        scenario,
        "cancelled",
        f"trap 'sleep 3; echo goodbye; exit 5' TERM; {chatter}; cd_here; echo $$ > cancelled.pid; {wait}",
    )
    once = "cd_here; [ -e once ] || { touch once; echo 'Error: of the first try'; exit 3; }"
    for name in ("evicted", "sharing"):
        script = f"{once.replace('once', f'{name}.once')}; echo '{STARTED}'; echo $$ > {name}.pid; {wait}"
        add_script(scenario, name, script, number_of_retries=1)
    scenario.submit(pipetask={"sharing": {"overwriteJobFiles": True}})

    def output(name, *options):
        return operate("show", scenario.path, name, "--log", *options)

    processes_of(scenario, "cancelled")
    for name in ("evicted", "sharing"):
        processes_of(scenario, name)
        until(
            lambda name=name: any(
                "visit" in path.read_text() for path in scenario.path.glob(f"jobs/{name}/*.out")
            )
        )
    # This kills the monitor together with its job, as a cgroup does.
    subprocess.run(
        ["condor_qedit", "-const", scenario.constraint("evicted"), "Requirements", "false"], check=True
    )
    subprocess.run(["condor_vacate_job", "-fast", "-const", scenario.constraint("evicted")], check=True)
    until(lambda: scenario.states()["evicted"] == "PENDING")
    for job in service.list_submitted_jobs(str(scenario.path)):
        service.cancel(job)
    assert finish(scenario.path) == "DELETED"
    until(lambda: not scenario.queue("cancelled"))  # The run does not wait for a job that is slow to stop.

    assert "line 1\nline 2\nline 3\nline 4\ngoodbye\n" in output("cancelled")
    for name in ("evicted", "sharing"):
        assert STARTED in output(name)
        assert "first try" not in output(name)
    assert "first try" in output("evicted", "--try", 1)
    history = json.loads(operate("show", scenario.path, "sharing", "--json"))["history"]
    assert [each["error"] for each in history] == ["Error: of the first try", None]


@pytest.mark.slow
@pytest.mark.parametrize(
    "own_pool", ["MASTER_BACKOFF_CONSTANT = 5\nMASTER_BACKOFF_CEILING = 5"], indirect=True
)
def test_a_job_that_prints_outlives_its_shadow_and_runs_without_chirp(own_pool, tmp_path):
    """The starter would die of a request to open a file, if the monitor made one while it is cut off."""
    scenario = Scenario(tmp_path)
    steps = "for word in first second; do until [ -e $word ]; do sleep 0.2; done; echo $word; done"
    add_script(scenario, "a", f"cd_here; echo $$ >> a.pid; {steps}")
    scenario.add("b", after=["a"])
    scenario.submit()
    processes_of(scenario, "a")

    schedd = psutil.Process(own_pool.pid("schedd"))
    for process in [schedd, *schedd.children(recursive=True)]:
        process.send_signal(signal.SIGKILL)
    (tmp_path / "first").touch()
    until(
        lambda: "RPC error" in "".join(p.read_text() for p in own_pool.directory.glob("log/StarterLog.slot*"))
    )
    until(lambda: "reconnected" in "".join(path.read_text() for path in scenario.path.glob("jobs/a/*.log")))

    with open(own_pool.directory / "condor_config", "a") as config:
        config.write("ENABLE_CHIRP = false\n")  # Each new starter reads this.
    (tmp_path / "second").touch()
    assert finish(scenario.path) == "SUCCEEDED"
    assert {name: [bool(each.peak) for each in own] for name, own in tries(scenario).items()} == {
        "a": [True],
        "b": [False],
    }
    assert operate("show", scenario.path, "a", "--log") == "first\nsecond\n"
    assert "The monitor did not report on 1 try, of b." in warnings(scenario)


@pytest.mark.slow
@pytest.mark.parametrize(
    "own_pool", ["MASTER_BACKOFF_CONSTANT = 5\nMASTER_BACKOFF_CEILING = 5"], indirect=True
)
def test_each_matched_try_reaches_the_ad_without_a_schedd_or_delayed_updates(own_pool, tmp_path):
    scenario = Scenario(tmp_path)
    wait = "cd_here; echo $$ >> pids; until [ -e go$(wc -l < pids) ]; do sleep 0.2; done"
    error = 'Error: "a\\b" (é): Stale file handle'
    profile = {"condor": {f"+{interface.KNOWS_OUTAGES}": True}}
    add_script(scenario, "a", f"{wait}; echo '{error}' >&2; exit 3", number_of_retries=2, profile=profile)
    scenario.submit()

    def end_try(number, setting_for_next):
        with open(own_pool.directory / "condor_config", "a") as config:
            config.write(f"{setting_for_next}\n")  # Each new starter reads this.
        (tmp_path / f"go{number}").touch()
        until(lambda: len((tmp_path / "pids").read_text().split()) > number)

    until((tmp_path / "pids").exists)
    schedd = psutil.Process(own_pool.pid("schedd"))
    for process in [schedd, *schedd.children(recursive=True)]:
        process.send_signal(signal.SIGKILL)
    end_try(1, "CHIRP_DELAYED_UPDATE_PREFIX = Other*")
    end_try(2, "CHIRP_DELAYED_UPDATE_PREFIX = Chirp*\nENABLE_CHIRP_DELAYED = false")
    (tmp_path / "go3").touch()
    assert finish(scenario.path) == "FAILED"

    [ad] = until(lambda: scenario.history("a"))
    names = (interface.EXIT, interface.IN_A_ROW, interface.TOTAL, interface.COUNTS, interface.HUNG)
    assert [ad[name] for name in names] == [3, 3, 3, [3], False]
    assert (
        ad["QDate"]
        <= ad[interface.SINCE]
        < ad[interface.SINCE] + ad[interface.LASTED]
        <= ad["CompletionDate"]
    )
    assert unquote(ad[interface.ERROR]) == error
    assert [each.measurement.error for each in tries(scenario)["a"]] == [error] * 3
