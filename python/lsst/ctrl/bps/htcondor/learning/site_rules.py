"""The rules of a site that could make a job fail if its request were changed."""

from __future__ import annotations

import dataclasses
import re

from ..memory.learned_expressions import speaks_of_memory
from ..pool.schedd import Schedd


@dataclasses.dataclass(frozen=True, slots=True)
class SiteRules:
    """What a schedd's own configuration would do to a job whose request has been changed."""

    release_limit: int | None = None
    """``SYSTEM_MAX_RELEASES``."""

    rules_out_lowering: bool = False
    """Whether a rule refuses or removes jobs by their memory, or may freeze their first request."""

    rules_out_raising: bool = False
    """Whether a rule refuses jobs by their memory."""


def _is_about_memory(schedd: Schedd, kind: str) -> bool:
    """Say whether any of a schedd's rules of one kind, such as ``JOB_TRANSFORM``, speaks of memory."""
    names = re.findall(r"\w+", schedd.text_setting(f"{kind}_NAMES"))
    settings = [kind, *(f"{kind}_{name}" for name in names)]
    return any(speaks_of_memory(schedd.text_setting(setting)) for setting in settings)


def read_site_rules(schedd: Schedd) -> SiteRules:
    """Ask a schedd for those of its rules against which a job's own expressions cannot protect it."""
    refuses = _is_about_memory(schedd, "SUBMIT_REQUIREMENT")
    removes = _is_about_memory(schedd, "SYSTEM_PERIODIC_REMOVE")
    return SiteRules(
        release_limit=schedd.release_limit(),
        rules_out_lowering=refuses or removes or _is_about_memory(schedd, "JOB_TRANSFORM"),
        rules_out_raising=refuses,
    )
