"""``bps ping``."""

from __future__ import annotations

from ..errors import PluginError
from ..pool.session import PATIENCE, Session


def ping() -> list[str]:
    """Return a message for each daemon that does not work for us."""
    problems = []
    with Session() as session:
        patience = min(PATIENCE, session.remaining() / 3)  # Each of the three calls gets its share.
        try:
            session.local(patience).ping()
        except PluginError as error:
            problems.append(error.message)
        try:
            session.locations(patience)
        except PluginError as error:
            problems.append(error.message)
    return problems
