"""Batch submission: the payload that a job of the control run prepares."""

from __future__ import annotations

import dataclasses
import logging
import re
from pathlib import Path

from lsst.ctrl.bps import WmsStates

from .. import conventions, expressions
from ..dag import names, syntax
from ..errors import BadInputError, PluginError
from ..files import read_text, write_text
from ..lookup import constraints
from ..pool.schedd import Schedd
from ..pool.session import Session
from ..rundir.dagman.dagfile import DagFile, read_dag, summary_counts
from ..rundir.info import read_info, write_info
from ..rundir.layout import find_layout
from ..rundir.reader import RunReader
from ..summaries import pack_counts, unpack_counts

_LOG = logging.getLogger(__name__)


def _maker_name(control: DagFile) -> str:
    """Return the name of the job that prepares the payload."""
    return control.attrs.get("bps_lazy_mapping", "").rpartition(":")[2]


def awaits_payload(root: Path, name: str) -> bool:
    """Say whether a directory holds a control run that has yet to get the workflow of this name."""
    if not (root / f"{names.file_name(name + conventions.CONTROL_SUFFIX)}.dag").exists():
        return False
    run = RunReader(root).read()
    maker = _maker_name(run.top.file)
    if any(job.node.name == maker and job.state is WmsStates.SUCCEEDED for job in run.top.jobs):
        return False
    # A stopped run whose logs are lost does not show that success.
    return run.status.is_live or not run.layout.output(root / f"{names.file_name(name)}.dag").exists()


def add_to_control_run(root: Path, payload_summary: str) -> None:
    """Put the payload's labels in the run's job summary, after their maker."""
    layout = find_layout(root)
    control = read_dag(layout.dag)
    maker = _maker_name(control)
    label = next((node.label for node in control.nodes if node.name == maker), None)
    if label is None:
        raise BadInputError(f"{root} has no control workflow with a lazy group to add this workflow to.")
    added = unpack_counts(payload_summary)
    counts: dict[str, int] = {}
    for own, count in summary_counts(control.attrs).items():
        if own not in added:  # The job may be a retry, which has been here before.
            counts[own] = count
        if own == label:
            counts |= added
    summary = pack_counts(counts)

    line = syntax.attribute_line("bps_job_summary", summary)
    write_text(
        layout.dag, re.sub(r"(?m)^SET_JOB_ATTR bps_job_summary=.*\n", lambda _: line, read_text(layout.dag))
    )
    if info := read_info(layout.info):
        write_info(layout.info, dataclasses.replace(info, ad={**info.ad, "bps_job_summary": summary}))
        try:
            with Session() as session:
                constraint = constraints.has_global_id(info.global_id)
                Schedd(session, info.schedd, patience=10).edit(
                    constraint, "bps_job_summary", expressions.string(summary)
                )
        except PluginError as error:  # A worker may have no right to; reports read the files.
            _LOG.warning("The queue keeps the run's old job summary: %s", error.message)
