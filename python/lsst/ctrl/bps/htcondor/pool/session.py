"""The pool as one service call sees it: the collector, and several schedds."""

from __future__ import annotations

import dataclasses
import math
import socket
import threading
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from .. import expressions
from ..errors import PluginError
from .guard import Guard
from .schedd import Ad, Schedd

COLLECTOR = "the collector"

# How long one daemon may keep the answers of the others waiting.
PATIENCE = 15.0

_T = TypeVar("_T")


@dataclasses.dataclass(frozen=True, slots=True)
class Answers(Generic[_T]):
    """What several schedds said, and who could not be asked."""

    found: list[tuple[Schedd, _T]]
    failures: dict[str, PluginError]
    """By the schedd's name, or `COLLECTOR`."""

    @property
    def missing(self) -> list[str]:
        """A message for each daemon that gave no answer."""
        return [error.message for error in self.failures.values()]


class Session(Guard):
    """A guard that can find daemons."""

    _local_name = ""

    def local(self, patience: float = math.inf) -> Schedd:
        """Return the schedd that this machine submits to."""
        if not self._local_name:
            daemon = (
                f"the local schedd ({self.call('the bindings', 'configured_name') or socket.gethostname()})"
            )
            self._local_name = self.call(daemon, "locate", patience, schedd=None)["Name"]
        return Schedd(self, self._local_name, is_local=True, patience=patience)

    def locations(self, patience: float = math.inf) -> list[Ad]:
        """Return the name and address of every schedd."""
        return list(self.call(COLLECTOR, "schedds", patience))

    def slots(
        self, constraint: str, projection: Sequence[str], evaluate: bool = True, patience: float = math.inf
    ) -> list[Ad]:
        """Return slot ads."""
        arguments = {"constraint": constraint, "projection": list(projection), "evaluate": evaluate}
        return list(self.call(COLLECTOR, "slots", patience, **arguments))

    def largest_slot(self, machines: str) -> int:
        """Return the most memory that a slot has on matching machines, or 0."""
        constraint = f'SlotType =!= "Dynamic" && regexp({expressions.string(machines)}, Machine)'
        return int(
            max(
                (ad.get("TotalSlotMemory", 0) for ad in self.slots(constraint, ["TotalSlotMemory"])),
                default=0,
            )
        )

    def ask(
        self, question: Callable[[Schedd], _T], everywhere: bool, patience: float = PATIENCE
    ) -> Answers[_T]:
        """Ask the local schedd, or all of them at once.

        Raises if there is no answer at all.
        """
        if not everywhere:
            schedd = self.local()
            return Answers([(schedd, question(schedd))], {})
        answers: Answers[_T] = Answers([], {})
        names: list[str] = []
        together: dict[str, Callable[[], object]] = {
            COLLECTOR: lambda: names.extend(ad["Name"] for ad in self.locations(patience)),
            "local": lambda: self.local(min(patience, 5.0)),
        }
        answers.failures.update(_side_by_side(together))
        # A machine need not have a schedd. One that it has may be down, and then unlisted.
        if "local" in answers.failures and names and not self.call("the bindings", "has_schedd"):
            del answers.failures["local"]

        def put_to(name: str) -> Callable[[], object]:
            schedd = Schedd(self, name, is_local=name == self._local_name)
            return lambda: answers.found.append(
                (schedd, question(dataclasses.replace(schedd, patience=patience)))
            )

        answers.failures.update(_side_by_side({n: put_to(n) for n in [self._local_name, *names] if n}))
        if not answers.found:
            raise type(next(iter(answers.failures.values())))("\n".join(answers.missing))
        answers.found.sort(key=lambda pair: pair[0].name)
        return answers


def _side_by_side(calls: dict[str, Callable[[], object]]) -> dict[str, PluginError]:
    """Run calls in threads that Ctrl-C does not wait for; return who failed."""
    errors: dict[str, Exception] = {}

    def run(name: str) -> None:
        try:
            calls[name]()
        except Exception as error:
            errors[name] = error

    threads = [threading.Thread(target=run, args=(name,), daemon=True) for name in calls]
    for thread in threads:
        thread.start()
    for thread in threads:
        while thread.is_alive():
            thread.join(0.2)  # In slices, to notice Ctrl-C.
    failures = {}
    for name, error in errors.items():
        if not isinstance(error, PluginError):
            raise error
        failures[name] = error
    return failures
