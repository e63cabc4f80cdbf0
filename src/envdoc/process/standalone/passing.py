"""The Stop for a run that has passed, since a healthy training job may never end."""

from __future__ import annotations

import contextlib
import os
import re
import time
from typing import TypedDict

from envdoc.process.standalone.metric import metric_values
from envdoc.process.standalone.progress import Gauge, Gauges
from envdoc.process.standalone.readings import Landmark
from envdoc.process.standalone.stops import Moment

PASSED, MATCHED, OUT_OF_TIME = "passed", "matched", "out of time"
GRACE_SECONDS = 5.0
TRAINING = "*"  # stands for any gauge that counts training steps
FAILING_LINE, CHECKPOINTS = "failing_line", "checkpoints"  # features of the hook, and their gauges

_STEADY_MEMORY = 1.001  # a peak that has grown by less has stopped growing


class Milestone(TypedDict):
    """A gauge must reach `count`, and still move `seconds` after it went beyond `failed_at`."""

    gauge: str
    failed_at: int
    count: int
    seconds: float
    # A gauge, and its count at the failure. What comes before that is start-up, whatever it says.
    after: tuple[str, int] | None


class Statement(TypedDict):
    path: str
    function: str
    first: int  # line
    last: int


class Goal(TypedDict, total=False):
    """What a bisect has learnt from other runs."""

    milestones: list[list[Milestone]]  # for each failing run; one of each list must be reached
    failing_line: Statement
    metric_at: int  # which match of `--metric` a run that is stopped must give
    metric_is_fixed: bool  # and so must a run that ends
    landmark: Landmark  # where `--compare numbers` has seen the ends part
    to_its_end: bool  # its cost is compared with that of whole runs
    at_most: float  # seconds, after which it is stopped with no verdict


class Signs(TypedDict):
    """What the user said of a run's output and time."""

    match: str | None
    metric: str | None
    pass_match: str | None
    pass_after: float | None
    timeout: float | None


class Reached(TypedDict):
    gauges: dict[str, Gauge]
    metrics: int  # how many matches of `--metric` count
    last_output: float  # seconds into the run
    said: str | None  # what `--pass-match` matched


def hook_features(goal: Goal | None) -> dict[str, dict[str, object]]:
    if goal is None:
        return {}
    line = {FAILING_LINE: dict(goal["failing_line"])} if "failing_line" in goal else {}
    return {CHECKPOINTS: {}, **line}


def gauges_for(milestone: Milestone, gauges: dict[str, Gauge]) -> list[Gauge]:
    wanted = milestone["gauge"]
    return [
        gauge
        for name, gauge in list(gauges.items())
        if name == wanted or (wanted == TRAINING and gauge["is_training"])
    ]


class Passing:
    """Reads a run's output, and as a Stop ends the run once its verdict is known.

    With no `goal`, as in a matrix, only `pass_after`, `pass_match` and `timeout` end it.
    """

    def __init__(self, signs: Signs, goal: Goal | None, hook_folder: str) -> None:
        self._hook_folder = hook_folder
        self._signs, self._is_bisect, self._goal = signs, goal is not None, goal or Goal()
        self._started = time.monotonic()
        self.gauges = Gauges()
        self.matched: str | None = None
        self._verdict: str | None = None
        self._said: str | None = None
        self._last_output = 0.0
        self._metrics = 0
        self._last_metric: str | None = None
        self._chosen_metric: str | None = None
        # For a milestone and a gauge: when the point of failure was passed, and the count to reach.
        self._beyond: dict[tuple[int, int], tuple[float, int]] = {}
        self._grew = self._peak = 0.0  # when memory last grew, and to what

    @property
    def reached(self) -> Reached:
        self._read_tallies()
        return {
            "gauges": dict(self.gauges.by_name),
            "metrics": self._goal["metric_at"] if self._gives_chosen_metric() else self._metrics,
            "last_output": self._last_output,
            "said": self._said,
        }

    @property
    def is_decided(self) -> bool:
        return self._verdict is not None

    @property
    def metric(self) -> str | None:
        return self._chosen_metric if self._gives_chosen_metric() else self._last_metric

    def read(self, lines: str) -> None:
        """What is printed after the line that decides a run does not count."""
        if not lines or self.matched is not None:
            return
        self._last_output = time.monotonic() - self._started
        failed = _search(self._signs["match"], lines)
        passed = None if self._said is not None else _search(self._signs["pass_match"], lines)
        if failed:
            self.matched, lines = failed[0][:500], lines[: failed.start()]
        self.gauges.read(lines, self._last_output)
        if passed and "metric_at" not in self._goal:
            lines = lines[: lines.find("\n", passed.end() - 1) + 1 or None]
        if self._signs["metric"] and (self._said is None or "metric_at" in self._goal):
            self._read_metrics(self._signs["metric"], lines)
        if passed:
            self._said = passed[0][:500]

    def __call__(self, now: Moment) -> str | None:
        if self.matched is not None:
            # The job may go on for ever, but is left the time to finish what it was saying.
            if self._is_bisect and now.seconds > self._last_output + GRACE_SECONDS:
                self._verdict = MATCHED
        elif self._has_passed(now) and self._has_metric():
            self._verdict = PASSED
        elif now.seconds > self._goal.get("at_most", now.seconds):
            return OUT_OF_TIME
        timeout = self._signs["timeout"]
        is_late = timeout and now.seconds > timeout + self._last_move_beyond()
        return self._verdict or ("time" if is_late else None)

    def _gives_chosen_metric(self) -> bool:
        is_fixed = self.is_decided or self._said is not None or self._goal.get("metric_is_fixed")
        return bool(is_fixed and self._chosen_metric)

    def _read_metrics(self, pattern: str, lines: str) -> None:
        for value in metric_values(pattern, lines):
            self._metrics += 1
            self._last_metric = value
            if self._metrics == self._goal.get("metric_at"):
                self._chosen_metric = self._last_metric

    def _has_metric(self) -> bool:
        if not self._signs["metric"] or (self._said is not None and "metric_at" not in self._goal):
            return True
        return self._metrics >= self._goal.get("metric_at", 1)

    def _has_passed(self, now: Moment) -> bool:
        after = self._signs["pass_after"]
        if self._said is not None or (after and now.seconds >= after):
            return True
        if now.peak_memory > self._peak * _STEADY_MEMORY:
            self._grew, self._peak = now.seconds, now.peak_memory
        self._read_tallies()
        # In lists, so that each milestone is looked at, and notes when it was passed.
        met = [
            [self._is_met(each, now) for each in ways] for ways in self._goal.get("milestones", ())
        ]
        if not met or not all(map(any, met)):
            return False
        return not self._peak or now.seconds - self._grew >= max(GRACE_SECONDS, now.seconds / 3)

    def _is_met(self, milestone: Milestone, now: Moment) -> bool:
        gauges, is_met = self.gauges.by_name, False
        name, least = milestone["after"] or ("", 0)
        if name and (name not in gauges or gauges[name]["count"] < least):
            return False
        for gauge in gauges_for(milestone, gauges):
            if gauge["count"] > milestone["failed_at"]:
                start_up = gauge["count"] - gauges[name]["count"] + least if name else 0
                count = milestone["count"] + max(start_up - milestone["failed_at"], 0)
                key = id(milestone), id(gauge)
                since, count = self._beyond.setdefault(key, (gauge["last"], count))
                # The line may be one that runs only once, as an import does.
                until = now.seconds if milestone["gauge"] == FAILING_LINE else gauge["last"]
                is_met |= until >= since + milestone["seconds"] and gauge["count"] >= count
        return is_met

    def _read_tallies(self) -> None:
        """The hook counts in the sizes of files."""
        seconds = time.monotonic() - self._started
        if "failing_line" in self._goal and FAILING_LINE not in self.gauges.by_name:
            self.gauges.move(FAILING_LINE, 0, seconds, "")
        for name in (FAILING_LINE, CHECKPOINTS) if self.matched is None else ():
            known = self.gauges.by_name.get(name)
            with contextlib.suppress(OSError):
                size = os.path.getsize(f"{self._hook_folder}/{name}")
                if gain := size - (known["count"] if known else 0):
                    self.gauges.move(name, gain, seconds, "")

    def _last_move_beyond(self) -> float:
        """A run that is past where every other hung gets its timeout anew with each step."""
        moves = [
            [
                gauge["last"]
                for each in ways
                for gauge in gauges_for(each, self.gauges.by_name)
                if gauge["count"] > each["failed_at"] + 1
            ]
            for ways in self._goal.get("milestones", ())
        ]
        return min((max(each, default=0) for each in moves), default=0)


def _search(pattern: str | None, lines: str) -> re.Match[str] | None:
    return re.search(pattern, lines, re.MULTILINE) if pattern else None
