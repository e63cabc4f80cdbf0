"""Ask the job's own processes, through the hook's `ranks` feature."""

import contextlib
import logging
import marshal
import os
import re
import shutil
import threading
import time
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from envdoc.cache import hold
from envdoc.hook import STACK_SIGNAL, Hook, stack_on_signal
from envdoc.hook.inside.ranks import this_machine

logger = logging.getLogger(__name__)

Frames = list[tuple[str, int, str]]
Detail = Literal["", "samples", "calls"]

_PATIENCE = 2.0  # seconds, for a thread that wakes twice a second


class Arguments(Struct):
    """Of a call into torch.distributed."""

    group: str | None = None
    shape: str | None = None
    src: int | None = None
    dst: int | None = None
    rank: int | None = None
    world_size: int | None = None


class Answer(Struct):
    number: int  # of the question
    variables: dict[str, str | None]
    stacks: list[Frames]  # the main thread's first
    globals: int
    exited: bool
    raised: bool
    raised_in: str
    samples: list[tuple[int, bool, Frames]]
    arguments: list[Arguments | None] = []  # for each stack
    rank: tuple[int, int] | None = None  # and the world's size, once it has joined
    members: dict[str, list[int]] = {}
    counts: dict[str, int] = {}
    pending: bool = False
    dumps: list[bytes] = []


class Inside:
    """`thorough` allows what costs more: torch's flight recorder, and a signal."""

    def __init__(self, *, thorough: bool) -> None:
        self._folder = hold(f"runs/watch-{os.urandom(6).hex()}", writing=True)
        self._folder.mkdir(0o700)
        self._number = 0
        features: dict[str, dict[str, object]] = {
            "ranks": {"machine": this_machine(), "watcher": os.getpid(), "record": thorough}
        }
        if thorough:
            features["stacks"] = {"signal": STACK_SIGNAL, "path": f"{self._folder}/stacks"}
        try:
            self._hook = Hook(str(self._folder), features)
            self._added = self._hook.inject(os.environ)
            self._post("")
        except OSError:
            shutil.rmtree(self._folder, ignore_errors=True)
            raise

    def variables(self) -> dict[str, str]:
        """To add to the job's."""
        return {} if os.pathsep in str(self._folder) else self._added

    def without_hook(self, variables: Mapping[str, str]) -> dict[str, str]:
        """A process's variables as they would have been."""
        own = dict(variables)
        if str(self._folder) in (path := own.get("PYTHONPATH", "").split(os.pathsep)):
            own["PYTHONPATH"] = os.pathsep.join(p for p in path if p != str(self._folder))
            if not own["PYTHONPATH"]:
                del own["PYTHONPATH"]
        return own

    def ask(self, pids: Collection[int], detail: Detail, ended: threading.Event) -> None:
        """Returns when these have answered, or have had their time."""
        self._number += 1
        before = {pid: self._stamp(pid) for pid in pids}
        self._post(detail)
        deadline = time.monotonic() + _PATIENCE * (2 if detail == "calls" else 1)
        while before and time.monotonic() < deadline and not ended.wait(0.1):
            before = {pid: stamp for pid, stamp in before.items() if self._stamp(pid) == stamp}

    def is_fresh(self, answer: Answer) -> bool:
        return answer.number == self._number

    def pids(self) -> list[int]:
        """Of the processes that have ever answered, in the order in which they last did."""
        names = (re.fullmatch(r"answer-(\d+)", name) for name in os.listdir(self._folder))
        return sorted((int(name[1]) for name in names if name), key=self._stamp)

    def answer(self, pid: int) -> Answer | None:
        """Its latest."""
        try:
            return msgspec.convert(marshal.loads(self._path(pid).read_bytes()), Answer)
        except (OSError, ValueError, EOFError, TypeError) as error:
            logger.debug("no answer from process %d: %s", pid, error)
            return None

    def forget(self, pid: int) -> None:
        self._path(pid).unlink(missing_ok=True)

    def stack_by_signal(self, pid: int) -> str:
        """Empty unless `thorough`. The signal can cut a system call short, so this comes last."""
        return stack_on_signal(pid, self._folder / "stacks")

    def close(self) -> None:
        if logger.isEnabledFor(logging.DEBUG):
            for fault in self._hook.records().get("faults", ()):
                logger.debug("a fault in the hook: %s", fault)
        shutil.rmtree(self._folder, ignore_errors=True)

    def _post(self, detail: Detail) -> None:
        """As the target of a link, which takes one system call to read, and no descriptor."""
        draft = self._folder / "question.new"
        draft.unlink(missing_ok=True)
        draft.symlink_to(f"{self._number}:{detail}")
        draft.replace(self._folder / "question")

    def _path(self, pid: int) -> Path:
        return self._folder / f"answer-{pid}"

    def _stamp(self, pid: int) -> tuple[int, int]:
        with contextlib.suppress(OSError):
            status = self._path(pid).stat()
            return status.st_mtime_ns, status.st_ino
        return 0, 0
