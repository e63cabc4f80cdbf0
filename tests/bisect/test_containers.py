import os
import resource
import signal
import subprocess

import pytest
from support.project import culprits, snapshot, wait_until

ANSWER = ["demo 1.1 -> 1.2"]


def docker(*words):
    return subprocess.check_output(["docker", *words], text=True).split()


@pytest.mark.slow
def test_the_image_is_the_base_and_the_host_is_mirrored(demo, project, engine, tmp_path):
    demo("..xx")
    project.editable("mine", requires=["demo==1.0"])
    (data := tmp_path / 'my, "data"').mkdir()
    open_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    uid = 0 if engine.name == "podman" else os.getuid()  # which is the user, if it is rootless
    shm = os.statvfs("/dev/shm")
    project.write(
        "repro.py",
        f"""
        import os, resource, six, demo, mine
        assert not os.path.exists("/tmp/left") and os.path.isdir("/data")
        open("/tmp/left", "w")
        assert resource.getrlimit(resource.RLIMIT_NOFILE) == {open_files}
        assert os.statvfs("/dev/shm").f_blocks == {shm.f_blocks}
        assert os.getuid() == {uid} and os.environ["NCCL_DEBUG"] == "INFO"
        assert "data" not in os.getenv("PYTHONPATH", "") and "MINE" not in os.environ
        assert os.path.isdir(os.environ["HF_HOME"]) and not os.access(".venv", os.W_OK)
        demo.train()
        """,
    )
    before = snapshot(project.folder)
    options = (*engine.options, "--mount", f"{data}:/data:ro")
    variables = {"NCCL_DEBUG": "INFO", "PYTHONPATH": str(data), "MINE": "1"}
    answer = project.bisect("demo", "1..1", *options, env=variables)
    assert culprits(answer) == ANSWER, answer
    assert "`train`" in answer["culprits"][0]["why"]["clues"][0]["summary"]
    assert snapshot(project.folder) == before
    wait_until(lambda: not engine.containers(project))


@pytest.mark.docker
@pytest.mark.slow
def test_docker_rebuilds_the_users_packages(demo, index, project, docker_image):
    demo("..xx")
    for version in ("1.0", "2.0"):
        index.add("lib", version)
    project.install("lib==1.0")
    project.write("repro.py", "import demo, lib\nassert lib.__version__ == '1.0'\ndemo.train()")
    official = f"python:{project.site.parent.name.removeprefix('python')}"
    stands_in = not docker("images", "-q", official)  # a registry may be out of reach
    if stands_in:
        docker("tag", docker_image, official)
    try:
        assert culprits(project.bisect("demo", "1..1", "--docker")) == ANSWER
    finally:
        if stands_in:
            docker("rmi", official)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL, "container removed"])
@pytest.mark.slow
def test_nothing_is_left_and_nothing_is_misjudged(demo, project, counter, engine, ending):
    demo("..xx")
    project.write("repro.py", f"import time\n{counter.number}\ntime.sleep(600)")
    with project.start("bisect", "demo", "1..1", *engine.options) as search:
        wait_until(lambda: counter.told)
        wait_until(lambda: len(engine.containers(project)) == 3)
        if isinstance(ending, str):
            engine.kill(project)
        else:
            search.send_signal(ending)
        out, err = search.communicate()
    assert (search.returncode, out) == (
        {signal.SIGINT: 130, signal.SIGKILL: -9}.get(ending, 2),
        "",
    ), err
    wait_until(lambda: not engine.containers(project))


@pytest.mark.slow
def test_a_missing_gpu_is_an_error(demo, project, engine):
    demo(".x")
    done = project.envdoc("bisect", "demo", "1..1", *engine.options, "--gpus", "device=99")
    assert (done.returncode, done.stdout, "Traceback" in done.stderr) == (2, "", False)
    wait_until(lambda: not engine.containers(project))


def test_no_such_image(demo, project, engine):
    demo(".x")
    done = project.envdoc(
        "bisect", "demo", "1..1", "--runtime", engine.name, "--image", "127.0.0.1:1/none"
    )
    assert done.returncode == 2
    assert "there is no image" in done.stderr
    words = ("--runtime", engine.name, "--image", "127.0.0.1:1/none", "--offline")
    done = project.envdoc("bisect", "demo", "1..1", *words)
    assert (done.returncode, "Traceback" in done.stderr) == (2, False)
    assert "none is pulled offline" in done.stderr


def test_no_engine(demo, project, tmp_path):
    demo(".x")
    done = project.envdoc(
        "bisect",
        "demo",
        "1..1",
        "--docker",
        "--runtime=docker",
        env={"DOCKER_HOST": f"unix://{tmp_path}/none"},
    )
    assert done.returncode == 2
    assert "no answer from the Docker engine" in done.stderr


@pytest.mark.slow
def test_a_rerun_in_a_container_gets_the_variables_that_it_does_not_show(demo, project, engine):
    demo(".x")
    project.write(
        "repro.py", "import os, demo\nos.environ['NEEDED'], os.environ['HF_HOME']\ndemo.train()"
    )
    answer = project.bisect("demo", "1..1", *engine.options, "--env=NEEDED=acme-project")
    rerun = answer["culprits"][0]["passing"]["rerun"]
    assert "acme-project" not in rerun
    assert subprocess.run(rerun, shell=True, cwd=project.folder).returncode == 0
