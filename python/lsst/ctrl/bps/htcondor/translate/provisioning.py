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
from ..errors import BadInputError
from .run_context import Context
from .service_jobs import service_job
from .settings import condor_profile, yaml_values
from .settings.config_lookup import Lookup
from .settings.written_text import is_restored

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

_WALL_TIME = "provisioningMaxWallTime"

# Slurm's forms are M, M:S, H:M:S, D-H, D-H:M and D-H:M:S, and two words for no limit.
_SLURM_TIME = re.compile(r"(\d+-)?\d+(:\d+){0,2}|infinite|unlimited", re.ASCII | re.IGNORECASE)

_MINUTES_OF_CM_SERVICE = 3600
"""The bare number that Rubin's campaign tool writes."""


def _read_wall_time(lookup: Lookup, warn: Callable[[str], None]) -> str:
    """Return a glidein's wall time as text for Slurm, or "" if it is not set.

    YAML takes an unquoted ``10:00:00`` for a number in base 60, which is 36000. Slurm takes a bare number
    for minutes, and would grant 600 hours. ``settings/written_text.py`` puts the text back if bps is
    submitting a file. In a configuration that a program has made, nothing tells the two apart.

    Raises
    ------
    BadInputError
        Raised if the value is no time that Slurm can read, or a number that
        YAML may have made of a time. One such number only gets a warning.
    """
    text = lookup.text(_WALL_TIME).strip()
    if not text:
        return ""
    if not _SLURM_TIME.fullmatch(text):
        wanted = 'a time in quotes, such as "10:00:00" for ten hours or "2-00:00:00" for two days'
        yaml_values.refuse(_WALL_TIME, lookup.value(_WALL_TIME), wanted)
    if is_restored(lookup):
        return text

    for name, number in lookup.sources(_WALL_TIME):
        # The least that YAML makes of a time with a colon is 60, from 1:00.
        if isinstance(number, int) and number >= 60:
            setting = name if name == _WALL_TIME else f"{name}, which {_WALL_TIME} refers to,"
            doubt = (
                f"{setting} is the bare number {number}, which Slurm reads as {number} minutes. "
                f"YAML also makes this number of an unquoted {_in_base_60(number)}. Use quotes to say "
                f'which you mean: "{number}" or "{_in_base_60(number)}".'
            )
            if number != _MINUTES_OF_CM_SERVICE:
                raise BadInputError(doubt)
            warn(doubt)
    return text


def _in_base_60(number: int) -> str:
    """Return the time that YAML reads as a number, such as 10:00:00 for 36000 and 30:00 for 1800."""
    minutes, seconds = divmod(number, 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}:{minutes:02}:{seconds:02}"
    return f"{minutes}:{seconds:02}"


def _script_config(lookup: Lookup) -> dict[str, str]:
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
        for key in (*_COUNTS, *_WORDS, _WALL_TIME, _EXTRA_OPTIONS):
            if outside.raw(key) not in (None, lookup.raw(key)):
                warn(f"{key} is ignored outside the 'provisioning' section. Move it there.")

        self.nodeset = lookup.text("timestamp")
        """The name that ties the run's jobs to its glideins."""

        counts = {key: yaml_values.integer(key, lookup.value(key)) for key in _COUNTS}
        words = {key: lookup.text(key) for key in _WORDS}
        words[_WALL_TIME] = _read_wall_time(lookup, warn)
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
        self._script_config = _script_config(lookup)

    def add_to_plan(self, context: Context) -> None:
        """Add the service node, unless the run's control DAG has it, and keep it from failing the run."""
        # A SERVICE node leaves DAGMan with a count of idle jobs other than 0, if its job is idle or held at
        # the end or, in HTCondor 23.9, if DAGMan has read its log again. DAGMan then warns of that count,
        # and by default it takes the warning for a fatal error. The payload of a batch submission needs the
        # setting too, because its configuration file replaces that of the control DAG.
        context.plan.config.setdefault("DAGMAN_USE_STRICT", "0")
        if not context.has_control_dag:
            self._add_job(context)

    def _add_job(self, context: Context) -> None:
        """Add the service node, its script and the script's configuration."""
        top, plan = f"$({TOP_MACRO})", context.plan
        program = {"executable": top + PROVISIONING_SCRIPT, "getenv": "true"}
        ending = {"want_graceful_removal": "true", "job_max_vacate_time": str(self._seconds_to_stop)}
        plan.dag.provisioning = service_job(context, PROVISIONING_NODE, program, ending)
        plan.dag.attrs["bps_provisioning_job"] = PROVISIONING_NODE
        plan.scripts[PROVISIONING_SCRIPT] = self._script
        plan.files_if_missing |= self._script_config

        # A site that forbids "getenv = true" forbids it for this job too. The
        # rest of the profile is meant for jobs that run on the workers.
        profile = Lookup(context.config, "provisioning").merged("profile", "condor")
        commands = plan.dag.provisioning.description.commands
        commands["getenv"] = condor_profile.profile_commands(profile).get("getenv", "true")
        if context.environment_file and launch_commands.is_true(commands["getenv"] or "true"):
            commands |= launch_commands.launched(commands, top) or {}
