"""The files of a run that hold variables of the user's shell, and that only the user may read."""

from __future__ import annotations

import contextlib
import functools
import logging
import os
import threading
from pathlib import Path

import yaml

from lsst.daf.butler import Config

from .. import conventions
from ..errors import BadInputError
from ..files import PRIVATE, read_text, write_bytes, write_variables
from ..polling import poll

_LOG = logging.getLogger(__name__)

# bps records all of the shell's variables in "<run>.env.info.yaml", for anyone to read.
_RECORD_SUFFIX = ".env.info.yaml"
_SECONDS_TO_WAIT_FOR_RECORD = 30


def replace_unreadable_values(root: Path) -> None:
    """Write each values file anew that this user lacks, as someone does who restarts a colleague's run."""
    for listing in root.glob(f"submit/**/{conventions.VALUES_FILE}{conventions.NAMES_SUFFIX}"):
        path = listing.with_suffix("")
        if os.access(path, os.R_OK):
            continue
        names = read_text(listing).split()
        problem = f"You cannot read {path}, which has the variables that the jobs refer to."
        if unset := [name for name in names if name not in os.environ]:
            raise BadInputError(f"{problem} Export {', '.join(unset)}, and restart the run again.")
        write_variables(path, names)
        _LOG.warning("%s They get your own values of %s.", problem, ", ".join(names))


def hide_records(root: Path) -> bool:
    """Make bps's records of the shell's variables private, and say whether there are any."""
    records = list(root.glob(f"*{_RECORD_SUFFIX}"))
    for path in records:
        with contextlib.suppress(OSError):  # It is someone else's.
            path.chmod(PRIVATE)
    return bool(records)


def reserve_record(root: Path, run_name: str) -> None:
    """Make a private file for the record that bps writes after a restart. bps leaves its mode alone.

    A colleague's record is replaced, as bps would fail to overwrite it.
    """
    path = root / f"{run_name}{_RECORD_SUFFIX}"
    if not os.access(path, os.W_OK):
        with contextlib.suppress(OSError):
            write_bytes(path, b"", PRIVATE)


def hide_record_when_written(config: Config) -> None:
    """Have a thread call `hide_records` as soon as bps has written one for a submission.

    bps does that just after our early checks, in a directory that must not
    exist before. It next calls us when it has built the quantum graph, which
    can take hours, or fail.
    """

    def is_hidden() -> bool:
        # bps sets this key when it has made the directory. Its own lookup would copy all of the settings.
        key = ".bps_defined.submitPath"
        return Config.__contains__(config, key) and hide_records(Path(Config.__getitem__(config, key)))

    wait = functools.partial(poll, is_hidden, seconds=_SECONDS_TO_WAIT_FOR_RECORD, pause=0.05)
    threading.Thread(target=wait, daemon=True).start()


def read_shell_variables(root: Path) -> dict[str, str]:
    """Return the variables of the shell that last submitted a run, or none if this user may not read them."""
    for path in sorted(root.glob(f"*{_RECORD_SUFFIX}")):
        with contextlib.suppress(OSError, yaml.YAMLError, AttributeError):
            variables = yaml.load(read_text(path), yaml.BaseLoader).items()
            return {name: value for name, value in variables if isinstance(value, str)}
    return {}
