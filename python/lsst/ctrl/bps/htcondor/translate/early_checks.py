"""What is done to the settings when bps asks for our checks, before it spends hours on a quantum graph."""

from __future__ import annotations

from collections.abc import Collection

from lsst.ctrl.bps import BpsConfig

from ..conventions import FINAL_LABEL
from ..errors import BadInputError
from . import cluster_requests, learning
from .provisioning import Provisioning
from .settings import condor_profile, repository, yaml_values
from .settings.config_lookup import Lookup
from .settings.dagman_config import dagman_config
from .settings.label_settings import LabelSettings
from .settings.notify_settings import notify_settings
from .settings.written_text import restore_written_text

# bps itself refuses a cluster whose tasks differ in these, but only once it has the quantum graph.
_EQUAL_FOR_BPS = [
    "abortOnValue",
    "abortReturnValue",
    "category",
    "concurrencyLimit",
    "mailTo",
    "postCmdline",
    "preCmdline",
    "priority",
    "retryUnlessExit",
    "whenToMail",
]

_OPTIONS = "extraRunQuantumOptions"

# bps sets these after our checks. Other settings may refer to them.
_DEFINED_LATER = ("submitPath", "runQgraphFile", "configFile", "workflowName", "workflowPath")


def _ignore_warning(message: str) -> None:
    """Drop a warning that `plan_run` will give later."""


def _check_label(config: BpsConfig, label: str, tasks: Collection[str] = ()) -> None:
    """Read all of a label's settings, for the sake of the errors that this raises."""
    lookup = Lookup(config, label, tasks=tasks)
    settings = LabelSettings(lookup, label)
    condor_profile.profile_commands(settings.profile)
    for key in _EQUAL_FOR_BPS:
        lookup.raw(key)
    cluster_requests.check_multiplier(Lookup(config, label))
    if settings.enforce_walltime:
        cluster_requests.check_time_is_whole(lookup, tasks)


def _clusters(config: BpsConfig) -> dict[str, list[str]]:
    """Return the tasks of each cluster, unless bps is going to make no clusters."""
    lookup = Lookup(config)
    if lookup.text("clusterAlgorithm").endswith(".single_quantum_clustering"):
        return {}
    clusters = {}
    for label in yaml_values.mapping("cluster", lookup.raw(".cluster")):
        names = Lookup(config, label).text("pipetasks").split(",")
        clusters[label] = [name.strip() for name in names if name.strip()]
    return clusters


def _check_all(config: BpsConfig) -> None:
    """Read the settings of the run and of each label."""
    lookup = Lookup(config)
    dagman_config(lookup, _ignore_warning)
    lookup.flag("environmentFile")
    learning.read_interval(config)
    notify_settings(config)
    if lookup.flag("provisionResources"):
        Provisioning(config, _ignore_warning)

    # Other labels are not known yet, and a reference may have a value for each that exists.
    _check_label(config, FINAL_LABEL)
    clusters = _clusters(config)
    clustered_tasks = set().union(*clusters.values())
    tasks = yaml_values.mapping("pipetask", lookup.raw(".pipetask"))
    for label in (*clusters, *(task for task in tasks if task not in clustered_tasks)):
        try:
            _check_label(config, label, clusters.get(label, []))
        except BadInputError as error:
            raise BadInputError(f"Label {label!r}: {error.message}") from None


def check_settings(config: BpsConfig) -> None:
    """Refuse bad settings, and mend those that YAML or bps would get wrong.

    Parameters
    ----------
    config : `lsst.ctrl.bps.BpsConfig`
        The submission's configuration, which is changed.

    Raises
    ------
    BadInputError
        Raised if a setting is wrong or missing.
    """
    restore_written_text(config, jobs_are_made=False)
    # This is bps's own next step. It then finds nothing left to generate, so no function runs twice.
    config.generate_config()
    repository.make_absolute(config)
    for label, tasks in _clusters(config).items():
        cluster_requests.write_as_numbers(config, label, tasks)
        # bps fills this into a cluster's command without a look at its tasks. The bps for
        # Python 3.11 even looks for the cluster among the tasks.
        options = Lookup(config, label, tasks=tasks).raw(_OPTIONS)
        if options != Lookup(config).raw(_OPTIONS):
            config.update({kind: {label: {_OPTIONS: options}} for kind in ("cluster", "pipetask")})

    complete = config.copy()
    complete.update({"bps_defined": {name: name for name in _DEFINED_LATER}})
    _check_all(complete)
