"""What must be true at the end of each attempt, whatever was done to the pool and to the run."""

import itertools
from collections import Counter
from typing import NamedTuple

from .evidence import PROMISES
from .history import (
    STEPS,
    changes_of,
    has_failed_for_good,
    has_succeeded,
    is_logged_success,
    latest_go,
    lines_of,
    missing_parents,
    skip_of,
)
from .plan import FINAL, ancestors, dependants


class Fault(NamedTuple):
    """A check that failed."""

    check: str
    job: str
    problem: str

    def __str__(self):
        return f"check '{self.check}' failed for {self.job}: {self.problem}"


def _may_owe_post(job, ending):
    """Say whether a job has succeeded, and a cancel may have cut its POST command short."""
    ends = lines_of(ending.record, job.name, "end")
    if not (ending.was_cancelled and job.has_post and ends):
        return False
    return is_logged_success(ends[-1], ending) and ends[-1].cluster not in ending.logged.failed_posts


def _true_states(job, jobs, ending):
    """Return the states that agree with the record. Only a cancel can leave a choice."""
    end = len(ending.record)
    if job.name == FINAL:
        return {"SUCCEEDED"} if has_succeeded(job, ending.attempt, ending) else {"DELETED", "PRUNED"}
    if skip_of(job, ending, end):
        return {"FAILED"}
    if has_succeeded(job, ending.record, ending):
        return {"SUCCEEDED"}
    if _may_owe_post(job, ending):
        has_failed = any(line.value != "ok" for line in lines_of(ending.attempt, job.name, "post"))
        return {"SUCCEEDED", "FAILED"} if has_failed else {"SUCCEEDED"}
    if has_failed_for_good(job, ending, end):
        if not ending.was_cancelled:
            return {"FAILED"}
        # The cancel may have come first. A job whose PRE command was cut short never started.
        return {"FAILED", "DELETED", "PRUNED"} if job.habit == "bad_pre" else {"FAILED", "DELETED"}
    if missing_parents(job, jobs, ending, end):
        return {"PRUNED"}
    if not ending.was_cancelled:
        return set()
    go = latest_go(job, ending, end)
    if lines_of(ending.record[go:], job.name, "start"):
        return {"DELETED"}
    # If the cancel came before a retried job was submitted, its last result may stand.
    was_retried = go and ending.record[go - 1].kind == "retry"
    return {"DELETED", "PRUNED", "FAILED"} if was_retried else {"DELETED", "PRUNED"}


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


def _awaits_new_dagman(job, ending, at):
    """Say whether a schedd died as it took a job. That is FAILED until DAGMan has started again."""
    since = ending.record[latest_go(job, ending, at) : at]
    was_cut_off = job.name in ending.logged.cut_off and lines_of(since, "schedd", "kill")
    return was_cut_off and not lines_of(since, job.name, "start")


def check_failures(jobs, ending):
    """A job that a report called FAILED had failed or was skipped, and did not start again unasked."""
    for seen in (line for line in ending.record if line.kind == "failed"):
        job = jobs[seen.name]
        if _awaits_new_dagman(job, ending, seen.number):
            continue
        if not has_failed_for_good(job, ending, seen.number) and not skip_of(job, ending, seen.number):
            yield Fault("failures", job.name, f"it was FAILED in line {seen.number}, but not by the record")
        for line in lines_of(ending.record[seen.number :], job.name, "pre", "start")[:1]:
            if latest_go(job, ending, line.number) < seen.number:
                problem = f"it was FAILED in line {seen.number}, and began again in line {line.number}"
                yield Fault("failures", job.name, problem)


def check_end(jobs, ending):
    """The run ended in the right state, and ran its final job."""
    end = len(ending.record)
    if ending.was_cancelled:
        expected = "DELETED"
    elif all(
        has_succeeded(job, ending.record, ending) and not skip_of(job, ending, end) for job in jobs.values()
    ):
        expected = "SUCCEEDED"
    else:
        expected = "FAILED"
    if ending.run_state != expected:
        yield Fault("end", "the run", f"it is {ending.run_state}, but by the record {expected}")
    if not has_succeeded(jobs[FINAL], ending.attempt, ending) and not ending.dagman_died:
        yield Fault("end", FINAL, "it did not run to its end in this attempt")


def _are_in_two_groups(one, other):
    """Say whether two jobs are in different groups of one ordering."""
    return None not in (one.group, other.group) and one.label == other.label and one.group != other.group


def _may_be_late(start, jobs, ending):
    """Say whether a retry or a skip in this attempt has given a job a new turn before it started."""
    names = {start.name, *ancestors(jobs, start.name)}
    return any(
        ending.attempt[0].number <= change.begun < start.number and change.name in names
        for change in ending.changes
        if change.kind == "retry" or change.value == "dependants"
    )


def _starts_out_of_turn(jobs, ending):
    starts = [line for line in ending.attempt if line.kind == "start"]
    for first, second in itertools.combinations(starts, 2):
        early, late = jobs[first.name], jobs[second.name]
        if early.name == FINAL:
            # DAGMan does not wait for the jobs that a cancel removes.
            is_wrong = late.name != FINAL and not ending.was_cancelled
        else:
            is_swapped = _are_in_two_groups(early, late) and early.group > late.group
            is_wrong = is_swapped and not _may_be_late(second, jobs, ending)
        if is_wrong:
            yield Fault("order", first.name, f"it started in line {first.number}, before {second.name} did")


def _running_at(at, ending):
    """Return the names of the jobs that were running at a line, of the tries that then succeeded."""
    starts, names = {}, set()
    for line in ending.attempt:
        if line.kind == "start":
            starts[line.cluster] = line.number
        elif is_logged_success(line, ending) and starts.get(line.cluster, line.number) <= at < line.number:
            names.add(line.name)
    return names


def check_order(jobs, ending):
    """No job started before its parents and its PRE command had succeeded, or out of its turn."""
    for start in (line for line in ending.attempt if line.kind == "start"):
        job = jobs[start.name]
        problems = [f"before {name} succeeded" for name in missing_parents(job, jobs, ending, start.number)]
        pre_results = [line.value for line in lines_of(ending.record[: start.number], job.name, "pre")]
        if job.has_pre and pre_results[-1:] != ["ok"]:
            problems.append("before its PRE succeeded")
        if job.group is not None:
            running = sorted(_running_at(start.number, ending))
            problems += [f"while {name} ran" for name in running if _are_in_two_groups(job, jobs[name])]
        for problem in problems:
            yield Fault("order", job.name, f"it started in line {start.number}, {problem}")
    yield from _starts_out_of_turn(jobs, ending)


def check_repeats(jobs, ending):
    """No job ran again after its success was logged, unless its POST command failed or a skip overtook it."""
    for job in jobs.values():
        success = None
        # Each attempt runs the final job.
        record = ending.attempt if job.name == FINAL else ending.record
        skips_done = {skip.done for skip in changes_of(ending, job.name, "skip")}
        for line in lines_of(record, job.name, *STEPS, "done"):
            if is_logged_success(line, ending):
                success = line
            elif (line.kind == "post" and line.value != "ok") or line.number in skips_done:
                success = None
            elif line.kind == "start" and success:
                # Within one cluster, only the log can tell whether the success came before this start.
                was_logged = line.cluster != success.cluster or line.cluster in ending.logged.started_again
                problem = f"it succeeded in line {success.number}, and started again in line {line.number}"
                if was_logged:
                    yield Fault("repeats", job.name, problem)


def check_ladder(jobs, ending):
    """No try asked for less memory than the one before it, unless a later tune brought it down."""
    for job in jobs.values():
        for earlier, later in itertools.pairwise(lines_of(ending.record, job.name, "start")):
            # A try can have its slot before a tune, and write its first line afterwards.
            tuned = [
                int(tune.value)
                for tune in changes_of(ending, job.label, "memory")
                if tune.begun < later.number
                and (tune.done > earlier.number or earlier.cluster in tune.spared)
            ]
            if int(later.value) < min([int(earlier.value), *tuned]):
                problem = f"it fell from {earlier.value} MiB to {later.value} MiB in line {later.number}"
                yield Fault("ladder", job.name, problem)


def check_waits(jobs, ending):
    """The try after an outage, a hang or a sick machine had no more memory than a setting gave it."""
    for job in jobs.values():
        lines = lines_of(ending.record, job.name, "start", "end")
        given = [int(each.value) for each in changes_of(ending, job.label, "memory", "learn")]
        for start, end, later in zip(lines, lines[1:], lines[2:], strict=False):
            is_next = (start.kind, later.kind, later.slots) == ("start", "start", start.slots + 1)
            is_free = is_next and start.cluster == later.cluster and end.value in ("outage", "hang", "sick")
            if is_free and int(later.value) not in (int(start.value), job.memory, *given):
                problem = f"it went from {start.value} MiB to {later.value} MiB in line {later.number}"
                yield Fault("waits", job.name, f"{problem}, after '{end.value}'")


def check_told(jobs, ending):
    """The owner was told once that the attempt had ended, and in which state."""
    states = [line.value for line in lines_of(ending.attempt, "ended", "told")]
    if ending.sends_notices and states != [ending.run_state]:
        yield Fault("told", "the run", f"it is {ending.run_state}, and the notices of its end say {states}")


def check_skips(jobs, ending):
    """No skipped job ran, and no retry undid a skip after a dependant had made something without the job."""
    for skip in (change for change in ending.changes if change.kind == "skip"):
        job = jobs[skip.name]
        for line in lines_of(ending.record[skip.done :], job.name, "pre", "start", "end"):
            has_run = line.kind != "end" or is_logged_success(line, ending)
            if has_run and skip_of(job, ending, line.number) == skip:
                yield Fault(
                    "skips", job.name, f"it was skipped in line {skip.done}, and ran in {line.number}"
                )
    for retry in (change for change in ending.changes if change.kind == "retry"):
        for name in sorted(dependants(jobs, retry.name)):
            has_started = lines_of(ending.record[: retry.begun], name, "start")
            if has_started and not has_failed_for_good(jobs[name], ending, retry.done):
                yield Fault(
                    "skips", retry.name, f"it was retried in line {retry.begun}, after {name} had run"
                )


def _possible_values(start, changes, configured, is_reached):
    """Return the value of the last change that surely reached a try, and those of the later ones that may."""
    values = {configured}
    for change in changes:
        if change.done < start.number and is_reached(change):
            values = {int(change.value)}
        elif change.begun < start.number or change.kind == "learn":  # We hear of learning afterwards.
            values.add(int(change.value))
    return values


def _possible_requests(job, start, ending):
    tunes = changes_of(ending, job.label, "memory")
    # Learning stops at a tune. It edits the queue after the journal, so we cannot tell when it had done that.
    learned = changes_of(ending, job.label, "learn")
    return _possible_values(
        start,
        learned + tunes,
        job.memory,
        lambda change: (
            start.cluster > change.newest if change in learned else start.cluster not in change.spared
        ),
    )


def check_requests(jobs, ending):
    """A job's first try had the memory and the priority that were configured, learned or tuned."""
    for job in jobs.values():
        for start in lines_of(ending.record, job.name, "start")[:1]:
            if start.slots <= 1:  # Otherwise an earlier try was killed before it could write a line.
                yield from _wrong_requests(job, start, ending)


def _wrong_requests(job, start, ending):
    priorities = _possible_values(
        start, changes_of(ending, job.label, "priority"), 0, lambda tune: start.cluster not in tune.spared
    )
    for what, value, possible in (
        ("memory", int(start.value), _possible_requests(job, start, ending)),
        ("priority", start.priority, priorities),
    ):
        if value not in possible:
            expected = " or ".join(map(str, sorted(possible)))
            yield Fault("requests", job.name, f"its {what} in line {start.number} is {value}, not {expected}")


def check_limits(jobs, ending):
    """A job that was submitted after a tune of --max-running did not start beside too many others."""
    for start in (line for line in ending.attempt if line.kind == "start"):
        label = jobs[start.name].label
        tunes = changes_of(ending, label, "max-running")
        limits = _possible_values(start, tunes, len(jobs), lambda tune, c=start.cluster: c > tune.newest)
        running = {name for name in _running_at(start.number, ending) if jobs[name].label == label}
        if len(running) > max(limits):
            problem = f"{len(running)} jobs of {label} ran in line {start.number}, and {max(limits)} may"
            yield Fault("limits", start.name, problem)


def check_pauses(jobs, ending):
    """While the run was paused, no job started but those that had been given a slot before."""
    for pause in changes_of(ending, "run", "pause"):
        started = {line.cluster for line in ending.record[: pause.done] if line.kind == "start"}
        for line in ending.record[pause.done :]:
            if line.kind in ("resume", "cancel"):
                break
            if line.kind == "start" and line.cluster not in started | pause.spared:
                yield Fault(
                    "pauses", line.name, f"it started in line {line.number}, while the run was paused"
                )


def _was_known_to_be_down(job, ending, at):
    """Say whether a command could know that a job would not let its dependants run."""
    if skip := skip_of(job, ending, at):
        return skip.value == "alone" and skip.done <= at
    return bool(lines_of(ending.record[latest_go(job, ending, at) : at], job.name, "failed"))


def _is_kept(promise, jobs, ending):
    job, asked, end = jobs[promise.name], int(promise.value), len(ending.record)
    if promise.kind == "stays":  # The other checks see to a skip that is in force.
        return any(skip.done > asked for skip in changes_of(ending, job.name, "skip"))
    if promise.kind == "waits":
        return bool(missing_parents(job, jobs, ending, promise.number))
    if lines_of(ending.record[asked:], job.name, "pre", "start", "post"):
        return True
    if any(_was_known_to_be_down(jobs[name], ending, asked) for name in ancestors(jobs, job.name)):
        return False
    # What happened later is no fault of the command's.
    was_skipped = any(skip.done > asked for skip in changes_of(ending, job.name, "skip"))
    was_cancelled = lines_of(ending.record[asked:], "run", "cancel")
    return bool(was_skipped or was_cancelled or missing_parents(job, jobs, ending, end))


def check_promises(jobs, ending):
    """What a command that ended well said of a job came true."""
    for promise in (line for line in ending.record if line.kind in PROMISES):
        if not _is_kept(promise, jobs, ending):
            problem = f"the command in line {promise.value} said that it {promise.kind}, which was not true"
            yield Fault("promises", promise.name, problem)


CHECKS = (
    check_end,
    check_states,
    check_failures,
    check_order,
    check_repeats,
    check_ladder,
    check_waits,
    check_told,
    check_skips,
    check_requests,
    check_limits,
    check_pauses,
    check_promises,
)


def find_faults(jobs, ending):
    """Return the faults that all checks find at the end of an attempt."""
    return [fault for check in CHECKS for fault in check(jobs, ending)]
