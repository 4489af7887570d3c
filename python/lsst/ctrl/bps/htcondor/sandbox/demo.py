"""Run a real pipeline through ``bps submit`` on a private pool, and check what comes out."""

from __future__ import annotations

__all__ = ["run_demo"]

import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import click

from ..errors import PluginError
from . import pipeline
from .daemons import find_daemons
from .job_watcher import JobHistory, watch
from .ordinary_user import become_ordinary_user
from .pool import PrivatePool

_COMMAND_SECONDS = 180
_RUN_SECONDS = 420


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
        directory = _fresh_directory(directory)
        with _sigterm_as_interrupt():
            _demonstrate(directory, release)
    except (PluginError, OSError) as error:
        click.secho(f"The demo failed: {error}", fg="red", err=True)
        return 1
    except KeyboardInterrupt:
        click.echo("\nInterrupted. The pool has been stopped.", err=True)
        return 130
    return 0


def _demonstrate(directory: Path, release: str | None) -> None:
    """Start a pool, run the pipeline on it and check the outcome, telling each step."""
    say = partial(_say, time.monotonic())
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
            jobs = watch(run, lambda line: say(f"  {line}"), _RUN_SECONDS)
            say(f"bps report --id {run.relative_to(directory)}")
            report = bps("report", "--id", str(run))
            click.echo(f"\n{report}")
            _check(report, jobs, repo)
        finally:
            click.echo(f"The run directory is {run}")


def _check(report: str, jobs: list[JobHistory], repo: Path) -> None:
    """Raise unless the run succeeded, a job climbed the memory ladder, and the result is right."""
    # SUCCEEDED is also the heading of a column, so look for it in the run's own row.
    if not any("SUCCEEDED" in words[:2] for words in map(str.split, report.splitlines())):
        raise PluginError("bps does not report the run as SUCCEEDED.")
    _passed("The run SUCCEEDED.")

    job = next((job for job in jobs if job.held_for_memory), None)
    if job is None:
        raise PluginError("No job was stopped for using too much memory, though one should have been.")
    if not (job.succeeded and job.memory[-1] > job.memory[0]):
        raise PluginError(f"{job.name} ran out of memory, and did not then succeed with more.")
    _passed(f"{job.name} ran out of memory with {job.memory[0]} MiB, and succeeded with {job.memory[-1]}.")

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


@contextmanager
def _sigterm_as_interrupt() -> Iterator[None]:
    """Treat SIGTERM like Ctrl-C for a while, so that the pool is stopped in good order."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def _say(start: float, message: str) -> None:
    """Print a message, with the seconds since ``start``."""
    click.echo(f"[{time.monotonic() - start:3.0f} s] {message}")


def _passed(message: str) -> None:
    """Print the outcome of a check that passed."""
    click.secho(message, fg="green")
