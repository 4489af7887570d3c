"""Two tasks that fail in three ways on four quanta, for as long as the files in $FAULTS exist."""

import os
import time
from pathlib import Path

from ending_tasks import DIMENSIONS, KIND

from lsst.pipe.base import PipelineTask, PipelineTaskConfig, PipelineTaskConnections, Struct
from lsst.pipe.base.connectionTypes import Input, Output

FAULTS = ("stale", "stars", "matcher", "slow")
SLOW_DETECTOR = 3


class NoStarsError(RuntimeError):
    pass


class MatcherFailure(RuntimeError):
    pass


def lasts(fault):
    return Path(os.environ["FAULTS"], fault).exists()


class IsrConnections(PipelineTaskConnections, dimensions=DIMENSIONS):
    image = Input(name="pixels", **KIND)
    out = Output(name="corrected", **KIND)


class CalibrateConnections(PipelineTaskConnections, dimensions=DIMENSIONS):
    image = Input(name="corrected", **KIND)
    out = Output(name="calibrated", **KIND)


class IsrConfig(PipelineTaskConfig, pipelineConnections=IsrConnections):
    pass


class CalibrateConfig(PipelineTaskConfig, pipelineConnections=CalibrateConnections):
    pass


class Isr(PipelineTask):
    ConfigClass, _DefaultName = IsrConfig, "isr"

    def run(self, image):
        while image["detector"] == SLOW_DETECTOR and lasts("slow"):
            Path(os.environ["FAULTS"], "working").touch()
            time.sleep(0.2)
        if (image["exposure"], image["detector"]) == (102, 2) and lasts("stale"):
            raise OSError(116, "Stale file handle")
        return Struct(out=image)


class Calibrate(PipelineTask):
    ConfigClass, _DefaultName = CalibrateConfig, "calibrateImage"

    def run(self, image):
        where = image["exposure"], image["detector"]
        if where in ((101, 0), (102, 1)) and lasts("stars"):
            raise NoStarsError(f"Only {sum(where)} objects passed the cuts")
        if where == (103, 1) and lasts("matcher"):
            raise MatcherFailure("No matches found")
        return Struct(out=image)
