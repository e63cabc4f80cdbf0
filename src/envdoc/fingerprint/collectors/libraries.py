"""Every copy on disk of the native libraries that matter, who owns it, and which is loaded."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from envdoc.fingerprint.collectors.library_kinds import CONDA_PACKAGES, kind_of, library_version
from envdoc.fingerprint.collectors.loader import Loader
from envdoc.fingerprint.collectors.packages import conda_records, record_of
from envdoc.fingerprint.collectors.tree import HERE, Tree
from envdoc.fingerprint.inventory import Inventory
from envdoc.fingerprint.model import Library

_TOOLKITS = (
    "/usr/local/cuda*/lib64",
    "/usr/local/cuda*/compat",
    "/opt/rocm*/lib",
    "/opt/intel/oneapi/*/latest/lib",
)
_RECORD_TAIL = re.compile(r"\.so[.\d]*,[^,\n]*,(\d*)")


class _Claim(NamedTuple):
    package: str
    version: str
    source: str
    size: int | None = None


def collect_libraries(
    inventory: Inventory, loader: Loader, environment: Mapping[str, str]
) -> list[Library]:
    tree = loader.files
    claims: dict[str, list[_Claim]] = {}
    for path, claim in [*_wheel_claims(inventory, tree), *_conda_claims(inventory, tree)]:
        # A link's owner does not own its target: conda points libgomp at LLVM's OpenMP.
        real_folder = tree.real_path(os.path.dirname(path))
        claims.setdefault(os.path.join(real_folder, os.path.basename(path)), []).append(claim)
    found = [(path, owners[0].source) for path, owners in claims.items()]
    for folder, source in _folders(inventory, loader, environment):
        names = filter(kind_of, tree.names(folder))
        found += [(os.path.join(folder, name), source) for name in names]
    copies: dict[object, Library] = {}
    for path, source in found:
        real = tree.real_path(path)
        if tree.is_file(real) and (identity := _identity(real, tree)) not in copies:
            copies[identity] = _library(real, path, source, claims.get(real, []), tree)
    return sorted(copies.values(), key=lambda library: library.name)


def mark_loaded(libraries: list[Library], mapped: list[str], tree: Tree = HERE) -> list[Library]:
    """Say which copies a process had mapped, adding those that lie where nobody looked."""
    loaded = {
        _identity(path, tree): path for path in mapped if kind_of(path) and tree.is_file(path)
    }
    for library in libraries:
        library.loaded = loaded.pop(_identity(library.path, tree), None) is not None
    unexpected = [_library(path, path, "loaded", [], tree) for path in loaded.values()]
    for library in unexpected:
        library.loaded = True
    return sorted(libraries + unexpected, key=lambda library: library.name)


def system_libstdcxx(libraries: list[Library]) -> str | None:
    return next(
        (c.version for c in libraries if (c.name, c.source) == ("libstdc++", "system")), None
    )


def _identity(real_path: str, tree: Tree) -> object:
    """The same for libccl.so and libccl.so.1, which a wheel ships as copies for want of links."""
    return real_path.rpartition(".so")[0], tree.size(real_path)


def _library(real: str, found_as: str, source: str, claims: list[_Claim], tree: Tree) -> Library:
    kind = kind_of(real) or kind_of(found_as)
    assert kind
    size = tree.size(real)
    # Of two packages that claim a file, the one that recorded its size wrote it last.
    owners = {c.package: c.version for c in sorted(claims, key=lambda claim: claim.size != size)}
    is_intel_mpi = kind.name == "mpi" and ("impi" in "".join(owners) or "/oneapi/" in real)
    return Library(
        name="intel-mpi" if is_intel_mpi else kind.name,
        path=real,
        version=library_version(kind, real, owners, tree),
        owners=list(owners),
        source=source,
    )


def _wheel_claims(inventory: Inventory, tree: Tree) -> Iterator[tuple[str, _Claim]]:
    for package in [*inventory.packages, *inventory.shadowed]:
        record = record_of(package, tree)
        for tail in _RECORD_TAIL.finditer(record):
            line = record[record.rfind("\n", 0, tail.start()) + 1 : tail.end()]
            if kind_of(file := line.rsplit(",", 2)[0]):
                path = os.path.normpath(os.path.join(package.location or "", file))
                yield path, _Claim(package.name, package.version, "package", int(tail[1] or 0))


def _conda_claims(inventory: Inventory, tree: Tree) -> Iterator[tuple[str, _Claim]]:
    # A venv made from conda's Python loads conda's libraries too.
    for record, package in conda_records(inventory.python.base_prefix, tree):
        if CONDA_PACKAGES.search(package.name):
            prefix = os.path.dirname(os.path.dirname(record))
            files = tree.text(record).partition('"files"')[2].partition("]")[0].split('"')
            for file in filter(kind_of, files[1::2]):
                yield os.path.join(prefix, file), _Claim(package.name, package.version, "conda")


def _folders(
    inventory: Inventory, loader: Loader, environment: Mapping[str, str]
) -> list[tuple[str, str]]:
    homes = filter(None, map(environment.get, ("CUDA_HOME", "CUDA_PATH", "ROCM_PATH")))
    toolkits = [f"{home}/{lib}" for home in homes for lib in ("lib64", "lib")]
    toolkits += [folder for pattern in _TOOLKITS for folder in sorted(loader.files.glob(pattern))]
    python = inventory.python
    own = [] if python.kind == "system" else [f"{python.prefix}/lib"]
    by_source = {
        "conda" if python.kind == "conda" else "environment": own,
        "LD_LIBRARY_PATH": loader.library_path,
        "toolkit": toolkits,
        "system": loader.system_folders,
    }
    return [(folder, source) for source, folders in by_source.items() for folder in folders]
