"""The native libraries that matter to training, and how to tell a copy's version."""

import os
import re
from typing import BinaryIO, NamedTuple

from envdoc.fingerprint.collectors.tree import Tree


class Kind(NamedTuple):
    name: str
    file: str  # a pattern for what stands between `lib` and `.so`
    packages: str = ""  # a pattern for the packages whose version is the library's
    embedded: bytes = b""  # a pattern for the version among its strings
    versioned_file: bool = False  # whether what follows `.so.` is its version, not its ABI's


_KINDS = (
    Kind("cuda-driver", "cuda", versioned_file=True),
    Kind("nvml", "nvidia-ml", versioned_file=True),
    Kind("cudart", "cudart", "cuda-runtime|cudart", versioned_file=True),
    Kind("cudnn", "cudnn", "cudnn", versioned_file=True),
    Kind("cublas", "cublas", "cublas", versioned_file=True),
    Kind("cusparse", "cusparse", "cusparse", versioned_file=True),
    Kind("nvjitlink", "nvJitLink", "nvjitlink", versioned_file=True),
    Kind("nvrtc", "nvrtc", "nvrtc", versioned_file=True),
    Kind("nccl", "nccl", "nccl", rb"NCCL version (\d+\.\d+\.\d+)", versioned_file=True),
    Kind("rccl", "rccl", "rccl", rb"RCCL version[ :]+(\d+\.\d+\.\d+)"),
    Kind("hip", "amdhip64", "hip-runtime", versioned_file=True),
    Kind("oneccl", "ccl", "^oneccl(-devel)?$", rb"Gold-(20\d\d\.\d+(?:\.\d+)?)"),
    Kind("mpi", "mpi", "impi|openmpi|mpich"),
    Kind("level-zero", "ze_loader", "level-zero", versioned_file=True),
    Kind("level-zero-gpu", "ze_intel_gpu", "compute-runtime", versioned_file=True),
    Kind("sycl", "sycl", "sycl-rt|dpcpp"),
    Kind("gomp", "gomp", "libgomp"),
    Kind("iomp", "iomp5", "intel-openmp"),
    Kind("omp", "omp", "llvm-openmp"),
    Kind("mkl", "mkl_core", "^mkl$"),
    Kind("openblas", r"(?:scipy_)?openblas[\w.-]*?", "openblas"),
    Kind("jemalloc", "jemalloc", "jemalloc", rb"([3-9]\.\d+\.\d+)-\d+-g[0-9a-f]{8}"),
    Kind("tcmalloc", r"tcmalloc(?:_minimal|_and_profiler)?", "gperftools", rb"gperftools ([\d.]+)"),
    Kind("mimalloc", "mimalloc", "mimalloc", versioned_file=True),
    Kind("tbbmalloc", "tbbmalloc_proxy", "^tbb$"),
    Kind("libstdc++", r"stdc\+\+", "", rb"GLIBCXX_(\d+\.\d+\.\d+)\0"),
    Kind("aio", "aio", "^libaio$"),
    Kind("ibverbs", "ibverbs", "rdma-core"),
)
# auditwheel adds a hash to the name of a library that it copies into a wheel.
_FILE = re.compile(
    "lib(?:{})".format("|".join(f"({kind.file})" for kind in _KINDS))
    + r"(?:-[0-9a-f]{8})*\.so(?:\.\d+)*"
)
_ONEAPI_FOLDER = re.compile(r"/(?:ccl|mpi|mkl|compiler|tbb)/(20\d\d\.\d+(?:\.\d+)?)/")
_SMALL = 4 << 20

CONDA_PACKAGES = re.compile("|".join([*filter(None, (k.packages for k in _KINDS)), "stdcxx|cuda"]))


def kind_of(path: str) -> Kind | None:
    match = _FILE.fullmatch(os.path.basename(path))
    return _KINDS[match.lastindex - 1] if match and match.lastindex else None


def library_version(kind: Kind, path: str, owners: dict[str, str], tree: Tree) -> str | None:
    """The file is believed before its package, since another package may have overwritten it.

    The library is never loaded: that runs its code, and may hang in a driver.
    """
    if kind.embedded and (version := _embedded_version(path, kind, tree)):
        return version
    for owner, version in owners.items():
        if kind.packages and re.search(kind.packages, owner):
            return version
    real = tree.real_path(path)
    if folder := _ONEAPI_FOLDER.search(real):
        return folder[1]
    suffix = os.path.basename(real).partition(".so.")[2]
    # Every driver is libcuda.so.1, while libcudnn.so.9 at least tells the major version.
    return suffix if kind.versioned_file and suffix not in ("", "1") else None


def _embedded_version(path: str, kind: Kind, tree: Tree) -> str | None:
    try:
        with tree.open(path) as file:
            # libstdc++ names its versions in the symbol table, which comes first.
            at_start = (tree.size(path) or 0) < _SMALL or kind.name == "libstdc++"
            start, end = (0, _SMALL) if at_start else _read_only_data(file)
            file.seek(start)
            found = [each.decode() for each in re.findall(kind.embedded, file.read(end - start))]
    except (OSError, ValueError):
        return None
    return max(found, key=lambda version: [*map(int, re.findall(r"\d+", version))], default=None)


def _read_only_data(file: BinaryIO) -> tuple[int, int]:
    """NCCL is 250 MB of GPU code around 130 KB of strings."""
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    try:
        section = ELFFile(file).get_section_by_name(".rodata")
    except ELFError:
        return 0, 0
    return (section["sh_offset"], section["sh_offset"] + section["sh_size"]) if section else (0, 0)
