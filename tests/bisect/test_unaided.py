"""`envdoc bisect SCRIPT`, with nothing else named, and the fix that it gives."""

import shlex
import subprocess
import sys

import pytest
from support.project import culprits

from envdoc.trial.build.pythons import find_python


@pytest.fixture
def lib(index):
    """A release each month of 2024. From 1.8, in September, `size()` is wrong."""
    for month in range(12):
        code = f"def size(): return {1 if month < 8 else 0}"
        index.add("lib", f"1.{month}", code, date=f"2024-{month + 1:02}-10")


def test_the_name_in_the_error_leads_straight_to_the_release(index, project):
    for minor in range(20):
        index.add("lib", f"1.{minor}", "def old(): pass" * (minor < 7))
    project.install("lib==1.19")
    project.write("train.py", "import lib; lib.old()")
    answer = project.bisect("train.py")
    assert culprits(answer) == ["lib 1.6 -> 1.7"]
    assert len(answer["trials"]) == 3
    assert (answer["fix"]["install"], answer["fix"]["verified"]) == (["lib==1.6"], True)


def test_the_calendar_is_walked_back_and_the_fix_moves_all_that_it_must(lib, index, project):
    index.add("tool", "1.0", "import lib", requires=["lib"], date="2024-01-01")
    index.add("tool", "2.0", "import lib", requires=["lib>=1.9"], date="2024-11-01")
    index.add("other", "1.0", date="2024-01-01")
    index.add("other", "2.0", date="2024-12-01")
    project.install("tool", "other==1.0")
    project.write(
        "train.py", "import tool, other; assert other.__version__ == '1.0'; 1 / tool.lib.size()"
    )
    answer = project.bisect("--", "python", "train.py")
    assert culprits(answer) == ["lib 1.7 -> 1.8"]
    assert not any(trial["verdict"] == "other" for trial in answer["trials"])
    assert answer["fix"]["install"] == ["lib==1.7", "tool==1.0"]
    (command,) = answer["fix"]["commands"]
    project.uv(*shlex.split(command)[1:])
    assert subprocess.run([project.python, "train.py"], cwd=project.folder).returncode == 0


@pytest.mark.slow
def test_a_newer_release_is_preferred(lib, index, project):
    project.install("lib")
    index.add("lib", "2.0", "def size(): return 1", date="2025-01-10")
    project.write("train.py", "import lib; 1 / lib.size()")
    answer = project.bisect("train.py")
    assert (culprits(answer), answer["fix"]["install"]) == (["lib 1.7 -> 1.8"], ["lib==2.0"])


def test_a_newer_caller_may_be_the_fix(index, project):
    index.add("lib", "1.0", "def old(): pass")
    index.add("tool", "1.0", "import lib\ndef go(): lib.old()", requires=["lib"])
    index.add("lib", "2.0", "def new(): pass")
    project.install("tool")
    index.add("tool", "1.1", "import lib\ndef go(): lib.new()", requires=["lib"])
    index.add("tool", "2.0", "import lib\ndef go(): lib.new()", requires=["lib"])
    project.write("train.py", "import tool; tool.go()")
    answer = project.bisect("train.py")
    assert (culprits(answer), answer["fix"]["install"]) == (["lib 1.0 -> 2.0"], ["tool==1.1"])


def test_a_fix_never_puts_a_namesake_in_the_place_of_a_checkout(index, project):
    index.add("lib", "1.0", "def old(): pass")
    index.add("tool", "1.0", "import lib\ndef go(): lib.old()", requires=["lib"])
    index.add("lib", "2.0", "def new(): pass")
    project.install("tool")
    index.add("tool", "2.0", "import lib\ndef go(): lib.new()", requires=["lib"])
    index.add("mine", "4.0")
    project.editable("mine", requires=["tool<2"])
    project.write("train.py", "import mine, tool; tool.go()")
    answer = project.bisect("train.py")
    assert answer["fix"]["install"] == ["lib==1.0"]
    assert not [path for path in index.requests if "mine" in path]


@pytest.mark.slow
def test_a_day_that_is_too_early_is_not_the_end(index, project):
    for month in range(12):
        code = "" if month < 7 else f"size = {int(month < 9)}"
        index.add("lib", f"1.{month}", code, date=f"2024-{month + 1:02}-10")
    project.install("lib")
    project.write("train.py", "import lib; 1 / lib.size")
    answer = project.bisect("train.py")
    assert culprits(answer) == ["lib 1.8 -> 1.9"]
    pin = answer["culprits"][0]["pin"]
    assert pin.startswith("lib>1.") and pin.endswith(",<1.9")


@pytest.mark.slow
def test_an_index_with_no_dates(lib, index, project, tmp_path):
    project.install("lib")
    project.write("train.py", "import lib; 1 / lib.size()")
    links = ("--offline", "--find-links", index.save(tmp_path / "wheels"))
    assert culprits(project.bisect("train.py", *links)) == ["lib 1.7 -> 1.8"]


@pytest.mark.slow
def test_a_changed_number(lib, project):
    project.install("lib")
    project.write("train.py", "import lib; print('loss', lib.size())")
    assert culprits(project.bisect("train.py", r"--metric=loss (\d)")) == ["lib 1.7 -> 1.8"]


def test_if_nothing_passes_the_doctor_is_heard(lib, project):
    project.install("lib")
    project.write("train.py", "import lib; raise OSError(24, 'Too many open files')")
    answer = project.bisect("train.py")
    assert (answer["status"], answer["fix"]) == ("inconclusive", None)
    assert "fails in the same way with the packages of 2024-12-09" in answer["summary"]
    assert "open files" in str(answer["findings"][0])


@pytest.mark.slow
def test_a_job_that_does_not_fail(project):
    project.write("train.py", "print('fine')")
    answer = project.bisect("train.py")
    assert (answer["status"], answer["summary"][:21]) == ("no-change", "The job does not fail")


@pytest.mark.slow
def test_a_package_alone_ends_at_what_is_installed(lib, index, project):
    project.install("lib==1.9")
    project.write("train.py", "import lib; 1 / lib.size()")
    listed = project.envdoc("bisect", "lib", "train.py", "--dry-run").stdout
    assert listed.splitlines()[-1].startswith("1.9 ")
    assert culprits(project.bisect("lib", "train.py")) == ["lib 1.7 -> 1.8"]


@pytest.mark.slow
def test_dates_need_no_requirements(lib, project):
    project.install("lib")
    project.write("train.py", "import lib; 1 / lib.size()")
    assert culprits(project.bisect("--dates=2024-07..2024-10", "train.py")) == ["lib 1.7 -> 1.8"]


@pytest.mark.slow
def test_code_written_for_a_newer_release(index, project):
    for minor in range(6):
        index.add("lib", f"1.{minor}", "def new(): pass" * (minor > 2))
    project.install("lib==1.1")
    project.write("train.py", "import lib; lib.new()")
    answer = project.bisect("train.py")
    assert (answer["summary"], answer["fix"]["install"]) == ("lib 1.3 fixed it.", ["lib==1.5"])


@pytest.mark.slow
def test_a_new_python_is_blamed_and_an_upgrade_copes_with_it(index, project, require):
    older = find_python(f"3.{sys.version_info.minor - 1}", download=False)
    require(older, "needs the Python before this one")
    index.add(
        "lib", "1.0", f"import sys\nif sys.version_info >= {sys.version_info[:2]}: import gone"
    )
    project.install("lib")
    index.add("lib", "2.0")
    project.write("train.py", "import lib")
    answer = project.bisect("train.py")
    assert (answer["culprits"][0]["kind"], answer["fix"]["install"]) == ("python", ["lib==2.0"])
