"""Run a command under limits, keep a bounded copy of its output, and leave nothing behind."""

from __future__ import annotations

import os
import resource
import signal
import subprocess
import sys
import threading
import time
from typing import IO, Callable, Sequence, TypedDict

from envdoc.failure.condense import Condenser
from envdoc.process.standalone import tree
from envdoc.process.standalone.stops import Moment, OverMemory, Stop, after, after_children

_CHUNK = 1 << 16


class Ended(TypedDict):
    returncode: int
    stopped: str | None  # the reason that a Stop gave, such as "time" or "memory"
    seconds: float
    cpu_seconds: float  # of the processes that ended by themselves
    peak_memory: int
    output: str  # if long: its start, its end, and each kind of trouble in between


def supervise(
    argv: list[str],
    env: dict[str, str],
    cwd: str,
    *,
    alone: bool = False,
    timeout: float | None = None,
    child_timeout: float | None = None,
    max_memory: int | None = None,
    stops: Sequence[Stop] = (),
    limits: dict[str, int] | None = None,
    before_exec: Callable[[], None] | None = None,
    on_lines: Callable[[str], None] | None = None,
    before_stop: Callable[[list[int]], None] | None = None,
) -> Ended:
    """`alone` says that this process has no other children, so that orphans are the command's.

    The command is ended as soon as one of `stops` gives a reason. `timeout`, `child_timeout` and
    `max_memory` are short for the usual ones. `before_stop` gets the processes while they still
    live, unless memory is running out.
    """
    if alone:
        tree.adopt_orphans()
    started = time.monotonic()
    child = subprocess.Popen(
        argv,
        env=env,
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
        preexec_fn=(lambda: _prepare(before_exec, limits or {})) if before_exec or limits else None,
    )
    assert child.stdout
    output = _Output(child.stdout, on_lines)
    reaper = _Reaper(child, alone)
    root = os.getpid() if alone else child.pid
    memory = OverMemory(max_memory or 0)
    usual: tuple[Stop | None, ...] = (
        memory if max_memory else None,
        after(timeout) if timeout else None,
        after_children(child_timeout) if child_timeout else None,
    )
    stops = [*filter(None, usual), *stops]
    stopped, seconds = None, 0.0
    pause = least_pause = 0.01 if max_memory else 0.25
    while not stopped and not reaper.done.wait(pause):
        before, seconds = seconds, time.monotonic() - started
        now = Moment(root, seconds, seconds - before, output.size, memory.peak)
        stopped = next(filter(None, (stop(now) for stop in stops)), None)
        # Watching takes a fifth of a core at most.
        pause = max(least_pause, 4 * (time.monotonic() - started - seconds))
    seconds = time.monotonic() - started
    if before_stop and stopped and stopped != "memory":
        before_stop(list(tree.descendants(root)))
    if stopped:  # or a script would go on to its next line when its child died
        tree.send(-child.pid, signal.SIGSTOP)
    if stopped or alone:
        tree.kill_descendants(root)
    tree.send(-child.pid, signal.SIGKILL)
    reaper.done.wait(5)
    return {
        "returncode": -signal.SIGKILL if child.returncode is None else child.returncode,
        "stopped": stopped,
        "seconds": seconds,
        "cpu_seconds": reaper.cpu_seconds,
        # The kernel's high-water mark catches a spike between two samples.
        "peak_memory": max(memory.peak, reaper.high_water),
        "output": output.finish(),
    }


def _prepare(before_exec: Callable[[], None] | None, limits: dict[str, int]) -> None:
    if before_exec:
        before_exec()
    for name, soft in limits.items():
        which = getattr(resource, f"RLIMIT_{name.upper()}")
        hard = resource.getrlimit(which)[1]
        if soft < 0 or 0 <= hard < soft:
            hard = soft
        resource.setrlimit(which, (soft, hard))


class _Reaper:
    def __init__(self, child: subprocess.Popen[bytes], alone: bool) -> None:
        self.done = threading.Event()
        self.high_water = 0
        self.cpu_seconds = 0.0
        threading.Thread(target=self._reap, args=(child, alone), daemon=True).start()

    def _reap(self, child: subprocess.Popen[bytes], alone: bool) -> None:
        pid = status = 0
        while pid != child.pid:
            pid, status, usage = os.wait4(-1 if alone else child.pid, 0)
            resident = usage.ru_maxrss << (0 if sys.platform == "darwin" else 10)
            self.high_water = max(self.high_water, resident)
            self.cpu_seconds += usage.ru_utime + usage.ru_stime
        signalled = os.WIFSIGNALED(status)
        child.returncode = -os.WTERMSIG(status) if signalled else os.WEXITSTATUS(status)
        self.done.set()


class _Output:
    def __init__(self, pipe: IO[bytes], on_lines: Callable[[str], None] | None) -> None:
        self.size = 0
        self._kept = Condenser()
        self._thread = threading.Thread(target=self._drain, args=(pipe, on_lines), daemon=True)
        self._thread.start()

    def finish(self) -> str:
        self._thread.join(5)
        return self._kept.text()

    def _drain(self, pipe: IO[bytes], on_lines: Callable[[str], None] | None) -> None:
        unfinished = b""
        with pipe:
            while chunk := os.read(pipe.fileno(), _CHUNK):
                self.size += len(chunk)
                self._kept.feed(chunk)
                if on_lines:
                    text = unfinished + chunk
                    ends = text.rfind(b"\n"), text.rfind(b"\r", 0, -1)  # a bar ends in the latter
                    cut = max(ends) + 1 or max(0, len(text) - _CHUNK)
                    on_lines(text[:cut].decode(errors="replace"))
                    unfinished = text[cut:]
        if on_lines:
            on_lines(unfinished.decode(errors="replace"))
