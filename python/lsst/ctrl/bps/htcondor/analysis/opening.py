"""From an id or a path to a run."""

from __future__ import annotations

import os

from ..manage import held_jobs, lost_jobs, run_lookup
from ..pool.session import Session
from ..rundir.reader import RunReader
from ..rundir.run import Run


def open_run(path_or_id: str | int | os.PathLike[str], *, is_global: bool = False) -> Run:
    """Read a run as it is now.

    The result is a snapshot. Call this again to see what has happened since.

    Parameters
    ----------
    path_or_id : `str`, `int` or `os.PathLike`
        A run directory, a job id such as ``123.0``, or a global id. The run
        may be live or finished, and may have been written by the published
        plugin. A directory can be read without any daemon.
    is_global : `bool`, optional
        Whether to look for a job id on all schedds, and not only on the local
        one.

    Returns
    -------
    run : `Run`
        The run, to hand to `diagnose` and `usage`. A file that is missing or
        damaged is no error: it is named in the run's ``warnings``.

    Raises
    ------
    lsst.ctrl.bps.htcondor.PluginError
        Raised if the id leads to no run directory that can be read. It is an
        `~lsst.ctrl.bps.htcondor.UnreachableError` if the schedd that might
        know the id could not be asked.
    """
    given = os.fspath(path_or_id) if isinstance(path_or_id, os.PathLike) else path_or_id
    with Session() as session:
        directory = run_lookup.to_directory(session, given, is_global)
    run = RunReader(directory, with_tries=True).read()
    return lost_jobs.find_lost_jobs(held_jobs.confirm_releases(run))
