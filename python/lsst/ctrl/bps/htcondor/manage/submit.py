"""Handing a run directory to the local schedd."""

from __future__ import annotations

import contextlib
import fcntl
import logging
from collections.abc import Iterator
from pathlib import Path

from lsst.ctrl.bps import WmsStates

from .. import conventions
from ..errors import BadInputError, PluginError
from ..pool.schedd import job_id
from ..pool.session import Session
from ..rundir.dagman import read_status
from ..rundir.info import Info, write_info
from ..rundir.layout import Layout, find_layout
from ..rundir.submitfile import read_commands

_LOG = logging.getLogger(__name__)


@contextlib.contextmanager
def locked(session: Session, root: Path) -> Iterator[None]:
    """Be the only one to change a run. A killed holder leaves no stale lock."""
    with contextlib.ExitStack() as stack:
        try:
            stream = stack.enter_context(open(root / ".bps-htcondor.lock", "ab"))
            fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise PluginError(
                f"Another command is submitting or changing {root}. Wait for it to end."
            ) from None
        except OSError as error:
            raise PluginError(
                f"Cannot lock {root}: {error.strerror}. It must be writable, with file locks."
            ) from None
        session.share(stream.fileno())
        stack.callback(session.share)
        yield


def send(session: Session, layout: Layout) -> Info:
    """Submit a run's DAG, and record its job."""
    settings = {"DAGMAN_MANAGER_JOB_APPEND_GETENV": "TRUE"} | read_commands(
        layout.root / conventions.DAGMAN_CONFIG
    )
    ad = session.local().submit(layout.dag, settings)
    kept = {
        key: value
        for key, value in ad.items()
        if key in ("ClusterId", "GlobalJobId") or key.startswith("bps_")
    }
    info = Info(ad["GlobalJobId"].rsplit("#", 2)[0], job_id(ad), kept)
    try:
        write_info(layout.info, info)
    except OSError as error:  # The run is under way, so this must not look like a failure.
        _LOG.warning("Run %s was submitted, but %s could not be written: %s", info.id, layout.info, error)
    return info


def submit(root: Path) -> Info:
    """Submit a run that has been prepared."""
    layout = find_layout(root)
    with Session() as session, locked(session, layout.root):
        if (status := read_status(layout)).state is not WmsStates.UNREADY:
            raise BadInputError(
                f"{root} was already submitted, as {status.id}. Use bps restart to run it again."
            )
        try:
            return send(session, layout)
        except PluginError as error:
            raise type(error)(
                f"{error.message}\nTo submit the prepared run, unless it arrived: bps restart --id {root}"
            ) from None
