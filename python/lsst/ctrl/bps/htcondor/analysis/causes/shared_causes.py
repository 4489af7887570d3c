"""The causes of several runs, each of them once."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterable, Mapping

from frozendict import frozendict

from ...rundir.run import Run
from ..output.output_reading import MOST_OUTPUTS
from .diagnosis import Cause, Diagnosis, PoolQuestions, diagnose_with, warnings_about_numbers
from .findings import CauseKind, Finding


@dataclasses.dataclass(frozen=True, slots=True)
class SharedCause:
    """One cause, in all of the runs that have it.

    Attributes
    ----------
    number : `int`
        The cause's number, which is the same in each run.
    kind : `CauseKind`
        Its broad kind.
    count : `int`
        The number of jobs in all runs.
    is_estimate : `bool`
        Whether the count of any run is an estimate.
    labels : `~collections.abc.Mapping` [`str`, `int`]
        The number of jobs by label, the largest first.
    by_run : `~collections.abc.Mapping` [`Run`, `Cause`]
        The cause as it is in each run that has it, the largest first.
    """

    number: int
    kind: CauseKind
    count: int
    is_estimate: bool
    labels: Mapping[str, int]
    by_run: Mapping[Run, Cause]

    @property
    def largest(self) -> tuple[Run, Cause]:
        """The run in which it has the most jobs, and the cause there (`tuple` [`Run`, `Cause`])."""
        return next(iter(self.by_run.items()))


@dataclasses.dataclass(frozen=True, slots=True)
class SharedDiagnosis:
    """What is wrong with several runs.

    Attributes
    ----------
    by_run : `~collections.abc.Mapping` [`Run`, `Diagnosis`]
        What is wrong with each run, in the order in which they were given.
    causes : `tuple` [`SharedCause`, ...]
        The causes of all runs, the largest first.
    warnings : `tuple` [`str`, ...]
        The numbers that different causes have, if there are any. The diagnosis
        of each run has its own warnings.
    """

    by_run: Mapping[Run, Diagnosis]
    causes: tuple[SharedCause, ...]
    warnings: tuple[str, ...]


def _shared(by_run: dict[Run, Cause]) -> SharedCause:
    largest_first = dict(sorted(by_run.items(), key=lambda item: -item[1].count))
    causes = list(largest_first.values())
    labels: Counter[str] = Counter()
    for cause in causes:
        labels.update(cause.labels)
    return SharedCause(
        number=causes[0].number,
        kind=causes[0].kind,
        count=labels.total(),
        is_estimate=any(cause.is_estimate for cause in causes),
        labels=frozendict(labels.most_common()),
        by_run=frozendict(largest_first),
    )


def diagnose_runs(
    runs: Iterable[Run], *, ask_pool: bool = True, max_outputs: int = MOST_OUTPUTS
) -> SharedDiagnosis:
    """Diagnose several runs, and join the causes that they have in common.

    Parameters
    ----------
    runs : `~collections.abc.Iterable` [`Run`]
        Runs from `open_run`.
    ask_pool : `bool`, optional
        Whether to ask the pool why idle jobs are idle.
    max_outputs : `int`, optional
        The most output files to read in each run.

    Returns
    -------
    diagnosis : `SharedDiagnosis`
        What `diagnose` finds in each run, and each cause once.

    Raises
    ------
    lsst.ctrl.bps.htcondor.BadInputError
        Raised if ``max_outputs`` is less than 1.
    """
    pool = PoolQuestions() if ask_pool else None
    diagnoses = {run: diagnose_with(run, pool, max_outputs) for run in runs}
    # Two different causes may have one number, so it is the findings that are compared.
    by_finding: dict[Finding, dict[Run, Cause]] = {}
    for run, diagnosis in diagnoses.items():
        for cause in diagnosis.causes:
            by_finding.setdefault(cause.finding, {})[run] = cause
    causes = sorted(map(_shared, by_finding.values()), key=lambda cause: -cause.count)
    warnings = warnings_about_numbers(cause.largest[1] for cause in causes)
    return SharedDiagnosis(frozendict(diagnoses), tuple(causes), tuple(warnings))
