"""The requests of a job that runs several quanta.

bps gives such a job the largest of its tasks' memory, cores and retries, and the sum of its quanta's
disk and time. It does so before it fills anything in. So it takes "{small}" to be more than "{big}",
adds "10" and "10" up to "1010", and crashes on a mix of text and numbers.

`write_as_numbers` prevents that, if bps calls our early checks. `ClusterRequests` corrects the jobs
that were made without them.
"""

from __future__ import annotations

import copy
import functools
import operator
from collections.abc import Callable, Collection, Mapping
from typing import Any

from lsst.ctrl.bps import BpsConfig, GenericWorkflowJob

from ..errors import BadInputError
from .settings import yaml_values
from .settings.config_lookup import Lookup

# The fields of a job, with their settings.
_LARGEST = {
    "request_memory": "requestMemory",
    "request_memory_max": "requestMemoryMax",
    "request_cpus": "requestCpus",
    "memory_multiplier": "memoryMultiplier",
    "number_of_retries": "numberOfRetries",
}
_SUMMED = {"request_disk": "requestDisk", "request_walltime": "requestWalltime"}
_SETTINGS = _LARGEST | _SUMMED
_requests_of = operator.attrgetter(*_SETTINGS)

# The other settings are whole numbers.
_READERS: dict[str, Callable[[str, object], float | None]] = {
    "requestWalltime": yaml_values.seconds,
    "memoryMultiplier": yaml_values.number,
    "priority": yaml_values.signed_integer,
}


def _number(task: str, lookup: Lookup, setting: str) -> float | None:
    """Return the number that a task's setting stands for, or `None` if it is unset."""
    name = f"{setting} of the task {task}"
    return _READERS.get(setting, yaml_values.integer)(name, lookup.fill(lookup.raw(setting), name))


def write_as_numbers(config: BpsConfig, cluster: str, tasks: Collection[str]) -> None:
    """Give a cluster's tasks their requests as plain numbers, which bps can combine.

    Parameters
    ----------
    config : `lsst.ctrl.bps.BpsConfig`
        The submission's configuration, whose ``pipetask`` section is changed.
    cluster : `str`
        The label of the cluster.
    tasks : `~collections.abc.Collection` [`str`]
        Its tasks.
    """
    lookup = Lookup(config, cluster)
    views = {task: lookup.for_task(task) for task in tasks}
    for setting in (*_SETTINGS.values(), "priority"):
        if lookup.is_own(setting):
            continue  # bps then combines nothing.
        written = {task: view.raw(setting) for task, view in views.items()}
        # bps cannot add nothing to a number either.
        needs_zero = setting in _SUMMED.values() and any(written.values())
        for task, value in written.items():
            if isinstance(value, str) or (value is None and needs_zero):
                number = _number(task, views[task], setting)
                config.update({"pipetask": {task: {setting: (number or 0) if needs_zero else number}}})


def check_multiplier(lookup: Lookup) -> None:
    """Refuse a ``memoryMultiplier`` on which bps would crash, once it has made the quantum graph."""
    written = lookup.raw("memoryMultiplier")
    try:
        float(0 if written is None else written)
    except (TypeError, ValueError):
        raise BadInputError(
            f"memoryMultiplier must be a plain number, not {written!r}. bps reads it before it fills in"
            " references and variables."
        ) from None


def check_time_is_whole(lookup: Lookup, tasks: Collection[str]) -> None:
    """Refuse to enforce a sum of wall times that leaves no time for some of a cluster's tasks."""
    untimed = [task for task in tasks if not lookup.for_task(task).raw("requestWalltime")]
    if 0 < len(untimed) < len(tasks):
        raise BadInputError(
            f"enforceWalltime would leave no time for {', '.join(untimed)}."
            " Set requestWalltime for each task, or for the cluster."
        )


class _Task:
    """The requests of one task of a cluster, each of which is looked up once."""

    def __init__(self, name: str, lookup: Lookup) -> None:
        self.as_in_job = functools.cache(lookup.as_in_job)
        self.number = functools.cache(functools.partial(_number, name, lookup))


def _sums(job: GenericWorkflowJob, quanta: Mapping[_Task, int]) -> dict[str, Any]:
    """Return the right sum for each field in which bps has joined the texts of the job's quanta."""
    sums = {}
    for field, setting in _SUMMED.items():
        value = getattr(job, field)
        if isinstance(value, str):
            joined = "".join(str(task.as_in_job(setting) or "") * count for task, count in quanta.items())
            # The order of the quanta is not known.
            if sorted(value) == sorted(joined):
                sums[field] = sum((task.number(setting) or 0) * count for task, count in quanta.items())
    return sums


def _largest(job: GenericWorkflowJob, tasks: Collection[_Task]) -> dict[str, Any]:
    """Return what bps would have chosen among numbers, if it has chosen among the tasks' texts."""
    from_tasks = {
        field: setting
        for field, setting in _LARGEST.items()
        if getattr(job, field) in [task.as_in_job(setting) for task in tasks]
        # This is what bps makes of a multiplier of 1.
        or (field == "memory_multiplier" and job.memory_multiplier is None)
    }
    if not any(isinstance(getattr(job, field), str) for field in from_tasks):
        return {}
    numbers = {field: [task.number(setting) for task in tasks] for field, setting in from_tasks.items()}
    if "request_memory" in numbers and "memory_multiplier" in numbers:
        # At the task with the most memory, bps forgets the earlier tasks' multipliers. If that task
        # has one, it also forgets their retries.
        memory = [size or 0 for size in numbers["request_memory"]]
        start = memory.index(max(memory))
        del numbers["memory_multiplier"][:start]
        if (numbers["memory_multiplier"][0] or 0) > 1 and "number_of_retries" in numbers:
            del numbers["number_of_retries"][:start]
    given = {field: [each for each in values if each is not None] for field, values in numbers.items()}
    return {field: max(values) for field, values in given.items() if values}


class ClusterRequests:
    """Corrects the requests that bps has combined as text.

    A value that bps cannot have made from the settings is a program's own, and stays.

    Parameters
    ----------
    config : `lsst.ctrl.bps.BpsConfig`
        The submission's configuration.
    """

    def __init__(self, config: BpsConfig) -> None:
        self.has_text = any(
            path[-1] in _SETTINGS.values() and isinstance(value, str)
            for path, value in yaml_values.leaves(config.toDict())
        )
        """Whether any request is given as text. If not, no job needs correcting."""
        self._lookup = functools.cache(functools.partial(Lookup, config))
        self._task = functools.cache(lambda label, task: _Task(task, self._lookup(label).for_task(task)))
        self._corrections: dict[str, dict[str, Any]] = {}

    def corrected(self, job: GenericWorkflowJob) -> GenericWorkflowJob:
        """Return a job, or a copy of it with the right requests."""
        if sum(job.quanta_counts.values()) < 2:
            return job
        requests = _requests_of(job)
        if str not in map(type, requests):
            return job
        key = repr((job.label, list(job.quanta_counts.items()), requests))
        if key not in self._corrections:
            quanta = {self._task(job.label, task): count for task, count in job.quanta_counts.items()}
            self._corrections[key] = _sums(job, quanta) | _largest(job, quanta)
        job = copy.copy(job)
        for field, number in self._corrections[key].items():
            setattr(job, field, number)
        return job
