"""The workflow of a seed."""

import dataclasses
import shlex
from pathlib import Path

from lsst.ctrl.bps import GenericWorkflowExec

SCRIPT = Path(__file__).with_name("job.sh")
FINAL = "finalJob"
RETRIES = 6
MEMORY_LIMIT = 1024
TUNABLE_LABELS = ("climb", "isr", "cal")

# What a job does, and how many in a hundred have that habit.
HABITS = {
    "quick": 70,  # It succeeds at once.
    "slow": 10,  # It succeeds after some seconds.
    "flaky": 6,  # Its first try exits with an error that is retried.
    "crashing": 3,  # Its first try dies of a segmentation fault.
    "hungry": 5,  # It dies of SIGKILL unless it has 500 MiB.
    "swelling": 1,  # On the lowest rungs it really takes too much memory, and the pool stops it.
    # The rest fail until the run is mended, before its last attempt.
    "greedy": 1,  # No rung is enough for it.
    "broken": 2,  # It exits with an error that is not retried.
    "bad_pre": 1,  # Its PRE command fails.
    "bad_post": 1,  # Its POST command fails.
}


@dataclasses.dataclass(frozen=True)
class Job:
    """A job, whose name is its label and a number."""

    name: str
    habit: str = "quick"
    parents: tuple[str, ...] = ()
    has_pre: bool = False
    has_post: bool = False
    group: int | None = None
    """Its group's place in the ordering of its label, if it is in a group."""

    @property
    def label(self):
        return self.name.split("_")[0]


def _ordinary_job(random, name, parents, habit=None):
    habit = habit or random.choices(list(HABITS), list(HABITS.values()))[0]
    has_pre = habit == "bad_pre" or random.random() < 0.1
    has_post = habit == "bad_post" or random.random() < 0.25
    return Job(name, habit, tuple(parents), has_pre, has_post)


def _layers(random, width):
    """Return three layers of jobs, the first of which has every habit."""
    habits = [*HABITS, *[None] * (width - len(HABITS))]
    random.shuffle(habits)
    jobs = [_ordinary_job(random, f"isr_{number}", [], habit) for number, habit in enumerate(habits)]
    for label, above in (("cal", "isr"), ("sum", "cal")):
        for number in range(width):
            parents = [f"{above}_{each}" for each in random.sample(range(width), random.randint(1, 2))]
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


def make_jobs(random, width):
    """Return the jobs of a workflow by name. ``width`` is the number of jobs in each of its layers."""
    # These run until the chaos is over, so that no attempt ends early and there is always a job to hit.
    # The climbers do so from high on the ladder, where they have something to lose.
    lasting = [
        Job("anchor_0", "anchor"),
        Job("climb_0", "climbing"),
        Job("climb_1", "climbing", has_post=True),
    ]
    jobs = [*lasting, *_non_blocking_groups(random), *_blocking_groups(random), *_layers(random, width)]
    return {job.name: job for job in [*jobs, Job(FINAL)]}


def _fields(job, directory):
    """Return what bps needs to know of a job."""

    def words(step):
        return shlex.join([str(SCRIPT), str(directory), step, job.name, job.habit])

    return {
        "executable": GenericWorkflowExec("sh", "/bin/sh"),
        "arguments": words("job"),
        "pre_cmdline": words("pre") if job.has_pre else None,
        "post_cmdline": words("post") if job.has_post else None,
        "tags": {} if job.group is None else {"visit": job.group},
        "memory_multiplier": 2.0,
        "request_memory_max": MEMORY_LIMIT,
        "number_of_retries": RETRIES,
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
            "strict": {"labels": "strict", "dimensions": "visit", "blocking": True},
        }
    )
