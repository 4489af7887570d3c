"""Packing the monitor's modules into the one file that travels with a run's jobs."""

from importlib import resources

_STAY_HERE = ("__init__.py", "packing.py", "portable_patterns.py")

# The texts stay in memory, so a module can still be loaded when the job has deleted the file.
_LOADER = """
class Loader:
    def find_spec(self, name, path, target=None):
        return type(sys.__spec__)(name, self, is_package=True) if name in SOURCES else None

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        module.__package__ = "bps_monitor"
        exec(compile(SOURCES[module.__name__], module.__name__, "exec"), vars(module))


sys.meta_path.insert(0, Loader())
if __name__ == "__main__":
    from bps_monitor.monitor import main

    main()
"""


def packed_monitor() -> str:
    """Return a Python program that holds the monitor's modules, and compiles each when it is imported."""
    lines = ["# The monitor of lsst.ctrl.bps.htcondor.", "import sys", "", 'SOURCES = {"bps_monitor": ""}']
    for file in sorted(resources.files(__package__).iterdir(), key=lambda file: file.name):
        if file.name.endswith(".py") and file.name not in _STAY_HERE:
            text = file.read_text(encoding="utf-8")
            lines.append(f'SOURCES["bps_monitor.{file.name.removesuffix(".py")}"] = {text!a}')
    return "\n".join([*lines, "", _LOADER])
