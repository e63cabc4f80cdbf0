"""The system calls that Python's standard library lacks, and the table of mounts."""

from __future__ import annotations

import ctypes
import os
import re
from typing import NamedTuple

NEW_MOUNTS, NEW_USER = 0x20000, 0x10000000
READ_ONLY, REMOUNT, BIND, MOVE = 1, 0x20, 0x1000, 0x2000
RECURSIVE, UNBINDABLE, PRIVATE, SLAVE = 0x4000, 0x20000, 0x40000, 0x80000
SET_DUMPABLE, DROP_CAPABILITY, NO_NEW_PRIVILEGES = 4, 24, 38
SYS_ADMIN = 21

_libc = ctypes.CDLL(None, use_errno=True)


class Mount(NamedTuple):
    type: str
    is_writable: bool
    is_bindable: bool


def call(name: str, *arguments: object) -> int:
    """Call a function of the C library, and raise OSError as `os` would."""
    words = [ctypes.c_ulong(each) if isinstance(each, int) else each for each in arguments]
    result: int = getattr(_libc, name)(*words)
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{name}: {os.strerror(number)}")
    return result


def prctl(option: int, value: int) -> None:
    call("prctl", option, value, 0, 0, 0)


def mount(source: str, target: str, flags: int, kind: str = "", options: str = "") -> None:
    names = [os.fsencode(text) for text in (source, target, kind)]
    call("mount", *names, flags, options.encode())


def mounts() -> dict[str, Mount]:
    """By mount point, less those that a later mount hides."""
    with open("/proc/self/mountinfo", "rb") as file:
        rows = [os.fsdecode(line).split(" ") for line in file]
    found: dict[str, Mount] = {}
    for row in rows:
        point = re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), row[4])
        kind, _, options = row[row.index("-", 6) + 1 :][:3]
        is_writable = row[5].startswith("rw") and options.startswith("rw")
        found[point] = Mount(kind, is_writable, "unbindable" not in row[6:])
    return found


def sockets() -> set[str]:
    """The paths at which some process listens."""
    with open("/proc/net/unix", "rb") as file:
        last_words = (os.fsdecode(line.rstrip(b"\n").split(None, 7)[-1]) for line in file)
        return {path for path in last_words if path.startswith("/")}
