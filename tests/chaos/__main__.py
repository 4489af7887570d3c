"""The command line of scripts/chaos."""

import argparse
import multiprocessing
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

from lsst.ctrl.bps.htcondor import PluginError
from lsst.ctrl.bps.htcondor.sandbox.daemons import RELEASES, find_daemons
from lsst.ctrl.bps.htcondor.sandbox.ordinary_user import become_ordinary_user

from .harness import Verdict, try_seed

NO_VERDICT = 3
"""The exit code if no seed failed, but a pool froze."""


def parse_arguments():
    parser = argparse.ArgumentParser(
        prog="scripts/chaos",
        description="Run a workflow on a private pool that keeps breaking, and check it.",
    )
    parser.add_argument("seeds", metavar="SEED", type=int, nargs="*", default=[1], help="default: 1")
    parser.add_argument(
        "--htcondor", choices=list(RELEASES), help="default: this machine's own HTCondor, or else stable"
    )
    parser.add_argument("--jobs", metavar="N", type=int, default=1, help="run this many seeds side by side")
    parser.add_argument(
        "--short", action="store_true", help="run fewer jobs and do less harm, as the tests do"
    )
    # A strict DAGMan refuses to run under /tmp.
    parser.add_argument(
        "--directory", type=Path, default="/var/tmp", help="where to work (default: /var/tmp)"
    )
    arguments = parser.parse_args()
    if arguments.jobs < 1:
        parser.error("--jobs must be at least 1")
    if not arguments.directory.is_dir():
        parser.error(f"--directory: {arguments.directory} is not a directory")
    return arguments


def main():
    arguments = parse_arguments()
    become_ordinary_user()
    daemons = find_daemons(arguments.htcondor)
    print("HTCondor", ".".join(map(str, daemons.version())), flush=True)

    verdicts = Counter()
    # Each seed has a process of its own, because the environment is what leads to a pool.
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(arguments.jobs, context, max_tasks_per_child=1) as processes:
        options = (arguments.directory.resolve(), daemons, arguments.short)
        futures = [processes.submit(try_seed, seed, *options) for seed in arguments.seeds]
        try:
            for future in as_completed(futures):
                verdict, text = future.result()
                verdicts[verdict] += 1
                print(text, flush=True)
        finally:
            processes.shutdown(cancel_futures=True)  # After Ctrl-C, start no more seeds.
    print(
        f"{verdicts[Verdict.PASSED]} of {len(futures)} seeds passed, {verdicts[Verdict.FAILED]} failed,"
        f" and {verdicts[Verdict.NONE]} had no verdict."
    )
    if verdicts[Verdict.FAILED]:
        return 1
    return NO_VERDICT if verdicts[Verdict.NONE] else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except PluginError as error:
        sys.exit(str(error))
