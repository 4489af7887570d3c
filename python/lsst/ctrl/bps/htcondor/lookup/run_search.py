"""Finding many runs: by their ids, paths and names, below a directory, or by the name of their campaign."""

from __future__ import annotations

import dataclasses
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from lsst.ctrl.bps import WmsStates

from .. import expressions
from ..errors import BadInputError, PluginError
from ..pool.schedd import Schedd
from ..pool.session import Session
from ..rundir.dagman.dagfile import read_dag
from ..rundir.info import read_info
from ..rundir.layout import find_layout
from ..rundir.many_runs.copies import distinct_from, leave_out_copies
from ..rundir.many_runs.run_tree import runs_below
from ..rundir.states.run_status import read_status
from . import constraints, ids, job_ads, run_lookup
from .run_names import RunName

# A schedd's clock may differ from ours.
_SECONDS_OF_OVERLAP = 600


class Unreadable(NamedTuple):
    """A run that could not be read, or a place that could not be searched for runs."""

    given: str
    """The id, path or campaign that led to it."""

    message: str


@dataclasses.dataclass(slots=True)
class FoundRuns:
    """The run directories that a search led to."""

    roots: list[Path] = dataclasses.field(default_factory=list)
    unreadable: list[Unreadable] = dataclasses.field(default_factory=list)
    notes: list[str] = dataclasses.field(default_factory=list)
    """Why there may be more runs than these, and which directories are copies."""

    is_single: bool = False
    """Whether the user gave just the id, the directory or the name of one run."""

    one_by_one: set[Path] = dataclasses.field(default_factory=set)
    """The runs that the user gave in such a way, and not as a part of a directory, a chain or a campaign."""

    directories: list[str] = dataclasses.field(default_factory=list)
    """The directories that were searched for runs."""

    names: list[RunName] = dataclasses.field(default_factory=list)
    """The names that may come to mean further runs."""


def as_unreadable(given: object, error: PluginError | OSError) -> Unreadable:
    """Return the record of an error that must not hide the other runs."""
    if isinstance(error, PluginError):
        return Unreadable(str(given), error.message)
    return Unreadable(str(given), f"Cannot read {error.filename or given}: {error.strerror}.")


def _add_runs_below(given: str, found: FoundRuns) -> bool:
    """Add the runs that a directory holds. Say whether it is such a directory, and not itself a run."""
    if not os.path.isdir(given):
        return False
    tree = runs_below(Path(given))
    top = Path(os.path.realpath(given))
    if top in tree.roots or top in tree.errors or not (tree.roots or tree.errors):
        return False
    found.directories.append(given)
    found.roots += tree.roots
    found.unreadable += [as_unreadable(path, error) for path, error in tree.errors.items()]
    return True


def _lost(job: run_lookup.FoundJob) -> Unreadable:
    directory = job_ads.run_directory(job.ad)
    message = (
        f"Run {job.ad['GlobalJobId']} can no longer be read in {directory}."
        " If it was moved, give the directory that now holds the runs."
    )
    return Unreadable(str(directory), message)


def _add_named(named: run_lookup.NamedRuns, found: FoundRuns) -> None:
    name = named.name
    found.roots += sorted(named.roots)
    found.notes += named.notes
    found.unreadable += map(_lost, named.lost)
    found.unreadable += [Unreadable(name.text, f"Runs may be missing. {each}") for each in named.doubts]
    if not named.is_complete:
        found.names.append(name)
    if not (named.lost or named.doubts or any(map(name.is_chain_of, named.roots.values()))):
        roots, _ = leave_out_copies(list(named.roots))
        found.one_by_one.update(roots if len(roots) == 1 else ())


def _queued_runs(
    session: Session, wanted: Sequence[ids.JobId], is_global: bool
) -> dict[ids.JobId, run_lookup.FoundJob | PluginError]:
    """Return the DAGMan jobs that some ids lead to, with one question for each schedd, or why that failed."""
    by_schedd: dict[str | None, list[ids.JobId]] = {}
    for each in wanted:
        if (each.schedd or not is_global) and not each.proc:  # Otherwise any schedd may have that id.
            by_schedd.setdefault(each.schedd, []).append(each)
    results: dict[ids.JobId, run_lookup.FoundJob | PluginError] = {}
    for name, some in by_schedd.items():
        condition = expressions.all_of(
            constraints.IS_RUN, expressions.any_of(*(each.constraint for each in some))
        )
        try:
            with Session(session) as own, session.off_the_clock():
                schedd = Schedd(own, name) if name else own.local()
                jobs = {job.ad["ClusterId"]: job for job in run_lookup.matches(schedd, condition, since=None)}
        except PluginError as error:
            results |= dict.fromkeys(some, error)
            continue
        for each in some:
            job = jobs.get(each.cluster)
            if job and (not each.submitted or job.ad["GlobalJobId"] == each.text):
                results[each] = job
    return results


def _find_given(session: Session, given: Sequence[str], is_global: bool, is_alone: bool) -> FoundRuns:
    found, errors = FoundRuns(), dict[str, PluginError]()
    wanted: dict[str, ids.JobId | RunName | Path | FoundRuns] = {}
    with session.off_the_clock():
        for each in dict.fromkeys(given):
            try:
                wanted[each] = below if _add_runs_below(each, below := FoundRuns()) else ids.parse(each)
            except PluginError as error:
                errors[each] = error
    job_ids = [each for each in wanted.values() if isinstance(each, ids.JobId)]
    queued = _queued_runs(session, job_ids, is_global) if len(job_ids) > 1 else {}
    names = [each for each in wanted.values() if isinstance(each, RunName)]
    named = dict(zip(names, run_lookup.find_named(session, names, is_global), strict=True))

    for each, meant in wanted.items():
        try:
            if isinstance(meant, FoundRuns):
                found.roots += meant.roots
                found.unreadable += meant.unreadable
                found.directories += meant.directories
            elif isinstance(meant, RunName):
                if not (named[meant].roots or named[meant].lost):
                    raise named[meant].error_for_none()
                _add_named(named[meant], found)
            else:
                job = queued.get(meant) if isinstance(meant, ids.JobId) else meant
                if isinstance(job, PluginError):
                    raise job
                root = run_lookup.directory_of(job or run_lookup.resolve(session, each, is_global), each)
                found.roots.append(root)
                found.one_by_one.add(root)
        except PluginError as error:
            errors[each] = error
    if is_alone and errors:
        raise errors[given[0]]
    found.unreadable += [as_unreadable(each, error) for each, error in errors.items()]
    found.is_single = is_alone and bool(found.one_by_one)
    return found


def _campaign_of(root: Path) -> str | None:
    layout = find_layout(root)
    info = read_info(layout.info)
    if info and "bps_campaign" in info.ad:
        return str(info.ad["bps_campaign"])
    return read_dag(layout.dag).attrs.get("bps_campaign")


def _keep_campaign(found: FoundRuns, campaign: str) -> set[str | None]:
    """Leave out the runs whose own files name another campaign, or none. Return the campaigns of all."""
    campaigns = {}
    for root in found.roots:
        try:
            campaigns[root] = _campaign_of(root)
        except (PluginError, OSError) as error:
            found.unreadable.append(as_unreadable(root, error))
        except ValueError as error:
            found.unreadable.append(Unreadable(str(root), f"Cannot read the DAG file in {root}: {error}"))
    found.roots = [root for root, name in campaigns.items() if name == campaign]
    return set(campaigns.values())


def _ask_for_campaign(schedd: Schedd, campaign: str, since: float) -> FoundRuns:
    """Return the runs of a campaign that one schedd knows, from its queue and its history since a time."""
    found = FoundRuns()
    wanted = f"bps_campaign =?= {expressions.string(campaign)}"
    jobs, _ = run_lookup.newest_attempts(schedd, wanted, since=None)  # These count even if the history fails.
    try:
        jobs, warnings = run_lookup.newest_attempts(schedd, wanted, since)
        found.notes += [
            f"{each} To find them all, also give the directory that holds the runs." for each in warnings
        ]
    except PluginError as error:
        found.unreadable.append(Unreadable(campaign, f"Finished runs may be missing. {error.message}"))
    for job in jobs:
        if run := run_lookup.run_of(job):
            found.roots.append(run.root)
        else:
            found.unreadable.append(_lost(job))
    return found


def _find_campaign(session: Session, campaign: str, is_global: bool, since: float = 0) -> FoundRuns:
    answers = session.ask(lambda schedd: _ask_for_campaign(schedd, campaign, since), is_global)
    found = FoundRuns()
    found.unreadable += [Unreadable(campaign, f"Runs may be missing. {each}") for each in answers.missing]
    for _, answer in answers.found:
        found.roots += answer.roots
        found.unreadable += answer.unreadable
        found.notes += answer.notes
    found.roots.sort()
    if not (found.roots or found.unreadable or since):
        names = ", ".join(schedd.name for schedd, _ in answers.found)
        hint = "" if is_global else " Add --global to ask every schedd."
        raise ids.NotFoundError(
            f"No run of the campaign {campaign!r} is in the queue of {names}, or in as much of its history as"
            f" it shows.{hint} For runs that the history has lost, also give the directory that holds them."
        )
    return found


def find_runs(given: Sequence[str], campaign: str | None, is_global: bool) -> FoundRuns:
    """Return the run directories that a user means, each of them once.

    The arguments and the errors are those of `~..analysis.open_runs`.
    """
    if campaign is not None and not campaign.strip():
        raise BadInputError("The name of the campaign is empty. Give the value of bps's setting 'campaign'.")
    with Session() as session:
        if given:
            found = _find_given(session, given, is_global, is_alone=len(given) == 1 and campaign is None)
        elif campaign is not None:
            found = _find_campaign(session, campaign, is_global)
        else:
            raise BadInputError("No run was given. Give runs, a directory that holds runs, or a campaign.")
    found.roots = list(dict.fromkeys(found.roots))
    if given and campaign is not None:
        campaigns = _keep_campaign(found, campaign)
        if not found.roots and not found.unreadable:
            others = ", ".join(sorted(repr(name) for name in campaigns if name)) or "none"
            raise BadInputError(
                f"None of these runs is in the campaign {campaign!r}. Their campaigns are: {others}."
            )
    if len(found.roots) > 1:
        found.roots, about_copies = leave_out_copies(found.roots)
        found.notes += about_copies
    found.unreadable = list(dict.fromkeys(found.unreadable))
    return found


def is_submitted(root: Path) -> bool:
    """Say whether a run is more than prepared."""
    try:
        return read_status(find_layout(root)).state is not WmsStates.UNREADY
    except (PluginError, OSError):
        return True  # Whoever reads it will say why that fails.


class LaterRuns:
    """Repeats a search, to find the runs that have been submitted since. Make it before that search.

    It reads no run that it has judged before, and only the new part of a schedd's history.

    Attributes
    ----------
    doubts : `list` [`str`]
        What the last search could not ask or read.
    """

    def __init__(self, given: Sequence[str], campaign: str | None, is_global: bool) -> None:
        self._asks_for_campaign, self._campaign, self._is_global = not given, campaign, is_global
        self._since = time.time() - _SECONDS_OF_OVERLAP
        self._left_out: set[Path] = set()
        self.doubts: list[str] = []

    def _search(self, first: FoundRuns) -> FoundRuns:
        found = FoundRuns()
        with Session() as session:
            if self._asks_for_campaign and self._campaign:
                try:
                    return _find_campaign(session, self._campaign, self._is_global, self._since)
                except PluginError as error:
                    found.unreadable.append(
                        Unreadable(self._campaign, f"Runs may be missing. {error.message}")
                    )
            for named in run_lookup.find_named(session, first.names, self._is_global, self._since):
                _add_named(named, found)
        for directory in first.directories:
            _add_runs_below(directory, found)
        return found

    def find(self, first: FoundRuns, known: Sequence[Path]) -> list[Path]:
        """Return the submitted runs that a search would find now, apart from some and their copies."""
        if first.is_single:
            return []
        start, judged = time.time(), {*known, *self._left_out}
        found = self._search(first)
        new = [root for root in dict.fromkeys(found.roots) if root not in judged and is_submitted(root)]
        found.roots = new
        if self._campaign is not None and not self._asks_for_campaign:
            _keep_campaign(found, self._campaign)
        self.doubts = [each.message for each in found.unreadable if each not in first.unreadable]
        if not self.doubts:
            self._since = start - _SECONDS_OF_OVERLAP
        later = distinct_from(found.roots, known)
        self._left_out |= {*new} - {*later} - {Path(each.given) for each in found.unreadable}
        return later
