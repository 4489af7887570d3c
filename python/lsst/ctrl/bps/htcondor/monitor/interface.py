"""The names by which the monitor and the submit machine tell each other things."""

MARK = "bps_monitor"
VERSION = 1
"""The version of the line's form. A new field needs no new version, as readers pass over unknown ones."""

OUTPUT_ATTRIBUTES = ("bps_output_file", "bps_error_file")
"""The job's attributes that say to which files its standard output and standard error are copied."""

# With none of these four in its ad, a job is only measured.
STALL_TIMEOUT = "bps_stall_timeout"
"""The seconds without progress after which a try is stopped as hung."""

KNOWS_OUTAGES = "bps_knows_outages"
"""Whether rule 0 applies, which matches the built-in passing faults."""

RETRY_PATTERNS = "bps_retry_patterns"
"""Rules 1 to n: regular expressions, each as ``urllib.parse.quote(pattern, safe="")``, joined by spaces."""

REPOSITORY = "bps_repository"
"""What must stay in reach while the job runs: a ``butler.yaml``, and directories, which end in "/".

They are quoted and joined as those patterns are. If there are none, or the job only has `KNOWS_OUTAGES`,
the monitor watches the ``butler.yaml`` that the job's command names.

A path is watched once the worker has seen it. A directory is also watched once the worker has seen any of
the others, unless it has `OPTIONAL` before it.
"""

OPTIONAL = "?"
"""Marks a directory of `REPOSITORY` that a healthy worker may lack."""

# The monitor sets these if it has stopped a try as hung, or if the error of a try has matched a rule.
# A row is a series of tries that have all matched, with no other end of a try between them.
EXIT = "ChirpBpsExit"
"""What ``NumJobCompletions`` is after the exit that the others are about. It is set last."""

HUNG = "ChirpBpsHung"
"""Whether the try was stopped as hung."""

IN_A_ROW = "ChirpBpsInARow"
"""The tries in this row, or 0 if the try hung."""

COUNTS = "ChirpBpsCounts"
"""A list that says, for each rule from 0, how many of the row's last tries have all matched it."""

SINCE = "ChirpBpsSince"
"""When the row's first try ended, by the submit machine's clock."""

LASTED = "ChirpBpsLasted"
"""The seconds from then until this try ended."""

TOTAL = "ChirpBpsTotal"
"""The job's tries that have matched, in all rows."""

ERROR = "ChirpBpsError"
"""The error that matched, in at most 300 bytes that ``unquote`` reads. It is empty for a hang."""

RECOVERY_ATTRIBUTES = (
    *(STALL_TIMEOUT, KNOWS_OUTAGES, RETRY_PATTERNS, REPOSITORY, EXIT, HUNG, IN_A_ROW, COUNTS, SINCE, TOTAL),
    *("JobCurrentStartDate", "JobLeaseDuration", "ShadowBday"),
)
"""What the monitor reads from the job's ad in order to set those."""

HANG_MARK = "bps_monitor: The job is hung."
"""The start of the line in a hung try's standard error after which its Python stacks come."""
