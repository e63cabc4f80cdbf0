"""How often a flaky repro fails on each side of a change: the prior, and a two-sided test."""

from collections.abc import Iterable, Sequence
from math import exp, log
from typing import NamedTuple

from envdoc.search.verdict import Verdict

_NEVER, _ALWAYS = 1e-4, 1 - 1e-4  # not 0 and 1, so that no run is impossible
# Failure rates and their prior weights. A good side most often never fails.
_LOW = {_NEVER: 120, 0.05: 4, 0.1: 17, 0.2: 8, 0.35: 2.5, 0.5: 0.5}
# Most failures come every time, but a prior that said so would be fooled by those that do not.
_HIGH = {0.05: 1, 0.1: 1, 0.2: 2, 0.3: 4, 0.45: 3, 0.6: 2, 0.8: 1.2, 0.9: 0.7, _ALWAYS: 2}
_AT_EXTREMES = {_NEVER: 4, _ALWAYS: 2}  # where nothing changes, these two are common
# A smaller rise in the odds takes many hundreds of runs to place, so it counts as none.
_LEAST_RISE = 4
NO_CHANGE = 0.45  # the prior that the rate is the same everywhere
CONFIDENCE = 0.98
RUNS_TO_SEE = 18  # a failure that comes one time in five, with that confidence
_MOST_RUNS = 120  # of one subset; by then it is like neither side


class Tally(NamedTuple):
    fails: int = 0
    passes: int = 0

    @classmethod
    def of(cls, verdicts: Iterable[Verdict]) -> "Tally":
        seen = list(verdicts)
        return cls(seen.count(Verdict.FAIL), seen.count(Verdict.PASS))

    def __add__(self, other: "Tally") -> "Tally":  # type: ignore[override]
        return Tally(self.fails + other.fails, self.passes + other.passes)

    def log_likelihood(self, rate: float) -> float:
        return self.fails * log(rate) + self.passes * log(1 - rate)


class Rates(NamedTuple):
    low: float
    high: float
    log_prior: float


def _normalised(weights: dict[tuple[float, float], float]) -> list[Rates]:
    total = sum(weights.values())
    return [Rates(*pair, log(weight / total)) for pair, weight in weights.items()]


def _rises(lows: dict[float, float]) -> list[Rates]:
    return _normalised(
        {
            (low, high): lows[low] * _HIGH[high]
            for low in lows
            for high in _HIGH
            if high / (1 - high) >= _LEAST_RISE * low / (1 - low)
        }
    )


CHANGED = _rises(_LOW)
# Once a repro is known to be flaky, its good side may well fail too. A search that expected it not
# to would take a good candidate's long run of passes, and its neighbour's failures, for the rise.
CHANGED_IF_FLAKY = _rises({**_LOW, _NEVER: 20})
UNCHANGED = _normalised(
    {(rate, rate): weight for rate, weight in {**_HIGH, **_AT_EXTREMES}.items()}
)


class Fit(NamedTuple):
    """How well a family of rates explains two sides' runs, and the rates it then expects."""

    log_evidence: float
    low: float
    high: float


def fit(family: Sequence[Rates], low_side: Tally, high_side: Tally) -> Fit:
    low_logs = {rate: low_side.log_likelihood(rate) for rate in {r.low for r in family}}
    high_logs = {rate: high_side.log_likelihood(rate) for rate in {r.high for r in family}}
    logs = [prior + low_logs[low] + high_logs[high] for low, high, prior in family]
    peak = max(logs)
    total = low = high = 0.0
    for rates, value in zip(family, logs, strict=True):
        share = exp(value - peak)
        total += share
        low += share * rates.low
        high += share * rates.high
    return Fit(peak + log(total), low / total, high / total)


def probabilities(logs: Sequence[float]) -> list[float]:
    peak = max(logs)
    shares = [exp(value - peak) for value in logs]
    total = sum(shares)
    return [share / total for share in shares]


class Judgement(NamedTuple):
    verdict: Verdict | None  # None: run it again
    error: float  # the chance that the likelier of PASS and FAIL is wrong


def judge_subset(
    good: Sequence[Verdict], bad: Sequence[Verdict], runs: Sequence[Verdict], error: float = 0.01
) -> Judgement:
    """Whether a subset's `runs` are like the good side's or the bad side's.

    Add the runs of each subset judged to its side, and later judgements need fewer. A subset's
    own runs cannot make up for few on the sides, so run a side again while it has fewer than these.
    """
    if runs and all(run is Verdict.SKIP for run in runs):
        return Judgement(Verdict.SKIP, 0.0)
    like_good = fit(CHANGED, Tally.of([*good, *runs]), Tally.of(bad))
    like_bad = fit(CHANGED, Tally.of(good), Tally.of([*bad, *runs]))
    passing, failing = probabilities([like_good.log_evidence, like_bad.log_evidence])
    doubt = min(passing, failing)
    if doubt > error:
        return Judgement(None if len(runs) < _MOST_RUNS else Verdict.SKIP, doubt)
    return Judgement(Verdict.PASS if passing > failing else Verdict.FAIL, doubt)
