"""Which runs a run name or an output collection means.

By bps's defaults, the output chain ``u/me/x`` has the run collection
``u/me/x/20260101T000000Z``. That run's name is ``u_me_x_20260101T000000Z``, and
its directory is ``submit/u/me/x/20260101T000000Z``. No job's ad has a collection.
So we look for runs whose name or directory suggests it, and go by their saved settings.
"""

from __future__ import annotations

import dataclasses
import re
from pathlib import Path

from .. import expressions
from ..rundir.info import read_info
from ..rundir.layout import find_layout
from ..rundir.saved_config import read_collections

SUBMIT_DIRECTORY = Path("submit")
"""Where bps puts runs by default, below the current directory."""

_ENDS_IN_A_TIMESTAMP = re.compile(r"[/_][0-9]{8}T[0-9]{6}Z\Z")


def name_of_run(root: Path) -> str:
    """Return the name of the run in a directory, without reading its DAG."""
    layout = find_layout(root)
    info = read_info(layout.info)
    return str((info and info.ad.get("bps_run")) or layout.dag.stem)


@dataclasses.dataclass(frozen=True, slots=True)
class RunName:
    """What may be the name of a run, its run collection or its output chain."""

    text: str

    @property
    def _as_name(self) -> str:
        return self.text.replace("/", "_")

    @property
    def constraint(self) -> str:
        """The condition that the DAGMan job of each run which it `means` meets, as others may."""
        start = expressions.string(self._as_name)
        in_path = expressions.string(f"/{re.escape(self.text)}(/|$)")
        return expressions.any_of(
            f"substr(bps_run, 0, size({start})) =?= {start}", f"regexp({in_path}, Iwd) =?= true"
        )

    @property
    def directory(self) -> Path:
        """The directory below which its runs are, if they were submitted from here with bps's defaults."""
        return SUBMIT_DIRECTORY / self.text if "/" in self.text else SUBMIT_DIRECTORY

    def means(self, name: str, root: Path, has_files: bool = True) -> bool:
        """Say whether it means the run that has a name and a directory, whose files may be gone."""
        if name == self.text:
            return True
        if not (name.startswith(self._as_name) or f"/{self.text}/" in f"{root}/"):
            return False
        if has_files and (collections := read_collections(root)):
            return self.text in collections
        # The name alone will not do, since u/me/a_b and u/me/a/b give the same.
        collection = f"{self.text}/{root.name}" if _ENDS_IN_A_TIMESTAMP.match(f"/{root.name}") else self.text
        return any(
            str(root).endswith(f"/{each}") and name == each.replace("/", "_")
            for each in (self.text, collection)
        )

    def is_chain_of(self, name: str) -> bool:
        """Say whether it is the output chain of a run that it `means`, and not that run's own name."""
        return name != self._as_name and not _ENDS_IN_A_TIMESTAMP.search(self.text)

    def can_only_mean(self, name: str) -> bool:
        """Say whether it has the timestamp of the run with some name, so that it can mean no other run."""
        return name == self._as_name and bool(_ENDS_IN_A_TIMESTAMP.search(name))
