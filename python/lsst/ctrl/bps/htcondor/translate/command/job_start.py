"""Deciding how a job is started. ``dag/launch_commands.py`` explains the launcher."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

from ... import conventions
from ...dag import launch_commands
from ...dag.model import RunPlan
from ...errors import BadInputError

SETTING = "environmentFile"


@dataclasses.dataclass(frozen=True, slots=True)
class Start:
    """What a job's settings and the user's own commands say about how it is started."""

    from_file: bool
    """Whether it inherits the shell's variables from the environment file."""

    carries_files: bool
    """Whether HTCondor carries files to and from it. Otherwise it uses all of them where they are."""

    user_commands: Mapping[str, str]

    @classmethod
    def read(cls, user_commands: Mapping[str, str], environment_file: bool, in_shell: bool) -> Start:
        """Return how a job is started, given the setting and whether the job is in shell mode."""
        universe = user_commands.get("universe", "").lower()
        if universe == "scheduler":
            raise BadInputError(
                "profile.condor.universe is 'scheduler', where HTCondor cannot limit a job's retries."
                " To run it on the submit machine, write 'local'."
            )
        getenv = user_commands.get("getenv")
        inherits_all = not in_shell if getenv is None else launch_commands.is_true(getenv)
        carries_files = launch_commands.carries_files(user_commands)
        return cls(environment_file and inherits_all, carries_files, dict(user_commands))

    @property
    def taken_over(self) -> dict[str, str]:
        """Those of the user's commands that `CommandLine` writes."""
        keys = launch_commands.READ_BY_LAUNCHED
        return {key: value for key, value in self.user_commands.items() if key in keys}

    @property
    def needs_whole_paths(self) -> bool:
        """Whether a path from the job's directory to the run directory would go astray."""
        return not self.user_commands.keys().isdisjoint(launch_commands.WHOLE_PATH_COMMANDS)

    def check_launcher_fits(self) -> None:
        """Refuse the commands with which the launcher cannot work."""
        if found := launch_commands.obstacle(self.user_commands):
            key, way_out = found
            raise BadInputError(
                f"With profile.condor.{key}, the job cannot get your shell's variables in private. {way_out}"
            )


def add_script(plan: RunPlan) -> None:
    """Have the launcher copied into the run directory."""
    if conventions.LAUNCHER not in plan.scripts:
        plan.scripts[conventions.LAUNCHER] = launch_commands.script()
