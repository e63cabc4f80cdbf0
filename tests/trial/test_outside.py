"""Bisects and matrices of a job that uploads, to a stand-in on loopback."""

import json
import os
import pty
import select
import signal
import subprocess
import sys

import pytest
from support.matrix import run_matrix, verdicts
from support.project import culprits
from support.service import HUB_CLIENT

BISECT = ("lib", "1.0..2.0", "repro.py")
MATRIX = 'command = ["python", "repro.py"]\naxes.lib = "1..2"'


@pytest.fixture
def project(project, index, service):
    """With lib 2.0 its repro fails, and with 1.0 it gets as far as the upload."""
    index.add("lib", "1.0", "ok = 1")
    index.add("lib", "2.0")
    project.env["HF_ENDPOINT"] = service.url
    project.write("huggingface_hub.py", HUB_CLIENT)
    project.write("repro.py", "import huggingface_hub, lib\nlib.ok\nhuggingface_hub.push()")
    return project


def test_without_a_terminal_it_stops_and_says_how_to_go_on(project, service):
    done = project.envdoc("bisect", *BISECT, "--yes")
    assert (done.returncode, done.stdout) == (2, "")
    for words in ("POST /api/models/me/model/commit/main", "--pass-at hub", "--allow hub"):
        assert words in done.stderr

    answer = project.bisect(*BISECT, "--pass-at", "hub", "--timeout", "100")
    assert culprits(answer) == ["lib 1.0 -> 2.0"]
    assert "first change to hub" in str(answer["notes"])
    assert not service.requests


@pytest.mark.parametrize(
    "option", ["--allow=hub", pytest.param("--in-place", marks=pytest.mark.slow)]
)
def test_the_user_may_let_runs_upload(project, service, option):
    assert verdicts(run_matrix(project, MATRIX, option)) == {"1.0": "pass", "2.0": "fail"}
    assert len(service.changes) == 1


def test_a_run_that_uploads_because_it_failed_is_no_pass(project, service):
    project.write("repro.py", "import huggingface_hub as h, lib\ntry: lib.ok\nfinally: h.push()")
    result = run_matrix(project, MATRIX, "--pass-at=hub")
    assert verdicts(result) == {"1.0": "pass", "2.0": "untestable"}
    assert str(result["cells"]).count("first change to hub") == 1
    assert not service.requests


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        ["sh", "-c", "PATH=$PWD/module:$PATH; aws s3 ls && aws s3 rm s3://b/x; exit 1"],
        ["bash", "-c", "exec module/aws s3 rm s3://b/x"],
        ["module/aws", "s3", "rm", "s3://b/x"],
    ],
)
def test_a_program_is_stopped_however_it_is_found(project, command):
    project.write("module/aws", '#!/bin/sh\ntest "$2" = ls').chmod(0o755)
    matrix = f"command = {json.dumps(command)}\naxes.lib = ['1.0']"
    assert verdicts(run_matrix(project, matrix, "--pass-at=aws")) == {"1.0": "pass"}
    assert verdicts(run_matrix(project, matrix, "--allow=aws")) == {"1.0": "fail"}


@pytest.mark.slow
@pytest.mark.parametrize("venv", [".venv", "other"])
def test_a_python_that_the_script_chooses_is_stopped(project, service, venv):
    project.uv("venv", "--python", sys.executable, "other")
    project.write("job.sh", f"{venv}/bin/python -c 'import huggingface_hub as h; h.push()'")
    assert "--pass-at hub" in project.envdoc("bisect", "lib", "1.0..2.0", "job.sh").stderr
    assert not service.requests


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_child_with_none_of_the_jobs_variables_is_stopped(project, service):
    script = f"""
        import subprocess, sys
        code = "import huggingface_hub as hub; hub.push()"
        subprocess.run([sys.executable, "-c", code], env={{"HF_ENDPOINT": "{service.url}"}})
    """
    project.write("repro.py", script)
    assert "--pass-at hub" in project.envdoc("bisect", *BISECT).stderr
    assert not service.requests


@pytest.mark.slow
def test_a_failure_that_comes_of_being_offline_is_not_bisected(project):
    project.write("wandb/__init__.py", "def init(mode): raise TypeError(f'not in {mode} mode')")
    project.write("repro.py", "import lib, wandb; wandb.init(mode='online')")
    done = project.envdoc("bisect", *BISECT)
    assert done.returncode == 2
    assert "--allow wandb" in done.stderr


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--allow=s3"], "use one of aws, "),
        (["--allow=hub", "--pass-at=hub"], "cannot be used with `--pass-at hub`"),
        (["--in-place", "--pass-at=hub"], "stops no run"),
    ],
)
def test_bad_options(envdoc, options, words):
    done = envdoc("bisect", "lib", "1..2", *options, "--", "true")
    assert done.returncode == 2
    assert words in done.stderr


def at_terminal(project, arguments, answer):
    """Calls `answer` with the process and the keyboard at each question."""
    keyboard, terminal = pty.openpty()
    with subprocess.Popen(
        [sys.executable, "-m", "envdoc", *arguments, "--format=json"],
        cwd=project.folder,
        env={**os.environ, **project.env, "TERM": "xterm"},
        stdin=terminal,
        stdout=subprocess.PIPE,
        stderr=terminal,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        screen, asked, quiet = b"", 0, 0
        while process.poll() is None and quiet < 1000:
            is_ready = select.select([keyboard], [], [], 0.1)[0]
            screen += os.read(keyboard, 1 << 16) if is_ready else b""
            quiet += not is_ready
            if screen.count(b"Which?") > asked:
                asked += 1
                answer(process, keyboard)
        process.kill()
        output = process.stdout.read()
    os.close(keyboard)
    os.close(terminal)
    return process.returncode, output and json.loads(output), asked


@pytest.mark.parametrize(
    ("typed", "code", "uploads"),
    [
        (b"p\n", 0, False),
        pytest.param(b"allow\n", 0, True, marks=pytest.mark.slow),
        pytest.param(b"\n", 2, False, marks=pytest.mark.slow),
    ],
)
def test_at_a_terminal_it_asks_once(project, service, typed, code, uploads):
    ended = at_terminal(project, ["bisect", *BISECT], lambda _, keys: os.write(keys, typed))
    assert (ended[0], ended[2], bool(service.requests)) == (code, 1, uploads)
    assert code or culprits(ended[1]) == ["lib 1.0 -> 2.0"]


@pytest.mark.slow
def test_cells_side_by_side_share_one_question_which_ctrl_c_ends(project, service):
    project.write("m.toml", MATRIX)
    project.write("repro.py", "import huggingface_hub; huggingface_hub.push()")
    arguments = ["matrix", "m.toml", "--jobs=2"]
    code, _, asked = at_terminal(project, arguments, lambda p, _: p.send_signal(signal.SIGINT))
    assert (code, asked) == (130, 1)
    code, _, asked = at_terminal(project, arguments, lambda _, keys: os.write(keys, b"p\n"))
    assert (code, asked, service.requests) == (0, 1, [])


@pytest.mark.slow
def test_it_holds_in_a_container(project, engine):
    """Nothing listens at the container's own port, so an upload that went on would fail."""
    options = (*engine.options, "--env", "HF_ENDPOINT")
    assert "--pass-at hub" in project.envdoc("bisect", *BISECT, *options).stderr
    assert culprits(project.bisect(*BISECT, *options, "--pass-at=hub")) == ["lib 1.0 -> 2.0"]
