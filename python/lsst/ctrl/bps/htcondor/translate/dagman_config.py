"""DAGMan's own settings, from ``wmsConfig``."""

from __future__ import annotations

import re
from collections.abc import Callable

from . import yaml_values
from .config_lookup import Lookup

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


def _spell(name: str, value: object, warn: Callable[[str], None]) -> str:
    what, short = f"wmsConfig.{name}", name.removeprefix("DAGMAN_")
    if not re.fullmatch(r"[A-Z_]\w*", name, re.ASCII):
        yaml_values.refuse("A name in wmsConfig", name, "letters, digits and '_'")
    if short != name and short in _FLAGS.split():
        return str(yaml_values.flag(what, value))
    if short != name and short in (*_COUNTS.split(), "DEFAULT_PRIORITY"):
        return str(yaml_values.integer(what, value, low=-(2**31) + 1 if short == "DEFAULT_PRIORITY" else 0))
    if short == name or short not in _TEXTS.split():
        warn(f"{what} is no DAGMan setting that this plugin knows. It is passed on as it is.")
    text = yaml_values.text(what, value).strip()
    if "\n" in text or text.endswith("\\"):
        yaml_values.refuse(what, value, "one line that does not end in a backslash")
    return text


def dagman_config(lookup: Lookup, warn: Callable[[str], None]) -> dict[str, str]:
    """Return the lines of ``dagman.conf``, as names and values."""
    settings = {name.upper(): value for name, value in lookup.merged("wmsConfig").items()}
    return {
        name: _spell(name, value, warn) for name, value in settings.items() if not yaml_values.is_unset(value)
    }
