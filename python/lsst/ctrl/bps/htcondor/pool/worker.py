"""The child process in which every call to a daemon is made.

The bindings hold the GIL and can hang for minutes, so they run where they can
be killed. This file is started by its path and imports only the bindings,
which takes a twentieth of the time that ``lsst.ctrl.bps`` does. Its standard
input is a connection to its parent. Each request there names one of the public
functions here.
"""

from __future__ import annotations

import contextlib
import io
import os
import re
import signal
import warnings
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from pathlib import Path
from typing import Any

import classad2
import htcondor2

Ad = dict[str, Any]

# The settings that HTCondor reads when it writes the submit file of a DAGMan job. All others
# reach DAGMan only through the DAG's configuration file, where an administrator's caps apply.
_SETTINGS_OF_THE_SUBMIT_FILE = (
    "DAGMAN_AUTO_RESCUE",
    "DAGMAN_COPY_TO_SPOOL",
    "DAGMAN_INSERT_SUB_FILE",
    "DAGMAN_MANAGER_JOB_APPEND_GETENV",
    "DAGMAN_MAX_RESCUE_NUM",
    "DAGMAN_ON_EXIT_REMOVE",
    "DAGMAN_SUPPRESS_NOTIFICATION",
)

# Beside "environment", which every DAGMan job has, getenv drops each variable that has a ";"
# in its value. It does not when the same text is also given as "environment2".
_KEEP_SEMICOLONS = {"environment2": "$(environment)", "allow_environment_v1": "true"}

_ACCOUNTING_COMMANDS = {"AcctGroup": "accounting_group", "AcctGroupUser": "accounting_group_user"}

_SUBDAG_COMMANDS_FILE = "subdag_commands.txt"


class NotListed(Exception):
    """The collector does not list a schedd; just after a start it lists few."""


class CannotWrite(Exception):
    """A file that a submission needs could not be written, so nothing was sent."""


class NoCredential(Exception):
    """The user's credentials could not be stored for the run, so nothing was sent."""


class _Expression(str):
    """The text of an expression. It arrives in the parent as an ``ExprTree``, which cannot be pickled."""

    def __reduce__(self) -> tuple[Any, tuple[str]]:
        return classad2.ExprTree, (str(self),)


def _value(ad: classad2.ClassAd, name: str, evaluate: bool) -> Any:
    """Return an attribute's value. Bytes that are not UTF-8 become the replacement character."""
    try:
        return ad.eval(name) if evaluate else ad[name]
    except UnicodeDecodeError as error:
        return bytes(error.object).decode(errors="replace")
    except SystemError:
        # The bindings fail in this way when such bytes are inside a list.
        return ad.lookup(name)


def _plain_ad(ad: classad2.ClassAd, evaluate: bool) -> Ad:
    """Return an ad as a dictionary that can be sent to the parent.

    With ``evaluate``, expressions are replaced by their values, and those that
    have none are left out. Without it, only the requests and bps's own
    attributes are replaced, if they have a value, because callers need numbers.
    """
    result = {}
    for name in ad:
        item = _value(ad, name, evaluate=False)
        if isinstance(item, classad2.ExprTree) and (evaluate or name.startswith(("Request", "bps_"))):
            value = _value(ad, name, evaluate=True)
            if evaluate or not isinstance(value, classad2.Value):
                item = value
        if evaluate and isinstance(item, classad2.Value):  # It is undefined, or an error.
            continue
        result[name] = _plain(item, evaluate)
    return result


def _plain(value: Any, evaluate: bool) -> Any:
    """Return any ClassAd value in a form that can be sent to the parent."""
    if isinstance(value, classad2.ClassAd):
        return _plain_ad(value, evaluate)
    if isinstance(value, list):
        return [_plain(item, evaluate) for item in value]
    if isinstance(value, classad2.Value):
        return _Expression(value.name.lower())
    return _Expression(value) if isinstance(value, classad2.ExprTree) else value


def _find_by_name(name: str | None) -> classad2.ClassAd:
    """Find a schedd, or with `None` the local one. One that has restarted is on another port."""
    collector = htcondor2.Collector()
    try:
        # This reads a file, so it works without the collector.
        local = collector.locate(htcondor2.DaemonType.Schedd)
    except htcondor2.HTCondorException:
        if name is None:
            raise
        local = None
    if local is not None and name in (None, local.get("Name")):
        return local
    if name is None:
        raise NotListed("it has not published its address")
    for location in collector.locateAll(htcondor2.DaemonType.Schedd):
        if location["Name"] == name:
            return location
    raise NotListed("the collector does not list it")


def _find_schedd(name: str | None, address: Ad | None) -> classad2.ClassAd:
    """Find a schedd by its name or, if that fails, at an address that the caller knows."""
    try:
        return _find_by_name(name)
    except (NotListed, htcondor2.HTCondorException):
        if not address:
            raise
        return classad2.ClassAd(address)


def locate(schedd: classad2.ClassAd) -> Ad:
    """Return a schedd's name and address."""
    return {key: schedd[key] for key in ("Name", "MyAddress", "CondorVersion")}


def configuration(names: list[str]) -> dict[str, str]:
    """Return some settings of this machine's configuration. One that is not set is empty."""
    return {name: str(htcondor2.param.get(name, "")).strip() for name in names}


def schedds() -> list[Ad]:
    """Return the names and addresses of all schedds."""
    found = htcondor2.Collector().locateAll(htcondor2.DaemonType.Schedd)
    if not found:
        raise NotListed("it lists no schedd")
    return [locate(schedd) for schedd in found]


def slots(constraint: str, projection: list[str], evaluate: bool, collector: Any = None) -> list[Ad]:
    """Return slot ads."""
    ads = (collector or htcondor2.Collector()).query(htcondor2.AdType.Startd, constraint, projection)
    return [_plain(ad, evaluate) for ad in ads]


def query(schedd: classad2.ClassAd, evaluate: bool, **options: Any) -> list[Ad]:
    """Return ads from the queue."""
    return [_plain(ad, evaluate) for ad in htcondor2.Schedd(schedd).query(**options)]


def history(schedd: classad2.ClassAd, evaluate: bool, **options: Any) -> list[Ad]:
    """Return ads from the history, newest first."""
    if options.get("since"):
        options["since"] = classad2.ExprTree(options["since"])
    return [_plain(ad, evaluate) for ad in htcondor2.Schedd(schedd).history(**options)]


def number_setting(schedd: classad2.ClassAd, name: str) -> int | None:
    """Return a whole number in a daemon's own configuration, or `None` if it does not say."""
    try:
        return int(htcondor2.RemoteParam(schedd)[name])
    except (KeyError, ValueError, htcondor2.HTCondorException):
        return None


def default_concurrency_limit() -> int | None:
    """Return the size of a concurrency limit that nobody has set, or `None` if no negotiator says."""
    negotiators = htcondor2.Collector().locateAll(htcondor2.DaemonType.Negotiator)
    sizes = [number_setting(each, "CONCURRENCY_LIMIT_DEFAULT") or 0 for each in negotiators]
    return min(sizes, default=0) or None


def text_setting(schedd: classad2.ClassAd, name: str) -> str:
    """Return a text in a schedd's own configuration, which is empty if it has none."""
    try:
        return str(htcondor2.RemoteParam(schedd)[name])
    except KeyError:
        return ""


def act(schedd: classad2.ClassAd, action: str, constraint: str, reason: str) -> Ad:
    """Remove, hold or release jobs, and return the totals."""
    # The bindings drop a reason that comes without a subcode.
    result = htcondor2.Schedd(schedd).act(getattr(htcondor2.JobAction, action), constraint, (reason, 0))
    return dict(_plain(result, True)) if result is not None else {}


def edit(schedd: classad2.ClassAd, constraint: str, name: str, value: str) -> int:
    """Set an attribute of jobs, and return how many there were."""
    try:
        return int(htcondor2.Schedd(schedd).edit(constraint, name, value))
    except htcondor2.HTCondorException as error:
        if "Unable to edit jobs" in str(error):  # None matched, or none was ours to edit.
            return 0
        raise


def reschedule(schedd: classad2.ClassAd) -> None:
    """Have the schedd announce its idle jobs, and ask for a negotiation cycle."""
    htcondor2.Schedd(schedd).reschedule()


def limit_idle_jobs(schedd: classad2.ClassAd, dagman: int, most: int) -> None:
    """Give a DAGMan on this machine another limit on idle jobs.

    An older DAGMan takes that from its job's ad. A newer one must be told, which only newer bindings can do.
    """
    client: Any = getattr(htcondor2, "DAGMan", None)
    if hasattr(client, "throttle"):
        answer = client(dagman).throttle(max_idle=most)
        if not isinstance(answer, str):  # Text is an error's message.
            return
    edit(schedd, f"ClusterId == {dagman}", "DAGMan_MaxIdle", str(most))


def ping(schedd: classad2.ClassAd) -> None:
    """Check that we may submit; bindings without ``ping`` can only read."""
    if hasattr(htcondor2, "ping"):
        htcondor2.ping(schedd, "WRITE")
    else:
        htcondor2.Schedd(schedd).query("false", ["ClusterId"])


def _write(path: Path, data: bytes) -> None:
    try:
        path.write_bytes(data)
    except OSError as error:
        raise CannotWrite(f"{path} could not be written: {error.strerror}.") from None


def _check_is_whole(submit_file: Path) -> None:
    """Raise unless a submit file has its last line. HTCondor does not notice when a write fails."""
    if not submit_file.read_bytes().endswith(b"\nqueue\n"):
        raise CannotWrite(f"{submit_file} was cut off. The disk or your quota may be full.")


def _describe_dagman_job(dag: Path, dagman: str, settings: dict[str, str]) -> Any:
    """Have HTCondor write the submit file of a DAG's DAGMan job, and return it."""
    for name in _SETTINGS_OF_THE_SUBMIT_FILE:
        if name in settings:
            htcondor2.param[name] = settings[name]
    submit_file = Path(f"{dag}.condor.sub")
    _write(submit_file, b"")
    try:
        description = htcondor2.Submit.from_dag(dag.name, {"UpdateSubmit": True, "dagman": dagman})
    except (htcondor2.HTCondorException, ValueError) as error:
        if submit_file.stat().st_size:  # The bindings read back what they wrote, and may fail on half a line.
            _check_is_whole(submit_file)
        # No daemon is involved, so repeating the call would not help.
        raise ValueError(str(error)) from None
    _check_is_whole(submit_file)
    description.update(_KEEP_SEMICOLONS)
    for attribute, command in _ACCOUNTING_COMMANDS.items():
        # A DAG file can only set attributes. From the commands, HTCondor works out the others.
        if text := re.fullmatch(r'"([^"]+)"', description.get(f"My.{attribute}", "")):
            description.setdefault(command, text[1])
    return description


def _pass_on_to_subdags(dag: Path, description: Any, settings: dict[str, str]) -> None:
    """Make the DAGMan job of each sub-DAG like that of the top DAG.

    DAGMan runs ``condor_submit_dag`` for a sub-DAG, and that program does not
    read the DAG's configuration file. It does add the lines of the file that
    ``DAGMAN_INSERT_SUB_FILE`` names, and it takes that setting from DAGMan's
    environment, which is made from ours.
    """
    if not re.search(rb"(?m)^SUBDAG ", dag.read_bytes()):
        return
    commands = {"getenv": description["getenv"], **_KEEP_SEMICOLONS}
    if "DAGMAN_ON_EXIT_REMOVE" in settings:
        commands["on_exit_remove"] = description["on_exit_remove"]
    if "DAGMAN_COPY_TO_SPOOL" in settings:
        commands["copy_to_spool"] = settings["DAGMAN_COPY_TO_SPOOL"]
    text = "".join(f"{key} = {value}\n" for key, value in commands.items()).encode()

    # Our file takes the place of any that the site or the user has named, so it repeats their lines.
    their_file = htcondor2.param.get("DAGMAN_INSERT_SUB_FILE")
    if their_file:
        text += Path(their_file).read_bytes()

    our_file = dag.with_name(_SUBDAG_COMMANDS_FILE)
    _write(our_file, text)
    os.environ["_CONDOR_DAGMAN_INSERT_SUB_FILE"] = str(our_file).replace("$", "$(DOLLAR)")


def _store_credentials(description: Any) -> None:
    """Hand the user's credentials to the pool, if the site wants any, as ``condor_submit`` does."""
    try:
        url = description.issue_credentials()
    except (htcondor2.HTCondorException, RuntimeError) as error:
        raise NoCredential(str(error)) from None
    if url:
        raise NoCredential(f"To get a token, visit {url}")


def submit(
    schedd: classad2.ClassAd,
    dag: Path,
    dagman: str,
    variables: dict[str, str],
    settings: dict[str, str],
    commands: dict[str, str],
    left_out: list[str],
) -> tuple[Ad, list[str]]:
    """Submit a DAG.

    Parameters
    ----------
    schedd : `classad2.ClassAd`
        The schedd's location.
    dag : `pathlib.Path`
        The absolute path of the DAG file.
    dagman : `str`
        The DAGMan to run it.
    variables : `dict` [`str`, `str`]
        Variables that the job gets in place of those of this process.
    settings : `dict` [`str`, `str`]
        The settings in the DAG's configuration file.
    commands : `dict` [`str`, `str`]
        Further submit commands for the DAGMan job.
    left_out : `list` [`str`]
        Variables of this process that the job must not get.

    Returns
    -------
    ad : `dict`
        The job's id and bps's attributes.
    remarks : `list` [`str`]
        The schedd's warnings.
    """
    os.chdir(dag.parent)
    description = _describe_dagman_job(dag, dagman, settings)
    description.update(commands)
    description.setQArgs("queue 1")
    _store_credentials(description)

    # The job takes its variables from this process.
    os.environ.update(variables)
    for name in left_out:
        os.environ.pop(name, None)
    _pass_on_to_subdags(dag, description, settings)
    if "DAGMAN_DEBUG" in settings:
        # HTCondor 23.9 sets up DAGMan's log before it reads the DAG's configuration file.
        os.environ["_CONDOR_DAGMAN_DEBUG"] = settings["DAGMAN_DEBUG"]

    # The 24.0 bindings print the whole description, which would end up in our messages.
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        result = htcondor2.Schedd(schedd).submit(description, itemdata=None)

    sent = _plain_ad(result.clusterad(), evaluate=True)
    ad = {name: value for name, value in sent.items() if name.startswith("bps_")}
    ad.update(ClusterId=int(result.cluster()), ProcId=0)
    return ad, [str(item.message) for item in caught if item.category is UserWarning]


def answer(call: str, arguments: Ad) -> tuple[str | None, Any]:
    """Make one of the calls above. Return `None` and its result, or the kind and the text of its error.

    An argument ``schedd`` holds a name and an address. The call gets the location that they lead to.
    """
    try:
        if "schedd" in arguments:
            arguments["schedd"] = _find_schedd(*arguments["schedd"])
        return None, globals()[call](**arguments)
    except UnicodeDecodeError as error:
        # The bindings could not make an exception of a daemon's complaint that is not UTF-8.
        return "HTCondorException", bytes(error.object).decode(errors="replace")
    except Exception as error:
        return type(error).__name__, str(error)


def main() -> None:
    """Serve requests until the parent closes the connection."""
    # A terminal's Ctrl-C comes here too. The parent decides whether it ends a call.
    signal.signal(signal.SIGINT, lambda *_: None)
    signal.siginterrupt(signal.SIGINT, False)
    with Connection(os.dup(0)) as parent, contextlib.suppress(EOFError):
        # A site's program that makes credentials may read its standard input.
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        while True:
            call, arguments, seconds, count = parent.recv()
            locks = [recv_handle(parent) for _ in range(count)]
            # The alarm ends this process even if the parent has been killed.
            signal.alarm(int(seconds) + 2)
            reply = answer(call, arguments)
            signal.alarm(0)
            for descriptor in locks:
                os.close(descriptor)
            parent.send(reply)


if __name__ == "__main__":
    main()
