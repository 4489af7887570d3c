"""The data ids of jobs, as far as their tags give them."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator, Mapping

from ..conventions import DATA_IDS_SUFFIX
from ..files import open_text
from .run import Job, Run

DataId = Mapping[str, int | str]

# bps keeps these among a job's tags, beside its data id.
_BOOKKEEPING = ("label=", "node_number=")
_MOST_DIGITS = 20


def _without_bookkeeping(tags: str) -> str:
    return ", ".join(tag for tag in tags.split(", ") if not tag.startswith(_BOOKKEEPING))


def _lines(run: Run) -> Iterator[tuple[str, str]]:
    """Yield each node that has tags, and the text of its tags."""
    for path in run.path.glob(f"*{DATA_IDS_SUFFIX}"):
        with contextlib.suppress(OSError), open_text(path) as stream:
            for line in stream:
                # A last line without a line break is cut off, and may hold half a number.
                if line.endswith("\n"):
                    node, _, tags = line[:-1].partition("\t")
                    yield node, tags


def _typed(text: str) -> int | str:
    """Return a number for "12", but text for "012", which no number is written as."""
    is_number = text.isascii() and text.isdecimal() and len(text) <= _MOST_DIGITS
    return int(text) if is_number and (text == "0" or text[0] != "0") else text


def _parsed(tags: str) -> DataId:
    """Return the data id in text such as ``visit=1, band=r``."""
    texts: dict[str, str] = {}
    name = ""
    for tag in tags.split(", "):
        if "=" in tag:
            name, _, text = tag.partition("=")
            texts[name] = text
        elif name:  # The value has a comma in it.
            texts[name] += f", {tag}"
    return {name: _typed(text) for name, text in texts.items() if f"{name}=" not in _BOOKKEEPING}


def read_tags(run: Run) -> dict[str, DataId]:
    """Return the data ids that a run records, by node.

    A job of one quantum has that quantum's required dimensions. A clustered job
    has only those of its cluster. The published plugin records none.
    """
    return {node: _parsed(tags) for node, tags in _lines(run)}


def read_data_id_texts(run: Run, jobs: Collection[Job]) -> dict[str, str]:
    """Return data ids by node. Where a run records none, a job's directory stands in."""
    found = {}
    for job in jobs:
        below_jobs = job.node.output_directory.removeprefix(f"{run.path}/").split("/")[1:]
        found[job.node.node] = "/".join(part for part in below_jobs if part != job.node.label)
    if not found:
        return {}
    for node, tags in _lines(run):
        if node in found:
            found[node] = _without_bookkeeping(tags)
    return found
