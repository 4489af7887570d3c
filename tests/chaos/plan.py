"""The workflow of a seed."""

import dataclasses
import itertools
import shlex
from pathlib import Path

import networkx

from lsst.ctrl.bps import GenericWorkflowExec

SCRIPT = Path(__file__).with_name("job.sh")
FINAL = "finalJob"
RETRIES = 6
MEMORY_LIMIT = 1024

# The harness skips none of these jobs, because the course of a seed rests on them.
ANCHOR = "anchor_0"  # It runs until the harm is over, so that no attempt ends early.
LAST_GROUP = "loose_2a"  # When it starts, DAGMan has passed over a group.
NEVER_MENDED = "stubborn_0"  # It fails until the last restart, so there is always a job to retry.
MENDED_LATE = "stubborn_1"  # It is retried when the run has stopped, and then keeps that attempt alive.
RESERVED = (ANCHOR, LAST_GROUP, "raw_2", NEVER_MENDED, MENDED_LATE, FINAL)

WITHOUT_RECOVERY = "cal"
"""The label that does not have autoRecover. Outages spare its jobs."""

OFF_THE_SICK_MACHINE = (WITHOUT_RECOVERY, "patient", FINAL)
"""The labels that the sick machine does not take."""

# What a job does, and how many in a hundred have that habit.
HABITS = {
    "quick": 70,  # It succeeds at once.
    "slow": 10,  # It succeeds after some seconds.
    "flaky": 6,  # Its first try exits with an error that is retried.
    "crashing": 3,  # Its first try dies of a segmentation fault.
    "hungry": 5,  # It dies of SIGKILL unless it has 500 MiB.
    "swelling": 1,  # On the lowest rungs it really takes too much memory, and the pool stops it.
    # The rest fail until the harness mends them.
    "greedy": 1,  # No rung is enough for it.
    "broken": 2,  # It exits with an error that is not retried.
    "bad_pre": 1,  # Its PRE command fails.
    "bad_post": 1,  # Its POST command fails.
}


@dataclasses.dataclass(frozen=True)
class Job:
    """A job, whose name begins with its label."""

    name: str
    habit: str = "quick"
    parents: tuple[str, ...] = ()
    has_pre: bool = False
    has_post: bool = False
    group: int | None = None
    """Its group's place in the ordering of its label, if it is in a group."""

    memory: int = 128
    retries: int = RETRIES

    @property
    def label(self):
        return self.name.split("_")[0]


def _ordinary_job(random, name, parents, habit=None):
    habit = habit or random.choices(list(HABITS), list(HABITS.values()))[0]
    has_pre = habit == "bad_pre" or random.random() < 0.1
    has_post = habit == "bad_post" or random.random() < 0.25
    return Job(name, habit, tuple(parents), has_pre, has_post)


def _gates(count):
    """Return a chain of jobs that each end when the harness says so. They spread the work over the seed."""
    names = [f"gate{number}" for number in range(count)]  # bps lets no label depend on itself.
    later = [Job(name, "gate", (before,)) for before, name in itertools.pairwise(names)]
    return [Job(names[0], "gate"), *later]


def _layers(random, width, gates):
    """Return three layers of jobs, the first of which has every habit."""
    habits = [*HABITS, *[None] * (width - len(HABITS))]
    random.shuffle(habits)
    waves = [[], *([gate.name] for gate in gates)]
    jobs = [
        _ordinary_job(random, f"isr_{number}", waves[number * len(waves) // width], habit)
        for number, habit in enumerate(habits)
    ]
    for label, above in (("cal", "isr"), ("sum", "cal")):
        for number in range(width):
            numbers = {number, random.randint(0, number)} if random.random() < 0.5 else {number}
            parents = [f"{above}_{each}" for each in sorted(numbers)]
            jobs.append(_ordinary_job(random, f"{label}_{number}", parents))
    return jobs


def _non_blocking_groups(random):
    """Return three groups: one is skipped for want of its input, one has a failure, and the last is sound."""
    skipped, failing = random.sample([0, 1], 2)
    jobs = []
    for group in range(3):
        source, first, second = f"raw_{group}", f"loose_{group}a", f"loose_{group}b"
        jobs += [
            Job(source, "broken" if group == skipped else "quick"),
            Job(first, "quick", (source,), has_post=True, group=group),
            Job(second, "broken" if group == failing else "flaky", (source,), group=group),
            Job(f"alert_{group}", "quick", (first, second)),
        ]
    return jobs


def _blocking_groups(random):
    """Return two groups, of which the second needs the first."""
    return [
        Job("strict_0a", "hungry", group=0),
        Job("strict_0b", random.choice(["slow", "broken"]), has_post=True, group=0),
        Job("strict_1a", "quick", ("strict_0a", "strict_0b"), has_pre=True, group=1),
    ]


def _lasting_groups():
    """Return two groups. The first has a failure, and a job that keeps its DAGMan alive."""
    return [
        Job("lasting_0a", "anchor", group=0),
        Job("lasting_0b", "broken", group=0),
        Job("lasting_1a", group=1),
        Job("alert_3", "quick", ("lasting_0a", "lasting_0b")),
    ]


def _learning_jobs(gates):
    """Return jobs that ask for too much memory. The first teach that, and the others come in two waves."""
    waves = [()] * 5 + [(gates[len(gates) // 2].name,)] * 3 + [(ANCHOR,)] * 3
    habits = ["slow"] * (len(waves) - 1) + ["hungry"]
    return [
        Job(f"fit_{number}", habit, parents, memory=512)
        for number, (habit, parents) in enumerate(zip(habits, waves, strict=True))
    ]


def make_jobs(random, width, gate_count):
    """Return the jobs of a workflow by name. ``width`` is the number of jobs in each of its layers."""
    gates = _gates(gate_count)
    jobs = [
        Job(ANCHOR, "anchor"),
        # These last as long as the anchor, and do so from high on the ladder, where they have much to lose.
        Job("climb_0", "climbing"),
        Job("climb_1", "climbing", has_post=True),
        Job("after_0", "quick", ("climb_0",)),
        Job("after_1", "quick", ("climb_1",), has_pre=True),
        Job(NEVER_MENDED, "broken"),
        Job(MENDED_LATE, "broken_anchor"),
        Job("after_2", "quick", (MENDED_LATE,)),
        *gates,
        # It meets an outage three times and then fails once, so it has no retry to spare for its waits.
        Job("patient_0", "patient", retries=2),
        # Their first tries hang. A short seed has too few gates for the second.
        Job("stall_0", "hanging"),
        *(Job("stall_1", "hanging", (gate.name,), has_post=True) for gate in gates[3:4]),
        *_lasting_groups(),
        *_non_blocking_groups(random),
        *_blocking_groups(random),
        *_learning_jobs(gates),
        *_layers(random, width, gates),
        Job(FINAL),
    ]
    return {job.name: job for job in jobs}


def _graph(jobs):
    return networkx.DiGraph({job.name: job.parents for job in jobs.values()}).reverse()


def ancestors(jobs, name):
    """Return the names of the jobs that a job waits for, directly or not."""
    return networkx.ancestors(_graph(jobs), name)


def dependants(jobs, name):
    """Return the names of the jobs that wait for a job, directly or not."""
    return networkx.descendants(_graph(jobs), name)


def _fields(job, directory):
    """Return what bps needs to know of a job."""

    def words(step):
        trouble = "spared" if job.label == WITHOUT_RECOVERY else "exposed"
        return shlex.join([str(SCRIPT), str(directory), step, job.name, job.habit, trouble])

    return {
        "executable": GenericWorkflowExec("sh", "/bin/sh"),
        "arguments": words("job"),
        "pre_cmdline": words("pre") if job.has_pre else None,
        "post_cmdline": words("post") if job.has_post else None,
        "tags": {} if job.group is None else {"visit": job.group},
        "request_memory": job.memory,
        "memory_multiplier": 2.0,
        "request_memory_max": MEMORY_LIMIT,
        "number_of_retries": job.retries,
        "retry_unless_exit": [1],
    }


def fill(scenario, jobs):
    """Add the jobs to a scenario's workflow."""
    for job in jobs.values():
        made = scenario.make(job.name)
        for field, value in _fields(job, scenario.directory).items():
            setattr(made, field, value)
        if job.name == FINAL:
            scenario.workflow.add_final(made)
            continue
        # Between groups, it is the ordering that has to make the dependency.
        parents = [name for name in job.parents if job.group is None or jobs[name].group is None]
        scenario.workflow.add_job(made, parent_names=parents)
    scenario.workflow.add_special_job_ordering(
        {
            "loose": {"labels": "loose", "dimensions": "visit"},
            "lasting": {"labels": "lasting", "dimensions": "visit"},
            "strict": {"labels": "strict", "dimensions": "visit", "blocking": True},
        }
    )
