"""The failure is that the numbers differ from the good side's, as `--compare numbers` asks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from envdoc.bisect.criteria.divergence import (
    Run,
    comparisons,
    describe,
    first_difference,
    quoted,
    unmatched,
)
from envdoc.bisect.criteria.interface import Alike, Criterion, End
from envdoc.bisect.result import NoCulprit
from envdoc.failure.model import Failure
from envdoc.process.standalone.passing import Goal
from envdoc.process.standalone.readings import (
    PRINTED,
    Landmark,
    by_place,
    error_at,
    place,
    proves_nothing,
)
from envdoc.search.verdict import Verdict
from envdoc.trial.outcome import Outcome, Trial
from envdoc.units import plural

_STEADY_RUNS, _NOISY_RUNS = 2, 4  # of each end, before a difference is believed
_MOST_RUNS = 16  # of both ends, counting those that crash
_BLIND = 0.5  # a tolerance at which not even unrelated numbers are sure to be told apart
_SEEDED = (
    "Both sides started from the same seeds in `random`, NumPy and torch, "
    "unless the script set its own."
)


@dataclass(frozen=True, kw_only=True)
class Numbers(Criterion):
    landmark: Landmark | None = None  # once the ends are known to differ
    noise: float = 0  # there, between runs of one end

    def verdict(self, run: Outcome) -> Verdict:
        if run.verdict != "pass" or not self.landmark:
            return Verdict.PASS if run.verdict == "pass" else Verdict.SKIP
        error = error_at(by_place(run.readings), self.landmark)
        if error is None:
            return Verdict.SKIP
        return Verdict.FAIL if error > self.landmark["limit"] else Verdict.PASS

    def verdict_between(
        self, run: Outcome, passing: Sequence[Outcome], failing: Sequence[Outcome]
    ) -> Verdict:
        """A mix that gives a third value is broken in a way of its own."""
        verdict = self.verdict(run)
        if verdict is not Verdict.FAIL or not self.landmark or self.landmark["precedes"]:
            return verdict
        nth, series = self.landmark["nth"], by_place(run.readings)
        sides = (
            by_place(each).get(place(self.landmark["good"]), []) for each in _readings(failing)
        )
        errors = [error_at(series, {**self.landmark, "good": s[nth]}) for s in sides if s[nth:]]
        is_third = errors and all(each is None or each > self.landmark["limit"] for each in errors)
        return Verdict.SKIP if is_third else verdict

    def tell_apart(
        self, left: Sequence[Outcome], right: Sequence[Outcome], *, rare: bool
    ) -> Criterion | End | Alike:
        good, bad = _readings(left), _readings(right)
        if not (found := first_difference(good, bad)):
            return _alike(good, bad)
        may_be_chance = found.noise or found.in_order
        if min(len(good), len(bad)) < (_NOISY_RUNS if may_be_chance else _STEADY_RUNS):
            if len(left) + len(right) >= _MOST_RUNS:
                raise NoCulprit("inconclusive", "Too few runs ended well to learn their noise.")
            return End.LEFT if len(good) <= len(bad) else End.RIGHT
        # Halfway in digits, so that a release with only more rounding is not taken for the bad one.
        limit = math.sqrt(found.tolerance * found.error)
        return Numbers(
            failure=_failure(describe(found, good[0], bad[0])),
            landmark=Landmark(
                good=found.good,
                nth=found.nth,
                limit=limit,
                in_order=found.in_order,
                precedes=found.precedes,
            ),
            noise=found.noise,
        )

    def between(self, passing: Outcome, failing: Outcome) -> Failure | None:
        """The ends may differ in more than these two do."""
        if not self.landmark or self.landmark["precedes"]:
            return self.failure
        good, bad = passing.readings, failing.readings
        sought = place(self.landmark["good"]), self.landmark["nth"]
        for each in comparisons([good], [bad]):
            if (place(each.good), each.nth) == sought:
                known = each._replace(noise=self.noise, in_order=self.landmark["in_order"])
                return _failure(describe(known, good, bad))
        return self.failure

    @property
    def goal(self) -> Goal:
        return {"landmark": self.landmark} if self.landmark else {}

    @property
    def notes(self) -> Sequence[str]:
        return [_SEEDED]

    @property
    def only_measures(self) -> bool:
        return self.failure is None

    def least_like(self, left: Trial, others: Sequence[Trial]) -> Trial:
        good = [left.outcome.readings]
        unlike = (each for each in others if first_difference(good, [each.outcome.readings]))
        return next(unlike, others[-1])


def _readings(runs: Sequence[Outcome]) -> list[Run]:
    return [run.readings for run in runs if run.verdict == "pass"]


def _failure(message: str) -> Failure:
    return Failure(kind="metric", type="numbers", message=message)


def _alike(good: Sequence[Run], bad: Sequence[Run]) -> Alike:
    """Raises NoCulprit if no difference could have been seen."""
    compared = [each for each in comparisons(good, bad) if not proves_nothing(each.good)]
    seen = [each for each in compared if each.tolerance < _BLIND]
    noisy = len(compared) - len(seen)
    if not seen or (noisy and not any(each.good["rounding"] for each in seen)):  # only counters
        raise NoCulprit(
            "inconclusive",
            "The two ends have no steady result in common, so nothing could be compared. "
            "Seed the script, or name a number with `--metric`.",
        )
    steps = [each.good["step"] for each in seen if each.good["kind"] != PRINTED]
    lost, gained = unmatched(good[0], bad[0]), unmatched(bad[0], good[0])
    if lost and gained and not steps:
        raise NoCulprit(
            "inconclusive",
            f"The ends print different lines, which cannot be compared: {quoted(lost[0])} and "
            f"{quoted(gained[0])}. Name the number with `--metric`.",
        )
    reach = f", with tensors up to step {max(steps)}" if steps else ""
    unseen = f" Another {noisy} varied too much between runs to compare." if noisy else ""
    return Alike(
        "The numbers are the same at both ends, within noise and rounding.",
        0.95,
        f"That rests on {plural(len(seen), 'result')}{reach}. The largest relative difference was "
        f"{max(each.error for each in seen):.1g}.{unseen} For a later number, use `--metric`.",
    )
