"""The supervisor's duty of learning each label's first request.

At each look it decides about each label. A decision goes to the journal first,
then to the label's file, and then to the queue. After a restart it goes on
from the tries of all attempts and from the journal.
"""

from __future__ import annotations

import dataclasses
import logging
import runpy
from pathlib import Path

from ..edits.learned_requests import set_for_future_jobs
from ..learning.decisions import Decision, append_decision, read_decisions
from ..learning.next_decision import MemoryNeed, decide, examine
from ..learning.queued_jobs import set_for_queued_jobs
from ..learning.site_rules import SiteRules, read_site_rules
from ..lookup.lock import locked_if_free
from ..lookup.run_lookup import FoundRun, home_schedd
from ..memory.learning_plan import LearningLabel, read_learning_plan
from ..pool.session import Session
from ..rundir.events.job_records import SUCCEEDED
from ..rundir.journal.changes import read_journal
from ..rundir.run import Job
from .duty import SECONDS_BETWEEN_LOOKS, Look

_LOG = logging.getLogger(__name__)

# A machine whose own rule looks at the request may not give a job all the memory that it has.
_SLOTS_FOR_ANY_SIZE = 'SlotType =!= "Dynamic" && regexp("RequestMemory", unparse(Start), "i") =!= true'


def _largest_machine(session: Session, jobs: list[Job]) -> int:
    """Return the most memory that one of the machines has on which some jobs have run, or 0."""
    used = {each.machine for job in jobs for each in job.tries}
    sizes: dict[str, int] = {}
    for slot in session.slots(_SLOTS_FOR_ANY_SIZE, ["Machine", "TotalSlotMemory"]):
        machine, size = slot.get("Machine"), int(slot.get("TotalSlotMemory", 0))
        if machine in used:
            # A machine may hold the glideins of several people, and the log does not say which was ours.
            sizes[machine] = min(size, sizes.get(machine, size))
    return max(sizes.values(), default=0)


def _progress(jobs: list[Job]) -> tuple[int, int, int]:
    """Return counts that change whenever some jobs have something new to teach."""
    tries = [each for job in jobs for each in job.tries]
    return len(tries), sum(each.end is not None for each in tries), sum(bool(each.hold) for each in tries)


class Learning:
    """The duty that ``learnMemory`` gives.

    Parameters
    ----------
    root : `pathlib.Path`
        The run directory.
    """

    def __init__(self, root: Path) -> None:
        self.interval = SECONDS_BETWEEN_LOOKS
        self._root = root
        self._labels: dict[str, LearningLabel] = {}
        self._site: SiteRules | None = None
        self._examined: dict[str, tuple[int, int, int]] = {}
        self._latest: dict[str, Decision] = {}
        # The labels whose latest decision may have reached only the journal.
        self._not_yet_in_queue: set[str] = set()
        self._has_plan = False

    def _read_plan(self) -> None:
        """Begin, if the plan is there. In a batch submission, one of the run's own jobs writes it."""
        if plan := read_learning_plan(self._root):
            self._labels = {label: each for label, each in plan.labels.items() if each.is_live}
            decisions = read_decisions(self._root).entries
            self._latest = {each.label: each for each in decisions if each.label in self._labels}
            self._not_yet_in_queue = set(self._latest)
            self.interval, self._has_plan = plan.interval, True

    def look(self, look: Look) -> None:
        """Make the changes that are due."""
        if not self._has_plan:
            self._read_plan()
        tuned = read_journal(self._root).tuned("memory")
        for label, jobs in look.jobs_by_label.items():
            if label not in self._labels or label in tuned:
                continue
            if any(job.state is not SUCCEEDED for job in jobs):
                with Session() as session:  # Its deadline begins now, and its worker starts only if needed.
                    self._look_at_label(session, look.run, label, jobs)

    def _look_at_label(self, session: Session, run: FoundRun, label: str, jobs: list[Job]) -> None:
        progress = _progress(jobs)
        decision = None
        if progress != self._examined.get(label):
            with session.off_the_clock():
                need = examine(self._labels[label], jobs)
            decision = self._decide(session, run, label, jobs, need)
        if decision or label in self._not_yet_in_queue:
            if not self._change_files(label, decision):
                return  # A person's command is at work. There is time at the next look.
            memory = self._latest[label].memory
            schedd = home_schedd(session, run)
            edited = set_for_queued_jobs(schedd, self._root, label, self._labels[label], memory)
            self._not_yet_in_queue.discard(label)
            _LOG.info("Jobs of %s now begin with %d MiB. %d queued jobs were changed.", label, memory, edited)
        self._examined[label] = progress

    def _decide(
        self, session: Session, run: FoundRun, label: str, jobs: list[Job], need: MemoryNeed
    ) -> Decision | None:
        """Return a label's next decision. The daemons are asked only for what may change it."""
        plan, latest = self._labels[label], self._latest.get(label)
        if latest is None and need.wanted == need.size == plan.request:
            return None
        if self._site is None:
            self._site = read_site_rules(home_schedd(session, run))
        if need.size > max(need.known_to_fit, plan.request):
            fits = max(need.known_to_fit, _largest_machine(session, jobs))
            need = dataclasses.replace(need, known_to_fit=fits)
        return decide(label, plan, need, self._site, latest)

    def _change_files(self, label: str, decision: Decision | None) -> bool:
        """Record a decision, and put the latest in its label's file. Return whether the lock was free."""
        with locked_if_free(self._root) as is_locked:
            if not is_locked:
                return False
            if decision:
                append_decision(self._root, decision)
                self._latest[label] = decision
                self._not_yet_in_queue.add(label)
            set_for_future_jobs(self._root, self._labels[label], self._latest[label].memory)
        return True


if __name__ == "__main__":  # A run of format 5 or earlier names this module until it is restarted.
    runpy.run_module("lsst.ctrl.bps.htcondor.supervisor", run_name="__main__")
