"""Searches of real conda environments, made by micromamba."""

import os
import shutil
from pathlib import Path

import pytest
from support.conda import channel, mamba_root  # noqa: F401
from support.project import culprits

pytestmark = [pytest.mark.slow, pytest.mark.network]

PYTHON = "python=3.11.11"
REPRO = "import sys; assert open(sys.base_prefix + '/share/toy').read() == 'fine'\n"


@pytest.fixture
def job(project, channel):  # noqa: F811
    project.env |= channel.env
    project.write("repro.py", REPRO)
    project.channel = channel
    project.create = lambda name, *specs: channel.create(project.folder.parent / name, *specs)
    return project


def stamps(*folders):
    """A hard link to a file, or a write through one, shows here."""
    paths = (
        Path(top, name) for each in folders for top, _, names in os.walk(each) for name in names
    )
    found = {path: path.lstat() for path in paths}
    return {path: (s.st_size, s.st_mtime_ns, s.st_nlink) for path, s in found.items()}


def test_a_library_is_named_though_python_differs_and_the_fix_works(job, mamba_root):  # noqa: F811
    good = job.create("good", "python=3.11.10", "libtoy=1.0", "bystander=1")
    bad = job.create("bad", PYTHON, "libtoy=1.4", "bystander=2")
    before = stamps(good, bad, mamba_root)
    answer = job.bisect("--good", good, "--python", bad, "repro.py")
    assert culprits(answer) == ["libtoy 1.2 -> 1.3"]
    assert (answer["culprits"][0]["kind"], answer["not_varied"]) == ("conda", {})
    assert stamps(good, bad, mamba_root) == before
    assert answer["fix"]["conda"] == ["libtoy=2.1=1"]
    job.channel.run(*answer["fix"]["commands"])
    assert (bad / "share/toy").read_text() == "fine"


def test_a_rebuild_is_told_from_its_version(job):
    prefix = job.create("env", PYTHON, "libtoy=2.1=0")
    answer = job.bisect("libtoy", "2..2", "--python", prefix, "repro.py")
    assert culprits(answer) == ["libtoy 2.1 (0) -> 2.1 (1)"]
    assert answer["culprits"][0]["effect"] == "fixes"


@pytest.mark.parametrize("how", [("libtoy",), ("--dates", "2025-03-15..2025-04-12"), ()])
def test_by_name_by_date_and_by_history_with_wheels_on_top(job, index, how):
    prefix = job.create("env", PYTHON, "libtoy=1.0")
    job.channel.run(f"micromamba install -p {prefix} libtoy=1.4 bystander")
    index.add("lib", "1.0")
    job.install("--python", prefix / "bin/python", "lib")
    with next(prefix.glob("lib/python3.11/site-packages/lib/__init__.py")).open("a") as file:
        file.write("\nedited = True\n")
    job.write("repro.py", f"from lib import edited\n{REPRO}")
    assert culprits(job.bisect(*how, "--python", prefix, "repro.py")) == ["libtoy 1.2 -> 1.3"]


def test_an_edit_is_found_though_conda_differs_too(job):
    job.channel.add_python("app", "1.0", "size = 1", date="2025-01-01")
    good = job.create("good", PYTHON, "app", "bystander=1")
    bad = job.create("bad", PYTHON, "app", "bystander=2")
    (edited := bad / "lib/python3.11/site-packages/hack.pth").write_text("import sys; sys.hack = 1")
    job.write("repro.py", "import app, sys; assert not hasattr(sys, 'hack')")
    answer = job.bisect("--good", good, "--python", bad, "repro.py")
    assert [culprit["name"] for culprit in answer["culprits"]] == [edited.name]
    assert not list(job.cache.glob("packages/conda-prefix-*"))


def test_a_list_is_a_good_side(job):
    bad = job.create("bad", PYTHON, "libtoy=1.4")
    names = [path.stem.rsplit("-", 2) for path in sorted(bad.glob("conda-meta/*.json"))]
    listed = "".join(f"  - {'='.join(parts)}\n" for parts in names)
    job.write("good.yml", "dependencies:\n" + listed.replace("libtoy=1.4", "libtoy=1.1"))
    answer = job.bisect("--good", "good.yml", "--python", bad, "repro.py")
    assert culprits(answer) == ["libtoy 1.2 -> 1.3"]


def test_a_package_is_not_blamed_for_the_library_that_it_needs(job):
    job.channel.add_python("app", "1.0", "", date="2025-01-01", depends=["libtoy <1.2"])
    job.channel.add_python("app", "2.0", "", date="2025-05-01", depends=["libtoy >=1.2"])
    good = job.create("good", PYTHON, "app=1.0")
    bad = job.create("bad", PYTHON, "app=2.0", "libtoy=1.4")
    job.write("repro.py", f"import app\n{REPRO}")
    answer = job.bisect("--good", good, "--python", bad, "repro.py")
    assert culprits(answer) == ["libtoy 1.2 -> 1.3"]


def test_a_wheel_that_is_to_blame_is_mended_with_condas_build(job, index):
    for month, version in enumerate(["1.0", "1.1", "1.2"], 1):
        code = f"size = {int(version == '1.0')}"
        index.add("lib", version, files={"lib/__init__.py": code})
        job.channel.add_python("lib", version, code, date=f"2025-0{month}-01")
    prefix = job.create("env", PYTHON, "lib=1.2")
    job.write("repro.py", "import lib; 1 / lib.size")
    answer = job.bisect("lib", "--python", prefix, "repro.py")
    assert (culprits(answer), answer["culprits"][0]["kind"]) == (["lib 1.0 -> 1.1"], "package")
    assert (answer["fix"]["install"], answer["fix"]["conda"]) == (["lib==1.0"], ["lib=1.0=py_0"])
    assert [command.split()[0] for command in answer["fix"]["commands"]] == ["micromamba"]


def test_a_variable_that_leads_into_the_environment_follows_the_trial(job):
    prefix = job.create("env", PYTHON, "libtoy=1.4")
    job.write("repro.py", "import os; assert open(os.environ['TOY']).read() == 'fine'")
    answer = job.bisect(
        "libtoy", "--python", prefix, "repro.py", env={"TOY": f"{prefix}/share/toy"}
    )
    assert culprits(answer) == ["libtoy 1.2 -> 1.3"]


def test_a_write_into_a_prefix_reaches_no_other_run_and_the_bound_holds(job):
    prefix = job.create("env", PYTHON, "libtoy=1.4", "bystander=2")
    dirty = "path = sys.base_prefix + '/share/by'; assert open(path).read() == '2', 'dirty'"
    write = "if 'conda-prefix' in path: open(path, 'w').write('3')"
    job.write("repro.py", f"import sys\n{dirty}\n{write}\n{REPRO}")
    how = "libtoy", "1.2..1.3", "--in-place", "--python", prefix, "repro.py"
    answer = job.bisect(*how, env={"ENVDOC_CACHE_SIZE": "50M"})
    assert culprits(answer) == ["libtoy 1.2 -> 1.3"]
    assert all("dirty" not in (trial["detail"] or "") for trial in answer["trials"])
    assert (prefix / "share/by").read_text() == "2"
    assert sum(size for size, *_ in stamps(job.cache).values()) < 50 << 20


def test_unpacked_packages_are_evicted_during_a_search(job):
    prefix = job.create("env", PYTHON, "libtoy=2.0")
    unpacked = f"glob.glob('{job.cache}/caches/envdoc-conda/libtoy-*/')"
    job.write("repro.py", f"import glob\nprint('unpacked', len({unpacked}))\n{REPRO}")
    how = "libtoy", "1.0..2.0", "--all", "--python", prefix, "repro.py"
    answer = job.bisect(*how, env={"ENVDOC_CACHE_SIZE": "50M"})
    assert culprits(answer) == ["libtoy 1.2 -> 1.3"]
    logs = [Path(trial["log"]).read_text() for trial in answer["trials"]]
    counts = [int(log.partition("unpacked ")[2].split()[0]) for log in logs]
    assert 0 < max(counts) < 5, counts  # of six, which all ran


def test_a_missing_build_is_untestable_and_a_missing_channel_an_error(job):
    prefix = job.create("env", PYTHON, "libtoy=1.4")
    (job.channel.folder / "noarch/libtoy-1.2-0.tar.bz2").unlink()
    answer = job.bisect("libtoy", "--python", prefix, "repro.py")
    assert (culprits(answer), answer["suspects"]) == (["libtoy 1.1 -> 1.3"], ["libtoy 1.2"])
    shutil.rmtree(job.channel.folder)
    done = job.envdoc("bisect", "libtoy", "--python", prefix, "repro.py")
    assert done.returncode == 2
    assert "cannot read a conda channel" in done.stderr


def test_reproduce_builds_condas_packages_and_pips_on_top(job, index):
    theirs = job.create("theirs", PYTHON, "libtoy=1.4", "bystander=1")
    index.add("lib", "1.0")
    job.install("--python", theirs / "bin/python", "lib")
    report = job.envdoc("report", "--python", theirs, "--format", "json").stdout
    job.write("report.json", report.replace('"version": "1",', '"version": "7",'))
    done = job.envdoc("reproduce", "report.json", "--conda", "mine", "--yes")
    assert done.returncode == 0, done.stderr
    assert "conda bystander: 7 0 in the source, 2 0 here" in done.stdout
    assert (job.folder / "mine/share/toy").read_text() == "broken"
    assert (job.folder / "mine/share/toy").stat().st_nlink == 1
    assert (job.folder / "mine/lib/python3.11/site-packages/lib").is_dir()


def test_a_strangers_channel_is_asked_about(job):
    job.write(
        "env.yml", "channels:\n  - theirs\ndependencies:\n  - python=3.11.11=h9e4cc4f_2_cpython\n"
    )
    done = job.envdoc("reproduce", "env.yml", "--conda", "mine")
    assert (done.returncode, (job.folder / "mine").exists()) == (2, False)
    assert "uses the conda channel theirs" in done.stderr
