"""One Question put to one Axis: the history, read as a row of verdicts."""

import functools
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from envdoc.bisect.axes import Axis, Candidate
from envdoc.bisect.criteria import Question
from envdoc.bisect.history import Attempt
from envdoc.bisect.progress import Strip
from envdoc.bisect.result import Entry, short
from envdoc.bisect.tester import Step, Tester
from envdoc.search.ordered import bracket, steps_left
from envdoc.search.verdict import Verdict
from envdoc.trial.outcome import Trial, Untestable
from envdoc.trial.setup import Setup

_MOST_FALLBACKS = 2  # the second can bring back what the first left out


@dataclass(frozen=True)
class Bisection:
    """Candidates by index, with the failing side on the right, as `search/` expects.

    So if the Question is where a failure was fixed, index 0 is the newest candidate:

        axis         1.0   1.1   1.2   1.3          direction="fixes"
        index          3     2     1     0
        verdicts    FAIL     -  PASS  PASS

    It holds no state of its own. For another Question or Axis, make another with `replace`.
    """

    tester: Tester
    axis: Axis
    question: Question

    @functools.cached_property
    def candidates(self) -> Sequence[Candidate]:
        return self.axis.candidates[:: -1 if self.is_reversed else 1]

    @property
    def is_reversed(self) -> bool:
        return self.question.direction == "fixes"

    @property
    def last(self) -> int:
        return len(self.candidates) - 1

    @property
    def weights(self) -> list[float]:
        """The prior that each is the first to fail. A fix comes with the newer of two."""
        weights = [candidate.weight for candidate in self.axis.candidates]
        return [0, *weights[:0:-1]] if self.is_reversed else weights

    def standing(self, candidate: Candidate) -> Trial | None:
        attempt = self._best_attempt(candidate)
        return attempt and attempt.trial

    def trial(self, index: int) -> Trial:
        trial = self.standing(self.candidates[index])
        assert trial, "it has been visited"
        return trial

    def verdicts(self) -> dict[int, Verdict]:
        trials = enumerate(map(self.standing, self.candidates))
        return {index: self.question.verdict(trial) for index, trial in trials if trial}

    def observations(self) -> list[tuple[int, Verdict]]:
        """Each run once, with its candidate's index.

        Where several candidates came to one environment, or to none, the last has their runs. The
        others count as untestable, since a search that saw no run of them would ask for ever more.
        """
        owners = {self.trial(index).conditions: index for index in self.verdicts()}
        seen = [
            (index, self.question.verdict(run))
            for index in owners.values()
            for run in self.tester.history.repeats(self.trial(index))
        ]
        return seen + [(i, Verdict.SKIP) for i in self.verdicts() if i not in owners.values()]

    def visit(
        self, index: int, likely_next: Iterable[int] = (), step: Step | None = None
    ) -> Verdict:
        """Try a candidate, and then its fallback if it cannot be judged. Neither is run twice."""
        candidate, step = self.candidates[index], self.with_strip(step, index)
        is_new = not self.standing(candidate)
        # If a newer candidate needed its fallback, this one will too, so that goes first.
        if is_new and (neighbour := self._fallback_of_newer(candidate)):
            self.fall_back(index, neighbour, step)
        if is_new and self.verdicts().get(index, Verdict.SKIP) is Verdict.SKIP:
            ahead = (self.candidates[i].setup for i in likely_next)
            self._try(candidate, step, [setup for setup in ahead if isinstance(setup, Setup)])
        like: Trial | None = self.trial(index)
        for _ in range(_MOST_FALLBACKS):
            if like and self.question.verdict(self.trial(index)) is Verdict.SKIP:
                like = self.fall_back(index, like, step)
        return self.question.verdict(self.trial(index))

    def fall_back(self, index: int, like: Trial, step: Step | None = None) -> Trial | None:
        candidate = self.candidates[index]
        if not (setup := self.fallback(candidate, like)):
            return None
        trial = self.tester.test(self.label(candidate, setup), setup, self.with_strip(step, index))
        self.tester.history.add_attempt(candidate, Attempt(trial, is_fallback=True))
        return trial

    def fallback(self, candidate: Candidate, like: Trial) -> Setup | None:
        """A run that dies early imports little, so those that went further have a say too."""
        runs = self.tester.history.runs
        judged = (run for run in runs if self.question.verdict(run) is not Verdict.SKIP)
        return self.axis.fallback(candidate, [*itertools.islice(judged, 1), like])

    def run_again(self, index: int, step: Step | None = None) -> None:
        if trial := self.standing(self.candidates[index]):
            self.tester.repeat(trial, self.with_strip(step, index))
        else:
            self.visit(index, step=step)

    def step(self) -> Step:
        """Where an ordered search stands."""
        verdicts = self.verdicts()
        before, after = bracket(verdicts)
        turns = range(1 if before is None else before + 1, (after or self.last) + 1)
        left = self.last.bit_length() if after is None else steps_left(verdicts, self.weights)
        return Step(self.question, self.blamed_for(turns), left / self.tester.runner.jobs)

    def blamed_for(self, turns: range) -> list[str]:
        """Who is to blame if failing starts at one of these. A fix is its newer neighbour's."""
        blamed = [index - 1 for index in reversed(turns)] if self.is_reversed else turns
        return [] if self.axis.is_pair else [self.candidates[index].label for index in blamed]

    def name_of(self, index: int) -> str:
        """A candidate that was tried, as a sentence names it."""
        label = self.trial(index).label
        return f"the {label} side" if self.axis.is_pair else label

    def entries(self) -> list[Entry]:
        """What came of each candidate that was tried, oldest first."""
        return [
            replace(self.question.entry(trial), label=self.label(candidate), date=candidate.date)
            for candidate in self.axis.candidates
            if (trial := self.standing(candidate))
        ]

    def fell_back(self) -> list[Candidate]:
        """The candidates that only their fallback speaks for."""
        attempts = (
            (candidate, self._best_attempt(candidate)) for candidate in self.axis.candidates
        )
        return [candidate for candidate, attempt in attempts if attempt and attempt.is_fallback]

    def _best_attempt(self, candidate: Candidate) -> Attempt | None:
        """The one that speaks for a candidate: its own Setup's, unless only a fallback can."""
        return min(
            self.tester.history.attempts(candidate),
            key=lambda each: (self.question.verdict(each.trial) is Verdict.SKIP, each.is_fallback),
            default=None,
        )

    def _try(self, candidate: Candidate, step: Step, likely_next: Iterable[Setup]) -> None:
        try:
            setup = candidate.make_setup()
        except Untestable as error:
            trial = self.tester.record(error.trial(self.label(candidate)), step)
        else:
            trial = self.tester.test(self.label(candidate, setup), setup, step, likely_next)
        self.tester.history.add_attempt(candidate, Attempt(trial))

    def _fallback_of_newer(self, candidate: Candidate) -> Trial | None:
        newer = set(self.axis.candidates[self.axis.candidates.index(candidate) + 1 :])
        for other in filter(newer.__contains__, self.fell_back()):
            if all(each.trial.outcome.ran for each in self.tester.history.attempts(other)):
                return self.standing(other)
        return None

    def label(self, candidate: Candidate, setup: Setup | None = None) -> str:
        label = f"{self.axis.name} {short(candidate.label)}".strip()
        day = setup.as_of if setup and self.axis.name else None
        return f"{label} with dependencies of {day:%Y-%m-%d}" if day else label

    def with_strip(self, step: Step | None, running: int) -> Step:
        candidates = self.axis.candidates
        marks = [self.question.word(t) if t else None for t in map(self.standing, candidates)]
        ends = short(candidates[0].label), short(candidates[-1].label)
        strip = Strip(*ends, marks, candidates.index(self.candidates[running]))
        return (step or self.step())._replace(strip=strip)
