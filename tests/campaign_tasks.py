"""The tasks of a campaign in two steps. Their configuration makes single quanta fail, wait or find no work.

A quantum is named by its exposure and detector, so 1021 is detector 1 of exposure 102.
"""

import os
import time

from ending_tasks import DIMENSIONS, KIND

from lsst.pex.config import Field, ListField
from lsst.pipe.base import NoWorkFound, PipelineTask, PipelineTaskConfig, PipelineTaskConnections, Struct
from lsst.pipe.base.connectionTypes import InitInput, InitOutput, Input, Output, PrerequisiteInput

DICT = {"doc": "", "storageClass": "StructuredDataDict"}
EXPOSURE = ("instrument", "exposure")


class FaultyConfig(PipelineTaskConfig, pipelineConnections=PipelineTaskConnections):
    failing = ListField[int]("The quanta that raise an exception.", default=[])
    without_work = ListField[int]("The quanta that find no work.", default=[])
    waiting = ListField[int]("The quanta that write the file below, and wait while it exists.", default=[])
    wait_file = Field[str]("That file.", default="")


class FaultyTask(PipelineTask):
    def misbehave(self, image):
        number = 10 * image["exposure"] + image["detector"]
        if number in self.config.failing:
            raise RuntimeError("Too few stars passed the cuts")
        if number in self.config.without_work:
            raise NoWorkFound("The image is blank")
        if number in self.config.waiting:
            open(self.config.wait_file, "w").close()
            while os.path.exists(self.config.wait_file):
                time.sleep(0.2)


class IsrConnections(PipelineTaskConnections, dimensions=DIMENSIONS):
    image = Input(name="pixels", **KIND)
    bias = PrerequisiteInput(name="bias", dimensions=("instrument", "detector"), **DICT)
    schema = InitOutput(name="schema", **DICT)
    out = Output(name="corrected", **KIND)
    mask = Output(name="mask", **KIND)

    def __init__(self, *, config):
        if not config.use_bias:
            del self.bias
        if not config.write_mask:
            del self.mask


class IsrConfig(FaultyConfig, pipelineConnections=IsrConnections):
    use_bias = Field[bool]("Whether to read the bias.", default=False)
    write_mask = Field[bool]("Whether to write a mask.", default=False)


class Isr(FaultyTask):
    ConfigClass, _DefaultName = IsrConfig, "isr"
    schema = {"version": 1}  # noqa: RUF012

    def run(self, image, bias=None):
        self.misbehave(image)
        return Struct(out=image | (bias or {}), mask={})


class CalibrateConnections(PipelineTaskConnections, dimensions=DIMENSIONS):
    schema = InitInput(name="schema", **DICT)
    image = Input(name="corrected", **KIND)
    out = Output(name="calibrated", **KIND)


class CalibrateConfig(FaultyConfig, pipelineConnections=CalibrateConnections):
    pass


class Calibrate(FaultyTask):
    ConfigClass, _DefaultName = CalibrateConfig, "calibrate"

    def __init__(self, *, initInputs, **others):  # noqa: N803
        super().__init__(**others)
        self.schema = initInputs["schema"]

    def run(self, image):
        self.misbehave(image)
        return Struct(out=image | self.schema)


class SummarizeConnections(PipelineTaskConnections, dimensions=EXPOSURE):
    images = Input(name="calibrated", multiple=True, **KIND)
    out = Output(name="summary", dimensions=EXPOSURE, **DICT)


class SummarizeConfig(PipelineTaskConfig, pipelineConnections=SummarizeConnections):
    pass


class Summarize(PipelineTask):
    ConfigClass, _DefaultName = SummarizeConfig, "summarize"

    def run(self, images):
        return Struct(out={"detectors": sorted(each["detector"] for each in images)})


class RefineConnections(PipelineTaskConnections, dimensions=DIMENSIONS):
    image = Input(name="calibrated", **KIND)
    summary = Input(name="summary", dimensions=EXPOSURE, **DICT)
    out = Output(name="refined", **KIND)


class RefineConfig(FaultyConfig, pipelineConnections=RefineConnections):
    pass


class Refine(FaultyTask):
    ConfigClass, _DefaultName = RefineConfig, "refine"

    def run(self, image, summary):
        self.misbehave(image)
        return Struct(out=image | summary)


class TabulateConnections(PipelineTaskConnections, dimensions=("instrument",)):
    images = Input(name="refined", multiple=True, **KIND)
    out = Output(name="catalog", dimensions=("instrument",), **DICT)


class TabulateConfig(PipelineTaskConfig, pipelineConnections=TabulateConnections):
    pass


class Tabulate(PipelineTask):
    ConfigClass, _DefaultName = TabulateConfig, "tabulate"

    def run(self, images):
        return Struct(out={"rows": sorted([each["exposure"], *each["detectors"]] for each in images)})
