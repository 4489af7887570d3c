"""One seed: a pool, a run on it, and what is done to both."""

import os
import shutil
import tempfile
import time
import traceback
from collections import Counter
from contextlib import suppress
from pathlib import Path
from random import Random

import psutil
from breakable_pool import BreakablePool
from support import OVER, PATIENCE, Scenario, command, operate, report, service

from lsst.ctrl.bps.htcondor.sandbox.pool import free_port

from . import plan
from .checks import Fault, find_faults
from .evidence import (
    COULD_NOT_START,
    Ending,
    died_of_late_success,
    find_twins,
    parse_record,
    read_logs,
    without_twins,
)

POOL_CONFIG = """
DAEMON_LIST = MASTER, COLLECTOR, NEGOTIATOR, SCHEDD, STARTD
DAGMAN_USE_STRICT = 1
NUM_CPUS = 12

# Get over a killed process in seconds. By default these waits take from 5 to 40 minutes.
SCHEDULER_UNIVERSE_COOL_DOWN_DURATION = 2
JOB_DEFAULT_LEASE_DURATION = 20
RECONNECT_BACKOFF_CEILING = 2
MATCH_TIMEOUT = 10
REQUEST_CLAIM_TIMEOUT = 10
ALIVE_INTERVAL = 5
MAX_CLAIM_ALIVES_MISSED = 4

# Measure the jobs less often, which would otherwise take most of the CPU time.
PID_SNAPSHOT_INTERVAL = 4
PROCD_MAX_SNAPSHOT_INTERVAL = 4
STARTER_UPDATE_INTERVAL = 4

# Keep all that the daemons say, for a seed that fails.
MAX_DEFAULT_LOG = 100 Mb
"""


class SeedFailed(Exception):
    """The faults of an attempt. The seed stops there, so that its directory shows them."""

    def __init__(self, faults):
        super().__init__("\n".join(map(str, faults)))


class ChaosRun:
    """A run on a pool that this process's environment leads to."""

    def __init__(self, pool, directory, seed, width):
        self.pool = pool
        self.directory = directory
        self.random = Random(seed)
        self.jobs = plan.make_jobs(self.random, width)
        # The victims have a generator of their own, as the number of its draws depends on timing.
        self.victims = Random(seed)
        self.scenario = Scenario(directory)
        self.path = self.scenario.path
        # The faults of HTCondor's own that the checks have excused.
        self.twins = set()
        self.false_starts = set()
        self.dagman_deaths = 0
        (directory / "tried").mkdir()
        (directory / "record").touch()

    def record(self):
        return parse_record((self.directory / "record").read_text())

    def note(self, kind, name="run", value=None):
        """Add a line to the record. Its value is by default the time, by which to find it in the logs."""
        with open(self.directory / "record", "a") as stream:
            stream.write(f"{kind} {name} 0 {value or time.strftime('%H:%M:%S')}\n")

    def wait_for(self, what, condition):
        """Return a condition's first true value. The seed fails if the jobs do nothing for a long time."""
        size = None
        while not (value := condition()):
            new_size = (self.directory / "record").stat().st_size
            if new_size != size:
                size, deadline = new_size, time.monotonic() + PATIENCE
            if time.monotonic() > deadline:
                (self.directory / "queue").write_text(command("condor_q", "-long", check=False).stdout)
                raise SeedFailed([Fault("end", "the run", f"it stood still while we waited for {what}")])
            time.sleep(0.5)
        return value

    def let_it_work(self, lines):
        """Wait for the record to grow by some lines, or for some seconds if there is not that much to do."""
        goal, deadline = len(self.record()) + lines, time.monotonic() + 5
        self.wait_for("progress", lambda: len(self.record()) >= goal or time.monotonic() > deadline)

    def queue(self, constraint="true"):
        """Return the clusters in the queue, or None if the schedd does not answer."""
        answer = command("condor_q", "-constraint", constraint, "-af", "ClusterId", check=False)
        return answer.stdout.split() if answer.returncode == 0 else None

    # Killing processes.

    def processes(self, program):
        """Return the live processes of a program that descend from this pool's keeper."""
        keeper = psutil.Process(self.pool.pid("master")).parent()
        found = []
        for process in keeper.children(recursive=True):
            with suppress(psutil.Error):
                # A daemon forks helpers, which have its name too.
                is_helper = process.parent().exe() == process.exe()
                if Path(process.exe()).name == f"condor_{program}" and not is_helper:
                    found.append(process)
        return sorted(found, key=lambda process: process.pid)

    def kill(self, program, choose):
        """Send SIGKILL to those processes of a program that ``choose`` picks from a list."""

        def hit():
            candidates = self.processes(program)
            killed = []
            for process in choose(candidates) if candidates else []:
                with suppress(psutil.NoSuchProcess):
                    process.kill()  # psutil makes sure that the id has not gone to another process.
                    killed.append(process)
            return killed

        self.wait_for(f"a {program} to kill", hit)
        self.note("kill", program)

    def some(self, candidates):
        return self.victims.sample(candidates, (len(candidates) + 1) // 2)

    def kill_schedd(self):
        self.kill("schedd", list)

    def kill_startd(self):
        self.kill("startd", list)

    def kill_shadows(self):
        self.kill("shadow", self.some)

    def kill_some_dagmans(self):
        self.kill("dagman", self.some)

    def kill_all_dagmans(self):
        self.kill("dagman", list)

    # What an operator does.

    def vacate(self):
        def hit():
            running = self.queue("JobUniverse == 5 && JobStatus == 2")
            return (
                running and "vacated" in command("condor_vacate_job", *self.some(running), check=False).stdout
            )

        self.wait_for("a job to vacate", hit)
        self.note("vacate")

    def tune(self):
        states = {job.name: job.state.name for job in report(self.path).jobs}
        # A label whose jobs have all succeeded cannot be tuned. One with a failed job is safe from that.
        failing = {self.jobs[name].label for name, state in states.items() if state == "FAILED"}
        label = self.victims.choice([each for each in plan.TUNABLE_LABELS if each in {"climb", *failing}])
        memory = self.random.choice([160, 256, 320])
        self.note("tune", label, memory)
        operate("tune", self.path, "--label", label, "--memory", memory)
        self.note("tuned", label, memory)

    def pause(self):
        """Pause the run, and wait for the jobs that can end. DAGMan has then missed their ends."""
        self.note("pause")
        operate("pause", self.path)
        self.let_it_work(10)

    def pause_and_resume(self):
        self.pause()
        meanwhile = self.random.choice([None, self.tune, self.kill_schedd])
        if meanwhile:
            meanwhile()
        self.note("resume")
        operate("resume", self.path)

    def cancel_and_restart(self):
        self.note("cancel")
        for job_id in service.list_submitted_jobs(str(self.path)):
            was_removed, message = service.cancel(job_id)
            assert was_removed or "Only the final job" in message, message
        self.finish_attempt()
        self.restart()

    def cancel_while_paused(self):
        self.pause()
        self.cancel_and_restart()

    def restart(self):
        self.note("restart")
        new_id, _, message = service.restart(str(self.path))
        assert new_id, message

    # The course of a seed.

    def finish_attempt(self):
        """Wait for an attempt to end, and check it. Return the state of the run."""
        self.wait_for("its end", lambda: service.get_status(str(self.path))[0] in OVER)
        self.wait_for("its jobs to leave the queue", lambda: self.queue() == [])
        run = report(self.path)
        job_states = [(job.name, job.state.name) for job in run.jobs]
        self.note("ended", value=run.state.name)
        dagman_died = died_of_late_success(next(self.path.glob("*.dagman.out")).read_text())
        self.dagman_deaths += dagman_died
        logged = read_logs(self.path)
        self.false_starts = logged.false_starts
        self.twins = find_twins(self.record(), logged)
        record = without_twins(self.record(), self.twins)
        ending = Ending(record, logged, run.state.name, job_states, dagman_died)
        faults = find_faults(self.jobs, ending)
        if faults:
            raise SeedFailed(faults)
        return ending.run_state

    def has_started(self, name):
        return any(line.kind == "start" and line.name == name for line in self.record())

    def go(self, rounds):
        """Run the workflow to its success, and do each kind of harm ``rounds`` times on the way."""
        harms = [self.kill_schedd, self.kill_startd, self.kill_shadows, self.kill_some_dagmans]
        harms += [self.vacate, self.tune, self.pause_and_resume]
        steps = [*harms * rounds, self.cancel_and_restart, self.cancel_while_paused]
        self.random.shuffle(steps)
        # A job writes about two lines, so this spreads the steps over the workflow.
        mean_gap = 2 * len(self.jobs) // len(steps)

        plan.fill(self.scenario, self.jobs)
        self.scenario.submit(releaseExpr=f"HoldReasonCode == {COULD_NOT_START}")
        for step in steps:
            self.let_it_work(self.random.randint(1, 2 * mean_gap))
            step()

        # Whatever the order was, DAGMan has to recover once after it has skipped a group.
        self.wait_for("the last group", lambda: self.has_started("loose_2a"))
        self.kill_all_dagmans()
        (self.directory / "calm").touch()
        self.finish_attempt()

        (self.directory / "mended").touch()
        self.restart()
        state = self.finish_attempt()
        if state != "SUCCEEDED":
            raise SeedFailed([Fault("end", "the run", f"it is {state}, though all of its jobs were mended")])

    def summary(self):
        kinds = Counter(line.kind for line in self.record())
        return (
            f"{len(self.jobs)} jobs, {kinds['start']} tries, {kinds['kill']} kills,"
            f" {kinds['ended']} attempts."
            f" Excused: twins {len(self.twins)}, false starts {len(self.false_starts)},"
            f" deaths of DAGMan {self.dagman_deaths}"
        )


def run_seed(seed, directory, daemons, is_short):
    """Run a seed and return a summary, or raise. This takes over the environment of the process."""
    width, rounds = (12, 1) if is_short else (64, 2)
    # A startd that comes back on the same port can tell the shadows at once that their jobs are gone.
    config = f"{POOL_CONFIG}STARTD_ARGS = -p {free_port()}\n"
    with BreakablePool(directory / "pool", config, daemons) as pool:
        os.environ.update(pool.env)
        run = ChaosRun(pool, directory, seed, width)
        run.go(rounds)
        return run.summary()


def try_seed(seed, parent_directory, daemons, is_short):
    """Run a seed in a new directory, which stays if it fails. Return whether it passed, and what to print."""
    directory = Path(tempfile.mkdtemp(prefix=f"bps-chaos-{seed}-", dir=parent_directory))
    start = time.monotonic()
    try:
        summary = run_seed(seed, directory, daemons, is_short)
    except SeedFailed as error:
        problem = str(error)
    except Exception:
        problem = traceback.format_exc().rstrip()
    else:
        shutil.rmtree(directory)
        return True, f"Seed {seed} passed in {time.monotonic() - start:.0f} s: {summary}."
    return False, f"Seed {seed} FAILED after {time.monotonic() - start:.0f} s. See {directory}\n{problem}"
