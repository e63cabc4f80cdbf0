"""Real runs of jobs that never end when they are healthy."""

import pytest
from support.project import culprits, running

LOOP = """
    import itertools, time, demo
    for step in itertools.count(1):
        time.sleep(0.05)
        {body}
"""


def publish(index, *bodies):
    for minor, body in enumerate(bodies):
        index.add("demo", f"1.{minor}", f"import time\n{body}")


def test_pass_match_stops_a_run(index, project):
    publish(index, "def work(step): pass", "")
    project.write("repro.py", LOOP.format(body="demo.work(step); print('step', step)"))
    answer = project.bisect("demo", "1.0..1.1", "--pass-match", "step 3")
    assert culprits(answer) == ["demo 1.0 -> 1.1"]
    assert answer["culprits"][0]["how_far"] == "it ran until it printed `step 3`"
    assert not running(project.folder)


@pytest.mark.slow
def test_a_silent_job_is_measured_by_its_failing_line(index, project):
    """1.1 fails at the same step as 1.2, but takes so much longer that the clock would pass it."""
    fails = "def work(step):\n  time.sleep({})\n  if step == 20: raise KeyError('lr')"
    publish(index, "def work(step): pass", fails.format(0.6), fails.format(0))
    project.write("repro.py", LOOP.format(body="demo.work(step)"))
    answer = project.bisect("demo", "1.0..1.2", timeout=400)
    assert culprits(answer) == ["demo 1.0 -> 1.1"]
    assert "got past the line where it had failed" in answer["culprits"][0]["how_far"]


@pytest.mark.slow
def test_a_silent_job_that_failed_at_import(index, project):
    publish(index, "work = 1", "time.sleep(8)", "")
    project.write("repro.py", "from demo import work, time\nwhile True: time.sleep(0.1)")
    done = project.envdoc("bisect", "demo", "1.0..1.2", timeout=400)
    assert done.stdout.startswith("demo 1.1 broke it.")
    assert "passing run was stopped early" in done.stdout


@pytest.mark.slow
def test_a_silent_job_is_measured_by_its_checkpoints(index, project):
    fit = (
        "def fit():\n  for n in range(10**9):\n    time.sleep(0.2)\n"
        "    open(f'checkpoint-{{n}}', 'w').close()\n    assert n != {}"
    )
    publish(index, fit.format(-1), fit.format(5))
    project.write("repro.py", "import demo\ndemo.fit()")
    answer = project.bisect("demo", "1.0..1.1", timeout=400)
    assert "checkpoint files; it had failed after 6" in answer["culprits"][0]["how_far"]


@pytest.mark.slow
def test_a_metric_of_a_job_that_never_fails(index, project):
    publish(index, "scale = 1", "scale = 1; time.sleep(1)", "scale = 2")
    project.write("repro.py", LOOP.format(body="print('loss', demo.scale / step)"))
    options = "--metric", r"loss (\S+)", "--pass-after", "2s"
    done = project.envdoc("bisect", "demo", "1.0..1.2", *options, timeout=400)
    assert done.stdout.startswith("demo 1.2 broke it.")
    assert "demo 1.2: measured" in done.stderr
    assert "demo 1.2: pass" not in done.stderr


@pytest.mark.slow
def test_a_pipe_hides_the_exit_code_of_an_endless_job(index, project):
    publish(index, "def work(step): pass", "def work(step): 1 / (step - 5)")
    project.write("train.py", LOOP.format(body="demo.work(step); print('step', step)"))
    command = "--", "sh", "-c", "python train.py | cat"
    assert culprits(project.bisect("demo", "1.0..1.1", *command, timeout=400)) == [
        "demo 1.0 -> 1.1"
    ]


@pytest.mark.slow
def test_a_run_is_stopped_in_a_container(index, project, engine):
    publish(index, "def work(step): pass", "")
    project.write("repro.py", LOOP.format(body="demo.work(step)"))
    answer = project.bisect("demo", "1.0..1.1", *engine.options, timeout=400)
    assert "got past the line" in answer["culprits"][0]["how_far"]


@pytest.mark.slow
def test_an_upgrade_that_only_puts_the_failure_off_is_no_fix(index, project):
    fails = "def work(step):\n  time.sleep(0.2)\n  if step == {}: raise KeyError('lr')"
    publish(index, fails.format(0), fails.format(8), fails.format(60))
    project.install("demo==1.1")
    project.write("repro.py", LOOP.format(body="demo.work(step); print('step', step)"))
    answer = project.bisect("demo", "1.0..1.1", timeout=400)
    assert answer["fix"]["install"] == ["demo==1.0"]
    assert "The failure only comes later with this: as it is, but demo 1.2." in answer["notes"]
