"""An answer's `rerun` commands, pasted into a shell."""

import os
import pty
import select
import signal
import subprocess

import pytest
from support.project import running, snapshot, wait_until
from support.service import HUB_CLIENT

JOB = """
import os, huggingface_hub, lib
os.remove("last.pt")
open("new.pt", "w").close()
lib.ok
huggingface_hub.push()
"""


@pytest.fixture
def project(project, index, service, monkeypatch):
    index.add("lib", "1.0", "ok = 1")
    index.add("lib", "2.0")
    monkeypatch.setenv("HF_ENDPOINT", service.url)
    monkeypatch.setenv("HF_HOME", project.env["HF_HOME"])
    project.write("huggingface_hub.py", HUB_CLIENT)
    project.write("repro.py", JOB)
    project.write("last.pt", "weights")
    return project


def reruns(project, *options):
    (culprit,) = project.bisect("lib", "1.0..2.0", "repro.py", *options)["culprits"]
    return culprit["passing"]["rerun"], culprit["failing"]["rerun"]


def paste(project, command, typed=""):
    options = {"shell": True, "capture_output": True, "text": True, "timeout": 120}
    return subprocess.run(command, cwd=project.folder, input=typed, **options)


def test_it_is_as_safe_as_the_trial_until_told_otherwise(project, service):
    good, bad = reruns(project, "--pass-at=hub")
    before = snapshot(project.folder)
    failed = paste(project, bad)
    assert (failed.returncode, "AttributeError" in failed.stderr) == (1, True)
    assert "--in-place" in failed.stderr
    assert paste(project, good).returncode == 0
    stopped = paste(project, good.replace("--pass-at hub", ""))
    assert (stopped.returncode, "--allow hub" in stopped.stderr) == (2, True)
    assert not service.requests
    assert paste(project, good.replace("--pass-at", "--allow")).returncode == 0
    assert (len(service.changes), snapshot(project.folder)) == (1, before)

    assert paste(project, good.replace("--pass-at hub", "--in-place")).returncode == 0
    assert (len(service.changes), (project.folder / "last.pt").exists()) == (2, False)


@pytest.mark.slow
def test_it_stays_in_place_if_the_search_was(project):
    project.write("repro.py", "import lib\nopen('new.pt', 'w').close()\nlib.ok")
    good, _ = reruns(project, "--in-place")
    (project.folder / "new.pt").unlink()
    assert paste(project, good).returncode == 0
    assert (project.folder / "new.pt").exists()


@pytest.mark.slow
def test_in_a_container_it_is_as_safe_and_has_the_users_input(project, service, engine):
    options = [
        "--image",
        engine.image,
        "--runtime",
        engine.name,
        f"--env=HF_ENDPOINT={service.url}",
    ]
    good, _ = reruns(project, "--pass-at=hub", *options)
    before = snapshot(project.folder)
    done = paste(project, good.replace("python repro", "python -m pdb repro"), "p 6 * 7\nc\n")
    assert (done.returncode, "42" in done.stdout, "about to send" in done.stderr) == (0, True, True)
    assert (service.requests, snapshot(project.folder)) == ([], before)


@pytest.mark.slow
@pytest.mark.docker
def test_it_is_safe_without_namespaces_too(project, service, docker_image):
    good, _ = reruns(
        project, "--pass-at=hub", "--image", docker_image, f"--env=HF_ENDPOINT={service.url}"
    )
    before = snapshot(project.folder)
    done = paste(project, good.replace("--cap-add=SYS_ADMIN", ""))
    assert (done.returncode, "about to send" in done.stderr) == (0, True), done.stderr
    assert (service.requests, snapshot(project.folder)) == ([], before)


@pytest.mark.slow
def test_a_script_that_activates_the_users_environment_gets_the_trials(project):
    project.install("lib==2.0")
    good, _ = reruns(project, "--pass-at=hub")
    project.write("job.sh", "source .venv/bin/activate\npython repro.py")
    assert paste(project, good.replace("python repro.py", "bash job.sh")).returncode == 0


@pytest.mark.slow
def test_a_debugger_has_the_terminal_and_its_ctrl_c(project):
    good, _ = reruns(project, "--pass-at=hub")
    project.write("repro.py", "import time\nbreakpoint()\nprint('going')\nwhile 1: time.sleep(0.1)")
    pid, terminal = pty.fork()
    if not pid:
        os.chdir(project.folder)
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        os.execvp("sh", ["sh", "-c", f"exec {good}"])

    def answer(prompt, keys):
        shown = b""
        while prompt not in shown:
            assert select.select([terminal], [], [], 60)[0], shown
            shown += os.read(terminal, 4096)
        os.write(terminal, keys)

    answer(b"(Pdb) ", b"c\n")
    answer(b"going\r\n", b"\x03")
    answer(b"(Pdb) ", b"import os; os._exit(7)\n")
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 7
    os.close(terminal)


@pytest.mark.slow
def test_it_holds_the_cache_and_leaves_nothing_when_it_is_ended(project):
    good, _ = reruns(project, "--pass-at=hub")
    command = "exec " + good.replace("python repro.py", "sh -c 'sleep 99 & echo; wait'")
    with subprocess.Popen(command, shell=True, cwd=project.folder, stdout=subprocess.PIPE) as job:
        job.stdout.readline()
        assert project.envdoc("cache", "prune").returncode == 2
        job.terminate()
    assert job.returncode == 128 + signal.SIGTERM
    wait_until(lambda: not running(project.folder))
    assert not list((project.cache / "runs").iterdir())
