import os
import shlex
import subprocess
from pathlib import Path

import pytest
from support.project import culprits, snapshot

from envdoc.errors import EnvdocError
from envdoc.trial.runtimes import choose_engine
from envdoc.trial.runtimes.apptainer import ApptainerRuntime
from envdoc.trial.runtimes.docker import gpu_options
from envdoc.trial.runtimes.gpus import MASKS, Gpus, masks, renumber
from envdoc.trial.runtimes.image_names import is_on_loopback, is_path
from envdoc.trial.runtimes.local import Local
from envdoc.trial.schedulers.direct import Direct
from envdoc.trial.schedulers.slurm_node import job_gpus

CUDA = "CUDA_VISIBLE_DEVICES"
ANSWER = ["lib 1.0 -> 1.1"]


@pytest.fixture(autouse=True)
def own_settings(monkeypatch, tmp_path):
    monkeypatch.setenv("ENVDOC_CACHE_DIR", str(tmp_path / ".cache"))
    for name in MASKS:
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def broken(index, project):
    index.add("lib", "1.0", "ok = 1")
    index.add("lib", "1.1")
    project.write("repro.py", "import six, lib; lib.ok")
    return project


def test_nvidia_options_and_masks(tmp_path, monkeypatch):
    gpus = Gpus.parse("device=2,3", str(tmp_path))
    assert gpu_options(gpus, podman=False) == ['--gpus="device=2,3"']
    assert gpu_options(gpus, podman=True) == [f"--device=nvidia.com/gpu={n}" for n in (2, 3)]
    monkeypatch.setenv(CUDA, "4,5,6")
    assert masks(gpus, renumbered=True) == {}
    assert masks(gpus, renumbered=False)[CUDA] == "2,3"
    assert masks(Gpus.parse("all", str(tmp_path)), renumbered=True) == {CUDA: "4,5,6"}
    assert Gpus.parse("2", str(tmp_path)).chosen == ["4", "5"]


def test_amd_devices_all_go_in_and_a_mask_chooses(tmp_path):
    (tmp_path / "dri/by-path").mkdir(parents=True)
    for name in ("kfd", "dri/renderD128"):
        (tmp_path / name).touch()
    gpus = Gpus.parse("device=1", str(tmp_path))
    *devices, by_path = gpu_options(gpus, podman=False)
    assert devices == [f"--device={tmp_path}/dri/renderD128", f"--device={tmp_path}/kfd"]
    assert "by-path" in by_path
    assert masks(gpus, renumbered=True) == {"ROCR_VISIBLE_DEVICES": "1"}


def test_runs_side_by_side_keep_to_the_chosen_gpus(tmp_path):
    assert [list(slot.values()) for slot in Direct("device=2,3").slots(4)] == [["2"], ["3"]]
    assert renumber({CUDA: "3"}, Gpus.parse("device=2,3", str(tmp_path))) == {CUDA: "1"}


def test_a_container_inside_a_job_goes_by_slurms_own_mask(monkeypatch):
    monkeypatch.setenv("SLURM_JOB_GPUS", "2,3")
    monkeypatch.setenv(CUDA, "0,1")  # as a cgroup numbers them
    for runtime in (Local, ApptainerRuntime):
        assert masks(Gpus.parse(job_gpus(runtime)), renumbered=False) == {CUDA: "0,1"}


def test_only_a_root_folder_hides_an_image_of_its_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("pytorch/pytorch", "unpacked/.singularity.d"):
        Path(folder).mkdir(parents=True)
    assert not any(map(is_path, ("pytorch/pytorch", "python:3.11", "oras://host/model.sif")))
    assert all(map(is_path, ("unpacked", "absent.sif", "./pytorch", "/images/a:b")))


def test_only_a_registry_on_this_machine_may_do_without_tls():
    assert all(map(is_on_loopback, ("localhost/a", "docker://127.0.0.1:5000/a:1", "[::1]:5/a")))
    others = ("localhost:1", "localhost.example/a", "10.0.0.1/a", "team/localhost", "[/a")
    assert not any(map(is_on_loopback, others))


@pytest.mark.parametrize(
    ("name", "image", "message"),
    [
        (None, None, "no `docker` or `podman` or `apptainer` on PATH"),
        ("podman", None, "no `podman` on PATH"),
        ("enroot", None, "takes docker, podman, apptainer"),
        (None, "./", "no `apptainer` on PATH"),
        (None, "absent.sif", "there is no image `absent.sif`"),
    ],
)
def test_what_is_missing_is_named(name, image, message, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(EnvdocError, match=message):
        choose_engine(name, image)


@pytest.mark.slow
@pytest.mark.runtimes
def test_an_engine_that_does_not_answer_is_passed_over(podman_image, monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")
    engine = choose_engine()
    assert engine.name == "podman"
    assert (engine.tags("envdoc-test"), engine.tags("test")) == (["latest"], [])


def test_an_images_own_variables(engine, monkeypatch):
    for name in ("LANG", "APPTAINERENV_MINE", "LD_LIBRARY_PATH", "no_proxy"):
        monkeypatch.setenv(name, "localhost")
    chosen = choose_engine(engine.name)
    assert (chosen.has(engine.image), chosen.has("127.0.0.1:1/none")) == (True, False)
    variables = chosen.variables(engine.image)
    assert (variables.keys(), variables["LANG"]) == ({"PATH", "LANG"}, "C.UTF-8")


@pytest.mark.slow
@pytest.mark.skipif(os.path.exists("/dev/nvidiactl"), reason="it reads the refusals of engines")
def test_a_rerun_keeps_its_gpus_in_one_piece(engine):
    runtime = choose_engine(engine.name).runtime(engine.image, [], True)
    command = shlex.join(runtime.rerun(["printenv", CUDA], "/", [], "device=2,3"))
    done = subprocess.run(command, shell=True, capture_output=True, text=True)
    understood = {
        "docker": "could not select device driver",
        "podman": "nvidia.com/gpu=2",
        "apptainer": "2,3\n",
    }
    assert understood[engine.name] in done.stdout + done.stderr


@pytest.mark.slow
def test_the_home_folder_lends_no_packages_and_is_not_changed(broken, engine):
    home = Path.home()
    mark = f"envdoc-test-{os.getpid()}"
    code = f"""
        import os
        assert {engine.name != "apptainer"} or os.environ["PYTHONNOUSERSITE"]
        for folder in (os.path.expanduser("~"), "/tmp", "/dev/shm"):
            os.mkdir(f"{{folder}}/{mark}")
        import lib; lib.ok
    """
    broken.write("repro.py", code)
    assert culprits(broken.bisect("lib", "1..1", *engine.options)) == ANSWER
    assert not any(Path(folder, mark).exists() for folder in (home, "/tmp", "/dev/shm"))


@pytest.mark.slow
def test_prune_leaves_nothing_of_an_engines(broken, engine):
    assert culprits(broken.bisect("lib", "1..1", *engine.options)) == ANSWER
    kept = "for containers" if engine.name == "apptainer" else f"{engine.name.title()} volume"
    assert kept in broken.envdoc("cache").stdout
    assert broken.envdoc("cache", "prune").returncode == 0
    assert "frees the space" not in broken.envdoc("cache").stdout
    assert not [*broken.cache.glob("caches/*"), *broken.cache.glob("images/*")]


@pytest.mark.slow
@pytest.mark.runtimes
def test_what_apptainer_pulls_is_within_the_bound(broken, image_archive, folder_image):
    own = Path.home() / ".apptainer/cache"
    before = snapshot(own)
    options = ("--runtime=apptainer", f"--image=docker-archive:{image_archive}")
    answer = broken.bisect("lib", "1..1", *options, env={"ENVDOC_CACHE_SIZE": "1M"})
    assert culprits(answer) == ANSWER
    assert (list(broken.cache.glob("images/*")), snapshot(own)) == ([], before)


@pytest.mark.slow
@pytest.mark.runtimes
def test_a_file_that_is_no_image_is_no_verdict(broken, folder_image):
    broken.write("half.sif", "a download that was cut off")
    done = broken.envdoc("bisect", "lib", "1..1", "--image=half.sif")
    assert (done.returncode, done.stdout) == (2, "")
    assert "format not recognized" in done.stderr
