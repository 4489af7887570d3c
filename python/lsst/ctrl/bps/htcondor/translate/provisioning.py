"""The job that keeps glideins coming while a run lives."""

from __future__ import annotations

import getpass
import os
import re
import shlex
from collections.abc import Callable

from lsst.ctrl.bps import BpsConfig

from ..conventions import PROVISIONING_NODE, TOP_MACRO
from ..dag import launch_commands
from .run_context import Context
from .service_nodes import service_job
from .settings import condor_profile, yaml_values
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


class Provisioning:
    """The ``provisioning`` section. A wrong setting is refused."""

    def __init__(self, config: BpsConfig, warn: Callable[[str], None]) -> None:
        lookup = Lookup(config, "provisioning")
        outside = Lookup(config)
        for key in (*_COUNTS, *_WORDS, WALL_TIME, _EXTRA_OPTIONS):
            if outside.raw(key) not in (None, lookup.raw(key)):
                warn(f"{key} is ignored outside the 'provisioning' section. Move it there.")

        self.nodeset = lookup.text("timestamp")
        """The name that ties the run's jobs to its glideins."""

        counts = {key: yaml_values.integer(key, lookup.value(key)) for key in _COUNTS}
        words = {key: lookup.text(key) for key in _WORDS}
        words[WALL_TIME] = read_wall_time(lookup, warn)
        words["nodeset"] = self.nodeset
        words["provisioningHome"] = os.path.expanduser("~")

        # These fill the script's placeholders. If it uses one that is None, that setting is asked for.
        placeholders: dict[str, object] = dict(counts)
        for key, word in words.items():
            placeholders[key] = shlex.quote(word) if word else None
        options = " ".join(lookup.text(_EXTRA_OPTIONS).splitlines())
        placeholders[_EXTRA_OPTIONS] = _OPTIONS_SLOT
        script = lookup.script("provisioningScript", placeholders).replace(_OPTIONS_SLOT, options)
        # bps writes ${NAME} as <ENV:NAME>, which the shell would not understand.
        self._script = re.sub(r"<ENV:(\w+)>", r"${\1}", script)

        # Once it is told to stop, the script waits a while and then asks for glideins a last time.
        self._seconds_to_stop = (counts["provisioningShutdownAllowanceSeconds"] or 0) + _LAST_CALL_SECONDS
        self._seed_files = _seed_files(lookup)

    def add_job(self, context: Context) -> None:
        """Add the service node, its script and the script's configuration."""
        top, plan = f"$({TOP_MACRO})", context.plan
        program = {"executable": top + PROVISIONING_SCRIPT, "getenv": "true"}
        ending = {"want_graceful_removal": "true", "job_max_vacate_time": str(self._seconds_to_stop)}
        plan.dag.service = service_job(context, PROVISIONING_NODE, program, ending)
        plan.dag.attrs["bps_provisioning_job"] = PROVISIONING_NODE
        plan.scripts[PROVISIONING_SCRIPT] = self._script
        plan.seed_files |= self._seed_files

        # A site that forbids "getenv = true" forbids it for this job too. The
        # rest of the profile is meant for jobs that run on the workers.
        profile = Lookup(context.config, "provisioning").merged("profile", "condor")
        commands = plan.dag.service.description.commands
        commands["getenv"] = condor_profile.profile_commands(profile).get("getenv", "true")
        if context.environment_file and launch_commands.is_true(commands["getenv"] or "true"):
            commands |= launch_commands.launched(commands, top) or {}
