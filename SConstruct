# -*- python -*-
import runpy

from lsst.sconsUtils import scripts, state

# Left alone, sconsUtils names the version after the commit. `scons version=...` still wins.
if "version" not in state.env:
    state.env["version"] = runpy.run_path("python/lsst/ctrl/bps/htcondor/_version.py")["__version__"]

# sconsUtils writes bin/bps-htcondor from [project.scripts] in pyproject.toml. The directories are
# named because it would install only those that exist before the build.
scripts.BasicSConstruct(
    "ctrl_bps_htcondor",
    disableCc=True,
    versionModuleName=None,
    subDirList=["bin", "python", "ups"],
    defaultTargets=("python", "tests"),
)
