"""Where ``butlerConfig`` leads: the whole path for a relative one, and the repository's local files."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from lsst.ctrl.bps import BpsConfig, GenericWorkflowJob
from lsst.daf.butler import ButlerConfig, ButlerRepoIndex, Config
from lsst.daf.butler.datastore import DatastoreConfig
from lsst.daf.butler.repo_relocation import replaceRoot
from lsst.resources import ResourcePath

from ...dag import quoting
from ...errors import BadInputError
from ...monitor.repository import is_there
from .config_lookup import Lookup

_SETTING = "butlerConfig"


def _written(section: Mapping[Any, Any], keys: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], str]]:
    """Yield the keys and the text of the setting, at each level that has it."""
    for key, value in section.items():
        if isinstance(value, Mapping):
            yield from _written(value, (*keys, key))
        elif key == _SETTING and isinstance(value, str):
            yield (*keys, key), value


def _relative_paths(config: BpsConfig) -> Iterator[tuple[tuple[Any, ...], str]]:
    """Yield the keys and the value of each setting that the Butler would take for a path from here."""
    for keys, text in _written(config.toDict()):
        try:
            path = Lookup(config).fill(text, _SETTING).strip()
        except BadInputError:  # Only a job's own shell may have its variables.
            continue
        # To the Butler, an alias comes before a directory of the same name.
        if not os.path.isabs(path) and os.path.exists(path) and path not in ButlerRepoIndex.get_known_repos():
            yield keys, path


def _whole(path: str) -> str:
    """Return a path from the root, as a URI if a command line would cut it up or fill something in."""
    whole = os.path.abspath(path)
    return whole if quoting.is_plain(whole) else Path(whole).as_uri()


def make_absolute(config: BpsConfig) -> None:
    """Replace each relative path in the configuration, before bps saves that or copies it into jobs."""
    for keys, path in list(_relative_paths(config)):
        Config.__setitem__(config, keys, _whole(path))


def _roots(datastore: DatastoreConfig) -> Iterator[str]:
    """Yield the root of a datastore, or of each in a chain, as its configuration has it."""
    if "root" in datastore:
        yield datastore["root"]
    for each in datastore.get("datastores") or ():
        yield from _roots(DatastoreConfig(each))


def local_paths(repository: str) -> list[str]:
    """Return what a repository has on file systems: its ``butler.yaml``, and its datastores' roots.

    ``repository`` is a path, a URL or an alias. Each root ends in "/". One that is empty is left out,
    because the monitor would take it for a file system that is not mounted.
    """
    config = ButlerConfig(repository)
    file = ResourcePath(config.configFile or repository)
    paths = [file.ospath] if file.isLocal else []
    for written in _roots(DatastoreConfig(config)):
        root = ResourcePath(replaceRoot(written, config.get("root", config.configDir)), forceDirectory=True)
        # A variable may have another value on the worker.
        if root.isLocal and "$" not in written and root != config.configDir:
            paths.append(os.path.join(root.ospath, ""))
    return list(filter(is_there, paths))


class RelativeRepositories:
    """Mends the jobs of a caller who made them without our early checks, and so without `make_absolute`."""

    def __init__(self, config: BpsConfig) -> None:
        self.whole_paths = {path: _whole(path) for _, path in _relative_paths(config)}

    def corrected(self, job: GenericWorkflowJob) -> GenericWorkflowJob:
        """Return a copy of a job that has the whole path."""
        job = copy.copy(job)
        if f"{{{_SETTING}}}" in str(job.arguments):
            if whole := self.whole_paths.get(str(job.cmdvals.get(_SETTING))):
                job.cmdvals = {**job.cmdvals, _SETTING: whole}
        elif job.label == "finalJob" or _SETTING in job.cmdvals:  # bps has filled it in.
            words = str(job.arguments).split(" ")
            if path := next((word for word in words if word in self.whole_paths), None):
                words[words.index(path)] = self.whole_paths[path]
                job.arguments = " ".join(words)
        return job
