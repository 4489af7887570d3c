"""Submitting a DAG exactly once.

A submission can arrive although the call fails: the reply may be lost, or a
frozen schedd may take the job when it thaws. So the job carries a unique
token, and we look for that token before we repeat the call or report a refusal.
"""

from __future__ import annotations

import logging
import os
import subprocess
import time
import uuid
from collections.abc import Mapping
from pathlib import Path

from ..errors import PluginError, UnreachableError
from ..shell_words import shell_word
from ..text import printable
from . import environment, environment_file
from .faults import QueueFull, Transient
from .schedd import Ad, Schedd, left_before

GETENV_SETTING = "DAGMAN_MANAGER_JOB_APPEND_GETENV"
"""The setting that says which of the shell's variables DAGMan gets: ``TRUE`` for all, or a list."""

_TOKEN_ATTRIBUTE = "bps_submit_token"

_CLOCK_SKEW = 3600
"""By how many seconds the schedd's clock may be behind ours."""

_SECONDS_TO_CHECK_A_REFUSAL = 10.0

_LOG = logging.getLogger(__name__)


class _Submission:
    """One DAG on its way to a schedd."""

    def __init__(self, schedd: Schedd, request: Ad) -> None:
        self._schedd = schedd
        self._token = uuid.uuid4().hex
        self._request = request | {"commands": {f"My.{_TOKEN_ATTRIBUTE}": f'"{self._token}"'}}
        self._start = time.time()

        self._may_have_arrived = False
        """Whether an earlier call failed without an answer from the schedd."""

        self.receipt: Ad | None = None
        """The worker's answer, once the schedd has said that it took the job."""

    def _find(self, end: float) -> Ad | None:
        """Return the job's ad from the queue or, as a DAG can end at once, from the history."""
        search: Ad = {
            "constraint": f'{_TOKEN_ATTRIBUTE} == "{self._token}"',
            "projection": [],
            "address": None,
            "evaluate": True,
        }
        ads = self._schedd.call_once("query", end, **search)
        if not ads:
            since = left_before(self._start - _CLOCK_SKEW)
            ads = self._schedd.call_once("history", end, match=1, since=since, **search)
        return ads[0] if ads else None

    def _find_earlier(self, end: float) -> Ad | None:
        """Return the job's ad if a call whose outcome we do not know brought it there."""
        if not self._may_have_arrived:
            return None
        try:
            return self._find(end)
        except PluginError as error:
            raise UnreachableError(f"Cannot tell whether the submission arrived. {error.message}") from None

    def _find_after_refusal(self, end: float) -> Ad | None:
        """Return the job's ad if it is there although the last call seemed to be refused.

        An earlier call may have got through since we looked. Or the bindings
        may have stumbled over the reply to a call that succeeded.
        """
        if self._may_have_arrived:
            return self._find_earlier(end)
        try:
            return self._find(min(end, time.monotonic() + _SECONDS_TO_CHECK_A_REFUSAL))
        except (Transient, PluginError):
            # Whoever may not submit often may not look either.
            return None

    def _send(self, end: float) -> Ad | None:
        """Send the job. Return its ad if it turns out to be there although the call failed."""
        try:
            self.receipt = self._schedd.call_once("submit", end, **self._request)
        except QueueFull:
            raise
        except Transient:
            self._may_have_arrived = True
            raise
        except PluginError:
            ad = self._find_after_refusal(end)
            if ad is None:
                raise
            return ad
        return None

    def advance(self, end: float) -> Ad:
        """Do whatever remains to be done, and return the job's ad. This is safe to repeat."""
        if self.receipt is None:
            ad = self._find_earlier(end) or self._send(end)
            if ad:
                return ad
        assert self.receipt
        # A schedd that keeps no history forgets a DAG that ended at once.
        return self._find(end) or dict(self.receipt["ad"])


def _warn_of_variables(left_out: Mapping[str, str], settings: Mapping[str, str]) -> None:
    """Name the variables that the user wants the jobs to have, and that they will not get."""
    getenv = settings.get(GETENV_SETTING, "")
    wanted = {name: reason for name, reason in left_out.items() if environment.is_selected(name, getenv)}
    if wanted:
        _LOG.warning("%s", environment.warning(wanted))


def _refresh_environment_file(root: Path, settings: Mapping[str, str]) -> tuple[set[str], dict[str, str]]:
    """Call `environment_file.refresh`, and turn its failure into a message."""
    try:
        return environment_file.refresh(root, settings, settings.get(GETENV_SETTING, ""))
    except (OSError, subprocess.TimeoutExpired) as error:
        raise PluginError(
            f"Nothing was submitted, as your shell's variables could not be set up in {root}: {error}."
            f" When that is fixed, run: bps restart --id {shell_word(root)}"
        ) from None


def submit_dag(schedd: Schedd, dag: Path, settings: Mapping[str, str]) -> Ad:
    """Submit a DAG exactly once, with the variables of this process.

    Parameters
    ----------
    schedd : `Schedd`
        The schedd to submit to.
    dag : `pathlib.Path`
        The DAG file.
    settings : `~collections.abc.Mapping` [`str`, `str`]
        The settings in the DAG's configuration file.

    Returns
    -------
    ad : `dict`
        The ad of the DAGMan job. If the schedd took the job but does not show
        it, this is the ad as it was sent, which has no ``GlobalJobId``.

    Raises
    ------
    DeniedError
        Raised if the schedd refused the job. It is not in the queue.
    BadInputError
        Raised if HTCondor cannot make a job of the DAG.
    UnreachableError
        Raised if it is not known whether the job arrived.
    PluginError
        Raised if the run's environment file cannot be written.
    """
    left_out = environment.obstacles(os.environ)
    in_file: set[str] = set()
    if environment_file.is_used(dag.parent):
        in_file, further_settings = _refresh_environment_file(dag.parent, settings)
        settings = {**settings, **further_settings}
    _warn_of_variables({name: left_out[name] for name in left_out.keys() - in_file}, settings)
    submission = _Submission(schedd, {"dag": str(dag), "settings": settings, "left_out": list(left_out)})
    try:
        ad = schedd.guard.retrying(str(schedd), submission.advance)
    except PluginError as error:
        if submission.receipt is None:
            raise
        _LOG.warning("The run was submitted, but its job could not be looked up. %s", error.message)
        ad = dict(submission.receipt["ad"])
    if submission.receipt:
        for remark in submission.receipt["warnings"]:
            _LOG.warning("A warning from %s: %s", schedd, printable(" ".join(remark.split())))
    return ad
