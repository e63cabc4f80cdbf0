"""Each kind of `--compare` on each axis, and under torchrun."""

import os

import pytest
from support.project import culprits
from support.upstream import Upstream

from envdoc.trial.build.pythons import installed_pythons, minor_of

pytestmark = pytest.mark.slow

# What `work` does more of when `is_bad()`, and how the answer ends.
KINDS = {
    "numbers": ("print('loss', 0.51 + is_bad() / 10)", "`loss 0.61` where it printed 0.51"),
    "time": ("time.sleep(0.05 + 0.6 * is_bad())", "more in `__main__.work`"),
    "memory": ("b'x'.ljust(is_bad() * 80 << 20); time.sleep(0.05)", "more in `__main__.work`"),
}


@pytest.fixture(params=KINDS)
def bisect(request, project):
    work, said = KINDS[request.param]

    def run(setup, is_bad, *arguments):
        script = f"import time\n{setup}\ndef is_bad(): return {is_bad}\ndef work(): {work}\nwork()"
        project.write("repro.py", script)
        answer = project.bisect("--compare", request.param, *arguments)
        assert answer["status"] == "found", answer["summary"]
        assert answer["error"]["message"].endswith(said)
        return answer

    return run


def test_dates(index, project, bisect):
    index.add("demo", "1.0", "from lib import bad", requires=["lib"], date="2024-01-01")
    index.add("lib", "1.0", "bad = False", date="2024-01-02")
    index.add("lib", "1.1", "bad = False", date="2024-02-10")
    index.add("lib", "2.0", "bad = True", date="2024-03-05")
    project.write("requirements.txt", "demo")
    answer = bisect("import demo", "demo.bad", "--dates", "2024-01-15..2024-04-01")
    assert culprits(answer) == ["lib 1.1 -> 2.0"]


def test_pythons(bisect, require):
    series = set(map(minor_of, installed_pythons()))
    require({"3.8", "3.9", "3.10"} <= series, "needs Python 3.8, 3.9 and 3.10")
    answer = bisect("import sys", "sys.version_info >= (3, 10)", "python", "3.8..3.10")
    (culprit,) = answer["culprits"]
    assert [minor_of(culprit["before"]), minor_of(culprit["after"])] == ["3.9", "3.10"]


def test_environments(index, project, bisect):
    for name in ("demo", "other"):
        for minor in range(3):
            index.add(name, f"1.{minor}", f"bad = {minor > 0}")
    project.install("demo", "other")
    project.write("good.txt", "demo==1.0\nother==1.0")
    answer = bisect("import demo, other", "demo.bad", "--good", "good.txt")
    assert culprits(answer) == ["demo 1.0 -> 1.1"]


def test_configs(project, bisect):
    project.write("good.json", '{"mode": 0, "name": "a"}')
    project.write("bad.json", '{"mode": 1, "name": "b"}')
    sides = "--good-config", "good.json", "--bad-config", "bad.json"
    setup = "import json, sys\nconfig = json.load(open(sys.argv[1]))"
    answer = bisect(setup, "config['mode']", *sides, "--", "python", "repro.py", "{config}")
    assert culprits(answer) == ["mode 0 -> 1"]


def test_commits(index, tmp_path, bisect):
    upstream = Upstream(tmp_path / "upstream")
    upstream.git("tag", "v2.0")
    index.add("demo", "1.0", files={"demo/api.py": "def train(): pass"})
    index.add("demo", "2.0", files={"demo/api.py": ""})
    is_bad = "not hasattr(api, 'train')"
    answer = bisect("from demo import api", is_bad, "demo", "1..2", "--repo", upstream.package)
    assert culprits(answer) == ["demo 1.0 -> 2.0", f"demo {upstream.before} -> {upstream.guilty}"]


RANKS = """
    import torch, torch.distributed as dist, demo
    dist.init_process_group("gloo")
    demo.load(dist.get_rank())
    dist.all_reduce(torch.ones(1))
    dist.destroy_process_group()
"""


@pytest.mark.parametrize(
    ("what", "work"), [("time", "time.sleep(4 * more)"), ("memory", "b'x'.ljust(more * 80 << 20)")]
)
def test_the_rank_that_costs_more_under_torchrun(index, project, require, what, work):
    torch = os.environ.get("ENVDOC_TORCH_ENV")
    require(torch, "set ENVDOC_TORCH_ENV to a Python 3.11 environment with torch")
    project.uv("venv", "--clear", "--system-site-packages", "--python", f"{torch}/bin/python")
    for minor in range(2):
        code = f"import time\ndef load(rank):\n    more = rank * {minor}\n    kept = {work}"
        index.add("demo", f"1.{minor}", code)
    project.write("repro.py", RANKS)
    launch = ("torchrun", "--nproc-per-node=2", "--master-addr=127.0.0.1", "repro.py")
    answer = project.bisect("demo", "1..1", "--compare", what, "--", *launch, timeout=600)
    assert culprits(answer) == ["demo 1.0 -> 1.1"], answer["summary"]
    assert "more in `demo.load` (rank 1)" in answer["error"]["message"]
