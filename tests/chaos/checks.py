"""What must be true at the end of each attempt, whatever was done to the pool."""

import itertools
from collections import Counter
from typing import NamedTuple

from .plan import FINAL, MEMORY_LIMIT, RETRIES

STEPS = ("pre", "start", "end", "post")


class Fault(NamedTuple):
    """A check that failed."""

    check: str
    job: str
    problem: str

    def __str__(self):
        return f"check '{self.check}' failed for {self.job}: {self.problem}"


def _lines(record, name, *kinds):
    return [line for line in record if line.name == name and line.kind in kinds]


def _between(record, kind, first, last):
    """Return the lines of a kind that come between two others."""
    return [line for line in record[first.number : last.number - 1] if line.kind == kind]


def _is_logged_success(line, ending):
    """Say whether a line is the good end of a job. A try that was stopped just afterwards does not count."""
    return line.kind == "end" and line.value == "ok" and line.cluster in ending.logged.successes


def _has_succeeded(job, record, ending):
    """Say whether a job, and then its POST command, have succeeded within a record."""
    job_is_done = False
    for line in _lines(record, job.name, "end", "post"):
        if _is_logged_success(line, ending):
            job_is_done = True
        if job_is_done and (not job.has_post or (line.kind, line.value) == ("post", "ok")):
            return True
    return False


def _may_owe_post(job, ending):
    """Say whether a job has succeeded, and a cancel may have cut its POST command short."""
    ends = _lines(ending.record, job.name, "end")
    if not (ending.was_cancelled and job.has_post and ends):
        return False
    return _is_logged_success(ends[-1], ending) and ends[-1].cluster not in ending.logged.failed_posts


def _has_failed_for_good(job, ending):
    """Say whether a job has failed in this attempt in a way that leaves it no retry."""
    lines = _lines(ending.attempt, job.name, *STEPS)
    starts = [line for line in lines if line.kind == "start"]
    ends = [line for line in lines if line.kind == "end"]
    if any(line.value == "fatal" for line in lines):
        return True
    if not ends or ends[-1].value == "ok":
        return False
    is_at_limit = ends[-1].value == "memory" and int(starts[-1].value) >= MEMORY_LIMIT
    return is_at_limit or len(starts) > RETRIES


def _true_states(job, jobs, ending):
    """Return the states that agree with the record. Only a cancel can leave a choice."""
    if job.name == FINAL:
        return {"SUCCEEDED"} if _has_succeeded(job, ending.attempt, ending) else {"DELETED", "PRUNED"}
    if _has_succeeded(job, ending.record, ending):
        return {"SUCCEEDED"}
    if _may_owe_post(job, ending):
        has_failed = any(line.value != "ok" for line in _lines(ending.attempt, job.name, "post"))
        return {"SUCCEEDED", "FAILED"} if has_failed else {"SUCCEEDED"}
    if _has_failed_for_good(job, ending):
        if not ending.was_cancelled:
            return {"FAILED"}
        # The cancel may have come first. A job whose PRE command was cut short never started.
        return {"FAILED", "DELETED", "PRUNED"} if job.habit == "bad_pre" else {"FAILED", "DELETED"}
    if not all(_has_succeeded(jobs[parent], ending.record, ending) for parent in job.parents):
        return {"PRUNED"}
    if not ending.was_cancelled:
        return set()
    return {"DELETED"} if _lines(ending.attempt, job.name, "start") else {"DELETED", "PRUNED"}


def check_states(jobs, ending):
    """The report lists each job once, and in a state that agrees with the record."""
    listed = Counter(name for name, _ in ending.job_states)
    for name in sorted({*jobs, *listed}):
        if listed[name] != int(name in jobs):
            yield Fault("states", name, f"the report lists it {listed[name]} times")
    for name, state in ending.job_states:
        allowed = _true_states(jobs[name], jobs, ending) if name in jobs else {state}
        if not allowed:
            yield Fault("states", name, f"it is {state}, but nothing in the record kept it from succeeding")
        elif state not in allowed:
            yield Fault("states", name, f"it is {state}, but by the record {' or '.join(sorted(allowed))}")


def check_end(jobs, ending):
    """The run ended in the right state, and ran its final job."""
    if ending.was_cancelled:
        expected = "DELETED"
    elif all(_has_succeeded(job, ending.record, ending) for job in jobs.values()):
        expected = "SUCCEEDED"
    else:
        expected = "FAILED"
    if ending.run_state != expected:
        yield Fault("end", "the run", f"it is {ending.run_state}, but by the record {expected}")
    if not _has_succeeded(jobs[FINAL], ending.attempt, ending) and not ending.dagman_died:
        yield Fault("end", FINAL, "it did not run to its end in this attempt")


def _comes_before(earlier, later):
    """Say whether one job has to be over, for better or worse, before another starts."""
    if later.name == FINAL:
        return earlier.name != FINAL
    are_in_groups = earlier.group is not None and later.group is not None
    return are_in_groups and earlier.label == later.label and earlier.group < later.group


def check_order(jobs, ending):
    """No job started before its parents and its PRE command had succeeded, or out of its turn."""
    starts = [line for line in ending.attempt if line.kind == "start"]
    for start in starts:
        job, before = jobs[start.name], ending.record[: start.number]
        for parent in job.parents:
            if not _has_succeeded(jobs[parent], before, ending):
                yield Fault(
                    "order", job.name, f"it started in line {start.number}, before {parent} succeeded"
                )
        pre_results = [line.value for line in _lines(before, job.name, "pre")]
        if job.has_pre and pre_results[-1:] != ["ok"]:
            yield Fault("order", job.name, f"it started in line {start.number}, before its PRE succeeded")
    for first, second in itertools.combinations(starts, 2):
        if first.name == FINAL and ending.was_cancelled:
            continue  # DAGMan does not wait for the jobs that a cancel removes.
        if _comes_before(jobs[second.name], jobs[first.name]):
            yield Fault("order", first.name, f"it started in line {first.number}, before {second.name} did")


def check_repeats(jobs, ending):
    """No job ran again after its success was logged, unless its POST command had failed."""
    for job in jobs.values():
        success = None
        # Each attempt runs the final job.
        record = ending.attempt if job.name == FINAL else ending.record
        for line in _lines(record, job.name, *STEPS):
            if _is_logged_success(line, ending):
                success = line
            elif line.kind == "post" and line.value != "ok":
                success = None
            elif line.kind == "start" and success:
                # Within one cluster, only the log can tell whether the success came before this start.
                was_logged = line.cluster != success.cluster or line.cluster in ending.logged.started_again
                problem = f"it succeeded in line {success.number}, and started again in line {line.number}"
                if was_logged:
                    yield Fault("repeats", job.name, problem)


def _tune_explains(job, earlier, later, record):
    """Say whether a tune may have brought a job's request down between two of its starts."""
    was_restarted = bool(_between(record, "restart", earlier, later))
    ends = _lines(record[: earlier.number], job.name, "end")
    last_kill = max((line.number for line in ends if line.value == "memory"), default=0)
    # A tune leaves a running job alone, but a restart forgets the kills from before the tune.
    since = last_kill if was_restarted else earlier.number
    for tune, tuned in zip(
        _lines(record, job.label, "tune"), _lines(record, job.label, "tuned"), strict=True
    ):
        if tuned.number > since and tune.number < later.number and int(tune.value) <= int(later.value):
            return True
    return False


def _crash_explains(job, earlier, later, record):
    """Say whether a restart has taken back the one rung that a job had climbed by a crash."""
    ends = _lines(record[: earlier.number], job.name, "end")
    has_crashed = any(line.value == "crash" and line.cluster == earlier.cluster for line in ends)
    is_one_rung = int(earlier.value) <= 2 * int(later.value)
    return has_crashed and is_one_rung and bool(_between(record, "restart", earlier, later))


def check_ladder(jobs, ending):
    """No try asked for less memory than the one before it, but for a tune or a crash."""
    for job in jobs.values():
        for earlier, later in itertools.pairwise(_lines(ending.record, job.name, "start")):
            if int(later.value) >= int(earlier.value):
                continue
            if _tune_explains(job, earlier, later, ending.record):
                continue
            if _crash_explains(job, earlier, later, ending.record):
                continue
            problem = f"it fell from {earlier.value} MiB to {later.value} MiB in line {later.number}"
            yield Fault("ladder", job.name, problem)


def find_faults(jobs, ending):
    """Return the faults that all checks find at the end of an attempt."""
    checks = (check_end, check_states, check_order, check_repeats, check_ladder)
    return [fault for check in checks for fault in check(jobs, ending)]
