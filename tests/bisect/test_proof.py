"""The reason for a culprit is proved by undoing it, through the command, on a local index."""

import time

import pytest
from msgspec.structs import replace
from support.fake_runner import CRASH, PASS, FakeRunner, bisect
from support.project import culprits, snapshot

from envdoc.explain.measured import measured_clues
from envdoc.explain.release import ReleaseCode
from envdoc.failure.model import Failure
from envdoc.trial.index.release_files import FolderFiles

CHECK = "import demo\nassert demo.loss() == 1"
# Each release also has a harmless change, in code that runs.
OLD = "def log(): return 'a'\ndef loss():\n    log()\n    return scale()\n"
NEW = OLD.replace("'a'", "'b'")
GOOD, BAD = "def scale(): return 1\n", "def scale(): return 4\n"


@pytest.fixture
def why(index, project):
    def ask(old, new, *options, repro=CHECK, files=({}, {}), install=None):
        for version, code, more in zip(("1.0", "1.1"), (old, new), files, strict=True):
            index.add("demo", version, code, files=more)
        if install:
            project.install(install)
        project.write("repro.py", repro)
        before = snapshot(project.site)
        answer = project.bisect("demo", "1.0..1.1", "repro.py", *options)
        assert culprits(answer) == ["demo 1.0 -> 1.1"]
        assert not any("swapped" in trial["label"] for trial in answer["trials"])
        assert snapshot(project.site) == before
        return answer["culprits"][0]["why"]

    return ask


def summaries(reason):
    return [clue["summary"] for clue in reason["clues"]]


def test_names_the_one_function_and_leaves_the_installed_files_alone(why):
    reason = why(OLD + GOOD, NEW + BAD, install="demo==1.1")
    assert (reason["proved"], reason["guessed"]) == (True, False)
    assert summaries(reason) == ["`scale` in demo/__init__.py changed"]
    assert reason["clues"][0]["diff"] == "-def scale(): return 1\n+def scale(): return 4"
    assert reason["trials"][-1]["label"] == "demo 1.0 with 1 definition swapped"
    assert reason["trials"][-1]["verdict"] == "fail"


def test_no_python_is_shown_where_data_is_to_blame(why):
    read = "def scale(): return int(open(__path__[0] + '/scale.txt').read())\n"
    files = [{"demo/scale.txt": text} for text in "14"]
    reason = why(OLD + read, NEW + read, files=files)
    assert (reason["proved"], reason["clues"]) == (False, [])
    assert "is in compiled code, data" in reason["note"]


@pytest.mark.slow
def test_a_fix_is_told_from_old_to_new(why):
    reason = why(OLD + BAD, NEW + GOOD)
    assert reason["proved"]
    assert reason["clues"][0]["diff"] == "-def scale(): return 4\n+def scale(): return 1"


@pytest.mark.slow
def test_a_third_value_of_a_metric_is_no_cure(why):
    code = "def a(): return {}\ndef b(): return {}\ndef loss(): return 1.0 + a() + b()"
    repro = "import demo\nprint('loss', demo.loss())"
    reason = why(code.format(0, 0), code.format(9, 1), "--metric", r"loss (\S+)", repro=repro)
    assert reason["proved"]
    assert [summary.split()[0] for summary in summaries(reason)] == ["`a`", "`b`"]


@pytest.mark.slow
def test_a_changed_import_is_narrowed_to_its_line(why):
    files = {"demo/one.py": GOOD, "demo/four.py": BAD}
    old, new = (f"from .{name} import scale\n" for name in ("one", "four"))
    reason = why(old + OLD, new + NEW, files=(files, files))
    assert (reason["proved"], summaries(reason)) == (True, ["`scale` changed in demo/__init__.py"])
    assert reason["clues"][0]["diff"] == "-from .one import scale\n+from .four import scale"


@pytest.mark.slow
def test_a_harmless_statement_is_not_blamed_for_what_an_annotation_did(why):
    code = "import {}\ndef f(x: {}): pass\ndef loss(): return f.__annotations__['x']"
    reason = why(code.format("os", 1), code.format("os, sys", 4))
    assert summaries(reason) == ["demo/__init__.py changed"]
    assert "+def f(x: 4):" in reason["clues"][0]["diff"]


@pytest.mark.slow
def test_repeats_stand_in_where_the_new_code_does_not_fit_the_old_release(why):
    new = NEW + "def scale(): return int(open(__path__[0] + '/scale.txt').read())\n"
    reason = why(OLD + GOOD, new, files=({}, {"demo/scale.txt": "4"}))
    assert reason["proved"]
    assert "time after time" in reason["note"]
    assert sum(trial["verdict"] == "pass" for trial in reason["trials"]) > 3


@pytest.mark.slow
def test_a_job_that_never_ends_is_stopped_in_experiments_too(why):
    repro = """
        import itertools, time, demo
        for step in itertools.count(1):
            print(f"step {step}")
            assert step != 3 or demo.loss() == 1
            time.sleep(0.01)
    """
    reason = why(OLD + GOOD, NEW + BAD, repro=repro)
    assert (reason["proved"], summaries(reason)) == (True, ["`scale` in demo/__init__.py changed"])


@pytest.mark.slow
def test_a_flaky_failure_is_not_mended_by_one_pass(why, counter):
    repro = f"import demo\nassert {counter.number} % 3 == 0 or demo.loss() == 1"
    reason = why(OLD + GOOD, NEW + BAD, "--flaky", repro=repro)
    assert (reason["proved"], summaries(reason)) == (True, ["`scale` changed in demo/__init__.py"])
    assert sum(trial["verdict"] == "pass" for trial in reason["trials"]) > 4


@pytest.mark.slow
@pytest.mark.parametrize("options", [(), ("--why",)])
def test_an_error_that_the_files_explain_is_proved_only_if_asked(why, options):
    reason = why("def loss(): return 1", "", *options)
    assert (reason["proved"], reason["guessed"]) == (bool(options), False)
    assert bool(reason["trials"]) == bool(options)
    assert "`loss`" in summaries(reason)[0]


@pytest.mark.slow
def test_a_long_function_is_narrowed_to_its_lines(why):
    def code(word, factor):
        steps = [f"    note{n} = '{word}'\n    same{n} = 0\n" for n in range(6)]
        return "".join(["def loss():\n", *steps, f"    return 1 * {factor}\n"])

    reason = why(code("old", 1), code("new", 4))
    changed = [line for line in reason["clues"][0]["diff"].splitlines() if line[0] in "+-"]
    assert (reason["proved"], changed) == (True, ["-return 1 * 1", "+return 1 * 4"])


@pytest.mark.slow
def test_a_difference_in_numbers_is_proved(why):
    repro = "import demo\nprint('loss', demo.loss() + 0.25)"
    reason = why(OLD + GOOD, NEW + BAD, "--compare", "numbers", repro=repro)
    assert (reason["proved"], summaries(reason)) == (True, ["`scale` in demo/__init__.py changed"])


@pytest.mark.parametrize(("seconds", "budget"), [(60, None), (5, "20s")])
def test_an_experiment_that_would_take_too_long_is_only_offered(tmp_path, seconds, budget):
    class Runner(FakeRunner):
        def installed_files(self, setup, name):
            (tmp_path / "demo.py").touch()
            return FolderFiles(tmp_path)

    def outcome(versions):
        return replace(CRASH if versions["demo"] == "2" else PASS, seconds=seconds)

    result = bisect(
        Runner(outcome, {"demo": ["1", "2"]}), package="demo", span="1..2", budget=budget
    )
    reason = result.culprits[0].why
    assert (reason.proved, reason.trials) == (False, [])
    assert "`--why`" in reason.note


@pytest.mark.slow
def test_the_budget_ends_a_mixture_that_never_does(why):
    """The old `loss` waits for a flag that the new release lacks."""
    old = "import os\nos.environ['READY'] = '1'\ndef loss():\n"
    old += "    while 'READY' not in os.environ: pass\n    return 1"
    began = time.monotonic()
    reason = why(old, "import os\ndef loss(): return 4", "--why", "--budget", "30s")
    assert "budget ran out" in reason["note"]
    assert time.monotonic() - began < 45


@pytest.mark.parametrize(("slow", "guessed"), [("load", ["load"]), ("wait", [])])
def test_a_guess_at_a_cost_is_about_the_measured_function(tmp_path, slow, guessed):
    def release(size):
        (tmp_path / size).mkdir()
        code = f"def wait(): pass\ndef load(): return {size}\ndef fit(size={size}): load()"
        (tmp_path / size / "demo.py").write_text(code)
        return ReleaseCode(FolderFiles(tmp_path / size))

    message = f"2 s where it was 1 s: 1 s more in `demo.{slow}`, called by `demo.fit`"
    rise = Failure(kind="metric", type="time", message=message)
    clues = measured_clues(release("1"), release("2"), rise)
    assert [clue.summary for clue in clues] == [f"`{name}` in demo.py changed" for name in guessed]
