"""Finding jobs by their names, or by HTCondor's ids."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ...errors import BadInputError
from ...rundir.run import Job, Run

_ID = re.compile(r"([0-9]{1,18})(?:\.0)?")
_EXAMPLES = 3


def find_jobs(run: Run, given: Sequence[str]) -> dict[str, Job]:
    """Return the jobs that a run has for some names or ids, keyed by what was given.

    An id is ``123.0`` or ``123``, and may be that of a try before a restart. A
    name outranks an id that looks the same.
    """
    by_name = {job.node.node: job for job in run.jobs} | {job.node.name: job for job in run.jobs}
    found = {text: by_name[text] for text in given if text in by_name}
    ids = {text: f"{int(match[1])}.0" for text in given if (match := _ID.fullmatch(text))}
    if ids:
        by_id = {each.job_id: job for job in run.jobs for each in job.tries}
        by_id |= {job.id: job for job in run.jobs}
        found = {text: by_id[job_id] for text, job_id in ids.items() if job_id in by_id} | found
    return found


def unknown_job_error(runs: Sequence[Run], given: str) -> BadInputError:
    """Return the error for a name or id that none of some runs has. It gives a few of their names."""
    names = [job.node.name for run in runs for job in run.jobs]
    similar = [name for name in names if given in name] if given else []
    examples = ", ".join(map(repr, (similar or names)[:_EXAMPLES]))
    start = f"The run has no job {given!r}." if len(runs) == 1 else f"No run has the job {given!r}."
    if not names:
        return BadInputError(f"{start} No jobs are listed at all.")
    kind = "Give the whole name," if similar else "Give an id such as 123.0, or a name"
    return BadInputError(f"{start} {kind} such as {examples}. 'bps-htcondor jobs' lists all.")
