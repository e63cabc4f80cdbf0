"""Which differences between two runs' numbers are real, and where they began."""

import os
import subprocess
import sys
import tempfile

import pytest

from envdoc.bisect.criteria import Alike, End
from envdoc.bisect.criteria.cost import Costlier
from envdoc.bisect.criteria.divergence import describe, first_difference
from envdoc.bisect.criteria.hot_spots import hot_spots
from envdoc.bisect.criteria.numbers import Numbers
from envdoc.bisect.result import NoCulprit
from envdoc.failure.model import Failure
from envdoc.hook import Hook
from envdoc.process.standalone.printed import Printed
from envdoc.trial.outcome import Outcome
from envdoc.trial.worker.comparing import comparing


def printed(text):
    reader = Printed({"1.2", "1.3"})
    reader.read(text)
    return reader.readings


def difference(good, bad):
    found = first_difference([good], [bad])
    return found and describe(found, good, bad)


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        ("1.2", "1.3"),
        ("torch 2.1.0+cpu", "torch 2.2.1+cpu"),
        ("done in 0.1 s", "done in 0.4 s"),
        ("{'train_runtime': 0.5, 'train_samples_per_second': 9.0}", None),
        ("120 tokens/s", "180 tokens/s"),
        ("peak 120 MiB", "peak 180 MiB"),
        ("2024-01-02 10:11:12 loss 0.5", "2024-03-04 11:12:13 loss 0.5"),
        ("x.py:12: UserWarning: 3 workers", "x.py:15: UserWarning: 4 workers"),
        ("loss 0.1234", "loss 0.1235"),
        ("residual 1e-16", "residual 3e-16"),
        ("rank 0 loss 0.5\nrank 1 loss 0.7", "rank 1 loss 0.7\nrank 0 loss 0.5"),
        ("loss 0.5", "loaded 3 files\nloss 0.5"),
        ("[0.5 0.6\n 0.7]\n[0.1 0.2]", "[0.5\n 0.6 0.7]\n[0.1 0.2]"),
        ("[0.5, 0.6]", "[np.float64(0.5), np.float64(0.6)]"),
        ("array([1, ..., 9])", "array([1, ..., 9], shape=(2000,))"),
        ("times [0.5,\n 0.6]", "times [0.7,\n 0.9]"),
        ("backends ['a', 'b']\nloss 0.5", "backends ['a', 'c']\nloss 0.5"),
        ("done after 3 min", "done after 4 min"),
    ],
)
def test_what_is_no_result_is_no_difference(good, bad):
    assert not difference(printed(good), printed(bad or good.replace(".", "1.")))


@pytest.mark.parametrize(
    "line",
    ["{}", "tensor([{}, 2.0])", "time 0.3s loss {}", "3 ms loss={}", "took 3 s, loss: {} time 3"],
)
@pytest.mark.parametrize(("good", "bad"), [("0.5", "0.6"), ("0.5", "nan"), ("100000", "100001")])
def test_a_result_is_seen_among_other_words(line, good, bad):
    said = difference(printed(line.format(good)), printed(line.format(bad)))
    assert f"{bad}` where it printed {good}" in said


@pytest.mark.parametrize(
    ("good", "bad", "said"),
    [
        ("ids [[477]]", "ids [[188, 48260]]", "`ids 188` where it printed 477"),
        ("ids [4, 7]", "ids [4, 7, 2]", "`ids a list of 3` where it printed 2"),
        ("['hello', 'world']", "['hello', 'w']", "`'w'` as item 2 where it printed 'world'"),
        ("['a' 'b' 'c']", "['a' 'x' 'c']", "`'x'` as item 2"),
        ("close: True", "close: False", "`close False` where it printed True"),
        ("[[1. 2.]\n [3. 4.]\n\n [5. 6.]]", "[[1. 2.]\n [5. 6.]\n\n [3. 4.]]", "`5.` as item 3"),
        ("tensor(0.5, grad_fn=<AddBackward0>)", "tensor(0.6, grad_fn=<Div0>)", "`0.6` where"),
        ("0  1.5", "0  <NA>", "`# <NA>` where it printed 1.5"),
        ("min 0.5", "min 0.6", "`min 0.6`"),
        ("0  1.5\n1  2.5", "1  2.5\n0  1.5", "the lines are in another order"),
    ],
)
def test_lists_tables_and_truths_are_results(good, bad, said):
    assert said in difference(printed(good), printed(bad))


@pytest.mark.parametrize(
    "rows", [("1.5", "2.5"), ("id 3 score 0.5", "id 4 score 0.7"), ("0 ann 1.5", "1 bob 2.5")]
)
def test_an_order_counts_only_if_each_side_keeps_to_its_own(rows):
    one, other = "\n".join(rows), "\n".join(rows[::-1])
    assert tell_apart("{}", [one] * 3, [other] * 3) is End.LEFT
    assert isinstance(tell_apart("{}", [one, one], [other, one]), Alike)
    known = tell_apart("{}", [one] * 4, [other] * 4)
    assert known.failure.message.endswith("the lines are in another order")
    assert [known.verdict(ran(text)).name for text in (one, other)] == ["PASS", "FAIL"]


def test_what_could_not_be_compared_is_not_called_the_same():
    with pytest.raises(NoCulprit, match=r"`old score 0\.5` and `new score 0\.7`"):
        tell_apart("rate 0.1\n{}", ["old score 0.5"], ["new score 0.7"])
    for good, bad in (("1.2", "1.3"), ("1e-9", "1e-30")):
        with pytest.raises(NoCulprit, match="no steady result"):
            tell_apart("{}", [good], [bad])


def test_a_mix_that_is_like_neither_side_proves_nothing():
    known = tell_apart("loss {}", [0.51] * 2, [0.71] * 2)
    sides = [ran("loss 0.51")], [ran("loss 0.71")]
    verdicts = [known.verdict_between(ran(f"loss {x}"), *sides).name for x in (0.51, 0.71, 0.91)]
    assert verdicts == ["PASS", "FAIL", "SKIP"]
    sides = costs(9, 9, 9), costs(20, 20, 20)
    slower = Costlier(what="time").tell_apart(*sides, rare=False)
    assert [slower.verdict_between(run, *sides).name for run in costs(8, 1)] == ["PASS", "SKIP"]


def test_a_noisy_number_does_not_blunt_the_next():
    losses = ["0.5000", "0.5000", "0.5050", "0.5050"]
    runs = [printed(f"{90000 + 20 * n}\nrun {900 + n / 5}\nloss {x}") for n, x in enumerate(losses)]
    assert first_difference(runs[:2], runs[2:]).good["maker"] == "0.5000"


def test_a_value_printed_before_does_not_hide_a_change():
    said = difference(printed("loss 0.5\nloss 0.5"), printed("loss 0.5\nloss 0.7"))
    assert said == "it prints `loss 0.7` where it printed 0.5, in line 2 of that kind"


@pytest.mark.parametrize(
    ("errors", "is_real"), [((1e-7, 3e-6, 2e-4, 5e-3), False), ((1e-7, 3e-6, 4e-2), True)]
)
def test_rounding_may_grow_but_not_jump(errors, is_real):
    good = printed("\n".join(f"loss {n + 1:.9f}" for n in range(len(errors))))
    bad = printed("\n".join(f"loss {(n + 1) * (1 + e):.9f}" for n, e in enumerate(errors)))
    assert bool(difference(good, bad)) == is_real


def ran(text):
    return Outcome(verdict="pass", readings=printed(text))


def tell_apart(line, good, bad):
    sides = ([ran(line.format(value)) for value in side] for side in (good, bad))
    return Numbers().tell_apart(*sides, rare=False)


def test_a_noisy_loss_takes_more_runs_and_a_noisy_stranger_is_no_evidence():
    good, bad = [0.501, 0.503, 0.502, 0.504], [0.701, 0.704, 0.702, 0.703]
    assert tell_apart("step 1 loss {}", good[:2], bad[:2]) is End.LEFT
    assert "0.701" in tell_apart("step 1 loss {}", good, bad).failure.message
    assert "Another 1 varied" in tell_apart("loss 0.5 fit {}", good, bad).note
    with pytest.raises(NoCulprit, match="no steady result"):
        tell_apart("step 1 fit {}", good, bad)


def test_a_seed_set_by_an_imported_module_wins(tmp_path):
    (tmp_path / "own.py").write_text("import random\nrandom.seed(1)")
    script = "import own, pickle, random; pickle.dumps(random.seed); print(random.random())"
    variables = {**os.environ, **Hook(str(tmp_path), {"seeds": {}}).inject(os.environ)}
    said = subprocess.check_output([sys.executable, "-c", script], env=variables, cwd=tmp_path)
    assert float(said) == 0.13436424411240122


def costs(*amounts):
    cost = ({"amount": amount, "by_place": {"f": amount}} for amount in amounts)
    return [Outcome(verdict="pass", costs={"whole": each}) for each in cost]


def test_costs_are_taken_in_turns_and_only_a_clear_rise_counts():
    def apart(good, bad):
        return Costlier(what="time").tell_apart(costs(*good), costs(*bad), rare=False)

    assert apart([10], [20]) is End.LEFT
    assert apart([10, 10.1], [20]) is End.RIGHT
    assert apart([10, 10.1, 10], [20, 20.1, 20]).failure.message.endswith("10.0 s more in `f`")
    assert isinstance(apart([10, 10.01], [10.5, 10.51]), Alike)
    assert isinstance(apart([20, 20.1], [10, 10.1]), Alike)
    with pytest.raises(NoCulprit, match="varies too much"):
        apart([10, 19, 12, 10, 25, 11, 14, 10], [22, 11, 25, 18, 10, 24, 19, 21])


@pytest.mark.parametrize(
    ("places", "said"),
    [
        (["np.sort lib.fit  1"], "`np.sort`, called by `lib.fit` (rank 1)"),
        (["lib.fit __main__.<module>  "], "`lib.fit`"),
        ([f"np.sort lib.fit{n}  " for n in range(5)], "`np.sort`"),
        ([f"np.f{n} lib.fit  " for n in range(5)], "what `lib.fit` calls"),
        ([f"np.m{n}.<module> lib.<module> lib " for n in range(5)], "importing `lib`"),
        ([f"lib.f{n} __main__.<module>  " for n in range(5)], "the package `lib`"),
        (["   "], None),
    ],
)
def test_a_rise_is_placed_as_finely_as_it_can_be(places, said):
    bad = {"amount": len(places), "by_place": dict.fromkeys(places, 1)}
    spots = hot_spots({"amount": 0, "by_place": {}}, bad)
    assert [spot for spot, _ in spots] == ([said] if said else [])


FORKS = """
import multiprocessing, sys, time
def load():
    data = b"x".ljust(int(sys.argv[1]) << 20)
    time.sleep(0.1)
worker = multiprocessing.get_context("fork").Process(target=load)
worker.start()
worker.join()
"""


def test_memory_is_a_forks_too_and_not_the_launchers(tmp_path):
    def cost(size):
        folder = tempfile.mkdtemp(dir=tmp_path)
        compared = comparing({"what": "memory", "versions": [], "may_stop": True}, {}, folder)
        variables = {**os.environ, **Hook(folder, compared.features).inject(os.environ)}
        subprocess.run([sys.executable, "-c", FORKS, size], env=variables, check=True)
        return compared.result(is_whole=True)["costs"]["whole"]

    small, large = cost("0"), cost("30")  # less than pytest holds
    assert large["amount"] - small["amount"] > 20 << 20
    assert [spot for spot, _ in hot_spots(small, large)] == ["`__main__.load`"]


def test_a_run_that_died_behind_exit_0_is_no_fast_run():
    (died,) = costs(1)
    died.swallowed = [Failure(kind="exception", type="KeyError")]
    with pytest.raises(NoCulprit, match="KeyError"):
        Costlier(what="time").tell_apart([died], costs(20), rare=False)
    known = Costlier(what="time").tell_apart(costs(9, 9, 9), costs(20, 20, 20), rare=False)
    assert known.verdict(died).name == "SKIP"


def test_nothing_is_loaded_unless_it_is_asked_for(tmp_path):
    assert comparing(None, {}, str(tmp_path)).features == {}


TRAIN = """
import sys, torch
from torch import nn
how = sys.argv[1]
class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(32, 64), nn.Linear(64, 32)
        self.act = nn.GELU("tanh" if how == "maths" else "none")
        if how == "restructured":
            self.up = nn.Sequential(self.up)
    def forward(self, x):
        h = self.act(self.up(x))
        if how == "reordered":
            return x + (h.flip(-1) @ self.down.weight.flip(-1).T + self.down.bias)
        return self.down(h) + (0 if how == "restructured" else x)
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(Block() for _ in range(3))
    def forward(self, *, x):
        for block in self.blocks:
            x = block(x) + (x if how == "restructured" else 0)
        return x
if how in ("redrawn", "weights"):
    torch.rand(7)
net = Net()
if how == "weights":
    nn.init.zeros_(net.blocks[1].down.bias)
if how == "restructured":
    net(x=torch.ones(16, 32))
optimizer = torch.optim.Adam(net.parameters(), lr=2e-2 if how == "lr" else 1e-2)
for step in range(25):
    x = torch.randn(16, 32) * (3.3 if how == "data" and step == 2 else 3)
    net(x=x).square().mean().backward()
    if how == "clipped":
        nn.utils.clip_grad_norm_(net.parameters(), 0.1)
    optimizer.step()
    optimizer.zero_grad()
"""


@pytest.fixture(scope="module")
def runs():
    return {}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("how", "said"),
    [
        ("restructured", None),
        ("reordered", None),
        ("maths", "changed maths: at step 1, the output of `blocks.0.act` (GELU)"),
        ("weights", "changed initial weights: at step 1, `Net`, most of all in `blocks.1.down.b"),
        ("redrawn", "but not in scale, as when random numbers are drawn in another order"),
        ("data", "changed data: at step 3, the input `x` of `Net`"),
        ("clipped", "changed gradients: at step 1"),
        ("lr", "changed optimizer step: at step 1, the model after `Adam.step`"),
    ],
)
def test_a_change_in_training_is_placed(tmp_path_factory, require, runs, how, said):
    torch = os.environ.get("ENVDOC_TORCH_ENV")
    require(torch, "set ENVDOC_TORCH_ENV to an environment with torch")
    for each in {"plain", how} - runs.keys():
        folder = str(tmp_path_factory.mktemp("run"))
        compared = comparing({"what": "numbers", "versions": [], "may_stop": True}, {}, folder)
        hook = Hook(folder, compared.features)
        variables = {**os.environ, "OMP_NUM_THREADS": "1", **hook.inject(os.environ)}
        subprocess.run([f"{torch}/bin/python", "-c", TRAIN, each], env=variables, check=True)
        assert not hook.records().get("faults")
        runs[each] = compared.result(is_whole=True)["readings"]
    assert max(reading["step"] for reading in runs[how]) == 20
    found = difference(runs["plain"], runs[how])
    assert said in found if said else found is None
