"""``jobs``: a list of jobs as a table, CSV or JSON, and the notes that go with a query."""

from __future__ import annotations

import csv
import io
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from ...analysis import Run
from ...analysis.jobs.job_rows import JobRow, row_fields
from ...analysis.quanta.rescue_query import RescueQuery
from ...rundir.data_ids import DataId, read_data_id_texts, read_tags
from ...rundir.run import Job
from ...text import printable
from ..many_runs import names_of
from ..units import AT_LEAST, AT_LEAST_LEGEND
from ..why.why_output import quantum_as_json

Rows = Mapping[Run, list[JobRow]]

_HEADINGS = ("RUN", "JOB", "LABEL", "ID", "STATE", "TRIES", "MACHINE", "MEMORY", "PEAK", "EXCEPTION", "LOG")
_NUMBERS = ("TRIES", "MEMORY", "PEAK")
_WIDEST_EXCEPTION = 60
_LINES_PER_WRITE = 2000

_CSV_COLUMNS = (
    *("run", "name", "label", "id", "state", "data_id", "tries", "machine", "memory_mib", "peak_memory_mib"),
    *("sampled_memory_mib", "exit_code", "signal", "reason", "exception", "failed_quanta", "log"),
)
_NOT_BYTES = re.compile("[^\udc80-\udcff]+")
# A spreadsheet takes a cell that starts with one of these for a formula. Some do so for the wide forms too.
_FORMULA_STARTS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")


def job_as_json(row: JobRow, tags: DataId) -> dict[str, Any]:
    """Return one job with the keys that the manual lists."""
    return row_fields(row) | {"data_id": tags, "quanta": list(map(quantum_as_json, row.errors.quanta))}


def as_json(run: Run, rows: list[JobRow], notes: list[str]) -> dict[str, Any]:
    """Return the jobs of one run with the keys that the manual lists."""
    tags = read_tags(run) if rows else {}
    return {"notes": notes, "jobs": [job_as_json(row, tags.get(row.job.node.node, {})) for row in rows]}


def _as_csv_cell(value: object) -> object:
    """Return a value that a spreadsheet shows as it is, and does not run."""
    if not isinstance(value, str):
        return value
    # The bytes of a name or a path that are not UTF-8 stay, so that it can still be found.
    text = value if value.isprintable() else _NOT_BYTES.sub(lambda piece: printable(piece[0]), value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def as_csv(rows_by_run: Rows) -> Iterator[str]:
    """Yield CSV in large pieces, with a line of headings."""
    yield ",".join(_CSV_COLUMNS) + "\n"
    names = names_of(rows_by_run)
    for run, rows in rows_by_run.items():
        data_ids = read_data_id_texts(run, [row.job for row in rows])
        name = names[run.path]
        for start in range(0, len(rows), _LINES_PER_WRITE):
            piece = io.StringIO()
            # All text is quoted, so that a semicolon in it does not start a cell in a German spreadsheet.
            writer = csv.writer(piece, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
            for row in rows[start : start + _LINES_PER_WRITE]:
                fields = row_fields(row)
                fields.update(
                    run=name, data_id=data_ids[row.job.node.node], failed_quanta=len(row.errors.quanta)
                )
                writer.writerow([_as_csv_cell(fields[column]) for column in _CSV_COLUMNS])
            yield piece.getvalue()


def _trouble_of(row: JobRow) -> str:
    """Return the one line that best says what went wrong with a job, or "" if nothing did."""
    job = row.job
    # The output of a job that was held or killed need not show why.
    if job.hold and row.reason:
        return row.reason
    if row.errors.error or row.reason:
        return row.errors.error or row.reason
    if job.exit is None or job.exit.is_success:
        return ""
    return f"signal {job.exit.code}" if job.exit.by_signal else f"exit code {job.exit.code}"


def _exception_cell(row: JobRow) -> str:
    text = printable(_trouble_of(row))
    others = len(row.errors.quanta) - 1
    more = f" (+{others})" if others > 0 else ""
    room = _WIDEST_EXCEPTION - len(more)
    return (text if len(text) <= room else text[: room - 3] + "...") + more


def _peak_cell(job: Job) -> str:
    """Return the peak of a job's last try or, failing that, the pool's sample as a lower bound."""
    if not job.tries:
        return "-"
    last = job.tries[-1]
    if last.peak:
        return str(last.peak)
    return f"{AT_LEAST}{last.sampled_memory}" if last.sampled_memory else "-"


def table_notes(rows_by_run: Rows) -> list[str]:
    """Return the legend that the table needs, if any."""
    cells = (_peak_cell(row.job) for rows in rows_by_run.values() for row in rows)
    return [AT_LEAST_LEGEND] if any(cell.startswith(AT_LEAST) for cell in cells) else []


def _cells(run_name: str, row: JobRow, here: str) -> tuple[str, ...]:
    job = row.job
    last = job.tries[-1] if job.tries else None
    return (
        run_name,
        printable(job.node.name),
        printable(job.node.label),
        job.id or "-",
        job.state.name,
        str(len(job.tries)),
        printable(last.machine) if last and last.machine else "-",
        str(last.memory or "-") if last else "-",
        _peak_cell(job),
        _exception_cell(row) or "-",
        printable(row.log.removeprefix(here)) if row.log else "-",
    )


def _current_directory() -> str:
    try:
        return os.getcwd() + "/"
    except OSError:  # It has been removed.
        return ""


def as_table(rows_by_run: Rows, with_run: bool) -> Iterator[str]:
    """Yield a table in large pieces. It is padded by hand, as rich takes minutes for a large run."""
    here = _current_directory()
    table: list[tuple[str, ...]] = [_HEADINGS]
    names = names_of(rows_by_run)
    for run, rows in rows_by_run.items():
        name = printable(names[run.path])
        table += [_cells(name, row, here) for row in rows]

    slots = []
    for index, column in enumerate(zip(*table, strict=True)):
        side = ">" if column[0] in _NUMBERS else "<"
        width = max(map(len, column)) if index + 1 < len(_HEADINGS) else 1
        slots.append(f"{{{index}:{side}{width}}}")
    template = "  ".join(slots if with_run else slots[1:]) + "\n"
    for start in range(0, len(table), _LINES_PER_WRITE):
        yield "".join([template.format(*cells) for cells in table[start : start + _LINES_PER_WRITE]])


def query_notes(query: RescueQuery) -> Iterator[str]:
    """Yield what the user must know before submitting a query."""
    for run in query.runs:
        if run.status.is_live:
            yield f"{run.name} has not ended. The query also selects work that the run may still do."
    if query.joins_own_queries:
        yield (
            "The runs were made with different data queries. A task that gathers gets the inputs that any of"
            " them gave it."
        )

    whose = "run's" if len(query.runs) == 1 else "runs'"
    everything = f"this is the {whose} own query, which selects all of the work again"
    no_narrower = "No narrower query both suits Butler and is sure to give each task all of its inputs"
    if query.doubts:
        yield from query.doubts
        yield f"It is not known which quanta are left, so {everything}."
    elif query.is_coarse and query.dimensions:
        yield f"{no_narrower}, so this one selects more than is needed, by: {', '.join(query.dimensions)}."
    elif query.is_coarse:
        yield f"{no_narrower}, so {everything}."
    elif not query.dimensions:
        yield f"The unfinished quanta, and the tasks that gather, need all of the data. So {everything}."
