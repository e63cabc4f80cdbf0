"""Failures that come only at times, with no option to say so. benchmarks/search.py has more."""

import random

import pytest
from support.fake_runner import CRASH, PASS, FakeRunner, bisect, releases

from envdoc.bisect.axes import Pair
from envdoc.trial.setup import Setup


def failing(rates, seed):
    dice = random.Random(seed)
    return lambda n: CRASH if dice.random() < rates[n] else PASS


@pytest.mark.parametrize("rate", [0.3, 0.5, 0.7, 0.9])
@pytest.mark.slow
def test_the_release_is_found_at_any_rate(rate):
    results = [releases(8, failing([0] * 3 + [rate] * 5, seed)) for seed in range(50)]
    named = [result.culprits[0].after for result in results if result.culprits]
    assert named.count("3") >= 49
    assert all(0.98 <= result.confidence < 1 for result in results if result.culprits)


@pytest.mark.parametrize("rate", [pytest.param(0.5, marks=pytest.mark.slow), 0.8])
def test_no_culprit_is_invented(rate):
    results = [releases(8, failing([rate] * 8, seed)) for seed in range(100)]
    assert sum(bool(result.culprits) for result in results) <= 2


@pytest.mark.parametrize("down_for", [1, 2, 3])
def test_a_fault_from_outside_blames_nothing(down_for):
    outcomes = iter([CRASH] * down_for + [PASS] * 100)
    result = releases(12, lambda _: next(outcomes))
    assert (result.status, result.culprits) == ("inconclusive", [])
    assert "went away by itself" in result.summary


@pytest.mark.parametrize("quota", [2, 3, 4, 5, 6])
def test_a_fault_from_outside_that_stays_is_not_called_flakiness(quota):
    has_quota = iter([True] * quota + [False] * 500)
    result = releases(12, lambda n: PASS if next(has_quota) and n < 6 else CRASH)
    assert (result.status, result.culprits) == ("inconclusive", [])
    assert "began to fail during the search" in result.summary


def test_both_ends_pass_says_what_could_be_missed():
    result = releases(4, lambda _: PASS)
    assert "fewer than 20% of runs" in result.notes[-1]
    assert result.confidence == pytest.approx(1 - 0.8**18, abs=0.001)


@pytest.mark.slow
def test_a_lucky_pass_adds_no_innocent_variable():
    def answer(seed):
        fails = failing([0, 0.8], seed)
        sides = (Setup(variables={f"V{n}": value for n in range(8)}) for value in "01")
        result = bisect(FakeRunner(lambda has: fails(int(has["V5"]))), Pair.of(*sides))
        return [culprit.name for culprit in result.culprits]

    answers = list(map(answer, range(100)))
    assert answers.count(["V5"]) >= 99
