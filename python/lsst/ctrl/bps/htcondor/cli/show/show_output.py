"""``show``: one job as JSON, and the same as text."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from typing import Any

from ...analysis.jobs.job_rows import JobRow, exit_fields
from ...analysis.jobs.job_submission import Submission
from ...analysis.output.hang_stacks import read_stacks
from ...dag.unquoting import VARIABLE_MARK
from ...errors import BadInputError
from ...rundir.data_ids import read_tags
from ...rundir.events.job_records import Outcome, Try
from ...rundir.output_files import ERROR, OUTPUT, Files, file_stem
from ...rundir.run import Job, Run
from ...text import mask_passwords, printable
from ..jobs.jobs_output import job_as_json
from ..units import duration
from .log_output import output_of_each_try
from .shell_command import quoted

_OUTCOMES = {
    Outcome.RUNNING: "is running",
    Outcome.SUCCEEDED: "succeeded",
    Outcome.FAILED: "failed",
    Outcome.OUT_OF_MEMORY: "ran out of memory",
    Outcome.PASSING_FAULT: "met a passing fault",
    Outcome.HUNG: "hung, and was stopped",
    Outcome.INTERRUPTED: "was interrupted",
}
_REQUESTS = {
    "memory_mib": "memory {} MiB",
    "memory_limit_mib": "at most {} MiB",
    "cpus": "CPUs {}",
    "disk_mib": "disk {} MiB",
    "walltime_seconds": "wall time {} s",
    "retries": "retries {}",
    "priority": "priority {}",
}
_FILES = {
    "submit_file": "Submit",
    "dag_file": "DAG",
    "event_log": "Events",
    "pre_output": "PRE",
    "post_output": "POST",
    "inputs": "Inputs",
    "outputs": "Results",
}
_MOST_QUANTA = 20


def _try_as_json(each: Try, files: Files) -> dict[str, Any]:
    ending = each.exit
    if ending is None and each.measurement:  # It was told to stop, and the pool did not log how it did.
        ending = each.measurement.exit
    has_ended = each.outcome is not Outcome.RUNNING
    return {
        "id": each.job_id,
        "machine": each.machine or None,
        "outcome": each.outcome.name.lower(),
        "waited_seconds": max(0.0, each.start - each.queued),
        "run_seconds": each.seconds if has_ended else None,
        "cpu_seconds": each.cpu_seconds,
        "memory_mib": each.memory,
        "peak_memory_mib": each.peak,
        "sampled_memory_mib": each.sampled_memory,
        **exit_fields(ending),
        "reason": each.hold.reason if each.hold and not each.hold.is_for_review else None,
        "error": (each.measurement and each.measurement.error) or None,
        "stack": read_stacks(list(files.values())) if each.outcome is Outcome.HUNG else None,
        "log": files.get(OUTPUT) or files.get(ERROR),
        "error_log": files.get(ERROR) if OUTPUT in files else None,
    }


def _if_exists(path: str) -> str | None:
    return path if os.path.isfile(path) else None


def _files(job: Job, submission: Submission | None) -> dict[str, Any]:
    inputs = submission.inputs() if submission else []
    return {
        "submit_file": _if_exists(str(job.node.path)),
        "dag_file": job.node.dag if submission else None,
        "event_log": _if_exists(f"{file_stem(job.node, job.record.key)}.log") if job.record else None,
        "pre_output": _if_exists(f"{job.node.directory}/{job.node.node}.pre.out"),
        "post_output": _if_exists(f"{job.node.directory}/{job.node.node}.post.out"),
        "inputs": [mask_passwords(quoted(path) if VARIABLE_MARK in path else path) for path in inputs],
        "outputs": submission.outputs() if submission else [],
    }


def as_json(run: Run, row: JobRow) -> dict[str, Any]:
    """Return all that is known of a job, with the keys that the manual lists."""
    job = row.job
    notes = list(run.warnings)
    submission = None
    try:
        submission = Submission(run, job)
    except BadInputError as error:
        notes.append(f"The job's requests and inputs are not known. {error.message}")
    return {
        "run": run.name,
        "path": str(run.path),
        **job_as_json(row, read_tags(run).get(job.node.node, {})),
        "history": list(map(_try_as_json, job.tries, output_of_each_try(job))),
        "requests": submission.requests() if submission else None,
        "files": _files(job, submission),
        "notes": notes,
    }


def _data_id_text(data_id: Mapping[str, object]) -> str:
    return ", ".join(f"{name}={value}" for name, value in data_id.items())


def _try_text(each: dict[str, Any]) -> str:
    """Return text such as "3.0 on node1 failed with exit code 1 after 90s; peak 166 of 512 MiB"."""
    text = f"{each['id']} on {each['machine'] or 'an unknown machine'}"
    text += " " + _OUTCOMES[Outcome[each["outcome"].upper()]]
    if each["exit_code"]:
        text += f" with exit code {each['exit_code']}"
    if each["signal"]:
        text += f" with signal {each['signal']}"
    if each["run_seconds"] is not None:
        text += f" after {duration(each['run_seconds'])}"
    if each["memory_mib"] and each["peak_memory_mib"] is not None:
        text += f"; peak {each['peak_memory_mib']} of {each['memory_mib']} MiB"
    elif each["memory_mib"] and each["sampled_memory_mib"]:  # The sample may be of an earlier try.
        text += f"; {each['memory_mib']} MiB; the job has used at least {each['sampled_memory_mib']}"
    elif each["memory_mib"]:
        text += f"; {each['memory_mib']} MiB"
    return text


def _rows(job: dict[str, Any]) -> Iterator[tuple[str, str | None]]:
    """Yield headings and their texts. Those without a text are not shown."""
    yield "Run", job["path"]
    yield "Label", job["label"]
    yield "Data id", _data_id_text(job["data_id"])
    requests = {name: value for name, value in (job["requests"] or {}).items() if value is not None}
    yield "Requests", ", ".join(_REQUESTS[name].format(value) for name, value in requests.items())
    for number, each in enumerate(job["history"], start=1):
        yield f"Try {number}", _try_text(each)
        yield "", each["reason"] if each["reason"] != job["reason"] else None
        if number < len(job["history"]) and each["outcome"] != "passing_fault":  # Its reason has the error.
            yield "", each["error"]
        yield from (("", f"| {line}") for line in each["stack"] or ())
        if each["log"] != job["log"]:
            yield from (("", each["log"]), ("", each["error_log"]))
    yield "Reason", job["reason"]
    for quantum in job["quanta"][:_MOST_QUANTA]:
        yield "Failed", f"{quantum['task']} ({_data_id_text(quantum['data_id'])})"
        yield "", quantum["inner_error"]
        yield "", ": ".join(filter(None, (quantum["exception"], quantum["message"])))
    if others := job["quanta"][_MOST_QUANTA:]:
        yield "Failed", f"{len(others):,} more quanta, which --json lists"
    yield "Error", None if job["quanta"] else job["exception"]
    yield "Output", job["log"]
    yield "", next((each["error_log"] for each in job["history"][-1:] if each["log"] == job["log"]), None)
    for name, heading in _FILES.items():
        paths = job["files"][name]
        for index, path in enumerate(paths if isinstance(paths, list) else [paths]):
            yield "" if index else heading, path


def as_text(job: dict[str, Any]) -> str:
    """Return the result of `as_json` as lines. They are not folded, so that paths can be copied."""
    title = f"{job['name']} (job {job['id']})" if job["id"] else job["name"]
    lines = [f"{title} is {job['state']}"]
    lines += [f"  {heading:<9}{text}" for heading, text in _rows(job) if text]
    return "\n".join(map(printable, lines))
