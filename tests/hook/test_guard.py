"""The features that keep a job from changing anything outside, with made-up clients."""

import shlex
import shutil
import sys

import pytest
from support.service import HUB_CLIENT, run_guarded

from envdoc.hook.inside.programs import PROGRAMS


@pytest.fixture
def job(tmp_path, service):
    """Its PATH has only stand-ins, which print their arguments."""
    (tmp_path / "huggingface_hub.py").write_text(HUB_CLIENT)
    (programs := tmp_path / "it's bin").mkdir()
    for name in ("srun", "aws", "git"):
        (programs / name).write_text(f"#!/bin/sh\nprintf '<%s>' {name} \"$@\"\nexit 3\n")
        (programs / name).chmod(0o755)

    def run(script, variables={}, **options):  # noqa: B006
        variables = {"HF_ENDPOINT": service.url, "PATH": str(programs), **variables}
        return run_guarded(tmp_path, script, variables, **options)

    return run


@pytest.mark.parametrize(
    "script",
    [
        "try: hub.push()\nexcept BaseException: pass",
        "import threading; t = threading.Thread(target=hub.push); t.start(); t.join()",
        "import os; os.wait() if os.fork() else hub.push()",
        "import subprocess, sys\n"
        "subprocess.run([sys.executable, '-c', 'import huggingface_hub as h; h.push()'])",
    ],
)
def test_no_job_gets_past_an_upload(job, service, script):
    stops, ended = job(f"import huggingface_hub as hub\n{script}\nprint('went on')")
    assert stops == [("hub", "send `POST /api/models/me/model/commit/main`", False)]
    assert (ended["stopped"], ended["output"], service.requests) == ("asked", "", [])


def test_reads_and_the_jobs_own_requests_go_on(job, service):
    script = f"""
        import huggingface_hub as hub, urllib.request
        hub.send("GET", "/me/model/resolve/main/config.json")
        hub.send("POST", "/api/models/me/model/paths-info/main")
        urllib.request.urlopen("{service.url}/predict", b"x")
    """
    stops, ended = job(script)
    assert (stops, ended["returncode"], len(service.requests)) == ([], 0, 3)


def test_a_presigned_upload_is_stopped_and_its_signature_not_shown(job, service):
    script = f"""
        from urllib.request import Request, urlopen
        urlopen(Request("{service.url}/b/last.pt?X-Amz-Signature=made-up", b"x", method="PUT"))
    """
    assert job(script)[0] == [("aws", "send `PUT /b/last.pt`", False)]
    assert not service.requests


@pytest.mark.parametrize(("module", "services"), [("mine", ["http"]), ("horovod", [])])
def test_a_put_to_another_machine_is_stopped_unless_ranks_meet_by_it(
    job, tmp_path, service, module, services
):
    (tmp_path / f"{module}.py").write_text(HUB_CLIENT)
    variables = {"HF_ENDPOINT": "http://node2.invalid", "http_proxy": service.url}
    stops, _ = job(f"import {module}; {module}.send('PUT', '/x')", variables)
    assert [stop.service for stop in stops] == services
    assert len(service.changes) == (not services)


@pytest.mark.slow
@pytest.mark.parametrize(("get", "upload"), [("curl -s", "-T"), ("wget -qO-", "--post-file")])
def test_curl_and_wget_download_and_their_uploads_wait_for_consent(
    tmp_path, service, require, get, upload
):
    require(shutil.which(get[:4]), f"needs {get[:4]}")
    (tmp_path / "last.pt").write_text("weights")
    script = f"{get} {service.url}/data; {get} {upload} last.pt {service.url}/up"
    stops, _ = run_guarded(tmp_path, script, {}, shell=True)
    assert ([stop.service for stop in stops], service.requests) == (["http"], ["GET /data"])
    assert run_guarded(tmp_path, script, {}, shell=True, allow=["http"])[0] == []
    assert len(service.changes) == 1


def test_allowing_one_service_allows_no_other(job, service):
    script = "import huggingface_hub as h, os; h.push(); os.system('srun train')"
    assert job(script, allow=["hub"])[0] == [("slurm", "run `srun train`", False)]
    assert len(service.changes) == 1


@pytest.mark.parametrize(
    ("script", "is_after_error"),
    [
        ("try: 1 / 0\nfinally: hub.push()", True),
        ("import atexit; atexit.register(hub.push); 1 / 0", True),
        ("try: raise SystemExit(0)\nfinally: hub.push()", False),
        ("try: raise hub.NotFound\nexcept hub.NotFound: hub.push()", False),
    ],
)
def test_a_stop_says_whether_the_job_was_failing(job, script, is_after_error):
    (stop,), _ = job(f"import huggingface_hub as hub\n{script}")
    assert stop.is_after_error == is_after_error


def test_a_shell_script_is_stopped_at_its_upload_only(job):
    script = """
        aws s3 cp s3://b/data 'my data'; echo " $?"
        command -v sbatch || echo absent
        aws s3 sync out s3://b/out || true
        echo went on
    """
    stops, ended = job(script, shell=True)
    assert stops == [("aws", "run `aws s3 sync out s3://b/out`", False)]
    assert ended["output"] == "<aws><s3><cp><s3://b/data><my data> 3\nabsent\n"


@pytest.mark.parametrize("start", ["PATH={folder}:$PATH; srun", "{folder}/srun"])
def test_bash_is_stopped_whichever_way_it_finds_the_program(job, tmp_path, start):
    (folder := tmp_path / "bin").symlink_to("it's bin")
    (tmp_path / "own.sh").write_text("module() { echo loaded; }")
    script = f'set -eu; module; git status || echo " $?"; {start.format(folder=folder)} train'
    (tmp_path / "job.sh").write_text(script)
    variables = {"PATH": str(folder), "BASH_ENV": str(tmp_path / "own.sh")}
    stops, ended = job("/bin/bash job.sh", variables, shell=True)
    assert stops == [("slurm", "run `srun train`", False)]
    assert ended["output"] == "loaded\n<git><status> 3\n"


@pytest.mark.parametrize("call", ["subprocess.run(argv)", "os.execv(argv[0], argv)"])
def test_a_program_is_stopped_when_python_starts_it_by_its_path(job, call):
    stops, ended = job(f"import os, subprocess; argv = [\"./it's bin/git\", 'push']; {call}")
    assert (stops, ended["output"]) == ([("git", "run `git push`", False)], "")


def test_an_error_in_starting_or_connecting_has_no_frame_of_the_guard(job):
    script = """
        import subprocess, urllib.request, socket
        with socket.socket() as unused:
            unused.bind(("127.0.0.1", 0))
            try: urllib.request.urlopen("http://127.0.0.1:%d" % unused.getsockname()[1], b"x")
            finally: subprocess.run(["absent"])
    """
    output = job(script)[1]["output"]
    assert "ConnectionRefusedError" in output
    assert "FileNotFoundError" in output
    assert "_envdoc_hook" not in output


@pytest.mark.parametrize(
    ("command", "reaches_out"),
    [
        ("aws s3 cp s3://b/x . --profile p", False),
        ("aws s3 cp s3://b/x --recursive .", False),
        ("aws s3 cp --quiet s3://b/x -", False),
        ("aws --region r s3 ls s3://b", False),
        ("aws sts get-caller-identity", False),
        ("aws s3 cp . s3://b --profile p", True),
        ("aws s3 sync s3://a s3://b", True),
        ("aws s3 sync logs s3://b --exclude *.tmp", True),
        ("aws s3 mv s3://b/x .", True),
        ("aws s3 mv logs s3://b/logs", True),
        ("aws s3 rm s3://b --recursive --exclude config", True),
        ("aws s3api put-object --bucket logs --key config", True),
        ("aws s3api delete-object --bucket b --key get-started", True),
        ("gsutil -m cp -r gs://b/data .", False),
        ("gsutil -m rsync -r out gs://b/out", True),
        ("gcloud storage rm gs://b/x", True),
        ("gcloud auth print-access-token", False),
        ("rclone copy store:data data", False),
        ("rclone move logs store:logs", True),
        ("rclone purge store:old", True),
        ("hf download me/model", False),
        ("hf download me/upload-test", False),
        ("hf upload me/model", True),
        ("huggingface-cli upload-large-folder me/model .", True),
        ("git rev-parse HEAD", False),
        ("git stash push", False),
        ("git -C push status", False),
        ("git -c a=b -C repo push origin", True),
        ("git lfs push origin main", True),
        ("ssh git@host \"git-upload-pack 'repo'\"", False),
        ("ssh node2 python train.py", True),
        ("rsync -a data/ /scratch/data", False),
        ("scp host:data .", False),
        ("scp last.pt host:", True),
        ("docker ps", False),
        ("docker run image ls", True),
        ("wandb offline", False),
        ("wandb sync", True),
        ("curl -fsSLo data.tar https://host/data.tar", False),
        ("curl -odata -H 'X: y' -D headers https://host/data", False),
        ("curl -G -d q=1 https://host/search", False),
        ("curl localhost:8000/v1/completions -d '{}'", False),
        ("curl -X POST http://[::1]:8000/reset", False),
        ("curl -X PUT http://host/latest/api/token", False),
        ("curl -sST last.pt https://host/", True),
        ("curl -sXDELETE https://host/old", True),
        ("curl --json '{}' https://127.0.0.1.host/hook", True),
        ("curl -F file=@last.pt localhost:9000", True),
        ("wget -d -T 5 -O data https://host/data", False),
        ("wget --post-data done https://host/hook", True),
        ("wget --method=PUT --body-file=last.pt localhost", True),
    ],
)
def test_which_commands_reach_outside(command, reaches_out):
    name, *words = shlex.split(command)
    assert PROGRAMS[name][1](words) == reaches_out


@pytest.mark.parametrize(
    ("module", "name", "given", "seen"),
    [
        ("wandb", "WANDB_MODE", "online", "offline"),
        ("wandb", "WANDB_MODE", "disabled", "disabled"),
        ("comet_ml", "COMET_START_ONLINE", "1", "0"),
        ("neptune", "NEPTUNE_MODE", "async", "offline"),
        ("clearml", "CLEARML_OFFLINE_MODE", "0", "1"),
        ("mlflow", "MLFLOW_TRACKING_URI", "sqlite:///runs.db", "sqlite:///runs.db"),
        ("mlflow", "MLFLOW_TRACKING_URI", "databricks", "/guard/mlruns"),
    ],
)
def test_a_tracker_is_offline_whatever_the_script_exports(job, tmp_path, module, name, given, seen):
    (tmp_path / f"{module}.py").write_text(f"import os; init = print(os.environ['{name}'])")
    _, ended = job(f"export {name}={given}; {sys.executable} -c 'import {module}'", shell=True)
    assert ended["output"].endswith(f"{seen}\n")


@pytest.mark.parametrize(
    ("module", "code", "call"),
    [
        (
            "awscrt/s3",
            "class S3Client:\n def make_request(self, *, type, request): pass",
            "S3Client().make_request(type=1, request=Namespace(method='PUT', path='/x'))",
        ),
        (
            "h2/connection",
            "class H2Connection:\n def send_headers(self, stream_id, headers, end_stream): pass",
            "H2Connection().send_headers(1, [(b':method', b'PUT'), (b':path', b'/x')], True)",
        ),
    ],
)
def test_the_rarer_transports(job, tmp_path, module, code, call):
    (tmp_path / module).parent.mkdir()
    (tmp_path / f"{module}.py").write_text(code)
    imports = f"from argparse import Namespace; from {module.replace('/', '.')} import *"
    (tmp_path / "s3transfer.py").write_text(f"{imports}\n{call}")
    assert job("import s3transfer")[0] == [("aws", "send `PUT /x`", False)]
