"""A Butler repository with one small image for each exposure and detector, and a run on it."""

import yaml
from ending_tasks import DIMENSIONS
from support import command

from lsst.ctrl.bps.htcondor.sandbox.pipeline import write_submit_yaml
from lsst.daf.butler import Butler, DatasetType

TASKS = {"isr": "clustered_tasks.Isr", "calibrateImage": "clustered_tasks.Calibrate"}


def make_repo(path, exposures, detector_names):
    """Put the images into the collection ``raw``, as the dataset type ``pixels``."""
    Butler.makeRepo(path)
    with Butler.from_config(path, writeable=True, run="raw") as butler:
        instrument = {"name": "Cam", "class_name": "lsst.pipe.base.tests.simpleQGraph.SimpleInstrument"}
        butler.registry.insertDimensionData("instrument", instrument)
        pixels = DatasetType("pixels", DIMENSIONS, "StructuredDataDict", universe=butler.dimensions)
        butler.registry.registerDatasetType(pixels)

        def add(kind, **record):
            butler.registry.insertDimensionData(kind, {"instrument": "Cam", **record})

        add("physical_filter", name="r_57", band="r")
        add("day_obs", id=20260101)
        add("group", name="g")
        for detector, name in enumerate(detector_names):
            add("detector", id=detector, full_name=name)
        for exposure in exposures:
            add(
                "exposure",
                id=exposure,
                obs_id=str(exposure),
                physical_filter="r_57",
                day_obs=20260101,
                group="g",
            )
            for detector in range(len(detector_names)):
                where = {"exposure": exposure, "detector": detector}
                butler.put(where, "pixels", instrument="Cam", **where)


def submit_clustered(directory, where="instrument='Cam'", **settings):
    """Submit the tasks of clustered_tasks.py, with a job for each detector. Return the run's directory."""
    make_repo(directory / "repo", [101, 102, 103], "abcd")
    submit_yaml = write_submit_yaml(
        directory,
        directory / "repo",
        requestMemory=1024,
        numberOfRetries=0,
        clusterAlgorithm="lsst.ctrl.bps.quantum_clustering_funcs.dimension_clustering",
        cluster={"step1": {"pipetasks": ",".join(TASKS), "dimensions": "detector"}},
        payload={"inCollection": "raw", "output": "result", "dataQuery": where},
        **settings,
    )
    (directory / "pipeline.yaml").write_text(yaml.safe_dump({"description": "sample", "tasks": TASKS}))
    command("bps", "submit", submit_yaml, cwd=directory)
    [run] = (directory / "submit").iterdir()
    return run
