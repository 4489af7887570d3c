"""A small Butler repository, and the files that run the sample pipeline on it through bps."""

from __future__ import annotations

import os
import shlex
import shutil
import sysconfig
from pathlib import Path
from typing import Any

import yaml

from lsst.ctrl.bps import BPS_DEFAULTS
from lsst.daf.butler import Butler, Config, DatasetType, MissingCollectionError, MissingDatasetTypeError

from ..errors import PluginError
from . import pipeline_tasks

SERVICE_CLASS = "lsst.ctrl.bps.htcondor.HTCondorService"

DETECTORS = 4
ODD_DETECTOR = 2
"""The detector that can be made to need more memory."""

REQUEST_MEMORY = 640
"""What a task's job first asks for, in MiB. A job needs about a quarter of it."""

_PIXELS = 100
EXPECTED_RESULT = (DETECTORS * _PIXELS) * (DETECTORS * _PIXELS + 1) // 2
"""The pixels of all detectors are the numbers from 1 to n, so their sum is known beforehand."""

_INSTRUMENT = "INSTRU"
_INSTRUMENT_CLASS = "lsst.pipe.base.tests.simpleQGraph.SimpleInstrument"
_INPUT = "sample/input"
_OUTPUT = "sample/output"
_COMMANDS = (
    ".createQuantumGraph",
    ".runQuantumCommand",
    ".pipetask.pipetaskInit.runQuantumCommand",
    ".finalJob.command1",
)


def create_repo(directory: Path) -> Path:
    """Create ``directory/repo`` with one image for each detector, and return its path."""
    repo = directory.resolve() / "repo"
    Butler.makeRepo(repo.as_uri())
    with Butler.from_config(repo.as_uri(), run=_INPUT) as butler:
        registry = butler.registry
        registry.insertDimensionData(
            "instrument", {"name": _INSTRUMENT, "class_name": _INSTRUMENT_CLASS, "detector_max": DETECTORS}
        )
        registry.registerDatasetType(
            DatasetType("image", ("instrument", "detector"), "StructuredDataDict", universe=butler.dimensions)
        )
        for detector in range(DETECTORS):
            registry.insertDimensionData(
                "detector", {"instrument": _INSTRUMENT, "id": detector, "full_name": f"D{detector}"}
            )
            image = {"detector": detector, "pixels": [detector * _PIXELS + n + 1 for n in range(_PIXELS)]}
            butler.put(image, "image", instrument=_INSTRUMENT, detector=detector)
    return repo


def write_submit_yaml(
    directory: Path,
    repo: Path,
    *,
    overuse_memory: bool = False,
    **overrides: Any,
) -> Path:
    """Write the pipeline and the file for ``bps submit``, and return the path of the latter.

    Parameters
    ----------
    directory : `pathlib.Path`
        Where the files go. Each run's directory will be ``directory/submit/<timestamp>``.
    repo : `pathlib.Path`
        A repository from `create_repo`.
    overuse_memory : `bool`, optional
        Make `ODD_DETECTOR` use more than `REQUEST_MEMORY`, but less than twice as much.
    **overrides
        Settings for bps, merged section by section into those written here.
    """
    directory = directory.resolve()
    directory.mkdir(parents=True, exist_ok=True)
    _write_pipeline(directory / "pipeline.yaml", overuse_memory)
    # bps puts these two on command lines as they are. As URIs they hold no spaces.
    settings = {
        "wmsServiceClass": SERVICE_CLASS,
        "pipelineYaml": (directory / "pipeline.yaml").as_uri(),
        "payload": {
            "payloadName": "sample",
            "butlerConfig": repo.resolve().as_uri(),
            "inCollection": _INPUT,
            "output": _OUTPUT,
            "dataQuery": f"instrument = '{_INSTRUMENT}'",
        },
        "submitPath": f"{directory}/submit/{{timestamp}}",
        "project": "sandbox",
        "campaign": "sample",
        "computeSite": "sandbox",
        "templateDataId": "{detector}",
        "requestMemory": REQUEST_MEMORY,
        "finalJob": {"requestCpus": 1, "requestMemory": 1024},
    }
    config, defaults = Config(settings), Config(BPS_DEFAULTS)
    for key in _COMMANDS:
        config[key] = _with_full_path(defaults[key])
    config.update(overrides)
    path = directory / "submit.yaml"
    path.write_text(yaml.safe_dump(config.toDict(), sort_keys=False))
    return path


def read_result(repo: Path) -> int | None:
    """Return the total that the pipeline has put in the repository, or `None` if there is none."""
    with Butler.from_config(repo.resolve().as_uri()) as butler:
        try:
            ref = butler.find_dataset("total", instrument=_INSTRUMENT, collections=_OUTPUT)
        except (MissingCollectionError, MissingDatasetTypeError):
            return None
        return None if ref is None else int(butler.get(ref)["value"])


def find_script(name: str) -> str:
    """Return the path of a command such as ``bps``, even if our environment is not activated."""
    path = shutil.which(name, path=os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()]))
    if path is None:
        raise PluginError(f"Cannot find the command {name}, in this Python environment or on PATH.")
    return path


def _write_pipeline(path: Path, overuse_memory: bool) -> None:
    """Write the pipeline's definition, which names its two tasks."""
    measure = {"detector": ODD_DETECTOR, "allocate": REQUEST_MEMORY if overuse_memory else 0}
    pipeline = {
        "description": "Measure each detector, then add the measurements up.",
        "instrument": _INSTRUMENT_CLASS,
        "tasks": {
            "measure": {"class": f"{pipeline_tasks.__name__}.MeasureTask", "config": measure},
            "combine": {"class": f"{pipeline_tasks.__name__}.CombineTask"},
        },
    }
    path.write_text(yaml.safe_dump(pipeline, sort_keys=False))


def _with_full_path(command: str) -> str:
    """Return one of bps's default commands so that it needs no activated environment, and no EUPS."""
    program, _, arguments = command.partition(" ")
    path = shlex.quote(find_script(os.path.basename(program)))
    # bps takes a job's executable to end at the first space, whatever the quotes say.
    start = path if path.startswith("/") else f"/usr/bin/env {path}"
    if "-qbb " not in arguments:  # A shell splits these commands, and the path may have spaces.
        arguments = arguments.replace("{qgraphFile}", '"{qgraphFile}"')
    return f"{start} {arguments}"
