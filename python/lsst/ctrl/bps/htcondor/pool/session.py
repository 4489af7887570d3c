"""The pool as one service call sees it: the collector, and several schedds."""

from __future__ import annotations

import concurrent.futures
import dataclasses
import functools
import math
import re
import socket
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

_SETTINGS = (
    *("SCHEDD_HOST", "SCHEDD_NAME", "FULL_HOSTNAME", "DAEMON_LIST"),
    *("SUBMIT_ALLOW_GETENV", "DAGMAN_INSERT_SUB_FILE"),
    *("BIN", "SBIN", "RELEASE_DIR", "DAGMAN_CONDOR_SUBMIT_EXE", "DAGMAN_CONDOR_RM_EXE"),
)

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

    def __init__(self, parent: Session | None = None) -> None:
        super().__init__(parent)
        # These are filled in place, so that a parent and its children ask only once.
        self._local: Ad = parent._local if parent else {}
        self._settings: dict[str, str] = parent._settings if parent else {}

    def setting(self, name: str) -> str:
        """Return one of the `_SETTINGS` in this machine's configuration. It is empty if it is not set."""
        if not self._settings:
            self._settings.update(self.call(BINDINGS, "configuration", names=_SETTINGS))
        return self._settings[name]

    def local_location(self, patience: float = math.inf) -> Ad:
        """Return the name and address of the schedd that this machine submits to."""
        if not self._local:
            name = self.setting("SCHEDD_HOST") or self.setting("SCHEDD_NAME") or self.setting("FULL_HOSTNAME")
            daemon = f"the local schedd ({name or socket.gethostname()})"
            self._local.update(self.call(daemon, "locate", patience, schedd=(None, None)))
        return self._local

    def local(self, patience: float = math.inf) -> Schedd:
        """Return the schedd that this machine submits to."""
        return Schedd(self, self.local_location(patience)["Name"], is_local=True, patience=patience)

    def allows_getenv(self) -> bool:
        """Say whether this machine's configuration allows ``getenv = true``."""
        return self.setting("SUBMIT_ALLOW_GETENV").lower() not in ("false", "f", "no", "0")

    def locations(self, patience: float = math.inf) -> list[Ad]:
        """Return the name and address of every schedd that the collector lists."""
        return list(self.call(COLLECTOR, "schedds", patience))

    def slots(
        self, constraint: str, projection: Sequence[str], evaluate: bool = True, patience: float = math.inf
    ) -> list[Ad]:
        """Return slot ads."""
        if not evaluate:
            expressions.evaluate_as_the_daemons_do()
        arguments = {"constraint": constraint, "projection": list(projection), "evaluate": evaluate}
        return list(self.call(COLLECTOR, "slots", patience, **arguments))

    def largest_slot(self, machines: str = "", patience: float = math.inf) -> int:
        """Return the most memory that a slot has on matching machines, or 0."""
        constraint = f'SlotType =!= "Dynamic" && regexp({expressions.string(machines)}, Machine)'
        slots = self.slots(constraint, ["TotalSlotMemory"], patience=patience)
        return int(max((slot.get("TotalSlotMemory", 0) for slot in slots), default=0))

    def default_concurrency_limit(self, patience: float) -> int | None:
        """Return the size of a concurrency limit that nobody has set, or `None` if the pool does not say."""
        size = self.call(COLLECTOR, "default_concurrency_limit", patience)
        return None if size is None else int(size)

    def ping(self) -> list[str]:
        """Check the local schedd and the collector. Return a message for each that does not work for us."""
        _, failures = _side_by_side(
            {_LOCAL: lambda: self.local(PATIENCE).ping(), COLLECTOR: lambda: self.locations(PATIENCE)}
        )
        return [error.message for error in failures.values()]

    def _all_schedds(self, patience: float) -> tuple[list[Schedd], dict[str, PluginError]]:
        """Return the schedds that can be found, in the order of their names, and the failures."""
        found, failures = _side_by_side(
            {
                COLLECTOR: lambda: self.locations(patience),
                _LOCAL: lambda: [self.local_location(min(patience, 5.0))],
            }
        )
        # A machine need not have a schedd. If it should have one, that one is down and must be named.
        if _LOCAL in failures and found:
            daemons = re.findall(r"\w+", self.setting("DAEMON_LIST").upper())
            if "SCHEDD" not in daemons and not self.setting("SCHEDD_HOST"):
                del failures[_LOCAL]
        names = {location["Name"] for locations in found.values() for location in locations}
        local_name = self._local.get("Name")
        return [Schedd(self, name, is_local=name == local_name) for name in sorted(names)], failures

    def ask(
        self, question: Callable[[Schedd], _T], is_global: bool, patience: float = PATIENCE
    ) -> Answers[_T]:
        """Ask the local schedd, or all of them at once.

        Parameters
        ----------
        question : `~collections.abc.Callable`
            Makes calls to one schedd, and returns its answer.
        is_global : `bool`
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
        if not is_global:
            schedd = self.local()
            return Answers([(schedd, question(schedd))], {})

        schedds, failures = self._all_schedds(patience)
        results, silent = _side_by_side(
            {
                each.name: functools.partial(question, dataclasses.replace(each, patience=patience))
                for each in schedds
            }
        )
        # Later calls to a schedd that has answered may use the whole deadline.
        answers = Answers(
            [(each, results[each.name]) for each in schedds if each.name in results], failures | silent
        )
        if not answers.found:
            first_failure = next(iter(answers.failures.values()))
            raise type(first_failure)("\n".join(answers.missing))
        return answers


def _side_by_side(calls: dict[str, Callable[[], _T]]) -> tuple[dict[str, _T], dict[str, PluginError]]:
    """Make the calls in threads, and return their results and failures. Ctrl-C does not wait for them."""
    threads = concurrent.futures.ThreadPoolExecutor(max(1, len(calls)))
    futures = {name: threads.submit(call) for name, call in calls.items()}
    threads.shutdown(wait=False)
    while concurrent.futures.wait(futures.values(), WAIT_SLICE).not_done:
        pass
    results, failures = {}, {}
    for name, future in futures.items():
        try:
            results[name] = future.result()
        except PluginError as error:
            failures[name] = error
    return results, failures
