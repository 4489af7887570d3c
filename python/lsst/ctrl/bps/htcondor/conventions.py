"""Names and numbers that the writers and the readers of a run agree on.

Run directories outlive releases, so a change here is a change of format.
"""

from __future__ import annotations

FORMAT_VERSION = 6

# Comments in a DAG file that carry what DAGMan's own commands cannot.
FORMAT_MARK = "#BPS-FORMAT"
LABEL_MARK = "#LABEL"
NAME_MARK = "#NAME"
AMENDMENTS_MARK = "#AMENDMENTS"
REPLACED_MARK = "#AMENDED "
"""Is put before each line of the prepared DAG that is not in force."""

ADDED_MARK = "#ADDED"
END_MARKS = (ADDED_MARK, "#RESTART")
"""What follows one of these is no part of the prepared DAG. Formats 1 to 3 have the second."""

DAGMAN_CONFIG = "dagman.conf"
NODE_SCRIPT = "helpers/node.sh"
SHUT_OUT_FILE = "helpers/shut_out_machines"
DATA_IDS_SUFFIX = ".dataids"
SUMMARIES_SUFFIX = ".summaries"

SUMMARY_ATTRIBUTES = ("bps_run_quanta", "bps_job_summary")
"""The run's attributes that grow with its labels, and so are not repeated in each file."""

TEXT_EVENTS = {"DEFAULT_USERLOG_FORMAT_OPTIONS": "ISO_DATE"}
"""The setting that has DAGMan log its own events as text, as the schedd does in the same log.

A site may ask for logs in JSON or XML. DAGMan would then write the events of
POST scripts and of nodes without a job in that form, fail to read them back,
and wait for ever.
"""

# The launcher, the monitor, and the two private files that the launcher reads.
# dag/launch_commands.py explains them. They are carried to jobs, so their names must be unlike any input's.
LAUNCHER = "helpers/bps_launch.sh"
MONITOR = "helpers/bps_monitor.py"
ENVIRONMENT_FILE = "helpers/bps_environment"
WITH_GETENV = (
    "helpers/with_getenv"  # An empty file, which says that the jobs do not read the environment file.
)
VALUES_FILE = "bps_values"  # It lies beside the submit files, as a batch submission has two sets of those.
NAMES_SUFFIX = ".names"
LAUNCHER_SHELL = ("/bin/bash", "-p")
LEFT_TO_HTCONDOR = (
    "_CONDOR_*, CONDOR_*, _CHIRP_*, BATCH_SYSTEM, HOME, USER, TMPDIR, TMP, TEMP, *_THREADS, OMP_*,"
    " CUBACORES, GOMAXPROCS, PYTHON_CPU_COUNT, TF_LOOP_PARALLEL_ITERATIONS, *_VISIBLE_DEVICES,"
    " GPU_DEVICE_ORDINAL, APPTAINER_CACHEDIR, SINGULARITY_CACHEDIR, KRB5CCNAME, X509_USER_PROXY,"
    " BEARER_TOKEN_FILE"
)
"""The variables that HTCondor may set for a job, as a value of ``getenv``.

The launcher cannot tell whether HTCondor's value or the shell's should win. So
these stay out of the environment file, and HTCondor decides as it always does.
"""

PLUMBING_PREFIX = "wms_"
CHECK_PREFIX = "wms_check_status_"
READY_PREFIX = "wms_ready_"
ENTRY_PREFIX = "wms_entry_"
JOIN_PREFIX = "wms_shared_parents_"
LAZY_NODE = "wms_lazy_payload"
CONTROL_SUFFIX = "_ctrl"
FINAL_LABEL = "finalJob"  # bps names it so.
PROVISIONING_NODE = "provisioningJob"
SUPERVISOR_NODE = "wms_supervisor"
SUPERVISOR_DIRECTORY = f"jobs/{SUPERVISOR_NODE}"
SUPERVISOR_ATTRIBUTE = "bps_supervisor_job"  # Only the top DAG of a run that has a supervisor sets it.
SUPERVISOR_NODES = (SUPERVISOR_NODE, "wms_learn_memory")  # Up to format 5 it is a node, of the second name.
SERVICE_NODES = (PROVISIONING_NODE, *SUPERVISOR_NODES)

# Exit codes of ``etc/node.sh``, and of a sub-DAG that aborts the whole run.
DEFERRED_EXIT = 96
ABORTED_EXIT = 98
POST_FAILED_EXIT = 99

# Submit macros: the run directory as an argument spells it, and the way to
# it from a job's directory. Between them they let a run directory move.
# With a dot in its name, DAGMan does not warn of an unused macro at each job.
RUN_DIR_MACRO = "bps.run_dir"
TOP_MACRO = "bps.top"

SHARED_OUTPUT_MACRO = "bps.shared_output"
"""Lists those of the commands ``output`` and ``error`` whose file other jobs overwrite."""

# Job attributes from which the memory request is worked out, in MiB.
MEMORY_BASE = "bps_memory"
MEMORY_REACHED = "bps_memory_reached"
MEMORY_TUNED = "bps_memory_tuned"
MEMORY_TUNED_AT = "bps_memory_tuned_at"
MEMORY_LEARNED = "bps_memory_learned"
MEMORY_FIRST = "bps_memory_first"
MEMORY_AT_START = "bps_memory_at_start"
MEMORY_SLOT_AT_START = "bps_slot_at_start"
MEMORY_LIMIT = "bps_memory_limit"
MEMORY_LIMIT_SETTING = "bps_memory_limit_setting"
MEMORY_MULTIPLIER = "bps_memory_multiplier"

# Job attributes that judge the current hold.
HELD_FOR_MEMORY = "bps_held_for_memory"
RETRYABLE = "bps_hold_is_retryable"

PAUSE_REASON = "Paused by bps-htcondor"
"""Starts the reason of each hold that `pause` makes, which tells it from any other hold by a person."""

PAUSED = "bps_paused"
"""The job attribute with which `pause` keeps a job that waits for its next try from being released."""

CANCEL_HOLD_REASON = "Held by bps cancel, which is about to remove it"

THROTTLE_LIMIT_PREFIX = "bps_max_running_"
"""Starts the name of the concurrency limit with which ``tune --max-running`` holds queued jobs back."""

# Hold codes, with subcodes where those matter.
SIGNAL_HOLD = (3, 34)
SLOT_HOLDS = ((34, 0), (34, 102), (21, 102))  # A machine found the job too large for its slot.
MEMORY_HOLDS = (*SLOT_HOLDS, SIGNAL_HOLD)
WAIT_HOLD = (3, 701)  # The job waits out a passing fault.
HANG_HOLD = (3, 702)  # The monitor has stopped it.
REVIEW_HOLD = (3, 703)  # It has failed in another way, and the supervisor may blame its machine.
RECOVERY_HOLDS = (WAIT_HOLD, HANG_HOLD, REVIEW_HOLD)
PERSON_HOLDS = (1, 15, 16)  # By hand, submitted on hold, spooling.
OUTPUT_HOLD = 12
TRANSFER_HOLDS = (OUTPUT_HOLD, 13)
START_HOLDS = (6, 7, 8, 13, 14, 44)  # The program, its streams, inputs, directory or container were amiss.
SITE_HOLD = 26  # SYSTEM_PERIODIC_HOLD.
WALLTIME_HOLD = 46
SIGNAL_EXITS = range(129, 193)  # A signal, as a shell reports it.

LOCAL_UNIVERSE = 12
"""The ``JobUniverse`` of a job that runs on the submit machine."""

LONGEST_STRING = 128 * 1024 - 1
"""The most bytes that Linux takes in one argument of a program, or in one variable with its name and "="."""
