"""Hear a command's output, while each of its writes succeeds or fails as it would have alone.

A relay cannot hand back an error such as a full disk: by then the command's write has succeeded.
So what is done depends on where the output goes.

    a file                       the command writes to it, and a `Follower` reads it back
    a pipe, socket or terminal   a `Relay` copies; these fail only by going away, and so can it
    /dev/null                    a `Relay`; it never fails
    anything else, or closed     the command gets it as it is, and is not heard
"""

import contextlib
import fcntl
import os
import select
import stat
import subprocess
import sys
import termios
import threading
import time
from collections.abc import Callable

from envdoc.process.forwarding import PASSED_ON
from envdoc.process.terminal import TerminalModes

Hear = Callable[[bytes], None]

_CHUNK = 1 << 18
_LARGEST_PIPE = 1 << 20  # that an unprivileged process can ask for
_GONE = select.POLLERR | select.POLLHUP
_LOOK_EVERY = 0.1  # seconds
_TURNS_A_SECOND = 200  # of a relay, beyond which it lets output gather
_LONGEST_PAUSE = 0.01


class Listener:
    """This one hears nothing, and leaves the command the stream that it would have had."""

    inlet: int | None = None  # what the command gets in its place

    def finish(self) -> None:
        """Hear what is left, without waiting for background processes that hold the stream."""


def listen(hear: Hear) -> tuple[Listener, Listener]:
    """For standard output and standard error. One serves both if they share a destination."""
    first = _listener(1, hear) if _is_writable(1) else Listener()
    if not _is_writable(2):
        return first, Listener()
    return first, first if _is_writable(1) and os.path.sameopenfile(1, 2) else _listener(2, hear)


def _is_writable(stream: int) -> bool:
    """One that is not inherited stands in for a closed one."""
    mode = fcntl.fcntl(stream, fcntl.F_GETFL) & os.O_ACCMODE
    return os.get_inheritable(stream) and mode != os.O_RDONLY


def _listener(stream: int, hear: Hear) -> Listener:
    status = os.fstat(stream)
    if stat.S_ISREG(status.st_mode):
        with contextlib.suppress(PermissionError, FileNotFoundError):
            return Follower(stream, hear)
    if os.path.samestat(status, os.stat(os.devnull)):
        return Relay(stream, hear)
    has_reader = stat.S_ISFIFO(status.st_mode) or stat.S_ISSOCK(status.st_mode) or os.isatty(stream)
    if has_reader and not any(events & _GONE for _, events in _watching(stream).poll(0)):
        return Relay(stream, hear)
    return Listener()


def _watching(destination: int) -> "select.poll":
    """A poll that wakes when the destination has gone for good."""
    poll = select.poll()
    status = os.fstat(destination)
    # A named pipe may get another reader before the next write. Linux calls the others `pipe:[1]`.
    link = f"/proc/self/fd/{destination}"
    if not (stat.S_ISFIFO(status.st_mode) and os.path.exists(os.path.realpath(link))):
        poll.register(destination, 0)
    return poll


class Follower(Listener):
    """Reads what is added to a file, as `tail -f` does."""

    def __init__(self, stream: int, hear: Hear) -> None:
        self._hear = hear
        self._file = os.open(_path_of(stream), os.O_RDONLY)
        appends = fcntl.fcntl(stream, fcntl.F_GETFL) & os.O_APPEND
        self._place = self.status.st_size if appends else os.lseek(stream, 0, os.SEEK_CUR)
        self._finishing = threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._thread.start()

    @property
    def status(self) -> os.stat_result:
        return os.fstat(self._file)

    @property
    def disk_is_full(self) -> bool:
        disk = os.fstatvfs(self._file)
        return bool(disk.f_blocks) and not (disk.f_bavail if os.geteuid() else disk.f_bfree)

    def finish(self) -> None:
        self._finishing.set()
        self._thread.join()
        with contextlib.suppress(OSError):
            self._catch_up()

    def _follow(self) -> None:
        while not self._finishing.wait(_LOOK_EVERY):
            with contextlib.suppress(OSError):
                self._catch_up()

    def _catch_up(self) -> None:
        end = self.status.st_size
        if end < self._place:  # it was emptied, as by logrotate or `echo >/dev/stderr`
            self._place = 0
        while self._place < end and (chunk := os.pread(self._file, _CHUNK, self._place)):
            self._place += len(chunk)
            self._hear(chunk)


def _path_of(stream: int) -> str | bytes:
    if sys.platform == "darwin":
        return fcntl.fcntl(stream, fcntl.F_GETPATH, bytes(1024)).partition(b"\0")[0]
    return f"/proc/self/fd/{stream}"


class Relay(Listener):
    """Copies from a pipe or, in place of a terminal, from a pseudo-terminal."""

    inlet: int

    def __init__(self, destination: int, hear: Hear) -> None:
        self._destination = destination
        self._hear = hear
        self._is_terminal = os.isatty(destination)
        self._outlet, self.inlet = os.openpty() if self._is_terminal else os.pipe()
        if self._is_terminal:
            self.copy_size()
        self._modes = TerminalModes(self._outlet, destination) if self._is_terminal else None
        self._finishing, self._finish = os.pipe()
        self._standby = self._start_standby()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def copy_size(self) -> bool:
        with contextlib.suppress(OSError):
            size = fcntl.ioctl(self._destination, termios.TIOCGWINSZ, bytes(8))
            fcntl.ioctl(self.inlet, termios.TIOCSWINSZ, size)
            return True
        return False

    def finish(self) -> None:
        os.close(self.inlet)
        os.close(self._finish)
        self._thread.join()

    def _start_standby(self) -> "subprocess.Popen[bytes] | None":
        """A `cat` that takes over when this process is gone, so that no writer dies of SIGPIPE."""
        script = f"trap '' {' '.join(map(str, PASSED_ON))}; read _ <&2; exec cat 2>/dev/null"
        # The other end is never closed: the kernel does that, however this process ends.
        lifeline, _ = os.pipe()
        try:
            return subprocess.Popen(
                ["/bin/sh", "-c", script],
                stdin=self._outlet,
                stdout=self._destination,
                stderr=lifeline,
                env={},
                start_new_session=True,
            )
        except FileNotFoundError:
            return None
        finally:
            os.close(lifeline)

    def _serve(self) -> None:
        # An error is a pseudo-terminal's end, or a reader gone. The command then finds out too.
        with contextlib.suppress(OSError):
            if self._copy():
                return  # a background process still holds it, and the standby will serve that
        if self._standby:
            self._standby.kill()
            self._standby.wait()
        os.close(self._outlet)

    def _copy(self) -> bool:
        """Whether both ends are still open."""
        poll = _watching(self._destination)
        poll.register(self._outlet, select.POLLIN)
        poll.register(self._finishing, select.POLLIN)
        gathering = _Gathering(self._outlet, self._is_terminal)
        left = _LARGEST_PIPE
        while left > 0:
            ready = dict(poll.poll(_LOOK_EVERY * 1000 if self._modes else None))
            if self._modes:
                self._modes.pass_on()
            if not ready:
                continue
            if ready.get(self._destination, 0) & _GONE:
                return False
            if self._outlet not in ready:
                break
            if not (chunk := os.read(self._outlet, _CHUNK)):
                return False
            self._write(chunk)
            self._hear(chunk)
            if self._finishing in ready:
                left -= len(chunk)
            else:
                gathering.pause(len(chunk))
        return True

    def _write(self, chunk: bytes) -> None:
        while chunk:
            try:
                chunk = chunk[os.write(self._destination, chunk) :]
            except BlockingIOError:
                select.select([], [self._destination], [])


class _Gathering:
    """Makes a flood of small writes cost a few large copies, without holding the writer up.

    Ordinary output is copied at once. In a flood the relay sleeps between turns, for as long as the
    writer needs, at its present rate, to fill half of the pipe.
    """

    def __init__(self, outlet: int, is_terminal: bool) -> None:
        self._outlet = outlet
        self._can_grow = not is_terminal
        self._capacity = 1 << 12 if is_terminal else 1 << 16
        self._credit: float = _TURNS_A_SECOND
        self._last_turn = time.monotonic()

    def pause(self, copied: int) -> None:
        now = time.monotonic()
        seconds, self._last_turn = now - self._last_turn, now
        self._credit = min(self._credit + seconds * _TURNS_A_SECOND, _TURNS_A_SECOND)
        if self._credit >= 1:
            self._credit -= 1
            return
        if sys.platform == "linux" and self._can_grow:
            self._can_grow = False
            with contextlib.suppress(OSError):
                self._capacity = fcntl.fcntl(self._outlet, fcntl.F_SETPIPE_SZ, _CHUNK)
        if copied < self._capacity * 3 / 4:
            time.sleep(min(seconds * self._capacity / 2 / copied, _LONGEST_PAUSE))
