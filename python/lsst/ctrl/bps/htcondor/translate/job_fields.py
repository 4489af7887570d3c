"""A job's fields as submit and DAG commands, apart from its command line and requests."""

from __future__ import annotations

import copy
import functools
import os
import re
from collections.abc import Callable, Mapping
from typing import cast

from lsst.ctrl.bps import GenericWorkflowJob
from lsst.daf.butler import Config

from .. import expressions
from ..dag import names, quoting
from ..dag.model import NO_OPTIONS, NodeOptions
from ..errors import BadInputError
from ..rundir.output_files import COMMANDS, ERROR, OUTPUT, streamed_outputs
from ..summaries import pack_counts, summary_label
from . import policy_overrides
from .run_context import Context
from .settings import condor_profile, yaml_values
from .settings.label_settings import LabelSettings

SUBMIT_SITE = "BPS_SUBMIT"
"""The site of the control jobs of a batch submission."""

# The fields that have one value, and the function that checks each and gives it its type.
_READERS: dict[str, Callable[[str, object], object]] = {
    "abort_on_value": yaml_values.exit_code,
    "abort_return_value": yaml_values.exit_code,
    "accounting_group": yaml_values.text,
    "accounting_user": yaml_values.text,
    "category": yaml_values.text,
    "concurrency_limit": yaml_values.text,
    "mail_to": yaml_values.text,
    "memory_multiplier": yaml_values.number,
    "number_of_retries": yaml_values.integer,
    "preemptible": functools.partial(yaml_values.flag, default=True),
    "priority": yaml_values.signed_integer,
    "request_cpus": yaml_values.integer,
    "request_memory_max": lambda name, value: yaml_values.integer(f"{name} (MiB)", value),
    "when_to_mail": yaml_values.text,
}

SHARED_FIELDS = (*_READERS, "compute_cloud", "compute_site", "queue")
"""The single values in which the jobs of a label must agree to share a submit file."""


# A schedd that is restarted forgets the starts of the last few minutes, but it still counts their exits.
# With the count of starts alone, the next try would overwrite the output of such a try.
_EARLIER_TRIES = "$$([max({NumJobStarts?:0,NumJobCompletions?:0})])"

# Each job is a cluster of its own.
_SAME_FOR_ALL_JOBS = re.compile(r"\$\((?:Process|ProcId|RETRY|DOLLAR)\)", re.IGNORECASE)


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


def with_fields_read(job: GenericWorkflowJob, settings: LabelSettings) -> GenericWorkflowJob:
    """Return a copy of a job with checked values, and without the references that bps leaves in them."""
    fill = settings.lookup.fill
    filled = copy.copy(job)
    for field, read in (*_READERS.items(), ("retry_unless_exit", yaml_values.exit_codes)):
        setting = _setting_of(field)
        setattr(filled, field, read(setting, fill(getattr(job, field), setting)))
    filled.request_memory = fill(job.request_memory, "requestMemory")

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


def warn_of_unsupported(context: Context, job: GenericWorkflowJob, settings: LabelSettings) -> None:
    """Warn of the fields that HTCondor cannot honour."""
    if job.queue:
        context.warn("'queue' is ignored: HTCondor has none. Choose machines with nodeset or requirements.")
    if not job.preemptible:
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


def _one_word(setting: str, name: str) -> str:
    if re.search(r"\s", name):
        yaml_values.refuse(setting, name, "one word")
    return name


def _attribute_commands(job: GenericWorkflowJob) -> dict[str, str]:
    return condor_profile.attribute_commands("attrs", yaml_values.mapping("attrs", job.attrs))


def field_commands(job: GenericWorkflowJob, settings: LabelSettings) -> dict[str, str]:
    """Return the commands that all jobs have, and those for `SHARED_FIELDS` and ``attrs``."""
    commands = {
        "universe": "vanilla",
        "My.bps_job_name": '"$(JOB)"',
        "My.bps_job_label": quoting.attribute(summary_label(job.label)),
    }
    optional = {
        "accounting_group": _one_word("accountingGroup", job.accounting_group or settings.accounting_group),
        "accounting_group_user": _one_word("accountingUser", job.accounting_user or settings.accounting_user),
        "concurrency_limits": job.concurrency_limit,
        "notify_user": job.mail_to,
        "request_cpus": job.request_cpus,
        "priority": job.priority,
    }
    commands |= {key: quoting.literal(str(value).strip()) for key, value in optional.items() if value}
    if job.when_to_mail or job.mail_to:
        commands |= condor_profile.notification_command("whenToMail", job.when_to_mail or "Error")
    for key, value in _attribute_commands(job).items():
        if not policy_overrides.is_about_policy(key):  # user_commands() has those.
            commands[key] = value
    return commands


def output_commands(others: Mapping[str, str], overwrite: bool = False) -> dict[str, str]:
    """Return the commands ``output``, ``error`` and ``log``, whose files ``rundir/output_files.py`` finds.

    Parameters
    ----------
    others : `~collections.abc.Mapping` [`str`, `str`]
        The job's other commands. If they have HTCondor stream standard output
        or standard error, each gets a file, or they would overwrite each other.
    overwrite : `bool`, optional
        Whether all tries write to one file.

    Returns
    -------
    commands : `dict` [`str`, `str`]
        The commands.
    """
    job = "$(JOB).$(Cluster)"
    stem = job if overwrite else f"{job}.{_EARLIER_TRIES}"
    error_ending = ERROR if streamed_outputs(others) else OUTPUT
    return {"output": stem + OUTPUT, "error": stem + error_ending, "log": f"{job}.log"}


def fixed_output_names(commands: Mapping[str, str]) -> dict[str, str]:
    """Return those of the commands ``output`` and ``error`` whose file has the same name for every job."""
    start = commands.get("initialdir") or commands.get("initial_dir", "")
    paths = {command: os.path.join(start, commands[command] or os.devnull) for command in COMMANDS.values()}
    return {
        command: path
        for command, path in paths.items()
        if path != os.devnull and "$" not in _SAME_FOR_ALL_JOBS.sub("", path)
    }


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
    if commands.get("universe", "").lower() == "scheduler":
        raise BadInputError(
            "profile.condor.universe is 'scheduler', where HTCondor cannot limit a job's retries."
            " To run it on the submit machine, write 'local'."
        )

    nodeset = _nodeset(context, settings)
    if nodeset:
        spelled = quoting.attribute(nodeset)
        in_nodeset = f"Target.Nodeset == {spelled}"
        commands["requirements"] = expressions.all_of(commands.get("requirements"), in_nodeset)
        commands.setdefault("My.JobNodeset", spelled)
    return commands


def node_options(job: GenericWorkflowJob, settings: LabelSettings) -> NodeOptions:
    """Return what DAGMan, rather than the schedd, does for a job, apart from running its scripts."""
    category = names.file_name(job.category) if job.category else None
    if settings.max_running:  # A node can have only one category, and this needs its own.
        category = names.throttle_name(summary_label(job.label))
    options = NodeOptions(
        priority=cast(int | None, job.priority),
        category=category,
        max_running=settings.max_running,
        abort_on=job.abort_on_value,
        abort_return=job.abort_return_value,
    )
    # The writer knows this one object at a glance, and skips it.
    return NO_OPTIONS if options == NO_OPTIONS else options
