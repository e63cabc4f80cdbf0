"""An image's fingerprint: the usual collectors, looking through a worker in its container.

Hardware, kernel and limits are left out. They are those of whichever machine runs the image.
"""

import base64
import io
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, BinaryIO, ParamSpec, TypeVar

from msgspec.structs import replace

from envdoc.fingerprint.collect import describe_packages, for_inventory
from envdoc.fingerprint.collectors import host, libraries, preloads, tools
from envdoc.fingerprint.collectors.imports import Importer
from envdoc.fingerprint.collectors.jobs import Children
from envdoc.fingerprint.collectors.loader import Loader
from envdoc.fingerprint.collectors.system_packages import collect_system_packages
from envdoc.fingerprint.collectors.tree import Tree
from envdoc.fingerprint.inventory import TIMEOUT, inventory_command, parse_inventory
from envdoc.fingerprint.model import Check, Fingerprint, Import
from envdoc.process.capture import Captured
from envdoc.process.standalone import looking

P = ParamSpec("P")
T = TypeVar("T")

_NEEDS_A_GPU = re.compile(
    r"lib(?:cuda|nvidia-ml)\.so|no NVIDIA driver|No (?:CUDA|HIP) GPUs|0 active drivers", re.I
)


class WorkerTree(Tree):
    """`call` is a Channel's."""

    def __init__(self, call: Callable[..., Any]) -> None:
        super().__init__()
        self._call = call

    def call(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        result: T = self._call(function, *args, **kwargs)
        return result

    def open(self, path: str) -> BinaryIO:
        return io.BufferedReader(_File(self, path))


def collect_image(
    tree: WorkerTree,
    python: str,
    variables: Mapping[str, str],
    *,
    quick: bool = True,
    timeout: float = TIMEOUT,
) -> Fingerprint:
    """`variables` are the image's own, and are all kept."""
    children, loader = _Children(tree), Loader(tree, variables, tree)
    inventory = parse_inventory(children.run(inventory_command(python), timeout).stdout)
    python = inventory.python.executable or python
    # With HOME among them they read as a whole `env`, which proves any other name unset.
    found = for_inventory(inventory, {"HOME": tree.call(looking.home), **variables})
    describe_packages(found, inventory, tree)
    found.system_packages = collect_system_packages(tree, children)
    found.libraries = libraries.collect_libraries(inventory, loader, variables)
    found.preloads = preloads.collect_preloads(tree, loader, variables, [])
    found.tools = tools.collect_tools(python, variables, children, timeout, quick=quick, tree=tree)
    found.host = host.collect_system(tree)
    found.host.libstdcxx = libraries.system_libstdcxx(found.libraries)
    found.checks = {
        "packages": Check(status="ok"),
        "system-packages": Check(status="ok" if found.system_packages else "failed"),
        "imports": Check(status="skipped" if quick else "ok"),
    }
    if not quick:
        imported = Importer(python, children, timeout).finish(inventory, found.torch)
        found.imports = list(map(_without_a_gpu, imported.imports))
        if torch := imported.torch:
            found.torch = replace(torch, gpu_available=None, devices=[], errors=[])
        if imported.mapped:
            found.libraries = libraries.mark_loaded(found.libraries, imported.mapped, tree)
    return found


def _without_a_gpu(result: Import) -> Import:
    """The driver comes from the machine, so the lack of it is no fault of the image."""
    if not _NEEDS_A_GPU.search(result.error or ""):
        return result
    return replace(result, status="skipped", error="it needs a GPU's driver", traceback=None)


class _Children(Children):
    def __init__(self, tree: Tree) -> None:
        super().__init__()
        self._tree = tree

    def run(self, argv: Sequence[str], timeout: float) -> Captured:
        return Captured(*self._tree.call(looking.run, list(argv), timeout))


class _File(io.RawIOBase):
    """Read piece by piece, since a library of 250 MB is asked for one of its sections."""

    def __init__(self, tree: Tree, path: str) -> None:
        self._tree, self._path, self._position = tree, path, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = 0, self._position, self._tree.size(self._path) or 0
        self._position = origins[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        encoded = self._tree.call(looking.piece, self._path, self._position, len(buffer))
        data = base64.b64decode(encoded)
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
