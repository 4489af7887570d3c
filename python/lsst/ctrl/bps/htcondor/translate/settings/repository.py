"""A ``butlerConfig`` that is a relative path, which would mean nothing in a job's own directory."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from lsst.ctrl.bps import BpsConfig, GenericWorkflowJob
from lsst.daf.butler import ButlerRepoIndex, Config

from ...dag import quoting
from ...errors import BadInputError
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
