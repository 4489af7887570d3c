"""Putting back the text that YAML has read as a number or a truth value.

Without quotes, YAML reads ``10:00:00`` as 36000, ``0755`` as 493, ``1.10`` as 1.1 and ``no`` as false.
bps keeps only those results. So we read the submit YAML and the files that it includes once more.
"""

from __future__ import annotations

import inspect
import os
import re
import traceback
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import yaml

from lsst.ctrl.bps import BpsConfig
from lsst.resources import ResourcePath

from ...errors import BadInputError
from . import yaml_values
from .config_lookup import REFERENCE, Lookup

# This setting holds the timestamp of the submission whose text was put back. A plain flag would also
# be believed in a run's saved configuration that someone has edited and submitted again.
_RESTORED_FOR = ".bps_defined.textRestoredFor"
_TIMESTAMP = ".bps_defined.timestamp"

_Path = tuple[str, ...]

# The settings that are text. We read the first ones ourselves. bps copies the others into its jobs.
_OUR_TEXTS = [
    "nodeset",
    "lsstVersion",
    "should_transfer_files",
    "payloadCommand",
    "setupEnv",
    "softwarePath",
    "customEnvSetup",
    "postEnvSetup",
    "jobCleanup",
    "provisioningMaxWallTime",
    "provisioningAccountingUser",
    "provisioningQueue",
    "provisioningPlatform",
    "provisioningExtraOptions",
    "provisioningScript",
]
_JOB_TEXTS = [
    "accountingGroup",
    "accountingUser",
    "category",
    "concurrencyLimit",
    "mailTo",
    "arguments",
    "preCmdline",
    "postCmdline",
    "runQuantumCommand",
    "extraRunQuantumOptions",
    "extraInitOptions",
]

_LEADING_ZERO = re.compile(r"[+-]?0[0-7]+")


def _submit_yaml() -> ResourcePath | None:
    """Return the file that bps is submitting, or `None` if a program has made the configuration.

    bps does not tell a plugin the file's name, but its functions that have called us know it.
    """
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if frame.f_globals.get("__package__") == "lsst.ctrl.bps":
            file = frame.f_locals.get("config_file")
            if isinstance(file, str | os.PathLike | ResourcePath):
                return ResourcePath(os.fspath(file) if isinstance(file, os.PathLike) else file)
    return None


def _items(node: yaml.Node) -> list[yaml.Node]:
    """Return the items of a list, or the node itself if it is a single one."""
    return list(node.value) if isinstance(node, yaml.SequenceNode) else [node]


def _included(name: str, including: ResourcePath) -> ResourcePath:
    """Return a file of ``includeConfigs``, which bps looks for in the current directory first."""
    file = ResourcePath(os.path.expandvars(name), forceAbsolute=False)
    if file.isabs():
        return file
    return file.abspath() if file.abspath().exists() else including.dirname().join(file.path)


def _texts_in_file(
    file: ResourcePath, path: _Path, outer: ResourcePath | None = None
) -> Iterator[tuple[_Path, str]]:
    """Yield the keys that lead to each value that YAML reads as no text, and its text. A later one wins."""
    if file.getExtension() != ".json":
        yield from _texts(yaml.compose(file.read(), yaml.SafeLoader), file, outer or file, path)


def _texts(
    node: yaml.Node | None, file: ResourcePath, outer: ResourcePath, path: _Path
) -> Iterator[tuple[_Path, str]]:
    """Yield the same for one node of a file, which ``!include`` may have made a part of ``outer``."""
    if isinstance(node, yaml.ScalarNode) and node.tag == "!include":
        yield from _texts_in_file(file.dirname().join(node.value), path, outer)
    elif isinstance(node, yaml.ScalarNode):
        if not node.tag.endswith(":str"):
            yield path, node.value
    elif isinstance(node, yaml.MappingNode):
        children = {key.value: child for key, child in node.value}
        if includes := children.pop("includeConfigs", None):
            for name in _items(includes):
                yield from _texts_in_file(_included(name.value, outer), path)
        if merged := children.pop("<<", None):
            for section in reversed(_items(merged)):
                yield from _texts(section, file, outer, path)
        for key, child in children.items():
            if node.tag == "!include":  # Each value of such a section names a file.
                child.tag = node.tag
            yield from _texts(child, file, outer, (*path, key))


def _is_ours(path: _Path) -> bool:
    return path[-1] in _OUR_TEXTS or "profile" in path[:-1]


def _is_for_jobs(path: _Path) -> bool:
    return path[-1] in _JOB_TEXTS or path[-2:-1] in (("environment",), ("attrs",))


def _names_used_by(is_wanted: Callable[[_Path], bool], values: Mapping[_Path, Any]) -> set[str]:
    """Return the names that some settings refer to, directly or through other settings."""
    names: set[str] = set()
    while True:
        texts = [value for path, value in values.items() if is_wanted(path) or path[-1] in names]
        references = REFERENCE.findall(" ".join(text for text in texts if isinstance(text, str)))
        # A format, as in {name:03d}, asks for the number.
        found = {name.rpartition(".")[2] for name, number_format in references if not number_format}
        if found <= names:
            return names
        names |= found


def _meant(path: _Path, text: str, value: Any, is_used_in_text: bool) -> Any:
    """Return what was meant by a text that YAML has read as ``value``."""
    if path[-2:-1] == ("environment",):
        return text
    # These two switch a setting off.
    if value is None or text.lower() == "false":
        return value
    if path[-1] in _OUR_TEXTS + _JOB_TEXTS:
        return text
    if isinstance(value, bool):
        return value
    has_leading_zero = _LEADING_ZERO.fullmatch(text)
    is_attribute = path[-1].startswith("+") or path[-2:-1] == ("attrs",)
    if is_attribute:
        return text if has_leading_zero or ":" in text else value
    if not path[-1].startswith("request"):
        if path[0] == "payload":  # These name its collections, which must stay those of earlier runs.
            return value
        if is_used_in_text:
            return text
    return int(text, 10) if has_leading_zero else value


def is_restored(lookup: Lookup) -> bool:
    """Say whether the text has been put back, so that no number stands for a time."""
    timestamp = lookup.raw(_RESTORED_FOR)
    return timestamp is not None and timestamp == lookup.raw(_TIMESTAMP)


def restore_written_text(config: BpsConfig, jobs_are_made: bool) -> None:
    """Change the settings that YAML has misread to what was written, if bps is submitting a file.

    Parameters
    ----------
    config : `lsst.ctrl.bps.BpsConfig`
        The submission's configuration, which is changed.
    jobs_are_made : `bool`
        Whether bps has already copied settings into its jobs.

    Raises
    ------
    BadInputError
        Raised if a job has already got a value that was misread.
    """
    if is_restored(Lookup(config)) or (file := _submit_yaml()) is None:
        return
    written = dict(_texts_in_file(file, ()))
    leaves = yaml_values.leaves(config.toDict())
    values = {path: value for path, value in leaves if all(isinstance(key, str) for key in path)}
    used_by_us = _names_used_by(_is_ours, values)
    used_by_jobs = _names_used_by(_is_for_jobs, values)

    for path, value in values.items():
        text = written.get(path)
        if text is None or text == str(value) or yaml.safe_load(text) != value:
            continue
        name = path[-1]
        meant = _meant(path, text, value, name in used_by_us | used_by_jobs)
        if meant is value:
            continue
        is_ours = _is_ours(path) or name in used_by_us or "provisioning" in path
        is_in_jobs = name in used_by_jobs or not is_ours
        # "True" for true is too slight a change to refuse.
        if jobs_are_made and is_in_jobs and str(meant).lower() != str(value).lower():
            raise BadInputError(
                f'YAML reads {".".join(path)}: {text} as {value}. Put it in quotes, as in "{text}".'
            )
        config[path] = meant
    config[_RESTORED_FOR] = config.get(_TIMESTAMP)
