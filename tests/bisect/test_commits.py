import pytest
from support.project import culprits, snapshot
from support.upstream import Upstream

from envdoc.bisect.repository import Repository, RepositoryError
from envdoc.trial.index.version_range import names_revisions


@pytest.fixture
def upstream(tmp_path, monkeypatch):
    monkeypatch.setenv("ENVDOC_CACHE_DIR", str(tmp_path / ".cache"))
    return Upstream(tmp_path / "upstream")


@pytest.mark.parametrize("folder", ["", pytest.param("libs/demo", marks=pytest.mark.slow)])
def test_from_the_release_to_its_commit(index, project, tmp_path, folder):
    upstream = Upstream(tmp_path / "upstream", folder)
    upstream.git("tag", "v2.0")
    index.add("demo", "1.0", files={"demo/api.py": "def train(): pass"})
    index.add("demo", "2.0", files={"demo/api.py": ""})
    project.write("repro.py", "from demo.api import train")
    untouched = snapshot(upstream.root)
    answer = project.bisect("demo", "1..2", "--repo", upstream.package)
    commit = f"demo {upstream.before} -> {upstream.guilty}"
    assert culprits(answer) == ["demo 1.0 -> 2.0", commit], answer["notes"]
    assert answer["culprits"][1]["failing"]["title"] == "Drop train"
    assert snapshot(upstream.root) == untouched


@pytest.mark.slow
def test_a_break_that_is_not_released_is_found_from_a_shallow_clone(upstream, project):
    clone = upstream.clone("--depth=1")
    project.write("repro.py", "from demo.api import train")
    project.write("demo/api.py", "def train(): 'a checkout that would hide each commit'")
    project.write("demo/__init__.py", "")
    untouched = snapshot(clone)
    answer = project.bisect("demo", "1.0..main", "--repo", clone)
    assert culprits(answer) == [f"demo {upstream.before} -> {upstream.guilty}"], answer["notes"]
    assert answer["summary"] == f"demo commit {upstream.guilty[:10]} broke it."
    assert answer["culprits"][0]["why"]["clues"]
    assert (answer["boundaries"], snapshot(clone)) == ([], untouched)


@pytest.mark.slow
def test_the_ends_of_a_range_of_commits(upstream, project):
    def listed(span):
        repo = upstream.root.as_uri()
        return project.envdoc("bisect", "demo", span, "--repo", repo, "--dry-run")

    for span in (f"{upstream.start[:8]}..{upstream.tip[:8]}", "..main", "main~4..", "v1.0..HEAD"):
        labels = [line.split()[0] for line in listed(span).stdout.splitlines()]
        assert (labels[0], labels[-1]) == (upstream.start, upstream.tip)
    assert "no release, branch, tag or commit `mian`" in listed("1.0..mian").stderr
    assert "the older end comes first" in listed("main..main~2").stderr


@pytest.mark.parametrize("option", ["--depth=1", "--filter=blob:none"])
def test_what_a_clone_lacks_comes_from_its_remote(upstream, option):
    clone = upstream.clone(option)
    untouched = snapshot(clone)
    repository = Repository(str(clone), offline=False, say=print)
    rows = repository.stretch(repository.commit("stable"), repository.commit("main"))
    assert (rows[0][0], rows[-1][0]) == (upstream.start, upstream.tip)
    assert repository.export(upstream.start, "demo", "1.0").endswith(".tar.gz")
    assert snapshot(clone) == untouched


def test_offline_a_shallow_clone_gives_what_it_has_and_is_deepened_later(upstream):
    clone = str(upstream.clone("--depth=2"))
    repository = Repository(clone, offline=True, say=print)
    assert len(repository.stretch(repository.commit("main~1"), repository.commit("main"))) == 2
    with pytest.raises(RepositoryError, match="a shallow clone"):
        repository.stretch(upstream.start, upstream.tip)
    assert len(Repository(clone, offline=False, say=print).stretch("v1.0", upstream.tip)) == 5


def test_which_ranges_name_revisions():
    assert all(map(names_revisions, ["4.57..main", "12a3456..9876543", "..fix/a", "HEAD~5.."]))
    assert not any(map(names_revisions, ["4.42..4.46", "v1..v2", "1...2", "20240101..", "main"]))


@pytest.mark.slow
@pytest.mark.parametrize("values", ["12", "21"])
def test_commits_that_touch_what_ran_are_tried_first(project, tmp_path, values):
    upstream = Upstream(tmp_path / "upstream", "demo")
    code = "def train():\n    return {}\n\n\ndef idle():\n    return {}\n"
    commits = [upstream.commit("Work", api_py=code.format(values[n >= 5], n)) for n in range(33)]
    project.write("repro.py", "import demo.api\nassert demo.api.train() == 1")
    span = f"{commits[0]}..{commits[-1]}"
    answer = project.bisect("demo", span, "repro.py", "--repo", upstream.root)
    assert culprits(answer) == [f"demo {commits[4]} -> {commits[5]}"]
    number = {f"demo {commit[:10]}": n for n, commit in enumerate(commits)}
    tried = [number[trial["label"]] for trial in answer["trials"]]
    assert [n for n in tried if n not in (0, 32)][:2] in ([4, 5], [5, 4])
    assert answer["culprits"][0]["why"]["proved"]


@pytest.mark.slow
def test_what_needs_a_release_does_not_bring_it_in_place_of_a_commit(upstream, index, project):
    index.add("demo", "2.0", files={"demo/api.py": ""})
    index.add("trainer", "1.0", requires=["demo>=2"])  # each commit calls itself 1.5
    project.write("repro.py", "import trainer\nfrom demo.api import train")
    answer = project.bisect("demo", "1.0..main", "--repo", upstream.root, "--with", "trainer")
    assert culprits(answer) == [f"demo {upstream.before} -> {upstream.guilty}"], answer["summary"]
