"""The command behaves under `envdoc run` as it does alone."""

import contextlib
import fcntl
import json
import os
import signal
import struct
import subprocess
import sys
import termios
import time

import pytest

ENVDOC_RUN = [sys.executable, "-m", "envdoc", "run"]
COUNT_SIGNALS = """
import signal, sys, time
got = []
for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
    signal.signal(number, lambda *_: got.append(1))
print("ready", flush=True)
while not got:
    time.sleep(0.01)
time.sleep(0.3)
print("signals:", len(got))
"""


@pytest.fixture
def start(tmp_path):
    started = []

    def start(*arguments, **options):
        started.append(
            subprocess.Popen(
                [*ENVDOC_RUN, *arguments],
                env={**os.environ, "ENVDOC_CACHE_DIR": str(tmp_path / ".cache")},
                cwd=tmp_path,
                start_new_session=True,
                **{"stdout": subprocess.PIPE, **options},
            )
        )
        return started[-1]

    yield start
    for process in started:
        with process, contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def python(script):
    return ("--", sys.executable, "-c", script)


def test_a_healthy_run_adds_nothing_and_keeps_nothing(envdoc, tmp_path):
    result = envdoc("run", "--", "sh", "-c", "cat; echo err >&2", input="in")
    assert (result.returncode, result.stdout, result.stderr) == (0, "in", "err\n")
    assert not list((tmp_path / ".cache").rglob("*.json"))


def test_bytes_and_exit_code_pass_through(start):
    script = "import sys; sys.stdout.buffer.write(bytes(range(256)) * 9000); sys.exit(7)"
    process = start("--format", "json", *python(script), stderr=subprocess.PIPE)
    out, err = process.communicate()
    assert (process.returncode, out) == (7, bytes(range(256)) * 9000)
    assert json.loads(err)["run"]["returncode"] == 7


def test_streams_that_share_a_destination_keep_their_order(start):
    script = "import os\nfor i in range(500): os.write(1 + i % 2, b'%d ' % i)"
    out, _ = start(*python(script), stderr=subprocess.STDOUT).communicate()
    assert list(map(int, out.split())) == list(range(500))


def test_inherited_descriptors_reach_the_command(start, tmp_path):
    with open(tmp_path / "extra", "w") as extra:
        start(
            *python(f"import os; os.write({extra.fileno()}, b'x')"), pass_fds=[extra.fileno()]
        ).wait()
    assert (tmp_path / "extra").read_text() == "x"


@pytest.mark.parametrize(
    ("send", "number"),
    [(os.kill, signal.SIGTERM), (os.kill, signal.SIGUSR1), (os.killpg, signal.SIGTERM)],
)
def test_a_signal_arrives_once(start, send, number):
    process = start(*python(COUNT_SIGNALS))
    process.stdout.readline()
    send(process.pid, number)
    assert process.communicate()[0] == b"signals: 1\n"
    assert process.returncode == 0


def test_a_terminal_stays_a_terminal(start):
    script = (
        "import os; print(*map(os.isatty, range(3)), os.get_terminal_size().columns)"
        f"{COUNT_SIGNALS}print(os.get_terminal_size().columns)"
    )
    keyboard, terminal = os.openpty()

    def resize(columns):
        fcntl.ioctl(keyboard, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))

    resize(77)
    process = start(
        *python(script),
        **dict.fromkeys(("stdin", "stdout", "stderr"), terminal),
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    )
    os.close(terminal)
    with open(keyboard, "rb") as screen:
        assert screen.readline() == b"True True True 77\r\n"
        screen.readline()
        resize(123)
        os.write(keyboard, b"\x03")
        assert screen.readline().endswith(b"signals: 1\r\n")
        assert screen.readline() == b"123\r\n"
        assert process.wait() == 0


def test_a_reader_that_leaves_ends_the_writer(start):
    process = start("--", "yes")
    process.stdout.readline()
    process.stdout.close()
    assert process.wait(30) == -signal.SIGPIPE


def test_a_background_process_is_neither_waited_for_nor_cut_off(start):
    process = start("--", "sh", "-c", "exec 3<&0; (read line <&3; echo $line) &", stdin=-1)
    assert process.wait(30) == 0
    assert process.communicate(b"late\n")[0] == b"late\n"


def test_the_recording_and_the_command_outlive_envdoc(start, envdoc, tmp_path):
    process = start("-o", "run.json", "sh", "-c", "echo step 1; cat", stdin=subprocess.PIPE)
    deadline = time.monotonic() + 60
    while not (tmp_path / "run.json").exists() and time.monotonic() < deadline:
        time.sleep(0.05)
    process.kill()
    process.wait()
    assert process.communicate(b"step 2\n")[0] == b"step 1\nstep 2\n"
    for text in (
        (tmp_path / "run.json").read_text(),
        envdoc("run", "--last", "--format=json").stdout,
    ):
        report = json.loads(text)
        assert report["findings"][0]["id"] == "recording-unfinished"
        assert report["log_excerpt"] == "step 1"
        assert report["run"]["series"]["tree"]


def test_a_failure_can_be_reported_later_without_its_secrets(envdoc, tmp_path):
    script = "import os, time; print(os.environ['HF_TOKEN']); time.sleep(0.3); 1 / 0"
    secret = {"HF_TOKEN": "abracadabra7"}
    failed = envdoc("run", *python(script), "--api-key", "opensesame", env=secret)
    assert failed.returncode == 1
    assert "ZeroDivisionError" in failed.stderr.partition("exited with code 1")[2]
    [recording] = (tmp_path / ".cache").rglob("run-*.json")
    assert recording.stat().st_mode & 0o077 == 0
    assert envdoc("run", "--recording", recording, "-o", "run.md").returncode == 0
    markdown = (tmp_path / "run.md").read_text()
    assert "exited with code 1" in markdown
    assert "msgspec" in markdown
    assert "opensesame" not in markdown
    assert "abracadabra7" not in markdown


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "give one of"),
        (["--last", "true"], "give one of"),
        (["no-such-program"], "cannot run `no-such-program`"),
        (["--last"], "there is no recording"),
        (["--recording", __file__], "is not a recording"),
        (["-o", "missing/run.md", "echo", "ran"], "cannot write"),
    ],
)
def test_bad_usage(envdoc, arguments, message):
    result = envdoc("run", *arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr


def test_the_fingerprint_is_of_what_the_command_really_had(envdoc, tmp_path):
    metadata = tmp_path / "extra" / "local_only-1.0.dist-info" / "METADATA"
    metadata.parent.mkdir(parents=True)
    metadata.write_text("Name: local-only\nVersion: 1.0\n")
    launch = f'PYTHONPATH={tmp_path}/extra exec {sys.executable} -c "import time; time.sleep(0.6)"'
    result = envdoc("run", "--format=json", "--", "sh", "-c", launch)
    packages = json.loads(result.stderr)["fingerprint"]["packages"]
    assert "local-only" in [package["name"] for package in packages]


def test_the_chart_fits_a_narrow_terminal(envdoc):
    shown = envdoc("run", "--", "false", env={"COLUMNS": "60"}).stderr
    assert max(len(line) for line in shown.splitlines() if " peak " in line) <= 60


def last_report(envdoc):
    return json.loads(envdoc("run", "--last", "--format=json").stdout)


@pytest.mark.parametrize("mode", ["w", "a"])
def test_a_log_file_is_read_back_from_where_the_job_began(start, envdoc, tmp_path, mode):
    with open(tmp_path / "log", mode) as log:
        print("RuntimeError: CUDA out of memory", file=log, flush=True)
        assert start(*python("print('step 1', flush=True); 1 / 0"), stdout=log, stderr=log).wait()
    report = last_report(envdoc)
    assert report["root_error"]["type"] == "ZeroDivisionError"
    assert report["log_excerpt"].startswith("step 1\n")
    assert not report["run"]["log_is_shared"]


def test_an_error_in_a_shared_log_is_not_surely_this_jobs(start, envdoc, tmp_path):
    other = "cat go; echo torch.OutOfMemoryError: CUDA out of memory.; echo >back; exec cat"
    os.mkfifo(tmp_path / "go")
    os.mkfifo(tmp_path / "back")
    with (
        open(tmp_path / "log", "w") as log,
        subprocess.Popen(["sh", "-c", other], cwd=tmp_path, stdin=subprocess.PIPE, stdout=log),
    ):
        start("sh", "-c", "echo >go; cat back; sleep 0.5; exit 1", stdout=log, stderr=log).wait()
    findings = {each["id"]: each["confidence"] for each in last_report(envdoc)["findings"]}
    assert findings["gpu-oom"] == "possible"


def test_a_full_log_disk_is_named_though_the_error_was_lost(envdoc, tmp_path, require):
    can_mount = not subprocess.run(["unshare", "-Urm", "true"], capture_output=True).returncode
    require(can_mount, "needs user namespaces")
    script = 'mkdir disk; mount -t tmpfs -o size=64k none disk; exec "$@" >disk/log 2>&1'
    done = subprocess.run(
        ["unshare", "-Urm", "sh", "-ec", script, "sh", *ENVDOC_RUN, "-o", "run.json", "yes"],
        cwd=tmp_path,
        env={**os.environ, "ENVDOC_CACHE_DIR": "disk/cache"},
    )
    first = json.loads((tmp_path / "run.json").read_text())["findings"][0]
    assert (done.returncode, first["id"], first["severity"]) == (1, "disk-full", "error")


def test_a_flood_of_small_writes_arrives_whole(start):
    script = "import os\nfor i in range(200_000): os.write(1, b'%d\\n' % i)"
    out, _ = start(*python(script)).communicate()
    assert list(map(int, out.split())) == list(range(200_000))


def test_secrets_that_only_the_job_had_stay_out_of_a_later_report(envdoc, tmp_path):
    (tmp_path / "job.py").write_text(
        "import os, time; print(*map(os.getenv, ('DB_PASSWORD', 'S3_SECRET'))); time.sleep(1); 1/0"
    )
    (tmp_path / "job.sh").write_text(f"export S3_SECRET=hunter2-inner; {sys.executable} job.py")
    envdoc("run", "-o", "now.md", "sh", "job.sh", env={"DB_PASSWORD": "hunter2-outer"})
    envdoc("run", "--last", "-o", "later.md")
    for name in ("now.md", "later.md"):
        report = (tmp_path / name).read_text()
        assert "<redacted> <redacted>" in report
        assert "hunter2" not in report


def test_the_report_does_not_replace_the_script(envdoc, tmp_path):
    (tmp_path / "job.sh").write_text("true")
    assert envdoc("run", "-o", "job.sh", "sh", "job.sh").returncode == 2
    assert (tmp_path / "job.sh").read_text() == "true"


def test_modes_set_through_the_output_reach_the_keyboard(start):
    script = (
        "import curses, os; os.environ['TERM'] = 'xterm'\n"
        "print('got', curses.wrapper(lambda screen: screen.addstr('ready') or screen.getkey()))"
    )
    keyboard, terminal = os.openpty()
    before = termios.tcgetattr(terminal)
    process = start(*python(script), **dict.fromkeys(("stdin", "stdout", "stderr"), terminal))
    shown = b""
    while b"ready" not in shown:
        shown += os.read(keyboard, 4096)
    os.write(keyboard, b"q")
    assert process.wait(20) == 0
    assert b"got q" in os.read(keyboard, 4096)
    assert termios.tcgetattr(terminal) == before
    os.close(terminal)
    os.close(keyboard)
