"""The fields of a job, other than its command, as submit and DAG commands."""

from __future__ import annotations

import copy
import operator
import re
from collections.abc import Callable

from lsst.ctrl.bps import GenericWorkflowJob
from lsst.daf.butler import Config

from .. import conventions, expressions
from ..dag import names, quoting
from ..dag.model import NO_OPTIONS, NodeOptions
from ..memory.ladder import Ladder
from ..memory.retry_policy import RetryPolicy
from . import condor_profile, yaml_values
from .command_line import Command
from .label_settings import Settings
from .placeholders import ATTEMPT
from .run_context import Context

SUBMIT_SITE = "BPS_SUBMIT"

_SHARED = """label compute_site compute_cloud memory_multiplier request_memory_max request_cpus
accounting_group accounting_user mail_to when_to_mail number_of_retries abort_on_value abort_return_value
priority category concurrency_limit queue preemptible"""
_FILLED = (*_SHARED.split()[1:], "request_memory", "retry_unless_exit")

shared_fields = operator.attrgetter(*_SHARED.split())
"""The single values in which jobs must agree to share a description."""


def filled(job: GenericWorkflowJob, settings: Settings) -> GenericWorkflowJob:
    """Return a job without the ``{name}`` and ``<ENV:name>`` that bps leaves."""
    fill, job = settings.lookup.fill, copy.copy(job)
    for name in _FILLED:
        setattr(job, name, fill(getattr(job, name)))
    # These are sections of the configuration when bps has set them.
    attrs: object = job.attrs
    own: object = job.profile
    if isinstance(attrs, Config):
        job.attrs = {name: fill(value) for name, value in yaml_values.mapping("attrs", attrs).items()}
    if isinstance(own, Config):
        job.profile = yaml_values.mapping("profile", own) | {"condor": {}}  # The settings have that part.
    return job


def is_nothing(size: object) -> bool:
    """Say, quickly, whether a request is unset or zero."""
    return not size or (isinstance(size, str) and (not size.strip("0.:+eE ") or yaml_values.is_unset(size)))


def shown_label(label: object) -> str:
    """Return a label without the characters at which bps cuts a summary."""
    return re.sub("[:;]", "_", str(label))


def _walltime(value: object) -> int | None:
    if clock := re.fullmatch(r"(\d+):([0-5]\d):([0-5]\d)", str(value)):
        return int(clock[1]) * 3600 + int(clock[2]) * 60 + int(clock[3])
    return yaml_values.integer("requestWalltime (seconds)", value)


def sizes(job: GenericWorkflowJob, settings: Settings) -> dict[str, str]:
    """Return the commands for the requests that vary from job to job."""
    fill, result = settings.lookup.fill, {}
    if memory := yaml_values.integer("requestMemory (MiB)", fill(job.request_memory)):
        result[f"My.{conventions.MEMORY_BASE}"] = str(memory)
    if disk := yaml_values.integer("requestDisk (MB)", fill(job.request_disk)):
        result["request_disk"] = f"{disk}M"
    if job.request_walltime is not None and (seconds := _walltime(fill(job.request_walltime))):
        # Not "RequestWalltime": HTCondor would look for a machine that has some.
        result["My.bps_walltime"] = str(seconds)
        if settings.enforce_walltime:
            result["allowed_job_duration"] = str(seconds)
    return result


def quanta(job: GenericWorkflowJob) -> str:
    """Return the value of ``bps_job_quanta``."""
    return quoting.attribute(";".join(f"{label}:{count}" for label, count in job.quanta_counts.items()))


def retry_policy(job: GenericWorkflowJob, settings: Settings, pool_limit: Callable[[], int]) -> RetryPolicy:
    """Return a job's policy. The pool is asked only if no limit is set."""
    multiplier = yaml_values.number("memoryMultiplier", job.memory_multiplier)
    most = yaml_values.integer("requestMemoryMax (MiB)", job.request_memory_max)
    abort = yaml_values.integer("abortOnValue", job.abort_on_value, high=255)
    ladder = None
    if multiplier is not None and multiplier > 1 and not is_nothing(job.request_memory):
        limit = settings.memory_limit or pool_limit()
        limit = min(limit, most or limit)
        ladder = Ladder(multiplier, limit, "requestMemoryMax" if limit == most else "memoryLimit")
    return RetryPolicy(
        retries=yaml_values.integer("numberOfRetries", job.number_of_retries) or 0,
        final_exits=yaml_values.exit_codes("retryUnlessExit", job.retry_unless_exit)
        + ((abort,) if abort else ()),
        ladder=ladder,
        release=settings.release,
    )


def _priority(job: GenericWorkflowJob) -> int | None:
    return yaml_values.integer("priority", job.priority, low=-(2**31) + 1)


def _warn_of_unsupported(context: Context, job: GenericWorkflowJob) -> None:
    if job.queue:
        context.warn("'queue' is ignored: HTCondor has none. Choose machines with nodeset or requirements.")
    if not yaml_values.flag("preemptible", job.preemptible, True):
        context.warn("'preemptible: false' is ignored: only the pool's own policy can rule out preemption.")
    if others := sorted(set(yaml_values.mapping("profile", job.profile)) - {"condor"}):
        context.warn(f"Only the 'condor' part of a profile is used, not {', '.join(others)}.", "profile")


def common_commands(context: Context, job: GenericWorkflowJob, settings: Settings) -> dict[str, str]:
    """Return the commands for `shared_fields`, and for where output goes."""
    _warn_of_unsupported(context, job)
    output = "$(JOB).$(Cluster)" + ("" if settings.overwrite_files else f".{ATTEMPT.text}") + ".out"
    texts = {
        "accounting_group": yaml_values.text("accountingGroup", job.accounting_group)
        or settings.accounting_group,
        "accounting_group_user": yaml_values.text("accountingUser", job.accounting_user)
        or settings.accounting_user,
        "concurrency_limits": yaml_values.text("concurrencyLimit", job.concurrency_limit),
        "notify_user": yaml_values.text("mailTo", job.mail_to),
        "request_cpus": str(yaml_values.integer("requestCpus", job.request_cpus) or ""),
        "priority": str(_priority(job) or ""),
    }
    for key, name in (("accounting_group", "accountingGroup"), ("accounting_group_user", "accountingUser")):
        if re.search(r"\s", texts[key]):
            yaml_values.refuse(name, texts[key], "one word")
    result = {
        "universe": "vanilla",
        "output": output,
        "error": output,
        "log": "$(JOB).$(Cluster).log",
        "should_transfer_files": "YES",
        "when_to_transfer_output": "ON_EXIT_OR_EVICT",
        "My.bps_job_name": '"$(JOB)"',
        "My.bps_job_label": quoting.attribute(shown_label(job.label)),
    } | {key: quoting.literal(text.strip()) for key, text in texts.items() if text}
    if when := yaml_values.text("whenToMail", job.when_to_mail) or ("Error" if job.mail_to else ""):
        result |= condor_profile.notification("whenToMail", when)
    return result | condor_profile.attributes("attrs", yaml_values.mapping("attrs", job.attrs))


def user_commands(context: Context, job: GenericWorkflowJob, settings: Settings) -> dict[str, str]:
    """Return the profile, which wins over all else, joined with the nodeset."""
    own = yaml_values.mapping("profile.condor", yaml_values.mapping("profile", job.profile).get("condor"))
    result = condor_profile.profile_commands(settings.profile | own)
    # The control jobs of a batch submission cannot wait for their own glideins.
    if nodeset := settings.nodeset if settings.site == SUBMIT_SITE else context.nodeset or settings.nodeset:
        match = f"Target.Nodeset == {quoting.attribute(nodeset)}"
        result["requirements"] = expressions.all_of(result.get("requirements"), match)
        result.setdefault("My.JobNodeset", quoting.attribute(nodeset))
    return result


def node_options(job: GenericWorkflowJob, command: Command) -> NodeOptions:
    """Return what DAGMan does for a job."""
    pre, post = command.script("preCmdline", job.pre_cmdline), command.script("postCmdline", job.post_cmdline)
    category = yaml_values.text("category", job.category)
    options = NodeOptions(
        pre=pre and f"pre $JOB {pre}",
        post=post and f"post $JOB $RETURN {post}",
        priority=_priority(job),
        category=names.file_name(category) if category else None,
        abort_on=yaml_values.integer("abortOnValue", job.abort_on_value, high=255),
        abort_return=yaml_values.integer("abortReturnValue", job.abort_return_value, high=255),
    )
    return NO_OPTIONS if options == NO_OPTIONS else options
