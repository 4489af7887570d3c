"""The names of a job's output and of its log. ``rundir/output_files.py`` finds the files again."""

from __future__ import annotations

from ..rundir.output_files import ERROR, OUTPUT

# A schedd that is restarted forgets the starts of the last few minutes, but it still counts their exits.
# With the count of starts alone, the next try would overwrite the output of such a try.
_EARLIER_TRIES = "$$([max({NumJobStarts?:0,NumJobCompletions?:0})])"


def output_commands(*, overwrite: bool = False, is_streamed: bool = False) -> dict[str, str]:
    """Return the submit commands ``output``, ``error`` and ``log``.

    Parameters
    ----------
    overwrite : `bool`, optional
        Whether all tries write to one file.
    is_streamed : `bool`, optional
        Whether HTCondor streams standard output or standard error. In one
        file, the two would then overwrite each other.

    Returns
    -------
    commands : `dict` [`str`, `str`]
        The commands.
    """
    job = "$(JOB).$(Cluster)"
    stem = job if overwrite else f"{job}.{_EARLIER_TRIES}"
    return {"output": stem + OUTPUT, "error": stem + (ERROR if is_streamed else OUTPUT), "log": f"{job}.log"}
