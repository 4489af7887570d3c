"""ClassAd expressions that excuse a job for dying with its glidein.

When Slurm ends a glidein, it sends SIGTERM to the job and to HTCondor's daemons at the same moment.
If the daemons notice their own signal first, they report an eviction, which costs the job nothing.
If they notice the job's death first, they report that it died of signal 15. Which happens is
chance, so the second must cost nothing either: no retry, and no step up the memory ladder.

Something else may send SIGTERM to every try, and that job must not run for ever. So only the first
few such deaths are excused, and later ones are treated like any other signal.

The schedd does not count these deaths. We have it record our own counts at each start, in the way
that ``ladder_expressions.py`` explains.
"""

from __future__ import annotations

import signal

EXCUSED_SIGTERMS = 3
"""How many deaths by SIGTERM cost a job nothing."""

# Job attributes that only these expressions use.
_SIGTERMS = "bps_sigterms"
_OTHER_EXITS = "bps_other_exits"

_EXITS = "(NumJobCompletions ?: 0)"


def _last_exit_was_sigterm() -> str:
    """Return whether the job's latest exit was a death by SIGTERM.

    For example, it is true of signal 15, and of the exit code 143 by which a shell reports that.
    """
    number = signal.SIGTERM.value
    return f"(ExitBySignal =?= true ? ExitSignal =?= {number} : ExitCode =?= {128 + number})"


def remember_at_start(expression: str) -> str:
    """Return a value that makes the schedd record ``expression`` at each start.

    For example, ``a = "$$([1 + 1])"`` gives ``MATCH_EXP_a = "2"``.
    """
    return f'"$$([{expression}])"'


def at_last_start(attribute: str, before_first: str = "0") -> str:
    """Return the value that an attribute had when the job last started, or else ``before_first``.

    A job's exit is judged by its shadow, the process that looks after it on the submit machine. In
    the shadow's copy of the ad, ``a_at_start`` has become the number itself, and ``MATCH_EXP_a_at_start``
    may be one start behind. In the schedd's ad, only the latter is a number.
    """
    in_shadow = f"int({attribute}_at_start)"
    in_schedd = f"int(MATCH_EXP_{attribute}_at_start ?: {before_first})"
    return f"(isInteger({in_shadow}) ? {in_shadow} : {in_schedd})"


def _sigterms() -> str:
    """Return how many of the job's tries have died of SIGTERM.

    At most one exit has come since the last start. If the latest exit was by SIGTERM, the count of
    other exits still stands, and if it was not, the count of SIGTERMs does. For example, the result
    is 2 after three exits, if the latest was by SIGTERM and one other exit was known at the start.
    """
    all_but_the_others = f"{_EXITS} - {at_last_start(_OTHER_EXITS)}"
    return f"{_last_exit_was_sigterm()} ? {all_but_the_others} : {at_last_start(_SIGTERMS)}"


def excused_exits() -> str:
    """Return how many of the job's exits are no failures. For example, it is 3 after five SIGTERMs."""
    return f"min({{{_SIGTERMS}, {EXCUSED_SIGTERMS}}})"


def last_exit_is_excused() -> str:
    """Return whether the job has just died of SIGTERM, and has not done so too often."""
    return f"({_last_exit_was_sigterm()} && {_SIGTERMS} <= {EXCUSED_SIGTERMS})"


def has_exited_since_start() -> str:
    """Return whether the job's latest try has ended by itself."""
    return f"{_EXITS} > {at_last_start(_SIGTERMS)} + {at_last_start(_OTHER_EXITS)}"


def sigterm_commands() -> dict[str, str]:
    """Return the submit commands that keep the counts which the other expressions read."""
    return {
        f"My.{_SIGTERMS}": _sigterms(),
        f"My.{_OTHER_EXITS}": f"{_EXITS} - {_SIGTERMS}",
        f"My.{_SIGTERMS}_at_start": remember_at_start(_SIGTERMS),
        f"My.{_OTHER_EXITS}_at_start": remember_at_start(_OTHER_EXITS),
    }
