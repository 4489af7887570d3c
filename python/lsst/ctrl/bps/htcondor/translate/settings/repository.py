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
from lsst.daf.butler.repo_relocation import BUTLER_ROOT_TAG, replaceRoot
from lsst.resources import ResourcePath

from ...dag import quoting
from ...errors import BadInputError
from ...monitor.interface import OPTIONAL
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


def _takes_only_listed_types(section: Mapping[str, Any]) -> bool:
    """Say whether a datastore's constraints are like those of an archive, to which a run may not write."""
    constraints = section.get("constraints") or {}
    return "all" in (constraints.get("reject") or ()) or "all" not in (constraints.get("accept") or ["all"])


def _roots(datastore: DatastoreConfig, is_optional: bool = False) -> Iterator[tuple[str, bool]]:
    """Yield the root of a datastore, or of each in a chain, as it is written, and whether it is optional."""
    is_optional = is_optional or _takes_only_listed_types(datastore)
    chain = datastore.get("datastores") or ()
    if "root" in datastore and not chain:
        yield datastore["root"], is_optional
    for each, in_chain in zip(
        chain, datastore.get("datastore_constraints") or [{}] * len(chain), strict=True
    ):
        yield from _roots(DatastoreConfig(each), is_optional or _takes_only_listed_types(in_chain))


def local_paths(repository: str) -> Iterator[str]:
    """Yield what a repository has on file systems, in the form of the monitor's `REPOSITORY`.

    ``repository`` is a path, a URL or an alias. A root that is empty is optional too, because the monitor
    would take it for a file system that is not mounted.
    """
    config = ButlerConfig(repository)
    file = ResourcePath(config.configFile or repository)
    if file.isLocal:
        yield file.ospath
    for written, is_optional in _roots(DatastoreConfig(config)):
        base = config.get("root", config.configDir)
        root = ResourcePath(replaceRoot(written, base), forceDirectory=True)
        # A variable may have another value on the worker, and its value must not show in the job's ad.
        has_variable = "$" in written.replace(BUTLER_ROOT_TAG, str(base))
        if root.isLocal and not has_variable and root != config.configDir:
            path = os.path.join(root.ospath, "")
            yield OPTIONAL + path if is_optional or not is_there(path) else path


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
