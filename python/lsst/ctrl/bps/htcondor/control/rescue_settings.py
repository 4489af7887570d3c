"""The submit YAML of a rescue, and the shell that bps reads it in.

bps saves a run's settings with the shell's variables unexpanded. They stay so
here, as anyone may read a submit YAML. Instead, bps is started with the values
that those variables had, and in the directory that the run was submitted from.
"""

from __future__ import annotations

import copy
import os
import re
import shlex
import string
import urllib.parse
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from lsst.ctrl.bps import BPS_DEFAULTS, BpsConfig
from lsst.daf.butler import Config
from lsst.pipe.base import Instrument

from ..conventions import FINAL_LABEL
from ..edits.tuned_settings import bps_settings
from ..errors import BadInputError
from ..rundir.journal.changes import Tune
from ..rundir.saved_config import unexpanded
from ..translate.early_checks import check_settings

Settings = dict[str, Any]

_TIMESTAMP = re.compile(r"(?<![0-9])[0-9]{8}T[0-9]{6}Z")
_VARIABLE = re.compile(r"(?:\$\{?|<ENV:)(\w+)")
# These say who the user is and where the software is, so they must fit the rest of the shell.
_OF_THE_SHELL = ("HOME", "USER", "PATH", "PYTHONPATH", "LD_LIBRARY_PATH")
# bps looks in these sections before any other, in this order.
_FIRST_SECTIONS = ("bps_cmdline", "payload")
_OF_THE_GRAPH = (
    *("butlerConfig", "inCollection", "output", "dataQuery", "pipelineYaml", "qgraphFile"),
    *("extraQgraphOptions", "createQuantumGraph"),
)
_OF_THE_RESCUE = ("outputRun", "submitPath", "qgraphFileTemplate", "bpsBatchSubmission")


def renamed(name: str, timestamp: str) -> str:
    """Return the name of a collection or directory with a new time in place of its last, or after it."""
    times = list(_TIMESTAMP.finditer(name))
    return (
        f"{name[: times[-1].start()]}{timestamp}{name[times[-1].end() :]}" if times else f"{name}_{timestamp}"
    )


def _literal(text: object) -> str:
    return str(text).replace("{", "{{").replace("}", "}}")


def _set(settings: Settings, name: str, value: Any) -> None:
    """Set a setting, whose name may be a path such as ``pipetask.isr.requestMemory``."""
    *sections, last = name.split(".")
    # A value in one of the first sections would hide a new one at the top.
    sections = sections or [each for each in _FIRST_SECTIONS if last in (settings.get(each) or ())][:1]
    place = settings
    for section in sections:
        if place.get(section) is None:
            place[section] = {}
        place = place[section]
        if not isinstance(place, dict):
            raise BadInputError(f"Cannot set {name}, because {section} is not a section.")
    if isinstance(value, dict) and isinstance(place.get(last), dict):
        merged = Config(place[last])
        merged.update(value)
        value = merged.toDict()
    place[last] = value


def parse_setting(text: str) -> tuple[str, Any]:
    """Return the name and the value in text such as ``requestMemory=4096``."""
    name, has_value, written = text.partition("=")
    if not has_value or not all(name.split(".")):
        raise BadInputError(f"Give a setting as NAME=VALUE, such as requestMemory=4096, and not as {text!r}.")
    try:
        value = yaml.safe_load(written)
    except (yaml.YAMLError, ValueError):
        value = written
    # YAML would take 10:00:00 for 36000, and a reference such as {label} for a section.
    is_section = isinstance(value, dict) and written.startswith("{") and None not in value.values()
    if not (is_section or isinstance(value, list) or str(value).lower() == written.lower()):
        value = written
    for key in (name.rpartition(".")[2], *(value if is_section else ())):
        if key in _OF_THE_GRAPH:
            raise BadInputError(
                f"A rescue cannot change {key}, as it takes its quanta, its pipeline and its collections from"
                " the run. To change a task's configuration, use --config or --config-file."
            )
        if key in _OF_THE_RESCUE:
            raise BadInputError(f"A rescue chooses {key} by itself, so it cannot be set.")
    return name, value


def _apply_tunes(settings: Settings, tunes: Iterable[Tune]) -> None:
    for tune in tunes:
        if tune.label == FINAL_LABEL:
            section = settings.setdefault(FINAL_LABEL, {})
        else:
            is_clustered = not unexpanded(settings, "clusterAlgorithm").endswith(".single_quantum_clustering")
            kind = "cluster" if is_clustered and tune.label in settings.get("cluster", {}) else "pipetask"
            section = settings.setdefault(kind, {}).setdefault(tune.label, {})
        section.update(bps_settings(tune))
        limit = section.get("memoryLimit", settings.get("memoryLimit"))
        if isinstance(limit, int) and limit < tune.settings.get("memory", 0):
            section["memoryLimit"] = tune.settings["memory"]


def _prune_ordering(settings: Settings, labels: Collection[str]) -> None:
    """Take the labels that have no job left out of ``ordering``. The bps for Python 3.11 refuses them."""
    groups = settings.get("ordering")
    if not isinstance(groups, dict):
        return
    for name, group in list(groups.items()):
        if "{" in group["labels"]:  # Only bps knows what that stands for.
            continue
        listed = (label.strip() for label in group["labels"].split(","))
        group["labels"] = ",".join(label for label in listed if label in labels)
        if not group["labels"]:
            del groups[name]
    if not groups:
        del settings["ordering"]


def _without(defaults: Mapping[str, Any], settings: Mapping[str, Any]) -> Settings:
    """Return the settings that differ from the defaults."""
    own = {}
    for name, value in settings.items():
        if isinstance(value, dict) and isinstance(defaults.get(name), dict):
            if inner := _without(defaults[name], value):
                own[name] = inner
        elif name not in defaults or repr(value) != repr(defaults[name]):
            own[name] = value
    return own


def rescue_settings(
    saved: Settings,
    tunes: Iterable[Tune],
    changes: Iterable[tuple[str, Any]],
    *,
    repository: str,
    output_run: str,
    directory: Path,
    files: Sequence[Path],
    labels: Collection[str] = (),
) -> Settings:
    """Return the settings of a rescue, apart from those that are defaults.

    Parameters
    ----------
    saved : `dict`
        The settings that bps has saved for the run.
    tunes, changes : `~collections.abc.Iterable`
        What ``tune`` has changed in the run, and what the user changes now.
    repository, output_run : `str`
        The Butler repository, and the rescue's collection in it.
    directory : `pathlib.Path`
        The rescue's run directory.
    files : `~collections.abc.Sequence` [`pathlib.Path`]
        What bps is to copy there in place of building a graph. The first is the graph.
    labels : `~collections.abc.Collection` [`str`], optional
        The labels of the rescue's jobs, if they are known.
    """
    settings = copy.deepcopy(saved)
    defined = settings.pop("bps_defined", None) or {}
    if "operator" in defined:
        settings.setdefault("operator", defined["operator"])
    _apply_tunes(settings, tunes)
    if labels:
        _prune_ordering(settings, labels)
    own: Settings = {
        "butlerConfig": _literal(repository),
        "outputRun": _literal(output_run),
        "submitPath": _literal(directory),
        "qgraphFile": "",
        "qgraphFileTemplate": _literal(files[0].name),
        "createQuantumGraph": _literal(shlex.join(map(str, ["cp", *files, directory]))),
        "bpsBatchSubmission": False,
    }
    if unexpanded(settings, "uniqProcName"):  # The user's own may be the same for every run.
        own["uniqProcName"] = _literal(files[0].stem)
    for name, value in (*own.items(), *changes):
        _set(settings, name, value)
    service = unexpanded(settings, "wmsServiceClass")
    defaults = BpsConfig({}, defaults=BPS_DEFAULTS, wms_service_class_fqn=service).toDict()
    return {"wmsServiceClass": service} | _without(defaults, settings)


def check_rescue_settings(settings: Settings, variables: Mapping[str, str]) -> None:
    """Raise `BadInputError` for settings that the plugin's early checks would refuse in ``bps submit``."""
    shell = dict(os.environ)
    os.environ.update(variables)  # bps reads them from nowhere else.
    try:
        config = BpsConfig(settings, defaults=BPS_DEFAULTS, wms_service_class_fqn=settings["wmsServiceClass"])
        config[".bps_defined.timestamp"] = Instrument.makeCollectionTimestamp()
        config[".bps_defined.uniqProcName"] = config["outputRun"].replace("/", "_")
        check_settings(config)
    finally:
        os.environ.clear()
        os.environ.update(shell)


def has_newer_pipeline(saved: Settings, variables: Mapping[str, str], graph: Path) -> bool:
    """Say whether a run's pipeline is a local file that has been edited since the run's graph was written."""
    name = string.Template(unexpanded(saved, "pipelineYaml")).safe_substitute(variables).partition("#")[0]
    path = Path(variables["PWD"], urllib.parse.unquote(name.removeprefix("file://")))
    return os.path.isfile(path) and path.stat().st_mtime > graph.stat().st_mtime


def _first_directory(saved: Settings) -> str | None:
    """Return where a run was first submitted from, if its ``submitPath`` shows that."""
    defined = dict(saved.get("bps_defined") or {})
    path = str(defined.pop("submitPath", ""))
    _, has_pwd, rest = unexpanded(saved | {"bps_defined": defined}, "submitPath").partition("${PWD}")
    return path.removesuffix(rest) if has_pwd and path.endswith(rest) else None


def rescue_environment(
    saved: Settings, recorded: Mapping[str, str], shell: Mapping[str, str]
) -> tuple[dict[str, str], list[str]]:
    """Return the variables for bps, and the names of those whose values in this shell are overruled.

    ``recorded`` has the variables of the shell that submitted the run.
    """
    variables = dict(shell)
    for name in set(_VARIABLE.findall(repr(saved))) & recorded.keys():
        is_set_up = name.endswith("_DIR") and f"SETUP_{name.removesuffix('_DIR')}" in shell  # By EUPS.
        if name not in shell or not (is_set_up or name in _OF_THE_SHELL):
            variables[name] = recorded[name]
    # A restart replaces the record with that of its own shell.
    places = (_first_directory(saved), recorded.get("PWD"), shell.get("PWD"))
    variables["PWD"] = next((each for each in places if each and os.access(each, os.X_OK)), os.sep)
    return variables, sorted(name for name in shell if name != "PWD" and variables[name] != shell[name])
