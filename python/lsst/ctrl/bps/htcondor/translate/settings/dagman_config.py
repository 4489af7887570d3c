"""DAGMan's own settings, from ``wmsConfig``."""

from __future__ import annotations

from collections.abc import Callable

from . import yaml_values
from .config_lookup import Lookup

# The settings that we know, by type, without their prefix "DAGMAN_".
_FLAGS = """
ABORT_DUPLICATES ABORT_ON_SCARY_SUBMIT AGGRESSIVE_SUBMIT ALLOW_ANY_NODE_NAME_CHARACTERS ALWAYS_RUN_POST
AUTO_RESCUE AVOID_SLASH_TMP COPY_TO_SPOOL DEBUG_CACHE_ENABLE DEFAULT_APPEND_VARS GENERATE_SUBDAG_SUBMITS
LOG_ON_NFS_IS_ERROR MUNGE_NODE_NAMES PRODUCE_JOB_CREDENTIALS PROHIBIT_MULTI_JOBS PUT_FAILED_JOBS_ON_HOLD
REMOVE_JOBS_AFTER_LIMIT_CHANGE REMOVE_NODE_JOBS REPORT_GRAPH_METRICS RESET_RETRIES_UPON_RESCUE
RETRY_NODE_FIRST RETRY_SUBMIT_FIRST STARTUP_CYCLE_DETECT SUBMIT_DEPTH_FIRST SUPPRESS_JOB_LOGS
SUPPRESS_NOTIFICATION USE_DIRECT_SUBMIT USE_JOIN_NODES USE_SHARED_PORT WRITE_PARTIAL_RESCUE
"""
_COUNTS = """
ALLOW_EVENTS CHECK_QUEUE_INTERVAL DEBUG_CACHE_SIZE HOLD_CLAIM_TIME MAX_HOLD_SCRIPTS MAX_JOBS_IDLE
MAX_JOBS_SUBMITTED MAX_JOB_HOLDS MAX_POST_SCRIPTS MAX_PRE_SCRIPTS MAX_RESCUE_NUM MAX_SUBMITS_PER_INTERVAL
MAX_SUBMIT_ATTEMPTS PENDING_REPORT_INTERVAL QUEUE_UPDATE_INTERVAL SUBMIT_DELAY USER_LOG_SCAN_INTERVAL
USE_STRICT VERBOSITY
"""
_TEXTS = """
CONDOR_RM_EXE CONDOR_SUBMIT_EXE CONFIG_FILE DEBUG DEFAULT_NODE_LOG INSERT_SUB_FILE MANAGER_JOB_APPEND_GETENV
NODE_RECORD_INFO ON_EXIT_REMOVE RECORD_MACHINE_ATTRS
"""


def _is_among(name: str, known: str) -> bool:
    """Say whether a setting is in one of the lists above."""
    return name.startswith("DAGMAN_") and name.removeprefix("DAGMAN_") in known.split()


def _spell_value(name: str, value: object, warn: Callable[[str], None]) -> str:
    """Check a setting's value against its type, and return it as text."""
    yaml_values.check_identifier("wmsConfig", name)
    setting = f"wmsConfig.{name}"
    if _is_among(name, _FLAGS):
        return str(yaml_values.flag(setting, value))
    if _is_among(name, _COUNTS):
        return str(yaml_values.integer(setting, value))
    if name == "DAGMAN_DEFAULT_PRIORITY":
        return str(yaml_values.signed_integer(setting, value))
    if not _is_among(name, _TEXTS):
        warn(f"{setting} is not a DAGMan setting that this plugin knows. It is passed on as it is.")
    text = yaml_values.text(setting, value).strip()
    yaml_values.check_one_line(setting, text)
    return text


def dagman_config(lookup: Lookup, warn: Callable[[str], None]) -> dict[str, str]:
    """Return the lines of ``dagman.conf``, as names and values."""
    settings = {name.upper(): value for name, value in lookup.merged("wmsConfig").items()}
    return {
        name: _spell_value(name, value, warn)
        for name, value in settings.items()
        if not yaml_values.is_unset(value)
    }
