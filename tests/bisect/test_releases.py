"""The nine rules, through the command, on a local index."""

import json
import subprocess

import pytest
from support.index import sdist
from support.project import culprits, snapshot


def test_names_the_release_and_how_to_rerun_each_side(demo, project):
    demo(".....xxx")
    answer = project.bisect("demo", "1.0..1.7")
    (culprit,) = answer["culprits"]
    assert culprits(answer) == ["demo 1.4 -> 1.5"]
    assert (culprit["kind"], culprit["effect"], culprit["pin"]) == ("package", "breaks", "demo<1.5")
    assert culprit["failing"]["date"].startswith("2024-03-01")
    assert "`train`" in culprit["why"]["clues"][0]["summary"]
    assert len(answer["trials"]) == 3  # the wheels' files point at the boundary
    for side, code in (("passing", 0), ("failing", 1)):
        rerun = subprocess.run(culprit[side]["rerun"], shell=True, cwd=project.folder)
        assert rerun.returncode == code


@pytest.mark.parametrize(
    ("pattern", "expected", "effect", "suspects"),
    [
        ("xxx.....", "demo 1.2 -> 1.3", "fixes", []),
        ("-...xxx-", "demo 1.3 -> 1.4", "breaks", []),
        (".!!!..xx", "demo 1.5 -> 1.6", "breaks", []),
        ("..!-xxxx", "demo 1.1 -> 1.4", "breaks", ["1.2", "1.3"]),
    ],
)
@pytest.mark.slow
def test_ends_and_other_failures(demo, project, pattern, expected, effect, suspects):
    demo(pattern)
    answer = project.bisect("demo", "1..1")
    assert culprits(answer) == [expected]
    assert (answer["culprits"][0]["effect"], answer["culprits"][0]["suspects"]) == (
        effect,
        suspects,
    )
    if suspects:
        assert [(t["before"], t["after"]) for t in answer["boundaries"]] == [("1.1", "1.2")]
        assert [entry["verdict"] for entry in answer["skipped"]] == ["other", "untestable"]


@pytest.mark.parametrize(
    ("pattern", "status"), [("xxx", "no-change"), ("!!x", "inconclusive"), ("---", "inconclusive")]
)
@pytest.mark.slow
def test_names_nothing_without_a_pass(demo, project, pattern, status):
    demo(pattern)
    answer = project.bisect("demo", "1..1")
    assert (answer["status"], answer["culprits"]) == (status, [])


@pytest.mark.slow
def test_a_window_needs_all(demo, project):
    demo("..xx.")
    answer = project.bisect("demo", "1..1")
    assert answer["status"] == "no-change"
    assert "--all" in answer["notes"][0]
    answer = project.bisect("demo", "1..1", "--all", "--jobs", "2")
    assert culprits(answer) == ["demo 1.1 -> 1.2"]
    assert [entry["verdict"][0] for entry in answer["timeline"]] == list("ppffp")
    assert [(t["after"], t["effect"]) for t in answer["boundaries"]] == [("1.4", "fixes")]


def test_open_ends_and_yanked_releases(demo, project):
    demo("!!...xxx", yanked=True)
    assert culprits(project.bisect("demo", "..")) == ["demo 1.4 -> 1.5"]


def test_the_users_packages_stay_and_are_untouched(index, project):
    for version in ("1.0", "2.0"):
        index.add("lib", version)
    index.add("pinner", "1.0", requires=["demo==1.0"])
    index.add("demo", "1.0", "def train(): pass", requires=["lib"], files={"demo/old.py": ""})
    index.add("demo", "1.1", "def train(): pass", requires=["lib"])
    index.add("demo", "1.2", requires=["lib"])
    project.install("lib==1.0", "pinner")
    project.write(
        "repro.py",
        """
        import demo, lib, pinner, importlib.metadata as m, importlib.util as u
        assert lib.__version__ == "1.0" and m.version("demo") == demo.__version__
        assert bool(u.find_spec("demo.old")) == (demo.__version__ == "1.0")
        demo.train()
        """,
    )
    before = snapshot(project.folder)
    index.requests.clear()
    answer = project.bisect("demo", "1..1")
    assert culprits(answer) == ["demo 1.1 -> 1.2"]
    assert answer["overridden"] == [
        {"package": "pinner", "requirement": "demo==1.0", "name": "demo"}
    ]
    assert not [path for path in index.requests if "/files/lib" in path]
    assert snapshot(project.folder) == before
    assert list((project.cache / "bytecode").glob("*.pyc"))


def test_fresh_extras_and_script_metadata(index, project):
    for name in ("mine", "optional", "inline"):
        index.add(name, "1.0")
    extra = {"requires": ['optional; extra == "gpu"'], "extra": ["Provides-Extra: gpu"]}
    index.add("demo", "1.0", "def train(): pass", **extra)
    index.add("demo", "1.1", **extra)
    project.install("mine")
    project.write(
        "repro.py",
        """
        # /// script
        # dependencies = ["inline"]
        # ///
        import demo, inline, optional, importlib.util
        assert not importlib.util.find_spec("mine")
        demo.train()
        """,
    )
    assert culprits(project.bisect("demo[gpu]", "1..1", "--fresh")) == ["demo 1.0 -> 1.1"]


def test_old_releases_get_the_dependencies_of_their_day(index, project):
    index.add("lib", "1.0", "old = 1")
    for version in ("1.0", "1.1"):
        index.add("demo", version, "from lib import old\ndef train(): pass", requires=["lib"])
    index.add("lib", "2.0")
    index.add("demo", "1.2", requires=["lib"])
    project.write("repro.py", "import demo\ndemo.train()")
    answer = project.bisect("demo", "1..1")
    assert culprits(answer) == ["demo 1.1 -> 1.2"]
    assert "own day" in answer["notes"][0]
    # With both ends rotten, it is the dependency that changed.
    assert culprits(project.bisect("demo", "1.0..1.1")) == ["lib 1.0 -> 2.0"]


def test_rot_leaves_torch_alone(index, project):
    index.add("torch", "1.0")
    index.add("lib", "1.0", "old = 1")
    index.add("demo", "1.0", "from lib import old\ndef train(): pass", requires=["lib", "torch"])
    index.add("lib", "2.0")
    index.add("torch", "2.0")
    index.add("demo", "1.1", requires=["lib", "torch"])
    project.install("torch", "lib")
    project.write("repro.py", "import demo, torch\nassert torch.__version__ == '2.0'\ndemo.train()")
    assert culprits(project.bisect("demo", "1..1")) == ["demo 1.0 -> 1.1"]


@pytest.mark.parametrize("old_pin", ["lib<2", "lib==1.0"])
@pytest.mark.slow
def test_a_release_that_only_brings_in_the_culprit(index, project, old_pin):
    index.add("lib", "1.0", "def step(lr): pass")
    index.add("lib", "2.0", "def step(lr): pass")
    index.add("lib", "2.1", "def step(): pass")
    index.add("lib", "2.2", "def step(): pass")
    code = "import lib\ndef train(): lib.step(lr=1)"
    index.add("demo", "1.0", code, requires=[old_pin])
    index.add("demo", "1.1", code, requires=["lib>=2"])
    project.write("repro.py", "import demo\ndemo.train()")
    assert culprits(project.bisect("demo", "1..1")) == ["lib 2.0 -> 2.1"]


def test_a_companion_is_not_blamed(index, project):
    for version, result in (("1.0", 1), ("2.0", 2)):
        index.add("core", version)
        code = f"import core\nassert core.__version__ == __version__\nresult = {result}"
        index.add("demo", version, code, requires=[f"core=={version}"])
    project.write("repro.py", "import demo\nassert demo.result == 1")
    answer = project.bisect("demo", "1..2")
    assert culprits(answer) == ["demo 1.0 -> 2.0"]
    assert [change["name"] for change in answer["companions"]] == ["core"]


@pytest.mark.parametrize("failure", ["None.shape", "os._exit(3)", "os.kill(os.getpid(), 11)"])
@pytest.mark.slow
def test_what_the_files_do_not_explain_is_repeated_in_turns(index, project, failure):
    index.add("demo", "1.0")
    index.add("demo", "1.1", f"import os\n{failure}")
    answer = project.bisect("demo", "1..1")  # with no repro, the package is imported
    assert culprits(answer) == ["demo 1.0 -> 1.1"]
    assert [trial["verdict"] for trial in answer["trials"]][:4] == ["fail", "pass"] * 2
    assert 0.98 <= answer["confidence"] < 1


def test_console_scripts_and_children_run_in_the_trial(index, demo, project):
    demo("..x")
    launch = (
        "import subprocess, sys\ndef main(): sys.exit(subprocess.call(['python', *sys.argv[1:]]))"
    )
    index.add("launcher", "1.0", launch, scripts={"launch": "launcher:main"})
    project.install("launcher", "demo==1.0")
    for program in ("launch", ".venv/bin/launch", project.python):
        answer = project.bisect("demo", "1..1", "--", program, "repro.py")
        assert culprits(answer) == ["demo 1.1 -> 1.2"]


def test_a_local_copy_cannot_stand_in_for_the_release(demo, project):
    demo("..x")
    project.write("demo.py", "def train(): pass")
    answer = project.bisect("demo", "1..1")
    assert culprits(answer) == ["demo 1.1 -> 1.2"]
    assert "demo.py in place of the installed package" in answer["notes"][-1]


def test_torch_keeps_its_flavour_and_brings_its_kin(index, project):
    for minor in range(3):
        for flavour in ("", "+cpu", "+cu121"):
            index.add("torch", f"2.{minor}{flavour}", "def load(): pass" * (minor < 2))
        code = f"import torch\nassert torch.__version__ == '2.{minor}+cpu'"
        index.add("torchvision", f"0.{minor}", code, requires=[f"torch==2.{minor}"])
    project.install("torch==2.0+cpu", "torchvision==0.0")
    project.write("repro.py", "import torch, torchvision\ntorch.load()")
    answer = project.bisect("torch", "2..2")
    assert culprits(answer) == ["torch 2.1 -> 2.2"]
    assert [change["name"] for change in answer["companions"]] == ["torchvision"]


def test_an_extension_built_for_another_torch_is_untestable(index, project):
    for version in ("2.0", "2.1"):
        index.add("torch", version)
    load = "import ctypes\nctypes.CDLL(__file__.replace('__init__.py', '_C.so'))"
    index.add("fused", "1.0", load, files={"fused/_C.so": "needs libc10.so"})
    project.install("torch==2.0", "fused")
    project.write("repro.py", "import torch\nif torch.__version__ != '2.0': import fused")
    answer = project.bisect("torch", "2..2")
    assert answer["status"] == "inconclusive"
    assert "built for another torch" in answer["skipped"][0]["detail"]


def test_leftovers_decide_nothing(index, demo, project):
    demo("..xx")
    index.add("lib", "1.0")
    project.install("lib")
    project.write(
        "repro.py",
        """
        import os, pathlib, sys, demo, lib
        assert not os.listdir(sys.argv[1])
        pathlib.Path(sys.argv[1], "used").touch()
        kernels = pathlib.Path(os.environ["TRITON_CACHE_DIR"])
        kernels.mkdir(parents=True, exist_ok=True)
        (kernels / demo.__version__).touch()
        assert os.listdir(kernels) == [demo.__version__]
        pathlib.Path("output.txt").write_text("done")
        for module in (demo, lib):
            pathlib.Path(module.__file__).write_text("raise SystemError")
        demo.train()
        """,
    )
    answer = project.bisect("demo", "1..1", "--in-place", "--", "python", "repro.py", "{scratch}")
    assert culprits(answer) == ["demo 1.1 -> 1.2"]
    assert all(name in " ".join(answer["notes"]) for name in ("output.txt", "lib/__init__.py"))


def test_exit_125_is_untestable(demo, project):
    demo("..xx")
    project.write("repro.py", "import demo\nif demo.__version__ == '1.2': exit(125)\ndemo.train()")
    answer = project.bisect("demo", "1..1")
    assert (culprits(answer), answer["suspects"]) == (["demo 1.1 -> 1.3"], ["demo 1.2"])


def test_source_releases_are_built_or_skipped(index, project):
    index.add("demo", "1.0", "def train(): pass", build=sdist)
    index.add("demo", "1.1", build=sdist, prepare="raise SystemExit('no compiler')")
    index.add("demo", "1.2")
    project.write("repro.py", "import demo\ndemo.train()")
    answer = project.bisect("demo", "1..1")
    assert (culprits(answer), answer["suspects"]) == (["demo 1.0 -> 1.2"], ["demo 1.1"])


def test_dry_run_lists_and_runs_nothing(demo, project):
    demo("..xx")
    done = project.envdoc("bisect", "demo", "1.1..1.2", "--dry-run")
    assert (done.returncode, done.stdout) == (0, "1.1 (2024-01-21)\n1.2 (2024-01-31)\n")
    assert not list(project.cache.glob("searches/*/*.log"))


def test_text_from_the_repro_stays_text(index, project):
    index.add("demo", "1.0")
    index.add("demo", "1.1", r"raise ImportError('<img src=x> ``` \x1b]0;t\x07 | @someone')")
    project.envdoc("bisect", "demo", "1..1", "-o", "out.md")
    from markdown_it import MarkdownIt

    html = MarkdownIt("gfm-like", {"linkify": False}).render(
        (project.folder / "out.md").read_text()
    )
    assert "<img" not in html
    assert "&lt;img src=x&gt;" in html
    done = project.envdoc("bisect", "demo", "1..1")
    assert "demo 1.1 broke it." in done.stdout
    assert not {"\x1b", "\x07"} & set(done.stdout + done.stderr)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["dmeo", "1..2"], "no package `dmeo`"),
        (["demo", "7..8"], "no release in `7..8`"),
        (["demo", "1.2..1.0"], "runs backwards"),
        (["demo", "1...2"], "not a range"),
        (["demo", "1..1", "nope.py"], "no script `nope.py`"),
        (["demo", "1..1", "--", "nope"], "cannot start the repro"),
        (["demo", "1..1", "--match", "("], "not a regex"),
        (["demo", "1..1", "--with", "a b"], "not a requirement"),
        (["demo", "1..1", "--index-url", "http://127.0.0.1:1/simple"], "cannot reach the index"),
        (["--good-config", "a.json", "--bad-config", "b.json"], "`{config}`"),
        (["--dates", "August"], "not a range of past dates"),
        (["demo", "1..1", "-o", "repro.py"], "overwrite its input"),
        (["demo", "1..2", "--dates=2024-01..", "--", "true"], "more than one script"),
        (["--good=a", "--dates=2024-01.."], "bisect one thing"),
    ],
)
def test_mistakes_get_one_message(demo, project, arguments, message):
    demo("..x")
    done = project.envdoc("bisect", *arguments)
    assert (done.returncode, done.stdout, done.stderr.count("error: ")) == (2, "", 1)
    assert message in done.stderr
    assert "Traceback" not in done.stderr


def test_json_holds_the_promised_keys(demo, project):
    demo(".x")
    project.envdoc("bisect", "Demo", "1..1", "-o", "out.json")
    answer = json.loads((project.folder / "out.json").read_text())
    assert {"schema": 1, "status": "found"}.items() <= answer.items()
    assert 0.9 < answer["confidence"] < 1
    assert culprits(answer) == ["demo 1.0 -> 1.1"]


@pytest.mark.slow
def test_a_later_dependency_is_narrowed_past_the_day_that_passes(index, project):
    index.add("lib", "1.0", "def step(): pass")
    for version in ("1.0", "1.1"):
        index.add("demo", version, "import lib\nlib.step()", requires=["lib"])
    for version, code in (("1.1", "def step(): pass"), ("1.2", ""), ("1.3", "")):
        index.add("lib", version, code)
    assert culprits(project.bisect("demo", "1..1")) == ["lib 1.1 -> 1.2"]


def test_no_public_namesake_gets_past_a_flat_index(index, project):
    index.add("helper", "1.0")
    index.add("demo", "1.0", "import helper", requires=["helper"])
    index.add("demo", "1.1", "import helper\nhelper.gone", requires=["helper"])
    index.save(project.folder / "private")
    index.add("helper", "9.0", "gone = 1")
    index.add("demo", "1.2")
    project.write("uv.toml", '[[index]]\nurl = "private"\nformat = "flat"')
    project.write("repro.py", "import demo")
    answer = project.bisect("demo", "1..1", env={"UV_NO_CONFIG": "0"})
    assert culprits(answer) == ["demo 1.0 -> 1.1"]
