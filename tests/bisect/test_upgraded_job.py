"""A job whose packages were all upgraded at once, long after it was written."""

import shlex
import subprocess
from pathlib import Path

import pytest
from support.fake_runner import CRASH, PASS, FakeRunner, bisect
from support.project import culprits

from envdoc.failure.model import Failure
from envdoc.trial.outcome import Outcome


def test_the_fix_installs_nothing_over_what_the_venv_inherits(index, project, tmp_path):
    index.add("torch", "2.0")
    index.add("helper", "1.0")
    index.add("lib", "1.0", "import helper\ndef old(): pass", requires=["torch", "helper"])
    index.add("lib", "2.0", requires=["torch"])
    project.install("--target", tmp_path / "vendor", "torch")
    project.write(project.site / "vendor.pth", str(tmp_path / "vendor"))
    project.install("--no-deps", "lib")
    project.write("train.py", "import torch, lib; lib.old()")
    (command,) = project.bisect("train.py")["fix"]["commands"]
    project.uv(*shlex.split(command)[1:])
    assert subprocess.run([project.python, "train.py"], cwd=project.folder).returncode == 0
    assert not list(project.site.glob("torch*"))


@pytest.mark.slow
def test_a_second_break_adds_one_package_to_the_fix(index, project):
    for version, old in (("1.0", True), ("2.0", False)):
        year = f"202{version[0]}"
        index.add("certs", version, date=f"{year}-01-01")
        index.add("tool", version, f"def start({'size' * old}): pass", date=f"{year}-02-01")
        code = "import certs\n" + "def old(): pass" * old
        index.add("lib", version, code, requires=["certs"], date=f"{year}-03-01")
    index.add("lib", "1.1", "import certs\ndef old(): pass", requires=["certs"], date="2021-04-01")
    project.install("lib", "tool")
    project.write("train.py", "import lib, tool; lib.old(); tool.start(size=1)")
    answer = project.bisect("lib", "1.0..2.0", "train.py")
    assert answer["fix"]["install"] == ["lib==1.1", "tool==1.0"]
    assert "also takes back tool, to get past TypeError" in str(answer["notes"])


@pytest.mark.slow
def test_a_day_whose_releases_were_yanked_since_is_still_tried(index, project):
    index.add("tree", "0.1", date="2023-01-01", yanked=True)
    index.add("tree", "0.2", date="2023-02-01", yanked=True)
    index.add("lib", "1.0", "size = 1", date="2023-03-01")
    index.add("lib", "2.0", "size = 0", date="2023-09-01")
    index.add("tree", "1.0", date="2024-01-01")
    project.install("lib", "tree")
    project.write("train.py", "import lib, tree; 1 / lib.size")
    answer = project.bisect("train.py")
    assert culprits(answer) == ["lib 1.0 -> 2.0"]
    assert "untestable" not in [trial["verdict"] for trial in answer["trials"]]


def test_the_answer_can_be_posted_without_a_second_search(demo, project):
    demo("..xx")
    done = project.envdoc("bisect", "demo", "1..1")
    saved = Path(done.stderr.partition("Ready to post: ")[2].strip()).read_text()
    assert saved.startswith("### envdoc bisect: demo 1.2 broke it.")
    assert str(project.cache) not in saved


def failing(message):
    return Outcome(verdict="fail", failure=Failure(kind="exception", type="Error", message=message))


def test_the_release_that_the_error_speaks_of_is_the_first_lead():
    removed = failing("`hook` of demo has been removed in v3.0.0. Use `on_hook`.")
    versions = [f"{major}.{minor}" for major in range(1, 9) for minor in range(10)]
    runner = FakeRunner(lambda has: removed if has["demo"] >= "3" else PASS, {"demo": versions})
    result = bisect(runner)
    assert result.trials[1].label == "demo 2.9"
    assert [(each.before, each.after) for each in result.culprits] == [("2.9", "3.0")]


def test_a_search_that_runs_out_of_budget_says_what_it_ruled_out(monkeypatch):
    outcomes = [CRASH, failing("too large"), failing("too large")]
    monkeypatch.setattr(
        "envdoc.bisect.tester.Tester.seconds", property(lambda _: 99 * (not outcomes))
    )
    runner = FakeRunner(lambda _: outcomes.pop(), {"demo": [*map(str, range(99))]})
    result = bisect(runner, budget="1m")
    assert result.summary == "The budget of 60 s ran out."
    assert [trial.verdict for trial in result.trials] == ["fail", "fail", "other"]
    assert "It fails in the same way with the packages of" in str(result.notes)


def test_a_budget_that_ends_during_the_repeats_leaves_the_likely_culprit(monkeypatch):
    outcomes = [PASS, CRASH]
    monkeypatch.setattr(
        "envdoc.bisect.tester.Tester.seconds", property(lambda _: 99 * (not outcomes))
    )
    runner = FakeRunner(lambda _: outcomes.pop(), {"demo": ["1", "2"]})
    result = bisect(runner, package="demo", span="1..2", budget="1m")
    assert (result.status, result.culprits) == ("inconclusive", [])
    assert "Likely, but not yet confirmed by repeats: demo 2 broke it." in result.notes
