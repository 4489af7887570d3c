"""Changing what the jobs of a label ask for, in a live or stopped run."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Mapping

from lsst.ctrl.bps import WmsStates

from ..analysis.jobs.task_clusters import unknown_label_error
from ..dag import names
from ..dag.stored_dag import read_prepared
from ..errors import BadInputError
from ..lookup import job_ads
from ..memory.ladder import Ladder, has_our_request
from ..rundir.dagman.dagfile import submit_paths
from ..rundir.journal.changes import Tune
from ..rundir.run import Job, Run
from ..rundir.submitfile import read_commands
from . import queue_edits
from .dagman_reload import refuse_unsafe_reload
from .job_choice import NothingToChange
from .transaction import Transaction, tuned_jobs


@dataclasses.dataclass(frozen=True, slots=True)
class TuneEffect:
    """What a tune touches."""

    run: Run
    is_live: bool
    unfinished: int
    """The label's jobs that have not succeeded."""

    files: int
    queued: int
    running: int
    held: int
    """The queued jobs that are held for lack of something that is tuned, and so are released."""

    raised_limit: int | None
    """The lowest limit of a ladder that the new base lies above, and so raises."""

    spares_queued_jobs: bool = False
    """Whether more jobs are queued than may run, and the pool offers no way to hold them back."""


def _read_submit_files(jobs: list[Job], is_ours: bool, changes_memory: bool) -> list[dict[str, str]]:
    """Return the commands of the jobs' submit files, or refuse if a request is not ours to change."""
    result = []
    for path in submit_paths(job.node for job in jobs):
        commands = read_commands(path)
        if not is_ours:
            raise BadInputError(
                f"Cannot tune this run, because another package wrote it. Edit {path} by hand."
            )
        if not commands:
            raise BadInputError(f"Nothing was changed, because {path} is missing or cannot be read.")
        if changes_memory and not has_our_request(commands):
            raise BadInputError(
                f"The memory request in {path} is not of this plugin's making: requestMemory was not set, or"
                " profile.condor overrides it. Edit the file by hand."
            )
        result.append(commands)
    return result


def _refuse_to_lift_other_limits(run: Run, label: str) -> None:
    """Refuse if the label's jobs would have to leave a category that a person has limited."""
    for dag in run.top.walk():
        if nodes := [node.node for node in dag.file.nodes if node.label == label]:
            prepared = read_prepared(dag.file.path)
            used = {prepared.nodes[node].commands.get("CATEGORY") for node in nodes}
            for category in sorted((prepared.limits.keys() & used) - {names.throttle_name(label)}):
                raise BadInputError(
                    f"Nothing was changed, because {dag.file.path} limits {label!r} through the category"
                    f" {category}, and a job can have only one. Change its MAXJOBS line, or remove that line"
                    " and repeat this command."
                )


def tune(transaction: Transaction, label: str, settings: Mapping[str, int]) -> TuneEffect:
    """Give a label's unfinished jobs new values for some of `TUNED_SETTINGS`."""
    run, memory = transaction.run, settings.get("memory")
    if label not in run.jobs_by_label():
        if transaction.is_one_of_many:
            raise NothingToChange(f"The run has no label {label!r}.")
        raise unknown_label_error([run], label)
    jobs = tuned_jobs(run, label)
    if not jobs or run.state is WmsStates.SUCCEEDED:
        reason = f"All jobs of {label!r} have succeeded"
        raise NothingToChange(f"{reason}, so there is nothing to tune.", f"{reason}.")
    with transaction.session.off_the_clock():
        files = _read_submit_files(jobs, run.top.file.is_ours, changes_memory=memory is not None)
        if "max_running" in settings:
            _refuse_to_lift_other_limits(run, label)
    tries = Counter(each.job_id for job in jobs for each in job.tries) if memory else {}
    change = Tune(label, settings, dict(tries))

    # Ask before changing anything, so that a schedd that is down leaves the run as it was.
    queued, held = [], []
    if queue := transaction.queue:
        if dags := transaction.dags_to_reload(change):
            refuse_unsafe_reload(run, queue, dags)
        queued = queue.query(queue_edits.of_label(label), ["JobStatus"])
        held = queue.query(queue_edits.held_for_lack(change))
    if not transaction.is_dry_run:
        transaction.make(change)

    ladders = filter(None, map(Ladder.from_commands, files))
    return TuneEffect(
        run=run,
        is_live=queue is not None,
        unfinished=len(jobs),
        files=len(files),
        queued=len(queued),
        running=sum(ad["JobStatus"] == job_ads.RUNNING for ad in queued),
        held=len(held),
        raised_limit=min((each.limit for each in ladders if memory and memory > each.limit), default=None),
        spares_queued_jobs=transaction.spares_queued_jobs,
    )
