"""Submitting a new run, through bps, for the quanta that a run has left.

1. Lock the run, and make sure that it has stopped and has no rescue yet.
2. Ask the Butler what is missing, and build the graph and the settings for that.
3. Note in the run's journal where the rescue is going to be.
4. Have ``bps submit`` submit it. bps shares the lock, which so lasts even if this process is killed.
5. Note that it was submitted.
"""

from __future__ import annotations

import contextlib
import dataclasses
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml

from lsst.ctrl.bps import WmsStates
from lsst.pipe.base import Instrument
from lsst.pipe.base.quantum_graph import PredictedQuantumGraphComponents

from ..analysis.opening import open_run
from ..analysis.quanta.config_override import ConfigOverride
from ..analysis.quanta.quanta_list import (
    QuantumSummary,
    RunQuanta,
    awaiting_butler,
    is_missing,
    read_run_quanta,
)
from ..conventions import FINAL_LABEL
from ..errors import BadInputError, PluginError, UnreachableError
from ..files import write_text
from ..lookup import run_lookup
from ..lookup.lock import locked
from ..manage import restart
from ..manage.report.run_messages import restart_command
from ..pool.session import Session
from ..rundir.journal.changes import read_journal
from ..rundir.journal.journal_file import JOURNAL
from ..rundir.journal.rescues import record_rescue, record_rescued, was_submitted
from ..rundir.layout import find_layout, quantum_graph_files
from ..rundir.private_files import read_shell_variables
from ..rundir.run import Run
from ..rundir.saved_config import read_settings
from ..rundir.states.run_status import read_status
from ..shell_words import shell_word
from .rescue_settings import (
    check_rescue_settings,
    has_newer_pipeline,
    renamed,
    rescue_environment,
    rescue_settings,
)

_WORK_DIRECTORY = "rescue.tmp"
_TRANSFER = "butler transfer-from-graph {} {} --register-dataset-types --update-output-chain"
_BPS = (sys.executable, "-P", "-u", "-c", "from lsst.ctrl.bps.cli.bps import main; main()")


@dataclasses.dataclass(frozen=True, slots=True)
class RescueRequest:
    """What the user wants of a rescue."""

    overrides: Sequence[ConfigOverride]
    settings: Sequence[tuple[str, Any]]
    patience: float


@dataclasses.dataclass(frozen=True, slots=True)
class Plan:
    """A rescue that is ready to be submitted."""

    run: Run
    left: list[QuantumSummary]
    graph: PredictedQuantumGraphComponents
    graph_file: Path
    directory: Path
    submit_file: str
    """Its text."""

    variables: dict[str, str] = dataclasses.field(repr=False)
    overruled: list[str]
    """The variables whose values are those of the run's submission, and not those of this shell."""

    has_newer_pipeline: bool


def how_to_register(found: RunQuanta) -> str:
    """Return what a user can do to bring the finished outputs of a stopped run into the Butler."""
    run = found.run
    if any(job.state in (WmsStates.FAILED, WmsStates.DELETED) for job in run.final_jobs):
        return (
            f"To run only its final job, run: bps-htcondor retry {shell_word(run.path)} --label {FINAL_LABEL}"
        )
    command = _TRANSFER.format(shell_word(found.graph.path), shell_word(found.repository))
    return f"If you removed them on purpose, submit a new run. Otherwise bring them in with: {command}"


def _refuse_if_live(run: Run) -> None:
    path = shell_word(run.path)
    if run.state is WmsStates.UNREADY:
        raise BadInputError(f"The run has not been submitted. To submit it, run: {restart_command(run)}")
    if run.status.is_live and not run.is_dagman_gone:
        raise BadInputError(
            "The run has not ended, so it is not known what it will leave. Repeat this command when it has."
            f" To wait for that, run: bps-htcondor watch {path}\n"
            f"To end it now, run: bps cancel --id {path}"
        )


def _read_quanta(run: Run, patience: float) -> RunQuanta:
    """Return the quanta of a run whose finished outputs are all in the Butler, or raise."""
    if not quantum_graph_files(run.path):
        raise BadInputError(
            f"{run.path} has no quantum graph, so there are no quanta to rescue. To run its unfinished jobs"
            f" again, run: {restart_command(run)}"
        )
    found = read_run_quanta(run, patience)
    if found.doubt:
        raise UnreachableError(f"Nothing was submitted, because it is not known what is left. {found.doubt}")
    if waiting := awaiting_butler(found):
        raise BadInputError(
            f"Nothing was submitted, because the outputs of {len(waiting):,} of the run's finished quanta"
            " have not reached the Butler, and a rescue takes its inputs from there."
            f" {how_to_register(found)}"
        )
    return found


def _plan(run: Run, request: RescueRequest) -> Plan:
    # No other command needs the builder of graphs, so none is to wait for its import.
    from ..analysis.quanta.rescue_graph import build_rescue_graph

    found = _read_quanta(run, request.patience)
    left = {quantum: each for quantum, each in found.quanta.items() if is_missing(each)}
    if not left:
        raise BadInputError(
            f"There is nothing to rescue: all {len(found.quanta):,} quanta are in the Butler."
        )
    saved = read_settings(run.path)
    if not saved:
        raise BadInputError(
            f"The run's settings are not known: {run.path} lacks the _config.yaml that bps saves."
        )

    timestamp = Instrument.makeCollectionTimestamp()
    output_run = renamed(found.graph.header.output_run, timestamp)
    directory = run.path.with_name(renamed(run.path.name, timestamp))
    graph_file = run.path / _WORK_DIRECTORY / f"{output_run.replace('/', '_')}.qg"
    jobs = {each.job for each in left.values()}
    settings = rescue_settings(
        saved,
        read_journal(run.path).tunes.values(),
        request.settings,
        repository=found.repository,
        output_run=output_run,
        directory=directory,
        files=[graph_file, graph_file.with_name(JOURNAL)],
        labels={job.node.label for job in run.jobs if job.node.name in jobs},
    )
    variables, overruled = rescue_environment(saved, read_shell_variables(run.path), os.environ)
    if request.settings:  # The others have passed these checks before.
        check_rescue_settings(settings, variables)
    graph = build_rescue_graph(found, left, output_run, request.overrides)
    text = yaml.safe_dump(settings, sort_keys=False, width=sys.maxsize)
    is_edited = has_newer_pipeline(saved, variables, found.graph.path)
    return Plan(run, list(left.values()), graph, graph_file, directory, text, variables, overruled, is_edited)


def _submit(plan: Plan, lock: int, show: Callable[[str], None]) -> int:
    root, work = plan.run.path, plan.graph_file.parent
    if os.path.lexists(plan.directory):
        raise BadInputError(f"Nothing was submitted, because {plan.directory} exists. Repeat this command.")
    shutil.rmtree(work, ignore_errors=True)  # A command that was killed has left it.
    work.mkdir()
    try:
        plan.graph.write(plan.graph_file)
        record_rescued(work, root, plan.run.status.id)
        write_text(work / "rescue.yaml", plan.submit_file)
        record_rescue(root, plan.directory, is_submitted=False)
        with subprocess.Popen(
            [*_BPS, "submit", work / "rescue.yaml"],
            cwd=plan.variables["PWD"],
            env=plan.variables,
            pass_fds=[lock],
            stdout=subprocess.PIPE,
            text=True,
            errors="surrogateescape",
        ) as bps:
            for line in bps.stdout or ():
                show(line.rstrip("\n"))
    finally:
        shutil.rmtree(work, ignore_errors=True)
    if was_submitted(plan.directory):
        with contextlib.suppress(OSError):  # The rescue is under way, and the first line leads to it.
            record_rescue(root, plan.directory, is_submitted=True)
    return bps.returncode


@contextlib.contextmanager
def rescuing(
    given: object, is_global: bool, request: RescueRequest, is_dry_run: bool
) -> Iterator[tuple[Plan, Callable[[Callable[[str], None]], int]]]:
    """Give a ``with`` block the plan for a run's rescue, and the function that submits it.

    That function takes one that shows each line that bps prints, and returns bps's
    exit code. Unless this is a dry run, the run is locked.
    """
    with Session() as session, contextlib.ExitStack() as stack:
        root = run_lookup.to_directory(session, given, is_global)
        try:
            lock = -1 if is_dry_run else stack.enter_context(locked(session, root))
            with session.off_the_clock():
                run = open_run(root)
            _refuse_if_live(run)
            if not is_dry_run:
                restart.refuse_if_queued(session, root, read_status(find_layout(root)))
            restart.refuse_if_rescued(root)
            with session.off_the_clock():
                plan = _plan(run, request)
            yield plan, lambda show: _submit(plan, lock, show)
        except OSError as error:
            raise PluginError(
                f"Cannot rescue {root}: {error}. When that is fixed, repeat this command."
            ) from None
