"""From ids, paths and the name of a campaign to runs."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from ..errors import PluginError
from ..lookup import held_jobs, lost_jobs, run_lookup, run_search
from ..lookup.run_search import FoundRuns
from ..pool.session import Session
from ..rundir.reader import RunReader
from ..rundir.run import Run


@dataclasses.dataclass(slots=True)
class OpenedRuns(FoundRuns):
    """What a search found, with each run that could be read, however often it was named or copied.

    The attributes below are public. The others are not.

    Attributes
    ----------
    runs : `list` [`Run`]
        The runs.
    unreadable : `list` [`tuple` [`str`, `str`]]
        For each run that could not be read, or place that could not be
        searched, its id or path, and a message.
    notes : `list` [`str`]
        Why there may be more runs than these, and which directories are copies.
    """

    runs: list[Run] = dataclasses.field(default_factory=list)


Runs = Run | OpenedRuns | Iterable[Run] | str | os.PathLike[str]


def read_run(directory: Path, session: Session) -> Run:
    """Return a run with its tries, and with the states that reports give its jobs."""
    run = held_jobs.confirm_releases(RunReader(directory, with_tries=True).read(), session)
    return lost_jobs.find_lost_jobs(run, session)


def open_run(path_or_id: str | int | os.PathLike[str], *, is_global: bool = False) -> Run:
    """Read a run as it is now.

    The result is a snapshot. Call this again to see what has happened since.

    Parameters
    ----------
    path_or_id : `str`, `int` or `os.PathLike`
        A run directory, a job id such as ``123.0``, a global id, or a run name
        or output collection that means just one run. The run may be live or
        finished, and may have been written by the published plugin.
        A directory can be read without any daemon.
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
        Raised if the id leads to no run directory that can be read, or to
        several. It is an `~lsst.ctrl.bps.htcondor.UnreachableError` if the
        schedd that might know the id could not be asked.
    """
    given = os.fspath(path_or_id) if isinstance(path_or_id, os.PathLike) else path_or_id
    with Session() as session:
        return read_run(run_lookup.to_directory(session, given, is_global), session)


def open_runs(
    given: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = (),
    *,
    campaign: str | None = None,
    is_global: bool = False,
) -> OpenedRuns:
    """Read several runs as they are now.

    Parameters
    ----------
    given : `str`, `os.PathLike` or `~collections.abc.Sequence`, optional
        Runs, as `open_run` takes them, and directories that hold runs at any
        depth. A name or a collection stands for all the runs that it means.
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
    places = [given] if isinstance(given, str | os.PathLike) else given
    found = run_search.find_runs([os.fspath(each) for each in places], campaign, is_global)
    opened = OpenedRuns(found.roots, found.unreadable, found.notes, found.is_single)
    with Session() as session:
        for root in found.roots:
            try:
                opened.runs.append(read_run(root, session))
            except (PluginError, OSError) as error:
                if found.is_single:
                    raise
                opened.unreadable.append(run_search.as_unreadable(root, error))
    return opened


def as_runs(runs: Runs) -> list[Run]:
    """Return the runs that the caller of a public function means. Raise if that would leave any out."""
    if isinstance(runs, str | os.PathLike):
        runs = open_runs(runs)
    if isinstance(runs, OpenedRuns):
        if runs.unreadable:
            raise PluginError("\n".join(each.message for each in runs.unreadable))
        return runs.runs
    return [runs] if isinstance(runs, Run) else list(runs)
