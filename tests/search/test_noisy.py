import random
from statistics import fmean

import pytest

from envdoc.search.noisy import NoisySearch, Status
from envdoc.search.verdict import Verdict

PASS, FAIL, SKIP = Verdict.PASS, Verdict.FAIL, Verdict.SKIP


def simulate(rates, seed=0, weights=None, count=1, **options):
    """`rates` holds each candidate's chance of failing, or None if it is untestable."""
    chance, seen = random.Random(seed), []
    weights = weights or [1.0] * len(rates)
    while probes := (search := NoisySearch(seen, weights, **options)).next_probes(count):
        assert len(probes) <= count
        for probe in probes:
            rate = rates[probe]
            seen.append((probe, SKIP if rate is None else FAIL if chance.random() < rate else PASS))
    return search, seen


def step(size, first, low, high):
    return [low] * first + [high] * (size - first)


@pytest.mark.parametrize(
    ("size", "low", "high", "most_runs"),
    [(64, 0, 0.3, 90), (64, 0, 0.7, 36), (16, 0.1, 0.5, 115), (64, 0, 1, 18), (2, 0, 0.5, 30)],
)
@pytest.mark.slow
def test_finds_a_rise(size, low, high, most_runs):
    right, runs = 0, []
    for seed in range(20):
        first = 1 + seed * (size - 1) // 20
        search, seen = simulate(step(size, first, low, high), seed)
        runs.append(len(seen))
        right += search.status is Status.FOUND and search.bracket == (first - 1, first)
    assert right >= 18
    assert fmean(runs) <= most_runs


@pytest.mark.parametrize("rate", [0, 0.3, 1])
def test_no_change_names_no_culprit(rate):
    assert {simulate([rate] * 16, seed)[0].status for seed in range(6)} == {Status.NO_CHANGE}


def test_a_streak_of_passes_does_not_show_that_the_good_side_never_fails():
    """All of these but the last may fail one time in ten."""
    runs = {0: "." * 19, 1: ".fff", 2: ".", 3: ".f", 5: "f", 15: "..f"}
    seen = [(index, FAIL if run == "f" else PASS) for index in runs for run in runs[index]]
    assert NoisySearch(seen, [1.0] * 16).status is Status.SEARCHING


def test_a_fall_is_no_rise_and_is_found_in_the_mirror():
    rates = step(16, 5, 0.7, 0)
    assert {simulate(rates, seed)[0].status for seed in range(5)} == {Status.FALLS}
    assert simulate(rates[::-1])[0].bracket == (10, 11)


def test_untestable_candidates_that_hide_the_boundary_are_all_suspects():
    search, seen = simulate([0] * 10 + [None] * 4 + [0.6] * 10)
    assert (search.status, search.bracket) == (Status.FOUND, (9, 14))
    assert search.suspects() == range(10, 15)
    assert {(9, PASS), (14, FAIL)} <= set(seen)
    assert sorted(index for index, verdict in seen if verdict is SKIP) == [10, 11, 12, 13]


def test_a_long_untestable_stretch_is_not_walked():
    search, seen = simulate([0] * 10 + [None] * 180 + [1] * 10)
    assert (search.status, search.bracket) == (Status.FOUND, (9, 190))
    assert len(seen) < 70


def test_nothing_testable_ends_without_a_culprit():
    search, _ = simulate([None] * 5)
    assert (search.status, search.bracket) == (Status.EXHAUSTED, (None, None))
    assert not search.suspects()


def test_the_run_limit_leaves_suspects():
    search, seen = simulate(step(64, 40, 0, 0.5), run_limit=20)
    assert (search.status, len(seen), search.runs_left) == (Status.EXHAUSTED, 20, 0)
    assert 40 in search.suspects()
    assert len(search.suspects()) < 50


def test_a_prior_saves_runs_but_decides_nothing():
    rates = step(64, 40, 0, 1)
    even, right, wrong = (
        simulate(rates, weights=[float(i == hint) for i in range(64)]) for hint in (None, 40, 9)
    )
    assert even[0].bracket == right[0].bracket == wrong[0].bracket == (39, 40)
    assert len(right[1]) <= len(even[1])
    assert len(wrong[1]) <= 2 * len(even[1])


def test_rounds_of_several_runs():
    assert simulate(step(32, 20, 0, 0.5), count=4)[0].bracket == (19, 20)


def test_the_estimate_of_runs_left_is_of_the_right_size():
    _, seen = simulate(step(64, 30, 0, 0.3))
    for done in (0, len(seen) // 2):
        assert 1 / 3 < NoisySearch(seen[:done], [1.0] * 64).runs_left / (len(seen) - done) < 3
