"""The nodes of a DAG, and what they share."""

from __future__ import annotations

__all__ = ["HTCDag", "HTCJob"]

import dataclasses
from collections.abc import Collection, Iterator, Mapping

from ..conventions import CHECK_PREFIX, ENTRY_PREFIX
from .node_scripts import Mode, NodeScript


@dataclasses.dataclass(slots=True, eq=False)
class Description:
    """The submit commands that a set of jobs has in common."""

    path: str
    """Its file, relative to the run directory."""

    commands: dict[str, str]
    """Values as the submit language spells them."""

    optional_includes: tuple[str, ...] = ()
    """Files with further commands, relative to the run directory. The jobs can do without them."""


@dataclasses.dataclass(frozen=True, slots=True)
class NodeOptions:
    """What DAGMan, rather than the schedd, does for a node."""

    pre: NodeScript | None = None
    """What runs before the node."""

    post: NodeScript | None = None
    """What runs after it."""

    priority: int | None = None
    category: str | None = None

    max_running: int | None = None
    """How many jobs of its category DAGMan may have in the queue."""

    abort_on: int | None = None
    """The node's exit code that ends the whole DAG."""

    abort_return: int | None = None
    """DAGMan's own exit code after such an abort, if it is to differ."""

    @property
    def exit_code_of_abort(self) -> int | None:
        """The code with which DAGMan exits if this node aborts the DAG, or `None` if it cannot."""
        if self.abort_on is None or self.abort_return is None:
            return self.abort_on
        return self.abort_return


NO_OPTIONS = NodeOptions()


# It is not frozen, only because that would make a million of them slow to build.
@dataclasses.dataclass(slots=True)
class HTCJob:
    """A job of a prepared workflow, as `HTCDag.all_jobs` yields it.

    The plugin makes these. Only the attributes listed here are public, and
    they are for reading.

    Attributes
    ----------
    name : `str`
        The job's name, as bps knows it.
    label : `str`
        The name of the job's task or cluster.
    """

    name: str
    label: str

    node: str
    """Its name in the DAG file, which is a stand-in if DAGMan cannot take its own."""

    description: Description
    """The submit commands that it shares with other jobs."""

    directory: str
    """Where its output and log go, relative to the run directory."""

    overrides: tuple[tuple[str, str], ...] = ()
    """The commands and macros in which it differs from its description."""

    options: NodeOptions = NO_OPTIONS

    tags: Mapping[str, object] | None = None
    """What it works on, such as a visit and a detector."""


@dataclasses.dataclass(frozen=True, slots=True)
class Noop:
    """A node without a job."""

    node: str
    options: NodeOptions = NO_OPTIONS


def entry_node(group_node: str) -> Noop:
    """Return the node that fails, inside a group, if the group's inputs were never made."""
    return Noop(ENTRY_PREFIX + group_node, NodeOptions(pre=NodeScript(Mode.EXISTS, (f"{group_node}.ready",))))


def check_node(group_node: str, directory: str) -> Noop:
    """Return the node that fails in the place of a non-blocking group, whose DAG is in ``directory``."""
    status_file = f"{directory}/{group_node}.status.txt"
    return Noop(CHECK_PREFIX + group_node, NodeOptions(pre=NodeScript(Mode.CHECK, (status_file,))))


@dataclasses.dataclass(frozen=True, slots=True)
class SubDag:
    """A node that is a DAG of its own."""

    node: str
    file: str
    dag: HTCDag | None
    """`None` if a job of the run writes it."""

    options: NodeOptions = NO_OPTIONS


@dataclasses.dataclass(slots=True, eq=False, repr=False)
class HTCDag:
    """The graph of jobs that DAGMan runs, as `HTCondorWorkflow.dag` gives it.

    The plugin makes these. Only `all_jobs` and the attributes listed here are
    public, and they are for reading.

    Attributes
    ----------
    name : `str`
        The DAG's name. Its file is ``<name>.dag``.
    attrs : `dict` [`str`, `object`]
        The attributes of its DAGMan job, which each of its jobs has too.
    """

    name: str

    directory: str = ""
    """Where the DAG's file is, relative to the run directory."""

    attrs: dict[str, object] = dataclasses.field(default_factory=dict)

    accounting: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """The attributes that give its DAGMan job an accounting group, as a submit file spells them."""

    jobs: list[HTCJob] = dataclasses.field(default_factory=list)
    noops: list[Noop] = dataclasses.field(default_factory=list)
    subdags: list[SubDag] = dataclasses.field(default_factory=list)

    final: HTCJob | None = None
    """The job that runs last, whatever became of the others."""

    provisioning: HTCJob | None = None
    """The job that asks for glideins. It is a SERVICE node, so it runs for as long as the DAG does."""

    supervisor: HTCJob | None = None
    """The job that is submitted beside DAGMan. It is no node, and is not among `all_jobs`."""

    children: dict[str, Collection[str]] = dataclasses.field(default_factory=dict)
    """For each node, the nodes that wait for it."""

    @property
    def services(self) -> list[HTCJob]:
        """The provisioning job and the supervisor, if it has them."""
        return [job for job in (self.provisioning, self.supervisor) if job is not None]

    def walk(self) -> Iterator[HTCDag]:
        """Go through this DAG and those inside it.

        Yields
        ------
        dag : `HTCDag`
            Each DAG, after all those that it contains.
        """
        for subdag in self.subdags:
            if subdag.dag is not None:
                yield from subdag.dag.walk()
        yield self

    def own_jobs(self) -> Iterator[HTCJob]:
        """Go through the jobs of this DAG, without those of the DAGs inside it.

        Yields
        ------
        job : `HTCJob`
            Each job, with the final job and the provisioning job last.
        """
        yield from self.jobs
        if self.final is not None:
            yield self.final
        if self.provisioning is not None:
            yield self.provisioning

    def all_jobs(self) -> Iterator[HTCJob]:
        """Go through every job of the workflow.

        Yields
        ------
        job : `HTCJob`
            Each job, including those in groups, the final job and the
            provisioning job. The order is not that in which they run.
        """
        for dag in self.walk():
            yield from dag.own_jobs()


@dataclasses.dataclass(slots=True, eq=False, repr=False)
class RunPlan:
    """A DAG, and all else that its run directory needs."""

    dag: HTCDag
    config: dict[str, str] = dataclasses.field(default_factory=dict)
    """DAGMan's settings."""

    scripts: dict[str, str] = dataclasses.field(default_factory=dict)
    """Files to write with the mode of a program, by path. Some are the data of other scripts."""

    private_files: dict[str, str] = dataclasses.field(default_factory=dict)
    """Files to write that only the user may read, by path."""

    variable_names: set[str] = dataclasses.field(default_factory=set)
    """The names of the shell's variables that commands refer to as ``<ENV:name>``."""

    values_file: str = ""
    """Where their values go, relative to the run directory."""

    links: dict[str, str] = dataclasses.field(default_factory=dict)
    """Symbolic links to make, with their targets."""

    directories: set[str] = dataclasses.field(default_factory=set)
    """Directories that jobs' output files go to."""

    files_if_missing: dict[str, str] = dataclasses.field(default_factory=dict)
    """Files elsewhere to write, unless they exist."""

    has_per_job_files: bool = False
    """Whether each job gets a whole submit file of its own."""

    has_dot_file: bool = False
    """Whether the graph is also written in dot format."""
