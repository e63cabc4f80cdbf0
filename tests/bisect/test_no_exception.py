"""Hangs, memory, printed text and numbers, and failures that come only now and then."""

import pytest
from support.project import culprits, running

PROBE = "python -c 'import flash_attn' || echo without"


@pytest.fixture
def turning(index, project):
    """Six releases, of which the last three have `bad` set, and a repro with this body."""

    def publish(body):
        for minor in range(6):
            index.add("demo", f"1.{minor}", f"bad = {minor >= 3}")
        project.write("repro.py", f"from demo import bad\n{body}")

    return publish


@pytest.fixture
def flaky(turning, counter):
    """Each run draws from one seeded sequence, so the test is the same every time."""

    def publish(good_rate, bad_rate, seed, failure="os._exit(3)"):
        turning(
            f"import os, random\ndraw = random.Random({seed} * 1000 + {counter.number}).random()\n"
            f"if draw < ({bad_rate} if bad else {good_rate}): {failure}"
        )

    return publish


@pytest.mark.slow
def test_a_hang_shows_every_rank_and_leaves_nothing(turning, project):
    launch = "RANK=1 setsid python rank.py; true"
    turning(f"import os\nif bad: os.system({launch!r})")
    project.write("rank.py", "import time\ndef barrier(): time.sleep(600)\nbarrier()")
    answer = project.bisect("demo", "1.2..1.3", "--timeout", "1s", "--jobs", "2")
    assert culprits(answer) == ["demo 1.2 -> 1.3"]
    assert "rank 1" in answer["stacks"]
    assert "in barrier" in answer["stacks"]
    assert not running(project.folder)


def test_memory_is_the_whole_trees(turning, project):
    turning(
        "import os, time\nos.fork(); os.fork()\nif bad: block = b'x' * (60 << 20); time.sleep(600)"
    )
    answer = project.bisect("demo", "1..1", "--max-memory", "200M")
    assert (culprits(answer), answer["error"]["kind"]) == (["demo 1.2 -> 1.3"], "memory")


@pytest.mark.parametrize(
    ("death", "error"),
    [("{}['lr']", "KeyError"), pytest.param("os.abort()", "SIGABRT", marks=pytest.mark.slow)],
)
def test_an_error_is_seen_behind_exit_0(turning, project, death, error):
    turning(f"import os\nif bad: {death}")
    command = ("sh", "-c", f"{PROBE}; python repro.py 2>&1 | tee log; echo done")
    answer = project.bisect("demo", "1.2..1.3", "--", *command)
    assert (culprits(answer), answer["error"]["type"]) == (["demo 1.2 -> 1.3"], error)
    assert any("exits with 0" in note for note in answer["notes"])


@pytest.mark.slow
def test_an_error_that_was_handled_is_no_failure(turning, project):
    turning(
        "import traceback\ndef probe():\n    try: assert not bad\n"
        "    except Exception: traceback.print_exc()\nprobe()\nprint('trained')"
    )
    answer = project.bisect("demo", "1.2..1.3", "--", "sh", "-c", f"{PROBE}; python repro.py")
    assert answer["summary"].startswith("Both ends pass")


@pytest.mark.slow
def test_a_fix_is_seen_behind_exit_0(turning, project):
    turning("assert bad")
    answer = project.bisect("demo", "1.2..1.3", "--", "sh", "-c", "python repro.py | tee log")
    assert answer["summary"] == "demo 1.3 fixed it."


def test_match_needs_no_exit_code(turning, project):
    turning("print('loss: nan' if bad else 'loss: 1')")
    assert culprits(project.bisect("demo", "1..1", "--match", "loss: nan")) == ["demo 1.2 -> 1.3"]


@pytest.mark.parametrize(("shift", "expected"), [(30, ["demo 1.2 -> 1.3"]), (0, [])])
@pytest.mark.slow
def test_a_metric_is_judged_against_its_noise(flaky, project, shift, expected):
    flaky(1, 1, 0, f"print('speed:', 100 - {shift} * bad + draw)")
    assert culprits(project.bisect("demo", "1..1", "--metric", r"speed: (\S+)")) == expected


@pytest.mark.parametrize(
    ("seed", "failure"), [(1, "os._exit(3)"), (2, "raise ValueError"), (5, "os.abort()")]
)
@pytest.mark.slow
def test_a_flaky_repro_is_noticed_without_the_flag(flaky, project, seed, failure):
    flaky(0, 0.5, seed, failure)
    answer = project.bisect("demo", "1..1")
    assert culprits(answer) == ["demo 1.2 -> 1.3"]
    assert "flaky" in answer["notes"][0]


def test_flaky_everywhere_blames_nothing(flaky, project):
    flaky(0.5, 0.5, 3)
    answer = project.bisect("demo", "1..1", "--flaky", "--budget", "5s")
    assert (answer["status"] != "found", answer["culprits"]) == (True, [])


def test_the_budget_leaves_the_suspects(turning, project):
    turning("import time\ntime.sleep(1)\nassert not bad")
    answer = project.bisect("demo", "1..1", "--budget", "1s")
    assert answer["status"] == "inconclusive"
    assert "1.3" in answer["suspects"]


@pytest.mark.slow
def test_a_flaky_cause_among_variables(flaky, project):
    flaky(0, 0.6, 4)
    text = (project.folder / "repro.py").read_text()
    project.write(
        "repro.py", text.replace("from demo import bad", "import os; bad = os.environ['V2'] == '1'")
    )
    for name, side in (("good.env", 0), ("bad.env", 1)):
        project.write(name, "\n".join(f"V{n}={side}" for n in range(4)))
    answer = project.bisect("--good", "good.env", "--bad", "bad.env", "--yes")
    assert culprits(answer) == ["V2 0 -> 1"]


@pytest.mark.slow
def test_silent_exits_from_two_places_are_two_failures(index, project):
    code = "import sys\ndef load(): {}\ndef fit(): {}"
    for minor, bodies in enumerate(["..", "x.", "x.", ".x"]):
        index.add(
            "demo", f"1.{minor}", code.format(*("sys.exit(3)" if b == "x" else 0 for b in bodies))
        )
    project.write(
        "repro.py",
        """
        import os, pickle, sys, demo
        assert pickle.loads(pickle.dumps((sys.exit, os._exit))) == (sys.exit, os._exit)
        demo.load()
        demo.fit()
        """,
    )
    answer = project.bisect("demo", "1.0..1.3")
    assert culprits(answer) == ["demo 1.0 -> 1.3"]
    assert answer["culprits"][0]["suspects"] == ["1.1", "1.2"]
