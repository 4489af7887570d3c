"""Giving a run our commands: plainly, killed on the way, or two at once. The record gets what they did."""

import dataclasses
import json
import time
from collections import Counter

from support import operate, service, states

from .answers import Answer, check_answer, check_notices
from .command_process import JOURNAL, CommandProcess
from .evidence import find_promises
from .harm import queue
from .record import fail_on

HAS_HAD_A_SLOT = "JobStatus == 2 || NumShadowStarts > 0"


@dataclasses.dataclass(frozen=True)
class Request:
    """A command, without the run that it is for."""

    command: str
    subjects: tuple[str, ...] = ()
    """The jobs, or the label."""

    run_dependants: bool = False
    settings: tuple[tuple[str, int], ...] = ()
    """The options of a tune, with their values."""

    def options(self):
        flag = "--label" if self.command == "tune" else "--job"
        words = [word for subject in self.subjects for word in (flag, subject)]
        words += [f"--{setting}={value}" for setting, value in self.settings]
        return words + ["--run-dependants"] * self.run_dependants

    def lines(self):
        """Return the kind, name and value of its lines in the record."""
        if self.command == "tune":
            return [(setting, self.subjects[0], value) for setting, value in self.settings]
        if self.command == "skip":
            return [
                ("skip", name, "dependants" if self.run_dependants else "alone") for name in self.subjects
            ]
        if self.command == "restart":
            return []  # An attempt has one such line, however many commands it takes to begin it.
        return [(self.command, name, None) for name in self.subjects or ["run"]]


PAUSE, RESUME, RESTART = Request("pause"), Request("resume"), Request("restart")


@dataclasses.dataclass
class Started:
    """A command that has been started."""

    request: Request
    process: CommandProcess
    lines: dict[int, str]
    """By number, the names in its lines of the record."""

    journal_length: int
    meets_unfinished_change: bool


class Commands:
    """Runs commands on one run, and checks how they end."""

    def __init__(self, path, jobs, record):
        self.path = path
        self.jobs = jobs
        self.record = record
        self.outputs = record.path.with_name("commands")
        self.outputs.mkdir()
        self.counts = Counter()
        self.is_paused = False
        self.skipped = {}
        """The jobs that are skipped, each with whether its dependants run."""

        self._failed = set()
        self._decisions = 0

    def _journal(self):
        path = self.path / JOURNAL
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []

    def _has_unfinished_change(self):
        kinds = [
            entry["change"]
            for entry in self._journal()
            if entry["change"] not in ("learn", "pause", "resume")
        ]
        return bool(kinds) and kinds[-1] in ("retry", "skip", "tune")

    def _is_in_journal(self, started):
        request = started.request
        return any(
            entry["change"] == request.command
            and {*entry.get("jobs", [entry.get("label")])} & {*request.subjects}
            for entry in self._journal()[started.journal_length :]
        )

    def _queue(self, constraint="true"):
        return self.record.wait_for(
            "the schedd", lambda: [] if (found := queue(constraint)) is None else [found]
        )[0]

    def _newest_cluster(self):
        return max(self._queue(), default=0)

    def note_learning(self):
        """Put the requests that the run has learned since the last call into the record."""
        decisions = [entry for entry in self._journal() if entry["change"] == "learn"]
        for decision in decisions[self._decisions :]:
            number = self.record.note("learn", decision["label"], decision["memory"])
            self.record.note("done", decision["label"], number, self._newest_cluster())
        self._decisions = len(decisions)

    def look(self):
        """Return the jobs' states by the report, and put its new failures into the record."""
        self.note_learning()
        now = states(self.path)
        failed = {name for name, state in now.items() if state == "FAILED"}
        for name in sorted(failed - self._failed):
            self.record.note("failed", name)
        self._failed = failed
        return now

    def _start(self, request, point=None):
        self._failed = set() if request is RESTART else self._failed - {*request.subjects}
        lines = {self.record.note(kind, name, value): name for kind, name, value in request.lines()}
        words = [request.command, str(self.path), *request.options()]
        self.counts["all"] += 1
        name = " ".join([f"{self.counts['all']:02}", time.strftime("%H.%M.%S"), *words[:1], *words[2:]])
        output = self.outputs / (f"{name} at {point}" if point else name)
        length, is_unfinished = len(self._journal()), self._has_unfinished_change()
        return Started(request, CommandProcess(words, output, point), lines, length, is_unfinished)

    def _end(self, started, **circumstances):
        """Wait for a command, check how it ended, and return whether it has made its change."""
        request = started.request
        code, output = started.process.wait()
        answer = Answer(
            request.command,
            request.subjects,
            code,
            output,
            self._is_in_journal(started),
            states(self.path),
            met_unfinished_change=started.meets_unfinished_change,
            met_pause=self.is_paused,
            **circumstances,
        )
        fail_on(check_answer(answer, self.jobs))
        if code != 0:
            self.counts["refused"] += 1
            return False
        if request in (PAUSE, RESUME):
            self.is_paused = request is PAUSE
        for kind, name in find_promises(output):
            self.record.note(kind, name, max(started.lines, default=len(self.record.lines())))
        return answer.is_in_journal or request is PAUSE

    def _is_skipped(self, name):
        """Wait for a skip to take hold. Return False if the job's own success came first."""

        def outcome():
            state = states(self.path)[name]
            is_being_removed = self._queue(f'bps_job_name == "{name}" && JobStatus == 3')
            return state in ("FAILED", "SUCCEEDED") and not is_being_removed and state

        return self.record.wait_for(f"the skip of {name} to show", outcome) == "FAILED"

    def _note_done(self, started, is_live=True):
        """Put into the record that a command's change is in force."""
        request = started.request
        self.counts[request.command] += 1
        spared = self._queue(HAS_HAD_A_SLOT) if request.command in ("tune", "pause") else []
        for number, name in started.lines.items():
            if request.command == "retry":
                self.skipped.pop(name, None)
            if request.command == "skip":
                if is_live and not self._is_skipped(name):
                    continue
                self.skipped[name] = request.run_dependants
            for cluster in spared:
                self.record.note("spared", name, number, cluster)
            self.record.note("done", name, number, self._newest_cluster())

    def _finish(self, started, **circumstances):
        if self._end(started, **circumstances):
            self._note_done(started)

    def run(self, request, **circumstances):
        """Let a command run to its end."""
        self._finish(self._start(request), **circumstances)

    def _kill(self, request, point):
        """Kill a command at a point, and return it. If it has no such point, finish it and return None."""
        started = self._start(request, point)
        if not started.process.reaches_its_point():
            self._finish(started)
            return None
        started.process.kill()
        self.counts["killed"] += 1
        self.is_paused &= request is not RESUME  # It may have done its work.
        if self._has_unfinished_change():
            self.counts["cut short"] += 1
            notices = {"report": service.report(str(self.path))[1], "why": operate("why", self.path)}
            fail_on(check_notices(notices))
        return started

    def kill_in_live_run(self, request, point, following):
        """Kill a command. If that cuts its change short, the request ``following`` has to finish it."""
        if not (killed := self._kill(request, point)):
            return
        is_made = self._is_in_journal(killed)
        self.record.let_it_grow(3)
        if not self._has_unfinished_change():
            following = RESUME  # DAGMan may have been left held.
        started = self._start(following)
        has_made_its_own = self._end(started, is_repeat=following == request)
        if is_made:
            self._note_done(killed)
        if has_made_its_own:
            self._note_done(started)

    def kill_in_stopped_run(self, request, point):
        """Kill a command. A retry or a restart is repeated, and the restart has to finish any other."""
        if not (killed := self._kill(request, point)):
            return
        if is_made := self._is_in_journal(killed):
            self._note_done(killed, is_live=False)
        if request.command == "retry" or (request is RESTART and not self._queue()):
            self.run(request, is_repeat=is_made)

    def race(self, first, second, point=None):
        """Start two commands at once or, with a point, the second while the first stands there."""
        self.counts["races"] += 1
        started = self._start(first, point)
        if point is None:
            rival = self._start(second)
            rival.process.wait()
            for each in [each for each in (started, rival) if self._end(each, has_rival=True)]:
                self._note_done(each)
            return
        if started.process.reaches_its_point():
            self.run(second, has_rival=True, met_rival=True)
            started.process.go_on()
        self._finish(started)
