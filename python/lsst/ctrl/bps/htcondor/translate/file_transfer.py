"""A job's files: where it finds them, and which ones HTCondor carries."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from urllib.parse import unquote, urlsplit

from lsst.ctrl.bps import GenericWorkflowFile

from ..conventions import TOP_MACRO
from ..dag import names, quoting
from ..errors import BadInputError
from .run_context import Context

_URL = re.compile(r"[A-Za-z][\w+.-]*://")
_FIT_FOR_A_LIST = re.compile(r"[^,$\\\"]*[^,$\\\"\s]").fullmatch


def local_path(uri: str) -> str | None:
    """Return the absolute path that a URI means, or `None` if it is remote."""
    if uri.startswith("file://"):
        return unquote(urlsplit(uri).path)
    return None if _URL.match(uri) else os.path.abspath(uri)


def submit_path(context: Context, path: str) -> str:
    """Spell a path so that it moves with the run directory, if it is in it."""
    relative = context.inside(path)
    return quoting.literal(path) if relative is None else f"$({TOP_MACRO}){quoting.literal(relative)}"


def _source(file: GenericWorkflowFile) -> str:
    if not file.src_uri:
        raise BadInputError(f"The file {file.name!r} has no location. Give it a src_uri.")
    return str(file.src_uri)


class Transfers:
    """The files of one job."""

    def __init__(
        self,
        context: Context,
        use_shared: bool,
        inputs: Iterable[GenericWorkflowFile],
        outputs: Iterable[GenericWorkflowFile],
    ) -> None:
        self._context, self._use_shared = context, use_shared
        self._files = {file.name: file for file in (*inputs, *outputs)}
        self._inputs: dict[str, str] = {}
        self._outputs: dict[str, str] = {}
        self._in_scratch = {f.name: self.send(_source(f)) for f in inputs if self._travels(f)}
        self._in_scratch |= {f.name: self._bring_back(_source(f)) for f in outputs if self._travels(f)}

    def _travels(self, file: GenericWorkflowFile) -> bool:
        return bool(file.wms_transfer and not (self._use_shared and file.job_shared))

    @staticmethod
    def _claim(taken: dict[str, str], name: str, where: str) -> str:
        if taken.setdefault(name, where) != where:
            raise BadInputError(f"Two files would be {name!r} in the job's scratch directory. Rename one.")
        return name

    def send(self, uri: str) -> str:
        """Add an input, and return its name in the job's scratch directory."""
        if (path := local_path(uri)) is None:
            where = quoting.literal(uri.replace(",", "%2C"))
            return self._claim(self._inputs, os.path.basename(uri.rstrip("/")), where)
        name = os.path.basename(path)
        if not _FIT_FOR_A_LIST(self._context.inside(path) or path):
            # The list has no way to quote a comma, so the file goes by a link.
            name = name if _FIT_FOR_A_LIST(name) else names.file_name(name) + os.path.splitext(name)[1]
            link = f"links/{names.file_name(path)[-10:]}/{name}"
            relative = self._context.inside(path)
            self._context.plan.links[link] = path if relative is None else f"../../{relative}"
            path = f"{self._context.root}/{link}"
        return self._claim(self._inputs, name, submit_path(self._context, path))

    def _bring_back(self, uri: str) -> str:
        path = local_path(uri)
        name = os.path.basename(path or uri)
        if not _FIT_FOR_A_LIST(name):
            name = names.file_name(name) + os.path.splitext(name)[1]
        if path:
            self._context.plan.directories.add(os.path.dirname(path))
        return self._claim(
            self._outputs, name, submit_path(self._context, path) if path else quoting.literal(uri)
        )

    def _file(self, name: str) -> GenericWorkflowFile:
        try:
            return self._files.get(name) or self._context.workflow.get_file(name)
        except KeyError:
            raise BadInputError(f"<FILE:{name}> names no file of the workflow. Check the name.") from None

    def location(self, name: str) -> str:
        """Return what ``<FILE:name>`` stands for in the job."""
        if name not in self._in_scratch and self._travels(file := self._file(name)):
            self._in_scratch[name] = self.send(_source(file))
        return self._in_scratch.get(name) or self.origin(name)

    def origin(self, name: str) -> str:
        """Return what ``<FILE:name>`` stands for outside the scratch directory."""
        file = self._file(name)
        # Jobs start elsewhere, so a relative path is made absolute. A bare
        # word that names nothing here stays: it may be a Butler's alias.
        uri = _source(file)
        is_path = file.wms_transfer or "/" in uri or os.path.exists(uri)
        return uri if os.path.isabs(uri) or ":" in uri or not is_path else os.path.abspath(uri)

    def commands(self) -> dict[str, str]:
        """Return the submit commands that move the files."""
        result = {
            "transfer_input_files": ",".join(self._inputs.values()),
            "transfer_output_files": ",".join(self._outputs) or '""',
        }
        if self._outputs:
            remaps = (
                name.replace("=", "\\=") + "=" + to.replace(";", "\\;") for name, to in self._outputs.items()
            )
            result["transfer_output_remaps"] = '"' + ";".join(remaps) + '"'
            # Else a failed job is held for the output that it never wrote,
            # and its exit code is lost.
            result |= {"when_to_transfer_output": "ON_SUCCESS", "My.JobSuccessExitCode": "0"}
            # Without this attribute, some versions then drop its stdout too.
            result["My.FailureFiles"] = '""'
        return result
