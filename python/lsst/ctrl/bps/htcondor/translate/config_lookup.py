"""Finding a setting as bps does, in every version of bps that we support."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from lsst.ctrl.bps import BpsConfig

from ..errors import BadInputError
from . import yaml_values

# "{name}", but neither "${name}" nor "{{name}}".
_REFERENCE = re.compile(r"(?<![${])\{([A-Za-z_]\w*)\}")
# "${NAME}" or "$NAME", but none of HTCondor's macros, such as "$$NAME" or "$ENV(NAME)".
_VARIABLE = re.compile(r"\$\{(\w+)\}|(?<!\$)\$(\w+)\b(?!\()")
# bps turns "$HOME/data" into "<ENV:HOME/data>". A mark that is never closed matches too, or the
# search would read to the end of the text again from each later one.
_MARKED_VARIABLE = re.compile(r"<ENV:(?P<name>\w+)(?P<rest>[^>]*)(?P<close>>?)")


def _unmarked(match: re.Match[str]) -> str:
    """Return what `_MARKED_VARIABLE` found, as a shell would spell it."""
    if not match["close"]:
        return match[0]
    return "${" + match["name"] + "}" + match["rest"]


def _value_of_variable(match: re.Match[str]) -> str:
    """Return the value of a variable that `_VARIABLE` found, or its text if it is not set."""
    name = match[1] or match[2]
    return os.environ.get(name, match[0])


def _refuse_cycle(key: str, enclosing: tuple[str, ...]) -> None:
    """Refuse a reference to one of the settings that are being filled in."""
    if key in enclosing:
        raise BadInputError(f"The setting {key} refers to itself. Give it a value.")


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
        self._top_level = yaml_values.mapping("The configuration", config)
        # What bps calls "curvals": they tell its search which sections apply.
        self._current: dict[str, Any] = {"label": label, "jobLabel": label} if label else {}
        # The sections that apply, the nearest first.
        self._sections: list[Mapping[str, Any]] = []
        # A section such as finalJob, which bps searches only when it is handed it.
        self._job_section: dict[str, Any] = {}

        is_task = self._enter("cluster", label) or self._enter("pipetask", label)
        section = self._top_level.get(label)
        if not is_task and label not in config.search_order and isinstance(section, dict):
            self._job_section = section
            self._sections.append(section)

        self.site = self.fill(site or self.raw("computeSite"))
        self._enter("site", self.site)
        self._enter("cloud", self.fill(cloud or self.raw("computeCloud")))
        if self._job_section:
            self._amend_job_section(label)

    def _enter(self, kind: str, name: object) -> bool:
        """Make a section such as ``site.<name>`` apply, and say whether it exists."""
        section = yaml_values.mapping(kind, self._top_level.get(kind)).get(str(name))
        if not isinstance(section, Mapping):
            return False
        self._current[f"curr_{kind}"] = name
        self._sections.append(section)
        return True

    def _amend_job_section(self, label: str) -> None:
        """Apply what the cloud and then the site say, as in ``site.<name>.finalJob``."""
        site_and_cloud = self._sections[1:]
        for section in reversed(site_and_cloud):
            self._job_section = self._job_section | yaml_values.mapping(label, section.get(label))

    def _search(self, key: str, known: Mapping[str, Any], replace: bool) -> tuple[bool, Any]:
        """Ask bps for a setting, and return whether it was found and its value."""
        options = {
            "curvals": self._current | dict(known),
            "searchobj": self._job_section,
            "expandEnvVars": False,
            "replaceVars": replace,
        }
        found, value = self._config.search(key, opt=options)
        return found, value

    def raw(self, key: str) -> Any:
        """Return a setting as it was written, or `None`."""
        found, value = self._search(key, {}, replace=False)
        return value if found else None

    def fill(self, value: Any, enclosing: tuple[str, ...] = ()) -> Any:
        """Replace each ``{name}`` that is a setting, and each variable that is set.

        Other braces stay, unlike in bps, because ClassAd lists are written
        with them. ``enclosing`` names the settings that led to this value.
        """
        if not isinstance(value, str):
            return value

        def value_of_reference(match: re.Match[str]) -> str:
            key = match[1]
            _refuse_cycle(key, enclosing)
            found, inner = self._search(key, {}, replace=False)
            if not found:
                return match[0]
            return str(self.fill(inner, (*enclosing, key)))

        text = _MARKED_VARIABLE.sub(_unmarked, value)
        text = _REFERENCE.sub(value_of_reference, text)
        return _VARIABLE.sub(_value_of_variable, text)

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
        """Return a section put together from all levels, of which the nearest wins.

        For example, ``merged("profile", "condor")`` has the commands of the
        top level, of the site and of the task.
        """
        result: dict[str, Any] = {}
        for level in (self._top_level, *reversed(self._sections)):
            section = level
            for key in path:
                section = yaml_values.mapping(".".join(path), section.get(key))
            result |= section
        return {str(key): self.fill(value) for key, value in result.items()}

    def _missing_settings(
        self, key: str, known: Mapping[str, Any], enclosing: tuple[str, ...] = ()
    ) -> Iterator[str]:
        """Yield the settings without a value among ``key`` and all that it refers to."""
        _refuse_cycle(key, enclosing)
        found, value = self._search(key, known, replace=False)
        if not found or value is None:
            yield key
        elif isinstance(value, str):
            for name in _REFERENCE.findall(value):
                if not name.startswith("wms"):  # bps leaves these for the plugin to fill in.
                    yield from self._missing_settings(name, known, (*enclosing, key))

    def script(self, key: str, known: Mapping[str, Any]) -> str:
        """Return a setting that is shell text, filled in by bps.

        Parameters
        ----------
        key : `str`
            The setting.
        known : `~collections.abc.Mapping`
            Values for ``{name}``, which win over the settings.

        Returns
        -------
        text : `str`
            The text. Environment variables are left for the shell.

        Raises
        ------
        BadInputError
            Raised if the text refers to a setting that has no value, which
            bps would take for empty text, or if its braces do not match.
        """
        missing = dict.fromkeys(self._missing_settings(key, known))
        if missing:
            raise BadInputError(f"{key} needs {', '.join(missing)}, which must be set in the submit YAML.")
        try:
            _, value = self._search(key, known, replace=True)
            return yaml_values.text(key, value)
        except (ValueError, IndexError) as error:
            raise BadInputError(f"{key} cannot be filled in: {error}. Write a plain brace twice.") from None
