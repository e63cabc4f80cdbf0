"""What the real Runner does for any search."""

import contextlib
import sys
from contextlib import closing

import pytest
from support.matrix import run_matrix
from support.project import culprits

from envdoc import api
from envdoc.cache.standalone import leases
from envdoc.errors import EnvdocError
from envdoc.fingerprint.inventory import Inventory
from envdoc.fingerprint.model import Python
from envdoc.trial import runtimes
from envdoc.trial.build.base import Base
from envdoc.trial.build.host import BuildHost
from envdoc.trial.build.pythons import installed_pythons
from envdoc.trial.index.releases import list_releases
from envdoc.trial.index.settings import IndexSettings
from envdoc.trial.index.wheel_reader import WheelReader
from envdoc.trial.runtimes.interface import start_worker
from envdoc.trial.runtimes.local import Local
from envdoc.trial.setup import Setup

NOISY = r"""
    import sys, traceback, lib
    steps = "".join(f"[rank0]: loading shard {n} of a long data set\n" for n in range(50_000))
    sys.stderr.write(steps)
    try:
        lib.batch["labels"]
    except KeyError:
        sys.stderr.write("".join(f"[rank1]: {x}\n" for x in traceback.format_exc().splitlines()))
        sys.exit(steps * 2 + "[rank0]: RuntimeError: Connection closed by peer")
"""


@pytest.mark.slow
def test_a_new_runtime_needs_only_its_class_and_its_entry(index, project, monkeypatch, tmp_path):
    class Bare:
        """Its image is an interpreter: the oldest here, since a worker must run on that too."""

        is_local, store = False, f"{tmp_path}/elsewhere/store"

        def __init__(self, image, mounts, shared):
            self.python = self.platform = image

        def open(self, gpus=None, for_run=False):
            return start_worker("the bare worker", ["env", "-i", "BARE=1", self.python])

        def rerun(self, argv, cwd, files, gpus):
            return ["bare", *argv]

    class Interpreters:
        has, runtime = staticmethod(bool), Bare

    index.add("demo", "1.0")
    index.add("demo", "1.1", "import missing")
    project.write("repro.py", "import os; os.environ['BARE']; import demo")
    monkeypatch.setattr(runtimes, "ENGINES", {"env": Interpreters})
    monkeypatch.chdir(project.folder)
    for name, value in project.env.items():
        monkeypatch.setenv(name, value)
    oldest = next(iter(installed_pythons().values()), sys.executable)
    options = api.TrialOptions(image=oldest, runtime="env")
    (culprit,) = api.bisect(api.Request(package="demo", span="1..1"), options).culprits
    assert (culprit.after, culprit.passing.rerun[0]) == ("1.1", "bare")


def test_the_root_error_is_kept_from_the_middle_of_a_long_output(index, project):
    index.add("lib", "1.0", "batch = {}")
    project.write("repro.py", NOISY)
    (cell,) = run_matrix(project, 'axes.lib = "1.0"')["cells"]
    assert cell["error"].startswith("KeyError")
    assert ("KeyError" in cell["log"], len(cell["log"]) < 20_000) == (True, True)


def test_a_pass_without_the_preload_is_no_pass(index, project):
    project.write("repro.py", "")
    project.write("good.txt", "OMP_NUM_THREADS=1")
    project.write("bad.txt", "OMP_NUM_THREADS=1\nLD_PRELOAD=/absent/libjemalloc.so")
    done = project.envdoc("bisect", "--good", "good.txt", "--bad", "bad.txt", "--yes")
    assert "`/absent/libjemalloc.so` cannot be preloaded" in done.stdout + done.stderr
    assert "ends pass" not in done.stdout


@pytest.mark.parametrize("side", ["both reports", "the user's shell"])
@pytest.mark.slow
def test_a_preload_that_the_failure_does_not_need_is_no_obstacle(index, project, side):
    index.add("lib", "1.0")
    index.add("lib", "2.0", "import missing")
    project.install("lib")
    project.write("repro.py", "import lib")
    project.write("good.txt", "lib==1.0")
    project.write("variables.txt", "OMP_NUM_THREADS=1\nLD_PRELOAD=/absent/lib.so")
    if side == "both reports":
        sides = ("--good=good.txt", "--good=variables.txt", "--bad=variables.txt")
        answer = project.bisect(*sides, "--yes")
    else:
        project.write("variables.txt", "OMP_NUM_THREADS=1")
        sides = ("--good=good.txt", "--good=variables.txt")
        answer = project.bisect(*sides, env={"LD_PRELOAD": "/absent/lib.so"})
    assert culprits(answer) == ["lib 1.0 -> 2.0"]


def test_verbose_shows_each_uv_command_and_no_password(index, project):
    index.add("lib", "1.0")
    project.write("m.toml", 'command = "python -c 0"\naxes.lib = "1.0"')
    links = f"{index.url.replace('://', '://me:hunter2hunter2@')}/lib/"
    said = project.envdoc("matrix", "m.toml", "--verbose", "--find-links", links).stderr
    for words in ("--dry-run", "--no-deps lib==1.0", "uv venv", "changes {'lib': '1.0'}"):
        assert words in said
    assert "hunter2" not in said


@pytest.mark.parametrize("suffix_ranges", [True, False])
def test_a_file_is_read_out_of_a_wheel_on_an_index(index, monkeypatch, tmp_path, suffix_ranges):
    monkeypatch.setenv("ENVDOC_CACHE_DIR", str(tmp_path))
    index.add("lib", "1.0", "value = 1")
    index.suffix_ranges = suffix_ranges
    settings = IndexSettings(default=index.url)
    (release,) = list_releases("lib", settings)
    with contextlib.closing(WheelReader(release.wheel, settings)) as wheel:
        assert ("value = 1" in wheel.read("lib/__init__.py"), wheel.read("absent.py")) == (
            True,
            None,
        )
    with (
        contextlib.closing(WheelReader(release.wheel + "x", settings)) as gone,
        pytest.raises(OSError),
    ):
        gone.paths()


def test_a_wheels_listing_is_fetched_once(index, monkeypatch, tmp_path):
    monkeypatch.setenv("ENVDOC_CACHE_DIR", str(tmp_path))
    index.add("lib", "1.0")
    settings = IndexSettings(default=index.url)
    (release,) = list_releases("lib", settings)
    for _ in range(2):
        index.requests.clear()
        with contextlib.closing(WheelReader(release.wheel, settings)) as wheel:
            assert "lib/__init__.py" in wheel.paths()
    assert index.requests == []


def test_a_runner_that_cannot_start_lets_go_of_the_cache(monkeypatch, tmp_path):
    def no_cluster():
        raise EnvdocError("there is no cluster")

    monkeypatch.setenv("ENVDOC_CACHE_DIR", str(tmp_path / "cache"))
    options = api.TrialOptions(python=sys.executable, scheduler=no_cluster, offline=True)
    with pytest.raises(EnvdocError, match="no cluster") as kept:  # which keeps the runner alive
        api.bisect(api.Request(command=["true"]), options)
    assert kept.value and not leases.running(str(tmp_path / "cache"))


@pytest.mark.parametrize("is_conda", [True, False])
def test_only_a_conda_environments_paths_lead_into_a_trials_prefix(monkeypatch, tmp_path, is_conda):
    own, trials = tmp_path / "usr", tmp_path / "prefix"
    for folder in (own / ("conda-meta" if is_conda else "bin"), trials / "lib"):
        folder.mkdir(parents=True)
    user = Inventory(python=Python(version="3.11.0", base_prefix=str(own)), packages=[])
    monkeypatch.setenv("ENVDOC_CACHE_DIR", str(tmp_path / "cache"))
    with closing(BuildHost(Local(), IndexSettings())) as host:
        base = Base(Setup(), user, host)
    base.conda_prefix = str(trials)
    moved = base.variables({"LD_LIBRARY_PATH": f"{own}/lib"})["LD_LIBRARY_PATH"]
    assert moved == f"{trials if is_conda else own}/lib"
