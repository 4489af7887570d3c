"""Names that DAGMan and the file system can take.

A name that they cannot take gets a *stand-in*: its harmless characters,
followed by a hash that keeps different names apart.
"""

from __future__ import annotations

import hashlib
import re

from ..conventions import PLUMBING_PREFIX, PROVISIONING_NODE

HASH_LENGTH = 10
"""How many characters of a stand-in are its hash."""

# A name has to leave room for ".<cluster>.<starts>.out" within 255 bytes.
_FILE_NAME = re.compile(r"\w[\w.=-]{0,199}", re.ASCII)
_NODE_NAME = re.compile(r"\w[\w.-]{0,199}", re.ASCII)
# DAGMan's keywords, in any case, and the name of a node of our own.
_RESERVED_NODE_NAMES = {"parent", "child", "all_nodes", "dir", "noop", "done", PROVISIONING_NODE.lower()}


def _stand_in(name: str) -> str:
    """Return a name such as ``a_b_c8687a08aa`` for ``a b``."""
    digest = hashlib.sha256(name.encode(errors="surrogateescape")).hexdigest()
    readable = re.sub(r"\W", "_", name[:100], flags=re.ASCII)
    return f"{readable}_{digest[:HASH_LENGTH]}"


def file_name(name: str) -> str:
    """Return ``name``, or a stand-in if it is not a plain file name."""
    return name if _FILE_NAME.fullmatch(name) else _stand_in(name)


def throttle_name(label: str) -> str:
    """Return the name of the DAGMan category through which ``maxRunning`` limits a label."""
    return f"{PLUMBING_PREFIX}max_running_{file_name(label)}"


def node_name(name: str) -> str:
    """Return a job's name, or a stand-in if no node can have it."""
    is_reserved = name.startswith(PLUMBING_PREFIX) or name.lower() in _RESERVED_NODE_NAMES
    if not is_reserved and _NODE_NAME.fullmatch(name):
        return name
    stand_in = _stand_in(name)
    if stand_in.startswith(PLUMBING_PREFIX):
        # Readers would take it for a node of ours, and leave it out of reports.
        return f"job_{stand_in}"
    return stand_in
