"""The accounting group of the jobs that are not the user's: DAGMan's own, and the service jobs.

A site may demand a group of every job. DAGMan hands its own to each job that names none.
"""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence

from ..dag import quoting
from ..dag.model import Description
from ..errors import BadInputError
from .run_context import Context
from .settings import condor_profile
from .settings.config_lookup import Lookup

_SETTINGS = {"accounting_group": "accountingGroup", "accounting_group_user": "accountingUser"}

# Each way to name a group or a user in a submit file, with the attribute that it sets.
_ATTRIBUTES = {
    "accounting_group": "AcctGroup",
    "accounting_group_user": "AcctGroupUser",
    "my.acctgroup": "AcctGroup",
    "my.acctgroupuser": "AcctGroupUser",
    "my.accountinggroup": "AccountingGroup",
}


def _about_accounting(commands: Mapping[str, str]) -> dict[str, str]:
    return {key.lower(): value for key, value in commands.items() if value and key.lower() in _ATTRIBUTES}


def _commands_of_run(lookup: Lookup, jobs: Sequence[Mapping[str, str]]) -> dict[str, str]:
    """Return what the top level or the run's site says. Failing that, if all jobs say it, the first's."""
    of_run: dict[str, str] = {}
    with contextlib.suppress(BadInputError):  # It may refer to something that only a label has.
        of_run |= {command: quoting.literal(lookup.text(name).strip()) for command, name in _SETTINGS.items()}
        of_run |= condor_profile.profile_commands(lookup.merged("profile", "condor"))
    of_jobs = {key: value for key, value in jobs[0].items() if all(key in job for job in jobs)}
    return of_jobs | _about_accounting(of_run)


def account_for_run(context: Context, descriptions: Sequence[Description]) -> None:
    """Give the run's accounting group to each DAGMan and service job, given the jobs' descriptions."""
    jobs = [_about_accounting(description.commands) for description in descriptions]
    commands = _commands_of_run(Lookup(context.config), jobs)
    attributes = {
        _ATTRIBUTES[key]: value if key.startswith("my.") else f'"{value}"' for key, value in commands.items()
    }
    for dag in context.plan.dag.walk():
        dag.accounting = attributes
    for service in context.plan.dag.services:
        for key, value in commands.items():
            service.description.commands[f"My.{_ATTRIBUTES[key]}" if key.startswith("my.") else key] = value

    # A job at another site must not be charged to this one's group. But the control jobs of a batch
    # submission, which have a site of their own, work for the run as DAGMan does.
    if (commands or context.has_control_dag) and not context.is_control:
        for description in descriptions:
            for key in _SETTINGS:
                description.commands.setdefault(key, "")
