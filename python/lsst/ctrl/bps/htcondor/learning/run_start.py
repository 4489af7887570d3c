"""``learnMemoryFrom``: the requests with which a run begins, from what earlier runs measured."""

from __future__ import annotations

import dataclasses
import functools
import logging
from pathlib import Path

from ..edits.learned_requests import set_for_future_jobs
from ..errors import PluginError
from ..files import write_text
from ..lookup import ids, run_lookup
from ..lookup.run_names import RunName
from ..lookup.run_search import find_runs, is_submitted
from ..memory.learning_plan import LEARNING_PLAN, LearningLabel, LearningPlan
from ..pool.schedd import Schedd
from ..pool.session import Session
from .decisions import Decision, Reason, append_decision
from .earlier_runs import EarlierRuns, read_earlier_runs, starting_request
from .evidence import MemoryEvidence, speak_for_all
from .model import USUAL_MULTIPLIER
from .next_decision import MOST_TRIES, decide, examine
from .site_rules import SiteRules, read_site_rules

_LOG = logging.getLogger(__name__)

_SECONDS_FOR_A_DAEMON = 30.0


def _read_runs(runs: tuple[str, ...]) -> EarlierRuns:
    """Return what some runs measured, and warn of those that cannot be read."""
    directories = []
    with Session() as session:
        for given in runs:
            try:
                if not isinstance(ids.parse(given), RunName):
                    directories.append(run_lookup.to_directory(session, given))
                    continue
                found = find_runs([given], None, is_global=False)
            except PluginError as error:
                _LOG.warning("learnMemoryFrom: nothing is learned from %s. %s", given, error.message)
                continue
            # The run that is being prepared may be in the same chain.
            directories += filter(is_submitted, found.roots)
            for message in (*found.notes, *(each.message for each in found.unreadable)):
                _LOG.warning("learnMemoryFrom: %s", message)
    earlier = read_earlier_runs(directories)
    for warning in earlier.warnings:
        _LOG.warning("%s", warning)
    return earlier


def _ask_pool() -> tuple[SiteRules, int]:
    """Return the local schedd's rules, and the size of the pool's largest slot or else 0."""
    site, largest_slot = SiteRules(), 0
    with Session() as session:
        try:
            schedd = Schedd(session, "", is_local=True, patience=_SECONDS_FOR_A_DAEMON, tries_again=False)
            site = read_site_rules(schedd)
            largest_slot = session.largest_slot(patience=_SECONDS_FOR_A_DAEMON)
        except PluginError as error:
            _LOG.warning(
                "learnMemoryFrom: the requests are not checked against the pool's rules and machines. %s",
                error.message,
            )
    return site, largest_slot


def _rung_that_was_needed(plan: LearningLabel, evidence: MemoryEvidence) -> int:
    """Return the size to which the user's ladder would take the hungriest job of earlier runs."""
    need = max([evidence.sampled_need, *(each.memory + each.killed for each in evidence.observations)])
    rung = float(plan.request)
    while rung < min(need, plan.limit):
        rung *= max(plan.multiplier or USUAL_MULTIPLIER, 1.01)
    return min(int(rung), plan.limit)


def _with_evidence(plan: LearningLabel, evidence: MemoryEvidence, largest_slot: int) -> LearningLabel:
    rung = _rung_that_was_needed(plan, evidence)
    return dataclasses.replace(
        plan,
        earlier_tries=evidence.observations[-MOST_TRIES:],
        earlier_request=starting_request(evidence, plan.request, plan.multiplier, plan.limit),
        # A pool of glideins may have no slot at all until jobs are queued.
        known_to_fit=min(rung, largest_slot or rung),
    )


class LearningStart:
    """A run's plan with what earlier runs say, and the decisions with which it begins."""

    def __init__(self, plan: LearningPlan) -> None:
        read_runs = functools.cache(_read_runs)
        ask_pool = functools.cache(_ask_pool)
        labels = dict(plan.labels)
        self._decisions: list[Decision] = []
        unmeasured = []
        for label, runs in plan.earlier_runs.items():
            earlier = read_runs(runs)
            by_label = earlier.as_if_largest if labels[label].smaller_requests else earlier.by_label
            evidence = by_label.get(label, MemoryEvidence())
            if not speak_for_all(evidence.peaks, evidence.unmeasured):
                unmeasured.append(label)
            if not evidence.observations and evidence.sampled_need <= labels[label].request:
                continue
            site, largest_slot = ask_pool()
            labels[label] = _with_evidence(labels[label], evidence, largest_slot)
            if decision := decide(label, labels[label], examine(labels[label], []), site, latest=None):
                self._decisions.append(dataclasses.replace(decision, unmeasured=evidence.unmeasured))
        self._plan = LearningPlan(plan.interval, labels)

        if unmeasured:
            _LOG.warning(
                "learnMemoryFrom: these labels are not lowered, because the monitor did not measure all of"
                " their earlier jobs, and the pool's samples can be far below a peak: %s.",
                ", ".join(unmeasured),
            )
        of_site = (Reason.SITE_RULE, Reason.RELEASE_LIMIT)
        if blocked := [each.label for each in self._decisions if each.reason in of_site]:
            _LOG.warning(
                "learnMemoryFrom: these labels keep their requests, because the site's rules could make a job"
                " fail with another: %s.",
                ", ".join(blocked),
            )

    def write(self, root: Path) -> None:
        """Write the plan and the first requests into a run directory that is not yet submitted."""
        for label in self._plan.labels.values():
            (root / label.file).parent.mkdir(parents=True, exist_ok=True)
            set_for_future_jobs(root, label, label.request)
        for decision in self._decisions:
            append_decision(root, decision)
            set_for_future_jobs(root, self._plan.labels[decision.label], decision.memory)
        write_text(root / LEARNING_PLAN, self._plan.as_text())
