"""The job that keeps glideins coming while a run lives."""

from __future__ import annotations

import dataclasses
import os
import re
import shlex
from collections.abc import Callable

from lsst.ctrl.bps import BpsConfig

from ..conventions import PROVISIONING_NODE, TOP_MACRO
from ..dag import quoting
from ..dag.model import Description, HTCJob, RunPlan
from ..errors import BadInputError
from . import yaml_values
from .config_lookup import Lookup

_SCRIPT = f"{PROVISIONING_NODE}.bash"
_COUNTS = ("NodeCount", "MaxIdleTime", "CheckInterval", "MaxConsecutiveFailures", "ShutdownAllowanceSeconds")
_WORDS = ("AccountingUser", "MaxWallTime", "Queue", "Platform")


@dataclasses.dataclass(frozen=True, slots=True)
class Provisioning:
    """The checked ``provisioning`` section."""

    nodeset: str
    script: str
    allowance: int
    seed_files: dict[str, str]


def _wall_time(value: object) -> str:
    """Undo YAML's reading of an unquoted 10:00:00 as 36000, or refuse it."""
    if isinstance(value, int):
        raise BadInputError(
            f"provisioningMaxWallTime was read as the number {value}, as YAML does with an unquoted time."
            ' Put it in quotes, as in "10:00:00".'
        )
    return yaml_values.text("provisioningMaxWallTime", value)


def read_provisioning(config: BpsConfig, warn: Callable[[str], None]) -> Provisioning:
    """Return the provisioning settings, or say which one is wrong."""
    lookup = Lookup(config, "provisioning")
    outside = Lookup(config)
    for key in (f"provisioning{name}" for name in (*_COUNTS, *_WORDS, "ExtraOptions")):
        if outside.raw(key) not in (None, lookup.raw(key)):
            warn(f"{key} is ignored outside the 'provisioning' section. Move it there.")
    nodeset = lookup.text("timestamp")
    known: dict[str, object] = {"nodeset": shlex.quote(nodeset)} if nodeset else {"nodeset": None}
    for key in (f"provisioning{name}" for name in _COUNTS):
        known[key] = yaml_values.integer(key, lookup.get(key))
    for key in (f"provisioning{name}" for name in _WORDS):
        text = _wall_time(lookup.get(key)) if key.endswith("WallTime") else lookup.text(key)
        known[key] = shlex.quote(text) if text else None
    known["provisioningExtraOptions"] = " ".join(lookup.text("provisioningExtraOptions").splitlines())
    script = re.sub(r"<ENV:(\w+)>", r"${\1}", lookup.script("provisioningScript", known))
    seed, path = lookup.text("provisioningScriptConfig"), lookup.text("provisioningScriptConfigPath")
    return Provisioning(
        nodeset=nodeset,
        script=script,
        allowance=yaml_values.integer("", known["provisioningShutdownAllowanceSeconds"]) or 0,
        seed_files={os.path.abspath(os.path.expanduser(path)): seed} if seed and path else {},
    )


def add_provisioning_job(plan: RunPlan, provisioning: Provisioning, submit_directory: str) -> None:
    """Add the service node, its script and the script's configuration."""
    commands = {
        "universe": "local",
        "executable": f"$({TOP_MACRO}){_SCRIPT}",
        "getenv": "true",
        "should_transfer_files": "NO",
        "output": "$(JOB).$(Cluster).out",
        "error": "$(JOB).$(Cluster).out",
        "log": "$(JOB).$(Cluster).log",
        "want_graceful_removal": "true",
        "job_max_vacate_time": str(provisioning.allowance + 120),
        "My.bps_job_name": quoting.attribute(PROVISIONING_NODE),
        "My.bps_job_label": quoting.attribute(PROVISIONING_NODE),
        "My.bps_job_quanta": '""',
    }
    description = Description(f"{submit_directory}/{PROVISIONING_NODE}@service.sub", commands)
    name = PROVISIONING_NODE
    plan.dag.service = HTCJob(name, name, name, description, f"jobs/{name}")
    plan.dag.attrs["bps_provisioning_job"] = name
    plan.scripts[_SCRIPT] = provisioning.script
    plan.seed_files |= provisioning.seed_files
