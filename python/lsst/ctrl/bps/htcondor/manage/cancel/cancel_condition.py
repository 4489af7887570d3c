"""What ``--pass-thru`` asks of ``bps cancel``: whole runs, or some of their jobs.

A DAGMan is a job too. It meets many a condition that was meant for others, such
as ``RequestMemory < 512``, and its removal would end the whole run.
"""

from __future__ import annotations

import dataclasses
import re

import classad2

from ... import conventions, expressions
from ...errors import BadInputError
from ...lookup import constraints

_FORCE = "-forcex"

# The attributes that describe a run, in lower case. ClassAds ignore the case of a name.
_OF_A_RUN = frozenset(
    """
    bps_run bps_campaign bps_project bps_payload bps_operator bps_runsite bps_isjob bps_iscustom
    bps_job_summary bps_run_summary bps_run_quanta bps_provisioning_job bps_lazy_mapping
    bps_wms_service bps_wms_workflow bps_wms_config_path owner user jobbatchname jobbatchid
    """.split()  # noqa: SIM905
)
# Starts the names of the figures that each DAGMan keeps of its own DAG, such as DAG_NodesFailed.
_OF_A_DAG = "dag_"
# These look an attribute up by a text, which the parser does not list.
_INDIRECT_REFERENCE = re.compile(r"\b(eval\s*\(|my\s*\[)", re.IGNORECASE)


@dataclasses.dataclass(frozen=True, slots=True)
class Condition:
    """The meaning of ``--pass-thru``."""

    constraint: str | None = None
    """What the queued jobs must meet, if anything."""

    is_about_jobs: bool = False
    """Whether it selects some jobs, and leaves their runs to go on."""

    is_forced: bool = False


def _only_jobs(text: str) -> str:
    """Narrow a condition, so that it spares DAGMans and the service jobs that it does not name."""
    services = [name for name in conventions.SERVICE_NODES if name.lower() not in text.lower()]
    return expressions.all_of(
        text,
        f"!({constraints.IS_DAGMAN})",
        *(f"DAGNodeName =!= {expressions.string(name)}" for name in services),
    )


def read_condition(pass_thru: str | None) -> Condition:
    """Read a ClassAd expression, which may have ``-forcex`` before or after it."""
    text = (pass_thru or "").strip()
    words = text.split()
    is_forced = _FORCE in (*words[:1], *words[-1:])
    if words and words[0] == _FORCE:
        text = text.removeprefix(_FORCE).strip()
    if words and words[-1] == _FORCE:
        text = text.removesuffix(_FORCE).strip()
    if not text:
        return Condition(is_forced=is_forced)
    if re.fullmatch(r"[\s()\d.]+", text):  # As a condition, a number is true of every job.
        raise BadInputError(f"--pass-thru takes a constraint, not {text}. Give a job's id with --id.")

    text = expressions.checked(text, "--pass-thru")
    names = classad2.ClassAd().externalRefs(classad2.ExprTree(text))
    others = {name.lower().removeprefix("my.") for name in names if name} - _OF_A_RUN
    if _INDIRECT_REFERENCE.search(text) or not all(name.startswith(_OF_A_DAG) for name in others):
        return Condition(_only_jobs(text), is_about_jobs=True, is_forced=is_forced)
    return Condition(expressions.all_of(text, constraints.IS_RUN) if others else text, is_forced=is_forced)
