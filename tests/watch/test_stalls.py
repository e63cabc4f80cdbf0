"""`envdoc run` beside a stalled job, whose torch is a stand-in for one on NCCL."""

import json
import os
import signal
import socket
import subprocess
import sys
import textwrap
import time

import pytest
from support.stalls import JOB, descendants, kill_group

from envdoc.trial.build.pythons import installed_pythons
from envdoc.watch.stalls.pythonpath import would_notice_hook

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")

SCRIPT = """\
import os, signal, sys, time, torch, torch.distributed as dist
def load_batch(step):
    if (os.environ["RANK"], step) == ("1", 2):
        {fault}
dist.init_process_group()
for step in range(4):
    load_batch(step)
    dist.all_reduce()
    torch.synchronize({timeout})
"""
RAS = """
import socket, threading
def serve():
    port = int(os.environ["NCCL_RAS_ADDR"].rpartition(":")[2])
    with socket.create_server(("127.0.0.1", port)) as server, server.accept()[0] as link:
        for line in link.makefile("rb"):
            if line == b"VERBOSE STATUS\\n":
                return link.sendall(os.environ["REPLY"].encode())
            link.sendall(b"OK\\n" if "{" in os.environ["REPLY"] else b"ERROR: Unknown command\\n")
threading.Thread(target=serve, daemon=True).start()
"""
SLEEP = "time.sleep(1e4)"
NOTICE = "leaves the job running"


class Node:
    def __init__(self, folder, name, command, options, variables, wrapper):
        self.log, self.path = folder / f"{name}.log", folder / name
        env = {**os.environ, "ENVDOC_CACHE_DIR": f"{folder}/cache", "PYTHONDONTWRITEBYTECODE": "1"}
        env |= {"PYTHONPATH": str(JOB.with_name("site-packages")), **variables}
        argv = [
            *wrapper,
            sys.executable,
            "-m",
            "envdoc",
            "run",
            "-o",
            name,
            *options,
            "--",
            *command,
        ]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                argv, cwd=folder, env=env, stdout=log, stderr=log, start_new_session=True
            )

    def until(self, condition):
        deadline = time.monotonic() + 100
        while not condition():
            assert time.monotonic() < deadline, self.log.read_text()
            time.sleep(0.1)

    def stalled(self):
        self.until(lambda: NOTICE in self.log.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, self.log.read_text()
        return self.findings()[0] if self.path.suffix == ".json" else None

    def ended(self):
        self.process.wait(100)
        return self.findings()

    def findings(self):
        return json.loads(self.path.read_text())["findings"]


@pytest.fixture
def node(tmp_path):
    started = []

    def start(fault=SLEEP, *, ranks="0 1 2", stall="1.5", name="node.json", first="", **more):
        parts = {"fault": fault, "timeout": ""}
        parts |= {key: more.pop(key) for key in list(more) if key in parts}
        script = SCRIPT.format(**parts).replace("dist.init_", f"{first}dist.init_")
        (tmp_path / "train.py").write_text(script)
        launch = f'for r in {ranks}; do RANK=$r "$@" train.py & p="$p $!"; done; wait $p'
        command = more.pop("command", ["sh", "-c", launch, "sh", sys.executable])
        options = ["--stall", stall] if stall else []
        wrapper = more.pop("wrapper", [])
        started.append(Node(tmp_path, name, command, options, {"WORLD_SIZE": "3", **more}, wrapper))
        return started[-1]

    yield start
    for each in started:
        kill_group(each.process, descendants(each.process))
        each.process.wait()


def test_the_awaited_rank_is_named_while_it_hangs_and_after_it_is_stopped(node, tmp_path):
    job = node()
    found = job.stalled()
    assert (found["id"], found["ranks"]) == ("stuck-in-python", [1])
    assert found["title"].startswith("rank 1 is in `load_batch` (train.py:4). Ranks 0 and 2 have")
    assert found["title"].endswith("for it in all_reduce (train.py:8).")
    assert found["title"] in job.log.read_text()

    os.killpg(job.process.pid, signal.SIGTERM)
    assert [each["id"] for each in job.ended()] == ["stuck-in-python"]
    assert job.process.returncode == -signal.SIGTERM
    assert not (tmp_path / "imported-lazily").exists()
    assert not list((tmp_path / "cache/runs").iterdir())
    assert "watch-" not in job.path.read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "id", "words"),
    [
        ("os.kill(os.getpid(), signal.SIGSTOP)", "rank-stopped", "(train.py:4)"),
        ("__import__('re').match('(a+)+$', 'a' * 64 + 'b')", "stuck-holding-gil", "(train.py:4)"),
        ("os.read(os.pipe()[0], 1)", "stuck-on-io", "reading a pipe, in `load_batch`"),
        ("os.mkfifo('data'); open('data')", "stuck-on-io", "opening a file"),
        ("sys.exit()", "rank-gone", "has exited, after all_reduce (train.py:8)"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "rank-gone", "has died"),
        ("dist.all_reduce(9); torch.synchronize()", "collective-mismatch", "with float[9]"),
        ("while not os.path.exists('done'): time.sleep(5)", "stuck-in-python", "(train.py:4)"),
    ],
)
def test_each_way_to_be_stuck(node, fault, id, words):
    found = node(fault, stall="3").stalled()
    assert (found["id"], found["ranks"]) == (id, [1])
    assert words in found["title"]


@pytest.mark.slow
def test_a_rank_that_is_killed_before_the_first_look(node):
    found = node("pass", first="os.environ['RANK'] == '1' and os.kill(os.getpid(), 9); ").stalled()
    assert found["ranks"] == [1]
    assert "rank 1 has died" in found["title"]


@pytest.mark.slow
def test_where_memory_may_not_be_read_a_signal_shows_who_holds_the_gil(node):
    # Without the right to trace, nothing can read a process that is not dumpable.
    fault = "torch.ctypes.CDLL(None).prctl(4, 0); [torch.ctypes.PyDLL(None).pause() for _ in 'ab']"
    unprivileged = ["setpriv", "--bounding-set=-sys_ptrace"] if os.geteuid() == 0 else []
    found = node(fault, stall="3", wrapper=unprivileged).stalled()
    assert (found["id"], "(train.py:4)" in found["title"]) == ("stuck-holding-gil", True)


@pytest.mark.slow
def test_with_no_option_the_alarm_comes_by_itself(node):
    assert node(stall=None).stalled()["ranks"] == [1]


@pytest.mark.slow
@pytest.mark.parametrize(
    "work",
    [
        "for shard in range(8): time.sleep(1)",
        "for _ in 'x' * 80: print('.', end='', flush=True); time.sleep(0.1)",
        "os.system('timeout 8 sha256sum /dev/zero')",
    ],
)
def test_a_rank_at_work_raises_no_alarm(node, work):
    job = node(work, stall="4")
    assert job.ended() == []
    assert (job.process.returncode, NOTICE in job.log.read_text()) == (0, False)


def test_a_job_that_goes_on_leaves_only_a_note(node, tmp_path):
    os.mkfifo(tmp_path / "gate")
    job = node("open('gate')", ranks="0 1", WORLD_SIZE="2")
    assert job.stalled()["severity"] == "error"
    (tmp_path / "gate").write_text("")
    (note,) = job.ended()
    assert (note["severity"], job.process.returncode) == ("info", 0)
    assert "the job went on after this" in note["evidence"]


@pytest.mark.slow
def test_a_timeout_is_blamed_on_the_rank_that_was_at_work(node):
    job = node("for shard in range(150): time.sleep(0.2)", timeout="25", stall=None)
    first, *rest = job.ended()
    assert (first["id"], first["severity"], first["ranks"]) == ("rank-busy", "error", [1])
    assert "collective-timeout" not in [each["id"] for each in rest]


@pytest.mark.slow
def test_a_rank_that_gave_up_waiting_is_not_blamed_for_dying(node):
    job = node(timeout="1e4 if os.environ['RANK'] != '2' else 12", stall="20")
    assert job.stalled()["ranks"] == [1]


@pytest.mark.slow
def test_an_error_after_a_long_wait_is_not_blamed_on_the_wait(node):
    fault = "[time.sleep(0.1) for _ in range(80)]; 1 / 0"
    launch = 'RANK=0 "$0" train.py & RANK=1 "$0" train.py; code=$?; kill $!; exit $code'
    job = node(fault, stall=None, command=["sh", "-c", launch, sys.executable], WORLD_SIZE="2")
    assert [each["id"] for each in job.ended()] == ["no-known-cause"]


def test_the_doctor_joins_the_reports_of_two_nodes(node, envdoc):
    first, second = node(ranks="0", name="a.json"), node(ranks="1 2", name="b.md")
    alone = first.stalled()
    assert (alone["id"], "ranks" in alone) == ("waiting-for-other-ranks", False)
    second.stalled()
    done = envdoc("doctor", "--offline", "a.json", "b.md", "--format=json")
    (found,) = json.loads(done.stdout)["findings"]
    assert (done.returncode, found["ranks"]) == (1, [1])
    assert "(train.py:4). Ranks 0 and 2 have waited" in found["title"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def test_nccl_names_a_dead_rank_on_another_node(node):
    health = {"unresponsive": True, "considered_dead": True}
    counted = [{"rank": r, "collective_counts": {"AllReduce": 1}} for r in (0, 1)]
    whole = {"size": 3, "ranks": counted, "missing_ranks": [{"rank": 2, "status": health}]}
    part = {"size": 2, "missing_ranks": [{"rank": 1, "status": health}]}
    reply = json.dumps({"communicators": [part, whole]})
    job = node(ranks="0", first=RAS, NCCL_RAS_ADDR=f"127.0.0.1:{free_port()}", REPLY=reply)
    found = job.stalled()
    assert (found["id"], found["ranks"]) == ("rank-gone", [2])


@pytest.mark.slow
def test_an_older_nccl_is_quoted(node):
    line = "Rank 2 has launched up to operation 4 -- GPU 0 managed by process 7 on node gpu"
    reply = f"Warnings\n========\n\n  {line}\n"
    job = node(ranks="0", first=RAS, NCCL_RAS_ADDR=f"127.0.0.1:{free_port()}", REPLY=reply)
    assert any(each.startswith(f"NCCL: {line[:60]}") for each in job.stalled()["evidence"])


@pytest.mark.slow
def test_another_jobs_nccl_is_not_asked(node):
    with socket.create_server(("127.0.0.1", 0)) as other:
        node(ranks="0", NCCL_RAS_ADDR=f"127.0.0.1:{other.getsockname()[1]}").stalled()
        other.setblocking(False)
        with pytest.raises(BlockingIOError):
            other.accept()


@pytest.mark.slow
@pytest.mark.parametrize("python", [True, False])
def test_with_the_option_any_job_is_looked_at(node, python):
    script = "import time\ndef fetch():\n    time.sleep(1e4)\nfetch()"
    found = node(command=[sys.executable, "-c", script] if python else ["sleep", "1e4"]).stalled()
    assert ("is in `fetch`" in found["title"], "ranks" in found) == (python, False)


@pytest.mark.slow
def test_the_oldest_and_newest_pythons_here_answer(node):
    pythons = list(installed_pythons().values())
    launch = 'RANK=0 "$0" train.py & RANK=1 "$1" train.py & RANK=2 "$1" train.py; wait'
    found = node(command=["sh", "-c", launch, *map(str, (pythons[0], pythons[-1]))]).stalled()
    assert found["title"].startswith("rank 1 is in `load_batch` (train.py:4). Ranks 0 and 2")


def test_the_job_cannot_tell_that_it_is_watched(envdoc, tmp_path):
    script = """
        import os, signal, sys, threading, time, torch, torch.distributed as dist
        dist.init_process_group()
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        time.sleep(0.3)
        os.kill(os.getpid(), signal.SIGUSR1)
        print(signal.sigwait([signal.SIGUSR1]), threading.enumerate()[1:], sys.path, sys.mine)
        print(os.listdir("/proc/self/fd"), sorted(m for m in sys.modules if "envdoc" not in m))
        del dist.distributed_c10d._world, torch._C._distributed_c10d.entries
        time.sleep(0.3)
    """
    (tmp_path / "sitecustomize.py").write_text("import atexit, sys; sys.mine = 'chained'")
    path = os.pathsep.join([str(JOB.with_name("site-packages")), str(tmp_path)])
    env = {"PYTHONPATH": path, "RANK": "0", "WORLD_SIZE": "1", "PYTHONDONTWRITEBYTECODE": "1"}
    argv = [sys.executable, "-c", textwrap.dedent(script)]
    alone = subprocess.run(argv, env=os.environ | env, capture_output=True, text=True, input="")
    watched = envdoc("run", "--", *argv, env=env)
    assert "chained" in alone.stdout
    assert (watched.returncode, watched.stdout, watched.stderr) == (0, alone.stdout, "")


def test_off_puts_nothing_into_the_job(envdoc):
    assert "watch-" not in envdoc("run", "--stall", "off", "--", "env").stdout


@pytest.mark.parametrize(
    ("line", "given", "notices"),
    [
        ("export PYTHONPATH=${PYTHONPATH:-src}", None, True),
        ("export PYTHONPATH=$PYTHONPATH:src", None, True),
        ("export PYTHONPATH=$PYTHONPATH:src", "lib", False),
        ("torchrun train.py", None, False),
    ],
)
def test_a_script_that_relies_on_an_unset_path(tmp_path, monkeypatch, line, given, notices):
    monkeypatch.setenv("PYTHONPATH", given or "")
    (tmp_path / "launch.sh").write_text(line)
    assert would_notice_hook(["bash", str(tmp_path / "launch.sh")]) is notices
    assert would_notice_hook(["bash", "-c", line]) is notices


@pytest.mark.parametrize(
    ("line", "notices"),
    [
        ("source jobs/paths", True),
        ('cd "$(dirname "$0")" && . ./paths', True),
        ('source "$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)/paths"', True),
        ("if true; then source ${ROOT}/jobs/paths; fi", True),
        ("srun bash jobs/inner.sh", True),
        ("source $CHOSEN_LATER", True),
        ("source jobs/harmless.sh", False),
        ("# source jobs/paths", False),
        ("source $(conda info --base)/etc/profile.d/conda.sh; source activate ml", False),
        ("[ -f gone.sh ] && source gone.sh; bash jobs/launch.sh", False),
    ],
)
def test_the_files_that_a_script_sources_or_runs(tmp_path, monkeypatch, line, notices):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.chdir(tmp_path)
    (jobs := tmp_path / "jobs").mkdir()
    (jobs / "paths").write_text("export PYTHONPATH=${PYTHONPATH:-src}")
    (jobs / "inner.sh").write_text("source jobs/paths")
    (jobs / "harmless.sh").write_text("export PYTHONPATH=src")
    (jobs / "launch.sh").write_text(f"{line}\npython train.py")
    assert would_notice_hook(["bash", "jobs/launch.sh"]) is notices


def test_a_python_launcher_keeps_its_default_path(envdoc, tmp_path):
    (tmp_path / "go.py").write_text("import os; print(os.environ.setdefault('PYTHONPATH', 'src'))")
    assert envdoc("run", "--", sys.executable, "go.py").stdout == "src\n"
