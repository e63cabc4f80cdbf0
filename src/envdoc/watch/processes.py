"""The command's processes: their memory, their descriptors and the environment they really have."""

import contextlib
import os
import re
import shutil
import sys
from collections import Counter
from typing import NamedTuple

import psutil

from envdoc.fingerprint.interpreter import is_named_like_python
from envdoc.process.standalone import tree
from envdoc.watch.pace import Pace

_DESCRIPTORS_READ = 200


class Descriptors(NamedTuple):
    used: int
    limit: int
    hard_limit: int
    pid: int


class ProcessEnvironment(NamedTuple):
    python: str | None
    variables: dict[str, str]


class Processes:
    def __init__(self, root: int) -> None:
        self._root = root
        self._known: dict[int, psutil.Process] = {}
        self._names: dict[int, str] = {}
        self._resident: dict[int, int] = {}
        self._unshared = 1.0
        # Finding new processes reads all of /proc, and counting shared pages walks page tables.
        self._finding = Pace(share=0.001, ramp=0.5, credit=0.08)
        self._weighing = Pace(share=0.001, credit=0.05)
        self._track(root)

    def __len__(self) -> int:
        return len(self._known)

    def __contains__(self, pid: object) -> bool:
        return pid in self._known

    def survey(self) -> None:
        """Find new descendants and weigh shared pages, as often as these costly steps may run.

        A process stays tracked if it later detaches from the tree.
        """
        if not self._finding.due:
            return
        with self._finding:
            for pid in tree.descendants(self._root).keys() - self._known.keys():
                self._track(pid)
        if len(self._known) > 1 and self._weighing.due:
            with self._weighing:
                resident = {pid: _resident(process) for pid, process in self._known.items()}
                self._unshared = min(tree.shared_once(resident) / (sum(resident.values()) or 1), 1)

    def refresh(self) -> list[str]:
        """Measure them all, and name those that have ended."""
        self._resident = {pid: _resident(process) for pid, process in self._known.items()}
        ended = [pid for pid, resident in self._resident.items() if not resident]
        for pid in ended:
            del self._known[pid], self._resident[pid]
        return [self._names.pop(pid) for pid in ended]

    def memory(self) -> int:
        resident = sum(self._resident.values())
        if len(self._resident) < 2:
            return resident
        return max(int(resident * self._unshared), *self._resident.values())

    def descriptors(self) -> Descriptors | None:
        """Of the process nearest to its limit, which it may have changed for itself."""
        found = []
        for pid, process in self._known.items():
            with contextlib.suppress(psutil.Error, OSError):
                soft, hard = _descriptor_limits(process)
                found.append(Descriptors(_count_descriptors(process), max(soft, 1), hard, pid))
        return max(found, key=lambda each: each.used / each.limit, default=None)

    def describe_descriptors(self, pid: int) -> str:
        kinds: Counter[str] = Counter()
        with contextlib.suppress(OSError):
            for number in os.listdir(f"/proc/{pid}/fd")[-_DESCRIPTORS_READ:]:
                kinds[_kind(os.readlink(f"/proc/{pid}/fd/{number}"))] += 1
        self._rename(pid)
        mostly = "".join(f", mostly {kind}" for kind, _ in kinds.most_common(1))
        return self._names[pid] + mostly

    def environment(self) -> ProcessEnvironment | None:
        """Of the largest process. A launch script may have activated or exported anything."""
        with contextlib.suppress(psutil.Error, OSError, ValueError, IndexError):
            pid = max(self._resident, key=self._resident.__getitem__)
            self._rename(pid)
            process = self._known[pid]
            variables, program = process.environ(), process.cmdline()[0]
            if "PATH" in variables:  # if not, setproctitle has overwritten them
                program = os.path.join(process.cwd(), program) if "/" in program else program
                return ProcessEnvironment(python_of(program, variables["PATH"]), variables)
        return None

    def _track(self, pid: int) -> None:
        with contextlib.suppress(psutil.Error):
            self._known[pid] = psutil.Process(pid)
            self._names[pid] = f"pid {pid}"
            self._rename(pid)

    def _rename(self, pid: int) -> None:
        with contextlib.suppress(psutil.Error):
            self._names[pid] = f"{self._known[pid].name()} (pid {pid})"


def python_of(program: str, path: str | None = None) -> str | None:
    """The interpreter that `program` is, or whose environment it is installed in."""
    if not (found := shutil.which(program, path=path)):
        return None
    folder, name = os.path.split(os.path.abspath(found))
    if is_named_like_python(name):
        return os.path.join(folder, name)
    markers = (os.path.join(folder, "..", marker) for marker in ("pyvenv.cfg", "conda-meta"))
    return shutil.which("python", path=folder) if any(map(os.path.exists, markers)) else None


def _resident(process: psutil.Process) -> int:
    try:
        return process.memory_info().rss
    except psutil.Error:
        return 0


def _count_descriptors(process: psutil.Process) -> int:
    # Since Linux 6.2 the folder's size is the count, which saves listing a million entries.
    counted = os.stat(f"/proc/{process.pid}/fd").st_size if sys.platform == "linux" else 0
    return counted or process.num_fds()


def _descriptor_limits(process: psutil.Process) -> tuple[int, int]:
    if sys.platform == "linux":
        return process.rlimit(psutil.RLIMIT_NOFILE)
    import resource

    return resource.getrlimit(resource.RLIMIT_NOFILE)  # only the inherited one can be known


def _kind(target: str) -> str:
    if target.startswith(("/dev/shm/", "/memfd:")):
        return "shared memory"
    if target.startswith("/dev/"):
        return re.sub(r"\d+$", "*", target)
    if target.startswith("/"):
        return f"files in {os.path.dirname(target)}"
    return re.sub(r"anon_inode:|:\[\d+\]|[\[\]]", "", target) + "s"
