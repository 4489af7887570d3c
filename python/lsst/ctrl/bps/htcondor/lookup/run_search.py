"""Finding many runs: by their ids and paths, below a directory, or by the name of their campaign."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from .. import expressions
from ..errors import BadInputError, PluginError
from ..pool.schedd import Schedd
from ..pool.session import Session
from ..rundir.dagman.dagfile import read_dag
from ..rundir.info import read_info
from ..rundir.layout import find_layout
from ..rundir.many_runs.copies import leave_out_copies
from ..rundir.many_runs.run_tree import runs_below
from . import ids, job_ads, run_lookup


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
    """Whether the user gave just the id or the directory of one run."""


def failure(given: object, error: PluginError | OSError) -> Unreadable:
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
    found.roots += tree.roots
    found.unreadable += [failure(path, error) for path, error in tree.errors.items()]
    return True


def _find_given(session: Session, given: Sequence[str], everywhere: bool, is_alone: bool) -> FoundRuns:
    found = FoundRuns()
    for each in dict.fromkeys(given):
        with session.off_the_clock():
            if _add_runs_below(each, found):
                continue
        found.is_single = is_alone
        try:
            found.roots.append(run_lookup.to_directory(session, each, everywhere))
        except PluginError as error:
            if is_alone:
                raise
            found.unreadable.append(failure(each, error))
    return found


def _campaign_of(root: Path) -> str | None:
    layout = find_layout(root)
    info = read_info(layout.info)
    if info and "bps_campaign" in info.ad:
        return str(info.ad["bps_campaign"])
    return read_dag(layout.dag).attrs.get("bps_campaign")


def _keep_campaign(found: FoundRuns, campaign: str) -> None:
    """Leave out the runs whose own files name another campaign, or none."""
    campaigns = {}
    for root in found.roots:
        try:
            campaigns[root] = _campaign_of(root)
        except (PluginError, OSError) as error:
            found.unreadable.append(failure(root, error))
        except ValueError as error:
            found.unreadable.append(Unreadable(str(root), f"Cannot read the DAG file in {root}: {error}"))
    found.roots = [root for root, name in campaigns.items() if name == campaign]
    if not found.roots and not found.unreadable:
        others = ", ".join(sorted({repr(name) for name in campaigns.values() if name})) or "none"
        raise BadInputError(
            f"None of these runs is in the campaign {campaign!r}. Their campaigns are: {others}."
        )


def _ask_for_campaign(schedd: Schedd, campaign: str) -> FoundRuns:
    """Return the runs of a campaign that one schedd knows, from its queue and all of its history."""
    found = FoundRuns()
    wanted = f"bps_campaign =?= {expressions.string(campaign)}"
    jobs, _ = run_lookup.newest_attempts(schedd, wanted, since=None)  # These count even if the history fails.
    try:
        jobs, warnings = run_lookup.newest_attempts(schedd, wanted, since=0)
        found.notes += [
            f"{each} To find them all, also give the directory that holds the runs." for each in warnings
        ]
    except PluginError as error:
        found.unreadable.append(Unreadable(campaign, f"Finished runs may be missing. {error.message}"))
    for job in jobs:
        if run := run_lookup.run_of(job):
            found.roots.append(run.root)
            continue
        directory = job_ads.run_directory(job.ad)
        message = (
            f"Run {job.ad['GlobalJobId']} can no longer be read in {directory}."
            " If it was moved, give the directory that now holds the campaign's runs."
        )
        found.unreadable.append(Unreadable(str(directory), message))
    return found


def _find_campaign(session: Session, campaign: str, everywhere: bool) -> FoundRuns:
    answers = session.ask(lambda schedd: _ask_for_campaign(schedd, campaign), everywhere)
    found = FoundRuns()
    found.unreadable += [Unreadable(campaign, f"Runs may be missing. {each}") for each in answers.missing]
    for _, answer in answers.found:
        found.roots += answer.roots
        found.unreadable += answer.unreadable
        found.notes += answer.notes
    found.roots.sort()
    if not found.roots and not found.unreadable:
        names = ", ".join(schedd.name for schedd, _ in answers.found)
        hint = "" if everywhere else " Add --global to ask every schedd."
        raise ids.NotFoundError(
            f"No run of the campaign {campaign!r} is in the queue of {names}, or in as much of its history as"
            f" it shows.{hint} For runs that the history has lost, also give the directory that holds them."
        )
    return found


def find_runs(given: Sequence[str], campaign: str | None, everywhere: bool) -> FoundRuns:
    """Return the run directories that a user means, each of them once.

    The arguments and the errors are those of `~..analysis.open_runs`.
    """
    if campaign is not None and not campaign.strip():
        raise BadInputError("The name of the campaign is empty. Give the value of bps's setting 'campaign'.")
    with Session() as session:
        if given:
            found = _find_given(session, given, everywhere, is_alone=len(given) == 1 and campaign is None)
        elif campaign is not None:
            found = _find_campaign(session, campaign, everywhere)
        else:
            raise BadInputError("No run was given. Give runs, a directory that holds runs, or a campaign.")
    found.roots = list(dict.fromkeys(found.roots))
    if given and campaign is not None:
        _keep_campaign(found, campaign)
    if not found.is_single:
        found.roots, about_copies = leave_out_copies(found.roots)
        found.notes += about_copies
    found.unreadable = list(dict.fromkeys(found.unreadable))
    return found
