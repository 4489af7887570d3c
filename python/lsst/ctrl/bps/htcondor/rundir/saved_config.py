"""``<run>_config.yaml``: the copy of a run's configuration that bps saves. Not every run has one."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import yaml

from lsst.ctrl.bps import BpsConfig

from ..files import read_text


def read_settings(root: Path) -> dict[str, Any]:
    """Return the settings, with no reference or variable filled in. A file that cannot be read has none."""
    for path in sorted(root.glob("*_config.yaml")):
        try:
            settings = yaml.safe_load(read_text(path))
        except (OSError, ValueError, yaml.YAMLError):
            continue
        # bps also copies the user's own submit file here, whose name may end in the same way.
        if isinstance(settings, dict) and "bps_defined" in settings:
            settings.pop("includeConfigs", None)  # The copy already has what those files say.
            return settings
    return {}


def read_clusters(root: Path) -> dict[str, list[str]]:
    """Return the tasks of each cluster that a run's configuration defines."""
    clusters = read_settings(root).get("cluster")
    if not isinstance(clusters, dict):
        return {}
    return {
        str(label): [task.strip() for task in str(settings.get("pipetasks", "")).split(",")]
        for label, settings in clusters.items()
        if isinstance(settings, dict)
    }


def read_data_query(root: Path) -> str | None:
    """Return the data query that a run's quantum graph was built with, or `None` if that is not known."""
    settings = read_settings(root)
    if not settings:
        return None
    config = BpsConfig(settings)
    try:
        if config.search("qgraphFile")[1]:  # The user brought the graph, so bps ignored the query.
            return None
        _, query = config.search("dataQuery")
    except (KeyError, IndexError, ValueError, TypeError):  # It has braces that bps cannot fill in.
        return None
    return " ".join(query.split("\n")).strip() if isinstance(query, str) else ""


def unexpanded(settings: dict[str, Any], name: str) -> str:
    """Return a setting with its references filled in, but not the shell's variables. Without it, ""."""
    try:
        return str(BpsConfig(settings).search(name, {"expandEnvVars": False})[1] or "")
    except (KeyError, IndexError, ValueError, TypeError):
        return ""


def read_collections(root: Path) -> set[str]:
    """Return a run's output chain and its run collection, as far as they are known."""
    settings = read_settings(root)
    return {unexpanded(settings, name) for name in ("output", "outputRun") if settings} - {""}
