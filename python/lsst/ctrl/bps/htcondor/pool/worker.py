"""The child process in which every call to a daemon is made.

The bindings hold the GIL and can hang for minutes, so they run where they can
be killed. This file is started by its path and imports only the bindings,
which takes a twentieth of the time that ``lsst.ctrl.bps`` does. It reads a
JSON request per line, and answers each with a line.
"""

from __future__ import annotations

import json
import os
import shutil
import signal
import sys
from typing import Any

import classad2
import htcondor2

Ad = dict[str, Any]
_LOCATION = ("Name", "MyAddress", "CondorVersion")


class NotListed(Exception):
    """The collector does not list a schedd; just after a start it lists few."""


def _plain(value: Any, evaluate: bool) -> Any:
    if isinstance(value, classad2.ClassAd):
        result = {}
        for name in value:
            item = value[name]
            if isinstance(item, classad2.ExprTree) and (evaluate or name.startswith(("Request", "bps_"))):
                found = value.eval(name)
                item = item if isinstance(found, classad2.Value) and not evaluate else found
            if not (evaluate and isinstance(item, classad2.Value)):
                result[name] = _plain(item, evaluate)
        return result
    if isinstance(value, list):
        return [_plain(item, evaluate) for item in value]
    if isinstance(value, classad2.Value):
        return {"$expression": value.name.lower()}
    return value if isinstance(value, str | int | float) else {"$expression": str(value)}


def _locate(name: str | None, address: Ad | None = None) -> Any:
    """Find a schedd afresh: one that has restarted is on another port."""
    if address:
        try:
            return _locate(name)
        except (NotListed, htcondor2.HTCondorException):
            return classad2.ClassAd(address)
    collector = htcondor2.Collector()
    try:
        local = collector.locate(htcondor2.DaemonType.Schedd)  # From a file: needs no collector.
    except htcondor2.HTCondorException:
        if name is None:
            raise
        local = None
    if local is not None and name in (None, local.get("Name")):
        return local
    for location in collector.locateAll(htcondor2.DaemonType.Schedd) if name else ():
        if location["Name"] == name:
            return location
    raise NotListed("the collector does not list it" if name else "it has not published its address")


def locate(schedd: str | None) -> Ad:
    """Return a schedd's name and address."""
    location = _locate(schedd)
    return {key: location[key] for key in _LOCATION}


def configured_name() -> str:
    """Return the local schedd's name by the configuration, if it has one."""
    name = htcondor2.param.get("SCHEDD_HOST") or htcondor2.param.get("SCHEDD_NAME")
    return str(name or htcondor2.param.get("FULL_HOSTNAME", ""))


def has_schedd() -> bool:
    """Say whether the configuration gives this machine a schedd."""
    daemons = htcondor2.param.get("DAEMON_LIST", "").upper().replace(",", " ").split()
    return "SCHEDD" in daemons or bool(htcondor2.param.get("SCHEDD_HOST"))


def schedds() -> list[Ad]:
    """Return the names and addresses of all schedds."""
    found = htcondor2.Collector().locateAll(htcondor2.DaemonType.Schedd)
    if not found:
        raise NotListed("it lists no schedd")
    return [{key: location[key] for key in _LOCATION} for location in found]


def slots(constraint: str, projection: list[str], evaluate: bool, collector: Any = None) -> list[Ad]:
    """Return slot ads."""
    ads = (collector or htcondor2.Collector()).query(htcondor2.AdType.Startd, constraint, projection)
    return [_plain(ad, evaluate) for ad in ads]


def query(schedd: str | None, address: Ad | None, evaluate: bool, **options: Any) -> list[Ad]:
    """Return ads from the queue."""
    return [_plain(ad, evaluate) for ad in htcondor2.Schedd(_locate(schedd, address)).query(**options)]


def history(schedd: str | None, address: Ad | None, evaluate: bool, **options: Any) -> list[Ad]:
    """Return ads from the history, newest first."""
    if options.get("since"):
        options["since"] = classad2.ExprTree(options["since"])
    return [_plain(ad, evaluate) for ad in htcondor2.Schedd(_locate(schedd, address)).history(**options)]


def history_limit() -> int:
    """Return how many records a schedd looks at, by this machine's setting."""
    return int(htcondor2.param.get("HISTORY_HELPER_MAX_HISTORY", 50000))


def act(schedd: str | None, action: str, constraint: str, reason: str) -> Ad:
    """Remove, hold or release jobs, and return the totals."""
    # The bindings drop a reason that comes without a subcode.
    result = htcondor2.Schedd(_locate(schedd)).act(
        getattr(htcondor2.JobAction, action), constraint, (reason, 0)
    )
    return dict(_plain(result, True)) if result is not None else {}


def edit(schedd: str | None, constraint: str, name: str, value: str) -> int:
    """Set an attribute of jobs, and return how many there were."""
    try:
        return int(htcondor2.Schedd(_locate(schedd)).edit(constraint, name, value))
    except htcondor2.HTCondorException as error:
        if "Unable to edit jobs" in str(error):  # None matched, or none was ours to edit.
            return 0
        raise


def ping(schedd: str | None) -> None:
    """Check that we may submit; bindings without ``ping`` can only read."""
    location = _locate(schedd)
    if hasattr(htcondor2, "ping"):
        htcondor2.ping(location, "WRITE")
    else:
        htcondor2.Schedd(location).query("false", ["ClusterId"])


def submit(schedd: str | None, dag: str, settings: dict[str, str], commands: dict[str, str]) -> int:
    """Submit a DAG, and return its cluster."""
    os.chdir(os.path.dirname(dag))
    # Some of DAGMan's settings act on whoever submits it, for sub-DAGs too.
    os.environ.update({f"_CONDOR_{name}": value for name, value in settings.items()})
    htcondor2.reload_config()
    if not shutil.which("condor_dagman"):
        raise ValueError("condor_dagman is not on PATH. Submit from a machine that has HTCondor.")
    try:
        description = htcondor2.Submit.from_dag(os.path.basename(dag), {"UpdateSubmit": True})
    except htcondor2.HTCondorException as error:  # No daemon is involved, so it would fail again.
        raise ValueError(str(error)) from None
    for key, value in commands.items():
        description[key] = value
    description.setQArgs("queue 1")
    return int(htcondor2.Schedd(_locate(schedd)).submit(description, itemdata=None).cluster())


def answer(call: str, arguments: Ad) -> str:
    """Make one of the calls above, and return its result or error as JSON."""
    try:
        return json.dumps({"result": globals()[call](**arguments)})
    except Exception as error:
        return json.dumps({"error": str(error), "type": type(error).__name__})


def main() -> None:
    """Serve requests until the parent closes the pipe."""
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # The bindings print.
    for line in sys.stdin:
        request = json.loads(line)
        signal.alarm(int(request["timeout"]) + 2)  # Ends us even if the parent is killed.
        line = answer(request["call"], request["arguments"])
        signal.alarm(0)
        print(line, file=answers, flush=True)


if __name__ == "__main__":
    main()
