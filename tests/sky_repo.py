"""A Butler repository with visits and patches on the sky, and real quantum graphs of made-up pipelines.

    longitude   0         1         2       40        41        42
    tract       |-------- 0 --------|       |-------- 1 --------|
    patch       |--- 0 ---|--- 1 ---|       |--- 0 ---|--- 1 ---|
    visit 1 (r)      d0       d1
    visit 2 (r)               d0     d1
    visit 3 (r)                               d0  d1
    visit 4 (r)                                         d0  d1
    visit 5 (g)    d0  d1

Each visit has one exposure, whose number is 100 more.
"""

from lsst.daf.butler import Butler, DatasetType
from lsst.pipe.base import PipelineGraph
from lsst.pipe.base.all_dimensions_quantum_graph_builder import AllDimensionsQuantumGraphBuilder
from lsst.pipe.base.tests.mocks import (
    DynamicConnectionConfig,
    DynamicTestPipelineTask,
    DynamicTestPipelineTaskConfig,
)
from lsst.sphgeom import ConvexPolygon, LonLat, UnitVector3d

LONGITUDES = {1: (0.5, 1.5), 2: (1.5, 2.2), 3: (40.3, 40.7), 4: (41.3, 41.7), 5: (0.3, 0.7)}
STORAGE = "StructuredDataDict"
# The dimensions of each dataset type. A task makes the type of its own name, and has the same dimensions.
DIMENSIONS = {
    "raw": "exposure detector",
    "image": "visit detector",
    "sky": "tract patch",
    "isr": "exposure detector",
    "night": "group",
    "calibrate": "visit detector",
    "summary": "visit",
    "refine": "visit detector",
    "warp": "visit tract patch",
    "coadd": "tract patch band",
    "table": "tract",
    "hips": "healpix3 band",
    "allsky": "healpix1",
    "total": "",
}


def box(west, east):
    corners = [(west, 10.0), (east, 10.0), (east, 10.5), (west, 10.5)]
    return ConvexPolygon([UnitVector3d(LonLat.fromDegrees(*each)) for each in corners])


def make_repo(path):
    """Return a Butler whose collection "in" has the types raw, image and sky. They have no files."""
    Butler.makeRepo(path)
    butler = Butler.from_config(path, writeable=True, run="in")
    insert = butler.registry.insertDimensionData
    insert("instrument", {"name": "Cam"})
    insert("skymap", {"name": "map", "hash": b"map"})

    def add(kind, **record):
        insert(kind, {"instrument": "Cam", **record})

    for band in "gr":
        add("physical_filter", name=f"{band}_1", band=band)
    for detector in range(2):
        add("detector", id=detector, full_name=str(detector))
    add("day_obs", id=1)
    for group in ("one", "it's"):
        add("group", name=group)
    for visit, centres in LONGITUDES.items():
        shared = {"physical_filter": "g_1" if visit == 5 else "r_1", "day_obs": 1}
        add("exposure", id=100 + visit, obs_id=str(visit), group="one" if visit < 3 else "it's", **shared)
        add("visit", id=visit, name=str(visit), region=box(centres[0] - 0.1, centres[1] + 0.1), **shared)
        add("visit_definition", visit=visit, exposure=100 + visit)
        for detector, at in enumerate(centres):
            add("visit_detector_region", visit=visit, detector=detector, region=box(at - 0.1, at + 0.1))
    for tract, west in enumerate([0, 40]):
        insert("tract", {"skymap": "map", "id": tract, "region": box(west, west + 2)})
        for patch in range(2):
            region = box(west + patch, west + patch + 1)
            cell = {"cell_x": patch, "cell_y": 0}
            insert("patch", {"skymap": "map", "tract": tract, "id": patch, "region": region, **cell})

    for name in ("raw", "image", "sky"):
        kind = DatasetType(name, DIMENSIONS[name].split(), STORAGE, universe=butler.dimensions)
        butler.registry.registerDatasetType(kind)
        butler.registry.insertDatasets(kind, butler.query_data_ids(kind.dimensions))
    return butler


def _connection(name, multiple):
    return DynamicConnectionConfig(
        dataset_type_name=name,
        dimensions=DIMENSIONS[name].split(),
        storage_class=STORAGE,
        mock_storage_class=False,
        multiple=multiple,
    )


def build_graph(butler, pipeline, query, **options):
    """Return the components of the graph for a pipeline such as "isr<raw calibrate<isr"."""
    tasks = PipelineGraph()
    for step in pipeline.split():
        label, *inputs = step.split("<")
        config = DynamicTestPipelineTaskConfig()
        config.dimensions = DIMENSIONS[label].split()
        for name in inputs:
            config.inputs[name] = _connection(name, multiple=True)
        config.outputs["out"] = _connection(label, multiple=False)
        tasks.add_task(label, DynamicTestPipelineTask, config)
    builder = AllDimensionsQuantumGraphBuilder(
        tasks, butler, where=query, input_collections=["in"], output_run="out", **options
    )
    return builder.finish(metadata={"data_query": query}, attach_datastore_records=False)
