"""A job's files: where it finds them, and which ones HTCondor carries."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from urllib.parse import unquote, urlsplit

from lsst.ctrl.bps import GenericWorkflowFile

from ...conventions import RUN_DIR_MACRO, TOP_MACRO
from ...dag import launch_commands, names, quoting
from ...errors import BadInputError
from ..run_context import Context
from . import shell_variables
from .placeholders import variables_in

Files = tuple[list[GenericWorkflowFile], list[GenericWorkflowFile]]
"""A job's inputs and its outputs."""

_URL = re.compile(r"[A-Za-z][\w+.-]*://")
# HTCondor's lists of files have no quoting, so an item cannot hold a comma, a
# dollar, a backslash or a double quote, and cannot end in a space.
_LIST_ITEM = re.compile(r"[^,$\\\"]*[^,$\\\"\s]")


def local_path(uri: str) -> str | None:
    """Return the absolute path that a URI means, or `None` if it is remote."""
    if uri.startswith("file://"):
        return unquote(urlsplit(uri).path)
    if _URL.match(uri):
        return None
    return os.path.abspath(uri)


def _name_in_url(url: str) -> str:
    """Return the name of a URL's file. Its query is no part of that, and may be a secret."""
    return os.path.basename(url.partition("?")[0].rstrip("/"))


def _source(file: GenericWorkflowFile) -> str:
    """Return where a file is, or where an output is to go."""
    if not file.src_uri:
        raise BadInputError(f"The file {file.name!r} has no location. Give it a src_uri.")
    uri = str(file.src_uri)
    return shell_variables.in_path(variables_in(uri)) if "<ENV:" in uri else uri


def _name_for_list(name: str) -> str:
    """Return a base name, or a stand-in with its extension if no list can hold it."""
    if _LIST_ITEM.fullmatch(name):
        return name
    _, extension = os.path.splitext(name)
    return names.file_name(name) + extension


def _reserve(taken: dict[str, str], name: str, location: str) -> None:
    """Give a name in the scratch directory to a file, unless another has it."""
    if taken.setdefault(name, location) != location:
        raise BadInputError(f"Two files would be {name!r} in the job's scratch directory. Rename one.")


class Transfers:
    """The files of one job."""

    def __init__(
        self, context: Context, use_shared: bool, user_commands: Mapping[str, str], files: Files
    ) -> None:
        inputs, outputs = files
        self._context = context
        self._use_shared = use_shared
        self.carries_files = launch_commands.carries_files(user_commands)
        self._needs_whole_paths = launch_commands.needs_whole_paths(user_commands)
        self._files = {file.name: file for file in (*inputs, *outputs)}
        # From a name in the scratch directory to the location, as a submit file spells it.
        self._inputs: dict[str, str] = {}
        self._outputs: dict[str, str] = {}
        # The inputs that the user's own commands name.
        self._spelled_inputs = [user_commands.get("transfer_input_files", "")]
        # From bps's name of a file to its name in the scratch directory.
        self._scratch_names: dict[str, str] = {}

        for file in inputs:
            if self._is_carried(file):
                self._scratch_names[file.name] = self.add_input(_source(file))
        for file in outputs:
            if self._is_carried(file):
                self._scratch_names[file.name] = self._add_output(_source(file))

    def _is_carried(self, file: GenericWorkflowFile) -> bool:
        """Say whether HTCondor carries a file, rather than the job using it in place."""
        is_used_in_place = self._use_shared and file.job_shared
        return bool(file.wms_transfer and not is_used_in_place)

    def submit_path(self, path: str) -> str:
        """Spell a path so that it moves with the run directory, if it is in it."""
        relative = self._context.relative_to_run(path)
        if relative is None:
            return quoting.literal(path)
        if not self._needs_whole_paths:
            return f"$({TOP_MACRO}){quoting.literal(relative)}"
        root = self._context.root
        if not _LIST_ITEM.fullmatch(root) or quoting.inside_word(root) != root:
            raise BadInputError(
                "With initialdir or preserve_relative_paths in profile.condor, HTCondor cannot carry files"
                f" from {root!r}. Set a submitPath with no comma, quote or '$'."
            )
        return f"$({RUN_DIR_MACRO})/{quoting.literal(relative)}"

    def _in_place(self, uri: str) -> str:
        """Return where a job finds a file that HTCondor is meant to carry, and cannot."""
        path = local_path(uri)
        if path is None:
            raise BadInputError(
                "HTCondor carries no files for it, as profile.condor has 'universe: local' or"
                f" 'should_transfer_files: NO'. Give the path of {_name_in_url(uri)!r},"
                " and not a URL."
            )
        return path

    def _link_to(self, path: str) -> str:
        """Plan a link with a harmless name to a file, and return the link's path."""
        # A stand-in name ends in a hash, which keeps files of one base name apart.
        directory = names.file_name(path)[-names.HASH_LENGTH :]
        link = f"links/{directory}/{_name_for_list(os.path.basename(path))}"
        relative = self._context.relative_to_run(path)
        self._context.plan.links[link] = path if relative is None else f"../../{relative}"
        return self._context.in_run(link)

    def add_input(self, uri: str) -> str:
        """Have a file carried to the job, and return where the job finds it."""
        if not self.carries_files:
            return self._in_place(uri)
        path = local_path(uri)
        if path is None:
            url = uri.replace(",", "%2C")
            name, location = _name_in_url(url), quoting.literal(url)
        else:
            if not _LIST_ITEM.fullmatch(self._context.relative_to_run(path) or path):
                path = self._link_to(path)
            name = os.path.basename(path)
            location = self.submit_path(path)
        _reserve(self._inputs, name, location)
        return name

    def add_spelled_input(self, location: str) -> None:
        """Have a file carried to the job, given as a submit file spells it."""
        self._spelled_inputs.append(location)

    def _add_output(self, uri: str) -> str:
        """Have a file carried back, and return where the job writes it."""
        path = local_path(uri)
        if path:
            self._context.plan.directories.add(os.path.dirname(path))
        if not self.carries_files:
            return self._in_place(uri)
        name = _name_for_list(os.path.basename(path) if path else _name_in_url(uri))
        location = self.submit_path(path) if path else quoting.literal(uri)
        _reserve(self._outputs, name, location)
        return name

    def _file(self, name: str) -> GenericWorkflowFile:
        """Return a file of the job, or else of the workflow."""
        try:
            return self._files.get(name) or self._context.workflow.get_file(name)
        except KeyError:
            raise BadInputError(f"<FILE:{name}> names no file of the workflow. Check the name.") from None

    def location_in_job(self, name: str) -> str:
        """Return what ``<FILE:name>`` stands for in the job's command."""
        if name not in self._scratch_names:
            file = self._file(name)
            if not self._is_carried(file):
                return self.location_on_submit_machine(name)
            # The job uses a file that it did not list as an input.
            self._scratch_names[name] = self.add_input(_source(file))
        return self._scratch_names[name]

    def location_on_submit_machine(self, name: str) -> str:
        """Return what ``<FILE:name>`` stands for outside the scratch directory."""
        file = self._file(name)
        uri = _source(file)
        if os.path.isabs(uri) or ":" in uri:
            return uri
        # Jobs start elsewhere, so a relative path is made absolute. A bare
        # word that names nothing here stays, as it may be a Butler's alias.
        if file.wms_transfer or "/" in uri or os.path.exists(uri):
            return os.path.abspath(uri)
        return uri

    def _output_remaps(self) -> str:
        """Return where each output goes, as ``"name=location;..."``."""
        remaps = []
        for name, location in self._outputs.items():
            remaps.append(name.replace("=", "\\=") + "=" + location.replace(";", "\\;"))
        return '"' + ";".join(remaps) + '"'

    def submit_commands(self) -> dict[str, str]:
        """Return the submit commands that move the files."""
        if not self.carries_files:
            return {"should_transfer_files": "NO"}
        inputs = filter(None, [*self._inputs.values(), *self._spelled_inputs])
        commands = {
            "should_transfer_files": "YES",
            "when_to_transfer_output": "ON_EXIT_OR_EVICT",
            "transfer_input_files": ",".join(inputs),
        }
        if not self._outputs:
            # Without an empty list, HTCondor brings back every new file.
            return commands | {"transfer_output_files": '""'}
        return commands | {
            "transfer_output_files": ",".join(self._outputs),
            "transfer_output_remaps": self._output_remaps(),
            # Otherwise a failed job is held for the output that it never
            # wrote, and its exit code is lost.
            "when_to_transfer_output": "ON_SUCCESS",
            "My.JobSuccessExitCode": "0",
            # Without this attribute, some versions then drop its stdout too.
            "My.FailureFiles": '""',
        }
