"""Where a job's output goes, by ``subDirTemplate``."""

from __future__ import annotations

import string
from collections.abc import Mapping

from ...dag import names
from ...errors import BadInputError
from . import yaml_values


class JobDirectories:
    """Fills in a label's template, given one template or a map of them. No tag can lead out of ``jobs``."""

    def __init__(self, written: object, label: str) -> None:
        if written is not None and not isinstance(written, str):
            written = yaml_values.mapping("subDirTemplate", written).get(label)
        template = "{label}" if written is None else yaml_values.text("subDirTemplate", written)
        try:
            # Each part is some plain text, and then a field with its format.
            self._parts = list(string.Formatter().parse(template))
        except ValueError as error:
            raise BadInputError(
                f"subDirTemplate {template!r} does not parse: {error}. Check its braces."
            ) from None
        self._label = label
        self._tag_names = [field for _, field, _, _ in self._parts if field and field != "label"]
        self._by_tag_values: dict[tuple[object, ...], str] = {}

    def for_tags(self, tags: Mapping[str, object]) -> str:
        """Return the directory, relative to the run's, of a job with these tags."""
        values = tuple(map(tags.get, self._tag_names))
        try:
            directory = self._by_tag_values.get(values)
        except TypeError:  # A tag that is a list cannot be part of a key.
            return self._fill(tags)
        if directory is None:
            directory = self._by_tag_values[values] = self._fill(tags)
        return directory

    def _format_field(self, field: str, format_spec: str, tags: Mapping[str, object]) -> str:
        """Return the text of one field, which is empty for a missing tag."""
        value = self._label if field == "label" else tags.get(field)
        if value is None:
            return ""
        try:
            text = format(value, format_spec)
        except (TypeError, ValueError) as error:
            raise BadInputError(f"subDirTemplate cannot format {field}={value!r}: {error}.") from None
        # A slash in a value must not start a directory. This makes the name
        # one that gets a stand-in.
        return text.replace("/", "\0")

    def _fill(self, tags: Mapping[str, object]) -> str:
        path = ""
        for text, field, format_spec, _ in self._parts:
            path += text
            if field:
                path += self._format_field(field, format_spec or "", tags)
        levels = [names.file_name(level) for level in path.split("/") if level not in ("", ".")]
        return "/".join(["jobs", *levels])
