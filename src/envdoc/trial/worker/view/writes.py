"""Hear of each write to a file before it happens, whatever program makes it.

A seccomp filter holds every system call that changes a path, and tells a listener, which lets it go
on or answers in its place. Reads are not held, and no privilege is needed. It guards against a
job's ordinary writes, and is no barrier to a hostile one. A process has only one listener, so the
same filter also holds the start of each program.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import os
import select
import stat
import struct
import sys
from typing import Callable, NamedTuple

from envdoc.trial.worker.view import kernel

# name: (its number on x86_64, on aarch64, its action, its arguments)
# p: a path. d: the folder that the next path starts from. f: flags. -: anything else.
# P: a path whose last part is followed if it is a link, unless the flags say not to.
_CALLS = {
    "open": (2, None, "open", "Pf"),
    "openat": (257, 56, "open", "dPf"),
    "creat": (85, None, "open", "P"),
    "mkdir": (83, None, "create", "p"),
    "mkdirat": (258, 34, "create", "dp"),
    "mknod": (133, None, "create", "p"),
    "mknodat": (259, 33, "create", "dp"),
    "symlink": (88, None, "create", "-p"),
    "symlinkat": (266, 36, "create", "-dp"),
    "rmdir": (84, None, "remove", "p"),
    "unlink": (87, None, "remove", "p"),
    "unlinkat": (263, 35, "remove", "dp"),
    "rename": (82, None, "rename", "pp"),
    "renameat": (264, 38, "rename", "dpdp"),
    "renameat2": (316, 276, "rename", "dpdpf"),
    "link": (86, None, "link", "pp"),
    "linkat": (265, 37, "link", "dpdp"),
    "truncate": (76, 45, "change", "P"),
    "chmod": (90, None, "change", "P"),
    "fchmodat": (268, 53, "change", "dP"),
    "fchmodat2": (452, 452, "change", "dP-f"),
    "chown": (92, None, "change", "P"),
    "lchown": (94, None, "change", "p"),
    "fchownat": (260, 54, "change", "dP--f"),
    "utime": (132, None, "change", "P"),
    "utimes": (235, None, "change", "P"),
    "futimesat": (261, None, "change", "dP"),
    "utimensat": (280, 88, "change", "dP-f"),
    "setxattr": (188, 5, "change", "P"),
    "lsetxattr": (189, 6, "change", "p"),
    "removexattr": (197, 14, "change", "P"),
    "lremovexattr": (198, 15, "change", "p"),
    "fchmod": (91, 52, "change", "d"),
    "fchown": (93, 55, "change", "d"),
    "fsetxattr": (190, 7, "change", "d"),
    "fremovexattr": (199, 16, "change", "d"),
    "chdir": (80, 49, "enter", "P"),
}
_EXECVE = (59, 221)
# machine: (its column above, its name to seccomp, the number of `seccomp`)
_MACHINES = {"x86_64": (0, 0xC000003E, 317), "aarch64": (1, 0xC00000B7, 277)}
# A filter cannot see what these would write. Their callers fall back on the calls above.
_OPAQUE = {"openat2": 437, "io_uring_setup": 425}

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_AT_CWD, _AT_NO_FOLLOW = -100, 0x100
_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _NOTIFY, _FAIL = 0x7FFF0000, 0x7FC00000, 0x50000
_SET_FILTER, _SPECULATE, _NEW_LISTENER, _UNINTERRUPTED = 1, 4, 8, 32
_RECEIVE, _SEND, _CONTINUE = 0xC0502100, 0xC0182101, 1
_NOTICE = struct.Struct("=QII iIQ 6Q")
_PAGE = 4096
_MOST_LINKS = 40


class Write(NamedTuple):
    pid: int
    action: str  # open, create, remove, rename, link, change or enter
    paths: list[str]  # absolute, with links not yet followed; for two, the source comes first
    follows: bool  # a link in the last place is followed
    flags: int

    def changes(self, index: int, path: str) -> bool:
        """False where the call can only fail or do nothing, as `mkdir` of a folder that exists."""
        try:
            mode = os.lstat(path).st_mode
        except OSError:
            makes = index or self.action == "create" or self._opens(os.O_CREAT)
            return bool(makes) and os.access(os.path.dirname(path), os.W_OK)
        if self.action == "open":
            is_file = stat.S_ISREG(mode) and not self._opens(os.O_EXCL)
            return is_file and os.access(path, os.W_OK)
        if self.action in ("remove", "rename"):
            return os.access(os.path.dirname(path), os.W_OK)
        return self.action == "change" or (self.action, index) == ("link", 0)

    def _opens(self, flag: int) -> bool:
        return self.action == "open" and bool(self.flags & flag)


class Start(NamedTuple):
    """A process is about to become another program."""

    pid: int
    path: str
    address: int  # of its arguments

    def exists(self) -> bool:
        """A search of PATH tries each folder in turn."""
        top = "root" if self.path.startswith("/") else "cwd"
        return os.path.isfile(f"/proc/{self.pid}/{top}/{self.path}")

    def arguments(self) -> list[str]:
        words: list[str] = []
        with open(f"/proc/{self.pid}/mem", "rb", 0) as memory:
            memory.seek(self.address)
            while address := int.from_bytes(memory.read(8), sys.byteorder):
                words.append(_text_at(self.pid, address))
        return words[1:]


def watch(*, starts_only: bool) -> int:
    """Filter this process and all that it starts. Returns the descriptor to `listen` on."""
    if os.uname().machine not in _MACHINES:
        raise OSError(f"writes cannot be watched on {os.uname().machine}")
    code = _filter(starts_only)
    instructions = ctypes.create_string_buffer(code)
    program = struct.pack("HP", len(code) // 8, ctypes.addressof(instructions))
    seccomp, flags = _MACHINES[os.uname().machine][2], _NEW_LISTENER | _SPECULATE
    if not starts_only:  # that is for root, who need not give up setuid programs
        kernel.prctl(kernel.NO_NEW_PRIVILEGES, 1)
    with contextlib.suppress(OSError):  # Linux 5.19 and later
        return kernel.call("syscall", seccomp, _SET_FILTER, flags | _UNINTERRUPTED, program)
    if tuple(int(part) for part in os.uname().release.split(".")[:2]) < (5, 5):
        raise OSError("writes cannot be watched before Linux 5.5")
    return kernel.call("syscall", seccomp, _SET_FILTER, flags, program)


def listen(
    listener: int, until: int, decide: Callable[[Write], int | None], vet: Callable[[Start], None]
) -> None:
    """Answer until descriptor `until` is readable. A call stays held if a callback raises."""
    calls = _calls()
    poll = select.poll()
    poll.register(listener, select.POLLIN)
    poll.register(until, select.POLLIN)
    while poll.poll() == [(listener, select.POLLIN)]:
        notice = ctypes.create_string_buffer(_NOTICE.size)
        try:
            kernel.call("ioctl", listener, _RECEIVE, notice)
        except OSError:  # the caller has been killed
            continue
        key, pid, _, number, _, _, *arguments = _NOTICE.unpack(notice.raw)
        answer = None
        try:
            if number not in calls:
                vet(Start(pid, _text_at(pid, arguments[0]), arguments[1]))
            elif (write := _read(pid, *calls[number], arguments)).paths:
                answer = decide(write)
        except OSError as error:  # a process that hides its memory may still start programs
            answer = (error.errno or errno.EIO) if number in calls else None
        reply = struct.pack("=QqiI", key, 0, -(answer or 0), _CONTINUE * (answer is None))
        with contextlib.suppress(OSError):
            kernel.call("ioctl", listener, _SEND, reply)


def resolve(write: Write, path: str, read_link: Callable[[str], str | None]) -> str:
    """`os.path.realpath`, as the caller would have it. `read_link` is None for what is no link."""
    done, parts, links = "", path.split("/")[::-1], 0
    while parts:
        part = parts.pop()
        if part in ("", ".", ".."):
            done = done.rpartition("/")[0] if part == ".." else done
            continue
        if done == "/proc" and part in ("self", "thread-self"):
            part = str(write.pid)
        here = f"{done}/{part}"
        target = read_link(here) if write.follows or any(parts) else None
        # A descriptor's link may name a pipe or a deleted file, which is no path.
        if target is None or (done.startswith("/proc/") and not os.path.exists(target)):
            done = here
            continue
        if (links := links + 1) > _MOST_LINKS:
            raise OSError(errno.ELOOP, "too many links")
        done = "" if target.startswith("/") else done
        parts += target.split("/")[::-1]
    return done or "/"


def link_at(path: str) -> str | None:
    try:
        return os.readlink(path)
    except OSError:
        return None


def _calls() -> dict[int, tuple[str, str]]:
    column = _MACHINES[os.uname().machine][0]
    rows = (((x86, arm)[column], action, words) for x86, arm, action, words in _CALLS.values())
    return {number: (action, words) for number, action, words in rows if number}


def _filter(starts_only: bool) -> bytes:
    """Classic BPF. An instruction is an operation, two relative jumps and a constant."""
    allow, notify = (_RETURN, 0, 0, _ALLOW), (_RETURN, 0, 0, _NOTIFY)
    column, machine, _ = _MACHINES[os.uname().machine]
    code = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, machine), allow, (_LOAD, 0, 0, 0)]
    blocks = {number: [(_RETURN, 0, 0, _FAIL | errno.ENOSYS)] for number in _OPAQUE.values()}
    for number, (action, words) in _calls().items():
        blocks[number] = [notify]
        if action == "open" and "f" in words:
            flags = (_LOAD, 0, 0, 16 + 8 * words.index("f"))
            blocks[number] = [flags, (_IF_ANY_BIT, 0, 1, _WRITING), notify, allow]
    blocks = {**({} if starts_only else blocks), _EXECVE[column]: [notify]}
    for number, block in blocks.items():
        code += [(_IF_EQUAL, 0, len(block), number), *block]
    return b"".join(struct.pack("=HBBI", *instruction) for instruction in [*code, allow])


def _read(pid: int, action: str, words: str, arguments: list[int]) -> Write:
    paths, folder = [], _AT_CWD
    flags = os.O_CREAT | os.O_TRUNC if action == "open" else 0  # as `creat` means
    for word, value in zip(words, arguments):
        if word == "d":
            folder = ctypes.c_int(value).value
        elif word == "f":
            flags = value & 0xFFFFFFFF
        elif word in "pP" and value and (path := _text_at(pid, value)):
            start = f"/proc/{pid}/cwd" if folder == _AT_CWD else f"/proc/{pid}/fd/{folder}"
            paths.append(path if path.startswith("/") else f"{start}/{path}")
    if action == "change" and not paths and folder != _AT_CWD:
        # It is the descriptor's own file, which need only be open for reading.
        return Write(pid, action, [f"/proc/{pid}/fd/{folder}"], True, flags)
    not_following = os.O_NOFOLLOW | os.O_EXCL if action == "open" else _AT_NO_FOLLOW
    return Write(pid, action, paths, "P" in words and not flags & not_following, flags)


def _text_at(pid: int, address: int) -> str:
    with open(f"/proc/{pid}/mem", "rb", 0) as memory:
        return os.fsdecode(os.pread(memory.fileno(), _PAGE, address).partition(b"\0")[0])
