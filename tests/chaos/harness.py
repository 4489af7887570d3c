"""One seed: a pool, a run on it, and the order of what is done to both."""

import enum
import os
import shutil
import tempfile
import time
import traceback
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path
from random import Random

import psutil
from breakable_pool import BreakablePool
from support import OVER, Scenario, command, operate, report, service

from lsst.ctrl.bps.htcondor.sandbox.pool import free_port

from . import choices, plan
from .checks import Fault, find_faults
from .command_process import Point
from .commands import PAUSE, RESTART, RESUME, Commands, Request
from .evidence import COULD_NOT_START, Ending, died_of_late_success, find_twins, read_logs, without_twins
from .harm import Harm, queue, runs_a_canary
from .record import Record, SeedFailed, fail_on

POOL_CONFIG = """
DAEMON_LIST = MASTER, COLLECTOR, NEGOTIATOR, SCHEDD, STARTD
DAGMAN_USE_STRICT = 1
NUM_CPUS = 16

# Get over a killed process in seconds. By default these waits take from 5 to 40 minutes.
SCHEDULER_UNIVERSE_COOL_DOWN_DURATION = 2
JOB_DEFAULT_LEASE_DURATION = 20
RECONNECT_BACKOFF_CEILING = 2
MATCH_TIMEOUT = 10
REQUEST_CLAIM_TIMEOUT = 10
ALIVE_INTERVAL = 5
MAX_CLAIM_ALIVES_MISSED = 4

# The pool itself must hold a swelling job. With its default sampling, that can take five minutes.
PID_SNAPSHOT_INTERVAL = 4
PROCD_MAX_SNAPSHOT_INTERVAL = 4
STARTER_UPDATE_INTERVAL = 4

# Keep all that the daemons say, for a seed that fails.
MAX_DEFAULT_LOG = 100 Mb
"""

SICK_MACHINE = f"""
DAEMON_LIST = $(DAEMON_LIST), STARTD2
STARTD2 = $(STARTD)
STARTD2_ENVIRONMENT = "_CONDOR_NETWORK_HOSTNAME=sick _CONDOR_STARTER_JOB_ENVIRONMENT=SICK=1"
STARTD2.STARTD_LOG = $(LOG)/StartLog2
STARTD2.STARTD_ADDRESS_FILE = $(LOG)/.startd2_address
STARTD2.EXECUTE = $(LOCAL_DIR)/execute2
STARTD2.NUM_CPUS = 2
STARTD2.START = !stringListMember(TARGET.bps_job_label ?: "", "{",".join(plan.OFF_THE_SICK_MACHINE)}")
"""

MANNERS = {"plain": 2, "killed": 6, "overlapped": 1, "raced": 1}
"""The ways to give a command, and how often each is taken."""

# A retry, a skip, a tune or a restart that stands here is surely at work.
FIRST_RENAME = Point("rename", 1)


class Verdict(enum.Enum):
    """What came of a seed, in the words that are printed."""

    PASSED = "passed"
    FAILED = "FAILED"
    NONE = "had no verdict"


class PoolFroze(Exception):
    """The pool runs no job at all, so what became of the run says nothing about the plugin."""


class ChaosRun:
    """A run on a pool that this process's environment leads to."""

    def __init__(self, pool, directory, seed, is_short):
        self.directory = directory
        self.is_short = is_short
        self.random = Random(seed)
        self.jobs = plan.make_jobs(self.random, *((10, 2) if is_short else (24, 7)))
        self.scenario = Scenario(directory)
        self.path = self.scenario.path
        self.record = Record(directory / "record")
        self.commands = Commands(self.path, self.jobs, self.record)
        # The victims have a generator of their own, as the number of its draws depends on timing.
        self.victims = Random(seed)
        self.harm = Harm(pool, self.record, self.victims)
        # The faults of HTCondor's own that the checks have excused.
        self.twins = set()
        self.false_starts = set()
        self.cut_off = set()
        self.dagman_deaths = 0
        for name in ("tried", "mended", "open"):
            (directory / name).mkdir()

    def mend(self, names):
        for name in names:
            (self.directory / "mended" / name).touch()

    def toss(self):
        return self.random.random() < 0.5

    # The requests. They depend on the states of the jobs.

    def a_retry(self, in_group=False):
        """Return the retry of some failed jobs, most of which are mended for it."""
        choose = partial(choices.retry, self.victims, self.jobs)
        request = self.record.wait_for(
            "a job to fail", lambda: choose(self.commands.look(), self.commands.skipped, in_group)
        )
        self.mend(
            name for name in request.subjects if name != plan.NEVER_MENDED and self.victims.random() < 0.7
        )
        return request

    def a_skip(self, kind=None, in_group=False):
        kind = kind or self.random.choice(list(choices.SKIPS))
        states = self.commands.look()
        return choices.skip(
            self.victims, self.jobs, states, self.commands.skipped, kind, in_group, self.toss()
        )

    def a_tune(self, *settings):
        return choices.tune(self.random, *settings or self.random.sample(list(choices.TUNES), 2))

    def can_be_undone(self, name):
        """Say whether a skipped job has no dependant that has started or is skipped itself."""
        behind = plan.dependants(self.jobs, name)
        return not any(self.record.has_started(each) or each in self.commands.skipped for each in behind)

    # What an operator does to a live run.

    def a_rival(self, request, is_overlapped):
        """Return another kind of request, for other jobs."""
        rivals = [self.a_skip(), self.a_tune(), RESUME, *[PAUSE] * is_overlapped]
        if retry := choices.retry(self.victims, self.jobs, self.commands.look(), self.commands.skipped):
            rivals.append(retry)
        subjects = set(request.subjects)
        return self.victims.choice(
            [
                each
                for each in rivals
                if each.command != request.command and subjects.isdisjoint(each.subjects)
            ]
        )

    def give(self, request, manner=None):
        """Give a live run a retry, a skip or a tune."""
        manner = manner or self.random.choices(list(MANNERS), list(MANNERS.values()))[0]
        if manner == "killed":
            following = self.random.choice([RESUME, request, self.a_tune("memory")])
            if following.command == "tune" == request.command:
                following = request
            self.commands.kill_in_live_run(request, choices.point(self.random, request.command), following)
        elif manner == "plain" or self.commands.is_paused:
            self.commands.run(request)
        elif manner == "overlapped":
            self.commands.race(request, self.a_rival(request, True), FIRST_RENAME)
        else:
            self.commands.race(request, self.a_rival(request, False))

    def retry(self, in_group=False):
        self.give(self.a_retry(in_group))

    def skip(self, kind=None, in_group=False):
        self.give(self.a_skip(kind, in_group))

    def tune(self, *settings):
        self.give(self.a_tune(*settings))

    def undo_a_skip(self):
        """Retry a skipped job. That must be refused if a dependant has succeeded without it."""
        states = self.commands.look()
        names = [
            name
            for name in self.commands.skipped
            if self.can_be_undone(name)
            or any(states[each] == "SUCCEEDED" for each in plan.dependants(self.jobs, name))
        ]
        if names:
            self.give(Request("retry", (self.victims.choice(names),)))

    def skip_and_undo(self):
        self.skip()
        self.undo_a_skip()

    def pause(self):
        """Pause the run, and wait for the jobs that can end. DAGMan has then missed their ends."""
        self.commands.run(PAUSE)
        self.record.let_it_grow(10)

    def pause_and_resume(self):
        # No job can fail for a retry while the run is paused, so that request is made first.
        retry = partial(self.give, self.a_retry())
        if self.toss():
            self.commands.kill_in_live_run(PAUSE, choices.point(self.random, "pause"), RESUME)
        self.pause()
        others = [retry, self.skip, self.skip_and_undo, self.harm.kill_schedd]
        for step in (self.random.choice(others), self.tune):
            step()
        self.record.let_it_grow(5)
        if self.toss():
            self.commands.kill_in_live_run(RESUME, choices.point(self.random, "resume"), RESUME)
        self.commands.run(RESUME)

    def cancel_and_restart(self):
        self.record.note("cancel")
        for job_id in service.list_submitted_jobs(str(self.path)):
            was_removed, message = service.cancel(job_id)
            assert was_removed or "Only the final job" in message, message
        self.commands.is_paused = False
        self.finish_attempt()
        self.restart()

    def cancel_while_paused(self):
        self.pause()
        self.cancel_and_restart()

    # Trouble that the run has to get over by itself.

    def outage(self):
        self.harm.begin_outage(self.random.randint(3, 25))

    def lose_supervisor(self):
        """Kill the supervisor. Then get a new one as the manual says, or end the attempt without one."""
        self.harm.kill_supervisor()
        self.record.wait_for(
            "word of its death", lambda: "supervisor died" in " ".join(operate("why", self.path).split())
        )
        self.record.let_it_grow(10)
        if self.toss():
            self.cancel_and_restart()
        else:
            self.pause()
            self.commands.run(RESUME)

    def freeze_supervisor(self):
        """Freeze the supervisor during another step. It may hold the run's lock, or be sending a notice."""
        process = self.harm.freeze_supervisor()
        self.record.let_it_grow(10)
        self.random.choice([self.tune, self.skip, self.cancel_and_restart])()
        with suppress(psutil.NoSuchProcess):
            process.resume()

    # What an operator does to a run that has stopped.

    def give_stopped(self, request):
        if self.toss():
            self.commands.kill_in_stopped_run(request, choices.point(self.random, request.command))
        elif request is RESTART and self.toss():
            self.commands.race(RESTART, RESTART, FIRST_RENAME)
        else:
            self.commands.run(request)

    def restart(self):
        """Restart the run, perhaps after a skip or a tune."""
        if change := self.random.choice([None, self.a_skip, self.a_tune]):
            self.give_stopped(change())
        self.record.note("restart")
        self.give_stopped(RESTART)

    def retry_stopped_run(self):
        """Retry a failed job and some skipped ones, and then more jobs while the run is live again."""
        (self.directory / "calm").unlink()
        undone = [name for name in self.commands.skipped if self.can_be_undone(name)]
        request = Request("retry", (plan.MENDED_LATE, *undone[:2]))
        self.mend(request.subjects)
        self.record.note("restart", "selected")
        self.give_stopped(request)
        if not self.is_short:
            self.record.let_it_grow(3)
            self.retry()
            self.undo_a_skip()
        (self.directory / "calm").touch()

    # The course of a seed.

    def finish_attempt(self):
        """Wait for an attempt to end, and check it. Return the states of the jobs."""
        self.record.wait_for("its end", lambda: service.get_status(str(self.path))[0] in OVER)
        self.record.wait_for("its jobs to leave the queue", lambda: queue() == [])
        self.commands.note_learning()
        run = report(self.path)
        job_states = [(job.name, job.state.name) for job in run.jobs]
        self.record.note("ended", value=run.state.name)
        dagman_died = died_of_late_success(next(self.path.glob("*.dagman.out")).read_text())
        self.dagman_deaths += dagman_died
        logged = read_logs(self.path)
        self.false_starts, self.cut_off = logged.false_starts, logged.cut_off
        self.twins = find_twins(self.record.lines(), logged)
        record = without_twins(self.record.lines(), self.twins)
        ending = Ending(record, logged, run.state.name, job_states, dagman_died, not self.is_short)
        fail_on(find_faults(self.jobs, ending))
        return dict(job_states)

    def steps(self):
        """Return what is done while the run is live, in a shuffled order."""
        harm = self.harm
        if self.is_short:
            steps = [
                lambda: self.commands.kill_in_live_run(
                    self.a_retry(), Point("rename", 1, after_journal=True), RESUME
                ),
                lambda: self.give(self.a_skip("unstarted"), "plain"),
                lambda: self.give(self.a_tune("memory", "priority"), "overlapped"),
                harm.kill_schedd,
                self.cancel_while_paused,
            ]
        else:
            harms = [
                harm.kill_schedd,
                harm.kill_startd,
                harm.kill_shadows,
                harm.kill_some_dagmans,
                harm.vacate,
            ]
            steps = [*harms, *self.random.sample(harms, 2)]
            steps += [self.retry, self.retry, partial(self.retry, in_group=True)]
            steps += [partial(self.skip, kind) for kind in choices.SKIPS]
            steps += [partial(self.skip, in_group=True), self.skip_and_undo, self.undo_a_skip]
            steps += [partial(self.tune, setting) for setting in choices.TUNES]
            steps += [self.pause_and_resume, self.cancel_and_restart, self.cancel_while_paused]
            steps += [self.outage, self.outage, self.lose_supervisor, self.freeze_supervisor]
        self.random.shuffle(steps)
        return steps

    def go(self):
        """Run the workflow until all that is not skipped has succeeded."""
        plan.fill(self.scenario, self.jobs)
        self.scenario.submit(
            releaseExpr=f"HoldReasonCode == {COULD_NOT_START}",
            learnMemory=True,
            learnMemoryInterval=3,
            # Reviews and notices would make the short seed much dearer.
            autoRecover=not self.is_short,
            notifyCommand="" if self.is_short else [str(plan.SCRIPT), str(self.directory), "told"],
            retryWait=1,
            retryPatience=480,  # No wait is then longer than 30 s.
            stallTimeout=60,
            pipetask={
                "isr": {"learnMemory": False},  # Learning would spare its jobs the ladder.
                "patient": {"autoRecover": True},
                "stall": {"autoRecover": True, "stallTimeout": 5},
                plan.WITHOUT_RECOVERY: {"autoRecover": False},
            },
        )
        steps = self.steps()
        gates = [name for name, job in self.jobs.items() if job.habit == "gate"]
        for number, step in enumerate(steps, start=1):
            for gate in gates[: number * len(gates) // len(steps)]:
                (self.directory / "open" / gate).touch()
            self.record.let_it_grow(self.random.randint(1, 12))
            self.commands.look()
            step()

        # Whatever the order was, DAGMan has to recover once after it has passed over a group.
        self.record.wait_for("the last group", lambda: self.record.has_started(plan.LAST_GROUP))
        self.commands.look()
        self.harm.kill_all_dagmans()
        (self.directory / "calm").touch()
        self.finish_attempt()

        if not self.is_short:
            self.retry_stopped_run()
            self.finish_attempt()

        self.mend(self.jobs)
        self.restart()
        states = self.finish_attempt()
        failed = [
            name for name in self.jobs if states[name] == "FAILED" and name not in self.commands.skipped
        ]
        fail_on([Fault("end", name, "it is FAILED, though it was mended") for name in failed])

    def summary(self):
        kinds = Counter(line.kind for line in self.record.lines())
        ends = Counter(line.value for line in self.record.lines() if line.kind == "end")
        commands = ", ".join(f"{name} {count}" for name, count in sorted(self.commands.counts.items()))
        return (
            f"{len(self.jobs)} jobs, {kinds['start']} tries, {kinds['kill']} kills,"
            f" {kinds['ended']} attempts, {kinds['learn']} learned requests.\n  Commands: {commands}.\n"
            f"  Tries that met trouble: outage {ends['outage']}, hang {ends['hang']}, sick {ends['sick']}.\n"
            f"  Excused: twins {len(self.twins)}, false starts {len(self.false_starts)},"
            f" cut-off submissions {len(self.cut_off)}, deaths of DAGMan {self.dagman_deaths}"
        )


def may_be_the_pools_fault(error):
    """Say whether a frozen pool would explain an error. It explains nothing that the jobs have recorded."""
    return not isinstance(error, SeedFailed) or all(
        fault.check in ("progress", "answers") for fault in error.faults
    )


def run_seed(seed, directory, daemons, is_short):
    """Run a seed and return a summary, or raise. This takes over the environment of the process."""
    # A startd that comes back on the same port can tell the shadows at once that their jobs are gone.
    config = f"{POOL_CONFIG}STARTD_ARGS = -p {free_port()}\n"
    if not is_short:
        config += f"{SICK_MACHINE}STARTD2_ARGS = -local-name startd2 -p {free_port()}\n"
        (directory / "pool/execute2").mkdir(parents=True)
    with BreakablePool(directory / "pool", config, daemons) as pool:
        os.environ.update(pool.env)
        run = ChaosRun(pool, directory, seed, is_short)
        try:
            run.go()
        except Exception as error:
            (directory / "queue").write_text(command("condor_q", "-long", check=False).stdout)
            if may_be_the_pools_fault(error) and not runs_a_canary(directory):
                raise PoolFroze(f"The pool froze: it ran no job outside the run either.\n{error}") from error
            raise
        return run.summary()


def try_seed(seed, parent_directory, daemons, is_short):
    """Run a seed in a new directory, which stays unless it passes. Return the verdict, and what to print."""
    directory = Path(tempfile.mkdtemp(prefix=f"bps-chaos-{seed}-", dir=parent_directory))
    start = time.monotonic()
    try:
        summary = run_seed(seed, directory, daemons, is_short)
    except PoolFroze as error:
        verdict, problem = Verdict.NONE, str(error)
    except SeedFailed as error:
        verdict, problem = Verdict.FAILED, str(error)
    except Exception:
        verdict, problem = Verdict.FAILED, traceback.format_exc().rstrip()
    else:
        shutil.rmtree(directory)
        return Verdict.PASSED, f"Seed {seed} passed in {time.monotonic() - start:.0f} s: {summary}."
    seconds = time.monotonic() - start
    return verdict, f"Seed {seed} {verdict.value} after {seconds:.0f} s. See {directory}\n{problem}"
