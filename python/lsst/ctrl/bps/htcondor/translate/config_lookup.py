"""Finding a setting as bps does, in every version of bps that we support."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from lsst.ctrl.bps import BpsConfig

from ..errors import BadInputError
from . import yaml_values

_REFERENCE = re.compile(r"(?<![${])\{([A-Za-z_]\w*)\}")
_VARIABLE = re.compile(r"\$\{(\w+)\}|(?<!\$)\$(\w+)\b(?!\()")
_MARKED_VARIABLE = re.compile(r"<ENV:(\w+)([^>]*)>")


class Lookup:
    """The settings as one label sees them: its own, its site's, the top level.

    Parameters
    ----------
    config : `lsst.ctrl.bps.BpsConfig`
        The submission's configuration.
    label : `str`, optional
        A task, a cluster, or a job with a section such as ``finalJob``.
    site, cloud : `str`, optional
        Where the job runs, if not where the configuration says.
    """

    def __init__(
        self, config: BpsConfig, label: str = "", site: str | None = None, cloud: str | None = None
    ) -> None:
        self._config = config
        self._tree = tree = yaml_values.mapping("The configuration", config)
        self._current: dict[str, Any] = {"label": label, "jobLabel": label} if label else {}
        self._own: dict[str, Any] = {}
        self._sections: list[Mapping[str, Any]] = []
        is_task = self._enter("cluster", label) or self._enter("pipetask", label)
        if not is_task and label not in config.search_order and isinstance(tree.get(label), Mapping):
            self._own = tree[label]
            self._sections.append(self._own)
        self.site = self.fill(site or self.raw("computeSite"))
        self._enter("site", self.site)
        self._enter("cloud", self.fill(cloud or self.raw("computeCloud")))
        for section in self._sections[:0:-1] if self._own else ():  # A site may amend such a section.
            self._own = self._own | yaml_values.mapping(label, section.get(label))

    def _enter(self, kind: str, name: object) -> bool:
        section = yaml_values.mapping(kind, self._tree.get(kind)).get(str(name))
        if isinstance(section, Mapping):
            self._current[f"curr_{kind}"] = name
            self._sections.append(section)
        return isinstance(section, Mapping)

    def _search(self, key: str, known: Mapping[str, Any], replace: bool) -> tuple[bool, Any]:
        options = {"curvals": self._current | dict(known), "expandEnvVars": False, "replaceVars": replace}
        found, value = self._config.search(key, opt=options | {"searchobj": self._own})
        return found, value

    def raw(self, key: str) -> Any:
        """Return a setting as it was written, or `None`."""
        found, value = self._search(key, {}, replace=False)
        return value if found else None

    def fill(self, value: Any, seen: tuple[str, ...] = ()) -> Any:
        """Replace each ``{name}`` that is a setting, and each set variable.

        Other braces stay, unlike in bps: ClassAd lists are written with them.
        """
        if not isinstance(value, str):
            return value

        def replacement(match: re.Match[str]) -> str:
            if match[1] in seen:
                raise BadInputError(f"The setting {match[1]} refers to itself. Give it a value.")
            found, inner = self._search(match[1], {}, replace=False)
            return str(self.fill(inner, (*seen, match[1]))) if found else match[0]

        filled = _REFERENCE.sub(replacement, _MARKED_VARIABLE.sub(r"${\1}\2", value))
        return _VARIABLE.sub(lambda m: os.environ.get(m[1] or m[2], m[0]), filled)

    def get(self, key: str) -> Any:
        """Return a setting with its references replaced, or `None`."""
        return self.fill(self.raw(key), (key,))

    def flag(self, key: str, default: bool = False) -> bool:
        """Return a setting that is true or false."""
        return yaml_values.flag(key, self.get(key), default)

    def text(self, key: str) -> str:
        """Return a setting that is text."""
        return yaml_values.text(key, self.get(key))

    def merged(self, *path: str) -> dict[str, Any]:
        """Return a section put together from all levels; the nearest wins."""
        result: dict[str, Any] = {}
        for section in (self._tree, *reversed(self._sections)):
            for key in path:
                section = yaml_values.mapping(".".join(path), section.get(key))
            result |= section
        return {str(key): self.fill(value) for key, value in result.items()}

    def _references(
        self, key: str, known: Mapping[str, Any], seen: tuple[str, ...]
    ) -> Iterator[tuple[str, bool]]:
        if key in seen:
            raise BadInputError(f"The setting {key} refers to itself. Give it a value.")
        found, value = self._search(key, known, replace=False)
        yield key, found and value is not None
        for name in _REFERENCE.findall(value) if isinstance(value, str) else ():
            if not name.startswith("wms"):
                yield from self._references(name, known, (*seen, key))

    def script(self, key: str, known: Mapping[str, Any]) -> str:
        """Return shell text that bps has filled in, with ``${NAME}`` left.

        bps takes a missing setting for empty text, so those are refused here.
        """
        if missing := dict.fromkeys(name for name, found in self._references(key, known, ()) if not found):
            raise BadInputError(f"{key} needs {', '.join(missing)}, which must be set in the submit YAML.")
        try:
            return yaml_values.text(key, self._search(key, known, replace=True)[1])
        except (ValueError, IndexError) as error:
            raise BadInputError(f"{key} cannot be filled in: {error}. Write a plain brace twice.") from None
