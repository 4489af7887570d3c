"""A variant of the sample pipeline in which one detector fails or waits while a file exists."""

import os
import time
from pathlib import Path

import yaml

from lsst.ctrl.bps.htcondor.sandbox.pipeline_tasks import MeasureConfig, MeasureConnections, MeasureTask
from lsst.pex.config import Field


class ObstructedConfig(MeasureConfig, pipelineConnections=MeasureConnections):
    fail_while = Field[str]("Fail if this file exists.", default="")
    wait_while = Field[str]("Wait for as long as this file exists.", default="")


class ObstructedTask(MeasureTask):
    ConfigClass = ObstructedConfig

    def run(self, image):
        if image["detector"] == self.config.detector:
            while os.path.exists(self.config.wait_while):
                time.sleep(0.2)
            if os.path.exists(self.config.fail_while):
                raise RuntimeError(f"Failing because {self.config.fail_while} exists.")
        return super().run(image)


def obstruct(submit_yaml, monkeypatch, fail_while="", wait_while=""):
    """Put the task above in the pipeline that `write_submit_yaml` wrote, and let jobs import it."""
    path = submit_yaml.with_name("pipeline.yaml")
    pipeline = yaml.safe_load(path.read_text())
    measure = pipeline["tasks"]["measure"]
    measure["class"] = f"{__name__}.ObstructedTask"
    measure["config"] |= {"fail_while": str(fail_while), "wait_while": str(wait_while)}
    path.write_text(yaml.safe_dump(pipeline, sort_keys=False))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
