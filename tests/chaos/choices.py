"""Which jobs a command is given, by their states in the report."""

from . import plan
from .answers import UNSUBMITTED
from .command_process import Point
from .commands import Request

# For each command, the last points of each kind that it may come to. It is no fault if it ends before.
_POINTS_OF_A_CHANGE = [
    Point("call", 8),
    Point("journal", 2),
    Point("rename", 1, after_journal=True),
    Point("rename", 3, after_journal=True),
    Point("call", 4, after_journal=True),
]
LAST_POINTS = {
    "retry": _POINTS_OF_A_CHANGE,
    "skip": _POINTS_OF_A_CHANGE,
    "tune": _POINTS_OF_A_CHANGE,
    "pause": [Point("call", 6)],
    "resume": [Point("call", 10)],
    "restart": [Point("rename", 12), Point("call", 5)],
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
    last = random.choice(LAST_POINTS[command])
    return last._replace(count=random.randint(1, last.count))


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
