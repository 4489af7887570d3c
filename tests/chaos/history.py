"""What the record says of a job. ``at`` is the number of the line up to which a question is asked."""

from .plan import MEMORY_LIMIT

STEPS = ("pre", "start", "end", "post")


def lines_of(record, name, *kinds):
    return [line for line in record if line.name == name and line.kind in kinds]


def changes_of(ending, name, *kinds):
    return [change for change in ending.changes if change.name == name and change.kind in kinds]


def is_logged_success(line, ending):
    """Say whether a line is the good end of a job. A try that was stopped just afterwards does not count."""
    return line.kind == "end" and line.value == "ok" and line.cluster in ending.logged.successes


def has_succeeded(job, record, ending):
    """Say whether a job, and then its POST command, have succeeded within a record."""
    job_is_done = False
    for line in lines_of(record, job.name, "end", "post"):
        if is_logged_success(line, ending):
            # Otherwise the job must run again. Its POST command also runs if that try is removed.
            job_is_done = not (job.has_post and line.cluster in ending.logged.failed_posts)
        if job_is_done and (not job.has_post or (line.kind, line.value) == ("post", "ok")):
            return True
    return False


def skip_of(job, ending, at):
    """Return the skip that has been begun for a job, unless a retry of it has been begun since."""
    changes = [change for change in changes_of(ending, job.name, "skip", "retry") if change.begun <= at]
    return changes[-1] if changes and changes[-1].kind == "skip" else None


def latest_go(job, ending, at):
    """Return the line that last gave a job all of its tries: a restart of the whole run, or a retry."""
    restarts = [line.number for line in lines_of(ending.record, "run", "restart")]
    retries = [change.begun for change in changes_of(ending, job.name, "retry")]
    return max((number for number in restarts + retries if number <= at), default=0)


def has_failed_for_good(job, ending, at):
    """Say whether a job has failed since its latest go, in a way that leaves it no retry."""
    since = ending.record[latest_go(job, ending, at) : at]
    lines = lines_of(since, job.name, *STEPS)
    starts = [line for line in lines if line.kind == "start"]
    ends = [line for line in lines if line.kind == "end"]
    if any(line.value == "fatal" for line in lines):
        return True
    if not starts or not ends or ends[-1].value in ("ok", "outage", "sick"):
        return False
    is_at_limit = ends[-1].value == "memory" and int(starts[-1].value) >= MEMORY_LIMIT
    return is_at_limit or len(starts) - sum(line.value == "outage" for line in ends) > job.retries


def missing_parents(job, jobs, ending, at):
    """Return the names of the parents that a job has to wait for."""
    return [name for name in job.parents if not _lets_children_run(jobs[name], jobs, ending, at)]


def _lets_children_run(job, jobs, ending, at):
    skip = skip_of(job, ending, at)
    if skip and skip.value == "dependants":
        return not missing_parents(job, jobs, ending, at)
    is_given_up = skip and skip.done <= at
    return not is_given_up and has_succeeded(job, ending.record[:at], ending)
