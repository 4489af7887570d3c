"""Which jobs a command is given, by their states in the report."""

from . import plan
from .answers import UNSUBMITTED
from .command_process import Point
from .commands import Request

# For each command, how often it may come to each kind of point. It is no fault if it ends before.
POINTS = {
    "retry": {"journal": 2, "rename": 3, "call": 12},
    "skip": {"journal": 2, "rename": 3, "call": 12},
    "tune": {"journal": 2, "rename": 3, "call": 12},
    "pause": {"call": 6},
    "resume": {"call": 8},
    "restart": {"rename": 12, "call": 5},
}

# For each kind of skip, the states of the jobs that it is for.
SKIPS = {
    "failed": ("FAILED", "DELETED"),
    "running": ("RUNNING", "PENDING"),
    "unstarted": UNSUBMITTED,
}

TUNES = {
    "memory": (("climb", "isr", "isr", "cal", "fit"), (160, 256, 320)),
    "priority": (("isr", "cal", "fit", "lasting"), (-3, 5, 20)),
    "max-running": (("fit", "fit", "isr"), (2, 3)),
}
"""For each option of ``tune``, the labels and the values that it is tried with."""


def point(random, command):
    """Return a point at which to kill a command."""
    kind, most = random.choice(list(POINTS[command].items()))
    return Point(kind, random.randint(1, most))


def tune(random, *settings):
    label = random.choice(TUNES[settings[0]][0])
    values = tuple((setting, random.choice(TUNES[setting][1])) for setting in settings)
    return Request("tune", (label,), settings=values)


def _prefer_groups(jobs, names, in_group):
    return [name for name in names if (jobs[name].group is not None) == in_group] or names


def retry(random, jobs, states, skipped, in_group=False):
    """Return the retry of one or two failed jobs, or None if there is none."""
    names = [name for name in jobs if states[name] == "FAILED" and name not in {*skipped, plan.MENDED_LATE}]
    if not (names := _prefer_groups(jobs, names, in_group)):
        return None
    return Request("retry", tuple(random.sample(names, min(len(names), random.randint(1, 2)))))


def skip(random, jobs, states, skipped, kind, in_group=False, run_dependants=False):
    """Return the skip of a job of some kind. If there is none, it is that of a job that has not started."""
    free = [
        name for name, job in jobs.items() if name not in {*skipped, *plan.RESERVED} and job.habit != "gate"
    ]
    names = [name for name in free if states[name] in SKIPS[kind]]
    names = names or [name for name in free if states[name] in UNSUBMITTED] or free
    return Request("skip", (random.choice(_prefer_groups(jobs, names, in_group)),), run_dependants)
