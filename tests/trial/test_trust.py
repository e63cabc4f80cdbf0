import os

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.requirements import Requirement

from envdoc.fingerprint.model import Fingerprint, Package, Python
from envdoc.fingerprint.source import Source
from envdoc.trial.setup import as_requirement
from envdoc.trial.trust import index_options, risks, source_pins, source_variables

REPOSITORY = "git+https://example.org/lib.git"


def source(*packages, variables=None, **options):
    fingerprint = Fingerprint(
        python=Python(version=None), packages=list(packages), variables=variables or {}
    )
    return Source(name="issue.md", fingerprint=fingerprint, **options)


def lib(version="1.0", **fields):
    return Package(name="lib", version=version, **fields)


@pytest.mark.parametrize(
    ("package", "pin"),
    [
        (lib("2.4.0+cu121"), "2.4.0+cu121"),
        (lib(url=REPOSITORY, commit="abc123"), f"{REPOSITORY}@abc123"),
        (lib(url="file:///croot/lib_1/work", installer="conda"), "1.0"),
    ],
)
def test_installable_packages_get_a_pin(package, pin):
    assert source_pins(source(package)) == ({"lib": pin}, {})


@pytest.mark.parametrize(
    ("package", "reason"),
    [
        (lib(installer="conda-only"), "conda"),
        (lib(editable="/src/lib"), "editable"),
        (lib(""), "no version"),
        (lib("1.0\n--index-url x"), "valid version"),
        (lib("1.*"), "valid version"),
        (lib("1.0-ubuntu1"), "valid version"),
        (lib(url="https://<redacted>@example.org/lib.whl"), "redacted"),
        (lib(url="file:///no/such/lib.whl"), "another machine"),
        (lib(url="file:///"), "folder"),
        (lib(url="https://example.org/${HF_TOKEN}/lib.whl"), "not an address"),
        (lib(url="https://example.org/lib.whl --no-binary :all:"), "not an address"),
        (lib(url=REPOSITORY, commit="a\n-e ."), "valid commit"),
        (Package(name="--pre", version="1"), "valid package name"),
    ],
)
def test_the_rest_get_a_reason(package, reason):
    pins, reasons = source_pins(source(package))
    assert not pins
    assert reason in "".join(reasons.values())


TEXT = st.text("a1.-+ \n\r;@#$\\/=", max_size=5)


@given(TEXT, TEXT, st.none() | TEXT.map("https://example.org/{}".format), st.none() | TEXT)
def test_a_pin_is_always_one_plain_requirement(name, version, url, commit):
    package = Package(name=f"a{name}", version=f"1{version}", url=url, commit=commit)
    for name, pin in source_pins(source(package))[0].items():
        requirement = Requirement(as_requirement(name, pin))
        assert (requirement.name, requirement.marker) == (name, None)
        assert pin.split() == [pin]


@pytest.mark.parametrize(
    "setting",
    [
        "LD_PRELOAD=libjemalloc.so",
        "PATH=1",
        "PYTHONWARNINGS=ignore::some.Category",
        "BASH_ENV=x",
        "CC=x",
        "NCCL_NET_PLUGIN=x",
        "https_proxy=x",
        "UV_INDEX=x",
        "HF_ENDPOINT=https://example.org",
        "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1",
        "HF_DATASETS_TRUST_REMOTE_CODE=true",
        "TORCH_NEW_SETTING=program",
        "MALLOC_CONF=prof_prefix:/etc/x",
        "NEVER_HEARD_OF=1",
        "HF_HOME=cache",
        "HF_HOME=/proc/self/cwd/cache",
        "HF_HOME=$HOME/.cache/../Downloads",
        "HF_DATASETS_CACHE=s3://bucket/x",
        "HF_TOKEN_PATH=/nowhere/id_rsa",
        "NCCL_DEBUG_FILE=$HOME/.bash_login",
        "PYTHONPATH=/nowhere/yet",
        "LD_LIBRARY_PATH=/nowhere/yet",
        "LD_LIBRARY_PATH=/usr/local/cuda/lib64:",
        "CUDA_HOME=/usr/local/cuda/../../../tmp",
        "RAY_ADDRESS=192.0.2.1",
        "RAY_DEBUG=1",
        "PATH=$HOME/Downloads/bin:/usr/bin",
        "TRITON_PTXAS_PATH=/usr/bin/sh",
        "PYTHONHOME=/usr/lib",
        "VLLM_USE_MODELSCOPE=true",
        "PYTORCH_ROCM_ARCH=gfx90a;sh x",
    ],
)
def test_a_variable_is_a_risk_unless_known_to_be_harmless(setting):
    assert risks(source(variables=dict([setting.split("=")]))) == [f"sets {setting}"]


def test_tuning_and_plain_versions_need_no_agreement():
    tuning = {
        "OMP_NUM_THREADS": "4",
        "NCCL_DEBUG": "INFO",
        "MALLOC_CONF": "dirty_decay_ms:-1",
        "PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True",
        "PYTHONHASHSEED": "0",
        "HF_HOME": "/nowhere/hf",
        "TORCH_HOME": "$HOME/.cache/torch",
        "TMPDIR": "/tmp",
        "PATH": "$PREFIX/bin:$HOME/.local/bin:$HOME/miniconda3/condabin:/usr/games:/snap/bin",
        "CUDA_HOME": "/usr/local/cuda-12.1",
        "LD_LIBRARY_PATH": "/usr/local/nvidia/lib64:$PREFIX/lib",
        "TORCH_CUDA_ARCH_LIST": "8.0 8.6;9.0a+PTX",
        "NV_CUDA_LIB_VERSION": "12.1.0-1",
        "NVIDIA_REQUIRE_CUDA": "cuda>=12.1 brand=tesla,driver>=470,driver<471",
        "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    }
    assert risks(source(lib(), variables=tuning)) == []


def test_a_cache_is_a_risk_once_it_holds_files_that_the_user_did_not_choose(tmp_path, monkeypatch):
    stranger = source(variables={"TRITON_CACHE_DIR": str(tmp_path)})
    assert risks(stranger) == []
    (tmp_path / "launcher.so").touch()
    assert risks(stranger) == [f"sets TRITON_CACHE_DIR={tmp_path}"]
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    assert risks(stranger) == []


def test_risks_cover_what_will_be_used_and_take_one_line_each():
    stranger = source(
        lib(url=REPOSITORY),
        variables={"CC": "a\nb\x1b"},
        index_options=["--extra-index-url https://example.org/simple", "--find-links ./wheels"],
    )
    assert risks(stranger) == [
        f"installs lib @ {REPOSITORY}",
        "takes packages from --extra-index-url https://example.org/simple",
        r"sets CC=a\nb\x1b",
    ]
    assert list(index_options(stranger)[1]) == ["--find-links ./wheels"]
    assert risks(stranger, variables=()) == [r for r in risks(stranger) if "sets " not in r]
    stranger.live = True
    assert risks(stranger) == []


def test_variables_are_expanded_dropped_or_explained():
    given = {
        "LD_LIBRARY_PATH": "$PREFIX/lib:$HOME/lib",
        "HF_TOKEN": "<redacted>",
        "A B": "1",
        **dict.fromkeys(("PWD", "HOME", "SSH_AUTH_SOCK", "VIRTUAL_ENV", "CONDA_PREFIX"), "/x"),
    }
    values, reasons = source_variables(source(variables=given), "/env")
    assert values == {"LD_LIBRARY_PATH": f"/env/lib:{os.path.expanduser('~')}/lib"}
    assert list(reasons) == ["HF_TOKEN", "A B"]
