"""A job's ad, changed as the daemons change it, for trying the policy's expressions on many histories."""

import classad2

from lsst.ctrl.bps.htcondor.memory.retry_policy import policy_commands

NAMES = {1: "UserRequest", 3: "JobPolicy", 12: "TransferOutputError", 13: "TransferInputError"}
NAMES |= {21: "StartdHeldJob", 26: "SystemPolicy", 34: "JobOutOfResources"}
ATTRIBUTES = {"request_memory": "RequestMemory"}
MEMORY_HOLDS = [(34, 0), (34, 102), (21, 102)]
# Before HTCondor 24.0.12, only its reason tells a hold for disk from one for memory.
OLD_DISK_HOLD = (
    34,
    0,
    "Job has exceeded request_disk (1.00 GB). Consider increasing the value of request_disk.",
)
OTHER_HOLDS = [OLD_DISK_HOLD, (34, 104), (21, 0), (12, 2), (13, 2), (1, 0)]


class Schedd:
    """Does to an ad what the schedd and the shadow do."""

    def __init__(self, rules, base):
        self.ad = classad2.ClassAd({"bps_memory": base, "JobStatus": 1, "ClusterId": 7})
        for key, text in policy_commands(rules, has_memory=True).items():
            self.ad[ATTRIBUTES.get(key, key.removeprefix("My."))] = classad2.ExprTree(text)
        self.holds = {}

    def count(self, name):
        self.ad[name] = self.ad.get(name, 0) + 1

    def is_true(self, name):
        return name in self.ad and self.ad.eval(name) is True

    def start(self, slot=0):
        """Start the job in a slot of at least some size, and return its request."""
        machine = classad2.ClassAd({"Memory": max(self.ad.eval("RequestMemory"), slot)})
        kept = {
            name: value[4:-2]
            for name in self.ad
            if isinstance(value := self.ad[name], str) and "$$(" in value
        }
        values = {
            name: classad2.ExprTree(inner).eval(self.ad, machine)
            if "TARGET" in inner
            else self.ad.eval(inner)
            for name, inner in kept.items()
        }
        self.ad.update({f"MATCH_EXP_{name}": str(value) for name, value in values.items()})
        self.count("NumShadowStarts")
        self.ad["JobStatus"] = 2
        assert not self.is_true("periodic_remove")
        return self.ad.eval("RequestMemory")

    def hold(self, code, subcode, reason="Resubmit with a higher request_memory."):
        self.holds[NAMES[code]] = self.holds.get(NAMES[code], 0) + 1
        self.count("NumHolds")
        self.ad["NumHoldsByReason"] = classad2.ClassAd(self.holds)
        self.ad.update(
            {"JobStatus": 5, "LastJobStatus": 2, "HoldReasonCode": code, "HoldReasonSubCode": subcode}
        )
        now = classad2.ExprTree("time()").eval()  # Python's clock can be a moment ahead of this one.
        self.ad.update({"HoldReason": reason, "EnteredCurrentStatus": now})
        return self.look()

    def look(self, seconds_later=0):
        """Apply the rules of a held job."""
        self.ad["EnteredCurrentStatus"] -= seconds_later
        code, subcode, reason = (self.ad[f"HoldReason{part}"] for part in ("Code", "SubCode", ""))
        release, remove = self.is_true("periodic_release"), self.is_true("periodic_remove")
        assert not (release and remove)
        if code == 1:
            assert (release, remove) == (False, False)
        elif not release:
            return "left" if remove else "held"
        del self.ad["HoldReasonCode"], self.ad["HoldReasonSubCode"], self.ad["HoldReason"]
        self.ad["LastHoldReason"] = reason
        self.ad.update({"JobStatus": 1, "LastHoldReasonCode": code, "LastHoldReasonSubCode": subcode})
        return "idle"

    def end(self, kind, value):
        if value != (13, 2):  # That job never got its input.
            self.count("NumJobStarts")
        if kind == "hold":
            self.ad["LastVacateTime"] = 1
            return self.hold(*value)
        if kind == "evict":
            self.ad["LastVacateTime"] = 1
            return "idle"
        self.count("NumJobCompletions")
        self.ad.update(
            {"ExitBySignal": kind == "signal", "ExitSignal" if kind == "signal" else "ExitCode": value}
        )
        if self.is_true("on_exit_hold"):
            return self.hold(3, self.ad.eval("on_exit_hold_subcode"), self.ad.eval("on_exit_hold_reason"))
        return "left" if self.is_true("on_exit_remove") else "idle"
