"""Finding a setting as bps does, in every version of bps that we support.

bps finds each name and evaluates each ``bpsEval(...)``. We cannot hand it a whole value to fill in,
because it takes every brace for a reference, and ClassAd lists are written with braces. It also knows
only one task at a time, whereas the job of a cluster runs several.
"""

from __future__ import annotations

import copy
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from lsst.ctrl.bps import BpsConfig

from ...errors import BadInputError
from . import yaml_values

# "{name}", "{.section.name}" or "{name:03d}", but neither "${name}" nor "{{name}}".
REFERENCE = re.compile(r"(?<![${])\{(?P<name>\.?[A-Za-z_][\w.-]*)(?::(?P<format>[^{}]*))?\}")
# HTCondor's macros, such as "$(NAME)", "$$NAME" and "$ENV(NAME)", are none of these.
_PLACEHOLDER = re.compile(
    REFERENCE.pattern
    + r"|\{(?P<escaped>\{\.?[A-Za-z_][\w.-]*\})\}"
    + r"|\$\{(?P<variable>[A-Za-z_]\w*)(?::-(?P<default>[^{}]*))?\}"
    + r"|(?<!\$)\$(?P<bare_variable>[A-Za-z_]\w*)\b(?!\()"
)
# In these two, a bracket that is never closed matches too, or the search would read to the end of the
# text again from each later one. bps turns "$HOME/data" into "<ENV:HOME/data>".
_MARKED_VARIABLE = re.compile(r"<ENV:(?P<name>[A-Za-z_]\w*)(?P<rest>[^>]*)(?P<close>>?)")
_EVALUATION = re.compile(r"bpsEval\([^)]*\)?")

_MISSING = object()

_Variable = Callable[[str, str | None], str]
"""Returns the text for an environment variable, given its name and the default in ``${NAME:-default}``."""


def _unmarked(match: re.Match[str]) -> str:
    """Return what `_MARKED_VARIABLE` found, as a shell would spell it."""
    if not match["close"]:
        return match[0]
    if match["rest"].startswith(":-"):
        return "${" + match["name"] + match["rest"] + "}"
    return "${" + match["name"] + "}" + match["rest"]


def _marked(name: str, default: str | None) -> str:
    """Return the placeholder that stands for a variable in a command line."""
    return f"<ENV:{name}>" if default is None else f"<ENV:{name}:-{default}>"


def _value_if_set(name: str, default: str | None) -> str:
    return os.environ.get(name) or _marked(name, default)


def _refuse_cycle(key: str, enclosing: tuple[str, ...]) -> None:
    """Refuse a reference to one of the settings that are being filled in."""
    if key in enclosing:
        raise BadInputError(f"The setting {key} refers to itself. Give it a value.")


class Lookup:
    """The settings as one label sees them: its own, its tasks', its site's, the top level.

    Parameters
    ----------
    config : `lsst.ctrl.bps.BpsConfig`
        The submission's configuration.
    label : `str`, optional
        A task, a cluster, or a job with a section such as ``finalJob``.
    site, cloud : `str`, optional
        Where the job runs, if not where the configuration says.
    tasks : `~collections.abc.Collection` [`str`], optional
        The tasks of a cluster. What one of them sets applies to the cluster,
        unless the cluster's own section sets it too.
    """

    def __init__(
        self,
        config: BpsConfig,
        label: str = "",
        site: str | None = None,
        cloud: str | None = None,
        tasks: Collection[str] = (),
    ) -> None:
        self._config = config
        self._label = label
        self._top_level = config.toDict()
        self.variables: Mapping[str, str] = os.environ
        """The environment variables that are filled in."""
        # What bps calls "curvals": they tell its search which sections apply.
        self._current: dict[str, Any] = {"label": label, "jobLabel": label} if label else {}
        # A section such as finalJob, which bps searches only when it is handed it.
        self._job_section: dict[str, Any] = {}

        own = self._enter("cluster", label)
        if own is None and label not in tasks:
            own = self._enter("pipetask", label)
        section = self._top_level.get(label)
        if own is None and label not in config.search_order and isinstance(section, dict):
            own = self._job_section = section
        self._own_section = own or {}
        self._task_sections = {task: self._section("pipetask", task) or {} for task in tasks}

        self.site = self.fill(site, "computeSite") if site else self.value("computeSite")
        cloud = self.fill(cloud, "computeCloud") if cloud else self.value("computeCloud")
        site_section = self._enter("site", self.site) or {}
        self._place_sections = [self._enter("cloud", cloud) or {}, site_section]
        if self._job_section:
            # The cloud and then the site may amend it, as in site.<name>.finalJob.
            for place in self._place_sections:
                self._job_section = self._job_section | yaml_values.mapping(label, place.get(label))

    def _section(self, kind: str, name: object) -> Mapping[str, Any] | None:
        section = yaml_values.mapping(kind, self._top_level.get(kind)).get(str(name))
        return section if isinstance(section, Mapping) else None

    def _enter(self, kind: str, name: object) -> Mapping[str, Any] | None:
        """Make a section such as ``site.<name>`` apply, and return it if it exists."""
        section = self._section(kind, name)
        if section is not None:
            self._current[f"curr_{kind}"] = name
        return section

    def is_own(self, key: str) -> bool:
        """Say whether the label's own section has a setting."""
        return key in self._own_section

    def for_task(self, task: str) -> Lookup:
        """Return the settings as bps sees them for one task of this cluster."""
        lookup = copy.copy(self)
        lookup._current = self._current | {"curr_pipetask": task}
        lookup._task_sections = {}
        return lookup

    def _search(self, key: str, missing: Any = None, **options: Any) -> Any:
        """Ask bps for a setting, and return ``missing`` if there is none."""
        usual: dict[str, Any] = {"curvals": self._current, "expandEnvVars": False, "replaceVars": False}
        if self._job_section:
            usual["searchobj"] = self._job_section
        try:
            found, value = self._config.search(key, opt=usual | options)
        except TypeError:
            if not key.startswith("."):
                raise
            return missing  # The dotted name leads through a number.
        return value if found else missing

    def _agreed(self, setting: str, written: Mapping[str, Any]) -> Lookup:
        """Return the view of the first task in ``written``, which has each task's value of a setting."""

        def meaning(task: str) -> str:
            value = self.for_task(task)._fill(written[task], setting, _value_if_set, is_code=True)
            return yaml_values.comparable(value)

        first, *others = written
        for other in others:
            if meaning(other) != meaning(first):
                raise BadInputError(
                    f"The tasks {first} and {other} run in one job, but give different values for {setting}:"
                    f" {written[first]!r} and {written[other]!r}. Make them agree, set it in the section"
                    f" cluster.{self._label}, or put the tasks in different clusters."
                )
        return self.for_task(first)

    def _owner(self, key: str) -> Lookup:
        """Return the view in which to find a setting and fill it in: that of a task, if one decides it."""
        written = {task: section[key] for task, section in self._task_sections.items() if key in section}
        return self._agreed(key, written) if written and not self.is_own(key) else self

    def raw(self, key: str) -> Any:
        """Return a setting as it was written, or `None`."""
        return self._owner(key)._search(key)

    def as_in_job(self, key: str) -> Any:
        """Return a setting as bps copies it into a job, with ``<ENV:name>`` for a variable, or `None`."""
        return self._search(key, replaceEnvVars=True)

    def _evaluated(self, setting: str, call: str) -> str:
        """Return what bps makes of one ``bpsEval(...)``."""
        try:
            return str(self._config.replace_vars(call.replace("{", "{{").replace("}", "}}"), {}))
        except Exception as error:  # The user's own function may raise anything.
            raise BadInputError(
                f"{call} in {setting} cannot be evaluated: {error}. Its form is bpsEval(function, arguments)."
            ) from None

    def _fill(
        self, value: Any, setting: str, variable: _Variable, is_code: bool, enclosing: tuple[str, ...] = ()
    ) -> Any:
        """Replace the placeholders in a value, to which the references in ``enclosing`` have led."""
        if not isinstance(value, str):
            return value

        def replacement(match: re.Match[str]) -> str:
            if match["escaped"]:
                return match["escaped"]
            key = match["name"]
            if key is None:
                return variable(match["variable"] or match["bare_variable"], match["default"])
            _refuse_cycle(key, enclosing)
            owner = self._owner(key)
            inner = owner._search(key, missing=_MISSING)
            if inner is _MISSING or isinstance(inner, Mapping):
                if is_code and not key.startswith("."):
                    return match[0]
                raise BadInputError(
                    f"{match[0]} in {setting} has no value."
                    f" Set it, or write {{{match[0]}}} for the text itself."
                )
            inner = owner._fill(inner, setting, variable, is_code, (*enclosing, key))
            try:
                return "" if inner is None else format(inner, match["format"] or "")
            except (TypeError, ValueError) as error:
                raise BadInputError(f"{match[0]} in {setting} cannot be formatted: {error}.") from None

        text = _PLACEHOLDER.sub(replacement, _MARKED_VARIABLE.sub(_unmarked, value))
        return _EVALUATION.sub(lambda call: self._evaluated(setting, call[0]), text)

    def fill(self, value: Any, setting: str, is_code: bool = False) -> Any:
        """Replace each reference, environment variable and ``bpsEval(...)`` in a value.

        Parameters
        ----------
        value : `~typing.Any`
            The value. Only text is changed.
        setting : `str`
            Its name, for messages.
        is_code : `bool`, optional
            Whether the value may have braces of its own, as a ClassAd
            expression has. A ``{name}`` that is no setting then stays.

        Returns
        -------
        filled : `~typing.Any`
            The value, filled in.

        Raises
        ------
        BadInputError
            Raised if a reference has no value, or if a variable is not set
            and has no default.
        """

        def value_of_variable(name: str, default: str | None) -> str:
            if default is not None:
                return self.variables.get(name) or default
            if name not in self.variables:
                raise BadInputError(
                    f"{setting} needs the environment variable {name}, which is not set."
                    f" Set it, or give a default, as in ${{{name}:-default}}."
                )
            return self.variables[name]

        return self._fill(value, setting, value_of_variable, is_code)

    def value(self, key: str, is_code: bool = False) -> Any:
        """Return a setting after `fill`, or `None`."""
        owner = self._owner(key)
        return owner.fill(owner.raw(key), key, is_code)

    def for_command(self, value: Any, setting: str) -> Any:
        """Do as `fill` does, but leave variables as ``<ENV:name>``, because their values may be secret."""
        return self._fill(value, setting, _marked, is_code=True)

    def value_for_command(self, key: str) -> Any:
        """Return a setting after `for_command`, or `None`."""
        owner = self._owner(key)
        return owner.for_command(owner.raw(key), key)

    def evaluate_in_command(self, setting: str, line: Any, job_values: Mapping[str, Any]) -> Any:
        """Replace the dotted references and each ``bpsEval(...)`` in a command line, and nothing else."""
        if not isinstance(line, str):
            return line
        lookup = copy.copy(self)
        lookup._current = self._current | dict(job_values)

        def filled(match: re.Match[str]) -> str:
            return str(lookup.for_command(match[0], setting))

        text = _EVALUATION.sub(filled, line)
        return REFERENCE.sub(lambda match: filled(match) if match["name"][0] == "." else match[0], text)

    def flag(self, key: str, default: bool = False) -> bool:
        """Return a setting that is true or false."""
        return yaml_values.flag(key, self.value(key), default)

    def count(self, key: str, unit: str = "") -> int | None:
        """Return a setting that is a whole number above 0, or `None`. A refusal names its ``unit``."""
        return yaml_values.integer(f"{key} ({unit})" if unit else key, self.value(key), low=1)

    def text(self, key: str, is_code: bool = False) -> str:
        """Return a setting that is text."""
        return yaml_values.text(key, self.value(key, is_code))

    def merged(self, *path: str, spelling: Callable[[str], str] = str.lower) -> dict[str, Any]:
        """Return a section put together from all levels, of which the nearest wins.

        For example, ``merged("profile", "condor")`` has the commands of the
        top level, of the site and of the task. Keys for which ``spelling``
        gives the same text are the same key.
        """
        name = ".".join(path)

        def lines_of(level: Mapping[str, Any]) -> dict[str, Any]:
            for key in path:
                level = yaml_values.mapping(name, level.get(key))
            return {str(key): value for key, value in level.items()}

        own_lines = lines_of(self._own_section)
        levels = [(self, lines_of(level)) for level in (self._top_level, *self._place_sections)]
        written: dict[str, dict[str, Any]] = {}
        for task, section in self._task_sections.items():
            lines = lines_of(section)
            levels.append((self.for_task(task), lines))
            for key in lines:
                if spelling(key) not in map(spelling, own_lines):
                    written.setdefault(spelling(key), {})[task] = lines[key]
                    self._agreed(f"{name}.{key}", written[spelling(key)])

        winners: dict[str, tuple[Lookup, Any]] = {}
        for lookup, lines in (*levels, (self, own_lines)):
            replaced = set(map(spelling, lines))
            winners = {key: winner for key, winner in winners.items() if spelling(key) not in replaced}
            winners |= {key: (lookup, value) for key, value in lines.items()}
        return {
            key: lookup.fill(value, f"{name}.{key}", is_code=True) for key, (lookup, value) in winners.items()
        }

    def sources(
        self, key: str, known: Collection[str] = (), enclosing: tuple[str, ...] = ()
    ) -> Iterator[tuple[str, Any]]:
        """Yield the name and the raw value of a setting and of all that it refers to, except ``known``."""
        _refuse_cycle(key, enclosing)
        owner = self._owner(key)
        value = owner.raw(key)
        yield key, value
        if isinstance(value, str):
            for name, _ in REFERENCE.findall(value):
                if name not in known and not name.startswith("wms"):  # bps leaves these for the plugin.
                    yield from owner.sources(name, known, (*enclosing, key))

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
        given = {name: value for name, value in known.items() if value is not None}
        sources = dict(self.sources(key, given))
        missing = [name for name, value in sources.items() if value is None or name in known]
        if missing:
            raise BadInputError(f"{key} needs {', '.join(missing)}, which must be set in the submit YAML.")
        try:
            value = self._search(key, curvals=self._current | sources | given, replaceVars=True)
        except Exception as error:  # bpsEval(...) may raise anything.
            raise BadInputError(f"{key} cannot be filled in: {error}. Write a plain brace twice.") from None
        return yaml_values.text(key, value)
