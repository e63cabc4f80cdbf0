"""Find where a failure rate rises among ordered candidates, when single runs cannot be trusted.

The hypotheses are a rise at each boundary, a fall at each boundary, and no change. Each is averaged
over the rates in `rates.py`, and the next run is the one expected to tell most about which holds.
"""

from collections import defaultdict
from collections.abc import Sequence
from enum import Enum
from functools import cached_property
from itertools import accumulate, pairwise
from math import log, log2
from typing import NamedTuple

from envdoc.search.ordered import NARROW, SKIP_LIMIT, Bracket
from envdoc.search.prior import entropy, hedged
from envdoc.search.rates import (
    CHANGED_IF_FLAKY,
    NO_CHANGE,
    UNCHANGED,
    Fit,
    Tally,
    fit,
    probabilities,
)
from envdoc.search.verdict import Verdict

Observations = Sequence[tuple[int, Verdict]]

# More than is promised, since an answer may rest on several such searches.
CONFIDENCE = 0.993
RUN_LIMIT = 500
_FALL = 0.02  # the prior
_RISE = 1 - _FALL - NO_CHANGE


class Status(Enum):
    SEARCHING = "searching"
    FOUND = "found"
    NO_CHANGE = "no-change"
    FALLS = "falls"  # the left fails more often: mirror the candidates and go on
    EXHAUSTED = "exhausted"  # the run limit is reached, or under two candidates can be run


class _Boundary(NamedTuple):
    """Neighbouring testable candidates, and how well a change between them explains the runs."""

    before: int
    after: int
    rise: Fit
    fall: Fit


class _Belief(NamedTuple):
    rises: list[float]  # by boundary
    falls: list[float]
    no_change: float


class NoisySearch:
    """What the runs so far imply. Build a new one after each round.

    `weights[i]` is the prior that `i` is the first to fail more often. It steers the probes, and
    has no part in any confidence.
    """

    def __init__(
        self, observations: Observations, weights: Sequence[float], run_limit: int = RUN_LIMIT
    ) -> None:
        self._observations = list(observations)
        self._weights = weights
        self._run_limit = run_limit
        tallies = _tallies(observations)
        self._testable = _chances_testable(tallies, len(weights))
        total = Tally.of(verdict for _, verdict in observations)
        self._steady = fit(UNCHANGED, total, Tally())
        self._boundaries = _boundaries(list(self._testable), tallies, total)
        self._belief = self._believe([1.0] * len(weights))

    @property
    def bracket(self) -> Bracket:
        """The likeliest rise. Any candidates between its ends are untestable, and suspects too."""
        if not self._boundaries:
            return Bracket(None, None)
        return Bracket(self._best.before, self._best.after)

    @property
    def confidence(self) -> float:
        """The probability that the rate rises in `bracket`."""
        return max(self._belief.rises, default=0.0)

    @property
    def no_change(self) -> float:
        return self._belief.no_change

    @property
    def falls(self) -> float:
        """The probability that the rate falls somewhere instead of rising."""
        return sum(self._belief.falls)

    @property
    def rates(self) -> tuple[float, float]:
        """The expected failure rates left and right of `bracket`."""
        best = self._best.rise if self._boundaries else self._steady
        return best.low, best.high

    def suspects(self, share: float = 0.95) -> range:
        """The shortest range that holds the culprit with this probability, if there is one."""
        sums = [0.0, *accumulate(self._belief.rises)]
        spans = []
        start = 0
        for end, boundary in enumerate(self._boundaries):
            while start < end and sums[end + 1] - sums[start + 1] >= share * sums[-1]:
                start += 1
            if (held := sums[end + 1] - sums[start]) >= share * sums[-1]:
                span = range(self._boundaries[start].before + 1, boundary.after + 1)
                spans.append((len(span), -held, span))
        return min(spans, key=lambda entry: entry[:2])[2] if spans else range(0)

    @property
    def status(self) -> Status:
        if not self._boundaries:
            return Status.EXHAUSTED
        if self.confidence >= CONFIDENCE and not self._unwitnessed:
            return Status.FOUND
        if self.no_change >= CONFIDENCE:
            return Status.NO_CHANGE
        if self.falls >= CONFIDENCE:
            return Status.FALLS
        return Status.SEARCHING if len(self._observations) < self._run_limit else Status.EXHAUSTED

    def next_probes(self, count: int = 1) -> list[int]:
        """Up to `count` runs for one round, perhaps of the same candidate; none once it is over."""
        probes: list[int] = []
        search = self
        while search.status is Status.SEARCHING:
            probe, chance = search._best_probe()
            probes.append(probe)
            if len(probes) >= count:
                break
            # Plan the rest of the round as if this run went the likelier way.
            guess = (probe, Verdict.FAIL if chance > 0.5 else Verdict.PASS)
            search = NoisySearch([*search._observations, guess], self._weights, self._run_limit)
        return probes

    @property
    def runs_left(self) -> float:
        """A rough estimate: the bits still unknown, over the bits that one run gives."""
        if self.status is not Status.SEARCHING:
            return 0.0
        low, high = self.rates
        per_run = _surprise((low + high) / 2) - (_surprise(low) + _surprise(high)) / 2
        unknown = entropy([*self._belief.rises, self.falls, self.no_change])
        unknown += max(0.0, log2((1 - self.confidence + 1e-9) / (1 - CONFIDENCE)))  # to be sure
        return min(max(1.0, unknown / per_run), self._run_limit - len(self._observations))

    @cached_property
    def _best(self) -> _Boundary:
        return self._boundaries[self._belief.rises.index(self.confidence)]

    @property
    def _unwitnessed(self) -> list[int]:
        """The ends of the bracket not yet seen to do what the answer says they do."""
        wanted = {self._best.before: Verdict.PASS, self._best.after: Verdict.FAIL}
        return [run[0] for run in wanted.items() if run not in self._observations]

    def _believe(self, weights: Sequence[float]) -> _Belief:
        if not self._boundaries:
            return _Belief([], [], 1.0)
        priors = hedged([sum(weights[b.before + 1 : b.after + 1]) for b in self._boundaries])
        pairs = list(zip(priors, self._boundaries, strict=True))
        *changes, no_change = probabilities(
            [log(_RISE * prior) + boundary.rise.log_evidence for prior, boundary in pairs]
            + [log(_FALL * prior) + boundary.fall.log_evidence for prior, boundary in pairs]
            + [log(NO_CHANGE) + self._steady.log_evidence]
        )
        return _Belief(changes[: len(pairs)], changes[len(pairs) :], no_change)

    def _best_probe(self) -> tuple[int, float]:
        """The candidate whose outcome says most about the hypotheses, and its chance of failing."""
        if self.confidence >= CONFIDENCE:
            return self._unwitnessed[0], self.rates[self._unwitnessed[0] == self._best.after]
        belief = self._believe(self._weights)
        if max(belief.rises) >= CONFIDENCE:
            belief = self._belief  # the prior has done its work; now prove the answer without it
        rows = list(zip(belief.rises, belief.falls, self._boundaries, strict=True))
        # For a run of the leftmost candidate: its chance of failing, in all and by way of a fall,
        # and the surprise that would remain if the hypothesis were known.
        falling = sum(fall * b.fall.high for _, fall, b in rows)
        chance = belief.no_change * self._steady.low + sum(rise * b.rise.low for rise, _, b in rows)
        noise = belief.no_change * _surprise(self._steady.low)
        noise += sum(rise * _surprise(b.rise.low) for rise, _, b in rows)
        falls = sum(belief.falls) or 1.0
        lead, _, leader = max(rows, key=lambda row: row[0])

        def option(index: int) -> tuple[float, int, float]:
            # Where a fall lies is no concern here, so all falls count as one hypothesis.
            overall = chance + falling
            gain = _surprise(overall) - noise - falls * _surprise(falling / falls)
            # Information alone is slow to challenge a favourite, so that one is also set against
            # its rivals without itself among them.
            own = leader.rise.high if index >= leader.after else leader.rise.low
            rivals = (overall - lead * own) / (1 - lead)
            gain += lead * (_divergence(own, rivals) - _divergence(own, overall))
            return gain * self._testable[index], index, overall

        options = [option(self._boundaries[0].before)]
        for rise, fall, b in rows:
            chance += rise * (b.rise.high - b.rise.low)
            falling += fall * (b.fall.low - b.fall.high)
            noise += rise * (_surprise(b.rise.high) - _surprise(b.rise.low))
            options.append(option(b.after))
        return max(options)[1:]


def _tallies(observations: Observations) -> dict[int, Tally]:
    runs = defaultdict(list)
    for index, verdict in observations:
        runs[index].append(verdict)
    return {index: Tally.of(verdicts) for index, verdicts in runs.items()}


def _surprise(chance: float) -> float:
    """The entropy of a run that fails with this chance."""
    return -chance * log2(chance) - (1 - chance) * log2(1 - chance) if 0 < chance < 1 else 0.0


def _divergence(true: float, supposed: float) -> float:
    """The bits by which one run tells these two chances of failing apart, on average."""
    supposed = min(max(supposed, 1e-6), 1 - 1e-6)
    return -true * log2(supposed) - (1 - true) * log2(1 - supposed) - _surprise(true)


def _boundaries(
    candidates: Sequence[int], tallies: dict[int, Tally], total: Tally
) -> list[_Boundary]:
    boundaries: list[_Boundary] = []
    left = Tally()
    for before, after in pairwise(candidates):
        # The fit is the same for every boundary between two candidates that were run.
        if before in tallies or not boundaries:
            left += tallies.get(before, Tally())
            right = Tally(total.fails - left.fails, total.passes - left.passes)
            fits = fit(CHANGED_IF_FLAKY, left, right), fit(CHANGED_IF_FLAKY, right, left)
        boundaries.append(_Boundary(before, after, *fits))
    return boundaries


def _chances_testable(tallies: dict[int, Tally], size: int) -> dict[int, float]:
    """For each candidate still worth running, in order, the chance that a run gives a verdict."""
    skipped = {index for index, tally in tallies.items() if not any(tally)}
    chances = {}
    for left, right in pairwise([-1, *sorted(tallies), size]):
        enclosed = left in skipped and right in skipped
        if not (enclosed and len(skipped) > SKIP_LIMIT and right - left <= size * NARROW):
            for index in range(left + 1, right):
                # SKIPs come in runs, so the nearer one is, the likelier another.
                along = (index - left) / (right - left)
                chances[index] = (along if left in skipped else 1) * (
                    1 - along if right in skipped else 1
                )
        if right < size and right not in skipped:
            chances[right] = 1.0
    return chances
