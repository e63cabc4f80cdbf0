"""Runs that hang where no `--timeout` was given."""

import json
import queue
from pathlib import Path

import pytest
from msgspec.structs import replace
from support.fake_runner import CRASH, PASS, FakeRunner, bisect
from support.project import culprits, running

from envdoc.bisect import hangs
from envdoc.bisect.history import History
from envdoc.trial.outcome import Outcome, Trial
from envdoc.trial.setup import Setup

HUNG = Outcome(verdict="untestable", hung=True, seconds=5000)


def ran(verdict, seconds):
    return Outcome(verdict=verdict, seconds=seconds)


def test_patience_grows_with_the_longest_run_that_ended():
    quick = hangs.patience([ran("pass", 1), HUNG])
    assert quick == {"idle": 30, "spinning": 120, "endless": 1800}
    slow = hangs.patience([ran("pass", 1), ran("fail", 600)])
    assert slow == {"idle": 3000, "spinning": 18_000, "endless": 60_000}


def test_a_quick_crash_says_little_of_a_healthy_run():
    assert hangs.patience([ran("fail", 1)]) == {"idle": 60, "spinning": 1800, "endless": None}
    assert hangs.patience([ran("fail", 1), HUNG])["idle"] == 120


class Spinning(FakeRunner):
    """The last of these releases crashes at once. Each other one works in silence for so long."""

    def __init__(self, *seconds):
        def behaviour(has):
            needed = [*seconds, None][int(has["demo"])]
            if needed is None:
                return replace(CRASH, seconds=1)
            self.spent += min(needed, self.allowed)
            if needed > self.allowed:
                return replace(HUNG, seconds=self.allowed + 1)
            return replace(PASS, seconds=needed)

        super().__init__(behaviour, {"demo": [*map(str, range(len(seconds) + 1))]})
        self.spent = 0

    def run(self, label, setup, likely_next=(), patience=None, goal=None, *, is_beside=False):
        self.allowed = patience["spinning"]
        return super().run(label, setup)


def test_a_release_that_spins_before_any_pass_costs_minutes():
    runner = Spinning(1, 1e9, 1e9)
    [culprit] = bisect(runner, package="demo", span="0..3").culprits
    assert (culprit.before, culprit.suspects) == ("0", ["1", "2"])
    assert runner.spent < 400


@pytest.mark.parametrize("healthy", [1, 2, 9])
def test_a_healthy_run_that_was_set_aside_gets_its_time(healthy):
    runner = Spinning(*[1000] * healthy)
    [culprit] = bisect(runner, package="demo", span=f"0..{healthy}").culprits
    assert (culprit.before, culprit.suspects) == (str(healthy - 1), [])


def test_a_hang_does_not_count_in_the_forecast():
    history = History()
    for outcome in (ran("pass", 2), HUNG):
        history.add(Trial("", Setup(), None, outcome))
    assert history.seconds_a_run == 2


def test_a_first_run_that_works_is_never_stopped():
    assert hangs.patience([]) == {"idle": 1800, "spinning": None, "endless": None}


@pytest.mark.parametrize(
    ("runs", "words"), [([], "no other run to compare"), ([ran("pass", 0)], "took over 0.0 s")]
)
def test_the_user_is_told_while_a_run_goes_on(monkeypatch, runs, words):
    monkeypatch.setattr(hangs, "_FIRST_REMINDER", 0.01)
    said = queue.Queue()
    with hangs.reminding("demo 1.5", runs, said.put):
        message = said.get(timeout=60)
    assert message.startswith("demo 1.5 has not ended")
    assert words in message


@pytest.mark.slow
def test_the_search_goes_on_past_a_hang(index, project):
    for minor in range(5):
        body = "time.sleep(6000)" if minor == 1 else "1 / 0" if minor > 2 else "pass"
        index.add("demo", f"1.{minor}", f"import time\ndef work(): {body}")
    project.write("repro.py", "import demo\ndemo.work()")
    answer = project.bisect("demo", "1..1", "--all", timeout=400)
    assert culprits(answer) == ["demo 1.2 -> 1.3"]
    hung = next(trial for trial in answer["trials"] if trial["label"] == "demo 1.1")
    assert hung["verdict"] == "untestable"
    assert hung["detail"].startswith("it hung, with no output")
    assert "in work" in Path(project.folder, hung["log"]).read_text().partition("[envdoc")[2]
    assert hangs.NOTE in json.dumps(answer)
    assert not running(project.folder)


def test_a_job_that_does_not_fail_is_offered_pass_after(monkeypatch):
    monkeypatch.setattr(hangs, "_FIRST_REMINDER", 0.01)
    said = queue.Queue()
    with hangs.reminding("as it is", [], said.put):
        message = said.get(timeout=60)
    assert "Nothing has failed so far" in message
    assert "`--pass-after`" in message


def test_time_left_counts_builds_and_waits_for_a_pass():
    history = History()
    crash = Outcome(verdict="fail", failure=CRASH.failure, seconds=2)
    history.add(Trial("", Setup(), None, crash))
    history.add_overhead(30)
    assert history.seconds_for(3, 2) is None
    history.add(Trial("", Setup(), None, ran("pass", 18)))
    assert history.seconds_for(3, 2) == 3 * 30 + 5 * 10
