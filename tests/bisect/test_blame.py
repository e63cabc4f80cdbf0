"""Which failure is bisected, and who is blamed for it, on a local index."""

import pytest
from support.project import culprits

GOOD = "def train(): pass"
BETWEEN = ("--good", "good.txt", "--bad", "bad.txt")


def test_the_last_break_is_the_answer(index, project):
    for minor, letter in enumerate(".xxxx.xx"):
        index.add("demo", f"1.{minor}", "def train(): 1 / 0" if letter == "x" else GOOD)
    project.write("repro.py", "import demo\ndemo.train()")
    assert culprits(project.bisect("demo", "1..1")) == ["demo 1.5 -> 1.6"]


def test_an_open_range_chases_the_installed_failure(demo, project):
    demo("..xx!!")
    project.install("demo==1.3")
    answer = project.bisect("demo", "1.0..")
    assert (culprits(answer), answer["error"]["type"]) == (["demo 1.1 -> 1.2"], "AttributeError")


@pytest.mark.slow
def test_an_open_range_goes_on_past_an_installed_release_with_nothing_good_before_it(demo, project):
    demo("xxx..")
    project.install("demo==1.1")
    (culprit,) = project.bisect("demo", "1.0..")["culprits"]
    assert (culprit["after"], culprit["effect"]) == ("1.3", "fixes")


def test_the_wrong_one_of_two_packages_was_named(index, project):
    index.add("other", "1.0", "def load(): pass")
    for version in ("1.0", "1.1"):
        index.add("demo", version)
    index.add("other", "2.0")
    project.install("demo", "other")
    project.write("repro.py", "import demo, other\nother.load()")
    assert culprits(project.bisect("demo", "1..1")) == ["other 1.0 -> 2.0"]


@pytest.mark.slow
def test_a_release_that_worked_in_its_day_is_not_blamed(index, project):
    index.add("lib", "1.0", "scale = 1")
    index.add("demo", "1.0", GOOD, requires=["lib"])
    index.add("demo", "1.1", "import lib\ndef train(): 1 / lib.scale", requires=["lib"])
    index.add("lib", "2.0", "scale = 0")
    project.write("repro.py", "import demo\ndemo.train()")
    assert culprits(project.bisect("demo", "1..1")) == ["lib 1.0 -> 2.0"]


@pytest.mark.slow
def test_dependents_are_rolled_back_and_leftovers_left_out(index, project):
    optional = "try: import plugin\nexcept ImportError: plugin = None\nassert not plugin\n"
    index.add("core", "1.0", optional + GOOD)
    index.add("trainer", "1.0", "import core", requires=["core"])
    index.add("plugin", "1.0")
    index.add("core", "1.1", optional + "def train(): 1 / 0")
    index.add("core", "2.0", "import plugin\nnew = 1\ndef train(): 1 / 0")
    index.add("trainer", "2.0", "from core import new", requires=["core", "plugin"])
    index.projects["trainer"][0]["upload-time"] = index.projects["core"][0]["upload-time"]
    project.install("trainer")
    project.write("repro.py", "import trainer, core\ncore.train()")
    answer = project.bisect("core", "1..2")
    assert (culprits(answer), answer["suspects"]) == (["core 1.0 -> 1.1"], [])


def test_packages_that_do_not_mix_are_walked_along_the_calendar(index, project):
    for number in range(1, 6):
        day = f"2024-0{number}-01"
        index.add("hub", f"{number}.0", f"api = {number // 2}", date=day)
        index.add("data", f"{number}.0", f"import hub\nassert hub.api == {number // 2}", date=day)
        model = f"import hub\nassert hub.api == {number // 2}\ndef train(): 1 / {number < 5:d}"
        index.add("model", f"{number}.0", model, date=day)
    for name, version in (("good.txt", "1.0"), ("bad.txt", "5.0")):
        project.write(name, "\n".join(f"{package}=={version}" for package in index.projects))
    project.write("repro.py", "import data, model\nmodel.train()")
    assert culprits(project.bisect(*BETWEEN)) == ["model 4.0 -> 5.0"]


def test_the_one_whose_requirement_forces_the_others_is_the_culprit(index, project):
    for version, bound in (("1.0", "<2"), ("2.0", ">=2")):
        index.add("a-hub", version, date=f"2024-0{version[0]}-01")
        code = f"import a_hub\nassert a_hub.__version__ == __version__\nok = {version == '1.0'}"
        index.add("model", version, code, requires=[f"a-hub{bound}"], date=f"2024-0{version[0]}-01")
    for name, version in (("good.txt", "1.0"), ("bad.txt", "2.0")):
        project.write(name, f"a-hub=={version}\nmodel=={version}")
    project.write("repro.py", "import model\n1 / model.ok")
    answer = project.bisect(*BETWEEN)
    assert culprits(answer) == ["model 1.0 -> 2.0"]
    assert [change["name"] for change in answer["companions"]] == ["a-hub"]


@pytest.mark.parametrize("repro", ["pass", pytest.param("1 / 0", marks=pytest.mark.slow)])
def test_a_package_that_no_run_imported_gets_no_verdict(demo, project, repro):
    demo("..xx")
    project.write("repro.py", repro)
    answer = project.bisect("demo", "1..1")
    assert answer["status"] == "inconclusive"
    assert answer["summary"].startswith("No run imported demo")


@pytest.mark.slow
def test_a_budget_keeps_what_was_found_and_the_search_resumes(index, project):
    for minor in range(2):
        index.add("demo", f"1.{minor}", f"import time\ntime.sleep(0.7)\n1 / {1 - minor}")
    first = project.bisect("demo", "1..1", "--budget", "4s")
    assert first["status"] == "inconclusive"
    assert {"demo 1.1", "1.1"} & set(first["suspects"])
    second = project.bisect("demo", "1..1")
    assert culprits(second) == ["demo 1.0 -> 1.1"]
    assert f"with {len(first['trials'])} runs from before" in second["notes"][-1]


@pytest.mark.slow
def test_a_resumed_search_does_not_replay_a_failure_that_was_mended(index, project, tmp_path):
    for minor in range(4):
        index.add("demo", f"1.{minor}", "import time\ntime.sleep(0.3)")
    data = tmp_path / "data.txt"
    data.write_text("0")
    project.write("repro.py", f"import demo\n1 / int(open({str(data)!r}).read())")
    assert project.bisect("demo", "1..1", "--budget", "0.1s")["error"]
    data.write_text("1")
    answer = project.bisect("demo", "1..1", "--budget", "5s")
    assert (answer["culprits"], answer["error"]) == ([], None)


@pytest.mark.slow
def test_imports_that_no_run_reached_go_back_too(index, project):
    needs_old_base = "import base; base.old\n"
    index.add("base", "1.0", "old = 1")
    index.add("lib", "1.0", needs_old_base + "ok = 1", requires=["base"])
    for name in ("first", "second", "third"):
        index.add(name, "1.0", date="2024-01-02", requires=["lib"])
    index.add("lib", "2.0", needs_old_base + "ok = 0", requires=["base"], date="2024-03-01")
    index.add("base", "2.0")
    index.add("lib", "3.0", "ok = 0")
    for name in ("first", "second", "third"):
        index.add(name, "2.0", requires=["lib>=3"])
    project.install("base", "first", "second", "third")
    project.write(
        "repro.py", "import lib\nimport first, second as two\nfrom third import *\n1 / lib.ok"
    )
    assert culprits(project.bisect("lib", "1.0..3.0")) == ["lib 1.0 -> 2.0"]
