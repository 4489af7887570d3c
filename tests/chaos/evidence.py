"""What happened in a chaos run, from sources that do not depend on the plugin.

The *record* is one file to which the jobs and the harness add lines, so its order is the order of events.
A line has a kind, a name, a cluster (or 0) and a value. The jobs write these:

    start isr_3 17 128 5 1  A try began, with 128 MiB and the priority 5, in the first slot of cluster 17.
    end isr_3 17 ok         It is about to end: ok, error, fatal (not retried), crash, memory, outage,
                            hang or sick (on the sick machine).
    pre isr_3 0 ok          Its PRE command ran: ok or fatal. The same goes for "post".

The run's notifyCommand writes this:

    told ended 0 FAILED     The event of a notice, and the run's state in it.

The harness writes these before it starts a command:

    retry isr_3 0 -
    skip isr_3 0 alone      With --run-dependants, the value is "dependants".
    memory isr 0 192        A tune of a label. The same goes for "priority" and "max-running".
    restart run 0 -         With "selected" for "run", it is the retry of a stopped run.
    pause run 0 -           The same goes for "resume" and "cancel".

It writes these afterwards. A value of 40 stands for what was asked in line 40.

    done isr 19 40          The change is in force. The newest cluster in the queue is 19.
    spared isr 17 40        Cluster 17 had been given a slot by then.
    runs cal_3 0 40         The command printed that the job will run. See `PROMISES` for the other kinds.
    failed isr_3 0 -        The report calls the job FAILED.
    learn isr 0 256         The journal has that learned request. A "done" follows.
    kill schedd 0 -         The harness did that. The same goes for "vacate", "freeze" and "outage".
"""

import dataclasses
import functools
import re
import warnings
from typing import NamedTuple

with warnings.catch_warnings():
    # The bindings warn if the machine has no HTCondor configuration. Reading a log needs none.
    warnings.simplefilter("ignore")
    from htcondor2 import JobEventLog, JobEventType

COULD_NOT_START = 6
"""The code of the hold that a job gets if it is killed, with its startd, before its program has started."""


class Line(NamedTuple):
    """A line of the record, with its number."""

    number: int
    kind: str
    name: str
    cluster: int
    value: str
    priority: int = 0
    slots: int = 1


def parse_record(text):
    lines = []
    # What follows the last line break is still being written.
    for number, line in enumerate(text.split("\n")[:-1], start=1):
        kind, name, cluster, value, *numbers = line.split()
        lines.append(Line(number, kind, name, int(cluster), value, *map(int, numbers)))
    return lines


class Change(NamedTuple):
    """A change that was made. From the line ``begun`` to the line ``done``, it may be half made."""

    kind: str
    name: str
    value: str
    begun: int
    done: int
    newest: int
    """A cluster with a higher number was submitted after the change was done."""

    spared: set[int]
    """The clusters that had been given a slot when it was done."""


def find_changes(record):
    """Return the changes that were made, in the order in which they were begun."""
    changes = []
    for done in (line for line in record if line.kind == "done"):
        asked = record[int(done.value) - 1]
        spared = {line.cluster for line in record if (line.kind, line.value) == ("spared", done.value)}
        changes.append(
            Change(asked.kind, asked.name, asked.value, asked.number, done.number, done.cluster, spared)
        )
    return sorted(changes, key=lambda change: change.begun)


PROMISES = {
    "runs": r"\(([^)]*)\) will run",
    "waits": r"\(([^)]*)\) will be PRUNED",
    "stays": r"\(([^)]*)\) will stay FAILED",
}
"""For each kind of promise, the words with which a command makes it."""


def find_promises(output):
    """Return what a command printed of single jobs, as pairs of a kind and a name. Counts are left out."""
    return [
        (kind, name)
        for kind, pattern in PROMISES.items()
        for names in re.findall(pattern, output)
        for name in names.split(", ")
        if " " not in name
    ]


@dataclasses.dataclass
class Logged:
    """What HTCondor's event logs say, over all attempts so far."""

    submitted: set[int] = dataclasses.field(default_factory=set)
    """The clusters whose submission is logged."""

    successes: set[int] = dataclasses.field(default_factory=set)
    """The clusters that exited with 0."""

    started_again: set[int] = dataclasses.field(default_factory=set)
    """The clusters that started after the same log had their success."""

    false_starts: set[int] = dataclasses.field(default_factory=set)
    """The clusters that were held with `COULD_NOT_START`."""

    failed_posts: set[int] = dataclasses.field(default_factory=set)
    """The clusters whose POST script exited with an error."""

    cut_off: set[str] = dataclasses.field(default_factory=set)
    """The nodes that DAGMan failed to submit, with no reason from the schedd."""


def _read_log(path, logged):
    successes = set()
    with JobEventLog(str(path)) as log:
        for event in log.events(stop_after=0):
            exit_code = event.get("ReturnValue")
            if event.type == JobEventType.SUBMIT:
                logged.submitted.add(event.cluster)
            elif event.type == JobEventType.JOB_TERMINATED and exit_code == 0:
                successes.add(event.cluster)
            elif event.type == JobEventType.EXECUTE and event.cluster in successes:
                logged.started_again.add(event.cluster)
            elif event.type == JobEventType.JOB_HELD and event.get("HoldReasonCode") == COULD_NOT_START:
                logged.false_starts.add(event.cluster)
            elif event.type == JobEventType.POST_SCRIPT_TERMINATED and exit_code:
                logged.failed_posts.add(event.cluster)
    logged.successes |= successes


def read_logs(run_directory):
    """Read each job's log, and those of the DAGs with their backups, through HTCondor's own reader."""
    logged = Logged()
    for path in run_directory.rglob("*.log"):
        if re.search(r"\.(nodes|\d+)\.log$", path.name):
            _read_log(path, logged)
    for path in run_directory.rglob("*.dagman.out"):
        no_reason = r"(?m)ULOG_SUBMIT_FAILURE for HTCondor Node (\S+) \S+ \{[^}]*\} $"
        logged.cut_off.update(re.findall(no_reason, path.read_text()))
    return logged


def find_twins(record, logged):
    """Return the clusters that ran because a schedd was killed after it had queued them, but not said so.

    No log has the submission of such a job. DAGMan was told that it failed, and submitted the node again.
    """
    twins = set()
    was_schedd_killed = False
    for line in record:
        if line.kind == "restart":
            was_schedd_killed = False
        elif (line.kind, line.name) == ("kill", "schedd"):
            was_schedd_killed = True
        elif line.kind == "start" and was_schedd_killed and line.cluster not in logged.submitted:
            twins.add(line.cluster)
    return twins


def without_twins(record, twins):
    """Return a record in which the checks find no lines of these clusters. The lines keep their numbers."""
    return [
        line._replace(kind="twin") if line.kind in ("start", "end") and line.cluster in twins else line
        for line in record
    ]


def died_of_late_success(dagman_output):
    """Say whether DAGMan was removed, and then failed an assertion of its own because a node succeeded.

    It tries to start that node's children, which it may not do once it has turned to the final job.
    """
    since_removal = dagman_output.partition("Received SIGUSR1")[2]
    return bool(re.search(r"Assertion ERROR on \(! ?_finalNodeRun\)", since_removal))


@dataclasses.dataclass
class Ending:
    """How things stood when an attempt was over."""

    record: list[Line]
    """The record from the start of the first attempt."""

    logged: Logged

    run_state: str
    job_states: list[tuple[str, str]]
    """The names and states in the plugin's report. These and the run's state are what is being checked."""

    dagman_died: bool = False
    """Whether DAGMan `died_of_late_success`."""

    sends_notices: bool = True

    @property
    def attempt(self):
        """The part of the record that belongs to this attempt."""
        restarts = [line.number for line in self.record if line.kind == "restart"]
        return self.record[max(restarts, default=0) :]

    @functools.cached_property
    def changes(self):
        return find_changes(self.record)

    @property
    def was_cancelled(self):
        return any(line.kind == "cancel" for line in self.attempt)
