"""A flaky search among candidates that have no environment of their own."""

import random

import pytest
from support.fake_runner import CRASH, PASS, FakeRunner, bisect

from envdoc.bisect.axes import Axis, Candidate
from envdoc.bisect.differences import Item
from envdoc.trial.outcome import Untestable
from envdoc.trial.setup import Setup


def search(versions, seed):
    """Each candidate has one of `versions`, or cannot be made. From 5 on, most runs crash."""
    dice, seen = random.Random(seed), set()

    def behaviour(has):
        seen.add(has["demo"])
        return CRASH if int(has["demo"]) >= 5 and dice.random() < 0.7 else PASS

    def missing():
        raise Untestable("there is no wheel of it")

    setups = [missing if each == "-" else Setup(pins={"demo": each}) for each in versions]
    candidates = [Candidate(str(place), setup) for place, setup in enumerate(setups)]
    axis = Axis(name="demo", candidates=candidates, varies=Item("package", "demo"))
    return bisect(FakeRunner(behaviour, {"demo": ["99"]}), axis, flaky=True), seen


@pytest.mark.parametrize("seed", range(2))
def test_the_installed_environment_never_stands_in_for_one_that_cannot_be_made(seed):
    result, seen = search("01---56", seed)
    assert "99" not in seen
    assert [(c.before, c.after, c.suspects) for c in result.culprits] == [
        ("1", "5", ["2", "3", "4"])
    ]


@pytest.mark.parametrize("seed", range(2))
def test_candidates_that_come_to_one_environment_count_once(seed):
    result, _ = search("0155556", seed)
    assert result.status == "found"
    assert len(result.trials) < 100
