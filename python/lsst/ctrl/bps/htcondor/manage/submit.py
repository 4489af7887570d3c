"""Handing a run directory to the local schedd."""

from __future__ import annotations

import logging
from pathlib import Path

from lsst.ctrl.bps import WmsStates

from .. import conventions
from ..errors import BadInputError, PluginError, UnreachableError
from ..lookup.lock import locked
from ..pool.faults import CannotWrite, RefusedForNow
from ..pool.schedd import Ad, job_id
from ..pool.session import Session
from ..pool.submission import GETENV_SETTING, submit_dag
from ..rundir.info import Info, write_info
from ..rundir.layout import Layout, find_layout
from ..rundir.private_files import hide_records, replace_unreadable_values
from ..rundir.states.run_status import read_status
from ..rundir.submitfile import read_commands
from ..shell_words import shell_word
from .getenv_rule import refuse_getenv

_LOG = logging.getLogger(__name__)


def _info_of(ad: Ad, local_name: str) -> Info:
    """Return what the run directory records about its DAGMan job."""
    kept = {
        name: value
        for name, value in ad.items()
        if name in ("ClusterId", "GlobalJobId") or name.startswith("bps_")
    }
    # A global id is "schedd#cluster.proc", and at most sites "#time" after that.
    schedd, _, _ = str(ad.get("GlobalJobId", "")).rpartition(f"#{job_id(ad)}")
    return Info(schedd or local_name, job_id(ad), kept)


def send(session: Session, layout: Layout) -> Info:
    """Submit a run's DAG, and record its job. The caller must hold the run's lock."""
    settings = {GETENV_SETTING: "TRUE"} | read_commands(layout.root / conventions.DAGMAN_CONFIG)
    if not session.allows_getenv():
        with session.off_the_clock():
            refuse_getenv(layout.dag, settings)

    hide_records(layout.root)
    replace_unreadable_values(layout.root)

    schedd = session.local()
    try:
        info = _info_of(submit_dag(schedd, layout.dag, settings), schedd.name)
    except CannotWrite as error:
        raise CannotWrite(
            f"Nothing was submitted. {error.message} When that is fixed, run:"
            f" bps restart --id {shell_word(layout.root)}"
        ) from None
    try:
        write_info(layout.info, info)
    except OSError as error:
        # The run is under way, so this must not look like a failure.
        _LOG.warning("Run %s was submitted, but %s could not be written: %s", info.id, layout.info, error)
    return info


def submit(root: Path) -> Info:
    """Submit a run that has been prepared, and return the record of its job."""
    layout = find_layout(root)
    restart = f"bps restart --id {shell_word(root)}"
    with Session() as session, locked(session, layout.root):
        status = read_status(layout)
        if status.state is not WmsStates.UNREADY:
            raise BadInputError(
                f"{root} was already submitted, as {status.id}. Use bps restart to run it again."
            )
        try:
            return send(session, layout)
        except UnreachableError as error:
            advice = f"This command submits the prepared run, unless it did arrive: {restart}"
            raise UnreachableError(f"{error.message}\n{advice}") from None
        except OSError as error:
            raise PluginError(
                f"Cannot submit {root}: {error}. When that is fixed, this command submits the prepared run,"
                f" unless it did arrive: {restart}"
            ) from None
        except RefusedForNow as error:
            raise RefusedForNow(f"{error.message}\nThen submit the prepared run with: {restart}") from None
