"""Handing a run directory to the local schedd."""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping
from pathlib import Path

from lsst.ctrl.bps import WmsStates

from .. import conventions
from ..errors import BadInputError, PluginError, UnreachableError
from ..lookup.lock import locked
from ..pool.dagman_choice import choose_dagman
from ..pool.environment import GETENV_SETTING, set_up_for_submission
from ..pool.faults import CannotWrite, RefusedForNow
from ..pool.schedd import Ad, job_id
from ..pool.session import Session
from ..pool.submission import submit_dag
from ..rundir.dagman.dagfile import Kind
from ..rundir.info import Info, write_info
from ..rundir.layout import Layout, find_layout
from ..rundir.private_files import hide_records, replace_unreadable_values
from ..rundir.reader import RunReader
from ..rundir.states.run_status import read_status
from ..rundir.submitfile import read_commands, read_commands_of_nodes
from ..shell_words import shell_word

_LOG = logging.getLogger(__name__)


def _first_to_take_every_variable(root: Path) -> Path | None:
    """Return the submit file of the first job that has ``getenv = true``, or the environment file.

    HTCondor would not notice that file, but the site's rule is about just this.
    """
    nodes = (node for dag in RunReader(root).read().top.walk() for node in dag.file.nodes)
    with_jobs = (node for node in nodes if node.kind not in (Kind.SUBDAG, Kind.PLUMBING))
    for node, commands in read_commands_of_nodes(with_jobs):
        has_file = os.path.basename(conventions.ENVIRONMENT_FILE) in commands.get("arguments", "")
        if has_file or commands.get("getenv", "").strip().lower() == "true":
            return node.path
    return None


def _refuse_getenv(root: Path, settings: Mapping[str, str]) -> None:
    """Raise if DAGMan or any job would take the whole environment, which the site forbids.

    HTCondor itself would refuse a job only when its turn came, perhaps hours later.
    """
    dagman_would = settings[GETENV_SETTING].strip().lower() == "true"
    culprit = "DAGMan's own job" if dagman_would else _first_to_take_every_variable(root)
    if culprit is None:
        return
    raise BadInputError(
        "This site does not let a job take all of your shell's variables (SUBMIT_ALLOW_GETENV is false),"
        f" and {culprit} would. Nothing was submitted."
        " List the variables that the jobs need in both"
        f" wmsConfig.{GETENV_SETTING} and profile.condor.getenv, for example as"
        ' "PATH, PYTHONPATH, LD_LIBRARY_PATH, *_DIR". Then submit your configuration again.'
    )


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


def send(session: Session, layout: Layout, is_retry: bool = False) -> Info:
    """Submit a run's DAG, and record its job. The caller must hold the run's lock."""
    settings = {GETENV_SETTING: "TRUE"} | read_commands(layout.root / conventions.DAGMAN_CONFIG)
    if not session.allows_getenv():
        with session.off_the_clock():
            _refuse_getenv(layout.root, settings)

    hide_records(layout.root)
    replace_unreadable_values(layout.root)

    schedd = session.local()
    again = "repeat this command." if is_retry else f"run: bps restart --id {shell_word(layout.root)}"
    way_out = f"When that is fixed, {again}"
    try:
        dagman = choose_dagman(session, layout.root, settings)
        settings = set_up_for_submission(
            layout.root, dagman, settings, session.setting("DAGMAN_INSERT_SUB_FILE")
        )
    except OSError as error:
        raise PluginError(
            f"Nothing was submitted, as your shell's variables could not be set up in {layout.root}: {error}."
            f" {way_out}"
        ) from None
    try:
        info = _info_of(submit_dag(schedd, layout.dag, dagman, settings), schedd.name)
    except CannotWrite as error:
        raise CannotWrite(f"Nothing was submitted. {error.message} {way_out}") from None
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
