"""The pool as one service call sees it: the collector, and several schedds."""

from __future__ import annotations

import dataclasses
import functools
import math
import socket
import threading
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from .. import expressions
from ..errors import PluginError
from .guard import BINDINGS, Guard
from .schedd import Ad, Schedd
from .worker_process import WAIT_SLICE

COLLECTOR = "the collector"

PATIENCE = 15.0
"""The seconds for which one daemon may keep the answers of the others waiting."""

_LOCAL = "local"
"""Stands for the local schedd among the failures, while its name is not known."""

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
            expected_name = self.call(BINDINGS, "configured_name") or socket.gethostname()
            daemon = f"the local schedd ({expected_name})"
            self._local_name = self.call(daemon, "locate", patience, schedd=None)["Name"]
        return Schedd(self, self._local_name, is_local=True, patience=patience)

    def allows_getenv(self) -> bool:
        """Say whether this machine's configuration allows ``getenv = true``."""
        return bool(self.call(BINDINGS, "allows_getenv"))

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
        slots = self.slots(constraint, ["TotalSlotMemory"])
        return int(max((slot.get("TotalSlotMemory", 0) for slot in slots), default=0))

    def default_concurrency_limit(self, patience: float) -> int | None:
        """Return the size of a concurrency limit that nobody has set, or `None` if the pool does not say."""
        size = self.call(COLLECTOR, "default_concurrency_limit", patience)
        return None if size is None else int(size)

    def _find_schedds(self, patience: float) -> tuple[list[str], dict[str, PluginError]]:
        """Return the names of all schedds that can be found, and the failures in finding them."""
        listed: list[str] = []

        def ask_collector() -> None:
            listed.extend(location["Name"] for location in self.locations(patience))

        def locate_local() -> None:
            self.local(min(patience, 5.0))

        failures = _side_by_side({COLLECTOR: ask_collector, _LOCAL: locate_local})
        # A machine need not have a schedd. If it should have one, that one is down and must be named.
        if _LOCAL in failures and listed and not self.call(BINDINGS, "has_schedd"):
            del failures[_LOCAL]
        if self._local_name:
            return [self._local_name, *listed], failures
        return listed, failures

    def ask(
        self, question: Callable[[Schedd], _T], everywhere: bool, patience: float = PATIENCE
    ) -> Answers[_T]:
        """Ask the local schedd, or all of them at once.

        Parameters
        ----------
        question : `~collections.abc.Callable`
            Makes calls to one schedd, and returns its answer.
        everywhere : `bool`
            Whether to ask every schedd of the pool.
        patience : `float`, optional
            The seconds to give each call when every schedd is asked.

        Returns
        -------
        answers : `Answers`
            The answers in the order of the schedds' names, and the failures.

        Raises
        ------
        PluginError
            Raised if there is no answer at all.
        """
        if not everywhere:
            schedd = self.local()
            return Answers([(schedd, question(schedd))], {})

        names, failures = self._find_schedds(patience)
        answers: Answers[_T] = Answers([], failures)

        def ask_one(name: str) -> None:
            schedd = Schedd(self, name, is_local=name == self._local_name)
            answer = question(dataclasses.replace(schedd, patience=patience))
            # Later calls to a schedd that has answered may use the whole deadline.
            answers.found.append((schedd, answer))

        answers.failures.update(_side_by_side({name: functools.partial(ask_one, name) for name in names}))
        if not answers.found:
            first_failure = next(iter(answers.failures.values()))
            raise type(first_failure)("\n".join(answers.missing))
        answers.found.sort(key=lambda pair: pair[0].name)
        return answers


def _side_by_side(calls: dict[str, Callable[[], object]]) -> dict[str, PluginError]:
    """Make the calls in threads, and return the failures by name. Ctrl-C does not wait for them."""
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
            thread.join(WAIT_SLICE)
    failures = {}
    for name, error in errors.items():
        if not isinstance(error, PluginError):
            raise error
        failures[name] = error
    return failures
