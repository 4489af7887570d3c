"""The names of a job's output and of its log. ``rundir/output_files.py`` finds the files again."""

from __future__ import annotations

from collections.abc import Mapping

from ..rundir.output_files import ERROR, OUTPUT, streamed_endings

# A schedd that is restarted forgets the starts of the last few minutes, but it still counts their exits.
# With the count of starts alone, the next try would overwrite the output of such a try.
_EARLIER_TRIES = "$$([max({NumJobStarts?:0,NumJobCompletions?:0})])"


def output_commands(others: Mapping[str, str], overwrite: bool = False) -> dict[str, str]:
    """Return the submit commands ``output``, ``error`` and ``log``.

    Parameters
    ----------
    others : `~collections.abc.Mapping` [`str`, `str`]
        The job's other commands. If they have HTCondor stream standard output
        or standard error, each gets a file, or they would overwrite each other.
    overwrite : `bool`, optional
        Whether all tries write to one file.

    Returns
    -------
    commands : `dict` [`str`, `str`]
        The commands.
    """
    job = "$(JOB).$(Cluster)"
    stem = job if overwrite else f"{job}.{_EARLIER_TRIES}"
    error_ending = ERROR if streamed_endings(others) else OUTPUT
    return {"output": stem + OUTPUT, "error": stem + error_ending, "log": f"{job}.log"}
