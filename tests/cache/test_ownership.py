"""envdoc removes only what it can show that it made."""

import errno
import json
import os
import shutil
from pathlib import Path

import pytest
from support.project import snapshot

from envdoc import cache
from envdoc.cache.standalone import eviction
from envdoc.cache.standalone.leases import BOOKS

DIGEST = "0123456789abcdef"
# A scratch folder that the user fills too, with names as near to envdoc's as may be.
MINE = {
    "lock": "pid 41",
    "has-volume": "yes",
    "uv/CACHEDIR.TAG": "",
    "runs/exp1/checkpoint.pt": "weights",
    "runs/slurm-41275093/events.out": "loss",
    "runs/.draft-chapter1/text.md": "words",
    "repositories/mine/train.py": "code",
    f"repositories/{DIGEST}/config": '[core]\nbare = true\n[remote "origin"]',
    f"repositories/commits/mine/{'a' * 40}/1.0/patch.diff": "+1",
    "environments/train/pyvenv.cfg": "home = /usr",
    f"environments/{DIGEST}/pyvenv.cfg": "home = /usr",
    f"packages/mine-1.0-{DIGEST}/setup.py": "setup()",
    "bytecode/model.pyc": "compiled",
    f"caches/{DIGEST}/tokens.bin": "tokens",
    "caches/uv/CACHEDIR.TAG": "",
    "pythons/cpython-3.11.7-linux-x86_64-gnu/BUILD": "20240107",
    f"listings/houses-{DIGEST}.json": '[{"rooms": 3}]',
    "searches/20250101-120000-baseline/best.json": "{}",
    "recordings/run-baseline.json": '{"run": {"loss": 0.1}}',
    "recordings/run-1.json": "{}",
    "snapshots/epoch-3.pt": "weights",
}


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
        os.utime(root / name, (0, 0))  # the first to go, if age decided


def files_in(root):
    paths = (path.relative_to(root) for path in root.rglob("*") if not path.is_dir())
    return {str(path) for path in paths if path.parts[0] != BOOKS}


@pytest.fixture
def old_cache(tmp_path):
    """What 0.1.0 left after a bisect to a commit, a killed search and a failed job.

    The names are as it made them. Deep folders and most files' contents are left out.
    """
    root = tmp_path / ".cache"
    layout = json.loads(Path(__file__).with_name("layout-0.1.0.json").read_text())
    write(root, {name: text for name, text in layout.items() if text is not None})
    for name in layout:
        if layout[name] is None:
            (root / name).mkdir(parents=True)
    return root


def test_a_shared_folder_keeps_all_that_is_the_users(index, project):
    for version, code in (("1.0", "def train(): pass"), ("1.1", "")):
        index.add("demo", version, code)
    project.write("repro.py", "import demo\ndemo.train()")
    write(project.cache, MINE)
    project.env["DOCKER_HOST"] = f"unix://{project.folder}/none"
    project.bisect("demo", "1..1", env={"ENVDOC_CACHE_SIZE": "1K"})
    project.envdoc("run", "--", "false")
    assert "$ false" in project.envdoc("run", "--last").stdout
    project.bisect("demo", "1..1")
    pruned = project.envdoc("cache", "prune")
    assert "cannot show that it made them: " in pruned.stdout
    assert {name: (project.cache / name).read_text() for name in files_in(project.cache)} == MINE


def test_a_cache_of_the_first_release_is_pruned_around_the_users_files(old_cache, envdoc):
    parts = {name.partition("/")[0] for name in files_in(old_cache)}
    assert parts >= {"packages", "environments", "bytecode", "caches", "repositories"}
    assert parts >= {"listings", "runs", "searches", "recordings"}
    mine = {name: text for name, text in MINE.items() if "/" in name}
    write(old_cache, mine)
    assert "recordings" in envdoc("cache").stdout
    assert envdoc("cache", "prune").returncode == 0
    assert files_in(old_cache) == {*mine, "lock"}


def test_a_cache_of_the_first_release_is_bounded(old_cache):
    logs = snapshot(old_cache / "searches")
    eviction.trim(str(old_cache), 1)
    assert {name.partition("/")[0] for name in files_in(old_cache)} == {
        *("searches", "recordings", "lock")
    }
    assert snapshot(old_cache / "searches") == logs  # one is the last answer, and one can resume


def test_a_full_disk_can_be_pruned(old_cache, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "mkdir", refuse)
    monkeypatch.setattr(Path, "mkdir", refuse)
    eviction.prune(str(old_cache))
    assert files_in(old_cache) == {"lock"}


def test_holding_what_was_there_does_not_make_it_envdocs(root):
    write(root, {"pythons/mine/BUILD": "1"})
    with cache.in_use():
        cache.hold("pythons/mine", writing=True)
    assert eviction.prune(str(root)).others == ["pythons/mine"]
    assert files_in(root) == {"pythons/mine/BUILD"}


def test_links_are_never_followed_out(root, make, tmp_path):
    write(tmp_path, {"data/set.bin": "rows", "moved/.envdoc-seal": "", "big disk/mine": "x"})
    (tmp_path / "data").chmod(0o555)
    (root / "packages").symlink_to(tmp_path / "big disk")
    (root / "lock").symlink_to(tmp_path / "nowhere")
    make("packages/demo")
    environment = make("environments/linked", links=[tmp_path / "data"])
    replaced = make("environments/replaced")
    shutil.rmtree(replaced)
    for link in (replaced, root / "environments" / DIGEST):
        link.symlink_to(tmp_path / "moved")
    environment.chmod(0o555)
    eviction.prune(str(root))
    assert sorted(os.listdir(root / "environments")) == [DIGEST, "replaced"]
    assert os.listdir(tmp_path / "big disk") == ["mine"]
    assert files_in(tmp_path) >= {"data/set.bin", "moved/.envdoc-seal"}
    assert (tmp_path / "data").stat().st_mode & 0o777 == 0o555
    assert not (tmp_path / "nowhere").exists()


@pytest.mark.parametrize("text", ["\0\0", "[1]", '{"a": 1}', '[["../mine"], ["runs/../../mine"]]'])
def test_a_damaged_ledger_costs_no_file(old_cache, tmp_path, text):
    write(tmp_path, {"mine": "precious", f".cache/{BOOKS}/entries": text})
    eviction.prune(str(old_cache))
    assert (files_in(old_cache), (tmp_path / "mine").exists()) == ({"lock"}, True)


def test_only_envdocs_oldest_recordings_make_room(root, envdoc):
    envdoc("run", "--", "false")
    [first] = root.glob("recordings/*")
    mine = {f"recordings/run-seed000{n}.json": "{}" for n in range(10)}
    write(root, mine | {f"recordings/run-{n:08}.json": first.read_text() for n in range(25)})
    envdoc("run", "--", "false")
    assert files_in(root) >= {*mine, f"recordings/{first.name}"}
    assert len(files_in(root)) == len(mine) + 20
