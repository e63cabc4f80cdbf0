import json
import os
import shutil
import signal
import subprocess

import pytest
from support.matrix import run_matrix, verdicts
from support.project import culprits, wait_until

from envdoc.errors import EnvdocError
from envdoc.trial.schedulers import slurm_node
from envdoc.trial.schedulers.slurm import limit_reached, sbatch_options

# The first run to start says which job it is, and then waits to be killed.
VICTIM = """
    import os, signal, sys, time
    {on_signal}
    time.sleep(60 * ({number} == 1))
    {check}
"""


def slurm_says(*words):
    return subprocess.run(words, capture_output=True, text=True).stdout.strip()


@pytest.fixture(scope="session")
def slurm(require):
    """Only the Slurm that containers/slurm.sh starts: these tests take its node down."""
    is_ours = "envdoc-slurm" in os.path.realpath("/etc/slurm/slurm.conf")
    is_up = is_ours and "SLURM_CONF" not in os.environ and shutil.which("scontrol")
    require(is_up and "UP" in slurm_says("scontrol", "ping"), "needs `containers/slurm.sh start`")


@pytest.fixture
def start_victim(slurm, project, counter):
    started = []

    def start_victim(*arguments, check="", on_signal=""):
        number = counter.tell("os.environ.get('SLURM_JOB_ID')")
        project.write("repro.py", VICTIM.format(number=number, check=check, on_signal=on_signal))
        started.append(project.start(*arguments, "--slurm", "--format=json"))
        wait_until(lambda: counter.told)
        return started[-1], counter.told[0]

    yield start_victim
    for process in started:
        if process.poll() is None:
            process.terminate()
            process.communicate()


def cancel(job):
    slurm_says("scancel", job)


def terminate(job):
    slurm_says("scancel", "--full", "--signal=TERM", job)


def preempt(job):
    slurm_says("sbatch", "-p", "urgent", "--exclusive", "-o", os.devnull, "--wrap", "true")


def lose_node(job):
    slurm_says("scontrol", "update", "nodename=localhost", "state=down", "reason=test")
    slurm_says("scontrol", "update", "nodename=localhost", "state=resume")


@pytest.mark.slurm
@pytest.mark.slow
@pytest.mark.parametrize("mishap", [cancel, terminate, preempt, lose_node])
def test_a_matrix_outlives_a_lost_job(project, index, start_victim, mishap):
    index.add("lib", "1.0", "ok = 1")
    index.add("lib", "2.0")
    project.write("m.toml", 'axes.lib = "1..2"')
    process, job = start_victim("matrix", "m.toml", check="import lib; lib.ok")
    mishap(job)
    out, err = process.communicate(timeout=200)
    assert verdicts(json.loads(out)) == {"1.0": "pass", "2.0": "fail"}
    assert f"Slurm job {job} " in err


@pytest.mark.slurm
@pytest.mark.slow
def test_a_repro_that_leaves_politely_on_sigterm_has_not_passed(project, start_victim):
    project.write("m.toml", "axes.env.N = 1")
    polite = "signal.signal(signal.SIGTERM, lambda *_: os._exit(0))"
    process, job = start_victim("matrix", "m.toml", check="1 / 0", on_signal=polite)
    cancel(job)
    assert verdicts(json.loads(process.communicate(timeout=100)[0])) == {"1": "fail"}


@pytest.mark.slurm
@pytest.mark.slow
def test_a_bisect_outlives_a_killed_job(project, index, start_victim):
    for minor in range(8):
        index.add("lib", f"1.{minor}", "ok = 1" * (minor < 5))
    # A cluster's module reaches the node too, where envdoc must stay clear of it.
    project.env["PYTHONPATH"] = str(project.write("module/submitit.py", "1 / 0").parent)
    arguments = ("bisect", "lib", "1.0..1.7", "repro.py", "--jobs", "3")
    process, job = start_victim(*arguments, check="import lib; lib.ok")
    cancel(job)
    out, err = process.communicate(timeout=200)
    assert culprits(json.loads(out)) == ["lib 1.4 -> 1.5"]
    assert "submitted again" in err


@pytest.mark.slurm
@pytest.mark.slow
def test_ctrl_c_cancels_the_jobs_and_no_file_holds_a_secret(project, start_victim):
    project.write("m.toml", "axes.env.N = [1, 2]")
    options = ("--jobs=2", "--slurm-option=exclusive", "--env=API_KEY=hunter2hunter2")
    process, job = start_victim("matrix", "m.toml", *options)
    name = slurm_says("squeue", "-h", "-j", job, "-o", "%j")
    listing = ("squeue", "-h", "--name", name, "--states=pending,running")
    wait_until(lambda: len(slurm_says(*listing).splitlines()) == 2)
    files = [path for path in (project.cache / "runs").rglob("*") if path.is_file()]
    assert any(path.suffix == ".pkl" for path in files)
    assert not any(b"hunter2" in path.read_bytes() for path in files)
    os.killpg(process.pid, signal.SIGINT)
    process.communicate(timeout=30)
    assert (process.returncode, slurm_says(*listing)) == (130, "")
    assert not list(project.cache.glob("runs/slurm-*"))


@pytest.mark.slurm
@pytest.mark.slow
def test_the_jobs_end_though_envdoc_is_killed(project, start_victim):
    project.write("m.toml", "axes.env.N = [1]")
    process, job = start_victim("matrix", "m.toml")
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate(timeout=30)
    wait_until(lambda: not slurm_says("squeue", "-h", "-j", job, "--states=running"), 20)


@pytest.mark.slurm
@pytest.mark.slow
def test_a_rerun_is_isolated_and_guarded_on_a_node(slurm, project, index):
    index.add("lib", "1.0", "ok = 1")
    index.add("lib", "2.0")
    project.write("last.pt", "weights")
    project.write(
        "repro.py", "import os, lib; os.remove('last.pt'); lib.ok; os.system('scancel 0')"
    )
    answer = project.bisect("lib", "1..2", "--slurm", "--pass-at=slurm")
    command = f"srun {answer['culprits'][0]['passing']['rerun']}"
    done = subprocess.run(command, shell=True, cwd=project.folder, capture_output=True, text=True)
    assert (done.returncode, "about to run `scancel 0`" in done.stderr) == (0, True), done.stderr
    assert (project.folder / "last.pt").exists()


@pytest.mark.slurm
@pytest.mark.slow
def test_slurms_own_limits_are_named_and_are_no_verdict(slurm, project):
    project.write(
        "repro.py",
        """
        import os, time
        held = b"x" * (int(os.environ["MIB"]) << 20)
        time.sleep(300)
        """,
    )
    limits = ("--slurm-mem=200M", "--slurm-time=1m", "--jobs=2")
    slow, large = run_matrix(project, "axes.env.MIB = [1, 400]", *limits)["cells"]
    assert "time limit" in slow["reason"]
    assert "memory limit" in large["reason"]


@pytest.mark.slurm
@pytest.mark.slow
@pytest.mark.parametrize(
    ("option", "said"),
    [
        ("--slurm-partition=absent", "Slurm refused the job: invalid partition"),
        ("--slurm-gpus=1", "Slurm refused the job: Invalid generic resource"),
        ("--slurm-time=2h", "Slurm will not start the job: PartitionTimeLimit"),
    ],
)
def test_a_job_that_cannot_run_is_an_error(slurm, project, option, said):
    project.write("m.toml", 'command = "true"\naxes.env.N = 1')
    done = project.envdoc("matrix", "m.toml", option)
    assert done.returncode == 2
    assert said in done.stderr


def test_sbatch_options():
    named = {"time": "90s", "mem": None}
    given = sbatch_options(named, ["--constraint=a100|h100", "exclusive"])
    assert given == {"time": "2", "constraint": "a100|h100", "exclusive": True}
    assert sbatch_options({"time": "1-12:00:00"}, []) == {"time": "1-12:00:00"}


@pytest.mark.parametrize(
    ("named", "others", "said"),
    [
        ({"time": "30"}, [], "needs a unit"),
        ({}, ["-N 2"], "not a long option"),
        ({}, ["output=x"], "sets sbatch's `--output` itself"),
        ({"partition": "a\nb"}, [], "one line"),
    ],
)
def test_bad_sbatch_options(named, others, said):
    with pytest.raises(EnvdocError, match=said):
        sbatch_options(named, others)


def test_a_cgroups_kill_is_the_memory_limit():
    assert "memory limit" in limit_reached("OUT_OF_MEMORY", "")
    assert "memory limit" in limit_reached("COMPLETED", "error: Detected 1 oom_kill event in")
    assert limit_reached("CANCELLED", "error: *** JOB 7 ON n1 CANCELLED AT 12:00 ***") is None


def test_no_slurm(project):
    project.write("m.toml", 'command = "true"\naxes.env.N = 1')
    done = project.envdoc("matrix", "m.toml", "--slurm", env={"PATH": str(project.python.parent)})
    assert (done.returncode, "needs sbatch" in done.stderr) == (2, True)


def test_a_result_crosses_the_shared_disk_sealed_and_arrives_true():
    ran = {"ended": {"output": "KeyError: 'hunter2hunter2' \udcff"}}
    sealed = slurm_node.seal(ran, "key")
    assert (b"hunter2" in sealed, slurm_node.unseal(sealed, "key")) == (False, ran)


@pytest.mark.slurm
@pytest.mark.slow
def test_a_bisect_in_an_image_outlives_a_killed_job(project, index, engine, start_victim):
    for minor in range(4):
        index.add("lib", f"1.{minor}", "ok = 1" * (minor < 2))
    check = "import six, lib; assert not os.path.exists('/etc/slurm'); lib.ok"
    process, job = start_victim("bisect", "lib", "1.0..1.3", *engine.options, check=check)
    cancel(job)
    out, err = process.communicate(timeout=200)
    assert "submitted again" in err
    answer = json.loads(out)
    assert culprits(answer) == ["lib 1.1 -> 1.2"]
    rerun = answer["culprits"][0]["passing"]["rerun"]
    assert subprocess.run(rerun, shell=True, cwd=project.folder).returncode == 0
    # Another node would not have this machine's volume, so the store is in the shared cache.
    assert list(project.cache.glob("caches/envdoc-containers/store/packages/lib-*"))
    wait_until(lambda: not engine.containers(project))
    project.envdoc("cache", "prune")
    assert not list(project.cache.glob("caches/*"))
