"""Run a real pipeline through ``bps submit`` on a private pool, and check what comes out."""

from __future__ import annotations

import os
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import click

from ..errors import PluginError
from ..polling import poll
from ..rundir.events.job_records import Outcome
from ..rundir.reader import RunReader
from ..rundir.run import Job, Run
from . import pipeline
from .daemons import find_daemons
from .ordinary_user import become_ordinary_user
from .pool import PrivatePool

_COMMAND_SECONDS = 180
_RUN_SECONDS = 420
_QUANTUM_ID = re.compile(r"^[0-9a-f-]{36}_")


def run_demo(directory: Path | None, release: str | None = None) -> int:
    """Run the demo, and return its exit code. For root, this first starts the process again.

    Parameters
    ----------
    directory : `pathlib.Path` or `None`
        Where to work; by default, a new temporary directory. If it holds anything, the demo works
        in a new directory inside it. Everything is left there to be looked at.
    release : `str`, optional
        Which HTCondor to run, as for `find_daemons`.
    """
    try:
        become_ordinary_user()
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # So the pool is stopped in good order.
        _demonstrate(_fresh_directory(directory), release)
    except (PluginError, OSError) as error:
        click.secho(f"The demo failed: {error}", fg="red", err=True)
        return 1
    except KeyboardInterrupt:
        click.echo("\nInterrupted. The pool has been stopped.", err=True)
        return 130
    return 0


def _demonstrate(directory: Path, release: str | None) -> None:
    """Start a pool, run the pipeline on it and check the outcome, telling each step."""
    start = time.monotonic()

    def say(message: str) -> None:
        click.echo(f"[{time.monotonic() - start:3.0f} s] {message}")

    say(f"Working in {directory}")
    daemons = find_daemons(release)
    version = ".".join(str(number) for number in daemons.version())
    say(f"Starting a private pool of HTCondor {version}")
    with PrivatePool(directory / "pool", daemons=daemons) as pool:
        bps = partial(_bps, directory, pool)
        say(f"Creating a Butler repository with {pipeline.DETECTORS} detectors")
        repo = pipeline.create_repo(directory)
        submit_yaml = pipeline.write_submit_yaml(directory, repo, overuse_memory=True)
        say(f"bps submit {submit_yaml.name}")
        bps("submit", submit_yaml.name)
        (run,) = (directory / "submit").iterdir()
        try:
            say(f"Submitted. Detector {pipeline.ODD_DETECTOR} needs more memory than it asks for.")
            ended = _watch(run, say)
            say(f"bps report --id {run.relative_to(directory)}")
            report = bps("report", "--id", str(run))
            click.echo(f"\n{report}")
            _check(report, ended, repo)
        finally:
            click.echo(f"The run directory is {run}")


def _short_name(job: Job) -> str:
    return _QUANTUM_ID.sub("", job.node.node).rstrip("_")


def _history(job: Job) -> Iterator[tuple[int, str]]:
    """Yield what has happened to a job so far, each with the number of the try."""
    for number, each in enumerate(job.tries, 1):
        yield number, f"running in a slot of {each.slot_memory} MiB"
        if each.outcome is Outcome.OUT_OF_MEMORY:
            yield number, "ran out of memory, and was killed"
        elif each.exit:
            yield number, "done" if each.exit.is_success else "failed"
    if job.hold and not job.hold.is_out_of_memory:
        yield len(job.tries), f"held: {job.hold.reason}"
    if job.removal:
        yield len(job.tries), "removed"


def _watch(root: Path, say: Callable[[str], None]) -> Run:
    """Tell what the jobs of a run do, and return the run once it has ended."""
    reader = RunReader(root, with_tries=True)
    told = set()

    def tell_news() -> bool:
        run = reader.read()
        for job in run.jobs:
            for number, news in _history(job):
                if (job.node.key, number, news) not in told:
                    told.add((job.node.key, number, news))
                    say(f"  {_short_name(job):<14}{news}")
        return run.status.is_over

    if not poll(tell_news, seconds=_RUN_SECONDS, pause=0.25):
        raise PluginError(f"The run did not end within {_RUN_SECONDS} seconds.")
    return reader.read()


def _check(report: str, run: Run, repo: Path) -> None:
    """Raise unless the run succeeded, a job climbed the memory ladder, and the result is right."""
    # SUCCEEDED is also the heading of a column, so look for it in the run's own row.
    if not any("SUCCEEDED" in words[:2] for words in map(str.split, report.splitlines())):
        raise PluginError("bps does not report the run as SUCCEEDED.")
    _passed("The run SUCCEEDED.")

    job = next((job for job in run.jobs for each in job.tries if each.outcome is Outcome.OUT_OF_MEMORY), None)
    if job is None:
        raise PluginError("No job was killed for using too much memory, though one should have been.")
    name, first, last = _short_name(job), job.tries[0].slot_memory or 0, job.tries[-1].slot_memory or 0
    if job.tries[-1].outcome is not Outcome.SUCCEEDED or last <= first:
        raise PluginError(f"{name} ran out of memory, and did not then succeed with more.")
    _passed(f"{name} ran out of memory with {first} MiB, and succeeded with {last}.")

    result = pipeline.read_result(repo)
    if result != pipeline.EXPECTED_RESULT:
        raise PluginError(f"The total in the Butler is {result}, and should be {pipeline.EXPECTED_RESULT}.")
    _passed(f"The total in the Butler is {result}, as it should be.")


def _bps(directory: Path, pool: PrivatePool, *arguments: str) -> str:
    """Run a bps command against the pool, keep its log, and return what it printed."""
    log = directory / f"bps-{arguments[0]}.log"
    try:
        with log.open("w") as stderr:
            return subprocess.run(
                [pipeline.find_script("bps"), *arguments],
                cwd=directory,
                env=os.environ | pool.env | {"BPS_WMS_SERVICE_CLASS": pipeline.SERVICE_CLASS},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=stderr,
                text=True,
                timeout=_COMMAND_SECONDS,
                check=True,
            ).stdout
    except subprocess.SubprocessError as error:
        timed_out = isinstance(error, subprocess.TimeoutExpired)
        what = f"took more than {_COMMAND_SECONDS} seconds" if timed_out else "failed"
        tail = "\n".join(log.read_text(errors="replace").splitlines()[-15:])
        raise PluginError(f"bps {arguments[0]} {what}. The end of {log}:\n{tail}") from error


def _fresh_directory(directory: Path | None) -> Path:
    """Return the directory if it is empty, and otherwise a new one."""
    if directory is not None:
        directory.mkdir(parents=True, exist_ok=True)
        if not any(directory.iterdir()):
            return directory.resolve()
    return Path(tempfile.mkdtemp(prefix="bps-htcondor-demo-", dir=directory)).resolve()


def _passed(message: str) -> None:
    """Print the outcome of a check that passed."""
    click.secho(message, fg="green")
