"""Another torch is taken in the user's flavour, and that is settled before it is downloaded."""

import random

import pytest
from support.index import Index
from support.project import culprits

# With no default index set, PyTorch's may be asked. This proxy, which is down, keeps that local.
NO_WAY_OUT = {"UV_DEFAULT_INDEX": "", "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}
NO_WAY_OUT |= dict.fromkeys(("HTTPS_PROXY", "https_proxy"), "http://127.0.0.1:1")


def publish(index, version, cuda, **options):
    code = "from .version import cuda\nassert (cuda or '') < '13', 'the driver is too old'"
    files = {"torch/version.py": f"cuda = {cuda!r}\nhip = None\n"}
    files["torch/lib.so"] = random.Random(0).randbytes(400_000)
    index.add("torch", version, code, files=files, **options)


@pytest.fixture(autouse=True)
def repro(project):
    project.write("repro.py", "import torch\nassert not torch.__version__.startswith('2.12')")


@pytest.mark.parametrize("build", ["12.8", "12.6"])
@pytest.mark.slow
def test_a_cuda_that_the_driver_runs_is_kept(index, project, build):
    publish(index, "2.10", "12.8")
    for version in ("2.11", "2.12"):
        publish(index, version, "13.0")
        publish(index, f"{version}+cu{build.replace('.', '')}", build)
        publish(index, f"{version}+cu130", "13.0")
    project.install("torch==2.10")
    assert culprits(project.bisect("torch", "2..2")) == ["torch 2.11 -> 2.12"]


@pytest.mark.slow
def test_a_change_of_cuda_is_said(index, project):
    publish(index, "2.10", "12.8")
    publish(index, "2.11", "13.0")
    project.install("torch==2.10")
    answer = project.bisect("torch", "2..2", env=NO_WAY_OUT | {"UV_INDEX": index.url})
    assert culprits(answer) == ["torch 2.10 -> 2.11"]
    assert any("CUDA 13.0, and yours for CUDA 12.8" in note for note in answer["notes"])


def test_another_family_is_untestable_and_never_installed(index, project):
    conda = Index()
    publish(conda, "2.12", None)
    project.install("torch", "--no-index", "-f", conda.save(project.folder.parent / "conda"))
    conda.close()
    for version in ("2.10", "2.11", "2.12"):
        publish(index, version, "12.8")
    answer = project.bisect("torch", "2..2", env=NO_WAY_OUT | {"UV_INDEX": index.url})
    assert answer["status"] == "inconclusive"
    assert [entry["detail"] for entry in answer["skipped"]] == [
        f"no index has a cpu build of torch {version}, and PyTorch's is out of reach"
        for version in ("2.10", "2.11", "2.12")
    ]
    assert "torch 2.12 (another build)" in answer["summary"]
    project.write("good.txt", "torch==2.10")
    assert project.bisect("--good", "good.txt")["status"] == "inconclusive"
    assert not list(project.cache.glob("packages/torch*"))
