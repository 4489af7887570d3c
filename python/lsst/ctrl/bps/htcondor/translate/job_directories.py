"""Where a job's output goes, by ``subDirTemplate``."""

from __future__ import annotations

import string
from collections.abc import Mapping

from ..dag import names
from ..errors import BadInputError


class Directories:
    """Fills in the template of one label. No tag can lead out of ``jobs``."""

    def __init__(self, template: str, label: str) -> None:
        try:
            self._parts = list(string.Formatter().parse(template))
        except ValueError as error:
            raise BadInputError(
                f"subDirTemplate {template!r} does not parse: {error}. Check its braces."
            ) from None
        self._label = label
        self._keys = [key for _, key, _, _ in self._parts if key and key != "label"]
        self._known: dict[tuple[object, ...], str] = {}

    def __call__(self, tags: Mapping[str, object]) -> str:
        """Return the directory, relative to the run's, for a job's tags."""
        key = tuple(map(tags.get, self._keys))
        try:
            return self._known[key]
        except KeyError:
            return self._known.setdefault(key, self._fill(tags))
        except TypeError:  # A tag that is a list.
            return self._fill(tags)

    def _fill(self, tags: Mapping[str, object]) -> str:
        path = ""
        for text, key, spec, _ in self._parts:
            value = self._label if key == "label" else tags.get(key or "")
            try:
                path += text + ("" if value is None else format(value, spec or "").replace("/", "\0"))
            except (TypeError, ValueError) as error:
                raise BadInputError(f"subDirTemplate cannot format {key}={value!r}: {error}.") from None
        return "/".join(
            ["jobs", *(names.file_name(part) for part in path.split("/") if part not in ("", "."))]
        )
