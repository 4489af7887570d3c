"""Submitting a DAG exactly once.

A submission can arrive although the call fails: the reply may be lost, or a
frozen schedd may take the job when it thaws. So the job carries a unique
token, and we look for that token before we repeat the call or report a refusal.
"""

from __future__ import annotations

import logging
import time
import uuid
from collections.abc import Mapping
from pathlib import Path

from ..errors import PluginError, UnreachableError
from ..text import printable_line
from .dagman_starter import Dagman
from .environment import lost_by_getenv
from .faults import QueueFull, Transient
from .schedd import Ad, Schedd, left_before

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
        self._since = left_before(time.time() - _CLOCK_SKEW)

        self._may_have_arrived = False
        """Whether an earlier call failed without an answer from the schedd."""

    def find(self, end: float) -> Ad | None:
        """Return the job's ad from the queue or, as a DAG can end at once, from the history."""
        search = {"constraint": f'{_TOKEN_ATTRIBUTE} == "{self._token}"', "projection": [], "evaluate": True}
        ads = self._schedd.call_once("query", end, **search)
        if not ads:
            ads = self._schedd.call_once("history", end, match=1, since=self._since, **search)
        return ads[0] if ads else None

    def _find_earlier(self, end: float) -> Ad | None:
        """Return the job's ad if a call whose outcome we do not know brought it there."""
        try:
            return self.find(end)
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
            return self.find(min(end, time.monotonic() + _SECONDS_TO_CHECK_A_REFUSAL))
        except (Transient, PluginError):
            # Whoever may not submit often may not look either.
            return None

    def send(self, end: float) -> Ad:
        """Send the job unless it is there already, and return its ad. This is safe to repeat."""
        if self._may_have_arrived and (found := self._find_earlier(end)):
            return found
        try:
            sent, remarks = self._schedd.call_once("submit", end, **self._request)
        except QueueFull:
            raise
        except Transient:
            self._may_have_arrived = True
            raise
        except PluginError:
            if found := self._find_after_refusal(end):
                return found
            raise
        for remark in remarks:
            _LOG.warning("A warning from %s: %s", self._schedd, printable_line(remark))
        return dict(sent)


def submit_dag(schedd: Schedd, dag: Path, dagman: Dagman, settings: Mapping[str, str]) -> Ad:
    """Submit a DAG exactly once, with the variables of this process.

    Parameters
    ----------
    schedd : `Schedd`
        The schedd to submit to.
    dag : `pathlib.Path`
        The DAG file.
    dagman : `Dagman`
        The DAGMan to run it.
    settings : `~collections.abc.Mapping` [`str`, `str`]
        The result of `environment.set_up_for_submission`.

    Returns
    -------
    ad : `dict`
        The ad of the DAGMan job. If the schedd took the job but does not show
        it, this is the ad as it was sent, which has no ``GlobalJobId``.

    Raises
    ------
    DeniedError
        Raised if the schedd refused the job, or the user's credentials could not
        be stored. The job is not in the queue.
    BadInputError
        Raised if HTCondor cannot make a job of the DAG.
    UnreachableError
        Raised if it is not known whether the job arrived.
    CannotWrite
        Raised if the submit file of the DAGMan job cannot be written.
    """
    request = {
        "dag": dag,
        "dagman": dagman.program,
        "variables": dict(dagman.variables),
        "settings": settings,
        "left_out": list(lost_by_getenv()),
    }
    submission = _Submission(schedd, request)
    ad = schedd.guard.retrying(str(schedd), submission.send)
    try:
        # A schedd that keeps no history forgets a DAG that ended at once.
        return schedd.guard.retrying(str(schedd), submission.find) or ad
    except PluginError as error:
        _LOG.warning("The run was submitted, but its job could not be looked up. %s", error.message)
        return ad
