"""Makes the runs that a search asks for: within the budget, on record, and in view of the user."""

import logging
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from envdoc.bisect import distance, hangs
from envdoc.bisect.criteria import Question
from envdoc.bisect.history import History
from envdoc.bisect.progress import Reporter, Strip
from envdoc.process.standalone.passing import Goal
from envdoc.trial.outcome import Outcome, Trial, Untestable, conditions
from envdoc.trial.runner import Runner
from envdoc.trial.setup import Setup
from envdoc.units import format_duration

_log = logging.getLogger(__name__)

_USUAL_REPEATS = 6  # to confirm an answer that the files do not explain

T = TypeVar("T")
R = TypeVar("R")


class Step(NamedTuple):
    """What a run is made for, and how far the search has come."""

    question: Question
    suspects: Sequence[str] = ()
    runs_left: float = 1
    strip: Strip | None = None
    is_check: bool = False  # an answer is in hand, and says how this run will go
    is_provisional: bool = False  # if it is stopped as hung, it will be run again where it matters
    counts_failing_line: bool = False


class OutOfBudget(Exception):
    def __init__(self, budget: float, step: Step) -> None:
        super().__init__(f"The budget of {format_duration(budget)} ran out.")
        self.suspects = list(step.suspects)


class Stale(Exception):
    """A run went otherwise than it did before the search was interrupted."""


class PassedTooSoon(Stale):
    """A Setup whose run was stopped as a pass has failed, now that it had to go further."""


@dataclass(frozen=True)
class Tester:
    runner: Runner
    reporter: Reporter = field(default_factory=Reporter)
    budget: float | None = None
    history: History = field(default_factory=History)
    started: float = field(default_factory=time.monotonic)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    def test(
        self, label: str, setup: Setup, step: Step, likely_next: Iterable[Setup] = ()
    ) -> Trial:
        """Run a Setup, unless one that came to the same thing has been run."""
        self._announce(label, step)
        began = time.monotonic()
        try:
            environment = self.runner.build(setup)
        except Untestable:
            environment = None
        if earlier := self.history.under(conditions(setup, environment)):
            _log.debug("%s comes to the same as %s", label, earlier[0].label)
            return Trial(label, setup, earlier[0].environment, earlier[0].outcome)
        if not (trial := self._recall(label, setup, conditions(setup, environment), step)):
            trial = self._run(label, setup, step, likely_next)
            if self.falls_short(trial, step.question):  # a run beside it has moved the goal
                trial = self._run(label, setup, step)
            self.history.add_overhead(max(time.monotonic() - began - trial.outcome.seconds, 0))
        return self.record(trial, step)

    def repeat(self, trial: Trial, step: Step, *, fresh: bool = False) -> Trial:
        """Raises Stale. Unless it must be `fresh`, the run may be an interrupted search's."""
        label, setup, earlier = trial.label, trial.setup, self.history.repeats(trial)
        self._announce(label, step)
        recalled = None if fresh else self._recall(label, setup, trial.conditions, step)
        again = recalled or self._run(label, setup, step)
        too_soon = partial(self.falls_short, question=step.question)
        if step.question.failure_of(again) and all(map(too_soon, earlier)):
            self.record(again, step, trial)
            self.reporter.say(
                f"{label} had been stopped too soon. Searching again, with longer runs."
            )
            self.history.start_over(without=too_soon)
            raise PassedTooSoon
        if all(run.outcome.replayed for run in earlier) and not again.outcome.replayed:
            was = set(map(step.question.word, earlier))
            if not step.question.flaky and step.question.word(again) not in was:
                raise Stale
        return self.record(again, step, trial)

    def run_beside(self, label: str, setup: Setup, step: Step) -> Trial | None:
        """A run beside another, of which no record is kept. None if the Setup needs none."""
        self._announce(label, step)
        try:
            key = conditions(setup, self.runner.build(setup))
        except Untestable:
            return None
        return None if self.history.under(key) else self._run(label, setup, step, is_beside=True)

    def record(self, trial: Trial, step: Step, repeat_of: Trial | None = None) -> Trial:
        self.history.add(trial, repeat_of, is_check=step.is_check and not repeat_of)
        if trial.outcome.hung and not trial.outcome.failure:
            self.history.add_note(hangs.NOTE)
        entry = step.question.entry(trial)
        is_reading = entry.verdict == "pass" and step.question.criterion.only_measures
        (self.reporter.measured if is_reading else self.reporter.finished)(entry)
        return trial

    def goal(self, question: Question) -> Goal:
        """How far a run must go to have passed, by the runs so far."""
        runs = [*self.history.set_aside, *self.history.runs]
        if self.runner.repro.compare:
            return question.criterion.goal
        return distance.goal(self.runner.repro, self.failed(question), [r.outcome for r in runs])

    def failed(self, question: Question) -> list[Outcome]:
        """Until the failure is known, one that an exit code of 0 hides may be it."""
        may_hide = question.criterion.is_any_error and not question.criterion.failure
        return [
            replace(
                run.outcome,
                failure=question.failure_of(run) or next(iter(run.outcome.swallowed), None),
            )
            for run in (*self.history.set_aside, *self.history.runs)
            if question.word(run) == "fail"
            or (may_hide and run.outcome.swallowed and not run.outcome.stopped_early)
        ]

    def falls_short(self, trial: Trial, question: Question) -> bool:
        outcome = trial.outcome
        return outcome.stopped_early and distance.falls_short(outcome, self.goal(question))

    def see_through(self, passing: Trial, failing: Trial, question: Question) -> None:
        """Make sure that a pass went far enough, by all that is known now. Raises PassedTooSoon."""
        if distance.rests_on_a_guess(passing.outcome, self.failed(question)):
            self.repeat(failing, Step(question, counts_failing_line=True))
        if all(self.falls_short(run, question) for run in self.history.repeats(passing)):
            self.repeat(passing, Step(question))

    def each(self, work: Callable[[T], R], items: Sequence[T], at_once: int = 0) -> list[R]:
        """Side by side, by default as far as `--jobs` allows."""
        at_once = at_once or self.runner.jobs
        if at_once == 1 or len(items) < 2:
            return list(map(work, items))
        pool = ThreadPoolExecutor(at_once)
        try:
            return list(pool.map(work, items))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _recall(self, label: str, setup: Setup, key: str, step: Step) -> Trial | None:
        """A run that was put aside, or that an interrupted search left, if it still counts."""
        while trial := self.history.take_back(key) or self.runner.replay(label, setup):
            if not self.falls_short(trial, step.question):
                return Trial(label, setup, trial.environment, trial.outcome)
        return None

    def _run(
        self,
        label: str,
        setup: Setup,
        step: Step,
        ahead: Iterable[Setup] = (),
        *,
        is_beside: bool = False,
    ) -> Trial:
        has_run = any(not run.outcome.replayed for run in self.history.runs)
        if self.budget and has_run and self.seconds + self.history.seconds_a_run > self.budget:
            self.runner.suspend()
            self.history.add_note("The same command goes on from here, with any budget.")
            raise OutOfBudget(self.budget, step)
        goal = self.goal(step.question)
        goal = distance.stretched(goal) if step.counts_failing_line else goal
        if self.runner.repro.timeout:
            return self.runner.run(label, setup, ahead, None, goal)
        others = [run.outcome for run in self.history.runs]
        with hangs.reminding(label, others, self.reporter.say):
            patience = hangs.patience(others, is_provisional=step.is_provisional)
            return self.runner.run(label, setup, ahead, patience, goal, is_beside=is_beside)

    def _announce(self, label: str, step: Step) -> None:
        runs, failure = max(step.runs_left, 1), step.question.criterion.failure
        if step.strip and not step.question.flaky:  # a search, whose answer must then be confirmed
            is_plain = failure and failure.steadiness == "certain"
            left = self.history.seconds_for(
                runs, 0 if is_plain else _USUAL_REPEATS / self.runner.jobs
            )
        else:
            left = self.history.seconds_for(0, runs)
        self.reporter.started(label, step.strip, left or None)
