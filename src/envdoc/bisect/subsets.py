"""Which of the differences between a passing and a failing trial make it fail."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from envdoc.bisect.criteria import Question
from envdoc.bisect.differences import CONFIG_NAME, Differences, Item
from envdoc.bisect.result import NoCulprit
from envdoc.bisect.tester import Step, Tester
from envdoc.fingerprint.variables import is_ml_variable
from envdoc.search.rates import judge_subset
from envdoc.search.subset import minimal_cause
from envdoc.search.verdict import Verdict
from envdoc.trial.outcome import Trial
from envdoc.trial.owners import imported_packages, is_named_in, suspicion

Items = frozenset[Item]

_MOST_FLAKY_RUNS = 200  # of one subset
_VERSIONED = ("package", "conda")


class Subset(NamedTuple):
    """Differences that together make the passing side fail."""

    culprits: list[Item]
    items: Items  # the culprits, and what has to move with them


class Misfit(Exception):
    """The packages cannot be varied one by one."""


class SubsetSearch:
    """Runs mixes of two trials. It only remembers them, so each is run once."""

    def __init__(self, tester: Tester, question: Question, differences: Differences) -> None:
        self._tester = tester
        self._question = question
        self.differences = differences
        passing, failing = differences.trials
        self.all = Items(self.differences.changes)
        self.trials = {Items(): passing, self.all: failing}
        self.verdicts = {Items(): Verdict.PASS, self.all: Verdict.FAIL}
        self.doubts: list[float] = []  # for each flaky verdict, the chance that it is wrong
        if not self.all:
            summary = f"{passing.label} and {failing.label} differ in nothing that can be varied."
            raise NoCulprit("inconclusive", summary)

    def starting_with(self, suspect: Item) -> Subset:
        """The cause, where `suspect` is what the axis varied and the rest only moved along."""
        items = self.differences.closure([suspect]) if suspect in self.all else Items()
        if not items or self.test(items) is not Verdict.FAIL:
            return self.minimal(self.all, suspect)
        return self._separate(Subset([suspect], items), suspect)

    def sides(self, culprit: Item, subset: Subset) -> tuple[Trial, Trial]:
        """A passing and a failing mix that differ in this culprit, and as little else as can be."""
        others = [other for other in subset.culprits if other != culprit]
        without = self.differences.closure(others) & subset.items
        is_apart = self.verdicts.get(without) is Verdict.PASS
        return self.trials[without if is_apart else Items()], self.trials[subset.items]

    def test(self, items: Items) -> Verdict:
        if items not in self.verdicts:
            setup = self.differences.setup(items)
            trial = self.trials[items] = self._tester.test(self._label(items), setup, self.step())
            question = self._question
            self.verdicts[items] = (
                self._by_rate(trial) if question.flaky else question.verdict(trial)
            )
        return self.verdicts[items]

    def step(self) -> Step:
        least = min((s for s in self.verdicts if self.verdicts[s] is Verdict.FAIL), key=len)
        return Step(self._question, sorted(item.name for item in least), math.log2(len(least)) + 2)

    def minimal(
        self, among: Items, preferred: Item | None = None, *, fitting: bool = False
    ) -> Subset:
        """With `fitting`, raises Misfit rather than work round mixes that cannot be judged."""

        def closure(items: Iterable[Item]) -> Items:
            return self.differences.closure(items) & among

        def test(items: Items) -> Verdict:
            verdict = self.test(closure(items))
            if fitting and verdict is Verdict.SKIP:
                raise Misfit
            return verdict

        items = [item for item in self.differences.changes if item in among]
        found = minimal_cause(items, test, self._weights(items))
        group = closure(found.items)
        heads = [self.differences.heads(i, preferred) for i in found.needed or found.inseparable]
        culprits = list(dict.fromkeys(i for some in heads for i in some if i in group))
        if len(culprits) > max(len(found.needed), 1):
            if fitting:
                raise Misfit
            together = ", ".join(item.name for item in culprits)
            self._tester.history.add_note(
                f"{together} work only together, so some may be innocent."
            )
        return self._separate(Subset(culprits or list(found.items), group), preferred)

    def _separate(self, subset: Subset, preferred: Item | None) -> Subset:
        """A release may have done no more than bring in the package that is at fault."""
        culprits, items = subset
        imported = imported_packages(self.trials[items], self._tester.runner)
        # No run imports a package that is gone, though its absence may be the very cause.
        gone = {item for item in items if self.differences.changes[item].after is None}
        for culprit in culprits:
            forced = self.differences.closure([culprit]) & items - set(culprits)
            is_used = forced & gone or any(
                imported is None or i.kind == "conda" or i.key in imported for i in forced
            )
            if is_used and self.test(items - {culprit}) is Verdict.FAIL:
                return self.minimal(items - {culprit}, preferred)
        return subset

    def _weights(self, items: list[Item]) -> list[float]:
        failure = self._question.failure
        odds = suspicion(failure, self.differences.trials, self._tester.runner)
        said = failure.message + " ".join(frame.code for frame in failure.frames)

        def weight(item: Item) -> float:
            if item.kind == "package":
                return odds(item.key)
            if item.kind == "conda":  # nothing tells which native libraries a run loaded
                return 8 if is_named_in(item.key, failure) else max(odds(item.key), 1)
            if item == Item("file", CONFIG_NAME):  # it nearly always differs, and seldom matters
                return 0.1
            is_obscure = item.kind == "variable" and not is_ml_variable(item.name)
            is_mentioned = len(item.name) > 3 and item.name in said
            return (1 if is_obscure else 2) * (4 if is_mentioned else 1)

        return list(map(weight, items))

    def _label(self, items: Items) -> str:
        """The nearer side, and how this differs from it."""
        undone = self.all - items
        is_near_failing = len(undone) < min(len(items), 3)
        names = []
        for item in sorted(undone if is_near_failing else items, key=lambda item: item.name):
            change = self.differences.changes[item]
            version = (change.before if is_near_failing else change.after) or "absent"
            names.append(f"{item.name} {version}" if item.kind in _VERSIONED else item.name)
        some = ", ".join(names) if len(names) <= 3 else f"{names[0]} and {len(names) - 1} more"
        verb = "" if all(item.kind in _VERSIONED for item in self.all) else "other "
        return f"{self.differences.trials[is_near_failing].label}, but {verb}{some}"

    def _by_rate(self, trial: Trial) -> Verdict:
        """Repeat a mix until its failure rate is seen to be like one side's."""
        tester, step = self._tester, self.step()

        def votes(*trials: Trial) -> list[Verdict]:
            return [
                self._question.verdict(run) for t in trials for run in tester.history.repeats(t)
            ]

        good, bad = (
            votes(*(self.trials[items] for items in self.verdicts if self.verdicts[items] is side))
            for side in (Verdict.PASS, Verdict.FAIL)
        )
        while len(runs := votes(trial)) < _MOST_FLAKY_RUNS:
            verdict, doubt = judge_subset(good, bad, runs, 0.005)
            if verdict:
                self.doubts.append(doubt)
                return verdict
            tester.each(lambda _: tester.repeat(trial, step), range(tester.runner.jobs))
        summary = "The repro is flaky, and its failure rate does not split cleanly."
        raise NoCulprit("inconclusive", summary, suspects=list(step.suspects))
