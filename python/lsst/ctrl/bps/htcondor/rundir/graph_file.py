"""The quantum graph that bps has put in a run's directory."""

from __future__ import annotations

import urllib.parse
import uuid
from collections.abc import Collection
from pathlib import Path

from lsst.pipe.base import QuantumGraph
from lsst.pipe.base.pipeline_graph import TaskImportMode
from lsst.pipe.base.quantum_graph import PredictedQuantumGraph, PredictedQuantumGraphComponents

from ..errors import PluginError
from .layout import quantum_graph_files


def graph_file(root: Path) -> Path:
    """Return the quantum graph in a run's directory. Raise `PluginError` if there is not just one."""
    paths = quantum_graph_files(root)
    if len(paths) != 1:
        raise PluginError(f"{root} has {len(paths) or 'no'} quantum graphs.")
    return paths.pop()


def read_components(path: Path, quanta: Collection[uuid.UUID] | None = ()) -> PredictedQuantumGraphComponents:
    """Read a quantum graph. No repository is asked, and no task is imported.

    By default only the quanta and their order are read, which is quick. Given some
    quanta, only their datasets are read. Given `None`, everything is.

    Raises
    ------
    lsst.ctrl.bps.htcondor.PluginError
        Raised if the graph cannot be read.
    """
    try:
        if path.suffix == ".qgraph":
            old = QuantumGraph.loadUri(path, nodes=quanta or None)
            return PredictedQuantumGraphComponents.from_old_quantum_graph(old)
        with PredictedQuantumGraph.open(path, import_mode=TaskImportMode.DO_NOT_IMPORT) as reader:
            if quanta is None:
                reader.read_all()
            elif quanta:
                reader.read_execution_quanta(quanta)
            else:
                reader.read_thin_graph()
            return reader.components
    except Exception as error:  # Each layer of the format has errors of its own.
        raise PluginError(f"Cannot read {path}: {str(error).rstrip('.')}.") from error


def repository_name(setting: str) -> str:
    """Return one spelling for a Butler repository, whether its directory, its file or its URI was given."""
    if setting.startswith("file://"):
        setting = urllib.parse.unquote(setting.removeprefix("file://"))
    return setting.removesuffix("/butler.yaml").rstrip("/")
