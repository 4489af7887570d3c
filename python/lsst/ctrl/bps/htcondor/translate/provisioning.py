"""The job that keeps glideins coming while a run lives."""

from __future__ import annotations

import dataclasses
import getpass
import os
import re
import shlex
from collections.abc import Callable

from lsst.ctrl.bps import BpsConfig

from ..conventions import PROVISIONING_NODE, TOP_MACRO
from ..dag import quoting
from ..dag.model import Description, HTCJob, RunPlan
from .output_commands import output_commands
from .settings import yaml_values
from .settings.config_lookup import Lookup
from .settings.wall_time import WALL_TIME, read_wall_time

PROVISIONING_SCRIPT = f"{PROVISIONING_NODE}.bash"
_COUNTS = (
    "provisioningNodeCount",
    "provisioningMaxIdleTime",
    "provisioningCheckInterval",
    "provisioningMaxConsecutiveFailures",
    "provisioningShutdownAllowanceSeconds",
)
_WORDS = ("provisioningAccountingUser", "provisioningQueue", "provisioningPlatform")
_EXTRA_OPTIONS = "provisioningExtraOptions"
# It stands in for those options while bps fills in the script, as bps would take their braces for references.
_OPTIONS_SLOT = "\0options\0"

_LAST_CALL_SECONDS = 120
"""How long the script may take for its last call of allocateNodes.py, before HTCondor kills it."""


@dataclasses.dataclass(frozen=True, slots=True)
class Provisioning:
    """The checked ``provisioning`` section."""

    nodeset: str
    """The name that ties the run's jobs to its glideins."""

    script: str
    """The text of the provisioning job's script."""

    allowance: int
    """The seconds that the script waits, once told to stop, before it asks for glideins a last time."""

    seed_files: dict[str, str]
    """The text of the files that the script needs, by their paths. An existing file is left alone."""


def read_provisioning(config: BpsConfig, warn: Callable[[str], None]) -> Provisioning:
    """Return the provisioning settings, or say which one is wrong."""
    lookup = Lookup(config, "provisioning")
    outside = Lookup(config)
    for key in (*_COUNTS, *_WORDS, WALL_TIME, _EXTRA_OPTIONS):
        if outside.raw(key) not in (None, lookup.raw(key)):
            warn(f"{key} is ignored outside the 'provisioning' section. Move it there.")

    nodeset = lookup.text("timestamp")
    counts = {key: yaml_values.integer(key, lookup.value(key)) for key in _COUNTS}
    words = {key: lookup.text(key) for key in _WORDS}
    words[WALL_TIME] = read_wall_time(lookup, warn)
    words["nodeset"] = nodeset
    words["provisioningHome"] = os.path.expanduser("~")

    # These fill the script's placeholders. If it uses one that is None, that setting is asked for.
    placeholders: dict[str, object] = dict(counts)
    for key, word in words.items():
        placeholders[key] = shlex.quote(word) if word else None
    options = " ".join(lookup.text(_EXTRA_OPTIONS).splitlines())
    placeholders[_EXTRA_OPTIONS] = _OPTIONS_SLOT
    script = lookup.script("provisioningScript", placeholders).replace(_OPTIONS_SLOT, options)

    return Provisioning(
        nodeset=nodeset,
        # bps writes ${NAME} as <ENV:NAME>, which the shell would not understand.
        script=re.sub(r"<ENV:(\w+)>", r"${\1}", script),
        allowance=counts["provisioningShutdownAllowanceSeconds"] or 0,
        seed_files=_seed_files(lookup),
    )


def _seed_files(lookup: Lookup) -> dict[str, str]:
    """Return the configuration of allocateNodes.py by its path, unless the user wants none."""
    # The default text needs these two, which cron and containers may not set.
    user = os.environ.get("USER") or getpass.getuser()
    lookup.variables = {**os.environ, "USER": user, "HOME": os.path.expanduser("~")}
    text = lookup.text("provisioningScriptConfig", is_code=True)
    path = lookup.text("provisioningScriptConfigPath")
    if not text or not path:
        return {}
    return {os.path.abspath(os.path.expanduser(path)): text}


def add_provisioning_job(plan: RunPlan, provisioning: Provisioning, submit_directory: str) -> None:
    """Add the service node, its script and the script's configuration."""
    commands = {
        "universe": "local",
        "executable": f"$({TOP_MACRO}){PROVISIONING_SCRIPT}",
        "getenv": "true",
        "should_transfer_files": "NO",
        **output_commands({}),
        "want_graceful_removal": "true",
        "job_max_vacate_time": str(provisioning.allowance + _LAST_CALL_SECONDS),
        "My.bps_job_name": quoting.attribute(PROVISIONING_NODE),
        "My.bps_job_label": quoting.attribute(PROVISIONING_NODE),
        "My.bps_job_quanta": '""',
    }
    description = Description(f"{submit_directory}/{PROVISIONING_NODE}@service.sub", commands)
    name = PROVISIONING_NODE
    plan.dag.service = HTCJob(name, name, name, description, f"jobs/{name}")
    plan.dag.attrs["bps_provisioning_job"] = name
    plan.scripts[PROVISIONING_SCRIPT] = provisioning.script
    plan.seed_files |= provisioning.seed_files
