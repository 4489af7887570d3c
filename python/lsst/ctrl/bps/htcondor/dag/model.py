"""The nodes of a DAG, and what they share."""

from __future__ import annotations

__all__ = ["HTCDag", "HTCJob"]

import dataclasses
from collections.abc import Collection, Iterator, Mapping


@dataclasses.dataclass(slots=True, eq=False)
class Description:
    """The submit commands that a set of jobs has in common."""

    path: str
    """Its file, relative to the run directory."""

    commands: dict[str, str]
    """Values as the submit language spells them."""


@dataclasses.dataclass(frozen=True, slots=True)
class NodeOptions:
    """What DAGMan, rather than the schedd, does for a node."""

    pre: str = ""
    """Arguments of the node script, run before the node."""

    post: str = ""
    """Arguments of the node script, run after it."""

    is_gate: bool = False
    """Whether `pre` may ask to be run again later, or to skip the node."""

    priority: int | None = None
    category: str | None = None
    abort_on: int | None = None
    abort_return: int | None = None


NO_OPTIONS = NodeOptions()


@dataclasses.dataclass(slots=True)
class HTCJob:
    """A job of a DAG.

    Not frozen, only because that would make a million of them slow to build.
    """

    name: str
    """The job's name, as bps knows it."""

    label: str
    """Its task or cluster."""

    node: str
    description: Description
    directory: str
    """Where its output and log go, relative to the run directory."""

    overrides: tuple[tuple[str, str], ...] = ()
    """The commands and macros in which it differs from its description."""

    options: NodeOptions = NO_OPTIONS
    tags: Mapping[str, object] | None = None


@dataclasses.dataclass(frozen=True, slots=True)
class Noop:
    """A node without a job."""

    node: str
    options: NodeOptions = NO_OPTIONS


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
    """A DAG for DAGMan."""

    name: str
    """Its file is ``<name>.dag``."""

    directory: str = ""
    """Where that file is, relative to the run directory."""

    attrs: dict[str, object] = dataclasses.field(default_factory=dict)
    """Attributes of its DAGMan job."""

    jobs: list[HTCJob] = dataclasses.field(default_factory=list)
    noops: list[Noop] = dataclasses.field(default_factory=list)
    subdags: list[SubDag] = dataclasses.field(default_factory=list)
    final: HTCJob | None = None
    service: HTCJob | None = None
    children: dict[str, Collection[str]] = dataclasses.field(default_factory=dict)

    def walk(self) -> Iterator[HTCDag]:
        """Yield the DAGs inside this one, and then this one."""
        for subdag in self.subdags:
            if subdag.dag:
                yield from subdag.dag.walk()
        yield self

    def all_jobs(self) -> Iterator[HTCJob]:
        """Yield every job, those of sub-DAGs and the final job too."""
        for dag in self.walk():
            yield from dag.jobs
            yield from filter(None, (dag.final, dag.service))


@dataclasses.dataclass(slots=True, eq=False, repr=False)
class RunPlan:
    """A DAG, and all else that its run directory needs."""

    dag: HTCDag
    config: dict[str, str] = dataclasses.field(default_factory=dict)
    """DAGMan's settings."""

    scripts: dict[str, str] = dataclasses.field(default_factory=dict)
    """Executable files to write, by path."""

    links: dict[str, str] = dataclasses.field(default_factory=dict)
    """Symbolic links to make, with their targets."""

    directories: set[str] = dataclasses.field(default_factory=set)
    """Directories that jobs' output files go to."""

    seed_files: dict[str, str] = dataclasses.field(default_factory=dict)
    """Files elsewhere to write, unless they exist."""

    per_job_files: bool = False
    dot: bool = False
