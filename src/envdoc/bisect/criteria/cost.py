"""The failure is that a run takes more time or memory than on the good side."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median

from envdoc.bisect.criteria.hot_spots import hot_spots
from envdoc.bisect.criteria.interface import Alike, Criterion, End
from envdoc.bisect.result import NoCulprit
from envdoc.failure.model import Failure
from envdoc.process.standalone.costs import Cost
from envdoc.process.standalone.passing import Goal
from envdoc.search import metric
from envdoc.search.verdict import Verdict
from envdoc.trial.outcome import Outcome, Trial
from envdoc.units import format_size

_LEAST_RUNS = 3  # of each end
_MOST_RUNS = 4 * metric.MAX_SAMPLES  # of both ends, counting those that crash
_LEAST_SHARE = 0.1  # of the good side's cost
_LEAST = {"time": 0.1, "memory": 16 << 20}  # for a whole run


@dataclass(frozen=True, kw_only=True)
class Costlier(Criterion):
    what: str  # "time" or "memory"
    # What the ends cost, once they are known to differ.
    good: Sequence[float] = ()
    bad: Sequence[float] = ()
    stretch: str = "whole"  # or "steps", where a run of either end had to be stopped
    deaths: frozenset[str] = frozenset()  # that both ends print, though they exit with 0

    def verdict(self, run: Outcome) -> Verdict:
        if run.verdict != "pass" or not self.failure:
            return Verdict.PASS if run.verdict == "pass" else Verdict.SKIP
        if self.stretch not in run.costs or _deaths(run) != self.deaths:
            return Verdict.SKIP
        return metric.judge(run.costs[self.stretch]["amount"], self.good, self.bad)

    def verdict_between(
        self, run: Outcome, passing: Sequence[Outcome], failing: Sequence[Outcome]
    ) -> Verdict:
        """A mix that costs far less than either side has not done the job's work."""
        verdict = self.verdict(run)
        if verdict is not Verdict.PASS or not self.failure:
            return verdict
        amounts = (e.costs[self.stretch]["amount"] for e in passing if self.stretch in e.costs)
        least = min(amounts, default=0)
        return Verdict.SKIP if run.costs[self.stretch]["amount"] < least / 2 else verdict

    def tell_apart(
        self, left: Sequence[Outcome], right: Sequence[Outcome], *, rare: bool
    ) -> Criterion | End | Alike:
        sides = [[run for run in side if run.verdict == "pass"] for side in (left, right)]
        runs = [*sides[0], *sides[1]]
        known = replace(self, stretch=_shared_stretch(runs), deaths=_shared_deaths(runs))
        good, bad = ([run.costs[known.stretch]["amount"] for run in side] for side in sides)
        count, ends = min(len(good), len(bad)), metric.compare_ends(good, bad)
        least = max(_LEAST_SHARE * min(good), known._least)
        is_apart = ends is metric.Ends.APART and min(bad) - max(good) > least / 2
        is_large = median(bad) - median(good) > least
        if count >= _LEAST_RUNS and is_apart and is_large:
            known = replace(known, good=good, bad=bad)
            return replace(known, failure=known._failure(*sides))
        is_open = count < 2 or max(bad) - min(good) > least
        if is_open and count < metric.MAX_SAMPLES and len(left) + len(right) < _MOST_RUNS:
            return End.LEFT if len(good) <= len(bad) else End.RIGHT
        spans = f"{{left}} takes {known._span(good)}, and {{right}} {known._span(bad)}"
        if is_large:
            raise NoCulprit(
                "inconclusive",
                f"The {self.what} varies too much between runs to tell the ends apart: "
                f"{known._span(good)} against {known._span(bad)}. Try on a quieter machine.",
            )
        missed = f"A rise of under {_LEAST_SHARE:.0%}, or within that noise, is not looked for."
        return Alike(f"The {self.what} has not grown: {spans}.", 0.95, missed)

    def between(self, passing: Outcome, failing: Outcome) -> Failure | None:
        """The ends may differ in more than these two do."""
        is_measured = self.stretch in passing.costs and self.stretch in failing.costs
        return self._failure([passing], [failing]) if is_measured else self.failure

    @property
    def goal(self) -> Goal:
        return {"to_its_end": True} if self.failure and self.stretch == "whole" else {}

    @property
    def only_measures(self) -> bool:
        return self.failure is None

    def least_like(self, left: Trial, others: Sequence[Trial]) -> Trial:
        stretch = _shared_stretch([trial.outcome for trial in (left, *others)])
        return max(others, key=lambda trial: trial.outcome.costs[stretch]["amount"])

    @property
    def _is_per_step(self) -> bool:
        return self.what == "time" and self.stretch == "steps"

    @property
    def _least(self) -> float:
        return 0 if self._is_per_step else _LEAST[self.what]

    def _failure(self, left: Sequence[Outcome], right: Sequence[Outcome]) -> Failure:
        good, bad = (_mean([run.costs[self.stretch] for run in side]) for side in (left, right))
        named = [f"{self._shown(gain)} more in {spot}" for spot, gain in hot_spots(good, bad)]
        message = (
            f"{self._shown(bad['amount'])}{' a step' * self._is_per_step} where it was "
            f"{self._shown(good['amount'])}: {'; '.join(named) or 'spread over many functions'}"
        )
        return Failure(kind="metric", type=self.what, message=message)

    def _span(self, amounts: Sequence[float]) -> str:
        ends = dict.fromkeys(map(self._shown, (min(amounts), max(amounts))))
        return " to ".join(ends) + " a step" * self._is_per_step

    def _shown(self, amount: float) -> str:
        if self.what == "memory":
            return format_size(int(amount))
        return f"{amount * 1000:.3g} ms" if amount < 0.9995 else f"{amount:.1f} s"


def _shared_stretch(runs: Sequence[Outcome]) -> str:
    """Raises NoCulprit."""
    for stretch in ("whole", "steps"):
        if all(stretch in run.costs for run in runs):
            return stretch
    raise NoCulprit(
        "inconclusive",
        "A run was stopped before its end, and the job shows too few steps to compare. "
        "Print each step, or say with `--pass-match` how far a run is to go.",
    )


def _deaths(run: Outcome) -> frozenset[str]:
    return frozenset(failure.type for failure in run.swallowed)


def _shared_deaths(runs: Sequence[Outcome]) -> frozenset[str]:
    """A run that died early is cheap, and no good side. Raises NoCulprit."""
    shared = frozenset.intersection(*map(_deaths, runs))
    for failure in (each for run in runs for each in run.swallowed if each.type not in shared):
        raise NoCulprit(
            "inconclusive",
            f"Some runs exit with 0 after an error, so they do less work: {failure.summary}",
        )
    return shared


def _mean(costs: Sequence[Cost]) -> Cost:
    places = {place for cost in costs for place in cost["by_place"]}
    return {
        "amount": fmean(cost["amount"] for cost in costs),
        "by_place": {
            p: fmean(cost["by_place"].get(p, 0) for cost in costs) for p in sorted(places)
        },
    }
