"""Each kind of view, on the real kernel."""

import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from support import in_view
from support.project import snapshot

MODES = ("root", "user", "no namespaces")
PERL = "perl -e"  # its rename and link are the bare system calls


@pytest.fixture
def disk(request):
    """Not in pytest's own folder, which another user cannot enter."""
    folder = Path(tempfile.mkdtemp(prefix=getattr(request, "param", "view, a:b ")))
    files = {
        "project/train.py": "code",
        "project/out/checkpoint-2/weights": "a week",
        "project/data/big": "x" * (2 << 20),
        "home/.cache/toy/prepared": "rows",
        "home/.cache/huggingface/hub/model": "weights",
        "elsewhere/results/old": "old",
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    (folder / "project/linked").symlink_to(folder / "elsewhere/results")
    (folder / "cache").mkdir()
    folder.chmod(0o755)  # it stays root's, as /scratch or /home is
    for path in folder.rglob("*") if os.getuid() == 0 else ():
        os.lchown(path, in_view.USER, in_view.GROUP)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def run(disk, require):
    def run(mode, script, *words, before=""):
        require(os.getuid() == 0 or not (before or mode == "root"), "needs root")
        command = [sys.executable, in_view.__file__, mode, str(disk), script, *map(str, words)]
        if before:
            command = ["unshare", "-m", "sh", "-ec", f"{before}; exec {shlex.join(command)}"]
        done = subprocess.run(command, capture_output=True, text=True, cwd=disk, timeout=120)
        assert not done.stderr
        ran = json.loads(done.stdout)
        require(mode == "no namespaces" or ran["kind"] == "overlay", "needs user namespaces")
        return ran

    return run


def users_files(disk):
    return [snapshot(disk / name) for name in ("project", "home", "elsewhere")]


@pytest.mark.parametrize("mode", MODES)
def test_a_run_sees_its_own_writes_and_leaves_nothing(run, disk, mode):
    script = f"""
        cat out/checkpoint-2/weights ~/.cache/toy/prepared
        {PERL} 'rename "out/checkpoint-2", "out/old" or die $!'
        cat out/old/weights; rm -r out/old; mkdir out/checkpoint-4; echo new >out/checkpoint-4/w
        echo more >>data/big; tail -c 5 data/big; chmod 600 train.py; touch train.py
        {PERL} 'link "train.py", "twin" or die $!'; echo edit >>twin
        rm ~/.cache/toy/prepared; mkdir -p ~/.config/toy; echo 1 >~/.config/toy/a
        {PERL} 'rename "$ENV{{HOME}}/.config/toy/a", "a" or die $!'
        echo b >linked/old; cat ../elsewhere/results/old; (cd ~/.cache/toy; touch c)
        made=$(mktemp -d); echo $made; touch $made/d /dev/shm/$(basename $made); ls out; id -u
    """
    before, mode_before = users_files(disk), (disk / "project/train.py").stat()
    ran = run(mode, script)
    assert ran["exit"] == 0, ran
    *seen, made, listed, user = ran["output"].splitlines()
    assert seen == ["a weekrowsa weekmore", "b"]
    assert listed == "checkpoint-4"
    assert int(user) == (in_view.USER if mode != "root" and os.getuid() == 0 else os.getuid())
    assert users_files(disk) == before
    assert (disk / "project/train.py").stat()[:4] == mode_before[:4]
    assert not os.path.exists(made)
    assert not os.path.exists(f"/dev/shm/{os.path.basename(made)}")
    assert not os.listdir(disk / "cache/runs")
    assert (disk / "cache/kept/out/checkpoint-4/w").read_text() == "new\n"
    assert not (disk / "cache/kept/data").exists()  # it is over the bound


@pytest.mark.parametrize("mode", MODES)
def test_downloads_are_shared(run, disk, mode):
    script = "cd ~/.cache; echo 1 >huggingface/hub/new; cat torch/hub/a || echo 2 >torch/hub/a"
    assert run(mode, script)["exit"] == 0
    assert (disk / "home/.cache/huggingface/hub/new").exists()
    assert not (disk / "home/.cache/torch").exists()
    assert run(mode, script)["output"] == "2\n"


@pytest.mark.parametrize("mode", MODES)
def test_a_folder_named_in_full(run, disk, mode):
    results = disk / "elsewhere/results"
    before = users_files(disk)
    ran = run(mode, f"rm {shlex.quote(str(results / 'old'))}; ls linked")
    if mode == "no namespaces":
        assert ran["forbidden"] == str(results / "old")
    else:
        assert (ran["exit"], ran["output"]) == (0, "")
    assert users_files(disk) == before


def test_without_namespaces_an_argument_leads_to_a_copy(run, disk):
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        ran = run("no namespaces", 'touch "${1#*=}/a"; ls -d "${1#*=}"/*', f"--out={folder}")
        assert (ran["output"], os.listdir(folder)) == (f"{folder}/a\n", [])


@pytest.mark.parametrize("disk", ["view"], indirect=True)
@pytest.mark.parametrize("spelling", ["{}", "{}/step-$n", "${{OUT:-{}}}"])
def test_without_namespaces_a_path_in_a_script_leads_to_a_copy(run, spelling, disk):
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        Path(folder, "old").write_text("a week")
        script = f"""
            n=1; out={spelling.format(folder)}; mkdir -p "$out"; echo new >"$out/a"; cat "$out/a"
            cat {folder}/old; rm -f {folder}/old; echo " x{folder} {folder}2" | wc -c
        """
        (disk / "project/run.sh").write_text(script)
        ran = run("no namespaces", "sh -e run.sh")
        assert ran["output"] == f"new\na week{2 * len(folder) + 5}\n"
        assert os.listdir(folder) == ["old"]
    assert (disk / "project/run.sh").read_text() == script
    assert not (disk / "cache/kept/run.sh").exists()


def test_without_namespaces_a_folder_left_in_tmpdir_leads_to_a_copy(run):
    """As pytest's own is, by the run that failed."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        Path(folder, "old").write_text("kept")
        script = 'echo "$TMPDIR"; cd "${TMPDIR:-/tmp}/$1"; cat old; rm -f old; mkdir new; ls'
        ran = run("no namespaces", script, os.path.basename(folder))
        link, seen = ran["output"].splitlines()
        assert (seen, os.listdir(folder)) == ("keptnew", ["old"])
        assert not os.path.lexists(link)


def test_a_path_is_not_changed_to_one_that_needs_quoting(run, disk):
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        (disk / "project/run.sh").write_text(f"touch {folder}/a")
        assert run("no namespaces", "sh run.sh")["forbidden"] == f"{folder}/a"


def test_without_namespaces_a_resolved_path_leads_to_a_copy(run, disk):
    before = users_files(disk)
    ran = run("no namespaces", 'at=$(realpath ~/.cache/toy); rm "$at/prepared"; ls ~/.cache/toy')
    assert (ran["exit"], ran["output"], users_files(disk)) == (0, "", before)


@pytest.mark.parametrize("change", ["chmod 0400, $file", "utime 1, 1, $file"])
@pytest.mark.parametrize("mode", [pytest.param("user", marks=pytest.mark.slow), "no namespaces"])
def test_a_file_is_not_changed_through_a_descriptor_for_reading(run, disk, mode, change):
    before = (disk / "project/data/big").stat()
    ran = run(mode, f"""{PERL} 'open $file, "data/big"; {change} or die $!'""")
    assert "forbidden" in ran if mode == "no namespaces" else ran["exit"] == 0
    assert (disk / "project/data/big").stat().st_ctime_ns == before.st_ctime_ns


def test_a_groups_folder_is_writable_as_it_really_is(run, disk, require):
    require(os.getuid() == 0, "needs root")
    for path in (disk / "elsewhere", *(disk / "elsewhere").rglob("*")):
        os.chown(path, 0, in_view.OTHER_GROUP)
        path.chmod(0o775)
    before = users_files(disk)
    ran = run("user", "touch linked/a; echo er >>linked/old; cat linked/old; ! touch /usr/a ../a")
    assert (ran["exit"], ran["output"].count("Permission denied")) == (0, 2)
    assert ran["output"].startswith("older\n")
    assert users_files(disk) == before


@pytest.mark.parametrize("mode", ["root", "user"])
def test_mounts_inside_the_project(run, disk, mode):
    (disk / "project/mounted").mkdir()
    mounts = (
        "mount --bind elsewhere project/mounted; mount --bind project/data/big project/train.py"
    )
    script = "touch new; rm -r mounted/results out/*; echo 1 >>train.py; tail -c 3 train.py; ls out"
    before = users_files(disk)
    ran = run(mode, script, before=mounts)
    assert (ran["exit"], ran["output"]) == (0, "x1\n")
    assert users_files(disk) == before


@pytest.mark.parametrize("mode", MODES)
def test_a_socket_can_be_reached(run, disk, mode):
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(disk / "s"))
        server.listen()
        (disk / "s").chmod(0o777)
        connect = "IO::Socket::UNIX->new(Peer => q(../s)) or die $!"
        assert run(mode, f"perl -MIO::Socket::UNIX -e '{connect}'")["exit"] == 0


@pytest.mark.parametrize("mode", MODES)
def test_a_disk_that_was_full_for_a_while_is_noticed(run, mode):
    script = "! head -c 40M /dev/zero >huge; sleep 0.5; rm huge"
    assert run(mode, script, before="mount -t tmpfs -o size=32M none cache")["free"] < 1 << 20
