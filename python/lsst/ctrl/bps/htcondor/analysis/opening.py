"""From ids, paths and the name of a campaign to runs."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

from ..errors import PluginError
from ..lookup import constraints, held_jobs, lost_jobs, run_lookup, run_search
from ..lookup.run_search import Unreadable
from ..pool.session import Session
from ..rundir.reader import RunReader
from ..rundir.run import Run


@dataclasses.dataclass(frozen=True, slots=True)
class OpenedRuns:
    """Several runs, and what could not be read.

    Attributes
    ----------
    runs : `tuple` [`Run`, ...]
        Each run once, however often it was named, restarted or copied.
    unreadable : `tuple` [`tuple` [`str`, `str`], ...]
        The runs that could not be read, and the directories and schedds that
        could not be searched. Each has the attributes ``given`` and ``message``.
    notes : `tuple` [`str`, ...]
        Why there may be more runs than these, though nothing failed, and which
        directories were left out as copies.
    is_single : `bool`
        Whether just one run was named, by its id or its own directory.
    """

    runs: tuple[Run, ...]
    unreadable: tuple[Unreadable, ...] = ()
    notes: tuple[str, ...] = ()
    is_single: bool = False


class _SilentSchedds:
    """Finds out once whether a schedd answers, so that it is not waited for again with each of its runs."""

    def __init__(self) -> None:
        self._is_silent: dict[str, bool] = {}

    def would_delay(self, run: Run) -> bool:
        """Say whether looking for a run's lost jobs means waiting for its schedd in vain."""
        status = run.status
        if not status.is_live or not status.info or run.quiet_seconds < lost_jobs.QUIET_SECONDS:
            return False
        name = status.info.schedd
        if name not in self._is_silent:
            try:
                with Session() as session:
                    schedd = run_lookup.schedd_for_a_quick_look(session, status)
                    schedd.query(constraints.has_global_id(status.global_id), ["ClusterId"])
                self._is_silent[name] = False
            except PluginError:
                self._is_silent[name] = True
        return self._is_silent[name]


def _read(directory: Path, silent_schedds: _SilentSchedds | None = None) -> Run:
    run = held_jobs.confirm_releases(RunReader(directory, with_tries=True).read())
    if silent_schedds and silent_schedds.would_delay(run):
        return run  # As `find_lost_jobs` would, after its wait.
    return lost_jobs.find_lost_jobs(run)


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
    return _read(directory)


def open_runs(
    given: Sequence[str | int | os.PathLike[str]] = (),
    *,
    campaign: str | None = None,
    is_global: bool = False,
) -> OpenedRuns:
    """Read several runs as they are now.

    Parameters
    ----------
    given : `~collections.abc.Sequence`, optional
        Runs, as `open_run` takes them, and directories that hold runs at any
        depth.
    campaign : `str`, optional
        A value of bps's setting ``campaign``. If ``given`` is empty, its runs
        are looked for in the schedd's queue and history. Otherwise it picks
        from the runs that are given, and needs no daemon.
    is_global : `bool`, optional
        Whether to ask all schedds, and not only the local one.

    Returns
    -------
    opened : `OpenedRuns`
        The runs. One that cannot be read is listed, and hides no other.

    Raises
    ------
    lsst.ctrl.bps.htcondor.PluginError
        Raised if nothing is given, if no run is in the campaign or no schedd
        could be asked for it, or if just one run is named and `open_run`
        would raise for it.
    """
    if isinstance(given, str | os.PathLike):
        given = [given]
    names = [os.fspath(each) if isinstance(each, os.PathLike) else str(each) for each in given]
    found = run_search.find_runs(names, campaign, is_global)
    if found.is_single:
        return OpenedRuns((_read(found.roots[0]),), is_single=True)

    silent_schedds = _SilentSchedds()
    runs = []
    for root in found.roots:
        try:
            runs.append(_read(root, silent_schedds))
        except (PluginError, OSError) as error:
            found.unreadable.append(run_search.failure(root, error))
    return OpenedRuns(tuple(runs), tuple(found.unreadable), tuple(found.notes))
