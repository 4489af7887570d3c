"""How the DAG that DAGMan reads differs from the one that was prepared, as far as readers must know.

This follows from the journal and the logs, and ``edits/remaining_work.py`` works
it out anew for each change. It is kept as one comment in the DAG's file, so it
cannot get out of step with the lines that DAGMan obeys.
"""

from __future__ import annotations

import dataclasses
import json

from ...conventions import AMENDMENTS_MARK


def rerun_name(node: str, number: int) -> str:
    """Return the name under which DAGMan runs one of our nodes once more. With 0, it is the node's own."""
    return f"wms_again_{number}_{node}" if number else node


@dataclasses.dataclass(frozen=True, slots=True)
class KeptState:
    """How a job stood when it was left out, as far as no event log shows it."""

    state: str
    """The name of its state."""

    step: str = ""
    """The name of the step that failed, if the job itself did not."""

    reason: str = ""


@dataclasses.dataclass(frozen=True, slots=True)
class Amendments:
    """The changes to one DAG, for one attempt of the run. All names are those of nodes."""

    left_out: dict[str, KeptState] = dataclasses.field(default_factory=dict)
    """The jobs that must not run, and that DAGMan therefore counts as failed or pruned."""

    bypassed: list[str] = dataclasses.field(default_factory=list)
    """Those of them whose children wait for their parents instead."""

    retries: dict[str, int] = dataclasses.field(default_factory=dict)
    """For a node that was told to run again, how many of its failures in the log no longer count."""

    further_turns: dict[str, int] = dataclasses.field(default_factory=dict)
    """For a group that DAGMan counted as done, and for its check node, the number in its `rerun_name`."""

    must_fail: bool = False
    """Whether the DAG has a node that fails in the place of jobs that are left out."""

    output_size: int = 0
    """How long DAGMan's output was when it last stopped for a change. Earlier failures no longer count."""

    def nodes(self) -> set[str]:
        """Return the nodes whose events and marks no longer tell how they stand."""
        return {*self.retries, *self.left_out, *self.further_turns}

    def names(self, node: str) -> list[str]:
        """Return the names that a node has had in this attempt. DAGMan knows it by the last."""
        return [rerun_name(node, number) for number in range(self.further_turns.get(node, 0) + 1)]

    def to_json(self) -> str:
        """Return the text that `from_json` reads, or "" if nothing differs."""
        fields = {name: value for name, value in dataclasses.asdict(self).items() if value}
        return json.dumps(fields) if fields else ""

    @classmethod
    def from_json(cls, text: str) -> Amendments:
        """Return the amendments in a text, or raise `ValueError`."""
        try:
            # Formats 2 and 3 have the words "barred", "POST_OWED" and "cut", and further fields.
            fields = json.loads(text.replace('"step": "POST_OWED"', '"step": "POST_UNFINISHED"'))
            left_out = fields.get("left_out", fields.get("barred", {}))
            old_bypassed = [node for node in fields.get("cut", ()) if fields.get("skipped", {}).get(node)]
            return cls(
                left_out={node: KeptState(**kept) for node, kept in left_out.items()},
                bypassed=fields.get("bypassed", old_bypassed),
                retries=fields.get("retries", {}),
                further_turns=fields.get("further_turns", {}),
                must_fail=fields.get("must_fail", "barred" in fields),
                output_size=fields.get("output_size", 0),
            )
        except (TypeError, AttributeError) as error:
            raise ValueError(f"its {AMENDMENTS_MARK} line is damaged: {error}") from None
