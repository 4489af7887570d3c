"""The settings of one label, read and checked once."""

from __future__ import annotations

import dataclasses
from typing import Any

from .. import expressions
from ..errors import BadInputError
from . import yaml_values
from .config_lookup import Lookup

COMMAND_SLOT, EXPORTS_SLOT, NAME_SLOT = "\0command\0", "\0exports\0", "\0name\0"
_SNIPPETS = ("setupEnv", "customEnvSetup", "postEnvSetup", "jobCleanup")


@dataclasses.dataclass(frozen=True, slots=True)
class Settings:
    """What the configuration, rather than the job itself, says about a job."""

    lookup: Lookup
    """For the references that bps leaves in a job's own fields."""

    site: str
    memory_limit: int | None
    machines_pattern: str
    release: str | None
    overwrite_files: bool
    enforce_walltime: bool
    use_shared: bool
    nodeset: str
    accounting_group: str
    accounting_user: str
    directory_template: str
    profile: dict[str, Any]
    htc_environment: bool
    shell_text: str | None
    """In shell mode, the script, with slots for the command and exports."""


def _directory_template(lookup: Lookup, label: str) -> str:
    template = lookup.raw("subDirTemplate")
    if not isinstance(template, str | None):
        template = yaml_values.mapping("subDirTemplate", template).get(label)
    return "{label}" if template is None else yaml_values.text("subDirTemplate", template)


def _shell_text(lookup: Lookup) -> str:
    known = {"gwjobCommand": COMMAND_SLOT, "gwjobExports": EXPORTS_SLOT, "jobName": NAME_SLOT}
    text = lookup.script("payloadCommand", known | {key: "" for key in _SNIPPETS if lookup.raw(key) is None})
    if COMMAND_SLOT not in text:
        raise BadInputError("payloadCommand would never run the job's command. Put {gwjobCommand} in it.")
    return text.strip()


def read_settings(lookup: Lookup, label: str) -> Settings:
    """Return a label's settings, or say which one is wrong."""
    make_command = lookup.flag("bpsMakeCommand", True)
    release = lookup.text("releaseExpr")
    return Settings(
        lookup=lookup,
        site=yaml_values.text("computeSite", lookup.site),
        memory_limit=yaml_values.integer("memoryLimit", lookup.get("memoryLimit"), low=1),
        machines_pattern=lookup.text("executeMachinesPattern") or ".*worker.*",
        release=expressions.checked(release, "releaseExpr") if release else None,
        overwrite_files=lookup.flag("overwriteJobFiles", True),
        enforce_walltime=lookup.flag("enforceWalltime"),
        use_shared=lookup.flag("bpsUseShared"),
        nodeset=lookup.text("nodeset"),
        accounting_group=lookup.text("accountingGroup"),
        accounting_user=lookup.text("accountingUser"),
        directory_template=_directory_template(lookup, label),
        profile=lookup.merged("profile", "condor"),
        htc_environment=lookup.flag("bpsUseHTCEnvironment", make_command),
        shell_text=None if make_command else _shell_text(lookup),
    )
