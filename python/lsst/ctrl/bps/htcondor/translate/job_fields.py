"""A job's fields as submit and DAG commands, apart from its command line and requests."""

from __future__ import annotations

import copy
import re

from lsst.ctrl.bps import GenericWorkflowJob
from lsst.daf.butler import Config

from .. import expressions
from ..dag import names, quoting
from ..dag.model import NO_OPTIONS, NodeOptions
from ..summaries import pack_counts, summary_label
from . import policy_overrides
from .command.command_line import CommandLine
from .run_context import Context
from .settings import condor_profile, yaml_values
from .settings.label_settings import LabelSettings

SUBMIT_SITE = "BPS_SUBMIT"
"""The site of the control jobs of a batch submission."""

SHARED_FIELDS = (
    "abort_on_value",
    "abort_return_value",
    "accounting_group",
    "accounting_user",
    "category",
    "compute_cloud",
    "compute_site",
    "concurrency_limit",
    "mail_to",
    "memory_multiplier",
    "number_of_retries",
    "preemptible",
    "priority",
    "queue",
    "request_cpus",
    "request_memory_max",
    "when_to_mail",
)
"""The single values in which the jobs of a label must agree to share a submit file."""


def _setting_of(field: str) -> str:
    """Return the setting that a job's field comes from, such as ``mailTo`` for ``mail_to``."""
    first, *others = field.split("_")
    return first + "".join(map(str.capitalize, others))


def needs_evaluation(job: GenericWorkflowJob) -> bool:
    """Say whether `with_commands_evaluated` may change a job."""
    lines = f"{job.arguments} {job.pre_cmdline} {job.post_cmdline}"
    return "{." in lines or "bpsEval(" in lines


def with_commands_evaluated(job: GenericWorkflowJob, settings: LabelSettings) -> GenericWorkflowJob:
    """Return a copy of a job without the dotted references and ``bpsEval(...)`` in its command lines."""
    evaluated = copy.copy(job)
    for field in ("arguments", "pre_cmdline", "post_cmdline"):
        line = settings.lookup.evaluate_in_command(_setting_of(field), getattr(job, field), job.cmdvals)
        setattr(evaluated, field, line)
    return evaluated


def with_references_filled(job: GenericWorkflowJob, settings: LabelSettings) -> GenericWorkflowJob:
    """Return a copy of a job without the ``{name}`` and ``<ENV:name>`` that bps leaves in it."""
    fill = settings.lookup.fill
    filled = copy.copy(job)
    for field in (*SHARED_FIELDS, "request_memory", "retry_unless_exit"):
        setattr(filled, field, fill(getattr(job, field), _setting_of(field)))

    # These two are sections of the configuration if bps set them, and dicts if a program did.
    attrs: object = job.attrs
    if isinstance(attrs, Config):
        written = yaml_values.mapping("attrs", attrs)
        filled.attrs = {name: fill(value, f"attrs.{name}", is_code=True) for name, value in written.items()}
    profile: object = job.profile
    if isinstance(profile, Config):
        # The label's settings already have the "condor" part, merged from all levels.
        filled.profile = yaml_values.mapping("profile", profile) | {"condor": {}}
    return filled


def quanta_attribute(job: GenericWorkflowJob) -> str:
    """Return the value of ``bps_job_quanta``, as a submit file spells it."""
    return quoting.attribute(pack_counts(job.quanta_counts))


def _priority(job: GenericWorkflowJob) -> int | None:
    return yaml_values.integer("priority", job.priority, low=-yaml_values.LARGEST_INTEGER)


def warn_of_unsupported(context: Context, job: GenericWorkflowJob, settings: LabelSettings) -> None:
    """Warn of the fields that HTCondor cannot honour."""
    if job.queue:
        context.warn("'queue' is ignored: HTCondor has none. Choose machines with nodeset or requirements.")
    if not yaml_values.flag("preemptible", job.preemptible, default=True):
        context.warn("'preemptible: false' is ignored: only the pool's own policy can rule out preemption.")
    if job.category and settings.max_running:
        context.warn(
            f"'category' is ignored for {job.label}: maxRunning gives its jobs a category of their own."
        )
    other_parts = sorted(set(yaml_values.mapping("profile", job.profile)) - {"condor"})
    if other_parts:
        context.warn(
            f"Only the 'condor' part of a profile is used, not {', '.join(other_parts)}.", topic="profile"
        )


def _accounting_name(setting: str, own: object, fallback: str) -> str:
    """Return the job's accounting group or user, or else that of the settings."""
    name = yaml_values.text(setting, own) or fallback
    if re.search(r"\s", name):
        yaml_values.refuse(setting, name, "one word")
    return name


def _optional_commands(job: GenericWorkflowJob, settings: LabelSettings) -> dict[str, str]:
    """Return the commands for the fields that are left out when they are not set."""
    values = {
        "accounting_group": _accounting_name(
            "accountingGroup", job.accounting_group, settings.accounting_group
        ),
        "accounting_group_user": _accounting_name(
            "accountingUser", job.accounting_user, settings.accounting_user
        ),
        "concurrency_limits": yaml_values.text("concurrencyLimit", job.concurrency_limit),
        "notify_user": yaml_values.text("mailTo", job.mail_to),
        "request_cpus": yaml_values.integer("requestCpus", job.request_cpus),
        "priority": _priority(job),
    }
    commands = {key: quoting.literal(str(value).strip()) for key, value in values.items() if value}

    when_to_mail = yaml_values.text("whenToMail", job.when_to_mail)
    if job.mail_to and not when_to_mail:
        when_to_mail = "Error"
    if when_to_mail:
        commands |= condor_profile.notification_command("whenToMail", when_to_mail)
    return commands


def _attribute_commands(job: GenericWorkflowJob) -> dict[str, str]:
    return condor_profile.attribute_commands("attrs", yaml_values.mapping("attrs", job.attrs))


def field_commands(job: GenericWorkflowJob, settings: LabelSettings) -> dict[str, str]:
    """Return the commands that all jobs have, and those for `SHARED_FIELDS` and ``attrs``."""
    commands = {
        "universe": "vanilla",
        "My.bps_job_name": '"$(JOB)"',
        "My.bps_job_label": quoting.attribute(summary_label(job.label)),
        **_optional_commands(job, settings),
    }
    for key, value in _attribute_commands(job).items():
        if not policy_overrides.is_about_policy(key):  # user_commands() has those.
            commands[key] = value
    return commands


def _nodeset(context: Context, settings: LabelSettings) -> str:
    """Return the nodeset whose machines a job needs, or empty text for any machine."""
    if settings.site == SUBMIT_SITE:
        # The control jobs of a batch submission cannot wait for their own glideins.
        return settings.nodeset
    return context.nodeset or settings.nodeset


def user_commands(context: Context, job: GenericWorkflowJob, settings: LabelSettings) -> dict[str, str]:
    """Return the commands that win over ours, with the nodeset added to their requirements.

    They are those of ``profile.condor``, and any ``attrs`` that set a retry policy.
    """
    attributes = _attribute_commands(job)
    commands = {key: value for key, value in attributes.items() if policy_overrides.is_about_policy(key)}

    own_profile = yaml_values.mapping("profile", job.profile).get("condor")
    profile = settings.profile | yaml_values.mapping("profile.condor", own_profile)
    commands |= condor_profile.profile_commands(profile)

    nodeset = _nodeset(context, settings)
    if nodeset:
        spelled = quoting.attribute(nodeset)
        in_nodeset = f"Target.Nodeset == {spelled}"
        commands["requirements"] = expressions.all_of(commands.get("requirements"), in_nodeset)
        commands.setdefault("My.JobNodeset", spelled)
    return commands


def _category(job: GenericWorkflowJob, settings: LabelSettings) -> str | None:
    """Return a job's DAGMan category. A node can have only one, and ``maxRunning`` needs its own."""
    if settings.max_running:
        return names.throttle_name(summary_label(job.label))
    category = yaml_values.text("category", job.category)
    return names.file_name(category) if category else None


def node_options(job: GenericWorkflowJob, settings: LabelSettings, command_line: CommandLine) -> NodeOptions:
    """Return what DAGMan, rather than the schedd, does for a job."""
    pre = command_line.node_script_words("preCmdline", job.pre_cmdline)
    post = command_line.node_script_words("postCmdline", job.post_cmdline)
    options = NodeOptions(
        pre=f"pre $JOB {pre}" if pre else "",
        post=f"post $JOB $RETURN {post}" if post else "",
        priority=_priority(job),
        category=_category(job, settings),
        max_running=settings.max_running,
        abort_on=yaml_values.exit_code("abortOnValue", job.abort_on_value),
        abort_return=yaml_values.exit_code("abortReturnValue", job.abort_return_value),
    )
    # The writer knows this one object at a glance, and skips it.
    return NO_OPTIONS if options == NO_OPTIONS else options
