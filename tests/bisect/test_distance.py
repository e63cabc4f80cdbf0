"""When a run has passed. Jobs are lists of (seconds, text), read against a made-up clock."""

from types import SimpleNamespace

import pytest
from msgspec.structs import replace
from support.fake_runner import FakeRunner, bisect

from envdoc.bisect import distance
from envdoc.bisect.failing_line import failing_statement
from envdoc.failure.model import Failure, Frame
from envdoc.process.standalone import passing
from envdoc.process.standalone.stops import Moment
from envdoc.trial.outcome import Outcome
from envdoc.trial.repro import Repro

ERROR = Failure(kind="exception", type="KeyError", message="'label'", steadiness="usual")
HANG = Failure(kind="hang", type="hang")
REPRO = Repro(argv=("train",), cwd="/nowhere")
STEP = "step {n} loss 0.{n}\n"
BAR = "\r  0%|     | {n}/200000 [00:01<9:00:00,  5.1it/s]"
STYLES = [
    STEP,
    BAR,
    "{{'loss': '10.{n}', 'grad_norm': '0.5', 'epoch': '0.0{n}'}}\n",
    "\rEpoch 0:   1%|#    | {n}/9000 [00:01<09:00,  5.1it/s, loss=0.{n}]",
    "2026-01-01 10:00:00,123 INFO Iter [{n}/90000] lr: 0.01\n",
    "[rank0]: global_step={n}\n[rank1]: global_step={n}\n[rank2]: global_step={n}\n",
    "{{'loss': '10.77', 'epoch': '0.0{n}'}}\n",
    "wrote shard {n}\n",
]


def lines(style, count, *, start=0.0, every=1.0, first=1):
    return [(start + every * (n + 1), style.format(n=first + n)) for n in range(count)]


@pytest.fixture
def play(monkeypatch, tmp_path):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(passing, "time", clock)

    def run(job, goal=None, *, failure=None, memory=lambda seconds: 0, **signs):
        clock.now, stopped = 0.0, None
        signs = dict.fromkeys(passing.Signs.__annotations__) | signs
        watch = passing.Passing(signs, goal, str(tmp_path))
        for clock.now, text in job:
            watch.read(text)
            if stopped := watch(Moment(0, clock.now, 0, 0, memory(clock.now))):
                break
        is_pass = stopped == passing.PASSED
        failure = None if is_pass else HANG if stopped == "time" else failure
        return Outcome(
            verdict="fail" if failure else "pass",
            failure=failure,
            seconds=clock.now,
            stopped_early=is_pass,
            progress=watch.reached["gauges"],
            last_output=watch.reached["last_output"],
            metric=watch.metric,
            metrics=watch.reached["metrics"],
        )

    return run


def beyond(*failed):
    return distance.goal(REPRO, failed, failed)


@pytest.mark.parametrize("style", STYLES)
def test_a_run_is_stopped_at_twice_the_progress_however_slow(play, style):
    failed = play(lines(style, 30, every=0.1), failure=ERROR)
    passed = play(lines(style, 500, start=100), beyond(failed))
    assert passed.stopped_early
    assert 160 <= passed.seconds <= 163


def test_a_quick_run_goes_on_for_five_seconds_more(play):
    failed = play(lines(STEP, 3, every=0.25), failure=ERROR)
    passed = play(lines(STEP, 500, every=0.25), beyond(failed))
    assert distance.how_far(passed, failed) == "it ran to step 24, past step 3, where it had failed"


@pytest.mark.parametrize(
    "noise",
    [
        "lib.py:{n}: FutureWarning: step {n} is deprecated\n",
        "\rLoading weights:  3%|#  | {n}/900 [00:01<00:09,  5.1it/s]",
        "\r  3%|#  | {n}/900 [00:01<00:09,  5.1MB/s]",
        "Retrying, attempt {n}\n",
        "compiled kernel {n}\n",
        "step 1 loss 0.1\n",
    ],
)
@pytest.mark.parametrize("steps", [0, 3])
def test_a_long_and_noisy_start_is_no_progress(play, noise, steps):
    failed = play([*lines(STEP, steps), (4, "")], failure=ERROR)
    job = [*lines(noise, 300), *lines(STEP, steps, start=300)]
    assert not play(job, beyond(failed)).stopped_early


@pytest.mark.parametrize(
    "meter",
    [
        "\rGenerating train split: {n} examples [00:00, 3344.03 examples/s]",
        "\rmodel.bin:  45%|##  | 1.{n}M/5.0G [00:01<00:09, 5.1MB/s]",
        "\rMap:   0%| | 0/9 [00:00<?, ? examples/s]\rMap: 100%|#| 9/9 [00:01<00:00, 9 ex/s]\n",
    ],
)
def test_a_meter_that_a_slow_start_draws_more_often_is_no_progress(play, meter):
    failed = play(lines(meter, 3), failure=ERROR)
    assert not play(lines(meter, 300), beyond(failed)).stopped_early


def test_steps_of_another_kind_at_start_up_are_not_the_jobs(play):
    failed = play(lines(STEP, 30), failure=ERROR)
    job = [*lines("Autotuning batch {n}\n", 300), *lines(STEP, 500, start=300)]
    assert 360 <= play(job, beyond(failed)).seconds <= 363


def test_a_traceback_is_not_the_failing_runs_progress(play):
    traceback = lines('[rank0]:   File "a.py", line {n}, in step\n[rank0]:     x = f({n})\n', 50)
    assert not play(traceback, failure=ERROR).progress


def test_a_job_that_failed_at_import_must_train_for_as_long_as_that_took(play):
    failed = play([(20, "ImportError: no\n")], failure=ERROR)
    passed = play(lines(STEP, 500, start=100), beyond(failed))
    assert distance.how_far(passed, failed) == "it ran to step 27, and had failed at its start"


def test_a_failure_at_the_very_end_lets_every_run_end(play):
    failed = play(lines(STEP, 100), failure=ERROR)
    passed = play(lines(STEP, 100, every=9), beyond(failed))
    assert distance.how_far(passed, failed) == "it ran to its end"


@pytest.mark.parametrize("style", [STEP, BAR])
def test_a_resumed_job_counts_from_its_checkpoint(play, style):
    def job(count):
        return [(0, BAR.format(n=0)), *lines(style, count, first=5001)]

    failed = play(job(30), failure=ERROR)
    assert 60 <= play(job(500), beyond(failed)).seconds <= 63


def test_a_run_that_stalls_after_its_steps_has_not_passed(play):
    failed = play(lines(STEP, 3), failure=ERROR)
    assert not play([*lines(STEP, 9, every=0.1), (999, "")], beyond(failed)).stopped_early


def test_memory_must_have_stopped_growing(play):
    goal, job = beyond(play(lines(STEP, 5), failure=ERROR)), lines(STEP, 200)
    assert not play(job, goal, memory=lambda seconds: 1000 + seconds).stopped_early
    assert play(job, goal, memory=lambda seconds: 1000 + 100 * min(seconds, 20)).seconds == 30


def test_a_run_that_is_past_a_hang_outlives_the_timeout(play):
    hung = play([*lines(STEP, 20), (31, "")], timeout=30)
    assert play(lines(STEP, 500), beyond(hung), timeout=30).stopped_early
    assert play([*lines(STEP, 20), (31, "")], beyond(hung), timeout=30).failure == HANG


def test_a_run_that_is_only_less_slow_still_times_out(play):
    slow = play(lines(STEP, 500), timeout=30)
    assert play(lines(STEP, 500, every=0.2), beyond(slow), timeout=30).failure == HANG


def test_a_match_ends_an_endless_job_and_its_progress(play):
    job = [*lines(STEP, 9), (10, "nan\n"), *lines(STEP, 500, start=10, first=10)]
    run = play(job, {}, match="nan")
    assert (run.seconds, run.progress["steps"]["label"]) == (16, "step 9")
    assert play(job, None, match="nan").seconds == 510


def test_the_options_say_it_outright(play):
    assert play(lines(STEP, 500), pass_after=7).seconds == 7
    assert play(lines(STEP, 500), pass_match="step 12 ").seconds == 12


@pytest.mark.parametrize("every", [0.1, 3])
def test_a_stopped_run_gives_the_same_match_of_a_metric_as_the_first(play, every):
    signs = {"pass_after": 7, "metric": r"loss (\S+)"}
    first = play(lines(STEP, 500), {}, **signs)
    goal = distance.goal(replace(REPRO, **signs), [], [first])
    second = play(lines(STEP, 500, every=every), goal, **signs)
    assert first.metric == second.metric == "0.7"
    assert not distance.falls_short(second, goal)


class Endless(FakeRunner):
    """`failing_at` gives the step at which a release fails, if it does."""

    def __init__(self, play, failing_at):
        super().__init__(self.behave, {"demo": [*map(str, range(10))]})
        self.play, self.failing_at = play, failing_at

    def run(self, label, setup, likely_next=(), patience=None, goal=None, *, is_beside=False):
        self.goal = goal
        return super().run(label, setup)

    def behave(self, has):
        steps = self.failing_at(int(has["demo"]))
        return self.play(lines(STEP, steps or 9999), self.goal, failure=steps and ERROR)


def test_a_pass_is_run_again_once_a_failure_has_come_later(play):
    seen = set()

    def failing_at(release):
        """The newest fails early only the first time, and older ones always fail late."""
        is_first = not seen
        seen.add(release)
        return None if release < 2 else 10 if is_first else 20 if release > 6 else 35

    result = bisect(Endless(play, failing_at), package="demo", span="0..9")
    assert (result.culprits[0].before, result.culprits[0].after) == ("1", "2")
    assert result.culprits[0].how_far == "it ran to step 351, past step 35, where it had failed"
    assert not any("flaky" in note for note in result.notes)


def test_a_release_that_only_puts_the_failure_off_is_the_culprit(play):
    runner = Endless(play, lambda release: None if release < 3 else 150 if release < 7 else 20)
    result = bisect(runner, package="demo", span="0..9")
    assert (result.culprits[0].before, result.culprits[0].after) == ("2", "3")
    assert "The failure only comes later with this: demo 6." in result.notes


def test_a_later_failure_of_another_kind_leaves_the_answer(play):
    class Rotten(Endless):
        def behave(self, has):
            if int(has["demo"]) > 4:
                return super().behave(has)
            return self.play(lines(STEP, 150), self.goal, failure=replace(ERROR, type="OSError"))

    result = bisect(Rotten(play, lambda _: 20), package="demo", span="0..9")
    assert result.culprits[0].after == "5"
    assert any("longer run of demo 4" in note and "OSError" in note for note in result.notes)


def test_a_failure_at_the_start_asks_for_no_long_run(play):
    early = play([(1, "loading\n")], failure=ERROR)
    passed = play(lines(STEP, 500), beyond(early))
    assert passed.stopped_early
    assert not distance.falls_short(passed, distance.far_goal([early]))


def test_a_pass_that_is_no_longer_far_enough_is_not_replayed(play):
    early = play(lines(STEP, 500), beyond(play(lines(STEP, 3), failure=ERROR)))

    class Resumed(Endless):
        def replay(self, label, setup):
            if label == "demo 9" or label in replayed:
                return None
            replayed.add(label)
            return replace(self.run(label, setup), outcome=replace(early, replayed=True))

    replayed = set()
    runner = Resumed(play, lambda release: 30 if release > 3 else None)
    assert bisect(runner, package="demo", span="0..9").culprits[0].after == "4"


SCRIPT = """\
for batch in load():
    model(
        batch,
    )
    if broken():
        raise ValueError
with thing():
    pass
"""


@pytest.mark.parametrize(("line", "span"), [(1, (1, 1)), (3, (2, 4)), (6, (5, 6)), (7, None)])
def test_the_failing_statement_is_the_users_own(tmp_path, line, span):
    (tmp_path / "train.py").write_text(SCRIPT)
    frames = Frame("train.py", line, "<module>"), Frame(f"{tmp_path}/site-packages/a.py", 1, "f")
    found = failing_statement(replace(ERROR, frames=frames), str(tmp_path))
    assert (found and (found["first"], found["last"])) == span
