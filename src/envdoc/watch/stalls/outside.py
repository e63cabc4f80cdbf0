"""What can be learnt of a process with no help from it, even if it is stopped or holds the GIL."""

import contextlib
import json
import logging
import os
import platform
import re
from pathlib import Path
from typing import NamedTuple

import msgspec
import psutil
from msgspec import Struct

from envdoc.fingerprint.collectors.tree import HERE
from envdoc.isolation import own_python
from envdoc.process.capture import Captured, capture
from envdoc.stall.model import Stack
from envdoc.stall.stacks import is_own, stack_of

logger = logging.getLogger(__name__)

TERMINAL = "the terminal"
# The system calls that wait for I/O, by their numbers on x86-64 and on Arm. Most take a descriptor.
_WAITS: dict[str, dict[str, tuple[int, ...]]] = {
    "reading": {"x86_64": (0, 17, 19, 45, 47, 217), "aarch64": (63, 67, 65, 207, 212, 61)},
    "writing": {"x86_64": (1, 18, 20, 44, 46), "aarch64": (64, 68, 66, 206, 211)},
    "syncing": {"x86_64": (74, 75), "aarch64": (82, 83)},
    "locking": {"x86_64": (72, 73), "aarch64": (25, 32)},
    "connecting": {"x86_64": (42,), "aarch64": (203,)},
    "listening on": {"x86_64": (43, 288), "aarch64": (202, 242)},
    "opening a file": {"x86_64": (2, 257), "aarch64": (56,)},
}


class Vitals(NamedTuple):
    status: str
    cpu: float  # seconds, with the children that it has reaped
    memory: int
    io: int  # bytes read and written
    main_io: int  # by the main thread alone
    unwritten: int  # on the whole machine, if the process is waiting for a disk

    @property
    def is_stopped(self) -> bool:
        return self.status in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)


def vitals(process: psutil.Process) -> Vitals:
    with process.oneshot():
        status, cpu, memory = process.status(), sum(process.cpu_times()[:4]), process.memory_info()
    pid, moved = process.pid, ("rchar", "wchar", "read_bytes", "write_bytes")
    on_disk = status == psutil.STATUS_DISK_SLEEP
    return Vitals(
        status,
        cpu,
        memory.rss - getattr(memory, "shared", 0),  # being read faults in pages of its files
        _total(f"/proc/{pid}/io", moved),
        _total(f"/proc/{pid}/task/{pid}/io", moved),
        _total("/proc/meminfo", ("Dirty", "Writeback")) << 10 if on_disk else 0,
    )


def _total(path: str, names: tuple[str, ...]) -> int:
    counters = HERE.counters(path)
    return sum(counters.get(name, 0) for name in names)


def blocked_on(pid: int, stack: Stack, status: str) -> str | None:
    """The I/O that the main thread is in, such as `reading /data/shard-7`."""
    with contextlib.suppress(OSError, ValueError):
        number, first = Path(f"/proc/{pid}/syscall").read_text().split()[:2]
        for doing, numbers in _WAITS.items():
            if int(number) in numbers.get(platform.machine(), ()):
                return doing if "file" in doing else f"{doing} {_target(pid, int(first, 16))}"
    if status == psutil.STATUS_DISK_SLEEP:
        return "on a disk or a device"
    # With a timeout, Python waits for a socket in `poll`.
    return "on a socket" if stack and stack[-1].path.endswith(("/socket.py", "/ssl.py")) else None


def _target(pid: int, descriptor: int) -> str:
    target = os.readlink(f"/proc/{pid}/fd/{descriptor}").encode(errors="replace").decode()
    if re.match(r"/dev/(?:pts/|tty)", target):
        return TERMINAL
    return target if target.startswith("/") else f"a {target.partition(':')[0]}"


class _Thread(Struct):
    holds_gil: bool
    frames: list[tuple[str, int, str]]
    variables: list[int]  # a digest for each frame


class Spied(NamedTuple):
    stacks: list[Stack]  # the main thread's first
    holds_gil: bool
    variables: int  # a digest of those in the job's own frames


def spy(pid: int) -> Spied | None:
    """None if the system forbids reading the process, or it changed while it was read."""
    try:
        done = capture([*own_python(), "-m", f"{__package__}.peek", str(pid)], timeout=20)
        threads = json.loads(done.stdout) if done.returncode == 0 else []
    except (OSError, ValueError) as error:
        done, threads = Captured(1, "", str(error)), []
    if not threads:
        logger.debug("cannot read process %d: %s", pid, done.stderr.strip().rpartition("\n")[2])
        return None
    found = msgspec.convert(threads, list[_Thread])
    stacks = [stack_of(thread.frames) for thread in found]
    own = tuple(
        digest
        for thread, stack in zip(found, stacks, strict=True)
        for frame, digest in zip(stack, thread.variables, strict=True)
        if is_own(frame)
    )
    return Spied(stacks, any(thread.holds_gil for thread in found), hash(own))
