"""The tasks of the sample pipeline: measure each detector, then add the measurements up."""

from __future__ import annotations

__all__ = ["CombineTask", "MeasureTask"]

import os
import re
import signal
from pathlib import Path
from typing import Any

from lsst.pex.config import Field
from lsst.pipe.base import PipelineTask, PipelineTaskConfig, PipelineTaskConnections, Struct
from lsst.pipe.base.connectionTypes import Input, Output

_PER_DETECTOR = ("instrument", "detector")
_STORAGE = "StructuredDataDict"


class MeasureConnections(PipelineTaskConnections, dimensions=_PER_DETECTOR):
    """One detector's pixels in, its flux out."""

    image = Input(name="image", storageClass=_STORAGE, dimensions=_PER_DETECTOR)
    flux = Output(name="flux", storageClass=_STORAGE, dimensions=_PER_DETECTOR)


class MeasureConfig(PipelineTaskConfig, pipelineConnections=MeasureConnections):
    """A way to make one detector need more memory than the others."""

    detector = Field[int]("The detector that needs more memory.", default=0)
    allocate = Field[int]("How many MiB of extra memory to use.", default=0)


class MeasureTask(PipelineTask):
    """Add up one detector's pixels."""

    ConfigClass = MeasureConfig
    _DefaultName = "measure"
    config: MeasureConfig

    def run(self, image: dict[str, Any]) -> Struct:
        """Return the sum of the pixels as ``flux``."""
        if image["detector"] == self.config.detector and self.config.allocate:
            _use_memory(self.config.allocate)
        return Struct(flux={"value": sum(image["pixels"])})


class CombineConnections(PipelineTaskConnections, dimensions=("instrument",)):
    """Every detector's flux in, their total out."""

    fluxes = Input(name="flux", storageClass=_STORAGE, dimensions=_PER_DETECTOR, multiple=True)
    total = Output(name="total", storageClass=_STORAGE, dimensions=("instrument",))


class CombineConfig(PipelineTaskConfig, pipelineConnections=CombineConnections):
    """Nothing to set."""


class CombineTask(PipelineTask):
    """Add up the fluxes of all detectors."""

    ConfigClass = CombineConfig
    _DefaultName = "combine"

    def run(self, fluxes: list[dict[str, int]]) -> Struct:
        """Return the sum of the fluxes as ``total``."""
        return Struct(total={"value": sum(flux["value"] for flux in fluxes)})


def _use_memory(mebibytes: int) -> None:
    """Fill memory, and die of SIGKILL if that does not fit the job's slot.

    At a site, the kernel would kill the job in that way. The private pool has
    no cgroups with which to do so, and looks at a job only every five minutes.
    """
    ballast = b"\x01" * (mebibytes << 20)
    machine_ad = os.environ.get("_CONDOR_MACHINE_AD")
    if machine_ad:
        slot = re.search(r"^Memory = (\d+)$", Path(machine_ad).read_text(), re.MULTILINE)
        if slot and int(slot[1]) <= mebibytes:
            os.kill(os.getpid(), signal.SIGKILL)
    del ballast
