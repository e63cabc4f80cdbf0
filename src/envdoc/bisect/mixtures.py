"""Runs of a release with some of its files rewritten, kept apart from the search's own."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from msgspec import structs

from envdoc.bisect import tracing
from envdoc.bisect.cause import Cause
from envdoc.bisect.criteria import Question
from envdoc.bisect.repeats import confirm, tally
from envdoc.bisect.result import Entry, shown
from envdoc.bisect.tester import Step, Tester
from envdoc.process.standalone.passing import Goal
from envdoc.search.rates import CONFIDENCE
from envdoc.search.verdict import Verdict
from envdoc.trial.outcome import Trial

Edits = Mapping[str, str | None]

_LUCK = 0.005  # that a flaky failure stays away from all the runs of one mixture


class OutOfTime(Exception):
    pass


@dataclass(frozen=True, kw_only=True)
class _Timed(Tester):
    """A mixture may hang, and a traced run may take many times as long as any before it."""

    limit: float  # seconds of the command

    def goal(self, question: Question) -> Goal:
        usual = super().goal(question)
        return usual if math.isinf(self.limit) else {**usual, "at_most": self.limit - self.seconds}

    def record(self, trial: Trial, step: Step, repeat_of: Trial | None = None) -> Trial:
        super().record(trial, step, repeat_of)
        if self.seconds > self.limit and trial.outcome.verdict == "untestable":
            raise OutOfTime
        return trial


class Mixtures:
    def __init__(self, tester: Tester, cause: Cause, seconds: float) -> None:
        """Raises OutOfTime in place of a run that ends after `seconds` of the command."""
        self._cause, self._question, self._seconds = cause, cause.question, seconds
        self._tester = _Timed(**vars(tracing.aside(tester)), limit=seconds)
        self._inherited = len(tester.history.runs)
        self._sides = [
            [run.outcome for run in tester.history.repeats(side)]
            for side in (cause.passing, cause.failing)
        ]
        self._tries = 1
        if self._question.flaky:
            seen = tally(tester, self._question, cause.failing)
            rate = max(seen.fails, 1) / (seen.fails + seen.passes + 2)  # on the low side
            self._tries = math.ceil(math.log(_LUCK) / math.log(1 - rate))

    @property
    def entries(self) -> list[Entry]:
        return list(map(self._question.entry, self._tester.history.runs[self._inherited :]))

    def can_afford(self, runs: int) -> bool:
        needed = self._tester.history.seconds_for(0, runs * self._tries) or 0
        return self._tester.seconds + needed <= self._seconds

    def traced(self) -> Trial:
        failing = structs.replace(self._cause.failing, label=self._label(self._cause.failing))
        return tracing.traced(self._tester, failing, self._cause.change.name, self._step())

    def run(self, side: Trial, what: str, edits: Edits) -> tuple[Trial, Verdict]:
        """Where the failure is flaky, it takes many runs to pass, and one to fail."""
        setup = structs.replace(side.setup, edits=dict(edits))
        trial = self._tester.test(f"{self._label(side)} with {what}", setup, self._step())
        runs = self._tester.history.repeats(trial)
        while self._verdict(runs[-1]) is Verdict.PASS and len(runs) < self._tries:
            self._tester.repeat(trial, self._step())
            runs = self._tester.history.repeats(trial)
        return trial, self._verdict(runs[-1])

    def see_through(self, passing: Trial) -> None:
        """Raises Stale if a run that was stopped early fails when it has to go further."""
        self._tester.see_through(passing, self._cause.failing, self._question)

    def is_beyond_luck(self, passing: Trial, failing: Trial) -> bool:
        """Repeats the two in turns. Raises Disagreement."""
        if self._question.flaky:
            return False
        pair = passing, failing
        sure = confirm(self._tester, self._step(runs=6), pair, CONFIDENCE, explained=False)
        verdicts = set(map(self._verdict, self._tester.history.repeats(passing)))
        return sure >= CONFIDENCE and verdicts == {Verdict.PASS}

    def _label(self, side: Trial) -> str:
        """Its own may tell of all that was mixed to get there."""
        change = self._cause.change
        version = change.before if side is self._cause.passing else change.after
        return f"{change.name} {shown(change, version)}"

    def _verdict(self, trial: Trial) -> Verdict:
        return self._question.criterion.verdict_between(trial.outcome, *self._sides)

    def _step(self, runs: int = 1) -> Step:
        if self._tester.seconds + runs * self._tester.history.seconds_a_run > self._seconds:
            raise OutOfTime
        return Step(self._question)
