"""Whether a restart would hide the results of another run's rescue, in the same output chain."""

from __future__ import annotations

import contextlib
from pathlib import Path

from lsst.pipe.base.quantum_graph import PredictedQuantumGraphComponents

from ..errors import BadInputError, PluginError
from ..rundir.graph_file import graph_file, read_components, repository_name
from ..rundir.journal.rescues import read_rescues, was_submitted
from ..shell_words import shell_word


def _rescues_beside(root: Path) -> list[Path]:
    """Return the submitted rescues in a run's parent directory, where bps puts all runs of a chain."""
    rescues = []
    with contextlib.suppress(OSError):
        for path in sorted(root.parent.iterdir()):
            with contextlib.suppress(OSError):  # It is no run, or someone else's.
                if path != root and read_rescues(path).rescued and was_submitted(path):
                    rescues.append(path)
    return rescues


def _destination(graph: PredictedQuantumGraphComponents) -> tuple[str, str | None]:
    return repository_name(graph.header.metadata.get("butler_argument", "")), graph.header.output


def _quanta(graph: PredictedQuantumGraphComponents) -> set[tuple[object, ...]]:
    return {(task, *each.data_coordinate) for task, own in graph.thin_graph.quanta.items() for each in own}


def refuse_if_hiding_a_rescue(root: Path) -> None:
    """Raise if a later rescue has some of a run's quanta, and the same output chain."""
    if not (rescues := _rescues_beside(root)):
        return
    try:
        own = read_components(graph_file(root))
    except PluginError:  # Its final job can then bring nothing into a chain either.
        return
    for rescue in rescues if own.header.output else ():
        try:
            other = read_components(graph_file(rescue))
        except PluginError:
            continue
        is_in_front = (
            _destination(other) == _destination(own) and other.header.timestamp > own.header.timestamp
        )
        if is_in_front and (shared := _quanta(own) & _quanta(other)):
            raise BadInputError(
                f"Nothing was changed, because the later rescue {rescue} has {len(shared):,} of this run's"
                f" quanta. This run's results would go in front of that one's in {own.header.output}, and"
                " hide them. Submit a new run for anything that is still missing. To see what is, run:"
                f" bps-htcondor quanta {shell_word(root.parent)}"
            )
