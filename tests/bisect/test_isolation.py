import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.project import culprits, snapshot

import envdoc as package

RESUMES = """
    import os, lib
    start = max(int(name.split("-")[1]) for name in os.listdir("out"))
    for step in range(start + 1, 9):
        if step == 5:
            lib.sample
        if step % 2 == 0:
            for old in os.listdir("out"):
                os.remove(f"out/{old}")
            open(f"out/checkpoint-{step}", "w").close()
"""


@pytest.fixture
def job(project, index):
    for minor in range(4):
        index.add("lib", f"1.{minor}", "sample = 1" * (minor < 2))
    project.write("out/checkpoint-2", "a week of training")
    project.write("repro.py", RESUMES)
    before = snapshot(project.folder)
    yield project
    assert snapshot(project.folder) == before


def kept(answer):
    sides = (answer["culprits"][0][side] for side in ("passing", "failing"))
    return [os.listdir(f"{side['outputs']}/out") for side in sides]


def test_every_run_resumes_from_the_users_checkpoint(job):
    answer = job.bisect("lib", "1.0..1.3")
    assert culprits(answer) == ["lib 1.1 -> 1.2"]
    assert kept(answer) == [["checkpoint-8"], ["checkpoint-4"]]
    assert len(os.listdir(f"{answer['logs']}/outputs")) == 2


def test_in_an_image(job, engine):
    can_mount = "int(open('/proc/self/status').read().split('CapEff:')[1].split()[0], 16) >> 21 & 1"
    is_overlay = f"__import__('os').getcwd() == '{job.folder}'"  # a mirror has other paths
    code = f"assert {is_overlay} and not {can_mount}; exec(open('repro.py').read())"
    answer = job.bisect("lib", "1.0..1.3", *engine.options, "--", "python", "-c", code)
    assert culprits(answer) == ["lib 1.1 -> 1.2"]
    assert kept(answer) == [["checkpoint-8"], ["checkpoint-4"]]
    assert "in the image" in answer["fix"]["tried"]


@pytest.mark.docker
def test_envdoc_itself_in_a_default_container(job, docker_image, tmp_path):
    def bisect(*words):
        ours = {sys.prefix, sys.base_prefix, str(Path(package.__file__).parents[1])}
        options = [f"--volume={path}:{path}:ro" for path in ours]
        options += [f"--volume={tmp_path}:{tmp_path}", "--network=host", f"--workdir={job.folder}"]
        options += [f"--env={name}={value}" for name, value in job.env.items()]
        options += [f"--user={os.getuid()}:{os.getgid()}", f"--env=HOME={tmp_path}"]
        envdoc = [sys.executable, "-m", "envdoc", "bisect", "--format=json"]
        command = ["docker", "run", "--rm", *options, docker_image, *envdoc, *words]
        return subprocess.run(command, capture_output=True, text=True)

    done = bisect("lib", "1.0..1.3")
    assert done.returncode == 0, done.stderr
    assert culprits(json.loads(done.stdout)) == ["lib 1.1 -> 1.2"]
    code = f"import os; os.remove('{job.folder}/out/checkpoint-2')"
    done = bisect("lib", "1.0..1.3", "--", "python", "-c", code)
    assert (done.returncode, "stopped before it changed" in done.stderr) == (2, True)

    (out := tmp_path / "results").mkdir()
    (out / "last").write_text("a week")
    for name, batch in (("good", 1), ("bad", 0)):
        (tmp_path / f"{name}.json").write_text(json.dumps({"out": str(out), "batch": batch}))
    code = "import json, os, sys; c = json.load(open(sys.argv[1])); os.remove(c['out'] + '/last')"
    sides = (f"--{name}-config={tmp_path}/{name}.json" for name in ("good", "bad"))
    done = bisect(*sides, "--", "python", "-c", f"{code}; 1 / c['batch']", "{config}")
    assert done.returncode == 0, done.stderr
    assert (culprits(json.loads(done.stdout)), os.listdir(out)) == (["batch 1 -> 0"], ["last"])


def test_a_view_that_fills_its_disk_is_no_verdict(job, require):
    require(os.getuid() == 0, "needs root")
    job.cache.mkdir()
    mount = f"mount -t tmpfs -o size=48M none '{job.cache}'; exec \"$@\""
    fill = "import lib; open('huge', 'wb').write(bytes(64 << 20))"
    envdoc = [
        sys.executable,
        "-m",
        "envdoc",
        "bisect",
        "lib",
        "1.0..1.3",
        "--",
        "python",
        "-c",
        fill,
    ]
    done = subprocess.run(
        ["unshare", "-m", "sh", "-ec", mount, "sh", *envdoc],
        cwd=job.folder,
        env={**os.environ, **job.env},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, "the disk is full" in done.stderr) == (2, True), done.stderr


def test_prepared_data_is_seen(job, tmp_path):
    (tmp_path / "datasets/alpaca").mkdir(parents=True)
    code = "import os, lib; os.rmdir(os.environ['HF_DATASETS_CACHE'] + '/alpaca'); lib.sample"
    variables = {"HF_DATASETS_CACHE": str(tmp_path / "datasets")}
    answer = job.bisect("lib", "1.0..1.3", "--", "python", "-c", code, env=variables)
    assert culprits(answer) == ["lib 1.1 -> 1.2"]


def test_in_place_writes_the_real_files(project, index):
    index.add("lib", "1.0", "ok = 1")
    index.add("lib", "1.1", "")
    project.write("repro.py", "import lib; open('real', 'w'); lib.ok")
    answer = project.bisect("lib", "1.0..1.1", "--in-place")
    assert (project.folder / "real").exists()
    assert any("real" in note for note in answer["notes"])


def test_kept_bytecode_hides_no_warning(project, index):
    index.add("lib", "1.0", "x = 1 == 1")
    index.add("lib", "1.1", "x = 1 is 1")
    project.write("m.toml", 'command = "python -m lib.__init__"\naxes.lib = "1.1"')
    assert project.envdoc("matrix", "m.toml").returncode == 0
    project.write("repro.py", "import warnings; warnings.simplefilter('error'); import lib")
    assert culprits(project.bisect("lib", "1.0..1.1")) == ["lib 1.0 -> 1.1"]
