"""What trials need of the place where they are built and run."""

import functools
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from envdoc.process.channel import Channel, compiled
from envdoc.trial.runtimes.container import Mount

_ROOT = Path(__file__).parents[3]
# A worker's code. It needs only the standard library of Python 3.8.
WORKER_FILES = (
    "cache/standalone/*.py",
    "failure/condense.py",
    "failure/words.py",
    "hook/__init__.py",
    "process/standalone/*.py",
    "trial/worker/**/*.py",
)


class Runtime(Protocol):
    """Opens a worker somewhere: on this machine, or in a container of one image.

        worker = runtime.open()
        worker.call(files.read_texts, ["/etc/os-release"])  # the image's
        worker.close()

    Building and running are calls to such a worker, so they are the same in every runtime. A
    Runtime holds nothing open and can be pickled: a Scheduler may take it to another machine and
    call `open` there.
    """

    is_local: bool  # a worker sees this machine's files, variables and Pythons
    store: str  # the cache, as a worker sees it; in a container, uv is put beside it
    platform: str  # equal where the same compiled code runs
    python: str  # what runs a worker
    renumbers_gpus: bool  # a worker has only the GPUs that it was opened with, numbered from 0

    def open(self, gpus: str | None = None, *, for_run: bool = False) -> Channel:
        """A new worker. `gpus` are as `--gpus` names them. One `for_run` must be able to mount."""

    def rerun(self, argv: list[str], cwd: str, files: list[str], gpus: str | None) -> list[str]:
        """The command that runs `argv` here from the user's shell, able to read `files`.

        It has the user's input, and must be able to mount.
        """


class Engine(Protocol):
    """A program that keeps images and starts containers. Making one checks that it works here.

    To add one, write its class and list it in `runtimes/__init__.py`.
    """

    name: str  # as `--runtime` spells it

    def tags(self, repository: str) -> list[str]:
        """Those that are here, in no order."""

    def has(self, image: str) -> bool:
        """Whether it can be used without a pull."""

    def variables(self, image: str) -> dict[str, str]:
        """Those that the image itself sets. It is pulled if need be; raises NoSuchImage."""

    def runtime(self, image: str, mounts: Sequence[Mount], shared: bool) -> Runtime:
        """Pulls likewise. `shared` says that other machines must see the store too."""


def start_worker(name: str, python: Sequence[str]) -> Channel:
    """`python` is a command that starts an interpreter, and passes its input and output on."""
    return Channel(name, python, _worker_code(is_ours=list(python) == [sys.executable]))


def worker_sources() -> dict[str, str]:
    """By their paths from the folder that holds the package."""
    return {str(path.relative_to(_ROOT)): path.read_text("utf-8") for path in _worker_files()}


@functools.cache
def _worker_code(*, is_ours: bool) -> dict[str, str]:
    texts = {".".join(p.relative_to(_ROOT).with_suffix("").parts): p for p in _worker_files()}
    modules = {name.removesuffix(".__init__"): path for name, path in texts.items()}
    return {n: compiled(n, p) if is_ours else p.read_text("utf-8") for n, p in modules.items()}


@functools.cache
def _worker_files() -> list[Path]:
    return sorted(path for pattern in WORKER_FILES for path in _ROOT.glob(f"envdoc/{pattern}"))
