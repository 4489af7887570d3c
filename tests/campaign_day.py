"""Take a campaign of five real runs through the day that doc/campaign_day.rst shows, and print each step.

    python -m lsst.ctrl.bps.htcondor.sandbox --htcondor newest python tests/campaign_day.py NEW_DIRECTORY

Every run meets one bug, one job hangs, and one input is bad. Each problem gets the one command that ``why``
advises. It fails unless the Butler then has the right results. It takes about ten minutes, so it is no test.
"""

import json
import os
import shlex
import sys
import time
from pathlib import Path

import yaml
from enacted_run import datasets
from sample_repo import make_repo
from support import command, until

from lsst.ctrl.bps.htcondor.sandbox.pipeline import write_submit_yaml

EXPOSURES = range(101, 106)
DETECTORS = range(8)
BAD_INPUT = (103, 4)
BUG = 'image["psf_flux"]'
CAMPAIGN = ("--campaign", "DP2")

TASKS = f"""
import os, time
from campaign_tasks import Calibrate, Isr

class CheckedIsr(Isr):
    def misbehave(self, image):
        where = image["exposure"], image["detector"]
        if where == {BAD_INPUT}:
            raise ValueError("Amplifier C10 is saturated")
        if where == (102, 3) and not os.path.exists(marker := __file__ + ".hung"):
            open(marker, "w").close()
            time.sleep(86400)

class CheckedCalibrate(Calibrate):
    def misbehave(self, image):
        if image["detector"] == 1:
            {BUG}
"""


def type_in(*words, code=0):
    """Run a command, and print it with its output."""
    result = command(*words, check=False)
    errors = "" if words[0] == "bps" else result.stderr  # bps logs a hundred lines there.
    print(f"$ {shlex.join(map(str, words))}\n{result.stdout}{errors}", flush=True)
    assert result.returncode == code, f"It exited with {result.returncode}: {result.stderr}"
    return result.stdout


def submit(directory, exposure):
    submit_yaml = write_submit_yaml(
        directory,
        directory / "repo",
        campaign="DP2",
        numberOfRetries=0,
        clusterAlgorithm="lsst.ctrl.bps.quantum_clustering_funcs.dimension_clustering",
        cluster={"step1": {"pipetasks": "isr,calibrate", "dimensions": "exposure,detector"}},
        templateDataId="{exposure}_{detector}",
        payload={
            "inCollection": "raw",
            "output": f"dp2/{exposure}",
            "outputRun": "{output}/run",
            "dataQuery": f"instrument='Cam' AND exposure={exposure}",
        },
        submitPath=f"{directory}/submit/{exposure}",
    )
    tasks = {
        "isr": "day_tasks.CheckedIsr",
        "calibrate": "day_tasks.CheckedCalibrate",
        "summarize": "campaign_tasks.Summarize",
    }
    (directory / "pipeline.yaml").write_text(yaml.safe_dump({"description": "A day", "tasks": tasks}))
    type_in("bps", "submit", submit_yaml.rename(f"{exposure}.yaml"))


def shows_all_problems():
    """Say whether why has the three causes, and only the run with the hung job is still under way."""
    time.sleep(10)
    why = json.loads(command("bps-htcondor", "why", *CAMPAIGN, "--json").stdout)
    found = sorted((each["kind"], each["count"]) for each in why["causes"])
    ended = sum(run["state"] == "FAILED" for run in why["runs"])
    return ended == len(EXPOSURES) - 1 and found == [("exit", 1), ("exit", len(EXPOSURES)), ("slow", 1)]


def advised(why, problem, verb):
    """Return the words of a command that ``why`` has advised for the cause that names a problem."""
    [cause] = [each for each in why.split("\nCause ") if problem in each.splitlines()[0]]
    [line] = [each for each in cause.splitlines() if f"run: bps-htcondor {verb} " in each]
    return shlex.split(line.partition("run: ")[2])


def main(directory):
    directory.mkdir()
    os.chdir(directory)
    os.environ["PYTHONPATH"] = os.pathsep.join([str(directory), str(Path(__file__).parent)])
    os.environ["LOGNAME"] = "me"
    tasks = directory / "day_tasks.py"
    tasks.write_text(TASKS)
    make_repo(directory / "repo", EXPOSURES, [f"D{n}" for n in DETECTORS])
    for exposure in EXPOSURES:
        submit(directory, exposure)

    until(shows_all_problems, seconds=3600)
    why = type_in("bps-htcondor", "why", *CAMPAIGN)
    type_in(*advised(why, "saturated", "skip"), "--run-dependants", "--note", "DM-12345: dead amplifier")
    tasks.write_text(TASKS.replace(BUG, "pass"))
    type_in(*advised(why, "psf_flux", "retry"), "--dry-run")
    type_in(*advised(why, "psf_flux", "retry"))
    type_in(*advised(why, "Running for", "retry"))

    type_in("bps-htcondor", "watch", *CAMPAIGN, "--allow-skipped")
    type_in("bps-htcondor", "watch", *CAMPAIGN, code=19)
    type_in("bps-htcondor", "why", *CAMPAIGN)
    type_in("bps-htcondor", "quanta", *CAMPAIGN, code=1)
    type_in("bps-htcondor", "quanta", *CAMPAIGN, "--allow-skipped")
    type_in("bps-htcondor", "html", *CAMPAIGN, "--since", "8h", "-o", "handover.html")

    for exposure in EXPOSURES:
        good = [detector for detector in DETECTORS if (exposure, detector) != BAD_INPUT]
        found = datasets(directory / "repo", f"dp2/{exposure}", "calibrated", "summary")
        assert found.pop(f"summary_{exposure}") == {"detectors": good}
        assert sorted(each["detector"] for each in found.values()) == good
    print("The Butler has the results of every input but the bad one.")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
