"""Releasing a DAGMan so that it starts at once."""

from __future__ import annotations

from ... import expressions
from ...lookup import job_ads
from ...pool.schedd import Schedd
from ...pool.session import Session

_SECONDS_TO_EXIT = 30.0


def end_cool_down(session: Session, schedd: Schedd, dagmans: str) -> None:
    """Let the held or idle DAGMan jobs that meet a condition start as soon as they are free to.

    Since HTCondor 25.10, the schedd takes the exit of a held DAGMan for a
    failure, and waits five minutes before it starts that job again. It sets
    the end of that wait when the DAGMan exits, so we must not clear it sooner.
    """
    still_exiting = expressions.all_of(dagmans, f"JobStatus == {job_ads.HELD}", "CurrentHosts > 0")
    session.wait_until(lambda: not schedd.query(still_exiting, ["ClusterId"], limit=1), _SECONDS_TO_EXIT, 0.5)
    schedd.edit(expressions.all_of(dagmans, "JobCoolDownExpiration > 0"), "JobCoolDownExpiration", "0")
