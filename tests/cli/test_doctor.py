import json
import venv

import pytest

OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB\n"


def ids(done):
    return [finding["id"] for finding in json.loads(done.stdout)["findings"]]


@pytest.fixture
def doctor(envdoc, tmp_path):
    """Each keyword is a file to write and pass; `_` in its name stands for a dot."""

    def run(*arguments, env=None, **files):
        for name, text in files.items():
            (tmp_path / name.replace("_", ".")).write_text(text, encoding="utf-8")
        names = [name.replace("_", ".") for name in files]
        return envdoc("doctor", *names, *arguments, "--format", "json", env=env)

    return run


@pytest.fixture
def site(tmp_path):
    venv.create(tmp_path / "env", symlinks=True)
    return next((tmp_path / "env").glob("lib/*/site-packages"))


def test_a_log_on_standard_input(envdoc):
    done = envdoc("doctor", "-", input=OOM)
    assert done.returncode == 1
    assert done.stdout.startswith("error: The GPU ran out of memory\n  gpu-oom, certain\n")


def test_a_log_is_not_mixed_with_this_machine(doctor):
    done = doctor(train_log="all is well\n", env={"LD_PRELOAD": "/nowhere/libgone.so"})
    report = json.loads(done.stdout)
    assert (done.returncode, report["schema"], ids(done)) == (0, 1, ["no-known-cause"])
    assert report["fingerprint"] == {"python": {"version": None}, "packages": [], "host": {}}


def test_a_log_a_freeze_and_a_config_together(doctor):
    done = doctor(
        train_log="RuntimeError: CUDA error: an illegal memory access was encountered\n",
        freeze_txt="axolotl==0.4.1\ntransformers==4.45.2\ntorch==2.4.1\n",
        config_yml="sample_packing: true\ntrust_remote_code: true\n",
    )
    assert ids(done) == ["axolotl-packing-remote-code"]


def test_progress_in_one_file_does_not_make_anothers_error_harmless(doctor):
    done = doctor(
        dmesg_txt="NVRM: Xid (PCI:0000:01:00): 79, GPU has fallen off the bus.\n",
        train_log="loss: 1.0\n" * 9 + "RuntimeError: CUDA error: unspecified launch failure\n",
    )
    assert (done.returncode, ids(done)) == (1, ["gpu-hardware-fault"])


@pytest.mark.parametrize("saved", ["report.json", "report.md"])
def test_a_saved_report_gives_its_findings_again(envdoc, doctor, site, tmp_path, saved):
    (tmp_path / "train.log").write_text(
        "x.c:1: fatal error: Python.h: No such file or directory\n"
        + "compiling\n" * 100
        + "RuntimeError: Error building extension 'cpu_adam'\n"
    )
    envdoc("report", "--quick", "--python", "env", "--log", "train.log", "-o", saved)
    assert ids(doctor(saved))[0] == "python-headers-missing"


@pytest.mark.parametrize("saved", ["run.json", "run.md"])
def test_what_run_measured_is_kept(envdoc, doctor, saved):
    envdoc("run", "-o", saved, "--", "sh", "-c", "kill -SEGV $$")
    assert ids(doctor(saved))[0] == "native-crash"


def test_a_runs_own_findings_can_be_ignored(envdoc, doctor):
    envdoc("run", "-o", "run.md", "--", "sh", "-c", "kill -TERM $$")
    assert ids(doctor("run.md"))[0] == "killed-from-outside"
    ignored = "killed-from-outside,memory-growth,recording-unfinished,still-running"
    assert "killed-from-outside" not in ids(doctor("run.md", "--ignore", ignored))


def test_a_live_environment_is_healthy_until_its_torch_breaks(doctor, site):
    assert doctor("--python", "env").returncode == 0
    (site / "torch.py").write_text("raise ImportError('x.so: undefined symbol: iJIT_NotifyEvent')")
    (site / "torch-2.1.0.dist-info").mkdir()
    (site / "torch-2.1.0.dist-info/METADATA").write_text("Name: torch\nVersion: 2.1.0\n")

    done = doctor("env")

    assert (done.returncode, ids(done)[0]) == (1, "mkl-too-new")


@pytest.mark.parametrize("format", ["text", "markdown", "json"])
def test_secrets_and_names_are_removed(envdoc, format):
    log = "OSError: [Errno 28] No space left on device: /home/odile/x https://me:hunter22@host.org/"
    shown = envdoc("doctor", "-", "--format", format, input=log).stdout
    assert "No space left" in shown
    assert "hunter22" not in shown
    assert "odile" not in shown


def test_rules_are_listed_and_ignored_by_id(envdoc, doctor):
    assert "gpu-oom " in envdoc("doctor", "--list-rules").stdout
    done = doctor("--ignore", "gpu-oom", train_log=OOM)
    assert (done.returncode, ids(done)) == (0, ["no-known-cause"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["gone.log"], "cannot read `gone.log`"),
        (["-"], "`standard input` is empty"),
        (["binary"], "`binary` is not text"),
        (["--ignore", "gpu-om"], "did you mean `gpu-oom`"),
        (["binary", "-o", "binary"], "would overwrite"),
    ],
)
def test_bad_input(envdoc, tmp_path, arguments, message):
    (tmp_path / "binary").write_bytes(bytes(999))
    done = envdoc("doctor", *arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


def test_an_earlier_run_is_not_blamed_beside_other_files(doctor):
    def run(error):
        frame = '  File "/job/train.py", line 3, in <module>\n    step(batch)\n'
        return f"Loading the model from disk\nTraceback (most recent call last):\n{frame}{error}"

    log = run(OOM) + "Loading the model from disk\n100%|##########| 4/4\n" + "loss: 1.0\n" * 9
    done = doctor(train_log=log, freeze_txt="numpy==1.26.4\nsix==1.16.0\ntorch==2.4.1\n")
    assert (done.returncode, ids(done)) == (0, ["no-known-cause"])
    assert "`train.log` holds several runs" in done.stderr
