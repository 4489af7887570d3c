"""Building workflows of probe jobs, and watching them run."""

import contextlib
import json
import os
import pickle
import shlex
import shutil
import subprocess
import sys
import time
import uuid
from collections import Counter
from pathlib import Path

import classad2
import psutil
from click.testing import CliRunner

from lsst.ctrl.bps import (
    BPS_DEFAULTS,
    BPS_SEARCH_ORDER,
    BpsConfig,
    GenericWorkflow,
    GenericWorkflowExec,
    GenericWorkflowJob,
    WmsStates,
)
from lsst.ctrl.bps.htcondor import HTCondorService, condor_history, condor_q
from lsst.ctrl.bps.htcondor.cli.main import main
from lsst.ctrl.bps.htcondor.pool.worker import _plain_ad
from lsst.ctrl.bps.htcondor.sandbox.pipeline import SERVICE_CLASS, find_script

PROBE = Path(__file__).with_name("probe.py")
DATA = Path(__file__).with_name("data")
PATIENCE = int(os.environ.get("BPS_TEST_PATIENCE", 240))
OVER = (WmsStates.SUCCEEDED, WmsStates.FAILED, WmsStates.DELETED)
service = HTCondorService({})

FREQUENT_SAMPLES = """
POLLING_INTERVAL = 1
STARTER_INITIAL_UPDATE_INTERVAL = 1
STARTER_UPDATE_INTERVAL = 1
STARTER_UPDATE_INTERVAL_TIMESLICE = 0.5
PID_SNAPSHOT_INTERVAL = 1
PROCD_MAX_SNAPSHOT_INTERVAL = 1
"""
"""Settings for a pool that must itself hold a job for its memory. By default that can take five minutes."""


def until(condition, seconds=PATIENCE):
    """Return the condition's first true value."""
    end, pause = time.monotonic() + seconds, 0.5
    while not (value := condition()):
        assert time.monotonic() < end, "waited in vain"
        time.sleep(pause)
        # Each look at the queue starts a process, and the tests are short of CPU time.
        pause = min(1.5 * pause, 2)
    return value


def command(*words, check=True, **options):
    """Run bps or one of HTCondor's tools."""
    program = find_script(words[0]) if words[0].startswith("bps") else words[0]
    result = subprocess.run(
        [program, *map(str, words[1:])], capture_output=True, text=True, timeout=400, **options
    )
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


def processes_in(directory, condition=lambda process: True):
    """Return the processes that work in a directory or below it, and meet a condition."""
    found = []
    for process in psutil.process_iter():
        # An older psutil raises FileNotFoundError for a process that is just ending.
        with contextlib.suppress(psutil.Error, FileNotFoundError):
            if Path(process.cwd()).is_relative_to(directory) and condition(process):
                found.append(process)
    return found


def environment_with(name, program):
    """Return one of the virtual environments that scripts/test sets up, which must have a program."""
    environment = Path(__file__).parents[1] / ".venvs" / name
    assert (environment / "bin" / program).exists(), f"{environment} has no {program}. Run scripts/test."
    return environment


def operate(*words, code=0):
    """Run bps-htcondor, and return what it printed."""
    result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def ads(constraint, query=condor_q, **options):
    """Return ads as the plugin's own query gives them."""
    # Tests wait by asking again and again, and HTCondor's tool takes a tenth of the CPU time that we do.
    result = None
    if query is condor_q and not options:
        with contextlib.suppress(OSError):  # Some tests leave it no PATH, or too large an environment.
            words = ["condor_q", "-allusers", "-long", "-constraint", constraint]
            result = command(*words, check=False, errors="replace")
    if result is None or result.returncode:
        return [ad for jobs in query(constraint, **options).values() for ad in jobs.values()]
    return pickle.loads(pickle.dumps([_plain_ad(ad, False) for ad in classad2.parseAds(result.stdout)]))


def report(wms_id, **options):
    runs, message = service.report(str(wms_id), **options)
    assert len(runs) == 1, message
    return runs[0]


def states(wms_id):
    return {job.name: job.state.name for job in report(wms_id).jobs}


def finish(path):
    """Wait for a run's end, and return its state's name."""
    return until(lambda: (state := service.get_status(str(path))[0]) in OVER and state.name)


def in_one_job(tasks):
    """Return the settings that cluster all quanta of some tasks. A real job takes seconds to start."""
    return {
        "clusterAlgorithm": "lsst.ctrl.bps.quantum_clustering_funcs.dimension_clustering",
        "cluster": {"step1": {"pipetasks": tasks, "dimensions": "instrument"}},
    }


def recorded(name, directory):
    """Return a copy of a recorded run."""
    return Path(shutil.copytree(DATA / name, directory / Path(name).name))


class Scenario:
    """One workflow, with a name and an operator of its own."""

    def __init__(self, directory, run="run"):
        self.name = f"run_{uuid.uuid4().hex[:8]}"
        self.directory = directory
        self.path = directory / run
        self.records = directory / f"records_{self.name}"
        self.records.mkdir(parents=True)
        self.workflow = GenericWorkflow(self.name)
        self.workflow.run_attrs.update(
            bps_isjob="True", bps_run=self.name, bps_operator=self.name, bps_runsite="here"
        )
        self.workflow.run_attrs.update(bps_project="tests", bps_campaign="all", bps_payload="probes")

    def record(self, name):
        return self.records / uuid.uuid5(uuid.NAMESPACE_OID, name).hex

    def make(self, name, plan="ok", arguments="", label=None, **fields):
        words = shlex.join(["-IS", "-Xutf8", str(PROBE), str(self.record(name)), plan])
        if "use:" in plan or "overdraw:" in plan:  # The slot is the limit, so do not take over a larger one.
            fields.setdefault(
                "profile",
                {"condor": {"requirements": "PartitionableSlot ?: Memory <= quantize(RequestMemory, {128})"}},
            )
        label = label or name.split("_")[0]
        defaults = {
            "executable": GenericWorkflowExec("python", sys.executable),
            "arguments": f"{words} {arguments}",
            "request_memory": 128,
            "quanta_counts": Counter({label: 1}),
        }
        return GenericWorkflowJob(name, label, **defaults | fields)

    def add(self, name, plan="ok", after=(), **fields):
        job = self.make(name, plan, **fields)
        self.workflow.add_job(job, parent_names=list(after))
        return job

    def final(self, plan="ok", **fields):
        self.workflow.add_final(self.make("finalJob", plan, **fields))

    def config(self, **settings):
        base = {
            "computeSite": "here",
            "submitPath": str(self.path),
            "bps_defined": {"timestamp": "20260102T030405Z"},
        }
        return BpsConfig(base | settings, BPS_SEARCH_ORDER, BPS_DEFAULTS, SERVICE_CLASS)

    def prepare(self, **settings):
        config = self.config(**settings)
        self.prepared = HTCondorService(config).prepare(config, self.workflow, str(self.path))
        return self.prepared

    def submit(self, **settings):
        service.submit(self.prepare(**settings))
        self.id = self.prepared.run_id
        return self.id

    def run(self, **settings):
        self.submit(**settings)
        return finish(self.path)

    def restart(self):
        new_id, _, message = service.restart(str(self.path))
        assert new_id, message
        return finish(self.path)

    def starts(self, name):
        """Return what the job saw at each of its starts."""
        path = self.record(name)
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [json.loads(line) for line in lines]

    def seen(self, name):
        (start,) = self.starts(name)
        return start

    def memory(self, name):
        return [int(start["ad"]["RequestMemory"]) for start in self.starts(name)]

    def release(self, name):
        """Let a job whose plan is "wait" end."""
        Path(f"{self.record(name)}.go").touch()

    def constraint(self, name=None):
        return f'bps_run == "{self.name}"' + (f' && bps_job_name == "{name}"' if name else "")

    def queue(self, name=None, **options):
        return ads(self.constraint(name), **options)

    def history(self, name=None):
        return ads(self.constraint(name), condor_history)

    def states(self):
        return states(self.path)

    def listing(self):
        return sorted(os.path.relpath(p, self.path) for p in self.path.rglob("*") if p.is_file())
