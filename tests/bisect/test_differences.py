"""Two environments, dates, Pythons and configs."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest
from support.project import culprits, snapshot

from envdoc.trial.build.pythons import installed_pythons, minor_of

BETWEEN = ("--good", "good.txt", "--bad", "bad.txt")


def names(answer):
    return sorted(culprit["name"] for culprit in answer["culprits"])


def write_sides(project, good, bad):
    project.write("good.txt", "\n".join(good))
    project.write("bad.txt", "\n".join(bad))


@pytest.mark.slow
def test_a_pair_of_packages_is_narrowed_to_releases(index, project):
    for name in ("frames", "arrow", "idle", "core", "model"):
        for version in ("1.0", "1.1", "1.2", "1.3"):
            index.add(name, version, requires=[f"core=={version}"] * (name == "model"))
    write_sides(project, *([f"{name}=={v}" for name in index.projects] for v in ("1.0", "1.3")))
    project.write(
        "repro.py",
        """
        import arrow, core, frames, model
        assert core.__version__ == model.__version__
        if frames.__version__ >= "1.1" and arrow.__version__ >= "1.2": import missing
        """,
    )
    assert sorted(culprits(project.bisect(*BETWEEN))) == ["arrow 1.1 -> 1.2", "frames 1.0 -> 1.1"]


@pytest.mark.slow
def test_two_separate_causes_are_both_found(project):
    write_sides(project, *([f"V{n}={side}" for n in range(6)] for side in (0, 1)))
    project.write(
        "repro.py", "import os\nif '1' in os.environ['V1'] + os.environ['V4']: import missing"
    )
    answer = project.bisect(*BETWEEN, "--yes")
    assert names(answer) == ["V1", "V4"]
    assert "more than one cause" in answer["notes"][0]


def test_one_variable_among_31_takes_few_runs(project):
    write_sides(project, *([f"V{n}={side}" for n in range(31)] for side in (0, 1)))
    project.write("repro.py", "import os\nkey = f'V{19}'\nassert os.environ[key] == '0'")
    answer = project.bisect(*BETWEEN, "--yes")
    assert culprits(answer) == ["V19 0 -> 1"]
    assert len({trial["label"] for trial in answer["trials"]}) <= 9


@pytest.mark.parametrize(
    ("check", "expected"), [("not ", "extra None -> 1.0"), ("", "gone 1.0 -> None")]
)
@pytest.mark.slow
def test_another_environment_lends_its_packages(index, project, check, expected):
    for name in ("extra", "gone", "same"):
        index.add(name, "1.0")
    project.install("extra", "same")
    project.uv("venv", "--python", sys.executable, "works")
    project.uv("pip", "install", "--python", "./works", "gone", "same")
    module = expected.split()[0]
    project.write("repro.py", f"import importlib.util as u\nassert {check}u.find_spec({module!r})")
    index.projects.clear()
    before = snapshot(project.folder)
    assert culprits(project.bisect("--good", "works")) == [expected]
    assert snapshot(project.folder) == before


@pytest.mark.slow
def test_a_saved_report_against_this_environment(index, project):
    for version in ("1.0", "1.1", "1.2"):
        index.add("demo", version, "def train(): pass" * (version == "1.0"))
    project.install("demo==1.0")
    project.envdoc(
        "report",
        "--quick",
        "-o",
        "good.md",
        env={"NCCL_DEBUG": "INFO", "HF_TOKEN": "hf_" + "a" * 34},
    )
    project.install("demo==1.2")
    project.write("repro.py", "import demo\ndemo.train()")
    answer = project.bisect("--good", "good.md")
    assert culprits(answer) == ["demo 1.0 -> 1.1"]
    assert "redacted" in answer["not_varied"]["HF_TOKEN"]


def test_a_limit_is_a_cause(project):
    write_sides(project, *([f"open files                          (-n) {n}"] for n in (512, 64)))
    project.write("repro.py", "files = [open(__file__) for _ in range(100)]")
    (culprit,) = project.bisect(*BETWEEN)["culprits"]
    assert (culprit["kind"], culprit["name"], culprit["after"]) == ("limit", "nofile", 64)


def test_a_strangers_code_is_refused_without_a_terminal(project):
    write_sides(project, ["OMP_NUM_THREADS=1"], ["OMP_NUM_THREADS=1", "LD_PRELOAD=/opt/theirs.so"])
    project.write("repro.py", "open('ran', 'w')")
    done = project.envdoc("bisect", *BETWEEN)
    assert done.returncode == 2
    assert "LD_PRELOAD=/opt/theirs.so" in done.stderr
    assert not (project.folder / "ran").exists()


def test_a_strangers_index_is_refused_even_with_no_packages_beside_it(index, project):
    write_sides(project, [f"--extra-index-url {index.url}", "OMP_NUM_THREADS=1"], ["demo==1.0"])
    project.write("repro.py", "")
    done = project.envdoc("bisect", *BETWEEN)
    assert (done.returncode, index.requests) == (2, [])
    assert "takes packages from" in done.stderr


@pytest.mark.slow
def test_the_allocator_is_two_variables_among_six(project, require):
    jemalloc = next(Path("/usr/lib").glob("*/libjemalloc.so.2"), None)
    require(jemalloc, "needs Debian's libjemalloc2")
    decay = "oversize_threshold:1,background_thread:false,metadata_thp:always"
    decay += ",dirty_decay_ms:-1,muzzy_decay_ms:-1"
    idle = ["OMP_NUM_THREADS", "KMP_BLOCKTIME", "CCL_WORKER_COUNT", "NCCL_IB_DISABLE"]
    bad = [f"LD_PRELOAD={jemalloc}", f"MALLOC_CONF={decay}", *(f"{name}=1" for name in idle)]
    write_sides(project, [f"{name}=2" for name in idle], bad)
    repro = Path(__file__).parents[1] / "cases/allocator/repro.py"
    answer = project.bisect(*BETWEEN, repro, "--max-memory", "230M", "--yes")
    assert names(answer) == ["LD_PRELOAD", "MALLOC_CONF"]


@pytest.mark.slow
def test_dates_name_the_package_and_release(index, project):
    index.add("lib", "1.0", "old = 1", date="2024-01-01")
    index.add("demo", "1.0", "from lib import old", requires=["lib", "idle"], date="2024-01-02")
    for version, date in (("1.0", "2024-01-01"), ("1.1", "2024-02-10"), ("1.2", "2024-03-05")):
        index.add("idle", version, date=date)
    index.add("lib", "2.0", date="2024-03-05")
    index.add("lib", "2.1", date="2024-03-05")
    index.add("lib", "1.1", "old = 1", date="2024-06-01")
    project.write("pyproject.toml", '[project]\nname = "mine"\ndependencies = ["demo"]')
    project.write("repro.py", "import demo")
    assert culprits(project.bisect("--dates", "2024-02..2024-04")) == ["lib 1.0 -> 2.0"]


def test_pythons(index, project, require):
    series = set(map(minor_of, installed_pythons()))
    require({"3.8", "3.9", "3.10"} <= series, "needs Python 3.8, 3.9 and 3.10")
    index.add("demo", "1.0", "import parser")  # removed in 3.10
    project.install("demo")
    project.write("repro.py", "import demo")
    (culprit,) = project.bisect("python", "3.8..3.10")["culprits"]
    assert [culprit["kind"], *map(minor_of, (culprit["before"], culprit["after"]))] == [
        "python",
        "3.9",
        "3.10",
    ]


@pytest.mark.parametrize("suffix", ["yaml", "json", "toml"])
@pytest.mark.slow
def test_a_pair_among_30_config_keys(project, suffix):
    codec = getattr(msgspec, suffix)
    for name, value in (("good", False), ("bad", True)):
        tree = {"model": {f"k{n}": value for n in range(15)}, **{f"k{n}": value for n in range(15)}}
        (project.folder / f"{name}.{suffix}").write_bytes(codec.encode(tree))
    project.write(
        "repro.py",
        f"""
        import sys
        sys.path += {[path for path in sys.path if path.endswith("site-packages")]}
        import msgspec
        config = msgspec.{suffix}.decode(open(sys.argv[1]).read())
        if config["model"][f"k{{3}}"] and config[f"k{{11}}"]: import missing
        """,
    )
    sides = ("--good-config", f"good.{suffix}", "--bad-config", f"bad.{suffix}")
    answer = project.bisect(*sides, "--", "python", "repro.py", "{config}")
    assert sorted(culprits(answer)) == ["k11 False -> True", "model.k3 False -> True"]


def test_an_answer_spells_out_no_variable_but_the_culprit(project):
    shared = ["NEEDED=acme-project", "DB_CREDS=Zq8xK2mPv9Lw4TnB"]
    write_sides(project, ["THREADS=1", "WHO=Alice_S", *shared], ["THREADS=2", "WHO=Bob_T", *shared])
    project.write(
        "repro.py", "from os import environ as e\ne['NEEDED']\nassert e['THREADS'] == '1'"
    )
    answer = project.bisect(*BETWEEN, "--yes")
    assert not re.search("acme-project|Zq8x|Alice_S|Bob_T", json.dumps(answer))
    assert "Zq8x" not in "".join(path.read_text() for path in project.cache.glob("searches/*/*.*"))
    for side, code in (("passing", 0), ("failing", 1)):
        rerun = answer["culprits"][0][side]["rerun"]
        assert subprocess.run(rerun, shell=True, cwd=project.folder).returncode == code


def test_failures_that_differ_only_in_a_secret_are_told_apart(project, index):
    for minor, key in enumerate(["", "first-key-1", "first-key-1", "other-key-2"]):
        index.add("demo", f"1.{minor}", f"{{}}[{key!r}]" * bool(key))
    project.write("repro.py", "import demo")
    env = {"A_TOKEN": "first-key-1", "B_TOKEN": "other-key-2"}
    done = project.envdoc("bisect", "demo", "1.0..1.3", "--all", "--format", "json", env=env)
    verdicts = [entry["verdict"] for entry in json.loads(done.stdout)["timeline"]]
    assert verdicts == ["pass", "other", "other", "fail"]
    assert "-key-" not in done.stdout + done.stderr


def test_a_secret_that_is_the_culprit_is_not_shown(project):
    secret = "s3cr3t" + os.urandom(8).hex()
    write_sides(project, ["API_TOKEN=" + secret[::-1]], ["API_TOKEN=" + secret])
    project.write("repro.py", "import os\nt = os.environ['API_TOKEN']\nassert t[0] != 's' , t")
    done = project.envdoc("bisect", *BETWEEN, "--yes", "--format", "json")
    assert names(json.loads(done.stdout)) == ["API_TOKEN"]
    stored = [path.read_text() for path in project.cache.glob("searches/*/*.*")]
    assert secret not in "".join([done.stdout, done.stderr, *stored])
