"""Names that DAGMan and the file system can take."""

from __future__ import annotations

import hashlib
import re

from ..conventions import PLUMBING_PREFIX, PROVISIONING_NODE

# A name has to leave room for ".<cluster>.<starts>.out" within 255 bytes.
_FILE_NAME = re.compile(r"\w[\w.=-]{0,199}", re.ASCII)
_NODE_NAME = re.compile(
    rf"(?!{PLUMBING_PREFIX}|(?i:parent|child|all_nodes|dir|noop|done|{PROVISIONING_NODE})$)\w[\w.-]{{0,199}}",
    re.ASCII,
)


def _replacement(name: str) -> str:
    digest = hashlib.sha256(name.encode(errors="surrogateescape")).hexdigest()[:10]
    return re.sub(r"\W", "_", name[:100], flags=re.ASCII) + "_" + digest


def file_name(name: str) -> str:
    """Return ``name``, or a unique stand-in if it is no plain file name."""
    return name if _FILE_NAME.fullmatch(name) else _replacement(name)


def node_name(name: str) -> str:
    """Return a job's name, or a unique stand-in if no node can have it."""
    if _NODE_NAME.fullmatch(name):
        return name
    return ("job_" if name[:3] == PLUMBING_PREFIX[:3] else "") + _replacement(name)
