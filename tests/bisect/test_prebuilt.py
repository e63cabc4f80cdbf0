"""Searches of a project's own wheels, on loopback indexes with the real ones' layouts."""

import platform
import re
import sys
from datetime import date, timedelta

import pytest
from support.prebuilt import Bucket, History
from support.project import culprits, snapshot

from envdoc.errors import EnvdocError
from envdoc.fingerprint.flavour import Flavour
from envdoc.trial.index.prebuilt import PrebuiltIndex, layouts, with_url_from
from envdoc.trial.index.settings import IndexSettings
from envdoc.trial.outcome import Untestable

GOOD, BAD = "def train(): pass", "def train(): raise ValueError('shapes differ')"
PYTHON = "cp{}{}".format(*sys.version_info)
OLD_TAG = f"{PYTHON}-{PYTHON}-linux_{platform.machine()}"
START = date(2024, 9, 1)
# By night. Main is renumbered after each cut: 2.5 ships on night 20, and 2.6 on night 40.
CUT_OF_2_5, CUT_OF_2_6, FIRST_LISTED, NIGHTS = 4, 28, 32, 44


@pytest.fixture
def bucket(tmp_path):
    served = Bucket(tmp_path / "bucket")
    yield served
    served.close()


@pytest.fixture
def history(tmp_path):
    return History(tmp_path / "upstream")


@pytest.fixture
def entries(tmp_path, bucket, history, monkeypatch):
    """No test may ask the real indexes."""
    path = tmp_path / "prebuilt.toml"
    path.write_text(
        f'[torch]\nurl = "{bucket.url}/nightly"\nrepository = "{history.root.as_uri()}"\n'
        f'[vllm]\nurl = "{bucket.url}"\n'
    )
    monkeypatch.setenv("ENVDOC_PREBUILT", str(path))
    monkeypatch.setenv("ENVDOC_CACHE_DIR", str(tmp_path / ".cache"))
    return path


pytestmark = pytest.mark.usefixtures("entries")


def day(night):
    return START + timedelta(night)


def minor(night):
    return 5 + (night > CUT_OF_2_5) + (night > CUT_OF_2_6)


def nightly(night):
    return f"2.{minor(night)}.0.dev{day(night):%Y%m%d}+cu124"


def version_file(commit):
    return {"torch/version.py": f"cuda = '12.4'\ngit_version = '{commit}'\n"}


class Torch:
    def __init__(self, index, project, bucket, history):
        self.index, self.project, self.bucket, self.history = index, project, bucket, history
        self.main = {}
        project.write("repro.py", "import torch\ntorch.train()")

    def release(self, old=GOOD, new=BAD, *, companions=False):
        for series, code, night in ((5, old, 20), (6, new, 40)):
            version, when = f"2.{series}.0", day(night).isoformat()
            needs = ["triton==3.1"] * companions
            self.index.add(
                "torch", version, code, date=when, files=version_file("0" * 40), requires=needs
            )
            for name in ("torchvision", "torchaudio"):
                self.index.add(name, f"0.{series + 15}.0", requires=[f"torch=={version}"])
        self.index.add("triton", "3.1", "kind = 'released'")
        self.project.install("torch==2.6.0", *["torchvision", "torchaudio"] * companions)

    def nightlies(self, broken, nights=range(NIGHTS), *, companions=False):
        for night in nights:
            self.main[night] = self.history.commit(f"Work of {day(night)}")
            message = f"{day(night)} nightly release ({self.main[night]})"
            files = version_file(self.history.commit(message, "nightly"))
            triton = f"3.2.0+git{night // 12}abcdef"
            needs = [f"pytorch-triton=={triton}; platform_system == 'Linux'"] * companions
            code = BAD if night in broken else GOOD
            self.add(night, "torch", nightly(night), code, files=files, requires=needs)
            if companions:  # torchvision is a night behind, as it often is
                version = f"0.{minor(night) + 15}.0.dev{day(night + 1):%Y%m%d}+cu124"
                code, needs = f"made_for = {nightly(night)!r}", [f"torch=={nightly(night)}"]
                self.add(night, "torchvision", version, code, requires=needs)
                files = {"triton/__init__.py": "kind = 'nightly'"}
                where = {"listed_in": ["nightly/cu124"] * (night % 12 == 0), "files": files}
                self.bucket.add("nightly", "pytorch-triton", triton, **where)

    def add(self, night, *wheel, **options):
        where = {"listed_in": ["nightly/cu124"]} if night >= FIRST_LISTED else {"tag": OLD_TAG}
        self.bucket.add("nightly/cu124", *wheel, **where, **options)

    def bisect(self, *options):
        return self.project.bisect("torch", "2.5..2.6", "--nightly", *options)


@pytest.fixture
def torch(index, project, bucket, history):
    return Torch(index, project, bucket, history)


def turn(before, after):
    return f"torch {nightly(before)} -> {nightly(after)}"


@pytest.mark.slow
@pytest.mark.parametrize("ranges", [True, False])
def test_an_unlisted_nightly_from_before_the_good_release_shipped(torch, project, bucket, ranges):
    bucket.ranges = ranges
    torch.release(companions=True)
    torch.nightlies(range(12, NIGHTS), companions=True)
    # The real index goes on listing a few very old ones.
    torch.add(FIRST_LISTED, "torch", "2.2.0.dev20231010+cu124")
    project.write(
        "repro.py",
        """
        import torch, torchvision, triton
        if "dev" in torch.__version__:
            assert (torchvision.made_for, triton.kind) == (torch.__version__, "nightly")
        torch.train()
        """,
    )
    untouched = snapshot(project.folder)
    answer = torch.bisect()
    assert culprits(answer) == ["torch 2.5.0 -> 2.6.0", turn(11, 12)], answer["notes"]
    assert answer["summary"] == f"torch 2.6.0 broke it, in nightly {nightly(12)}."
    commits = answer["culprits"][1]["commits"]
    assert (commits["before"], commits["after"]) == (torch.main[11], torch.main[12])
    moved = {(each["name"], each["after"]) for each in answer["companions"]}
    assert ("pytorch-triton", "3.2.0+git1abcdef") in moved
    assert not answer["skipped"]  # torchaudio has no nightlies, and is not used
    assert "torch==2.5.0" in answer["fix"]["install"]
    assert snapshot(project.folder) == untouched


@pytest.mark.slow
@pytest.mark.parametrize(
    ("broken", "first"),
    [
        pytest.param(range(35, NIGHTS), 35, id="picked for the branch after its cut"),
        pytest.param(range(2, NIGHTS), 2, id="undone on the older branch alone"),
        pytest.param(range(9, 31), 9, id="mended on main before the release"),
        pytest.param([*range(7, 18), *range(22, NIGHTS)], 22, id="reverted, and landed again"),
    ],
)
def test_the_night_lies_where_the_branches_put_it(torch, broken, first):
    torch.release()
    torch.nightlies(broken)
    assert culprits(torch.bisect())[1:] == [turn(first - 1, first)]


@pytest.mark.slow
def test_what_needs_a_release_does_not_bring_it_in_place_of_the_nightly(torch, index):
    torch.release()
    torch.nightlies(range(12, NIGHTS))
    index.add("trainer", "1.0", requires=["torch>=2.6"])
    assert culprits(torch.bisect("--with", "trainer"))[1:] == [turn(11, 12)]


@pytest.mark.slow
def test_the_nightly_that_fixed_it(torch):
    torch.release(BAD, GOOD)
    torch.nightlies(range(15))
    answer = torch.bisect()
    assert culprits(answer)[1:] == [turn(14, 15)]
    assert answer["summary"] == f"torch 2.6.0 fixed it, in nightly {nightly(15)}."
    assert answer["culprits"][1]["commits"]["after"] == torch.main[15]


def test_a_missing_night_is_a_suspect_and_inside_the_range_of_commits(torch, project):
    torch.release()
    torch.nightlies(range(35, NIGHTS), [33, 34, 36])
    done = project.envdoc("bisect", "torch", "2.5..2.6", "--nightly")
    assert f"broke it, in nightly {nightly(36)} or one before it." in done.stdout, done.stderr
    assert f"{torch.main[34][:10]}..{torch.main[36][:10]}" in done.stdout
    assert f"{day(35)}: untestable, the index has no wheel of that night" in done.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("nights", "broken", "said"),
    [
        ((), (), "has none from the time of these releases"),
        (range(20, NIGHTS), range(NIGHTS), f"{day(20)} fails too. No older one could be tested"),
        (range(NIGHTS), (), "may be on the release's branch alone"),
    ],
)
def test_the_release_stands_where_no_nightly_is_to_blame(torch, nights, broken, said):
    torch.release()
    torch.nightlies(broken, nights)
    answer = torch.bisect()
    assert culprits(answer) == ["torch 2.5.0 -> 2.6.0"]
    assert any(said in note for note in answer["notes"]), answer["notes"]


@pytest.mark.slow
def test_a_night_without_a_companion_that_is_used_is_untestable(torch, project, bucket):
    torch.release(companions=True)
    torch.nightlies(range(12, NIGHTS), companions=True)
    next(bucket.root.glob(f"nightly/cu124/torchvision-*{day(13):%Y%m%d}*")).unlink()
    project.write("repro.py", "import torch, torchvision\ntorch.train()")
    answer = torch.bisect()
    assert culprits(answer)[1:] == [turn(11, 13)]
    assert answer["culprits"][1]["suspects"] == [str(day(12))]
    assert answer["skipped"][0]["detail"] == "the index has no torchvision for that night"


@pytest.mark.slow
def test_a_mirror_in_a_folder_and_a_repository_that_lacks_the_commits(torch, bucket, entries):
    torch.release()
    torch.nightlies(range(12, NIGHTS))
    other = History(entries.parent / "other")
    entries.write_text('[torch]\nurl = "bucket/nightly"')
    answer = torch.bisect("--repo", other.root)
    assert culprits(answer)[1:] == [turn(11, 12)]
    built_from = answer["culprits"][1]["commits"]["after"]
    assert torch.main[12] in torch.history.git("log", "-1", built_from)
    assert any("the nightly branch's, and not main's" in note for note in answer["notes"])
    assert not bucket.requests


@pytest.mark.slow
def test_a_fault_of_the_index_is_no_verdict_and_the_search_resumes(torch, project, bucket):
    torch.release()
    torch.nightlies(range(35, NIGHTS))
    command = ("bisect", "torch", "2.5..2.6", "--nightly")
    bucket.faults = {f"{day(35):%Y%m%d}": 401}
    done = project.envdoc(*command)
    assert (done.returncode, done.stdout) == (2, "")
    assert "refused the request (401)" in done.stderr
    bucket.faults = {}
    answer = torch.bisect()
    assert culprits(answer)[1:] == [turn(34, 35)]
    assert any(note.startswith("Resumed") for note in answer["notes"])


@pytest.mark.slow
def test_the_index_is_asked_only_for_nightly_and_before_any_run(torch, project, bucket):
    torch.release()
    assert culprits(project.bisect("torch", "2.5..2.6")) == ["torch 2.5.0 -> 2.6.0"]
    assert not bucket.requests
    bucket.close()
    for words, said in (
        (["torch"], f"cannot reach the index at {bucket.url}"),
        (["torch", "--offline"], "none may be asked"),
        (["torch", "2.5..main"], "goes on from a release"),
        (["triton"], "no index of triton's nightlies is known"),
    ):
        done = project.envdoc("bisect", *words, "--nightly")
        assert (done.returncode, done.stdout) == (2, "")
        assert said in done.stderr
        assert ": FAIL" not in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(("span", "missing"), [("0.10..0.11", ()), ("0.10..main", (0, 4, 5, 9))])
def test_vllm_s_commits_come_as_wheels(index, project, bucket, history, span, missing):
    index.add("torch", "2.8.0+cpu", files={"torch/version.py": "cuda = None"})
    index.add("torch", "2.9.0+cpu", files={"torch/version.py": "cuda = None"})
    index.add("vllm", "0.10.0", GOOD, requires=["torch==2.8.0"])
    index.add("vllm", "0.11.0", BAD, requires=["torch==2.9.0"])
    commits = [history.commit(f"Change {number}") for number in range(10)]
    history.git("tag", "v0.10.0", commits[0])
    history.git("tag", "v0.11.0", commits[-1])
    for number, commit in enumerate(commits):
        version = f"0.10.1.dev{number}+g{commit[:9]}"
        bucket.add(commit, "vllm", version, "import libcuda", listed_in=[commit, f"{commit}/cu129"])
        if number not in missing:
            code, needs = BAD if number >= 5 else GOOD, [f"torch==2.{8 + (number > 7)}.0"]
            where = [f"{commit}/cpu"]
            bucket.add(commit, "vllm", f"{version}.cpu", code, listed_in=where, requires=needs)
    project.install("vllm==0.10.0")
    project.write("repro.py", "import torch, vllm\nvllm.train()")
    index.add("plugin", "1.0", requires=["vllm>=0.11"])
    answer = project.bisect("vllm", span, "--repo", history.root, "--with", "plugin")
    before, after = (3, 6) if missing else (4, 5)
    assert culprits(answer)[-1] == f"vllm {commits[before]} -> {commits[after]}", answer["notes"]
    assert answer["culprits"][-1]["suspects"] == commits[before + 1 : after]
    assert {entry["verdict"] for entry in answer["skipped"]} <= {"untestable"}


def test_a_commit_s_wheel_is_one_that_the_driver_runs(bucket):
    markers = {"sys_platform": "linux", "platform_machine": "x86_64", "python_version": "3.12"}
    index = PrebuiltIndex("vllm", layouts("commit")["vllm"], IndexSettings(), markers)
    bucket.add("old", "vllm", "1", listed_in=["old"])
    bucket.add("both", "vllm", "2", listed_in=["both", "both/cu130"])
    bucket.add("both", "vllm", "2+cu129", listed_in=["both/cu129"])
    bucket.add("new", "vllm", "3", listed_in=["new", "new/cu130"])
    bucket.add("pruned", "vllm", "4", listed_in=["pruned"]).unlink()
    bucket.add("arm", "vllm", "5", listed_in=["arm"], tag="cp38-abi3-manylinux2014_aarch64")
    cuda, cpu = Flavour("cuda", "12.8"), Flavour("cpu")
    assert "/vllm-1-" in index.at_commit("old", cuda)
    assert "/vllm-2%2Bcu129-" in index.at_commit("both", cuda)
    assert "/vllm-3-" in index.at_commit("new", Flavour("cuda", "13.0"))
    for commit, flavour in (("new", cuda), ("pruned", cuda), ("arm", cuda), ("old", cpu)):
        with pytest.raises(Untestable, match=f"no {flavour.backend} wheel"):
            index.at_commit(commit, flavour)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[torch", "cannot read"),
        ("[torch]\nulr = 'x'", "unknown field `ulr`"),
        ("[demo]\nurl = 'x'", "missing required field `each`"),
        ("[vllm]\nindex = 'latest'", "must hold `{commit}`"),
        ("[torch]\nmain_commit = 'x'", "needs one group"),
        ("[torch]\nurl = 'http://me:secret@127.0.0.1/'", "belongs in ~/.netrc"),
    ],
)
def test_a_bad_entry_is_named(entries, text, said):
    entries.write_text(text)
    with pytest.raises(EnvdocError) as raised:
        layouts("night")
    assert said in str(raised.value)
    assert "secret" not in str(raised.value)


def test_the_built_in_addresses_come_from_uv_and_from_the_project(entries):
    entries.write_text("")
    index = PrebuiltIndex("torch", layouts("night")["torch"], IndexSettings(), {})
    assert re.fullmatch(r"https://[\w.]+/whl/nightly/cpu", index.address(Flavour("cpu")))
    vllm = layouts("commit")["vllm"]
    texts = ["", 'url = f"https://wheels.example/{base_commit}/vllm.whl"']
    assert with_url_from(vllm, texts).url == "https://wheels.example"
    with pytest.raises(Untestable, match="names no index"):
        with_url_from(vllm, texts[:1])


def test_the_address_is_read_from_the_repository(index, project, bucket, history, entries):
    entries.write_text("[vllm]\nurl_pattern = '(http://[^/]+)/.commit'")
    commits = [history.commit(f"Change {number}") for number in range(3)]
    history.git("tag", "v0.10.0", commits[0])
    (history.root / "setup.py").write_text(f'url = f"{bucket.url}/{{commit}}"')
    history.git("add", "setup.py")
    history.git("commit", "-m", "Name the index")
    commits.append(history.git("rev-parse", "main"))
    for number, commit in enumerate(commits):
        bucket.add(commit, "vllm", f"1.dev{number}", GOOD * (number < 2), listed_in=[commit])
    project.write("repro.py", "import vllm\nvllm.train()")
    answer = project.bisect("vllm", "0.10..main", "--repo", history.root)
    assert culprits(answer) == [f"vllm {commits[1]} -> {commits[2]}"]


def test_an_entry_can_be_added_or_turned_off(entries):
    entries.write_text("[vllm]\nurl = ''\n[My_Lib]\neach = 'commit'\nurl = 'w'\nindex = '{commit}'")
    found = {name: layout.url for name, layout in layouts("commit").items()}
    assert found == {"my-lib": (entries.parent / "w").as_uri()}
