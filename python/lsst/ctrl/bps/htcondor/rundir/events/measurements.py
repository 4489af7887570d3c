"""Reading the line that ``monitor/monitor.py`` writes to the event log. Any job can write such a line."""

from __future__ import annotations

import re
from urllib.parse import unquote

from ...monitor.interface import MARK, VERSION
from ...text import mask_passwords, printable
from .events import SUCCESS, Exit, Measurement

# Later releases may add fields before the error.
LINE = re.compile(
    rf" {MARK} {VERSION} try=(\d{{1,6}}) peak_kib=([1-9]\d{{0,11}}) cpu_ms=(\d{{1,15}})"
    rf" (exit|signal)=(\d{{1,3}}) copied=([01])(?: (?!error=)\w+=\S*)*(?: error=(.*))?$".encode()
)


def read_measurement(text: bytes) -> Measurement | None:
    """Return the measurement in the text of an event, or `None` if it has none in a form that we know."""
    match = LINE.search(text)
    if match is None:
        return None
    earlier_tries, peak_kib, cpu_ms, kind, code, copied, error = match.groups()
    return Measurement(
        int(earlier_tries),
        -(-int(peak_kib) // 1024),
        int(cpu_ms) / 1000,
        SUCCESS if code == b"0" else Exit(int(code), by_signal=kind == b"signal"),
        copied == b"1",
        printable(mask_passwords(unquote(error))) if error else "",
    )
