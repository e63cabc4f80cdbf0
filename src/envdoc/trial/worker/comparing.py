"""Gathers what `--compare` needs of a run, and as a Stop ends the run once it has enough."""

from __future__ import annotations

import os
from typing import Any, NamedTuple, TypedDict

from envdoc.hook import Hook
from envdoc.process.standalone.costs import Cost, Ledger, per_step
from envdoc.process.standalone.passing import PASSED, Goal
from envdoc.process.standalone.printed import Printed
from envdoc.process.standalone.progress import Gauges
from envdoc.process.standalone.readings import Reading, by_place, error_at, place
from envdoc.process.standalone.stops import Moment

_ENOUGH_LINES = 50
_WARM_UP_STEPS, _COST_STEPS = 2, 20
_LINGER_SECONDS = 10  # a job that is about to end may yet print its result
_LINGER_FOR_LANDMARK = 120


class CompareSpec(TypedDict):
    what: str
    versions: list[str]  # of the packages that may differ between runs
    may_stop: bool  # the user has not said how far a run is to go


class Compared(TypedDict, total=False):
    readings: list[Reading]
    costs: dict[str, Cost]  # of the "whole" run, and of its "steps"


class Comparing:
    """Compares nothing, and costs nothing."""

    is_decided = False

    def __init__(self) -> None:
        self.features: dict[str, dict[str, Any]] = {}  # of the hook
        self.variables: dict[str, str] = {}  # defaults for the run

    def read(self, lines: str) -> None:
        pass

    def __call__(self, now: Moment) -> str | None:
        self.is_decided = self._has_enough(now)
        return PASSED if self.is_decided else None

    def _has_enough(self, now: Moment) -> bool:
        return False

    def result(self, is_whole: bool) -> Compared:
        """A run `is_whole` if it went to its end, or to the line that the user named."""
        return {}


def comparing(spec: CompareSpec | None, goal: Goal, folder: str) -> Comparing:
    if spec is None:
        return Comparing()
    folder = f"{folder}/compared"  # its records are read during the run, apart from the others
    os.mkdir(folder)
    return (_Numbers if spec["what"] == "numbers" else _Costs)(spec, goal, folder)


class _Numbers(Comparing):
    def __init__(self, spec: CompareSpec, goal: Goal, folder: str) -> None:
        self.features = {"seeds": {}, "tensors": {"folder": folder}}
        self.variables = {"PYTHONHASHSEED": "0"}
        self._hook, self._printed = Hook(folder, {}), Printed(set(spec["versions"]))
        self._may_stop, self._landmark = spec["may_stop"], goal.get("landmark")
        self._timed: list[tuple[float, Reading]] = []
        self._is_full = False
        self._full_since: float | None = None
        self._error: float | None = None  # at the landmark

    def read(self, lines: str) -> None:
        self._printed.read(lines)

    def _has_enough(self, now: Moment) -> bool:
        self._collect()
        if self._landmark and self._error is None:
            self._error = error_at(by_place(self._readings()), self._landmark)
        elif self._landmark and self._differs():
            return True
        if self._is_full or (self._printed.longest >= _ENOUGH_LINES and not self._timed):
            self._full_since = self._full_since or now.seconds
        is_awaited = self._landmark and self._error is None
        linger = _LINGER_FOR_LANDMARK if is_awaited else _LINGER_SECONDS
        is_over = self._full_since and now.seconds > self._full_since + linger
        return bool(is_over and self._may_stop)

    def result(self, is_whole: bool) -> Compared:
        self._collect()
        self._printed.flush()
        return {"readings": self._readings()}

    def _differs(self) -> bool:
        """One that looks different may be a warm-up, so the next reading must have come too."""
        assert self._landmark
        good, nth, limit = self._landmark["good"], self._landmark["nth"], self._landmark["limit"]
        if (self._error or 0) <= limit:
            return False
        series = by_place(self._readings())
        self._error = error_at(series, self._landmark)
        return (self._error or 0) > limit and len(series[place(good)]) > nth + 1

    def _collect(self) -> None:
        records = self._hook.records().get("tensors", [])
        self._is_full |= None in records
        self._timed += filter(None, records)

    def _readings(self) -> list[Reading]:
        tensors = [reading for _, reading in sorted(self._timed, key=lambda each: each[0])]
        return [*tensors, *self._printed.readings]


class _Costs(Comparing):
    """A run that ends is measured whole. One that is stopped is measured by its steps."""

    def __init__(self, spec: CompareSpec, goal: Goal, folder: str) -> None:
        self.features = {"costs": {"folder": folder, "what": spec["what"]}}
        self.variables = {}
        self._hook, self._ledger, self._gauges = Hook(folder, {}), Ledger(spec["what"]), Gauges()
        self._is_time = spec["what"] == "time"
        self._may_stop = spec["may_stop"] and not goal.get("to_its_end")
        # The cost so far, when the steps were first seen to be under way, and at a later step.
        self._first: _Mark | None = None
        self._last: _Mark | None = None

    def read(self, lines: str) -> None:
        self._gauges.read(lines, 0)

    def _has_enough(self, now: Moment) -> bool:
        self._ledger.add(self._hook.records().get("costs", []))
        printed = (g["count"] for g in list(self._gauges.by_name.values()) if g["is_training"])
        steps = self._ledger.steps or max(printed, default=0)
        latest = self._last or self._first
        # Memory is read at one step on every side, since a leak grows with each.
        is_read = not self._is_time and self._last and self._last.steps >= _COST_STEPS
        if steps > (latest.steps if latest else _WARM_UP_STEPS) and not is_read:
            mark = _Mark(steps, now.seconds, self._ledger.cost())
            self._first, self._last = self._first or mark, mark if self._first else None
        is_long = self._first and now.seconds > self._first.seconds + _LINGER_SECONDS
        return bool(self._may_stop and is_long and self._last and steps >= _COST_STEPS)

    def result(self, is_whole: bool) -> Compared:
        self._ledger.add(self._hook.records().get("costs", []))
        cost, first, last = self._ledger.cost(), self._first, self._last
        costs = {"whole": cost} if is_whole and cost["by_place"] else {}
        if first and last and self._is_time:
            costs["steps"] = per_step(first.cost, last.cost, last.steps - first.steps)
        elif last and last.steps >= _COST_STEPS:
            costs["steps"] = last.cost
        return {"costs": costs}


class _Mark(NamedTuple):
    steps: int
    seconds: float
    cost: Cost
