"""Inputs on which a simpler search names the wrong thing, or nothing."""

import subprocess
import sys

import pytest
from support.project import culprits

BETWEEN = ("--good", "good.txt", "--bad", "bad.txt")
CONFIGS = ("--good-config", "good.yml", "--bad-config", "bad.yml", "--", "python", "repro.py")
SITE = [path for path in sys.path if path.endswith("site-packages")]


def write_sides(project, good, bad, repro):
    for name, text in (("good.txt", good), ("bad.txt", bad), ("repro.py", repro)):
        project.write(name, text)


@pytest.mark.slow
def test_narrowing_installs_what_a_release_newly_needs(index, project):
    index.add("helper", "1.0")
    for minor in range(5):
        code = "import helper\n" * (minor > 0) + "def train(): pass" * (minor < 3)
        index.add("demo", f"1.{minor}", code, requires=["helper"] * (minor > 0))
    write_sides(project, "demo==1.0", "demo==1.4\nhelper==1.0", "import demo\ndemo.train()")
    answer = project.bisect(*BETWEEN)
    assert (culprits(answer), answer["suspects"]) == (["demo 1.2 -> 1.3"], [])


def test_a_cause_hidden_behind_another_failure_is_found(index, project):
    for name in ("first", "idle", "second"):
        for minor in range(3):
            index.add(name, f"1.{minor}", f"def {name}(): pass" * (minor < 1 + (name == "second")))
    sides = ("\n".join(f"{name}=={v}" for name in index.projects) for v in ("1.0", "1.2"))
    write_sides(project, *sides, "import first, second\nfirst.first()\nsecond.second()")
    answer = project.bisect(*BETWEEN)
    assert culprits(answer) == ["first 1.0 -> 1.1", "second 1.1 -> 1.2"]
    assert answer["error"]["names"] == ["first"]
    assert "'second'" in answer["culprits"][1]["error"]


def test_a_build_is_not_taken_for_a_release(index, project):
    for version in ("2.0", "2.1", "2.2"):
        for build in ("cpu", "cu121"):
            index.add("torch", f"{version}+{build}", "def load(): pass" * (build == "cpu"))
    project.install("torch==2.0+cpu")
    write_sides(project, "torch==2.0+cpu", "torch==2.2+cu121", "import torch\ntorch.load()")
    answer = project.bisect(*BETWEEN)
    assert culprits(answer) == ["torch 2.0+cpu -> 2.2+cu121"]
    assert answer["culprits"][0]["pin"] == "torch==2.0+cpu"


def test_a_partial_paste_removes_nothing(index, project):
    for name in ("demo", "extra", "more"):
        index.add(name, "1.0", "def train(): pass")
    index.add("demo", "1.1")
    paste = "It fails for me.\n\n- `demo` version: 1.1\n"
    good = "demo==1.0\nextra==1.0\nmore==1.0"
    write_sides(project, good, paste, "import demo, extra\ndemo.train()")
    assert culprits(project.bisect(*BETWEEN)) == ["demo 1.0 -> 1.1"]


@pytest.mark.slow
def test_a_short_good_list_keeps_what_the_repro_needs(index, project):
    for name in ("demo", "extra"):
        index.add(name, "1.0", "def train(): pass")
    index.add("demo", "1.1")
    project.install("demo", "extra")
    write_sides(project, "demo==1.0", "", "import demo, extra\ndemo.train()")
    assert culprits(project.bisect("--good", "good.txt")) == ["demo 1.0 -> 1.1"]


@pytest.mark.slow
def test_a_downgrade_and_swapped_sides(demo, project):
    demo("xx-..")
    write_sides(project, "demo==1.4", "demo==1.0", "import demo\ndemo.train()")
    answer = project.bisect(*BETWEEN)
    assert (culprits(answer), answer["culprits"][0]["pin"]) == (["demo 1.3 -> 1.1"], "demo>=1.3")
    answer = project.bisect("--good", "bad.txt", "--bad", "good.txt")
    assert (culprits(answer), answer["culprits"][0]["effect"]) == (["demo 1.1 -> 1.3"], "fixes")
    assert "wrong way round" in answer["notes"][0]


@pytest.mark.slow
def test_an_env_dump_against_this_shell(project):
    dump = (
        "HOME=/home/ann\nPWD=/home/ann\nSHLVL=1\nPATH=/opt/theirs/bin:/usr/bin:/bin\nLANG=C.UTF-8"
    )
    write_sides(project, dump, "", "import os\nif os.environ.get('MY_FLAG'): import missing")
    answer = project.bisect("--good", "good.txt", "--yes", env={"MY_FLAG": "1"})
    assert culprits(answer) == ["MY_FLAG None -> 1"]


@pytest.mark.parametrize(
    ("good", "bad", "check", "expected"),
    [
        ("lora: {r: 8, a: 1}\nx: 1", "lora: null\nx: 2", "c['lora'] is None", "lora"),
        ("opt: {a: 1}\nx: 1", "opt: {b: 1}\nx: 2", "'a' not in c['opt']", "opt.a"),
        ("d: &d {n: 1}\nm: {<<: *d}", "d: &d {n: 2}\nm: {<<: *d}", "c['m']['n'] == '2'", "m.n"),
        ("\ufeffa.b: 1\r\nx: !t 1\r\n", "\ufeffa.b: 2\r\nx: !t 2\r\n", "c['a.b'] == '2'", "a.b"),
        ("day: 2024-13-45\nx: 1", "day: 2024-13-46\nx: 2", "c['x'] == '2'", "x"),
    ],
)
@pytest.mark.slow
def test_odd_yaml(project, good, bad, check, expected):
    project.write("good.yml", good)
    project.write("bad.yml", bad)
    project.write(
        "repro.py",
        f"""
        import sys
        sys.path += {SITE}
        import yaml
        class Loader(yaml.SafeLoader):
            yaml_constructors = dict(yaml.SafeLoader.yaml_constructors)
        for tag in (None, "tag:yaml.org,2002:int", "tag:yaml.org,2002:timestamp"):
            Loader.add_constructor(tag, lambda _, node: node.value)
        c = yaml.load(open(sys.argv[1], "rb"), Loader)
        if {check}: import missing
        """,
    )
    (culprit,) = project.bisect(*CONFIGS, "{config}")["culprits"]
    assert culprit["name"] == expected
    for side, code in (("passing", 0), ("failing", 1)):
        rerun = subprocess.run(culprit[side]["rerun"], shell=True, cwd=project.folder)
        assert rerun.returncode == code


def test_the_bisected_package_may_be_pinned_elsewhere(demo, project):
    demo("..xx")
    script = '# /// script\n# dependencies = ["demo==1.3"]\n# ///\nimport demo\ndemo.train()'
    project.write("repro.py", script)
    assert culprits(project.bisect("demo", "1..1", "--with", "Demo>=1.2")) == ["demo 1.1 -> 1.2"]


@pytest.mark.slow
def test_pre_and_post_releases(index, project):
    for version in ("1.0", "1.0.post1", "1.1rc1", "1.1", "1.1.post1"):
        index.add("demo", version, "def train(): pass" * version.startswith("1.0"))
    project.write("repro.py", "import demo\ndemo.train()")
    assert culprits(project.bisect("demo", "1..1")) == ["demo 1.0.post1 -> 1.1"]
    assert culprits(project.bisect("demo", "1..1", "--pre")) == ["demo 1.0.post1 -> 1.1rc1"]


@pytest.mark.slow
def test_a_patch_that_silently_stopped_applying_is_explained(index, project):
    own = "def _unpad(x): return None\ndef forward(x): return _unpad(x)[0]\n"
    moved = "from demo.flash import attend\ndef forward(x): return attend(x)\n"
    flash = "def _unpad(x): return None\ndef attend(x): return _unpad(x)[0]\n"
    index.add("demo", "1.0", files={"demo/llama.py": own})
    index.add("demo", "1.1", files={"demo/llama.py": moved, "demo/flash.py": flash})
    patch = "import demo.llama\ndef train():\n    demo.llama._unpad = lambda x: x\n"
    index.add("trainer", "1.0", f"{patch}    demo.llama.forward([1])", requires=["demo"])
    project.install("trainer")
    project.write("repro.py", "import trainer\ntrainer.train()")
    answer = project.bisect("demo", "1..1")
    assert "_unpad" not in answer["error"]["message"]
    proved, clue = (each["summary"] for each in answer["culprits"][0]["why"]["clues"])
    assert "`forward`" in proved
    assert clue.startswith("perhaps")
    assert "`_unpad`" in clue
    assert "flash.py" in clue


@pytest.mark.parametrize("every", [(), ("--all",)])
@pytest.mark.slow
def test_rot_does_not_hide_a_fix(index, project, every):
    index.add("lib", "1.0", "old = 1")
    for minor in range(4):
        code = "from lib import old\n" * (minor < 3) + "def train(): pass" * (minor > 1)
        index.add("demo", f"1.{minor}", code, requires=["lib"])
    index.add("lib", "2.0")
    project.write("repro.py", "import demo\ndemo.train()")
    assert culprits(project.bisect("demo", "1..1", *every)) == ["demo 1.1 -> 1.2"]


@pytest.mark.slow
def test_a_fix_beyond_an_untestable_left_end(demo, project):
    demo("-xx..")
    assert culprits(project.bisect("demo", "1..1")) == ["demo 1.2 -> 1.3"]


@pytest.mark.slow
def test_an_undeclared_mismatch_is_no_second_cause(index, project):
    index.add("arrays", "1.0", "old_abi = 1")
    index.add("arrays", "2.0")
    index.add("frames", "1.0", "from arrays import old_abi\ndef append(): pass")
    index.add("frames", "2.0", "import arrays")
    sides = (f"arrays=={v}\nframes=={v}" for v in ("1.0", "2.0"))
    write_sides(project, *sides, "import frames\nframes.append()")
    answer = project.bisect(*BETWEEN)
    assert culprits(answer) == ["frames 1.0 -> 2.0"]
    assert "old_abi" in answer["notes"][0]
