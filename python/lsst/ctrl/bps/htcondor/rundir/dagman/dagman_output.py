"""``<dag>.dagman.out``: what DAGMan says about itself. The file can have gigabytes."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Set
from pathlib import Path

from ...errors import meaning_of_refusal_code
from ...files import read_part, read_tail, skip_hole
from ...text import mask_passwords
from .line_prefix import prefix_pattern

_HEAD = 1 << 15
_TAIL = 1 << 17
_CHUNK = 1 << 20
_LONGEST_COMPLAINT = 500
_MOST_PRINTED_LINES = 5
_SECONDS_TO_EXIT = 2

_NODE_LOG_SETTING = re.compile(r"DAGMAN_DEFAULT_NODE_LOG setting: (.*)")
_NODE_LOG_FILE = re.compile(r"Default node log file is: <([^<\n]*)>")
_IDLE_LIMIT = re.compile(r"deferrals because of -MaxIdle limit \((\d{1,9})\)")
_HOLD_LIMIT = re.compile(r"DAGMAN_MAX_JOB_HOLDS setting: (\d{1,10})")
_EXIT = re.compile(r"EXITING WITH STATUS (\d+)\n$")

_LIST_OF_FAILED = ("ERROR: the following job(s) failed", "ERROR: the following Node(s) failed")
_END_OF_LIST = "\t<END>"
_GIVES_UP = "Aborting DAG..."
_PRE_FAILED = re.compile(rb" PRE Script of (?:[Nn]ode|Job) (\S+) failed with status")

# An event's kind, cluster, and minute and second: as a log has them, and as DAGMan notes them when read.
_EVENT_IN_LOG = re.compile(r"^(\d{3}) \((\d+)\.\S+ \S+ \d\d:(\d\d:\d\d)", re.MULTILINE)
_EVENT_READ = re.compile(r"Event: (\w+) for HTCondor Node \S+ \((\d+)\.\S+ \{\S+ \d\d:(\d\d:\d\d)")
_ENDS = {"005": "ULOG_JOB_TERMINATED", "016": "ULOG_POST_SCRIPT_TERMINATED"}

# The last line about a submission that failed. It says "Node" since 24.0.1, and "Job" before.
_SUBMIT_FAILED = re.compile(r"(?:Job|Node) submit (?:try \d+/\d+ failed|(?P<gave_up>failed after))")
_SUBMIT_BEGINS = re.compile(r"Submitting HTCondor Node (\S+) job|Recursive submit command")
_SUB_DAG_FAILED = re.compile(r"failed for node (\S+)\.$")
_COMPLAINT = re.compile(r"ERROR|[Ss]ubmit error|[Ff]ailed to|could not")
# Lines that only say that it failed, and not why.
_NO_REASON = re.compile(
    r"submit attempt failed|Failed to run condor_submit|Failed to commit job|failed for node"
    r"|^Event: |^Submitting|^ERROR: on Line \d{1,9} of submit file: ?$"
)
_PREAMBLE = re.compile(
    r"From submit: (?:Submitting job\(s\)\.?)?|Failed to submit job \S+: (?:[A-Z]+:\d+:)?|Submit:-?\d+:"
)


@dataclasses.dataclass(frozen=True, slots=True)
class SubmitFailure:
    """DAGMan could not submit a node."""

    node: str
    reason: str
    """In HTCondor's or the site's own words; empty if none is logged."""

    gave_up: bool
    """False while DAGMan is going to try again."""


def _lines(path: Path, text: str) -> list[str]:
    """Return lines that can be quoted. DAGMan repeats parts of submit files, which may hold a password."""
    return mask_passwords(prefix_pattern(path).sub("", text)).splitlines()


def _last_start(path: Path) -> str:
    """Return the end of the file, without what an earlier start of DAGMan wrote."""
    return read_tail(path, _TAIL).rpartition("STARTING UP")[2]


def _head(path: Path) -> str:
    """Return the start of the file, where DAGMan lists its settings, or "" without one."""
    return os.fsdecode(read_part(path, 0, _HEAD))


def hold_limit(path: Path) -> int:
    """Return the number of holds at which DAGMan removes a node's job, or 0 if it names none."""
    match = _HOLD_LIMIT.search(_head(path))
    return int(match[1]) if match else 0


def idle_limit(path: Path) -> int:
    """Return the limit on idle jobs that DAGMan has last named as a reason to submit no more, or 0."""
    return next(map(int, reversed(_IDLE_LIMIT.findall(_last_start(path)))), 0)


def moved_node_log(path: Path, dag_directory: Path) -> Path | None:
    """Return where DAGMan said that it keeps the log of its nodes, which a site may move."""
    head = _head(path)
    setting, logged = _NODE_LOG_SETTING.search(head), _NODE_LOG_FILE.search(head)
    if not setting or not logged:
        return None
    if setting[1].startswith("/"):
        return Path(logged[1])
    # The place is relative to the DAG, whose directory may have been moved or copied since.
    _, marker, relative = logged[1].partition("/./")
    return dag_directory / (relative if marker else os.path.basename(logged[1]))


def has_run_in(path: Path, directory: Path) -> bool:
    """Say whether DAGMan named a directory as that of its files. In a copy of a run it names the original."""
    return f"<{directory}/" in _head(path)


def exit_status(path: Path) -> int | None:
    """Return the exit code that the file ends with, if DAGMan has exited."""
    match = _EXIT.search(read_tail(path, 200))
    return int(match[1]) if match else None


def was_told_to_stop(path: Path) -> bool:
    """Say whether the schedd sent DAGMan the signal that it sends on a removal."""
    return "Received SIGUSR1" in _last_start(path)


def has_started_since(path: Path, size: int) -> bool:
    """Say whether DAGMan has read its DAG since the file had this size."""
    return b"Bootstrapping..." in read_part(path, size, _CHUNK)


def has_turned_to_final_node(path: Path) -> bool:
    """Say whether DAGMan has lately begun its final node."""
    return "Starting final node" in _last_start(path)


def has_read_last_event(path: Path, node_log: Path) -> bool:
    """Say whether DAGMan has come to the end of the log of its nodes."""
    logged = _EVENT_IN_LOG.findall(read_tail(node_log, _TAIL))
    if not logged:
        return True
    read = _EVENT_READ.findall(_last_start(path))
    if not read:
        return False
    logged_code, logged_cluster, logged_time = logged[-1]
    read_name, read_cluster, read_time = read[-1]
    is_same_job_and_second = int(logged_cluster) == int(read_cluster) and logged_time == read_time
    # A job may start and end within one second, and it is the end that matters.
    return is_same_job_and_second and _ENDS.get(logged_code, read_name) == read_name


def has_recovered(path: Path) -> bool:
    """Say whether DAGMan's latest start has got through its old events, and is at work."""
    return "DAG status:" in _last_start(path).rpartition("[recovery mode]")[2]


def is_recovering(path: Path) -> bool:
    """Say whether the last that DAGMan has logged is that it reads its old events."""
    last = read_tail(path, 1000)
    return ("[recovery mode]" in last or "Running in RECOVERY" in last) and "Recovery Complete" not in last


def failed_pre_scripts(path: Path, start: int) -> set[str]:
    """Return the nodes whose PRE scripts have failed in the last part of the file, from an offset on."""
    try:
        with open(path, "rb") as stream:
            stream.seek(max(start, stream.seek(0, os.SEEK_END) - 4 * _CHUNK))
            return set(map(os.fsdecode, _PRE_FAILED.findall(stream.read())))
    except OSError:
        return set()


def last_crash(dag: Path, path: Path) -> str:
    """Return the last error that a DAGMan logged or printed as it died, in its latest starts, or ""."""
    errors = [line for line in _lines(path, read_tail(path, _TAIL)) if line.startswith('ERROR "')]
    has_failed_to_open_it = _written(Path(f"{dag}.lib.err")) > _written(path) + _SECONDS_TO_EXIT
    logged = errors[-1][:_LONGEST_COMPLAINT] if errors else ""
    printed = last_printed(dag, path)
    return (printed or logged) if has_failed_to_open_it else (logged or printed)


def exited_without_submitting(path: Path) -> bool:
    """Say whether DAGMan ran to its end and never put a job in the queue."""
    text = read_tail(path, _TAIL)
    is_whole_file = len(text) < _TAIL / 2 and "STARTING UP" in text
    return is_whole_file and bool(_EXIT.search(text[-200:])) and "assigned HTCondor ID" not in text


def has_read_events(path: Path) -> bool:
    """Say whether DAGMan has lately read an event from the log of its nodes."""
    return "Event: ULOG_" in read_tail(path, _TAIL)


def last_printed(dag: Path, path: Path) -> str:
    """Return the end of what a DAGMan printed as it ended, which is where its earliest errors go.

    That is empty if DAGMan has gone on to work since, as its own file at ``path`` shows.
    """
    for printed in (Path(f"{dag}.lib.err"), Path(f"{dag}.lib.out")):
        lines = list(filter(None, map(str.strip, mask_passwords(read_tail(printed, _TAIL)).splitlines())))
        if lines and _written(printed) > _written(path) - _SECONDS_TO_EXIT:
            # Each of its starts may have added the same lines.
            return "; ".join(dict.fromkeys(lines[-_MOST_PRINTED_LINES:]))[-2 * _LONGEST_COMPLAINT :]
    return ""


def _written(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:
        return 0.0


def gave_up_for_failed_nodes(path: Path) -> bool:
    """Say whether DAGMan gave up in the usual way, which is to list the nodes that have failed."""
    before, is_aborting, _ = _last_start(path).partition(_GIVES_UP)
    errors = [line for line in _lines(path, before) if line.startswith("ERROR")]
    if not errors:  # A long list begins before the part that we read.
        return bool(is_aborting) or _END_OF_LIST in before
    return errors[-1].startswith(_LIST_OF_FAILED)


def fatal_error(path: Path) -> str:
    """Return the last error that DAGMan logged, or "" if there is none."""
    lines = _lines(path, _last_start(path))
    errors = [
        i for i, line in enumerate(lines) if line.startswith("ERROR") and not line.startswith(_LIST_OF_FAILED)
    ]
    if not errors:
        return ""
    last = errors[-1]
    # "ERROR: Warning is fatal error" is about the line before it.
    needs_context = last > 0 and ("Warning is fatal" in lines[last] or lines[last - 1].startswith("ERROR"))
    quoted = lines[last - 1 : last + 1] if needs_context else [lines[last]]
    return "; ".join(quoted)[: 2 * _LONGEST_COMPLAINT]


def _failures_in(lines: list[str]) -> list[SubmitFailure]:
    failures = []
    node, complaints = "", list[str]()
    for line in lines:
        if begins := _SUBMIT_BEGINS.match(line):
            node, complaints = begins[1] or "", []
        elif failed := _SUBMIT_FAILED.match(line):
            if node:
                reason = " ".join(complaints[:3])[:_LONGEST_COMPLAINT]
                failures.append(SubmitFailure(node, reason, gave_up=bool(failed["gave_up"])))
            node, complaints = "", []
        elif line.startswith("ERROR: condor_submit_dag") and (sub_dag := _SUB_DAG_FAILED.search(line)):
            node = sub_dag[1]
        elif _COMPLAINT.search(line) and not _NO_REASON.search(line):
            refusal = meaning_of_refusal_code(line)
            complaints.append(
                f"The schedd refuses it: {refusal}" if refusal else _PREAMBLE.sub("", line).strip()
            )
    return failures


def _scan(path: Path, start: int, wanted: Set[str]) -> dict[str, SubmitFailure]:
    """Return each node's last failure from an offset on. Stop early if all wanted nodes are found."""
    found: dict[str, SubmitFailure] = {}
    missing, overlap = set(wanted), b""
    with open(path, "rb") as stream:
        stream.seek(start)
        while data := stream.read(_CHUNK):
            if data[-1] == 0:
                skip_hole(stream)
            chunk = overlap + data
            overlap = chunk[-_HEAD:]
            if b" submit try " not in chunk and b" submit failed after " not in chunk:
                continue
            for failure in _failures_in(_lines(path, chunk.decode(errors="replace"))):
                found[failure.node] = failure
                if failure.gave_up:
                    missing.discard(failure.node)
            if wanted and not missing:
                break
    return found


def submit_failures(path: Path, start: int, expected: Set[str]) -> dict[str, SubmitFailure]:
    """Return the nodes that DAGMan failed to submit, though it may have succeeded later.

    Parameters
    ----------
    path : `pathlib.Path`
        DAGMan's output.
    start : `int`
        The offset from which failures count.
    expected : `set` [`str`]
        Nodes that there is reason to think failed in this way. The whole file
        is read only if one of them is not in its last part.
    """
    try:
        tail_start = max(start, path.stat().st_size - _CHUNK)
        found = _scan(path, tail_start, set())
        if tail_start > start and (older := expected - found.keys()):
            found = _scan(path, start, older) | found
    except OSError:
        return {}
    return found
