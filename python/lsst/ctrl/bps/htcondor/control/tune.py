"""Changing the memory request of a label, in a live or stopped run.

The journal is written first, then the submit files, and then the queue. In that
order no job slips through, and repeating the command finishes one that was cut
short.
"""

from __future__ import annotations

import dataclasses
from collections import Counter
from pathlib import Path

from lsst.ctrl.bps import WmsStates

from .. import expressions
from ..conventions import HELD_FOR_MEMORY, MEMORY_AT_START, MEMORY_MULTIPLIER, MEMORY_REACHED, MEMORY_TUNED
from ..errors import BadInputError, DeniedError, PluginError
from ..manage import constraints, job_ads, run_lookup
from ..manage.lock import locked
from ..manage.restart_memory import kills_for_memory, write_tuning
from ..memory.ladder import Ladder, has_our_request
from ..pool.schedd import Schedd
from ..pool.session import Session
from ..rundir.dagfile import submit_paths
from ..rundir.reader import RunReader
from ..rundir.run import Job, Run
from ..rundir.submitfile import read_commands
from ..rundir.tunings import Tuning, append_tuning


@dataclasses.dataclass(frozen=True, slots=True)
class Effect:
    """What a tuning touches."""

    root: Path
    is_live: bool
    unfinished: int
    """The label's jobs that have not succeeded."""

    files: int
    queued: int
    held: int
    """The queued jobs that are held for memory."""

    raised_limit: int | None
    """The lowest limit of a ladder that the new base lies above, and so raises."""


def _unfinished_jobs(run: Run, label: str) -> list[Job]:
    by_label = run.jobs_by_label()
    if label not in by_label:
        raise BadInputError(f"The run has no label {label!r}. It has: {', '.join(by_label)}.")
    # The final job runs again at each restart.
    jobs = [job for job in by_label[label] if job.state is not WmsStates.SUCCEEDED or job.node.is_final]
    if not jobs or run.state is WmsStates.SUCCEEDED:
        raise BadInputError(f"All jobs of {label!r} have succeeded, so there is nothing to tune.")
    return jobs


def _read_submit_files(jobs: list[Job], is_ours: bool) -> list[dict[str, str]]:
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
        if not has_our_request(commands):
            raise BadInputError(
                f"The memory request in {path} is not of this plugin's making: requestMemory was not set, or"
                " profile.condor overrides it. Edit the file by hand."
            )
        result.append(commands)
    return result


def _restore_expressions(schedd: Schedd, selection: str, files: list[dict[str, str]]) -> None:
    """Give ``RequestMemory`` its expression back where ``condor_qedit`` has put a number there."""
    is_replaced = f'!regexp("{MEMORY_TUNED}", unparse(RequestMemory))'
    if not schedd.query(expressions.all_of(selection, is_replaced), ["ClusterId"], limit=1):
        return
    # There are two such expressions at most: one for jobs with a ladder, and one for those without.
    by_ladder = {Ladder.from_commands(commands) is not None: commands["request_memory"] for commands in files}
    for has_ladder, expression in by_ladder.items():
        alike = f"{MEMORY_MULTIPLIER} {'isnt' if has_ladder else 'is'} undefined"
        schedd.edit(expressions.all_of(selection, is_replaced, alike), "RequestMemory", expression)


def _edit_queue(schedd: Schedd, selection: str, memory: int, files: list[dict[str, str]]) -> None:
    is_stale = expressions.all_of(selection, f"{MEMORY_TUNED} =!= {memory}")
    for _ in range(2):  # DAGMan may just have submitted a job from the file as it was.
        schedd.edit(selection, MEMORY_TUNED, str(memory))
        if not schedd.query(is_stale, ["ClusterId"], limit=1):
            break
    else:
        raise DeniedError(f"Permission denied by {schedd}: the run's jobs cannot be edited.")
    _restore_expressions(schedd, selection, files)

    # Jobs that had climbed above the new base come down to it.
    is_above = expressions.all_of(selection, f"JobStatus != {job_ads.RUNNING}", f"RequestMemory > {memory}")
    for name in (MEMORY_REACHED, f"MATCH_EXP_{MEMORY_AT_START}"):
        schedd.edit(is_above, name, "0")
    schedd.act("Release", expressions.all_of(selection, HELD_FOR_MEMORY), "Tuned by bps-htcondor")


def _change_files(run: Run, jobs: list[Job], label: str, memory: int) -> None:
    kills = Counter(kill.job_id for job in jobs for kill in kills_for_memory(job))
    tuning = Tuning(label, memory, dict(kills))
    try:
        append_tuning(run.path, tuning)
    except OSError as error:
        raise PluginError(
            f"Nothing was changed, because the run's journal cannot be written: {error}"
        ) from None
    try:
        write_tuning(jobs, tuning)
    except OSError as error:
        raise PluginError(
            f"The change is in the run's journal, but not in all of its submit files, and not in the queue:"
            f" {error}. When that is fixed, repeat this command to finish it."
        ) from None


def _tune(session: Session, root: Path, label: str, memory: int, dry_run: bool) -> Effect:
    with session.off_the_clock():
        run = RunReader(root, with_tries=True).read()
        jobs = _unfinished_jobs(run, label)
        files = _read_submit_files(jobs, run.top.file.is_ours)

    # Ask before changing anything, so that a schedd that is down leaves the run as it was.
    selection = expressions.all_of(
        constraints.in_directory(root), f"bps_job_label =?= {expressions.string(label)}", constraints.IS_ALIVE
    )
    schedd = (
        run_lookup.home_schedd(session, run_lookup.FoundRun(root, run.status)) if run.status.is_live else None
    )
    queued = schedd.query(selection, [HELD_FOR_MEMORY]) if schedd else []
    ladders = filter(None, map(Ladder.from_commands, files))
    effect = Effect(
        root=root,
        is_live=run.status.is_live,
        unfinished=len(jobs),
        files=len(files),
        queued=len(queued),
        held=sum(bool(ad.get(HELD_FOR_MEMORY)) for ad in queued),
        raised_limit=min((each.limit for each in ladders if each.tuned(memory) != each), default=None),
    )
    if dry_run:
        return effect

    with session.off_the_clock():
        _change_files(run, jobs, label, memory)
    if schedd:
        try:
            _edit_queue(schedd, selection, memory, files)
        except PluginError as error:
            raise type(error)(
                f"The submit files were changed, so jobs of {label} that are not yet queued will start from"
                f" {memory} MiB. The {len(queued)} queued jobs may not have been changed. Repeat this"
                f" command to finish it.\n{error.message}"
            ) from None
    return effect


def tune(given: object, label: str, memory: int, dry_run: bool, everywhere: bool = False) -> Effect:
    """Give a label's unfinished jobs a new base request, in MiB."""
    with Session() as session:
        root = run_lookup.to_directory(session, given, everywhere)
        if dry_run:
            return _tune(session, root, label, memory, dry_run)
        with locked(session, root):
            return _tune(session, root, label, memory, dry_run)
