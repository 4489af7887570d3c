"""Finding the cluster that a task runs in, for a user who gives a task where a label belongs."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator

from ...errors import BadInputError
from ...rundir.dagman.dagfile import submit_paths
from ...rundir.run import Run
from ...rundir.saved_config import read_clusters
from ...rundir.submitfile import quanta_by_task, read_lower_case_commands
from ...summaries import summary_label, unpack_counts
from ...text import printable

# The published plugin writes a submit file for each job, and reading them all could take minutes.
_FILES_PER_LABEL = 3


def _by_submit_files(run: Run, task: str) -> Iterator[str]:
    """Yield the labels whose first jobs count quanta of a task."""
    for label, jobs in run.jobs_by_label().items():
        for path in submit_paths(job.node for job in jobs[:_FILES_PER_LABEL]):
            with contextlib.suppress(OSError):  # The run's configuration may still tell.
                if task in quanta_by_task(read_lower_case_commands(path)):
                    yield label


def clusters_of_task(run: Run, task: str) -> list[str]:
    """Return the labels of the jobs that run a task, as far as the run directory shows them."""
    found = set(_by_submit_files(run, task))
    if not found:
        # A cluster's first jobs need not have quanta of each of its tasks.
        configured = {
            summary_label(label) for label, tasks in read_clusters(run.path).items() if task in tasks
        }
        found = configured & set(run.jobs_by_label())
    return run.in_order(found)


def unknown_label_error(runs: Collection[Run], label: str) -> BadInputError:
    """Return the error for a label that none of some runs has. It names the cluster, if that is a task."""
    clusters, present, is_task = dict[str, None](), dict[str, None](), False
    for run in runs:
        clusters |= dict.fromkeys(clusters_of_task(run, label))
        present |= dict.fromkeys(run.jobs_by_label())
        is_task |= label in unpack_counts(run.attrs.get("bps_run_quanta", ""))
    if clusters:
        options = printable(" or ".join(f"--label {cluster}" for cluster in clusters))
        return BadInputError(
            f"The task {label!r} runs inside the cluster {' or '.join(map(repr, clusters))},"
            f" and has no jobs of its own. Give {options}."
        )
    labels = printable(", ".join(present))
    if is_task:
        return BadInputError(
            f"The task {label!r} runs inside a cluster, and the run directory does not say which."
            f" The labels are: {labels}."
        )
    if len(runs) == 1:
        return BadInputError(f"The run has no label {label!r}. It has: {labels}.")
    return BadInputError(f"No run has the label {label!r}. They have: {labels}.")
