"""The harm that a seed does to its pool, and how it tells that the pool has not got over it."""

import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil
from support import command

CANARY_SECONDS = 90


def queue(constraint="true"):
    """Return the clusters in the queue, or None if the schedd does not answer."""
    answer = command("condor_q", "-constraint", constraint, "-af", "ClusterId", check=False)
    return [int(word) for word in answer.stdout.split()] if answer.returncode == 0 else None


def runs_a_canary(directory, seconds=CANARY_SECONDS):
    """Say whether the pool runs a job that has nothing to do with the plugin, from its start to its end."""
    log = directory / "canary.log"
    description = f"executable = /bin/true\nrequest_memory = 1\nlog = {log}\nqueue\n"
    deadline = time.monotonic() + seconds
    is_submitted = False
    while time.monotonic() < deadline:
        if not is_submitted:  # A schedd that was killed may be on its way back.
            with suppress(subprocess.TimeoutExpired):
                options = {"input": description, "text": True, "capture_output": True, "timeout": seconds}
                is_submitted = subprocess.run(["condor_submit", "-"], **options).returncode == 0
        elif log.exists() and "Job terminated" in log.read_text():
            return True
        time.sleep(0.5)
    return False


class Harm:
    """Signals a pool's processes, vacates its jobs, and makes outages. ``random`` picks the victims."""

    def __init__(self, pool, record, random):
        self.pool = pool
        self.record = record
        self.random = random

    def _processes(self, program):
        """Return the live processes of a program that descend from this pool's keeper."""
        keeper = psutil.Process(self.pool.pid("master")).parent()
        found = []
        for process in keeper.children(recursive=True):
            with suppress(psutil.Error):
                # A daemon forks helpers, which have its name too.
                is_helper = process.parent().exe() == process.exe()
                is_it = Path(process.exe()).name == f"condor_{program}"
                if (is_it or f"lsst.ctrl.bps.htcondor.{program}" in process.cmdline()) and not is_helper:
                    found.append(process)
        return sorted(found, key=lambda process: process.pid)

    def _kill(self, program, choose):
        """Send SIGKILL to those processes of a program that ``choose`` picks from a list."""

        def hit():
            candidates = self._processes(program)
            killed = []
            for process in choose(candidates) if candidates else []:
                with suppress(psutil.NoSuchProcess):
                    process.kill()  # psutil makes sure that the id has not gone to another process.
                    killed.append(process)
            return killed

        self.record.wait_for(f"a {program} to kill", hit)
        self.record.note("kill", program)

    def _some(self, candidates):
        return self.random.sample(candidates, (len(candidates) + 1) // 2)

    def kill_schedd(self):
        self._kill("schedd", list)

    def kill_startd(self):
        self._kill("startd", list)

    def kill_shadows(self):
        self._kill("shadow", self._some)

    def kill_some_dagmans(self):
        self._kill("dagman", self._some)

    def kill_all_dagmans(self):
        self._kill("dagman", list)

    def kill_supervisor(self):
        self._kill("supervisor", list)

    def freeze_supervisor(self):
        """Stop the supervisor's process, and return it."""
        [process] = self.record.wait_for("a supervisor to freeze", lambda: self._processes("supervisor"))
        process.suspend()
        self.record.note("freeze", "supervisor")
        return process

    def begin_outage(self, seconds):
        """Take the jobs' file system away. It comes back by itself, perhaps during later steps."""
        flag = self.record.path.with_name("outage")
        flag.touch()
        self.record.note("outage")
        timer = threading.Timer(seconds, flag.unlink, [True])
        timer.daemon = True
        timer.start()

    def vacate(self):
        def hit():
            running = queue("JobUniverse == 5 && JobStatus == 2")
            return (
                running
                and "vacated" in command("condor_vacate_job", *self._some(running), check=False).stdout
            )

        self.record.wait_for("a job to vacate", hit)
        self.record.note("vacate")
