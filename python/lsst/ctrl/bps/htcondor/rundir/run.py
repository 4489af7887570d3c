"""A run, as its files described it at one moment."""

from __future__ import annotations

import dataclasses
import enum
import time
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from lsst.ctrl.bps import WmsStates

from .dagman.dagfile import DagFile, Node, NodeKey, summary_counts
from .dagman.dagman_job import Crashes
from .dagman.dagman_output import SubmitFailure
from .events.event_times import LogZones
from .events.events import Exit, Hold, Removal
from .events.job_records import IN_QUEUE, JobRecord, Try
from .journal.changes import Journal
from .journal.rescues import Rescues
from .journal.shut_outs import ShutOut
from .layout import Layout
from .output_files import newest_output, outputs_of_tries
from .states.run_status import RunStatus


class Step(enum.Enum):
    """What DAGMan does for a node, apart from waiting for its job."""

    PRE = enum.auto()
    SUBMIT = enum.auto()
    POST = enum.auto()
    POST_UNFINISHED = enum.auto()
    """The job succeeded, and its POST script has not run to its end."""

    OTHER = enum.auto()


@dataclasses.dataclass(frozen=True, slots=True)
class NodeFailure:
    """A node failed, and its job did not."""

    step: Step
    reason: str = ""
    """HTCondor's own words, if it logged any."""


class Obstacle(enum.Enum):
    """Why the schedd will not release a job that its submit file would release."""

    RELEASE_LIMIT = enum.auto()
    """The job has been held as often as ``SYSTEM_MAX_RELEASES`` allows."""

    POLICY_REPLACED = enum.auto()
    """The job's release rule in the queue is not the one in its submit file."""

    OVERDUE = enum.auto()
    """The schedd could not be asked, and the release is long overdue."""

    PAUSED = enum.auto()
    """``bps-htcondor pause`` keeps the job from its next try."""


@dataclasses.dataclass(slots=True)
class Job:
    """A node and how it stands. It is not frozen, only because that would make it slow to build."""

    node: Node
    state: WmsStates
    record: JobRecord | None = None
    """The events of its newest HTCondor job."""

    failure: NodeFailure | None = None
    tries: tuple[Try, ...] = ()
    """Its tries in all attempts of the run, if the reader was asked for them."""

    earlier_records: tuple[JobRecord, ...] = ()
    """Along with the tries, the events of its last HTCondor job in each attempt, apart from `record`."""

    @property
    def id(self) -> str:
        """Its id, as ``cluster.proc``, or "" if it was never submitted."""
        return self.record.id if self.record else ""

    @property
    def exit(self) -> Exit | None:
        """How its last try ended, if the process ended by itself."""
        return self.record.exit if self.record else None

    @property
    def last_try(self) -> Try | None:
        """The last try of its newest HTCondor job, if the reader was asked for tries."""
        return self.record.tries[-1] if self.record and self.record.tries else None

    @property
    def hold(self) -> Hold | None:
        """The hold that it is in, or that it was removed from."""
        return self.record.hold if self.record else None

    @property
    def removal(self) -> Removal | None:
        """Why it was removed from the queue, if it was."""
        return self.record.removal if self.record else None

    @property
    def has_unfinished_post(self) -> bool:
        """Whether its job succeeded, so that a restart need run only its POST command."""
        return self.failure is not None and self.failure.step is Step.POST_UNFINISHED

    @property
    def is_in_queue(self) -> bool:
        """Whether the files say that its job is idle, running or held."""
        is_real_job = self.record is not None and self.record.state in IN_QUEUE and self.record.cluster > 0
        return is_real_job and self.state in IN_QUEUE

    def output_files(self) -> list[str]:
        """Return the paths of its last try's output and of any standard error that is kept apart."""
        if self.record is None:
            return []
        if not self.record.tries:
            return list(newest_output(self.node, self.record.key).values())
        return list(outputs_of_tries(self.node, self.record.tries)[-1].values())

    def output_file(self) -> str | None:
        """Return the first of `output_files`, or `None` if its last try has left none."""
        return next(iter(self.output_files()), None)


@dataclasses.dataclass(frozen=True, slots=True)
class Dag:
    """One DAG of a run."""

    file: DagFile
    jobs: Sequence[Job] = ()
    """All of its nodes, those without a job too."""

    inner: Mapping[str, Dag] = dataclasses.field(default_factory=dict)
    """The sub-DAGs that exist, by node."""

    submit_failures: Sequence[SubmitFailure] = ()
    """The nodes that its DAGMan has failed to submit so far."""

    fatal_error: str | None = None
    """If its DAGMan failed and no node is known to have, DAGMan's last error, which may be empty."""

    crashes: Crashes | None = None
    """If it is live, how its DAGMan has been dying."""

    awaits_start: bool = False
    """Whether its DAGMan has been idle in the queue for longer than a schedd takes to start one."""

    logged: Mapping[str, JobRecord] = dataclasses.field(default_factory=dict)
    """By node, what its DAGMan finds in the event log. Only this changes when the same reader reads on."""

    def with_jobs(self, replacements: Mapping[NodeKey, Job]) -> Dag:
        """Return a copy in which some jobs are replaced."""
        return dataclasses.replace(
            self,
            jobs=[replacements.get(job.node.key, job) for job in self.jobs],
            inner={name: inner.with_jobs(replacements) for name, inner in self.inner.items()},
        )

    def walk(self) -> list[Dag]:
        """Return this DAG and all those inside it."""
        return [self, *(dag for child in self.inner.values() for dag in child.walk())]


@dataclasses.dataclass(frozen=True, slots=True, repr=False, eq=False)
class Run:
    """All that a run directory said when it was read. A later read does not change it.

    The attributes below are public. The others are not.

    Attributes
    ----------
    name : `str`
        The run's name.
    path : `pathlib.Path`
        The run directory.
    state : `lsst.ctrl.bps.WmsStates`
        The state of the run as a whole.
    warnings : `tuple` [`str`, ...]
        What could not be read, and so is missing from the results.
    """

    layout: Layout
    status: RunStatus
    attrs: Mapping[str, str]
    top: Dag
    jobs: Sequence[Job]
    """The payload jobs of all DAGs, final jobs included."""

    provisioning_job: Job | None

    warnings: tuple[str, ...] = ()
    obstacles: Mapping[str, Obstacle] = dataclasses.field(default_factory=dict)
    """By job id, why a held job is not released after all."""

    lost_jobs: tuple[str, ...] = ()
    """The names of the jobs that have left the queue, and that DAGMan is still waiting for."""

    is_dagman_gone: bool = False
    """Whether the schedd no longer has the run, though its end was never logged."""

    has_torn_log: bool = False
    """Whether a DAGMan that is at work reads a log with damage in it."""

    quiet_seconds: float = 0.0
    """How long the logs of a live run had been still when it was read."""

    supervisor: Job | None = None

    zones: LogZones = dataclasses.field(default_factory=LogZones)
    """The time zones of its logs, if the reader was asked for tries."""

    journal: Journal = dataclasses.field(default_factory=Journal)
    rescues: Rescues = dataclasses.field(default_factory=Rescues)
    shut_outs: tuple[ShutOut, ...] = ()
    """Each time that its supervisor has shut a machine out, oldest first."""

    def __repr__(self) -> str:
        return f"<Run {self.name!r} in {self.path}: {self.state.name}, {len(self.jobs)} jobs>"

    @property
    def name(self) -> str:
        """The run's name (`str`)."""
        return self.attrs.get("bps_run") or self.layout.dag.stem

    @property
    def path(self) -> Path:
        """The run directory (`pathlib.Path`)."""
        return self.layout.root

    @property
    def state(self) -> WmsStates:
        """The state of the run as a whole (`lsst.ctrl.bps.WmsStates`)."""
        return self.status.state

    @property
    def final_jobs(self) -> list[Job]:
        """The final jobs. A run has one at most, in its top DAG or in the payload of a batch submission."""
        return [dag.jobs[dag.file.final] for dag in self.top.walk() if dag.file.final is not None]

    def with_jobs(self, replacements: Mapping[NodeKey, Job]) -> Run:
        """Return a copy in which some jobs are replaced."""

        def replaced(job: Job | None) -> Job | None:
            return job and replacements.get(job.node.key, job)

        return dataclasses.replace(
            self,
            top=self.top.with_jobs(replacements),
            jobs=tuple(replacements.get(job.node.key, job) for job in self.jobs),
            provisioning_job=replaced(self.provisioning_job),
            supervisor=replaced(self.supervisor),
        )

    def seconds_since_last_event(self) -> float:
        """Return how long ago, from now, any of the run's event logs was last written."""
        logs = [self.layout.dagman_log, *(self.layout.node_log(dag.file.path) for dag in self.top.walk())]
        times = []
        for log in logs:
            try:
                times.append(log.stat().st_mtime)
            except OSError:  # A group that has not started.
                continue
        return time.time() - max(times) if times else 0.0

    def jobs_named(self, names: Iterable[str]) -> list[Job]:
        """Return the jobs that have some names."""
        wanted = set(names)
        return [job for job in self.jobs if job.node.name in wanted]

    def missing_jobs(self) -> int:
        """Return how many of the jobs that the run declares are not in its DAG files."""
        return max(0, sum(summary_counts(self.attrs).values()) - len(self.jobs))

    def in_order(self, labels: Collection[str]) -> list[str]:
        """Return labels in the order of the pipeline."""
        declared = list(summary_counts(self.attrs))
        for dag in self.top.walk():
            if dag.file.path.parent == self.path:  # A group only repeats the labels of its run.
                declared += summary_counts(dag.file.attrs)
        return [label for label in dict.fromkeys([*declared, *labels]) if label in labels]

    def jobs_by_label(self) -> dict[str, list[Job]]:
        """Return the payload jobs of each label, in the order of the pipeline."""
        jobs: dict[str, list[Job]] = {}
        for job in self.jobs:
            if job.node.label in jobs:
                jobs[job.node.label].append(job)
            else:
                jobs[job.node.label] = [job]
        return {label: jobs[label] for label in self.in_order(jobs)}

    def counts(self) -> dict[str, dict[WmsStates, int]]:
        """Return the number of jobs by label and state."""
        result = {}
        for label, jobs in self.jobs_by_label().items():
            result[label] = dict.fromkeys(WmsStates, 0)
            # A label's jobs are in few states, and hashing a state for each job is slow.
            states = [job.state for job in jobs]
            while states:
                first = states[0]
                others = [state for state in states if state is not first]
                result[label][first] = len(states) - len(others)
                states = others
        return result

    def totals(self) -> Counter[WmsStates]:
        """Return the number of jobs in each state that any job is in."""
        return sum(map(Counter, self.counts().values()), Counter())
