"""Two tasks whose quanta end in each way that pipetask knows. The detector's name says how."""

import logging
import os
import signal
import time

from lsst.pipe.base import (
    AlgorithmError,
    AnnotatedPartialOutputsError,
    InvalidQuantumError,
    NoWorkFound,
    PipelineTask,
    PipelineTaskConfig,
    PipelineTaskConnections,
    RepeatableQuantumError,
    Struct,
)
from lsst.pipe.base.connectionTypes import Input, Output

ENDINGS = [
    "success",
    "raises",
    "chained",
    "silent",
    "partial",
    "no_work",
    "survives",
    "unprepared",
    "repeatable",
    "invalid",
    "segfault",
    "sigkill",
    "exits",
    "hangs",
    "wrapped",
]
DIMENSIONS = ("instrument", "exposure", "detector")
KIND = {"doc": "", "storageClass": "StructuredDataDict", "dimensions": DIMENSIONS}


class NoStarsError(RuntimeError):
    pass


class OperationalError(Exception):
    pass


class PsfError(AlgorithmError):
    @property
    def metadata(self):
        return {}


class FirstConnections(PipelineTaskConnections, dimensions=DIMENSIONS):
    image = Input(name="pixels", **KIND)
    out = Output(name="corrected", **KIND)


class SecondConnections(PipelineTaskConnections, dimensions=DIMENSIONS):
    image = Input(name="corrected", **KIND)
    out = Output(name="calibrated", **KIND)

    def adjustQuantum(self, inputs, outputs, label, data_id):  # noqa: N802
        if ENDINGS[data_id["detector"]] == "unprepared" and not inputs["image"][1]:
            raise LookupError("The calibration is not there")
        return super().adjustQuantum(inputs, outputs, label, data_id)


class FirstConfig(PipelineTaskConfig, pipelineConnections=FirstConnections):
    pass


class SecondConfig(PipelineTaskConfig, pipelineConnections=SecondConnections):
    pass


class First(PipelineTask):
    ConfigClass, _DefaultName = FirstConfig, "first"

    def __init__(self, **options):
        if "UNBUILDABLE" in os.environ:
            raise ValueError("The model file is damaged")
        super().__init__(**options)

    def run(self, image):
        self.log.info("Working on it")
        match ENDINGS[image["detector"]]:
            case "raises":
                raise NoStarsError("Only 3 objects passed the cuts")
            case "chained":
                try:
                    raise ConnectionRefusedError(111, "Connection refused")
                except OSError as error:
                    message = 'connection to server at "db1.example.org" failed\n\tIs it running?\n(See e3q8)'
                    raise OperationalError(message) from error
            case "silent":
                raise AssertionError
            case "wrapped":  # A message that starts with a line break, as one from C++ code may.
                raise RuntimeError('\n  File "src/Box.cc", line 12, in f()\n    The box is empty {0}\n')
            case "partial":
                try:
                    raise PsfError("Too few stars for a PSF")
                except PsfError as error:
                    raise AnnotatedPartialOutputsError.annotate(error, self, log=self.log) from error
            case "no_work" | "unprepared":
                raise NoWorkFound("Nothing overlaps")
            case "survives":
                try:
                    raise KeyError("flux")
                except KeyError:
                    logging.getLogger("lsst.first").exception("The fit failed; using the default")
            case "repeatable":
                raise RepeatableQuantumError("The matrix is singular")
            case "invalid":
                raise InvalidQuantumError("The connections disagree")
            case "segfault":
                os.kill(os.getpid(), signal.SIGSEGV)
            case "sigkill":
                os.kill(os.getpid(), signal.SIGKILL)
            case "exits":
                os.write(2, b"ERROR: the library gives up\n")
                os._exit(7)
            case "hangs":
                time.sleep(3600)
        return Struct(out=image)


class Second(PipelineTask):
    ConfigClass, _DefaultName = SecondConfig, "second"

    def run(self, image):
        return Struct(out=image)
